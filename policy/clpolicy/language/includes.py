"""Find the headers that a program's source includes, and the folders in which they are sought.

Binding scans for headers so that it can keep a program's text as it was read. Lint scans so that it
can report a header that is missing.

The scan is no preprocessor. It follows every ``#include``, also one that an ``#if`` or a comment
would hide from a compiler. Where several folders have a header of one name, it takes them all. So
it may find more files than a compiler would read.

A *variant* is one way to make a program: its files, and its options for the compiler. All files are
reached through a `Disk`, so that the runtime can record which files its decision depends on.
"""

from __future__ import annotations

import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from ..documents import looks
from ..documents.disk import Disk
from ..documents.files import MIB, decoded
from ..documents.findings import UnreadableError
from .model import Variant

LARGEST_SOURCE = 64 * MIB  # the limit for each source file and each header

# An `#include` with a plain path, at the start of a line or after a comment. The group is the path.
INCLUDE = re.compile(r'(?m)(?:^|(?<=\*/))[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]')
# An `#include` of any form, also one that takes its path from a macro.
_ANY_INCLUDE = re.compile(r"(?:#|\*/)\s*include\b")
# Any text in quotes or angle brackets. The lookahead lets matches overlap, so that a stray quote
# cannot swallow the start of a real path.
_POSSIBLE_PATH = re.compile(r'(?=["<]([^"<>\n]{1,300})[">])')
# The place in the options where a setting or a fact is filled in, such as `{tile}`.
_PLACEHOLDER = r"\{[\w.-]*\}"

_HEADER_SUFFIXES = (".h", ".hpp", ".cl", ".clh", ".inc", ".inl", ".def", ".c", ".ocl")
_MOST_FILES_IN_A_FOLDER = 2000
# Links that lead in a circle give one file endless paths. This limit makes the scan end.
_MOST_PATHS_TO_A_FILE = 64


class OptionWord(NamedTuple):
    """One word of a compiler's options, cut in two where the name of a folder starts."""

    flag: str  # the part before the folder, or the whole word if it names no folder
    folder: str | None


def option_words(words: Sequence[str]) -> Iterator[OptionWord]:
    """Yield each word of a compiler's options, with the folder of headers that it names.

    A folder follows ``-I``, or is joined to it:

    >>> [word.folder for word in option_words(["-I", "a", "-Ib", "-DN=1"])]
    [None, 'a', 'b', None]
    """
    for previous, word in pairwise(["", *words]):
        if previous == "-I":
            yield OptionWord(flag="", folder=word)
        elif word.startswith("-I") and word != "-I":
            yield OptionWord(flag="-I", folder=word.removeprefix("-I"))
        else:
            yield OptionWord(flag=word, folder=None)


def included_folders(words: Sequence[str]) -> list[Path]:
    """Return the folders that a compiler's options name with ``-I``, in their order."""
    return [Path(word.folder) for word in option_words(words) if word.folder is not None]


def with_folders_changed(words: Sequence[str], change: Callable[[str], str]) -> tuple[str, ...]:
    """Return a compiler's options with ``change`` applied to each folder after ``-I``."""
    changed = []
    for flag, folder in option_words(words):
        if folder is None:
            changed.append(flag)
        else:
            changed.append(flag + change(folder))
    return tuple(changed)


def header_folders(variant: Variant, disk: Disk) -> list[Path]:
    """Return the folders that may hold the variant's headers, on any device, with any settings."""
    folders = [file.parent for file in variant.files]
    for folder in included_folders(variant.options):
        # In `-I kernels/{precision}`, the value is not known yet. So every folder that fits counts.
        pattern = re.sub(_PLACEHOLDER, "*", glob.escape(str(folder)))
        for path in disk.look(looks.paths_matching, pattern):
            folders.append(Path(path))
    return folders


def headers_of(texts: Sequence[str], folders: Sequence[Path], disk: Disk) -> dict[Path, bytes]:
    """Return the content of every file that ``texts`` may include, directly or through others.

    The keys are paths in the form of `whole_path`. A header that cannot be found or read is left
    out.
    """
    headers = _follow_paths(texts, folders, INCLUDE, disk)

    # If every `#include` has a plain path, the scan is complete. A backslash at the end of a line
    # can split the directive, so such lines are joined before all directives are counted.
    all_texts = [*texts, *map(source_text, headers.values())]
    joined_texts = [text.replace("\\\n", "") for text in all_texts]
    plain_includes = sum(len(INCLUDE.findall(text)) for text in all_texts)
    all_includes = sum(len(_ANY_INCLUDE.findall(text)) for text in joined_texts)
    if all_includes <= plain_includes:
        return headers

    # Only a compiler knows what a macro names. So scan again, and take every text in quotes as a
    # possible path. Every header in the folders is added in quotes, so that it is taken too.
    quoted_headers = []
    for folder in dict.fromkeys(folders):
        for name in disk.look(looks.files_below, str(folder), _MOST_FILES_IN_A_FOLDER):
            file = Path(name)
            if file.suffix in _HEADER_SUFFIXES:
                quoted_headers.append(f'"{file}"')
    return _follow_paths(joined_texts + sorted(quoted_headers), folders, _POSSIBLE_PATH, disk)


def header_named(name: str, folders: Sequence[Path], headers: Mapping[Path, bytes]) -> Path | None:
    """Return the header that a compiler finds first for ``name``, if it searches ``folders``.

    ``headers`` is the result of `headers_of`. Returns None if no folder has such a header.
    """
    for folder in folders:
        path = whole_path(folder / name)
        if path in headers:
            return path
    return None


def whole_path(path: Path) -> Path:
    """Return the absolute path with no ``..`` in it, by which a header is known. Links are kept."""
    return Path(os.path.normpath(path.absolute()))


def source_text(content: bytes) -> str:
    """Return the text of a source file. Bytes that cannot be decoded are replaced."""
    return decoded(content, "", "replace")


def _follow_paths(
    texts: Sequence[str], folders: Sequence[Path], path_pattern: re.Pattern[str], disk: Disk
) -> dict[Path, bytes]:
    """Read each file that ``path_pattern`` finds in ``texts``, and search those files in turn.

    The order of the result goes into the keys of stored tunings, so that order must not change.
    """
    contents: dict[Path, bytes] = {}
    paths_by_real_file = Counter[str]()

    # Each entry is a text to search, and the folders in which its headers are sought.
    pending = [(text, folders) for text in texts]
    while pending:
        text, search_folders = pending.pop()
        for name in dict.fromkeys(path_pattern.findall(text)):
            for path in _files_named(name, search_folders, disk):
                key = whole_path(disk.absolute(path))
                if key in contents:
                    continue

                real_file = disk.look(looks.real_path, str(disk.absolute(path)))
                paths_by_real_file[real_file] += 1
                if paths_by_real_file[real_file] > _MOST_PATHS_TO_A_FILE:
                    continue

                try:
                    contents[key] = disk.read_bytes(path, LARGEST_SOURCE)
                    header_text = source_text(contents[key])
                except UnreadableError:
                    continue
                # A header's own includes are sought beside that header first.
                pending.append((header_text, [path.parent, *folders]))
    return contents


def _files_named(name: str, folders: Sequence[Path], disk: Disk) -> list[Path]:
    """Return the files of this name in the folders or, if they have none, in the current folder."""
    in_folders = [folder / name for folder in folders if disk.is_file(folder / name)]
    if not in_folders and disk.is_file(Path(name)):
        return [Path(name)]
    return in_folders
