"""Compiling `layer.c`, once for each user and architecture."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from ...errors import PolicyError
from ..store.folders import private_folder
from ..store.records import digest
from .inherited import LAYER_FILE

_SOURCE = Path(__file__).with_name("layer.c")
# A loader unloads a layer at exit, while other threads may still be inside it.
_OPTIONS = ("-std=c11", "-O2", "-shared", "-fPIC", "-pthread", "-Wl,-z,nodelete")


class NoLayerError(PolicyError):
    """The layer cannot be had here. The text says why."""


def compiled_layer() -> Path:
    if sys.platform != "linux":
        raise NoLayerError("the layer that hides devices needs Linux")
    try:
        folder = private_folder(f"layer-{os.uname().machine}-{digest(_SOURCE.read_bytes())[:12]}")
        if not (folder / LAYER_FILE).exists():
            _compile(folder / LAYER_FILE)
    except (OSError, ValueError) as error:
        raise NoLayerError(f"the layer that hides devices cannot be built: {error}") from error
    return folder / LAYER_FILE


def _compile(library: Path) -> None:
    commands = [shlex.split(os.environ.get("CC", "")), ["cc"], ["gcc"], ["clang"]]
    if not (compiler := next((c for c in commands if c and shutil.which(c[0])), None)):
        raise NoLayerError("there is no C compiler to build the layer that hides devices")
    draft = library.with_suffix(f".{os.urandom(8).hex()}.tmp")
    try:
        command = [*compiler, *_OPTIONS, str(_SOURCE), "-o", str(draft)]
        result = subprocess.run(command, input=b"", capture_output=True)
        if result.returncode:
            log = " ".join(result.stderr.decode(errors="replace").split())[:200]
            raise NoLayerError(f"the C compiler cannot build the layer that hides devices: {log}")
        draft.chmod(0o700)
        draft.replace(library)
    finally:
        draft.unlink(missing_ok=True)
