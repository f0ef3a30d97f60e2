"""The live machine, as seen from this process or from a child."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..machines.answers import facts_from
from ..machines.deriving import complete
from ..machines.machine import ListedPlatform, Machine
from ..text import printable
from .drivers.capi import Api
from .drivers.loader import installed_drivers, loader_library
from .drivers.queries import Listed, Progress, survey
from .drivers.startup import Started, problems_of
from .drivers.vetting import Vetting
from .measurements import with_measurements

# A driver sets its devices up when they are first listed, and PoCL dies if two threads do that.
_surveying = threading.Lock()


class Handle(NamedTuple):
    platform: int
    device: int
    answers: dict[str, str]


class Probed(NamedTuple):
    machine: Machine
    handles: dict[str, Handle]  # by id


def probe_in_child(timeout: float) -> Machine:
    with Vetting(installed_drivers(), timeout, relist=True) as vetting:
        vetted = vetting.finish()
        machine = _assemble(vetting.listing(vetted.safe)).machine
    return replace(machine, problems=problems_of(vetted))


def probe_here(started: Started, platform: int | None = None, only: Sequence[int] = ()) -> Probed:
    """With a platform, see only these of its devices, which may be sub-devices."""
    api, listing, problems = Api(loader_library()), [], list(started.problems)
    for handle in [platform] if platform else api.platforms():
        progress = Progress()
        with _surveying:
            listing.append(survey(api, handle, progress, tuple(only)))
        name = listing[-1].answers.get("PLATFORM_NAME", "with no name")
        problems += [
            printable(f"the platform {name} {error}")
            for error in progress.errors
            if not any(error in known for known in problems)
        ]
    machine, handles = _assemble(listing)
    if platform:
        devices = tuple(device for device in machine.devices if handles[device.id].device in only)
        machine = Machine(devices)
    return Probed(replace(machine, problems=tuple(problems), notes=started.notes), handles)


def _assemble(listing: Sequence[Listed]) -> Probed:
    distinct = {platform.handle: platform for platform in listing}  # the loader keeps repeats
    indices = {handle: index for index, handle in enumerate(distinct)}
    found = [
        Handle(platform.handle, device, platform.answers | answers)
        for platform in distinct.values()
        for device, answers in platform.devices
    ]
    devices = complete([facts_from(handle.answers, indices[handle.platform]) for handle in found])
    handles = {device.id: handle for device, handle in zip(devices, found, strict=True)}
    platforms = tuple(
        ListedPlatform(
            platform.answers.get("PLATFORM_NAME", ""),
            tuple(id for id, handle in handles.items() if handle.platform == platform.handle),
        )
        for platform in listing
    )
    return Probed(Machine(tuple(map(with_measurements, devices)), listing=platforms), handles)
