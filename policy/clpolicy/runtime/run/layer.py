"""Compiling `layer.c`, once for each user and architecture."""

from __future__ import annotations

import platform
import shlex
import shutil
from importlib.resources import files
from pathlib import Path

from ...errors import PolicyError
from ..environment import LAYER_FILE, Environment
from ..store import digest, replacing
from ..system.icd import CAN_CHOOSE_DRIVERS

# A loader unloads a layer at exit, while other threads may still be inside it.
_OPTIONS = ("-std=c11", "-O2", "-shared", "-fPIC", "-pthread", "-Wl,-z,nodelete")


class NoLayerError(PolicyError):
    """The layer cannot be had here. The text says why."""


def compiled_layer(environment: Environment) -> Path:
    if not CAN_CHOOSE_DRIVERS:
        raise NoLayerError("the layer that hides devices needs Linux")
    try:
        source = (files("clpolicy") / "runtime" / "run" / "layer.c").read_bytes()
        name = f"layer-{platform.machine()}-{digest(source)[:12]}"
        library = environment.store.folder_for_code(name) / LAYER_FILE
        if not library.exists():
            _compile(source, library, environment.real.get("CC", ""))
    except (OSError, ValueError) as error:
        raise NoLayerError(f"the layer that hides devices cannot be built: {error}") from error
    return library


def _compile(source: bytes, library: Path, preferred: str) -> None:
    import subprocess

    commands = [shlex.split(preferred), ["cc"], ["gcc"], ["clang"]]
    if not (compiler := next((c for c in commands if c and shutil.which(c[0])), None)):
        raise NoLayerError("there is no C compiler to build the layer that hides devices")
    with replacing(library) as draft:
        command = [*compiler, *_OPTIONS, "-x", "c", "-", "-o", str(draft)]
        result = subprocess.run(command, input=source, capture_output=True)
        if result.returncode:
            log = " ".join(result.stderr.decode(errors="replace").split())[:200]
            raise NoLayerError(f"the C compiler cannot build the layer that hides devices: {log}")
        draft.chmod(0o700)
