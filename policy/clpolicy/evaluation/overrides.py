"""Read what the environment and the caller say on top of a policy.

An *override* is a variable, an argument or a command's option that steers a policy from outside.
Most overrides are *selectors*, which name devices by a list of *terms*, as ``gpu:1,cpu`` does. A
selector can be used in four ways:

* A *pin* takes the place of one role's rules, as CLPOLICY_ROLE_COMPUTE and ``pins=`` do.
* A *saved choice*, from ``prefer=``, only puts its devices first for one role.
* A *requirement*, from ``require=``, adds to one role's ``require``.
* CLPOLICY_DEVICES and ``devices=`` say which devices are *visible* to any role.

Selectors are read in two stages. `read_overrides` parses them, which needs no machine, so its
result can serve for many machines. `evaluator.py` then *resolves* each selector on one machine,
with `select`, `visible_by` or `pin_of`. These three differ in whether they allow an *idle* term,
which is a term that names no device. The result is a `Selection`. Its ``order`` has an item for
each term that does not start with ``!``, and its ``idle`` has those of them that are idle.
"""

from __future__ import annotations

from collections.abc import Container, Mapping
from pathlib import Path
from typing import NamedTuple, TypeGuard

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

_LONGEST_TERMS_SHOWN = 200


class Overrides(NamedTuple):
    """All that the variables and the arguments say. Each mapping is keyed by the name of a role."""

    pins: Mapping[str, ParsedSelector] = EMPTY
    preferred: Mapping[str, ParsedSelector] = EMPTY  # The saved choices.
    visible: tuple[ParsedSelector, ...] = ()  # A device is visible only if each of these names it.
    pyopencl_ctx: str | None = None  # The value of the variable PYOPENCL_CTX.
    local_rank: int = 0  # This process's number on its host, for `spread: true`.
    notes: tuple[str, ...] = ()  # These tell of the overrides that bear on every role.
    warnings: tuple[str, ...] = ()  # These tell of variables that have no effect.
    hints: tuple[str, ...] = ()  # These tell of variables that may have been meant for this policy.
    required: Mapping[str, ParsedSelector] = EMPTY  # The requirements.
    # The roles that `only=` leaves out, each with the selector `off`. Most of them are pinned to
    # `off` too. But a role that a wanted role follows by `same_device_as` must still be placed.
    left_out: Mapping[str, ParsedSelector] = EMPTY

    @property
    def facts(self) -> set[str]:
        """The facts that the selectors test by name."""
        selectors = list(self.visible)
        for by_role in (self.pins, self.preferred, self.required):
            selectors += by_role.values()

        facts: set[str] = set()
        for selector in selectors:
            facts.update(selector.facts)
        return facts


NO_OVERRIDES = Overrides()


def read_overrides(
    policy: Policy,
    environ: Mapping[str, str],
    arguments: Arguments = NO_ARGUMENTS,
    foreign: Container[str] = (),
) -> Overrides:
    """Parse the variables and the arguments that steer this policy.

    The variables named in ``foreign`` may be meant for another policy, so they are checked less
    strictly. Raises PolicyError for a malformed selector, an argument that names no role, a
    mistyped variable, or a local rank that is no whole number.
    """
    # An empty variable counts as unset.
    variables = {name: value for name, value in environ.items() if value.strip()}
    warnings = check_variables(policy, variables, foreign)

    notes = []
    file_variable = f"{variable_prefix(policy)}FILE"
    if file_variable in variables:
        # A bug report hides the folders of `policy.sources`. It finds them in this note only if
        # they are spelt the same, which `Path` sees to.
        notes.append(f"{file_variable}={Path(variables[file_variable])} is in force")

    pins = _read_pins(policy, variables, arguments)
    left_out = {}
    if arguments.only is not None:
        placed = roles_to_place(policy, arguments.only)
        for role in policy.roles:
            if role in arguments.only:
                continue
            left_out[role] = off("the program")
            if role not in placed:
                pins[role] = left_out[role]

    preferred = _read_saved_choices(policy, arguments)
    visible = _read_visible(policy, variables, arguments)
    for selector in visible:
        notes.append(f"{selector.origin} hides all other devices")

    # Only `spread` needs the rank. Any other policy must not fail on a launcher's odd variable.
    local_rank = 0
    if any(role.spread for role in policy.roles.values()):
        local_rank, origin = _read_local_rank(variables, arguments.local_rank)
        if origin:
            notes.append(f"the local rank is {local_rank}, from {origin}")

    return Overrides(
        pins=pins,
        preferred=preferred,
        visible=tuple(visible),
        pyopencl_ctx=variables.get("PYOPENCL_CTX"),
        local_rank=local_rank,
        notes=tuple(notes),
        warnings=tuple(warnings),
        hints=tuple(ignored_plain_variables(policy, variables)),
        required=_parse_by_role(policy, "requirement", arguments.require),
        left_out=left_out,
    )


