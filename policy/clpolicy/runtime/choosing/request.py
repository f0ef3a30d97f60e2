"""What a caller asked for, kept so that `reload` can ask again."""

from __future__ import annotations

import math
import os
import time
from numbers import Real
from pathlib import Path
from typing import NamedTuple

from ...errors import PolicyError
from ...evaluation.overrides import NO_ARGUMENTS, Arguments
from ...language.layers import with_only
from ...language.loading import Source, policy_in_force
from ...language.model import Policy
from ...text import literal
from ..environment import Environment, read_environment
from .policy_cache import remembering_trees


class Request(NamedTuple):
    """The arguments of `bind_roles`, or of a command that chooses as it does."""

    source: Source | None
    environment: Environment
    folder: Path  # where relative paths start, even after the program has changed folder
    arguments: Arguments = NO_ARGUMENTS  # whose selectors may hold pyopencl's devices
    timeout: float | None = None  # of a wait for leases
    follows_os_environ: bool = False
    foreign: frozenset[str] = frozenset()  # the variables that may be meant for another policy

    def read_policy(self) -> Policy:
        return with_only(self._policy(), self.arguments.only)

    def again(self, source: Source | None) -> tuple[Request, Policy]:
        """Read the variables and the policy anew, and forget the roles that are gone."""
        request = self._replace(environment=read_environment()) if self.follows_os_environ else self
        if source is not None:
            request = request._replace(source=source, folder=current_folder())
        policy = request._policy()
        request = request._replace(arguments=self.arguments.for_roles(policy.roles))
        return request, with_only(policy, request.arguments.only)

    def deadline(self) -> float:
        """Return the time at which a wait that starts now is given up."""
        return math.inf if self.timeout is None else time.monotonic() + self.timeout

    def reading(self, source: Source | None) -> Policy:
        return self._replace(source=source).read_policy()

    def _policy(self) -> Policy:
        folder = Path() if self.folder == current_folder() else self.folder
        trees = remembering_trees(self.environment.store)
        policy = policy_in_force(self.source, self.environment.given, folder, trees)
        if not policy.programs and not policy.checks:
            return policy
        from ..programs.snapshots import with_snapshots

        return with_snapshots(policy)


def checked_timeout(timeout: float | None) -> float | None:
    """Return the seconds, or None for no limit."""
    if timeout is not None and not (isinstance(timeout, Real) and timeout >= 0):
        raise PolicyError(f"a timeout is a number of seconds from 0, not {literal(timeout)}")
    return None if timeout is None or timeout > 1e9 else float(timeout)


def current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:  # it was deleted, which absolute paths do not mind
        return Path(os.devnull)
