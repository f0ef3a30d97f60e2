"""What holds for one whole choice of devices: a policy, the site's files and the overrides.

This is the first stage of choosing. `read_policies` reads the files that a request names, and
`situation_of` applies the request's variables and arguments. What is then found out about single
devices, such as that one is broken, is kept in `knowledge.py`. The terms are:

* A *request* is what a caller of `bind_roles`, or a command such as `clpolicy run`, has asked for.
* A *site's file* holds an administrator's rules, which apply whatever the policy says.
* The *overrides* are what the variables and the arguments change in the choice. Most of them hold
  *selectors*, which name devices, as ``gpu:1`` does.
* The *gauges* are the facts that change from moment to moment: `free_memory` and `utilization`.
* A *missing GPU* is one that the system shows and OpenCL does not list.

This module is pure. It reads files only through the `Disk` that it is given, and all else from
`Answers`. So a function that takes ``answers`` raises `NotObservedError` if one is lacking, and
`Observer.complete` then finds that answer and calls the function again.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from ...documents.disk import Disk
from ...errors import PolicyError
from ...evaluation.corrections import under_sites
from ...evaluation.overrides import Overrides, read_overrides
from ...facts.table import GAUGES
from ...frozen import EMPTY
from ...language.layers import roles_to_place, with_only
from ...language.loading import policy_in_force
from ...language.model import Lease, Policy, facts_named
from ...language.rewriting import (
    as_a_job,
    for_a_command,
    says_nothing_of_leases,
    with_leases_only_for,
)
from ...language.selectors import Selector
from ...language.site import Sites, sites_in_force
from ...machines.machine import Machine
from ...text import printable
from ..drivers.live import LiveMachine, with_addresses, with_missing
from ..observing.observer import Answers, why_untrusted
from .observation import Command, Request

if TYPE_CHECKING:
    import pyopencl as cl

    # On the live machine, one of pyopencl's devices can serve as a selector too.
    LiveSelector = Selector | cl.Device | Sequence[Selector | cl.Device]


class Policies(NamedTuple):
    """What the files of a request say."""

    policy: Policy
    sites: Sequence[Policy]  # the site's files that are in force, the most important last
    warnings: Sequence[str] = ()  # of the site's files that are passed over


class Situation(NamedTuple):
    """All that holds for a whole choice, whichever devices turn out to be broken or leased."""

    request: Request
    as_read: Policies
    policy: Policy  # as the request changes it, such as by `only=` or `--count`
    overrides: Overrides
    live: LiveMachine
    # The facts that the policy, the site's files or a selector name. The gauges and some PCI
    # addresses take time to find out, so that is done only if they are among these.
    facts_needed: frozenset[str]
    gauges: Mapping[str, Mapping[str, Any]] = EMPTY  # by id, their values when last read

    @property
    def sees_all(self) -> bool:
        """Whether the devices are ours to choose from, and not those of an application's context.

        The devices of a context that was passed as ``context=`` get no health check, and nobody
        looks for missing GPUs beside them.
        """
        return self.live.observed.visible is None

    @property
    def needs_gauges(self) -> bool:
        """Whether the choice depends on `free_memory` or `utilization`."""
        return bool(self.facts_needed & GAUGES)

    def addressed(self, answers: Answers) -> Machine:
        """Return the machine, with the PCI addresses that drivers leave out if those matter."""
        if "pci" in self.facts_needed:
            return with_addresses(self.live.machine, answers)
        return self.live.machine

    def listed(self, answers: Answers) -> Machine:
        """Return the machine with the facts that are needed, and under the site's files.

        The result does not yet show which devices have failed a check.
        """
        machine = self.addressed(answers)
        if self.gauges:
            devices = [replace(device, **self.gauges[device.id]) for device in machine.devices]
            machine = replace(machine, devices=tuple(devices))
        return under_sites(self.as_read.sites, machine)

    def with_new_sites(self, sites: Sequence[Policy], answers: Answers) -> Situation:
        """Return the situation under other site's files. Its gauges have yet to be read."""
        policies = self.as_read._replace(sites=sites)
        changed = situation_of(self.request, policies, self.live, answers)
        # A selector of `switch` may have added to the facts that are needed, so those are kept.
        return changed._replace(facts_needed=changed.facts_needed | self.facts_needed)

    def with_missing(self, answers: Answers) -> Situation:
        """Return the situation once the system has been asked for missing GPUs."""
        if not self.sees_all:
            return self
        return self._replace(live=with_missing(self.live, answers))


