"""Read all that stands between the GPUs and OpenCL, to find out why a GPU is missing.

A *missing GPU* is one that the system shows and OpenCL does not list. The pure code in `diagnosis/`
finds the cause in a `System` record. `system/gpu_stack.py` reads the operating system's part of
that record. This module adds the part of OpenCL's loader: the *registrations*, which are the
entries, such as ``.icd`` files, that tell the loader of a driver's library.

`observer.py` imports this module only when the record is needed, since most starts miss no GPU.
"""

from __future__ import annotations

from collections.abc import Iterable

from ...diagnosis.system import DisabledFile, Registration, System
from ..environment import Environment
from ..opencl.loader import conventions, disabled_icd_files, icd_files, installed_drivers
from ..system.gpu_stack import GpuStack


def read_gpu_stack(environment: Environment, added: Iterable[str]) -> System:
    """Return the `System` record, as far as it can be filled in without running any driver.

    ``added`` holds the libraries of the unregistered drivers that clpolicy has tried.
    """
    # The variables count as they were when OpenCL started, since the loader reads them only then.
    environ = environment.of_the_drivers
    stack = GpuStack(environ)

    # First come the registrations that the loader heeds. The others are on the disk, but this
    # loader passes them over under these variables. That is of no interest if the loader gets the
    # same library through another file.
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
        is_under_run=environment.outer is not None,  # `clpolicy run` or `env` hides devices.
    )


def _registration(stack: GpuStack, file: str, name: str | None, is_heeded: bool) -> Registration:
    """Describe a file that registers the library ``name``, which is None if it names none."""
    library = stack.library(name) if name else None
    return Registration(file, name, library, is_heeded)
