"""Find a shared library's file without loading it, and tell what the library is built for.

Loading a broken driver can crash the process. So the code that explains a driver's fault, in
`linux_gpu_stack.py`, `icd.py` and `drivers/fixes.py`, uses these functions to imitate the search of
Linux's dynamic *linker*. The imitation is close but not complete: the linker may know further
folders.

*ELF* is the format of Linux's libraries and programs. The argument ``root`` is the folder that
stands for /. Tests give another one.
"""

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

# These are searched last, after LD_LIBRARY_PATH and the folders of the linker's cache.
_DEFAULT_FOLDERS = ("usr/lib64", "usr/lib", "lib64", "lib", "usr/lib32", "usr/lib/i386-linux-gnu")
# A library names the libraries that it needs near the start of its file, so we read only this much.
_BYTES_WITH_THE_NAMES = 4 * 2**20

# The start of an ELF header, as far as we need it, and the offsets of three of its fields.
_ELF_MAGIC = b"\x7fELF"
_HEADER_SIZE = 20
_CLASS_AT = 4  # It is 1 for 32 bits, and 2 for 64.
_BYTE_ORDER_AT = 5  # It is 1 for little-endian.
_MACHINE_AT = 18
# The family of processors for each value of the field for the machine.
_FAMILIES = {
    3: "x86",
    20: "PowerPC",
    21: "PowerPC",
    40: "Arm",
    62: "x86",
    183: "Arm",
    243: "RISC-V",
}
_USUAL_NAMES = {"64-bit x86": "x86_64", "64-bit Arm": "aarch64"}


class ElfTarget(NamedTuple):
    """What a library is built for. As a string it is a name for messages, such as "32-bit x86"."""

    bits: int
    # The family of processors, such as "x86".
    family: str

    def __str__(self) -> str:
        name = f"{self.bits}-bit {self.family}"
        return _USUAL_NAMES.get(name, name)


def linker_folders(environ: Mapping[str, str], root: str = "/") -> list[Path]:
    """Return the folders in which the linker looks for a library by its name, in order."""
    folders = [folder for folder in environ.get("LD_LIBRARY_PATH", "").split(":") if folder]

    # The linker's cache is a binary file, but it holds each library's path as a C string.
    with suppress(OSError):
        linkers_cache = Path(root, "etc/ld.so.cache").read_bytes()
        cached_folders = re.findall(rb"(/[^\0]*)/[^/\0]*\0", linkers_cache)
        folders += map(os.fsdecode, dict.fromkeys(cached_folders))

    folders += _DEFAULT_FOLDERS
    return [Path(root, folder.lstrip("/")) for folder in dict.fromkeys(folders)]


def file_of(name: str, folders: list[Path], root: str = "/") -> Path | None:
    """Return the file that a library's name or path stands for, or None if there is none.

    A bare name is sought in ``folders``. The first file that suits this program's architecture
    wins, as it does for the linker. If none suits, the first file is returned all the same.
    """
    if name.startswith("/"):
        paths = [Path(root, name[1:])]
    elif "/" in name:
        paths = [Path(name).absolute()]
    else:
        paths = [folder / name for folder in folders]

    files = [path for path in paths if os.path.isfile(path)]  # noqa: PTH113  (never raises)
    return min(files, key=lambda file: bool(foreign_architecture(file)), default=None)


def shadowing_copies(library: Path, environ: Mapping[str, str], root: str = "/") -> list[Path]:
    """Return the files that LD_LIBRARY_PATH gives ``library`` in place of the system's own.

    Only the libraries that ``library`` itself names count, and not what those need in turn.
    """
    if not environ.get("LD_LIBRARY_PATH"):
        return []
    folders_with_the_variable = linker_folders(environ, root)
    systems_folders = linker_folders({}, root)

    copies = []
    for name in _libraries_named_in(library):
        given = file_of(name, folders_with_the_variable)
        systems = file_of(name, systems_folders)
        if not given or not systems:
            continue
        # A link to the system's file is no copy. Nor is the library itself, which names itself.
        if os.path.realpath(given) not in (os.path.realpath(systems), os.path.realpath(library)):
            copies.append(given)
    return copies


def foreign_architecture(library: Path) -> ElfTarget | None:
    """Say what ``library`` is built for, if this program is built for something else.

    Returns None if the two agree, or if either cannot be read as an ELF file.
    """
    own = _own_architecture()
    target = _architecture_of(library)
    if own and own != target:
        return target
    return None


def _libraries_named_in(library: Path) -> list[str]:
    """Return each C string in ``library`` that looks like a library's name, once."""
    content = content_of(library, _BYTES_WITH_THE_NAMES)
    names = re.findall(rb"\0(lib[\w+.-]+\.so[.0-9]*)(?=\0)", content)
    return [os.fsdecode(name) for name in dict.fromkeys(names)]


@cache
def _own_architecture() -> ElfTarget | None:
    return _architecture_of(Path("/proc/self/exe")) or _architecture_of(Path(sys.executable or ""))


def _architecture_of(file: Path) -> ElfTarget | None:
    """Read what a file is built for from its ELF header. Returns None if it has no such header."""
    try:
        with file.open("rb") as stream:
            header = stream.read(_HEADER_SIZE)
    except OSError:
        return None
    if not header.startswith(_ELF_MAGIC) or len(header) < _HEADER_SIZE:
        return None

    is_little_endian = header[_BYTE_ORDER_AT] == 1
    machine = int.from_bytes(header[_MACHINE_AT:], "little" if is_little_endian else "big")
    family = _FAMILIES.get(machine, f"machine {machine}")
    return ElfTarget(bits=32 * header[_CLASS_AT], family=family)
