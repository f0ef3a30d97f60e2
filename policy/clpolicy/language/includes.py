"""The headers that a program's source includes, and the folders in which they are sought.

Binding scans for headers so that it can keep a program as it was read, and lint so that it can
report a missing one. The scan is no preprocessor. It follows every `#include`, also one that an
`#if` or a comment would hide from a compiler.
"""

from __future__ import annotations

import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from ..documents import looks
from ..documents.disk import Disk
from ..documents.files import MIB, decoded
from ..documents.findings import UnreadableError
from .model import Variant

LARGEST_SOURCE = 64 * MIB
INCLUDE = re.compile(r'(?m)(?:^|(?<=\*/))[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]')

_ANY_INCLUDE = re.compile(r"(?:#|\*/)\s*include\b")
_POSSIBLE_PATH = re.compile(r'(?=["<]([^"<>\n]{1,300})[">])')
_HEADER_SUFFIXES = (".h", ".hpp", ".cl", ".clh", ".inc", ".inl", ".def", ".c", ".ocl")
_MOST_FILES_IN_A_FOLDER = 2000
_MOST_PATHS_TO_A_FILE = 64  # Links that lead in a circle give a file endless names.


class OptionWord(NamedTuple):
    """One word of a compiler's options, cut where the name of a folder starts."""

    flag: str  # This is the whole word if it names no folder.
    folder: str | None


def option_words(words: Sequence[str]) -> Iterator[OptionWord]:
    """Find the folders among a compiler's options. A folder follows `-I`, or is joined to it.

    >>> [word.folder for word in option_words(["-I", "a", "-Ib", "-DN=1"])]
    [None, 'a', 'b', None]
    """
    for previous, word in pairwise(["", *words]):
        if previous == "-I":
            yield OptionWord("", word)
        elif word.startswith("-I") and word != "-I":
            yield OptionWord("-I", word[2:])
        else:
            yield OptionWord(word, None)


def included_folders(words: Sequence[str]) -> list[Path]:
    return [Path(folder) for _, folder in option_words(words) if folder is not None]


def with_folders_changed(words: Sequence[str], change: Callable[[str], str]) -> tuple[str, ...]:
    """Return the options with ``change`` applied to each folder after `-I`."""
    changed = []
    for flag, folder in option_words(words):
        changed.append(flag if folder is None else flag + change(folder))
    return tuple(changed)


def header_folders(variant: Variant, disk: Disk) -> list[Path]:
    """Return the folders that may hold the variant's headers, on any device, with any settings."""
    folders = [file.parent for file in variant.files]
    for folder in included_folders(variant.options):
        pattern = re.sub(r"\{[\w.-]*\}", "*", glob.escape(str(folder)))
        folders += map(Path, disk.look(looks.paths_matching, pattern))
    return folders


def headers_of(texts: Sequence[str], folders: Sequence[Path], disk: Disk) -> dict[Path, bytes]:
    """Return the content of every file that the texts may include, directly or not.

    Only a compiler knows what a macro names. So where a macro names a header, every text in quotes
    counts as a possible path, and so does every header in the folders.
    """
    found = _named_files(texts, folders, INCLUDE, disk)
    texts = [*texts, *map(source_text, found.values())]
    spliced = [text.replace("\\\n", "") for text in texts]
    plain_includes = sum(len(INCLUDE.findall(text)) for text in texts)
    all_includes = sum(len(_ANY_INCLUDE.findall(text)) for text in spliced)
    if all_includes <= plain_includes:
        return found

    listed = []
    for folder in dict.fromkeys(folders):
        files = map(Path, disk.look(looks.files_below, str(folder), _MOST_FILES_IN_A_FOLDER))
        listed += [f'"{file}"' for file in files if file.suffix in _HEADER_SUFFIXES]
    return _named_files([*spliced, *sorted(listed)], folders, _POSSIBLE_PATH, disk)


def header_named(name: str, folders: Sequence[Path], headers: Mapping[Path, bytes]) -> Path | None:
    """Return the one of a scan's ``headers`` that a compiler finds first in these folders."""
    places = (whole_path(folder / name) for folder in folders)
    return next((place for place in places if place in headers), None)


def whole_path(path: Path) -> Path:
    """Return the path from the root, with no `..`. Headers are known by such paths."""
    return Path(os.path.normpath(path.absolute()))


def source_text(content: bytes) -> str:
    return decoded(content, "", "replace")


def _named_files(
    texts: Sequence[str], folders: Sequence[Path], name: re.Pattern[str], disk: Disk
) -> dict[Path, bytes]:
    """Follow each match of ``name``. The order of the result is part of stored tunings' keys."""
    found: dict[Path, bytes] = {}
    paths_taken = Counter[str]()
    pending = [(text, folders) for text in texts]
    while pending:
        text, places = pending.pop()
        for header in dict.fromkeys(name.findall(text)):
            for path in _files_named(header, places, disk):
                whole = whole_path(disk.absolute(path))
                if whole in found:
                    continue
                real = disk.look(looks.real_path, str(disk.absolute(path)))
                paths_taken[real] += 1
                if paths_taken[real] <= _MOST_PATHS_TO_A_FILE:
                    with suppress(UnreadableError):
                        found[whole] = disk.read_bytes(path, LARGEST_SOURCE)
                        pending.append((source_text(found[whole]), [path.parent, *folders]))
    return found


def _files_named(header: str, folders: Sequence[Path], disk: Disk) -> list[Path]:
    """Return the files of this name in the folders or, if they have none, in the current folder."""
    in_folders = [folder / header for folder in folders if disk.is_file(folder / header)]
    if not in_folders and disk.is_file(Path(header)):
        return [Path(header)]
    return in_folders
