"""The error for a plan that leaves a role without a device.

Applications import this error at their top in order to catch it. That must not cost them their
*warm start*, which reuses a stored decision and imports none of the code that ranks and explains.
So the error stands apart from `plan.py`, and imports that code only when it is shown.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..errors import PolicyError

if TYPE_CHECKING:
    from .plan import Plan


class NoDeviceError(PolicyError):
    """A role that must have a device has none.

    A role must have a device unless it is optional. An optional role must too, if a variable or an
    argument has named its devices. The error is also raised when a wait for a device times out.

    Its text is fit to show to your program's user. It says why each device was refused, and what
    would help, such as a driver to install::

        try:
            roles = bind_roles("policy.yaml")
        except NoDeviceError as error:
            sys.exit(str(error))
    """

    #: The `Plan` that has failed. It holds the reasons against every device.
    plan: Plan

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        super().__init__(plan)  # Unpickling calls the class with these arguments.

    def report(self) -> str:
        """Return JSON for a bug report, as `Roles.report` does.

        The JSON is also a machine file, so ``clpolicy explain --machine FILE`` replays the failure
        on another computer.
        """
        from .report import report

        return report(self.plan)

    def __str__(self) -> str:
        from .explanation import why_no_device

        return why_no_device(self.plan, self.plan.missing)
