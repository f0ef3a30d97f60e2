"""`Decision`: all that binding needs to carry a choice of devices out, as data that JSON can hold.

`deciding.py` makes a decision of a plan, and `binding/binder.py` makes the contexts, queues and
programs that it describes. A decision is also stored in the cache. A *warm start* reads it from
there, and binds it without importing the code that reads policies and ranks devices. That is why
these records hold only plain values, and why they stand apart from `deciding.py`.

A *role* is one of the program's uses for a device. JSON stores each record as a list of its fields,
in their order.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...frozen import frozen

QueueOptions = tuple[str, bool, bool]
"""A queue's name, whether it is profiled, and whether it is out of order."""

VariantData = tuple[list[str], list[str], str | None]
"""One of a program's *variants*, which are the ways to build it: its files, its build options, and
its inline source if it has one."""


class Member(NamedTuple):
    """A role on one of its devices."""

    key: str  # finds the device among those that the drivers list
    facts: Mapping[str, Any]  # the fields of the device's `Facts`
    rule: str  # the name of the rule under which the device was chosen
    settings: Mapping[str, Any]
    # While it makes a context or a queue on the device, this process leaves a file with this key in
    # the cache. If the process dies there, that *crash marker* warns the next process.
    marker_key: str
    # For each variant of each program, the reasons why the device fails that variant's `match`. A
    # variant with no reasons suits the device.
    mismatches: Mapping[str, Sequence[Sequence[str]]]


class RoleDecision(NamedTuple):
    """What one role gets, and what is to be made for it."""

    members: Sequence[Member]  # The best comes first. A role that is not to be bound has none.
    queues: tuple[QueueOptions, ...]
    context: str | None  # the name of a context that it shares with other roles, if it does
    programs: Sequence[str]  # the names of those to build for it
    log_line: str  # what is logged once the role is bound


class Decision(NamedTuple):
    """A choice of devices for all roles of a policy."""

    roles: Mapping[str, RoleDecision]
    programs: Mapping[str, Sequence[VariantData]]  # the variants of each of the policy's programs
    # By the name or pattern of a kernel, the roles to send it to, in the order they are tried.
    routes: Mapping[str, Sequence[str]]
    # By role, the ids of the devices that the role leases, which reserves them for this process.
    leased: Mapping[str, Sequence[str]]
    # By role, the ids on which the role is registered, which only lets other processes count it.
    used: Mapping[str, Sequence[str]]
    warnings: Sequence[str]  # of faults found while choosing, to be issued before binding
    cautions: Sequence[str]  # warnings about the choice itself, to be issued once it is bound


def are_identical(one: Decision, other: Decision) -> bool:
    """Compare two decisions more strictly than `==`, to which the settings 1 and 1.0 are equal."""
    return ascii(one) == ascii(other)


def decision_from(data: Sequence[Any]) -> Decision:
    """Rebuild a decision that has been through JSON, which makes lists of records and tuples."""
    decision = Decision(*data)
    roles = {name: _role_from(role) for name, role in decision.roles.items()}

    programs: dict[str, Any] = {}
    for name, variants in decision.programs.items():
        programs[name] = list(map(tuple, variants))
    return decision._replace(roles=roles, programs=programs)


def _role_from(data: Sequence[Any]) -> RoleDecision:
    role = RoleDecision(*data)
    members = list(map(_member_from, role.members))
    queues: tuple[Any, ...] = tuple(map(tuple, role.queues))
    return role._replace(members=members, queues=queues)


def _member_from(data: Sequence[Any]) -> Member:
    member = Member(*data)
    facts = dict(member.facts)
    for name, value in member.facts.items():
        if isinstance(value, list):
            facts[name] = tuple(value)
    return member._replace(facts=facts, settings=frozen(member.settings))
