"""Compile the hiding driver while Hatchling builds a wheel.

The *hiding driver* is a small OpenCL driver in C. ``clpolicy run`` puts it in front of the real
drivers, so that its command sees only the chosen devices. The tests use this module too, to compile
the driver in a checkout.

The driver is optional. On another system than Linux, or where no C compiler works, the wheel is
built without it and is pure Python. ``HATCH_BUILD_NO_HOOKS=1`` gives such a wheel on purpose.
"""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags

SOURCE = Path(__file__).parent / "policy/clpolicy/runtime/run/hiding.c"
LIBRARY_IN_A_CHECKOUT = SOURCE.with_name("libclpolicy-hiding.so")
LIBRARY_IN_A_WHEEL = f"clpolicy/runtime/run/{LIBRARY_IN_A_CHECKOUT.name}"

# The real drivers' tables of functions point into this library, so it must stay loaded even after
# an OpenCL loader has closed it. `nodelete` sees to that. This library and the loader both export
# `clGetPlatformInfo`. `-Bsymbolic` makes that name mean our function inside this library.
OPTIONS = ("-std=c11", "-O2", "-shared", "-fPIC", "-pthread", "-Wl,-z,nodelete,-Bsymbolic")


class CannotCompileError(Exception):
    """There is no compiler, or it has failed. The text says which."""


def compile_hiding_driver(library: Path) -> None:
    """Compile the driver into the file ``library``. Raises CannotCompileError if that fails.

    The compiler is the command in the variable ``CC``, or else a usual one from the PATH.
    """
    try:
        compiler = shlex.split(os.environ.get("CC", "")) or [_usual_compiler()]
        command = [*compiler, *OPTIONS, str(SOURCE), "-o", str(library), "-ldl"]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except (OSError, ValueError) as error:
        raise CannotCompileError(f"no C compiler can be started: {error}") from error

    if result.returncode or not library.exists():
        raise CannotCompileError(f"{shlex.join(command)} has failed:\n{result.stderr}")


def _usual_compiler() -> str:
    """Return the first usual compiler that is on the PATH, or else ``cc`` for the error to name."""
    for name in ("cc", "gcc", "clang"):
        if shutil.which(name):
            return name
    return "cc"


class HidingDriverHook(BuildHookInterface):
    """Adds the driver to a wheel. Hatchling finds this class through ``pyproject.toml``."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Compile the driver, and enter it in ``build_data``, before Hatchling packs the wheel.

        ``version`` is Hatchling's word for the kind of wheel, which is standard or editable.
        """
        self._scratch = tempfile.TemporaryDirectory()
        if sys.platform != "linux":
            return

        # An editable install runs the code in the checkout, so the driver must lie there too.
        is_editable = version == "editable"
        folder = SOURCE.parent if is_editable else Path(self._scratch.name)
        library = folder / LIBRARY_IN_A_CHECKOUT.name
        try:
            compile_hiding_driver(library)
        except CannotCompileError as error:
            self.app.display_warning(f"`clpolicy run` will not be able to hide devices: {error}")
            return
        if is_editable:
            return

        build_data["force_include"][str(library)] = LIBRARY_IN_A_WHEEL
        # The driver uses nothing of Python's, so one wheel serves every version of Python.
        platform = next(tag for tag in platform_tags() if tag.startswith("linux_"))
        build_data["tag"] = f"py3-none-{platform}"
        build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        """Delete the compiled file, once Hatchling has packed the wheel."""
        self._scratch.cleanup()