def _read_pins(
    policy: Policy, variables: Mapping[str, str], arguments: Arguments
) -> dict[str, ParsedSelector]:
    """Return each role's pin. ``--device`` beats a variable, which beats ``pins=``."""
    typed: dict[str, tuple[str, str]] = {}  # By role: the selector's text, and how it was given.
    for role in policy.roles:
        name = role_variable(policy, role)
        if name in variables:
            typed[role] = variables[name], f"{name}={variables[name]}"
    if arguments.device_option:
        role, text = arguments.device_option
        typed[role] = text, f"--device {text}"

    # An argument that is beaten is replaced by None and not parsed, so that a mistake in it does no
    # harm. Its role stays in the mapping, so that the role's name is still checked.
    from_arguments = {**arguments.pins, **dict.fromkeys(typed, None)}
    pins = _parse_by_role(policy, "choice", from_arguments)
    for role, (text, origin) in typed.items():
        pins[role] = parse_selector(text, origin)
    return pins


def _read_saved_choices(policy: Policy, arguments: Arguments) -> dict[str, ParsedSelector]:
    """Return each role's saved choice. An empty list means that nothing was saved."""
    choices = dict(arguments.prefer)
    for role, choice in arguments.prefer.items():
        if choice in ([], ()):
            choices[role] = None
    return _parse_by_role(policy, "saved choice", choices)


def _read_visible(
    policy: Policy, variables: Mapping[str, str], arguments: Arguments
) -> list[ParsedSelector]:
    """Return the selectors of ``devices=`` and of the variables that hide all other devices."""
    visible = []
    if _is_given(arguments.devices):
        visible.append(parse_selector(arguments.devices, origin_of(arguments.devices)))
    for name in devices_variables(policy):
        if name in variables:
            visible.append(parse_selector(variables[name], f"{name}={variables[name]}"))
    return visible


def _parse_by_role(
    policy: Policy, kind: str, selectors: Mapping[str, Selector | None]
) -> dict[str, ParsedSelector]:
    """Parse an argument that maps roles to selectors. Messages call each selector a ``kind``."""
    parsed = {}
    for role, selector in selectors.items():
        require_role(policy, role)
        if _is_given(selector):
            parsed[role] = parse_selector(selector, origin_of(selector, kind))
    return parsed


def _is_given(selector: Selector | None) -> TypeGuard[Selector]:
    """Return False for what a program passes on when its user has left an option out."""
    return selector is not None and selector != ""


def _read_local_rank(variables: Mapping[str, str], given: int | None) -> tuple[int, str | None]:
    """Return this process's number on its host, and the argument or variable that gave it.

    Returns 0 and None if nothing gives such a number.
    """
    if given is not None:
        # The argument is checked as text, so that `True` and `1.5` are refused as a variable's
        # value would be. Unlike `str`, `literal` does not raise for a number of very many digits.
        text = literal(given) if type(given) is int else str(given)
        return _parse_rank(text, "local_rank="), "local_rank="

    for name in RANK_VARIABLES:
        if name in variables:
            return _parse_rank(variables[name].strip(), name), name
    return 0, None


def _parse_rank(text: str, origin: str) -> int:
    rank = whole_number(text)
    if rank is None:
        raise PolicyError(f"{origin} must be a whole number from 0, not {quote(text)}")
    return rank


