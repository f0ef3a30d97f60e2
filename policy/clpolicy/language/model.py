"""A policy and its parts, as values.

`reader` makes these records from a document, `layers` merges them, and the evaluator and lint read
them. Nothing changes a record once it is made. The records follow the keys of the YAML file:

* A *role* is a purpose for which a program needs a device, such as ``compute``.
* A role's *rules* say which devices suit it. A device under an earlier rule beats any device under
  a later rule, and the role's *preferences* score the devices under one rule.
* A *condition* tests the *facts* of a device, such as its vendor or its memory.
* *Settings* are the program's own data, which a role hands over along with its device.
* A *program* is OpenCL code. It has *variants*, and each device gets the first that it can use.
* A *lease* reserves a card for one process, against other processes.
* A *layer* is a policy that is laid over another one, and so need not be complete.
* A *site's file* holds an administrator's rules for a whole computer. It is read as a `Policy` too.
* A *bind* is a program getting its roles' devices, on the live machine.

A field named ``at``, or ending in ``_at``, is a position in the file. Errors and lint point there.

The functions at the end walk through a policy, so that no other module has to know every place in
which a condition or a variant can stand.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ..documents.findings import Position
from ..frozen import EMPTY
from .conditions import ALWAYS, Condition, FactTest, tests_in

# When a user names a role's device, that *pin* takes the place of the role's rules. The device is
# then said to be chosen by a rule of this name.
OVERRIDE = "override"

# The places in a variant's options where a value is filled in: `{tile}` and `{facts.name}`.
SETTING_IN_OPTIONS = re.compile(r"\{([A-Za-z_][\w-]*)\}")
FACT_IN_OPTIONS = re.compile(r"\{facts\.([\w-]*)\}")

# The name that stands in for a file where a variant has its `source` in the policy itself.
INLINE_FILE = "<source>"


class Lease(Enum):
    """Whether a role takes a lease, and what it does about a card that another has leased."""

    OFF = "off"  # The role takes no lease, and another's lease does not keep it off a card.
    SKIP = "skip"  # The role takes a lease, and passes over a leased card for the next best device.
    WAIT = "wait"  # The role takes a lease, and queues for a leased card.


class Reference(NamedTuple):
    """The name of a role or a program, at a place where another part of the policy uses it."""

    name: str
    at: Position = Position()


class Denial(NamedTuple):
    """An item of ``deny``. No role may use a device that it matches."""

    match: Condition
    reason: str | None  # the author's own words, which explanations show


class Correction(NamedTuple):
    """An item of ``corrections``, which replaces facts that a driver gets wrong."""

    match: Condition  # tested on the facts as they were before any correction
    values: dict[str, Any]  # the item's `set`, by fact; None makes a fact unknown


class Preference(NamedTuple):
    """An item of a role's ``prefer``, which adds to the score of a device."""

    subject: str | Condition  # the fact of `most` or `least`, or the condition of `match`
    weight: float = 1.0  # negated for `least`, so that a higher score is always better
    unknown: float = 0.0  # the value that is scored where the fact is unknown
    at: Position = Position()


class Queue(NamedTuple):
    """One of a role's ``queues``, with the options of its OpenCL command queue."""

    name: str  # where the policy gives only a number of queues, the position as a text
    profiling: bool = False
    out_of_order: bool = False


class Variant(NamedTuple):
    """One way to make a program: from source, from SPIR-V, from PTX or from a driver's binary."""

    files: tuple[Path, ...]  # never empty; several files are sources that are joined
    match: Condition = ALWAYS  # the devices for which the variant is meant
    options: tuple[str, ...] = ()  # the compiler's, by word; may hold `{setting}`, `{facts.NAME}`
    at: Position = Position()
    options_at: Position = Position()
    source: str | None = None  # the code itself; `files` then holds only `INLINE_FILE`
    # The first bytes of the first file, as loading has read them. `forms` tells from them what the
    # file holds.
    head: bytes = b""
    # The content of the files and their headers, as a bind has read them. It is None until then.
    # See `snapshots`.
    snapshot: Mapping[Path, bytes] | None = None


class Check(NamedTuple):
    """A kernel of the policy's own, which the condition ``passes`` asks a device to get right."""

    kernel: Variant
    global_size: int  # the number of work-items, and of the integers in the kernel's buffer
    expect: int  # the value that the kernel must leave in the buffer
    at: Position


class Rule(NamedTuple):
    """One of a role's ``rules``: a kind of device that suits the role, and its settings there."""

    name: str  # `rule-N` if the policy gives none, counted from 1
    match: Condition
    settings: dict[str, Any]  # the role's settings, with `own_settings` laid over them
    apart_from: tuple[Reference, ...] = ()  # the roles whose devices this rule must not take
    at: Position = Position()
    # The settings that the rule itself gives, with those of later layers laid over them. They are
    # kept apart so that `settings` can be worked out again when a layer extends the role.
    own_settings: dict[str, Any] = EMPTY
    lease: Lease | None = None  # None means that the role's `lease` applies
    warn: str | None = None  # the warning to give whenever this rule wins
    settings_at: Mapping[str, Position] = EMPTY  # for the keys that the rule's own file gives

    @property
    def label(self) -> str:
        """The rule's name as messages show it."""
        return rule_label(self.name)


