"""Making a loader load only some drivers, through the variables that it reads as it starts."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ..opencl.loader import pyopencl_folder
from ..store.folders import vendors_folder

Variables = Mapping[str, str | None]
"""Changes to an environment. None takes a variable out."""


class Steering(NamedTuple):
    """What a loader is to load. The default leaves it to itself."""

    libraries: tuple[str, ...] | None = None
    with_layers: bool = True

    def variables(self) -> dict[str, str | None]:
        """Return the changes that steer a loader so. Raises `OSError` if no folder can be made."""
        changes: dict[str, str | None] = {"PYOPENCL_HOME": str(pyopencl_folder())}
        if self.libraries is not None:
            folder = f"{vendors_folder(self.libraries)}/"  # Khronos's loader may need the slash
            # An empty OCL_ICD_FILENAMES corrupts ocl-icd's heap, so it must be unset.
            changes = {
                "OCL_ICD_VENDORS": folder,
                "PYOPENCL_HOME": folder,
                "OCL_ICD_FILENAMES": None,
            }
        if not self.with_layers:
            changes["OPENCL_LAYERS"] = None
        return changes

    def variables_for_commands(self) -> dict[str, str | None]:
        """Return the changes that hold in any program and folder. pyopencl sets its own home."""
        whole = self.libraries and tuple(
            str(Path(name).absolute()) if "/" in name else name for name in self.libraries
        )
        changes = self._replace(libraries=whole).variables()
        del changes["PYOPENCL_HOME"]
        return changes


def changed(environ: Mapping[str, str], changes: Variables) -> dict[str, str]:
    return {name: value for name, value in {**environ, **changes}.items() if value is not None}


def set_variables(changes: Variables) -> Variables:
    """Change this process's environment, and return the changes that undo that."""
    before = {name: os.environ.get(name) for name in changes}
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    return before
