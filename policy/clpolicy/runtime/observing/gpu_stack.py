"""Reading all that stands between the GPUs and OpenCL, to find out why a GPU is missing.

A *missing GPU* is one that the system shows and OpenCL does not list. The pure code in `diagnosis/`
finds the cause in a `System` record. `system/gpu_stack.py` reads the operating system's part of
that record. This module adds the part of OpenCL's loader: the *registrations*, which are the
entries, such as ``.icd`` files, that tell the loader of a driver's library.

`observer.py` imports this module only when it is asked, since most starts miss no GPU.
"""

from __future__ import annotations

from collections.abc import Iterable

from ...diagnosis.system import DisabledFile, Registration, System
from ..environment import Environment
from ..opencl.loader import conventions, disabled_icd_files, icd_files, installed_drivers
from ..system.gpu_stack import GpuStack


def read_gpu_stack(environment: Environment, added: Iterable[str]) -> System:
    """Return what the diagnosis needs, less what trying the drivers has shown.

    ``added`` holds the libraries of the unregistered drivers that clpolicy has tried.
    """
    environ = environment.of_the_drivers
    stack = GpuStack(environ)

    # First come the registrations that the loader heeds. The others are on the disk, but this
    # loader passes them over under these variables.
    heeded = dict(installed_drivers(environ))
    registrations = []
    for file, library in heeded.items():
        registrations.append(_registration(stack, file, library, is_heeded=True))
    for file, name in icd_files(environ).items():
        if file not in heeded and name not in heeded.values():
            registrations.append(_registration(stack, file, name, is_heeded=False))

    system = stack.system()
    disabled = [DisabledFile(*pair) for pair in disabled_icd_files().items()]
    # An unregistered driver has no file, so its library stands for one.
    as_if_registered = [_registration(stack, name, name, is_heeded=True) for name in added]
    return system._replace(
        registrations=tuple(registrations),
        disabled=tuple(disabled),
        added=tuple(as_if_registered),
        loader_folder=conventions().folder,
        is_conda_loader=conventions().is_condas,
        is_under_run=environment.outer is not None,
    )


def _registration(stack: GpuStack, file: str, name: str | None, is_heeded: bool) -> Registration:
    """Describe a file that registers the library ``name``, which is None if it names none."""
    library = stack.library(name) if name else None
    return Registration(file, name, library, is_heeded)
