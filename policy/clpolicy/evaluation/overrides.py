"""What the environment and the caller say on top of a policy."""

from __future__ import annotations

from collections.abc import Container, Mapping
from pathlib import Path
from typing import NamedTuple

from ..documents.findings import InvalidPolicyError
from ..errors import PolicyError
from ..frozen import EMPTY
from ..language.conditions import AllOf, AnyOf
from ..language.layers import require_role, roles_to_place
from ..language.loading import role_variable, variable_prefix
from ..language.model import Policy
from ..language.references import undefined_checks
from ..language.selection import Selection, resolve
from ..language.selectors import ParsedSelector, Selector, off, origin_of, parse_selector
from ..machines.machine import Machine
from ..text import literal, quote, series, shorten
from ..variables import RANK_VARIABLES, whole_number
from .arguments import NO_ARGUMENTS, Arguments
from .variable_checks import check_variables, devices_variables, ignored_plain_variables


class Overrides(NamedTuple):
    """All that the variables and the arguments say. It holds for any machine."""

    pins: Mapping[str, ParsedSelector] = EMPTY
    preferred: Mapping[str, ParsedSelector] = EMPTY
    visible: tuple[ParsedSelector, ...] = ()  # a device must be among those of each
    pyopencl_ctx: str | None = None
    local_rank: int = 0
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()  # about variables that may have been meant for this policy
    required: Mapping[str, ParsedSelector] = EMPTY  # what `require=` adds to each role's own
    # The roles that `only=` leaves out. One that another role follows is placed all the same.
    left_out: Mapping[str, ParsedSelector] = EMPTY

    @property
    def facts(self) -> set[str]:
        """The facts that the selectors test by name."""
        by_role = (self.pins, self.preferred, self.required)
        selectors = [*self.visible, *(selector for each in by_role for selector in each.values())]
        return {fact for selector in selectors for fact in selector.facts}


NO_OVERRIDES = Overrides()


def read_overrides(
    policy: Policy,
    environ: Mapping[str, str],
    arguments: Arguments = NO_ARGUMENTS,
    foreign: Container[str] = (),
) -> Overrides:
    """Read the variables and the arguments. Those named in `foreign` may be another policy's."""
    variables = {name: value for name, value in environ.items() if value.strip()}
    warnings = check_variables(policy, variables, foreign)
    notes, prefix = [], variable_prefix(policy)
    if file := variables.get(f"{prefix}FILE"):
        # A report finds the path to hide by this spelling, which is also that of `policy.sources`.
        notes.append(f"{prefix}FILE={Path(file)} is in force")

    pins = _pins(policy, variables, arguments)
    left_out = {}
    if (only := arguments.only) is not None:
        left_out = {role: off("the program") for role in policy.roles if role not in only}
        placed = roles_to_place(policy, only)
        pins |= {role: pin for role, pin in left_out.items() if role not in placed}
    saved = {role: None if each in ([], ()) else each for role, each in arguments.prefer.items()}
    preferred = _by_role(policy, "saved choice", saved)
    visible = []
    if (devices := arguments.devices) is not None and devices != "":
        visible.append(parse_selector(devices, origin_of(devices)))
    for name in devices_variables(policy):
        if text := variables.get(name):
            visible.append(parse_selector(text, f"{name}={text}"))
    notes += [f"{selector.origin} hides all other devices" for selector in visible]

    rank = 0
    if any(role.spread for role in policy.roles.values()):
        rank, origin = _local_rank(variables, arguments.local_rank)
        notes += [f"the local rank is {rank}, from {origin}"] if origin else []
    return Overrides(
        pins,
        preferred,
        tuple(visible),
        variables.get("PYOPENCL_CTX"),
        rank,
        tuple(notes),
        warnings=tuple(warnings),
        hints=tuple(ignored_plain_variables(policy, variables)),
        required=_by_role(policy, "requirement", arguments.require),
        left_out=left_out,
    )


