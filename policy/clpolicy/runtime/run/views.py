"""What the command of `run` will see. A loader says nothing of a layer that it cannot load."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from ..drivers.jobs import Result, Survey
from ..drivers.probe import LiveMachine
from ..drivers.verdicts import verdict_key
from ..opencl.devices import Device, devices_in, recognized
from ..opencl.loader import loader_library, pyopencl_folder
from ..store import stamp
from ..system.icd import SYSTEM_LOADER, possible_files

_JOB = Survey((), makes_contexts=False)


class View(NamedTuple):
    """What one loader shows under the variables."""

    loader: str  # in words
    unwanted: list[str]  # the names of devices that should have been hidden
    places: list[list[int] | None]  # the platform's and the device's index, for each chosen device


def views_under(
    environ: Mapping[str, str], chosen: Sequence[Device], live: LiveMachine
) -> list[View] | None:
    """Return the views of pyopencl's loader and the system's, or None if no child can tell.

    They are kept for as long as the machine and the files that the children loaded stay the same.
    """
    environment = live.trials.environment
    if environment.why_no_child:
        return None
    drivers = [environ.get(name) for name in ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES")]
    devices = [[device.key for device in group] for group in (chosen, live.devices.values())]
    key = verdict_key(_JOB, environ, drivers, devices)
    kept = environment.store.recall("views", key)
    if kept and all(stamp(path) == known for path, known in kept["files"].items()):
        return [View(*view) for view in kept["views"]]
    with suppress(OSError):
        surveys = _surveys(environ, environment.timeout)
        if any(fault.is_fatal for survey in surveys.values() for fault in survey.faults):
            return None
        views = [_view(name, s, chosen) for name, s in surveys.items() if s.listing or not s.faults]
        paths = {path for survey in surveys.values() for path in survey.files}
        paths.update(environ.get("OPENCL_LAYERS", "").split(":"))
        paths.update(possible_files(SYSTEM_LOADER, environ) if SYSTEM_LOADER else ())
        files = {path: stamp(path) for path in paths}
        environment.store.remember("views", key, {"views": views, "files": files})
        return views
    return None


def _surveys(environ: Mapping[str, str], timeout: float) -> dict[str, Result]:
    from ..drivers.runner import Child

    as_in_pyopencl = {**environ, "PYOPENCL_HOME": str(pyopencl_folder())}
    loaders = {"pyopencl's loader": (as_in_pyopencl, loader_library())}
    if SYSTEM_LOADER:
        loaders["the system's loader"] = dict(environ), SYSTEM_LOADER
    with ExitStack() as stack:
        children = {}
        for name, (variables, library) in loaders.items():
            children[name] = Child(_JOB, variables, timeout, loader=library)
            stack.callback(children[name].close)
        return {name: child.result() for name, child in children.items()}


def _view(loader: str, survey: Result, chosen: Sequence[Device]) -> View:
    listed, platforms = devices_in(survey.listing), [p.handle for p in survey.listing]
    places, unwanted = {}, []
    for device, meant in zip(listed, recognized(listed, chosen), strict=True):
        if meant:
            places[meant.id] = [platforms.index(device.platform_handle), device.position]
        else:
            unwanted.append(f"{device.name} on {device.platform_name}")
    return View(loader, unwanted, [places.get(device.id) for device in chosen])
