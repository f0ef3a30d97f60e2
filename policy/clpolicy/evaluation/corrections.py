"""Apply a policy's ``corrections``, or the whole of a site's files, to a machine.

A *correction* sets facts that a driver gets wrong, on the devices that it matches. A *site's file*
is an administrator's or a user's file that lies over every policy on one computer. It holds
corrections and a ``deny``. The runtime applies the sites' files first, and `evaluator.py` then
applies the policy's own corrections.

A device's *change* is what all corrections together set on it, by the name of the fact. Corrections
match the facts from before any of them, and a later correction wins.

The flags ``fp64`` and ``fp16`` say the same as an entry of ``extensions`` does. A correction of
either form changes the other too, so that a policy gets one answer whichever form it tests.

`Machine.whole` also has the devices that an enclosing ``clpolicy run`` hides. Names and denials are
worked out on those too, so that they mean the same inside the ``run`` as outside.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

from ..facts.table import Facts
from ..language.model import Correction, Denial, Policy
from ..language.names import resolve_names, with_names_resolved
from ..machines.deriving import EXTENSION_OF_FLAG, corrected
from ..machines.machine import Machine
from .denials import absent_cards, denied_among, undecided_denials
from .hypothetical import is_denied


def with_corrections(policy: Policy, machine: Machine) -> Machine:
    """Return the machine as a policy corrects it. What a site's file has corrected stays."""
    changes = _changes_by(policy.corrections, machine)
    for device, change in zip(machine.devices, changes, strict=True):
        fixed = machine.state.site_facts.get(device.id, ())
        for fact in fixed:
            change.pop(fact, None)
        _match_extensions_to_flags(change, device, fixed)
    return _with_changes(machine, changes)


def under_sites(sites: Sequence[Policy], machine: Machine) -> Machine:
    """Return the machine as the sites' files leave it for every policy.

    Their corrections become its facts, and the devices that they deny become unavailable. No policy
    sees the facts from before, so no policy can undo either. The machine gains notes that say so.
    """
    if not sites:
        return machine
    in_force = [f"the site's file {site.sources[0]} is in force" for site in sites]
    machine = replace(machine, notes=(*machine.notes, *in_force))

    # The corrections come first, so that a site's `deny` sees the corrected facts.
    machine = _with_corrections_of_sites(sites, machine)
    sites = [with_names_resolved(site, machine.whole) for site in sites]
    return _with_denials_of_sites(sites, machine)


def _with_corrections_of_sites(sites: Sequence[Policy], machine: Machine) -> Machine:
    """Correct the machine, and record which facts were set, so that no policy changes those."""
    corrections: list[Correction] = []
    for site in sites:
        corrections += site.corrections
    changes = _changes_by(corrections, machine)

    site_facts = {}
    for device, change in zip(machine.devices, changes, strict=True):
        if change:
            site_facts[device.id] = list(change)
        _match_extensions_to_flags(change, device)

    notes = [f"the site corrects {', '.join(facts)} of {id}" for id, facts in site_facts.items()]
    return replace(
        _with_changes(machine, changes),
        notes=(*machine.notes, *notes),
        state=machine.state._replace(site_facts=site_facts),
    )


def _with_denials_of_sites(sites: Sequence[Policy], machine: Machine) -> Machine:
    """Make the denied devices unavailable, and note each denial of a card that is not here."""
    deny: list[Denial] = []
    reasons_by_id: dict[str, str] = {}
    for site in sites:
        deny += site.deny
        reasons = denied_among(site.deny, machine.whole)
        for device in machine.devices:
            if reasons[device.id]:
                reasons_by_id[device.id] = f"denied by {site.sources[0]}: {reasons[device.id][-1]}"

    # Nobody is to be warned of a GPU that OpenCL does not list, if the site denies that GPU anyway.
    missing = []
    for gpu in machine.missing:
        missing.append(gpu._replace(denied=is_denied(gpu, deny, machine.devices)))

    # A denial is undecided if it tests a fact that is unknown for the device. The device then stays
    # usable, with a caution: a warning that is given only if a role gets that device.
    cautions = {}
    for device in machine.devices:
        cautions[device.id] = list(undecided_denials(deny, device, machine))

    notes = (*machine.notes, *absent_cards(deny, machine))
    machine = replace(machine, notes=notes, cautions=cautions, missing=tuple(missing))
    return machine.without(reasons_by_id)


def _changes_by(corrections: Sequence[Correction], machine: Machine) -> list[dict[str, Any]]:
    """Return the change of each device, in the machine's order."""
    changes: list[dict[str, Any]] = [{} for _ in machine.devices]
    for correction in corrections:
        match = resolve_names(correction.match, machine.whole)
        values = _flags_implied_by(correction.values) | correction.values
        for device, change in zip(machine.devices, changes, strict=True):
            if match.holds(device):
                change.update(values)
    return changes


def _with_changes(machine: Machine, changes: Sequence[dict[str, Any]]) -> Machine:
    """Apply the changes, and derive anew the facts that depend on the changed ones."""
    # One derived fact says which devices are the same card under several drivers. It cannot be
    # worked out again while an enclosing `clpolicy run` hides some of those devices.
    devices = corrected(machine.devices, changes, keeps_hardware=bool(machine.hidden))
    return replace(machine, devices=devices)


def _flags_implied_by(values: dict[str, Any]) -> dict[str, Any]:
    """Return ``fp64`` and ``fp16`` as a correction of ``extensions`` implies them, or nothing."""
    if values.get("extensions") is None:
        return {}
    listed = {name.lower() for name in values["extensions"]}
    return {flag: extension in listed for flag, extension in EXTENSION_OF_FLAG.items()}


def _match_extensions_to_flags(
    change: dict[str, Any], device: Facts, fixed: Container[str] = ()
) -> None:
    """Add to a change what makes ``extensions`` agree with the flags.

    That concerns each flag that the change sets, and each that a site's file has ``fixed``.
    """
    for flag, extension in EXTENSION_OF_FLAG.items():
        is_supported = getattr(device, flag) if flag in fixed else change.get(flag)
        if is_supported is None:
            continue

        listed = change.get("extensions", device.extensions) or ()
        extensions = [name for name in listed if name.lower() != extension]
        was_listed = len(extensions) < len(listed)
        if is_supported == was_listed:
            continue
        if is_supported:
            extensions.append(extension)
        change["extensions"] = tuple(sorted(extensions))
