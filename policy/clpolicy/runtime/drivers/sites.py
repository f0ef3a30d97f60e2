"""Apply the site's files to the live machine, for callers that have no policy.

A *site's file* is the file in which an administrator denies devices and corrects their facts, for
every program on the machine. Binding reads those files together with its policy. This module reads
them for the commands that take no policy, such as `clpolicy doctor`. It also reads them for the
child that tries the drivers, which must make no context on a denied device.

The module stands apart from its callers because it needs the readers of policies. Those are slow to
import, and trying the drivers needs them only on a machine that has a site's file.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ...documents.findings import InvalidPolicyError
from ...evaluation.corrections import under_sites
from ...evaluation.denials import absent_cards
from ...language.model import facts_tested
from ...language.site import sites_in_force
from ...machines.machine import Machine
from ..environment import Environment, config_folders
from ..observing.observed_disk import ObservedDisk
from ..observing.observer import Observer, why_untrusted
from ..opencl.devices import Platform
from .facts import identified
from .live import with_addresses
from .records import Host


def under_live_sites(machine: Machine, environment: Environment) -> tuple[Machine, list[str]]:
    """Return the machine with the site's denials and corrections applied, and a list of notes.

    There is a note for each file that is passed over, and for each denial that names a card which
    is not there. Raises `InvalidPolicyError` if a site's file is invalid.
    """
    observer = Observer(environment)
    disk = ObservedDisk(observer, environment.store)
    system, user = config_folders()
    sites, warnings = sites_in_force(system, user, environment.given, Path(), disk, why_untrusted)

    # Some drivers give no PCI address. The system is asked for it only if a file tests for one.
    if any("pci" in facts_tested(site) for site in sites):
        machine = observer.complete(partial(with_addresses, machine))
    machine = under_sites(sites, machine)

    notes = list(warnings)
    for site in sites:
        notes += absent_cards(site.deny, machine)
    return machine, notes


def denied_keys(listing: Sequence[Platform], host: Host, environment: Environment) -> set[str]:
    """Return the `Device.key` of each listed device that the site denies.

    If a site's file is invalid, nobody can tell which devices it means, so all count as denied.
    """
    found = identified(listing, host)
    machine = Machine(tuple(facts for facts, _ in found))
    try:
        machine, _notes = under_live_sites(machine, environment)
    except InvalidPolicyError:
        return {device.key for _, device in found}
    return {device.key for _, device in found if device.id in machine.state.unavailable}
