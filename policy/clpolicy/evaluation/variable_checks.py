"""Check that each ``CLPOLICY_`` variable that is set is one that takes effect.

A variable with a slightly wrong name would be ignored in silence, and its user would believe that
it had steered the choice. So `overrides.py` has the names checked before it reads any.

A policy's *own* variables are those whose names hold the policy's name or a role's. A policy with
``name: imaging`` reads CLPOLICY_IMAGING_ROLE_COMPUTE. A policy with no name reads the *plain* form,
CLPOLICY_ROLE_COMPUTE.

A variable that is nearly one of a policy's own is usually a typing mistake. But a program may bind
several policies, so the variable could also be meant for another policy.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path

from ..language.loading import role_variable, variable_prefix
from ..language.model import Policy, variable_form
from ..text import printable, quote
from ..typos import did_you_mean, meant_by
from ..variables import GENERAL_VARIABLES, PREFIX, SET_BY_RUN, refuse_mistyped_variables

# This matches every name that could be an own variable of some policy.
_OF_SOME_POLICY = r"CLPOLICY_(\w+_(FILE|DEVICES)|(\w+_)?ROLE_\w+)"


def devices_variables(policy: Policy) -> list[str]:
    """Return the names of the variables that hide devices from this policy. They apply together."""
    return list(dict.fromkeys(["CLPOLICY_DEVICES", f"{variable_prefix(policy)}DEVICES"]))


def variables_read_by(policy: Policy) -> set[str]:
    """Return the names of clpolicy's variables that evaluating this policy obeys."""
    of_roles = {role_variable(policy, role) for role in policy.roles}
    of_the_file = f"{variable_prefix(policy)}FILE"
    return {of_the_file, *devices_variables(policy), "CLPOLICY_LOCAL_RANK", *of_roles}


def check_variables(
    policy: Policy, variables: Mapping[str, str], foreign: Container[str]
) -> list[str]:
    """Return a warning for each variable that seems meant for this policy, and has no effect.

    Raises PolicyError for a variable that is a typing mistake for a real one. The variables in
    ``foreign`` may be meant for another policy, as when ``clpolicy run`` starts a program that has
    a policy of its own.
    """
    obeyed = variables_read_by(policy)
    known = obeyed.union(GENERAL_VARIABLES)
    role_variables = [role_variable(policy, role) for role in policy.roles]

    warnings = []
    for name, value in variables.items():
        if not name.startswith(PREFIX) or name in known or name in SET_BY_RUN:
            continue

        # `meant_by` gives the known name that is one typing mistake away. Whoever has set that
        # variable too has not mistyped it. A deliberate name is let through, but only if another
        # policy could read it.
        is_deliberate = name in foreign or meant_by(name, known) in variables
        if not (is_deliberate and re.fullmatch(_OF_SOME_POLICY, name)):
            refuse_mistyped_variables({name: value}, known)

        meant = None if is_deliberate else _with_the_same_words(name, obeyed)
        if meant:
            warnings.append(printable(f"{name} has no effect; did you mean {quote(meant)}?"))
        elif name.startswith(f"{variable_prefix(policy)}ROLE_"):
            warning = printable(f"{name} names no role of the policy")
            hint = did_you_mean(name, role_variables)
            if hint:
                warning += f"; {hint}"
            warnings.append(warning)
    return warnings


def _with_the_same_words(name: str, known: Iterable[str]) -> str | None:
    """Return a known variable that differs only in the order of its words or by ROLE, or None.

    >>> _with_the_same_words("CLPOLICY_COMPUTE", ["CLPOLICY_FILE", "CLPOLICY_ROLE_COMPUTE"])
    'CLPOLICY_ROLE_COMPUTE'
    """

    def words_of(variable: str) -> set[str]:
        return set(variable.split("_")) - {"ROLE"}

    for other in sorted(known):
        if words_of(other) == words_of(name):
            return other
    return None


def ignored_plain_variables(policy: Policy, variables: Mapping[str, str]) -> Iterator[str]:
    """Yield a hint for each plain variable that the policy would obey, if it had no name.

    These are hints and not warnings, since the variable may be meant for another policy.
    """
    if not policy.name:
        return

    endings = [f"ROLE_{variable_form(role)}" for role in policy.roles]
    # Where the program has no policy of its own, CLPOLICY_FILE gives this very policy. Then that
    # variable has had its effect.
    if Path(variables.get("CLPOLICY_FILE", "")).stem != Path(policy.sources[0]).stem:
        endings.append("FILE")

    for ending in endings:
        plain = PREFIX + ending
        own = variable_prefix(policy) + ending
        if plain in variables and own not in variables:
            yield f"{plain} is ignored, since this policy has a name; it reads {own}"