def read_policies(request: Request, disk: Disk) -> Policies:
    """Read the request's policy with its programs, and the site's files.

    Raises `InvalidPolicyError` if the policy or a site's file is unreadable or has a mistake.
    """
    policy = policy_in_force(request.source, request.variables, request.folder, disk)
    return with_sites(policy, request, disk)


def with_sites(policy: Policy, request: Request, disk: Disk) -> Policies:
    """Read the files of a policy's programs and checks, and the site's files.

    This is the rest of `read_policies`, for a caller that has found the policy in its own way.
    """
    if policy.programs or policy.checks:
        from ...language.snapshots import with_snapshots  # Most policies have no program.

        policy = with_snapshots(policy, disk)
    sites = read_sites(request, disk)
    return Policies(policy, sites.in_force, sites.warnings)


def read_sites(request: Request, disk: Disk) -> Sites:
    """Read the site's files. Raises `InvalidPolicyError` if one that is in force has a mistake."""
    system, user = request.config_folders
    return sites_in_force(system, user, request.variables, request.folder, disk, why_untrusted)


def situation_of(
    request: Request, policies: Policies, live: LiveMachine, answers: Answers
) -> Situation:
    """Apply a request's variables, arguments and options to its policy.

    Raises `PolicyError` for a mistake in any of them.
    """
    policy = with_only(policies.policy, request.arguments.only)
    if request.command:
        policy = _under_a_command(policy, policies.sites, request.command)
    overrides = _overrides_of(request, policy, live)

    facts_needed = set(overrides.facts)
    for document in (policy, *policies.sites):
        facts_needed.update(facts_named(document))
    situation = Situation(request, policies, policy, overrides, live, frozenset(facts_needed))

    # A driver's problem may only be the sign of a card that is hidden or closed to this user. So
    # look for missing GPUs before anybody is warned of the driver.
    if live.machine.problems:
        return situation.with_missing(answers)
    return situation


def _overrides_of(request: Request, policy: Policy, live: LiveMachine) -> Overrides:
    # These variables may be meant for another policy, so they may name roles that this one lacks.
    foreign = set(request.foreign)
    if live.observed.outer:
        # A variable that an enclosing `clpolicy run` has obeyed is no typing mistake, even if it
        # names none of this policy's roles.
        foreign.update(live.observed.outer.obeyed)

    variables = dict(request.variables)
    if live.observed.visible is not None:
        # The application has passed its own context, and so has chosen among the devices already.
        variables.pop("PYOPENCL_CTX", None)

    arguments = request.arguments.with_selectors(partial(plain_selector, live=live))
    return read_overrides(policy, variables, arguments, foreign)


def _under_a_command(policy: Policy, sites: Sequence[Policy], command: Command) -> Policy:
    """Return the policy as the options of `clpolicy run`, `env` or `explain` change it.

    A role that is a *job* is placed as for `run`, so it avoids other jobs and may take a lease.
    """
    lease = Lease.WAIT if command.waits else None
    if command.is_a_job:
        policy = as_a_job(policy, command.role)
        # A site's `lease` is only a default, which both `--wait` and the policy override.
        if not lease and says_nothing_of_leases(policy.roles[command.role]):
            for site in sites:
                lease = site.default_lease or lease

    if command.is_for_a_program:
        # The user's program gets only this role's devices, so it must not wait for any others.
        policy = with_leases_only_for(policy, roles_to_place(policy, [command.role]))
    return for_a_command(policy, command.role, command.devices, lease)


def plain_selector(selector: LiveSelector, live: LiveMachine) -> Selector:
    """Replace each of pyopencl's devices in a selector by its id, which the pure code can read.

    Raises `PolicyError` for a device that is not among those of ``live``.
    """
    if isinstance(selector, list | tuple):
        return [_as_id(item, live) for item in selector]
    return _as_id(selector, live)


def _as_id(selector: Any, live: LiveMachine) -> Selector:
    # Each of pyopencl's objects has this attribute, and testing for it needs no import of pyopencl.
    if not hasattr(selector, "int_ptr"):
        return cast("Selector", selector)

    for id, device in live.devices.items():
        if device.handle == selector.int_ptr:
            return id
    raise PolicyError(printable(f"{selector!r} is none of the devices that the roles can see"))