def select(
    policy: Policy, selector: ParsedSelector, machine: Machine, may_be_stale: bool = False
) -> Selection:
    """Resolve a selector that may well name no device on this machine.

    Raises InvalidPolicyError if it asks for a check that the policy does not define, and
    PolicyError for a term that is surely a mistake. A saved choice ``may_be_stale``: it can name a
    card that is gone, so a name that matches nothing is not taken for a mistake.
    """
    errors = list(undefined_checks(policy, AllOf(tuple(selector.conditions))))
    if errors:
        raise InvalidPolicyError(errors)
    return resolve(selector, machine.as_counted, may_be_stale)


def visible_by(policy: Policy, selector: ParsedSelector, machine: Machine) -> Selection:
    """Resolve a selector that hides all other devices.

    Raises PolicyError as `select` does. It also does so if the selector has a numbered term, such
    as ``gpu:2``, and names no device at all.
    """
    selection = select(policy, selector, machine)
    names_nothing = len(selection.idle) == len(selection.order)
    if selection.has_numbers and names_nothing:
        raise _no_such_device(selection, machine)
    return selection


def pin_of(policy: Policy, role: str, selector: ParsedSelector, machine: Machine) -> Selection:
    """Resolve a role's pin. An optional role's pin can be ``off``, which leaves it no device.

    Raises PolicyError as `select` does. It also does so for a term that names no device, if the pin
    has a numbered term or if other terms do name devices. The role would otherwise go on without a
    device that the user has asked for. Any other pin that names nothing just leaves the role with
    no device, and the plan explains that.
    """
    if selector.is_off and policy.roles[role].optional:
        return Selection(AnyOf(()), selector.origin, is_off=True)

    selection = select(policy, selector, machine)
    names_something = len(selection.idle) < len(selection.order)
    if selection.idle and (selection.has_numbers or names_something):
        raise _no_such_device(selection, machine)
    return selection


def _no_such_device(selection: Selection, machine: Machine) -> PolicyError:
    """Make the error for the terms that name no device. It lists what the user could type."""
    terms = shorten(series(map(quote, selection.idle), "or"), _LONGEST_TERMS_SHOWN)
    message = f"{selection.origin}: there is no such device as {terms}"
    return PolicyError(machine.as_counted.with_forms(message))


def named_to_pyopencl(text: str, machine: Machine) -> frozenset[str]:
    """Return the ids that a value of PYOPENCL_CTX names, as ``pyopencl.choose_devices`` reads it.

    The form is ``PLATFORM[:DEVICE,...]``, where each part is a number or a piece of a name. The
    result is empty if any part matches nothing. Unlike in pyopencl, a platform alone stands for all
    of its devices, and not just for the first.
    """
    platforms = machine.listing or ()
    platform_choice, colon, device_choices = text.partition(":")
    matches = _positions_matching(platform_choice, [platform.name for platform in platforms])
    if not matches:
        return frozenset()

    # Of several platforms that match, pyopencl takes the last. Of several devices, it takes the
    # first. An id is empty where the platform lists a device that is not in the machine.
    ids = platforms[matches[-1]].device_ids
    if not colon:
        return frozenset(ids) - {""}

    names_by_id = {device.id: device.name for device in machine.devices}
    names = [names_by_id.get(id, "") for id in ids]
    named_ids = set()
    for choice in device_choices.split(","):
        matches = _positions_matching(choice, names)
        if not matches:
            return frozenset()
        named_ids.add(ids[matches[0]])
    return frozenset(named_ids) - {""}


def _positions_matching(choice: str, names: list[str]) -> list[int]:
    """Return the positions that one part of PYOPENCL_CTX names. An empty part means 0.

    >>> names = ["NVIDIA CUDA", "Intel CPU", "Intel Graphics"]
    >>> _positions_matching("1", names), _positions_matching("intel", names)
    ([1], [1, 2])
    """
    number = choice.strip() or "0"
    for position in range(len(names)):
        if str(position) == number:
            return [position]
    return [position for position, name in enumerate(names) if choice.lower() in name.lower()]