class Quirk(NamedTuple):
    """One of a role's ``quirks``: settings that some devices need, under whichever rule.

    A quirk never changes which device is chosen.
    """

    match: Condition
    settings: dict[str, Any]  # laid over the settings of the rule
    reason: str | None  # the author's own words, by which explanations name the quirk
    settings_at: Mapping[str, Position] = EMPTY

    def __str__(self) -> str:
        return self.reason or str(self.match)


class Role(NamedTuple):
    """One of a policy's ``roles``. Most fields hold the key of the same name, or its default."""

    name: str
    rules: tuple[Rule, ...]  # never empty: a role with no `rules` gets one that matches any device
    require: Condition  # what each of the role's devices must meet, even a device that a user pins
    prefer: tuple[Preference, ...]
    queues: tuple[Queue, ...]
    settings: dict[str, Any]
    programs: tuple[Reference, ...]  # the programs to build on the role's devices
    optional: bool  # The role may be left with no device.
    # These two hold `count`. For `count: all`, `devices` is 1, because such a role needs only one
    # device. It adds the others once every role has been placed.
    devices: int
    takes_all: bool
    exclusive: bool  # No other role may use this role's devices.
    spread: bool  # Processes that run side by side share out the role's best devices.
    apart_from: tuple[Reference, ...]  # the earlier roles whose devices this role must not take
    same_device_as: Reference | None  # the earlier role whose device this role must take
    context: str | None  # Roles with the same name here share one OpenCL context.
    at: Position
    queues_at: Position
    lease: Lease = Lease.OFF
    # The lease that `clpolicy run` asks for, by `--wait` or by a site's default. On every device
    # but the CPU, it takes the place of the role's and the rule's lease. No policy can set it.
    lease_off_the_cpu: Lease | None = None
    # `clpolicy run` will start a command on this role. Other jobs can see that command on its card,
    # even if it takes no lease. No policy can set this either.
    is_a_job: bool = False
    # `spread` goes by the use of each card, and not by the process's number on its host.
    least_used: bool = False
    help: str | None = None  # the author's advice for whoever is told that the role has no device
    quirks: tuple[Quirk, ...] = ()
    same: tuple[str, ...] = ()  # the facts in which the role's devices must agree
    same_at: Position = Position()
    mixed: bool = False  # `count: all` adds every suitable device, of whatever type and rule.
    extends: bool = False  # the key `extend`: this role changes a role of an earlier layer
    # The keys to which the role's file gives a value. They tell a default from the same value
    # written out, which matters when layers are merged.
    given: frozenset[str] = frozenset()
    settings_at: Mapping[str, Position] = EMPTY

    @property
    def has_one_device(self) -> bool:
        """Whether the role takes exactly one device on every machine."""
        return self.devices == 1 and not self.takes_all


@dataclass(frozen=True, repr=False)
class Policy:
    """A policy that has been read and found valid, or a layer of such a policy.

    Get one from :func:`~clpolicy.load_policy`. You can pass it wherever a policy's path is taken,
    for example to :func:`~clpolicy.bind_roles` or :func:`~clpolicy.evaluate`, and also as an item
    in a list of layers. ::

        policy = clpolicy.load_policy("policy.yaml")
        plan = clpolicy.evaluate(policy, clpolicy.load_machine("hybrid-laptop"))

    A ``Policy`` has no public attributes. It can be pickled, for another process that runs the same
    release of clpolicy.
    """

    # A policy with a name reads environment variables of its own, which hold that name.
    name: str | None = None
    roles: dict[str, Role] = field(default_factory=dict)  # in order of priority
    deny: tuple[Denial, ...] = ()
    corrections: tuple[Correction, ...] = ()
    programs: dict[str, tuple[Variant, ...]] = field(default_factory=dict)
    # For a kernel's name or a pattern, the roles to try.
    routes: dict[str, tuple[Reference, ...]] = field(default_factory=dict)
    # In a layer, the names of roles, programs and checks are checked only after merging.
    layer: bool = False
    sources: tuple[str, ...] = ()  # the names of the documents that were merged into the policy
    default_lease: Lease | None = None  # the top-level `lease`, which only a site's file has
    checks: dict[str, Check] = field(default_factory=dict)  # by name, in lower case

    @property
    def own_vendors(self) -> set[object]:
        """The words that the policy's corrections give as vendors. Lint takes them as known."""
        return {correction.values.get("vendor") for correction in self.corrections}

    @property
    def roles_by_route(self) -> dict[str, list[str]]:
        """The names of the roles on each route, in the order in which they are tried."""
        names_by_route = {}
        for route, roles in self.routes.items():
            names_by_route[route] = [role.name for role in roles]
        return names_by_route

    @property
    def leases(self) -> set[Lease]:
        """The kinds of lease that any role may take. The set is empty if no role takes a lease."""
        kinds = set()
        for role in self.roles.values():
            if role.lease_off_the_cpu:
                kinds.add(role.lease_off_the_cpu)
            for rule in role.rules:
                kinds.add(rule.lease or role.lease)
        return kinds - {Lease.OFF}

    @property
    def may_wait(self) -> bool:
        """Whether any role queues for a device that other processes have."""
        return Lease.WAIT in self.leases

    @property
    def shares_hardware(self) -> bool:
        """Whether any role's choice depends on what other processes are using."""
        return bool(self.leases) or any(role.least_used for role in self.roles.values())

    @property
    def has_a_job(self) -> bool:
        """Whether ``clpolicy run`` will start a command on one of the roles."""
        return any(role.is_a_job for role in self.roles.values())

    def __repr__(self) -> str:
        return f"<Policy of {' + '.join(self.sources)}: roles {', '.join(self.roles) or 'none'}>"


