"""Apply a policy's `corrections`, or the whole of a site's files, to a machine.

A *change* is what all corrections together set on one device. Corrections match the facts from
before any of them, and a later one wins.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

from ..facts.table import Facts
from ..language.model import Correction, Policy
from ..language.names import resolve_names, with_names_resolved
from ..machines.deriving import EXTENSION_OF_FLAG, corrected
from ..machines.machine import Machine
from .denials import absent_cards, denied_among, undecided_denials
from .hypothetical import is_denied


def with_corrections(policy: Policy, machine: Machine) -> Machine:
    """Return the machine as a policy corrects it. What a site has corrected stays."""
    changes = _changes(policy.corrections, machine)
    for device, change in zip(machine.devices, changes, strict=True):
        fixed = machine.state.site_facts.get(device.id, ())
        for fact in fixed:
            change.pop(fact, None)
        _match_extensions_to_flags(change, device, fixed)
    return _changed(machine, changes)


def under_sites(sites: Sequence[Policy], machine: Machine) -> Machine:
    """Return the machine with the sites' corrections as its facts, and their denials unavailable.

    No policy sees the facts from before, so none can undo either.
    """
    if not sites:
        return machine
    in_force = [f"the site's file {site.sources[0]} is in force" for site in sites]
    machine = replace(machine, notes=(*machine.notes, *in_force))
    machine = _corrected_by(sites, machine)

    sites = [with_names_resolved(site, machine.whole) for site in sites]
    denied: dict[str, str] = {}
    for site in sites:
        reasons = denied_among(site.deny, machine.whole)
        for device in machine.devices:
            if reasons[device.id]:
                denied[device.id] = f"denied by {site.sources[0]}: {reasons[device.id][-1]}"

    deny = [denial for site in sites for denial in site.deny]
    missing = [
        gpu._replace(denied=is_denied(gpu, deny, machine.devices)) for gpu in machine.missing
    ]
    machine = replace(
        machine,
        notes=(*machine.notes, *absent_cards(deny, machine)),
        cautions={d.id: list(undecided_denials(deny, d, machine)) for d in machine.devices},
        missing=tuple(missing),
    )
    return machine.without(denied)


def _corrected_by(sites: Sequence[Policy], machine: Machine) -> Machine:
    changes = _changes([fix for site in sites for fix in site.corrections], machine)
    site_facts = {}
    for device, change in zip(machine.devices, changes, strict=True):
        if change:
            site_facts[device.id] = list(change)
        _match_extensions_to_flags(change, device)
    notes = [f"the site corrects {', '.join(facts)} of {id}" for id, facts in site_facts.items()]
    return replace(
        _changed(machine, changes),
        notes=(*machine.notes, *notes),
        state=machine.state._replace(site_facts=site_facts),
    )


def _changed(machine: Machine, changes: Sequence[dict[str, Any]]) -> Machine:
    # Which views are one card cannot be worked out again while some of the views are hidden.
    devices = corrected(machine.devices, changes, keeps_hardware=bool(machine.hidden))
    return replace(machine, devices=devices)


def _changes(corrections: Sequence[Correction], machine: Machine) -> list[dict[str, Any]]:
    """Return the change of each device, in the machine's order."""
    changes: list[dict[str, Any]] = [{} for _ in machine.devices]
    for correction in corrections:
        match = resolve_names(correction.match, machine.whole)
        values = _flags_implied_by(correction.values) | correction.values
        for device, change in zip(machine.devices, changes, strict=True):
            if match.holds(device):
                change.update(values)
    return changes


def _flags_implied_by(values: dict[str, Any]) -> dict[str, Any]:
    """Return `fp64` and `fp16` as a correction of `extensions` implies them."""
    if values.get("extensions") is None:
        return {}
    listed = {name.lower() for name in values["extensions"]}
    return {flag: extension in listed for flag, extension in EXTENSION_OF_FLAG.items()}


def _match_extensions_to_flags(
    change: dict[str, Any], device: Facts, fixed: Container[str] = ()
) -> None:
    """Make `extensions` agree with each flag that the change sets, or a site has ``fixed``."""
    for flag, extension in EXTENSION_OF_FLAG.items():
        is_supported = getattr(device, flag) if flag in fixed else change.get(flag)
        if is_supported is None:
            continue
        listed = change.get("extensions", device.extensions) or ()
        others = [name for name in listed if name.lower() != extension]
        is_listed = len(others) < len(listed)
        if is_supported != is_listed:
            change["extensions"] = tuple(sorted([*others, extension] if is_supported else others))
