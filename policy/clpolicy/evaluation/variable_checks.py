"""Check that each `CLPOLICY_` variable is one that takes effect.

A policy's *own* variables are those whose names hold the policy's name or a role's. A variable that
is nearly one of those is usually a typing mistake. But a program may bind several policies, so it
could also be meant for another.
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

_OF_SOME_POLICY = r"CLPOLICY_(\w+_(FILE|DEVICES)|(\w+_)?ROLE_\w+)"


def devices_variables(policy: Policy) -> list[str]:
    """Return the names of the variables that hide devices from this policy. All of them hold."""
    return list(dict.fromkeys(["CLPOLICY_DEVICES", f"{variable_prefix(policy)}DEVICES"]))


def variables_read_by(policy: Policy) -> set[str]:
    """Return the names of clpolicy's variables that evaluating this policy obeys."""
    roles = {role_variable(policy, role) for role in policy.roles}
    file = f"{variable_prefix(policy)}FILE"
    return {file, *devices_variables(policy), "CLPOLICY_LOCAL_RANK", *roles}


def check_variables(
    policy: Policy, variables: Mapping[str, str], foreign: Container[str]
) -> list[str]:
    """Return a warning for each variable that seems meant for this policy, and has no effect.

    Raises PolicyError for one that is a typing mistake for a real variable. Those in ``foreign``
    may be meant for another policy, as when `run` starts a program that has its own.
    """
    obeyed = variables_read_by(policy)
    known = obeyed.union(GENERAL_VARIABLES)
    roles = [role_variable(policy, role) for role in policy.roles]
    warnings = []
    for name, value in variables.items():
        if not name.startswith(PREFIX) or name in known or name in SET_BY_RUN:
            continue
        # Whoever has also set the right variable has not mistyped it.
        is_deliberate = name in foreign or meant_by(name, known) in variables
        if not (is_deliberate and re.fullmatch(_OF_SOME_POLICY, name)):
            refuse_mistyped_variables({name: value}, known)
        if not is_deliberate and (meant := _with_the_same_words(name, obeyed)):
            warnings.append(printable(f"{name} has no effect; did you mean {quote(meant)}?"))
        elif name.startswith(f"{variable_prefix(policy)}ROLE_"):
            warning = printable(f"{name} names no role of the policy")
            hint = did_you_mean(name, roles)
            warnings.append(f"{warning}; {hint}" if hint else warning)
    return warnings


def _with_the_same_words(name: str, known: Iterable[str]) -> str | None:
    """Return the known variable that differs only in the order of its words, or by `ROLE`."""

    def words_of(variable: str) -> set[str]:
        return set(variable.split("_")) - {"ROLE"}

    return min((other for other in known if words_of(other) == words_of(name)), default=None)


def ignored_plain_variables(policy: Policy, variables: Mapping[str, str]) -> Iterator[str]:
    """Yield a hint for each variable that the policy would obey, if it had no name."""
    if not policy.name:
        return
    endings = [f"ROLE_{variable_form(role)}" for role in policy.roles]
    # Where the program has no policy of its own, CLPOLICY_FILE gives this very one.
    if Path(variables.get("CLPOLICY_FILE", "")).stem != Path(policy.sources[0]).stem:
        endings.append("FILE")
    for ending in endings:
        plain, own = PREFIX + ending, variable_prefix(policy) + ending
        if plain in variables and own not in variables:
            yield f"{plain} is ignored, since this policy has a name; it reads {own}"