# The records that have their condition in a field named `match`.
_WithMatch = TypeVar("_WithMatch", Denial, Correction, Variant, Rule, Quirk)


def variable_form(name: str) -> str:
    """Return a role's or a policy's name as it stands in the name of an environment variable.

    >>> variable_form("post-process")
    'POST_PROCESS'
    """
    return name.upper().replace("-", "_")


def rule_label(name: str) -> str:
    """Return a rule's name as messages show it, with the word "rule" in it once.

    >>> rule_label("discrete"), rule_label("rule-2")
    ('rule discrete', 'rule-2')
    """
    if name.startswith("rule-"):
        return name
    return f"rule {name}"


def policy_conditions(policy: Policy, of_candidacy: bool = True) -> Iterator[Condition]:
    """Yield every condition in the policy.

    With ``of_candidacy=False``, leave out the conditions by which a role picks its candidates: its
    ``require``, and the ``match`` of its rules. Lint examines those together, role by role.
    """
    for denial in policy.deny:
        yield denial.match
    for correction in policy.corrections:
        yield correction.match
    for variants in policy.programs.values():
        for variant in variants:
            yield variant.match

    for role in policy.roles.values():
        for preference in role.prefer:
            if not isinstance(preference.subject, str):
                yield preference.subject
        for quirk in role.quirks:
            yield quirk.match
        if of_candidacy:
            yield role.require
            for rule in role.rules:
                yield rule.match


def with_conditions_changed(policy: Policy, change: Callable[[Condition], Condition]) -> Policy:
    """Return the policy with ``change`` applied to each condition in it."""

    def changed_matches(items: tuple[_WithMatch, ...]) -> tuple[_WithMatch, ...]:
        return tuple(item._replace(match=change(item.match)) for item in items)

    def changed_preference(preference: Preference) -> Preference:
        if isinstance(preference.subject, str):
            return preference
        return preference._replace(subject=change(preference.subject))

    roles = {}
    for name, role in policy.roles.items():
        roles[name] = role._replace(
            require=change(role.require),
            rules=changed_matches(role.rules),
            quirks=changed_matches(role.quirks),
            prefer=tuple(map(changed_preference, role.prefer)),
        )

    return replace(
        policy,
        roles=roles,
        deny=changed_matches(policy.deny),
        corrections=changed_matches(policy.corrections),
        programs={name: changed_matches(variants) for name, variants in policy.programs.items()},
    )


def variants_in(policy: Policy) -> Iterator[Variant]:
    """Yield the variants of every program, and the kernel of every check."""
    for variants in policy.programs.values():
        yield from variants
    for check in policy.checks.values():
        yield check.kernel


def with_variants_changed(policy: Policy, change: Callable[[Variant], Variant]) -> Policy:
    """Return the policy with ``change`` applied to each variant that `variants_in` yields."""
    programs = {}
    for name, variants in policy.programs.items():
        programs[name] = tuple(map(change, variants))

    checks = {}
    for name, check in policy.checks.items():
        checks[name] = check._replace(kernel=change(check.kernel))
    return replace(policy, programs=programs, checks=checks)


def policy_tests(policy: Policy) -> Iterator[FactTest]:
    """Yield every test in the policy's conditions."""
    for condition in policy_conditions(policy):
        yield from tests_in(condition)


def facts_tested(policy: Policy) -> set[str]:
    """Return the facts that the policy's conditions test."""
    return {test.fact for test in policy_tests(policy)}


def checks_named(policy: Policy) -> set[str]:
    """Return the names of the checks that the policy's conditions ask for, in lower case."""
    names: set[str] = set()
    for test in policy_tests(policy):
        # `passes: NAME` is read as a negated test of the fact `failed_checks`.
        if test.fact == "failed_checks":
            names.update(test.terms)
    return names


def facts_named(policy: Policy) -> set[str]:
    """Return the facts that the policy tests, compares by ``same``, scores by or compiles in.

    Some facts take time to find out, so the runtime gathers them only if they are named.
    """
    facts = facts_tested(policy)

    for role in policy.roles.values():
        facts.update(role.same)
        for preference in role.prefer:
            if isinstance(preference.subject, str):
                facts.add(preference.subject)

    for variant in variants_in(policy):
        facts.update(FACT_IN_OPTIONS.findall(" ".join(variant.options)))
    return facts
