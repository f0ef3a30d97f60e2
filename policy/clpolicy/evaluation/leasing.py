"""Work out what other jobs mean for each role: which devices it skips, and which it would wait for.

`evaluator.py` calls `lease_limits` before it places the roles. The runtime then does the waiting,
and takes the leases that `reservation_for` names. These terms are used here:

* A *lease* reserves a *card*, which is one piece of hardware, for one job.
* A device is *taken* if another job has leased it, if it is *occupied* because other programs have
  filled its memory, or if it refuses a context for now.
* An *option* is a device that a role can use, under one of its rules. Two options are *peers* if
  they have the same type and rule, and differ only in finer points of the ranking, such as speed.
* A role's *patient* options are those that it has now, and those that it could wait for. An option
  of the second sort is *out of reach* for the moment.

A role with ``lease: skip`` simply does without a taken device. A role with ``lease: wait`` must not
fall to a worse device, such as the CPU, just because the GPUs are taken. So the roles are first
placed on their patient options, as if each taken device had come free. What a role gets there is
what it *wants*. It then accepts only the peers of what it wants, and waits if those are all taken.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..facts.table import Facts
from ..frozen import EMPTY
from ..language.conditions import tests_in
from ..language.model import Lease, Role
from ..language.selection import Selection
from ..machines.machine import ExcludedDevices
from ..text import quote
from .occupancy import Occupancy, Reservation
from .placement import Demands, place
from .ranking import Option

Options = Mapping[str, Sequence[Option]]
"""Each role's options, with the best first."""

# A driver keeps some memory for itself, so even an idle card is not wholly free.
_LEAST_FREE_SHARE_WHEN_IDLE = 0.9
_UTILIZATION_IN_USE = 10  # In percent.


class LeaseLimits(NamedTuple):
    """The devices that other jobs keep each role from, and what to queue for."""

    # These are taken, in any of the three ways, and so held back from the role.
    held: ExcludedDevices = EMPTY
    # These may be free, but a role that waits will not fall to them.
    worse: ExcludedDevices = EMPTY
    # The ids to queue for. With these, all required roles could be placed. The free devices that
    # the roles would need are among them, or else later jobs could starve a job that wants several
    # cards. The set is empty if no role has to wait, or if waiting would not help.
    awaited: frozenset[str] = frozenset()
    cards_wanted: int = 0  # How many of the awaited cards the roles need at once.
    why_in_vain: str | None = None  # This is set if a role waits for more cards than it can have.


def reservation_for(roles: Mapping[str, Role], chosen: Options) -> Reservation:
    """Return the entries that a placement needs in the table of leases, which all jobs share.

    A role without a lease may still be *registered* on its devices, so that other jobs can count
    it. That is so under ``spread: least-used``, and for the command that ``clpolicy run`` starts.
    """
    leased = {}
    registered = {}
    for name, options in chosen.items():
        ids = [option.device.id for option in options]
        leased_ids = [option.device.id for option in options if option.lease is not Lease.OFF]
        if leased_ids:
            leased[name] = leased_ids

        role = roles[name]
        is_a_job_without_lease = role.is_a_job and ids != leased_ids
        if ids and (role.least_used or is_a_job_without_lease):
            registered[name] = ids
    return Reservation(leased=leased, used=registered)


def is_idle(device: Facts) -> bool:
    """Return True if ``free_memory`` and ``utilization`` show no user, or are unknown."""
    if device.free_memory is not None:
        total_memory = device.global_memory or 0
        if device.free_memory < _LEAST_FREE_SHARE_WHEN_IDLE * total_memory:
            return False
    return (device.utilization or 0) < _UTILIZATION_IN_USE


def as_if_idle(device: Facts) -> Facts:
    """Return a device as it will be once its present users are gone. Unknown facts stay unknown."""
    return replace(
        device,
        free_memory=None if device.free_memory is None else device.global_memory,
        utilization=None if device.utilization is None else 0,
    )


