"""What a steered command will really see. A loader says nothing of a layer that it cannot load."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from ..hiding.tokens import Token, recognized
from ..isolation.jobs import Survey
from ..isolation.settings import Isolation, NoChildError
from ..isolation.verdicts import Report, verdict_key
from ..opencl.listing import devices_in
from ..opencl.loader import loader_library, possible_files, pyopencl_folder
from ..store import records

_SYSTEM_LOADER = "libOpenCL.so.1"
_JOB = Survey((), makes_contexts=False)


class View(NamedTuple):
    """What one loader shows under the variables."""

    loader: str  # in words
    unwanted: list[str]  # the names of devices that should have been hidden
    places: list[list[int] | None]  # the platform's and the device's index, for each token


def views_under(
    environ: Mapping[str, str], tokens: Sequence[Token], isolation: Isolation, about: object
) -> list[View] | None:
    """Return the views of pyopencl's loader and the system's, or None if no child can tell.

    They are kept for as long as `about` and the files that the children loaded stay the same.
    """
    if isolation.why_no_child:
        return None
    steering = [environ.get(name) for name in ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES")]
    key = verdict_key(_JOB, environ, steering, tokens, about)
    kept = records.recall("views", key)
    if kept and all(records.stamp(path) == known for path, known in kept["files"].items()):
        return [View(*view) for view in kept["views"]]
    with suppress(NoChildError, OSError):
        reports = _reports(environ, isolation.timeout)
        if any(fault.is_fatal for report in reports.values() for fault in report.faults):
            return None
        views = [_view(name, r, tokens) for name, r in reports.items() if r.listing or not r.faults]
        paths = {path for report in reports.values() for path in report.loaded}
        paths.update(possible_files(_SYSTEM_LOADER), environ.get("OPENCL_LAYERS", "").split(":"))
        files = {path: records.stamp(path) for path in paths}
        records.remember("views", key, {"views": views, "files": files})
        return views
    return None


def _reports(environ: Mapping[str, str], timeout: float) -> dict[str, Report]:
    from ..isolation.runner import Child

    as_in_pyopencl = {**environ, "PYOPENCL_HOME": os.fspath(pyopencl_folder())}
    loaders = {"pyopencl's loader": (as_in_pyopencl, loader_library())}
    if sys.platform == "linux":
        loaders["the system's loader"] = dict(environ), _SYSTEM_LOADER
    with ExitStack() as stack:
        children = {}
        for name, (variables, library) in loaders.items():
            children[name] = Child(_JOB, variables, timeout, library)
            stack.callback(children[name].close)
        return {name: child.report() for name, child in children.items()}


def _view(loader: str, report: Report, tokens: Sequence[Token]) -> View:
    handles = devices_in(report.listing)
    found = list(zip(recognized(handles, tokens), handles, strict=True))
    platforms = [platform.handle for platform in report.listing]
    places = {token: [platforms.index(h.platform), h.position] for token, h in found}
    unwanted = [f"{h.key.name} on {h.key.platform}" for token, h in found if token is None]
    return View(loader, unwanted, [places.get(token) for token in tokens])
