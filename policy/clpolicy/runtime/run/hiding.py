"""Building `hiding.c`, and putting it where a job can rely on it."""

from __future__ import annotations

import shlex
import shutil
from contextlib import suppress
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

from ...errors import PolicyError
from ..environment import Environment
from ..opencl.loader import HIDING_LIBRARY, conventions
from ..store import digest, in_a_lasting_folder, replacing
from ..system import host
from ..system.icd import load_library

# Drivers' tables point into the library, so it must stay when a loader is closed.
OPTIONS = ("-std=c11", "-O2", "-shared", "-fPIC", "-pthread", "-Wl,-z,nodelete,-Bsymbolic")
_SUBJECT = "the driver that hides devices"


class CannotHideError(PolicyError):
    """The library cannot be had here. The text says why."""


def hiding_library(environment: Environment) -> Path:
    """Return the library, whole and loadable, in a folder that outlasts the cache."""
    if not conventions().is_steerable:
        raise CannotHideError(f"{_SUBJECT} needs Linux")
    source = (files("clpolicy") / "runtime" / "run" / "hiding.c").read_bytes()
    # "sealed" keeps this folder apart from those of releases whose library has no checksum.
    key = digest(source, "sealed", host.machine_and_libc())[:16]

    def install(folder: Path) -> Path:
        # The cache has a second copy, for a host that shares the user's home and has no compiler.
        library = folder / HIDING_LIBRARY
        spare = environment.store.folder / "built" / f"{key}.so"
        if not _if_whole(library):
            code = _if_whole(spare) or _sealed(_compiled(source, folder, environment))
            with replacing(library, 0o755) as draft:
                draft.write_bytes(code)
            with suppress(OSError):
                environment.store.subfolder("built")
                with replacing(spare) as draft:
                    draft.write_bytes(code)
        load_library(str(library))  # A loader would say nothing of a folder that is `noexec`.
        return library

    try:
        return in_a_lasting_folder(f"hiding-{key}", install, environment.store)
    except (OSError, ValueError) as error:
        raise CannotHideError(f"{_SUBJECT} cannot be installed: {error}") from error


def _sealed(code: bytes) -> bytes:
    """Return a library with its checksum at the end, where the dynamic linker does not look."""
    return code + sha256(code).digest()


def _if_whole(library: Path) -> bytes | None:
    """Return the content of a sealed library, or None if it is absent or damaged."""
    try:
        content = library.read_bytes()
    except OSError:
        return None
    return content if content == _sealed(content[: -sha256().digest_size]) else None


def _compiled(source: bytes, folder: Path, environment: Environment) -> bytes:
    import subprocess
    import tempfile

    commands = [shlex.split(environment.real.get("CC", "")), ["cc"], ["gcc"], ["clang"]]
    if not (compiler := next((c for c in commands if c and shutil.which(c[0])), None)):
        raise CannotHideError(f"there is no C compiler to build {_SUBJECT}")
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        built = Path(scratch, HIDING_LIBRARY)
        built.write_bytes(bytes(2**17))  # so that a full disk is not taken for a bad compiler
        command = [*compiler, *OPTIONS, "-x", "c", "-", "-o", str(built), "-ldl"]
        environ = {**environment.real, "TMPDIR": scratch}
        result = subprocess.run(command, input=source, capture_output=True, env=environ)
        if result.returncode:
            log = " ".join(result.stderr.decode(errors="replace").split())[:200]
            raise CannotHideError(f"the C compiler cannot build {_SUBJECT}: {log}")
        return built.read_bytes()
