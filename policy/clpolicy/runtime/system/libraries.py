"""Finding a shared library's file without loading it, and telling what it is built for."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .root import content_of

_DEFAULT_FOLDERS = ("usr/lib64", "usr/lib", "lib64", "lib", "usr/lib32", "usr/lib/i386-linux-gnu")
_MACHINES = {
    3: "x86",
    20: "PowerPC",
    21: "PowerPC",
    40: "Arm",
    62: "x86",
    183: "Arm",
    243: "RISC-V",
}
_END_OF_THE_NAMES = 2**22  # A library names those that it needs near the start of its file.
_NAMES = {"64-bit x86": "x86_64", "64-bit Arm": "aarch64"}


class ElfTarget(NamedTuple):
    """What a library is built for."""

    bits: int
    family: str

    def __str__(self) -> str:
        name = f"{self.bits}-bit {self.family}"
        return _NAMES.get(name, name)


def linker_folders(environ: Mapping[str, str], root: str = "/") -> list[Path]:
    """Return the folders in which the dynamic linker finds a library by its name, in order."""
    folders = [folder for folder in environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    with suppress(OSError):
        cached = re.findall(rb"(/[^\0]*)/[^/\0]*\0", Path(root, "etc/ld.so.cache").read_bytes())
        folders += map(os.fsdecode, dict.fromkeys(cached))
    return [
        Path(root, folder.lstrip("/")) for folder in dict.fromkeys((*folders, *_DEFAULT_FOLDERS))
    ]


def file_of(name: str, folders: list[Path], root: str = "/") -> Path | None:
    """Return the file that a name or a path stands for: one that we could load, if there is any."""
    if "/" in name:
        places = [Path(root, name[1:]) if name.startswith("/") else Path(name).absolute()]
    else:
        places = [folder / name for folder in folders]
    found = [place for place in places if os.path.isfile(place)]  # noqa: PTH113  (never raises)
    return min(found, key=lambda file: bool(foreign_architecture(file)), default=None)


def shadowing_copies(library: Path, environ: Mapping[str, str], root: str = "/") -> list[Path]:
    """Return the files that LD_LIBRARY_PATH gives a library in place of the system's own.

    Only those that the library names are found, and not what they need in turn.
    """
    if not environ.get("LD_LIBRARY_PATH"):
        return []
    with_the_variable, without = linker_folders(environ, root), linker_folders({}, root)
    names = re.findall(rb"\0(lib[\w+.-]+\.so[.0-9]*)(?=\0)", content_of(library, _END_OF_THE_NAMES))
    copies = []
    for name in map(os.fsdecode, dict.fromkeys(names)):
        given, own = file_of(name, with_the_variable), file_of(name, without)
        if given and own and os.path.realpath(given) not in map(os.path.realpath, (own, library)):
            copies.append(given)
    return copies


def foreign_architecture(library: Path) -> ElfTarget | None:
    """Say what a library is built for, if that is not what this program is built for."""
    own, other = _own_architecture(), _architecture(library)
    return other if own and own != other else None


@cache
def _own_architecture() -> ElfTarget | None:
    return _architecture(Path("/proc/self/exe")) or _architecture(Path(sys.executable or ""))


def _architecture(file: Path) -> ElfTarget | None:
    """Read the class and the machine from an ELF header."""
    with suppress(OSError), file.open("rb") as stream:
        header = stream.read(20)
        if header.startswith(b"\x7fELF") and len(header) == 20:
            machine = int.from_bytes(header[18:], "little" if header[5] == 1 else "big")
            return ElfTarget(32 * header[4], _MACHINES.get(machine, f"machine {machine}"))
    return None
