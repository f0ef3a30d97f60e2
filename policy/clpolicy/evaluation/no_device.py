"""The error for a plan that leaves a role without a device.

Applications import it at their top in order to catch it, so it must not cost them their warm start.
That is why it stands apart from `Plan`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..errors import PolicyError

if TYPE_CHECKING:
    from .plan import Plan


class NoDeviceError(PolicyError):
    """A required or pinned role has no device. `plan` holds every device's reasons."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        super().__init__(plan)

    def report(self) -> str:
        """Return JSON for a bug report, as `Roles.report` does."""
        from .report import report

        return report(self.plan)

    def __str__(self) -> str:
        from .explanation import why_no_device

        return why_no_device(self.plan, self.plan.missing)
