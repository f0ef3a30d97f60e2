"""Word the notes and the warnings that `evaluator.py` attaches to a plan.

A *plan* says which devices each role gets, and its notes and warnings appear at the foot of an
explanation. A *note* tells of something that had a say in the choice, or could be thought to. A
*warning* tells of something that does less than it seems to, and is also issued as a
`PolicyWarning`. The reasons why single devices lost are in `reasons.py`.

An *override* is anything that steers a policy from outside: a variable, an argument or a command's
option. Most overrides are *selectors*, which name devices by a list of *terms*, as ``gpu:1,cpu``
does. A *pin* is a selector that takes the place of a role's rules. A *saved choice* is a selector
in ``prefer=``, which only puts its devices first. A selector's *origin* is the selector as its user
gave it, such as ``--device gpu:1``.

An *option* is a device that a role could take, under one of the role's rules.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..language.model import Denial, Policy, rule_label
from ..language.selection import Selection
from ..machines.machine import Machine
from ..text import printable, quote, series
from .candidates import RolePlan
from .denials import undecided_denials
from .placement import Tuning
from .ranking import Option, Ranking


class OverrideNotes(NamedTuple):
    """The notes on the overrides that took effect. Each mapping is keyed by the name of a role."""

    general: Sequence[str]  # These bear on every role.
    of_pins: dict[str, str]
    of_saved_choices: Mapping[str, str]
    tunings: Mapping[str, Tuning]  # These roles got their device from the timings of `Roles.tune`.

    def of_role(self, role: str) -> tuple[str, ...]:
        """Return the notes that bear on one role, with its own before the general ones."""
        own = []
        if role in self.of_pins:
            own.append(self.of_pins[role])
        if role in self.of_saved_choices:
            own.append(self.of_saved_choices[role])
        if role in self.tunings:
            own.append("`tune` timed the devices, and chose this one")
        return (*own, *self.general)

    def of_the_plan(self) -> tuple[str, ...]:
        """Return all notes, with the times that tuning has measured."""
        notes = [*self.general, *self.of_pins.values(), *self.of_saved_choices.values()]
        for tuning in self.tunings.values():
            notes += tuning.notes
        return tuple(notes)


def is_the_whole_job(role: str, policy: Policy) -> bool:
    """Return True if messages are to call the role "this job", and not by its name.

    That is so for the only role of a policy under ``clpolicy run``. Its name tells the user
    nothing, and a user who has given no policy has never seen that name.
    """
    return len(policy.roles) == 1 and policy.roles[role].is_a_job


def pin_note(role: str, pin: Selection, policy: Policy) -> str:
    """Say that a pin is in force for a role."""
    if pin.is_off:
        return left_out_note(role, pin.origin)
    subject = "this job" if is_the_whole_job(role, policy) else role
    return f"{pin.origin} says which device {subject} must take"


def left_out_note(role: str, origin: str) -> str:
    """Say that the override ``origin`` leaves a role without a device."""
    return f"{origin} leaves out {role}"


def saved_choice_note(role: str, origin: str, ids: Sequence[str], is_pinned: bool) -> str:
    """Say what a saved choice does. ``ids`` are the devices that it names, and the role can use."""
    subject = f"for {role}, {origin}"
    if is_pinned:
        return f"{subject} only orders the devices that the role was told to choose from"
    if not ids:
        return f"{subject} names no device that the role can use, so the policy decides"
    return f"{subject} puts {', '.join(dict.fromkeys(ids))} first"


def unmatched_term_notes(selections: Iterable[Selection]) -> Iterator[str]:
    """Yield a note for each selector that has some terms which name no device."""
    for selection in selections:
        # A term is *idle* if it names no device. `idle_removals` has the idle terms after a `!`.
        # `order` has all terms with no `!`, and `idle` has the idle ones among them. If all of them
        # are idle, they need no note, because the explanation's advice says so.
        terms = selection.idle_removals
        if len(selection.idle) < len(selection.order):
            terms = selection.idle + terms
        if terms:
            yield f"in {selection.origin}, no device is named by {series(map(quote, terms), 'or')}"


def cards_named_twice(
    pin: Selection, chosen: Sequence[Option], options: Sequence[Option]
) -> Iterator[str]:
    """Yield a warning where a later term of a pin names a chosen card again, under another driver.

    The user has probably taken the two devices for two cards. ``options`` are all that the role
    could use, and ``chosen`` are those that it has taken.
    """
    chosen_by_card = {option.device.hardware: option for option in chosen}
    for other in options:
        taken = chosen_by_card.get(other.device.hardware)
        place = other.sort_key.place_in_pin
        if not taken or place <= taken.sort_key.place_in_pin:
            continue
        # A broad term such as `gpu` names the chosen device too, and so is no such mistake.
        if not pin.order[place].holds(taken.device):
            yield printable(
                f"{pin.origin} names one card twice, as {taken.device.id} and as "
                f"{other.device.id}; the first of these is used"
            )


def pyopencl_ctx_notes(value: str | None, named_ids: frozenset[str]) -> list[str]:
    """Return a note if this value of PYOPENCL_CTX names any devices."""
    if not named_ids:
        return []
    return [f"PYOPENCL_CTX={value} puts {', '.join(sorted(named_ids))} first"]


def pyopencl_ctx_warnings(
    value: str, named_ids: frozenset[str], rankings: Iterable[Ranking]
) -> list[str]:
    """Return a warning if no role can take any of the devices that PYOPENCL_CTX names."""
    if not named_ids:
        return [printable(f"PYOPENCL_CTX={value} names no device, and is ignored")]
    for ranking in rankings:
        if any(option.device.id in named_ids for option in ranking.options):
            return []
    return [f"PYOPENCL_CTX names {series(sorted(named_ids))}, which no role can take"]


def denial_warnings(
    deny: Sequence[Denial], machine: Machine, chosen: Mapping[str, Sequence[Option]]
) -> list[str]:
    """Return a warning for each ``deny`` that may have been meant for a chosen device.

    ``deny`` is the policy's own. The warnings for a site's ``deny`` come with the machine.
    """
    devices_by_id = {}
    for options in chosen.values():
        for option in options:
            devices_by_id[option.device.id] = option.device

    warnings: list[str] = []
    for id, device in devices_by_id.items():
        warnings += machine.cautions.get(id, ())
        warnings += undecided_denials(deny, device, machine)
    return warnings


def taken_notes(reasons: Mapping[str, str]) -> list[str]:
    """Return a note for each device that is not free. ``reasons`` says why, by id."""
    return [f"{id} is {reason}" for id, reason in reasons.items()]


def unchecked_notes(policy: Policy, machine: Machine) -> list[str]:
    """Return a note if the policy has ``checks``, and some devices have no results for them."""
    unchecked = [device.id for device in machine.devices if device.failed_checks is None]
    if policy.checks and unchecked:
        return [f"the checks were not run on {series(unchecked)}, and count as passed"]
    return []


def differences_from_report(machine: Machine, role_plans: Mapping[str, RolePlan]) -> list[str]:
    """Return a note if the machine is a bug report whose own process chose other devices or rules.

    The note lists that process's overrides, since a replay does not apply them.
    """
    if not machine.recorded:
        return []

    names_by_id = {device.id: device.name for device in machine.devices}
    differences = []
    for role, recorded in machine.recorded.roles.items():
        if role not in role_plans:
            continue
        present = tuple((chosen.facts.id, chosen.rule) for chosen in role_plans[role].chosen)
        if recorded != present:
            had = [f"{names_by_id.get(id, id)} by {rule_label(rule)}" for id, rule in recorded]
            differences.append(f"{role} had {series(had) or 'no device'}")
    if not differences:
        return []

    overrides = "; ".join(machine.recorded.overrides) or "none"
    note = f"this differs from the report's own plan, where {series(differences)}"
    return [f"{note}. The variables and arguments that steered it: {overrides}"]