def _pins(
    policy: Policy, variables: Mapping[str, str], arguments: Arguments
) -> dict[str, ParsedSelector]:
    """Return each role's pin. `--device` beats a variable, which beats `pins=`."""
    texts = {}
    for role in policy.roles:
        if (name := role_variable(policy, role)) in variables:
            texts[role] = variables[name], f"{name}={variables[name]}"
    if arguments.device_option:
        role, text = arguments.device_option
        texts[role] = text, f"--device {text}"
    pins = _by_role(policy, "choice", {**arguments.pins, **dict.fromkeys(texts)})
    pins |= {role: parse_selector(*given) for role, given in texts.items()}
    return pins


def _by_role(
    policy: Policy, kind: str, selectors: Mapping[str, Selector | None]
) -> dict[str, ParsedSelector]:
    parsed = {}
    for role, selector in selectors.items():
        require_role(policy, role)
        if selector is not None and selector != "":  # as an option that was not given
            parsed[role] = parse_selector(selector, origin_of(selector, kind))
    return parsed


def select(
    policy: Policy, selector: ParsedSelector, machine: Machine, may_be_stale: bool = False
) -> Selection:
    """Resolve a selector that may well name no device here. See `resolve` for ``may_be_stale``."""
    if errors := list(undefined_checks(policy, AllOf(tuple(selector.conditions)))):
        raise InvalidPolicyError(errors)
    return resolve(selector, machine.as_counted, may_be_stale)


def visible_by(policy: Policy, selector: ParsedSelector, machine: Machine) -> Selection:
    """Resolve a selector that hides other devices. If it has numbers, it must name something."""
    selection = select(policy, selector, machine)
    if selection.has_numbers and len(selection.idle) == len(selection.order):
        raise _no_such_device(selection, machine)
    return selection


def pin_of(policy: Policy, role: str, selector: ParsedSelector, machine: Machine) -> Selection:
    """Resolve a role's pin. It can be `off` if the role is optional. A list has no idle term."""
    if selector.is_off and policy.roles[role].optional:
        return Selection(AnyOf(()), selector.origin, is_off=True)
    selection = select(policy, selector, machine)
    if selection.idle and (selection.has_numbers or len(selection.idle) < len(selection.order)):
        raise _no_such_device(selection, machine)
    return selection


def _no_such_device(selection: Selection, machine: Machine) -> PolicyError:
    terms = shorten(series(map(quote, selection.idle), "or"), 200)
    message = f"{selection.origin}: there is no such device as {terms}"
    return PolicyError(machine.as_counted.with_forms(message))


def _local_rank(variables: Mapping[str, str], given: int | None) -> tuple[int, str | None]:
    texts = {}
    if given is not None:
        texts["local_rank="] = literal(given) if type(given) is int else str(given)
    texts |= {name: variables[name].strip() for name in RANK_VARIABLES if name in variables}
    origin, text = next(iter(texts.items()), (None, "0"))
    rank = whole_number(text)
    if rank is None:
        raise PolicyError(f"{origin} must be a whole number from 0, not {quote(text)}")
    return rank, origin


def named_to_pyopencl(text: str, machine: Machine) -> frozenset[str]:
    """Read PLATFORM[:DEVICE,...], by number or piece of name, as `pyopencl.choose_devices` does.

    A platform alone stands for all of its devices, where pyopencl would take the first.
    """
    platforms = machine.listing or ()
    platform_choice, colon, device_choices = text.partition(":")
    found = _choices(platform_choice, [platform.name for platform in platforms])
    if not found:
        return frozenset()
    # Of several platforms that match, pyopencl takes the last; of several devices, the first.
    ids = platforms[found[-1]].device_ids
    if not colon:
        return frozenset(ids) - {""}
    names = {device.id: device.name for device in machine.devices}
    chosen = [
        _choices(choice, [names.get(id, "") for id in ids]) for choice in device_choices.split(",")
    ]
    return frozenset(ids[found[0]] for found in chosen if all(chosen)) - {""}


def _choices(choice: str, names: list[str]) -> list[int]:
    by_number = [index for index in range(len(names)) if str(index) == (choice.strip() or "0")]
    return by_number or [i for i, name in enumerate(names) if choice.lower() in name.lower()]
