"""A source variant's files, as one text for the compiler."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ...documents.files import MIB, read_text
from ...documents.findings import UnreadableError
from ...errors import BuildError
from ...facts.table import Facts
from ...language.model import Variant
from ..store.records import digest
from .options import build_options, include_options, included_folders, without_folders

_LARGEST_SOURCE = 64 * MIB
_INCLUDE = re.compile(r'(?m)(?:^|(?<=\*/))[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]')
_ANY_INCLUDE = re.compile(r"(?:#|\*/)\s*include\b")
_POSSIBLE_PATH = re.compile(r'(?=["<]([^"<>\n]{1,300})[">])')
_HEADER_SUFFIXES = (".h", ".hpp", ".cl", ".clh", ".inc", ".inl", ".def", ".c", ".ocl")
_MOST_FILES_IN_A_FOLDER = 2000


class ProgramSource(NamedTuple):
    """All that a compiler is given."""

    text: str
    words: tuple[str, ...]  # of the options
    fingerprint: str  # of the content alone, so the same wherever the files lie


def source_of(
    variant: Variant, device: Facts, settings: Mapping[str, object], defines: Mapping[str, object]
) -> ProgramSource:
    """Join a source variant's files, and fill in its options. Raises `BuildError`."""
    words, preamble = build_options(variant.options, device, settings, defines)
    files, texts = variant.files, _texts_of(variant)
    folders = [file.parent for file in files]
    anchored = [_anchored(text, folder) for text, folder in zip(texts, folders, strict=True)]
    headers = digest(_headers([preamble, *anchored], [*folders, *included_folders(words)]))
    names = (re.sub(r"[^\w. -]", "_", file.name) for file in files)
    parts = [f'#line 1 "{name}"\n{text}\n' for name, text in zip(names, anchored, strict=True)]
    return ProgramSource(
        # Our cache and NVIDIA's go by the text alone, and would miss an edited header.
        f"{preamble}{''.join(parts)}// headers: {headers}\n",
        words + include_options(folders),
        digest(preamble, texts, headers, without_folders(words)),
    )


def _texts_of(variant: Variant) -> list[str]:
    if variant.source:
        return [variant.source]
    try:
        return [read_text(file, _LARGEST_SOURCE, "replace") for file in variant.files]
    except UnreadableError as error:
        raise BuildError(f"{error.finding.place}: {error.finding.message}") from None


def _anchored(text: str, folder: Path) -> str:
    """Headers beside the file get their whole paths, since PoCL's `-I` cannot take a space."""

    def whole(include: re.Match[str]) -> str:
        path = (folder / include[1]).as_posix()
        is_usable = os.path.isfile(path) and not re.search(r'["\n]', path)  # noqa: PTH113
        return f'#include "{path}"' if is_usable else include[0]

    return _INCLUDE.sub(whole, text)


def _headers(texts: Sequence[str], folders: Sequence[Path]) -> list[str]:
    """Return the content of every file that the texts may include, directly or not.

    Only a compiler knows what a macro names. So where one names a header, every text in quotes
    counts as a possible path, and so does every header in the folders.
    """
    found = _named_files(texts, folders, _INCLUDE)
    spliced = [text.replace("\\\n", "") for text in (*texts, *found)]
    plain = sum(len(_INCLUDE.findall(text)) for text in (*texts, *found))
    if sum(len(_ANY_INCLUDE.findall(text)) for text in spliced) <= plain:
        return found
    listed = [f'"{path}"' for folder in dict.fromkeys(folders) for path in _headers_in(folder)]
    return _named_files([*spliced, *sorted(listed)], folders, _POSSIBLE_PATH)


def _named_files(texts: Sequence[str], folders: Sequence[Path], name: re.Pattern[str]) -> list[str]:
    found: dict[Path, str] = {}
    pending = [(text, [Path(), *folders]) for text in texts]
    while pending:
        text, places = pending.pop()
        for path in (place / n for n in dict.fromkeys(name.findall(text)) for place in places):
            with suppress(UnreadableError, OSError, ValueError):
                if path.is_file() and (real := path.resolve()) not in found:
                    found[real] = read_text(real, _LARGEST_SOURCE, "replace")
                    pending.append((found[real], [real.parent, *folders]))
    return list(found.values())


def _headers_in(folder: Path) -> list[Path]:
    files = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return [f for f in islice(files, _MOST_FILES_IN_A_FOLDER) if f.suffix in _HEADER_SUFFIXES]