def limits_memory(role: Role, pin: Selection | None) -> bool:
    """Return True if the role tests ``free_memory``, and so says itself when a card is too full.

    ``pin`` is the selector that a user has given in place of the role's rules, if there is one.
    """
    conditions = [role.require, *(rule.match for rule in role.rules)]
    if pin:
        conditions.append(pin.condition)

    for condition in conditions:
        if any(test.fact == "free_memory" for test in tests_in(condition)):
            return True
    return False


def lease_limits(
    roles: Sequence[Role],
    options: Options,
    once_idle: Options,
    occupancy: Occupancy,
    demands: Demands,
    limiting_memory: Container[str] = (),
) -> LeaseLimits:
    """Work out what the roles must do without, and what they would wait for.

    ``options`` holds each role's options on the machine as it is now. ``once_idle`` holds its
    options on the taken devices, as those will be when they are idle. ``limiting_memory`` names the
    roles for which `limits_memory` holds.
    """
    held = {}
    patient = {}
    out_of_reach = {}
    for name, own in options.items():
        held[name] = _held_by_others(own, occupancy, name in limiting_memory)
        free = _without_ids(own, held[name])
        later = [option for option in once_idle[name] if option.lease is Lease.WAIT]
        later = _without_ids(later, _ids(free))
        patient[name] = sorted([*free, *later], key=lambda option: option.sort_key)
        out_of_reach[name] = _ids(later)

    # Find what each role wants. If a role that waits would mix kinds of devices, keep it to one
    # kind and place the roles again.
    wanted = place(roles, patient, demands).chosen
    worse = {name: _of_other_kinds(patient[name], wanted[name]) for name in patient}
    if any(worse.values()):
        patient = {name: _without_ids(patient[name], worse[name]) for name in patient}
        wanted = place(roles, patient, demands).chosen

    # Where a device that a role would wait for is out of reach, the role gives up the worse ones.
    awaited: set[str] = set()
    for role in roles:
        name = role.name
        acceptable = _acceptable_ids(patient[name], wanted[name])
        worth_a_wait = acceptable & out_of_reach[name]
        if not worth_a_wait or not any(option.lease is Lease.WAIT for option in wanted[name]):
            continue

        subject = "this job" if role.is_a_job else "the role"
        reason = f"{subject} waits for a device that is as good as {wanted[name][0].device.id}"
        worse[name] |= dict.fromkeys(sorted(_ids(patient[name]) - acceptable), reason)
        patient[name] = _without_ids(patient[name], worse[name])
        if not role.optional:  # An optional role never waits. It stays without a device.
            awaited |= worth_a_wait

    required = [role for role in roles if not role.optional or role.name in demands.pinned]
    would_waiting_help = awaited and all(wanted[role.name] for role in required)
    if not would_waiting_help:
        return LeaseLimits(held, worse, why_in_vain=_why_too_few_cards(required, patient))

    needed = _options_to_lease(roles, patient, out_of_reach, demands)
    cards = {option.device.hardware for option in needed}
    return LeaseLimits(held, worse, frozenset(awaited | _ids(needed)), len(cards))


def _held_by_others(
    options: Sequence[Option], occupancy: Occupancy, has_own_limit: bool
) -> dict[str, str]:
    """Return the reason for each id that a role cannot have now.

    A device that refuses a context is of no use to any role. The other taken devices are only kept
    from a role that asks for a lease. A role that ``has_own_limit`` on memory may use an occupied
    card, as long as no other job holds a lease on it.
    """
    taken = occupancy.taken  # This is a new dict, so it may be changed.
    if has_own_limit:
        # An occupied card may be promised to a job that is waiting for it. That job cannot use the
        # card yet, so the promise does not keep this role away either.
        for id in set(occupancy.occupied) - occupancy.held:
            del taken[id]

    held = {}
    for option in options:
        id = option.device.id
        if id in occupancy.refusing:
            held[id] = occupancy.refusing[id]
        elif id in taken and option.lease is not Lease.OFF:
            held[id] = taken[id]
    return held


