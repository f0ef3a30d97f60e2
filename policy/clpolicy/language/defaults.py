"""The policy and the role that a command takes where none is named."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

from ..documents.findings import InvalidPolicyError
from ..errors import PolicyError
from .layers import require_role, with_roles
from .loading import DEFAULT_TEMPLATE, Source, default_policy_in, is_another_tools, shipped_policies
from .model import Policy


def policy_or_default(
    source: Source | None, environ: Mapping[str, str], read: Callable[[Source | None], Policy]
) -> tuple[Policy, bool]:
    """Return the policy, and whether it is the shipped one that stands in where there is none."""
    if source or environ.get("CLPOLICY_FILE", "").strip():
        return with_roles(read(source)), False
    if found := default_policy_in(Path()):
        try:
            return with_roles(read(None)), False
        except InvalidPolicyError:
            if not is_another_tools(Path(found)):
                raise
    return read(shipped_policies()[DEFAULT_TEMPLATE]), True


def role_in(policy: Policy, named: str | None) -> str:
    if named is None and not policy.roles:
        raise PolicyError("the policy has no role")
    role = next(iter(policy.roles)) if named is None else named
    require_role(policy, role)
    return role