def _of_other_kinds(options: Sequence[Option], wanted: Sequence[Option]) -> dict[str, str]:
    """Keep a role that waits from making up its ``count`` with another kind, such as the CPU.

    Returns a reason for each id of another kind than the first wanted device. The result is empty
    if the role does not wait, or if it wants only one kind anyway.
    """
    if not wanted or wanted[0].lease is not Lease.WAIT:
        return {}
    first = wanted[0]

    def fits(option: Option) -> bool:
        is_mix_asked_for = option.is_mixable and first.is_mixable
        return is_mix_asked_for or _kind(option) == _kind(first)

    if all(map(fits, wanted)):
        return {}
    reason = f"a role that waits takes only devices of the same type as {first.device.id}"
    return {option.device.id: reason for option in options if not fits(option)}


def _kind(option: Option) -> tuple[object, bool]:
    """Return what devices of one kind agree in. An emulator may call itself a GPU, but is none."""
    return option.device.type, bool(option.device.emulated)


def _acceptable_ids(options: Sequence[Option], wanted: Sequence[Option]) -> set[str]:
    """Return the ids that a role would take in place of the wanted ones.

    A card that ``prefer=`` or PYOPENCL_CTX names is *favoured*. That only puts the card first, and
    is no reason to wait for it. So favour is ignored here in judging which options are peers. The
    peers of what the policy would choose without the favour are acceptable too.
    """
    standards = [_unfavoured(option) for option in wanted]
    plain_options = [_unfavoured(option) for option in options]
    is_best_favoured = wanted and not wanted[0].sort_key.not_favoured
    if is_best_favoured:
        standards.append(min(plain_options, key=lambda option: option.sort_key))

    acceptable = set()
    for option in plain_options:
        if any(map(option.is_peer_of, standards)):
            acceptable.add(option.device.id)
    return acceptable


def _unfavoured(option: Option) -> Option:
    return option.with_key(option.sort_key._replace(not_favoured=True, place_in_prefer=0))


def _why_too_few_cards(roles: Sequence[Role], patient: Options) -> str | None:
    """Tell of the first role that could never reach its ``count`` by waiting, or return None."""
    for role in roles:
        options = patient[role.name]
        if not options or options[0].lease is not Lease.WAIT:
            continue
        cards = {option.device.hardware for option in options}
        if len(cards) >= role.devices:
            continue

        best_kind = _kind(options[0])
        alike = {option.device.hardware for option in options if _kind(option) == best_kind}
        # The user of `clpolicy run` may have given no policy, and then knows of no role.
        subject = "this job" if role.is_a_job else quote(role.name)
        return (
            f"Waiting would not help: {subject} needs {role.devices} devices of "
            f"one type, and can only ever have {len(alike)} here."
        )
    return None


def _options_to_lease(
    roles: Sequence[Role],
    acceptable: Options,
    out_of_reach: Mapping[str, Container[str]],
    demands: Demands,
) -> list[Option]:
    """Return what the waiting roles will lease, if they use as many free devices as they can."""
    free_first = {}
    for name, options in acceptable.items():
        free_first[name] = sorted(options, key=lambda each: each.device.id in out_of_reach[name])
    chosen = place(roles, free_first, demands).chosen

    needed = []
    for role in roles:
        if role.optional:
            continue
        to_lease = []
        for option in free_first[role.name]:
            if option.lease is Lease.WAIT and option in chosen[role.name]:
                to_lease.append(option)
        # A role with `count: all` is placed on every peer, but waits for only one device.
        needed += to_lease[: role.devices]
    return needed


def _ids(options: Sequence[Option]) -> set[str]:
    return {option.device.id for option in options}


def _without_ids(options: Sequence[Option], ids: Container[str]) -> list[Option]:
    return [option for option in options if option.device.id not in ids]
