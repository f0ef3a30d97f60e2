"""A source variant's files, as one text for the compiler."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ...documents.files import MIB, read_text
from ...documents.findings import UnreadableError
from ...errors import BuildError
from ...facts.table import Facts
from ...language.model import Variant
from ..store.records import digest
from .options import build_options, include_options, included_folders

_LARGEST_SOURCE = 64 * MIB
_INCLUDE = re.compile(r'(?m)(?:^|(?<=\*/))[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]')
_ANY_INCLUDE = re.compile(r"(?:#|\*/)\s*include\b")
_POSSIBLE_PATH = re.compile(r'(?=["<]([^"<>\n]{1,300})[">])')
_HEADER_SUFFIXES = (".h", ".hpp", ".cl", ".clh", ".inc", ".inl", ".def", ".c", ".ocl")
_MOST_FILES_IN_A_FOLDER = 2000


def source_of(
    variant: Variant, device: Facts, settings: Mapping[str, object], defines: Mapping[str, object]
) -> tuple[str, tuple[str, ...]]:
    """Return a source variant's whole text, and the words of its options. Raises `BuildError`."""
    words, preamble = build_options(variant.options, device, settings, defines)
    folders = [file.parent for file in variant.files]
    words += include_options(folders)
    return _joined(variant, [*folders, *included_folders(words)], preamble), words


def _joined(variant: Variant, folders: Sequence[Path], preamble: str) -> str:
    """`folders` are where the compiler looks for headers."""
    files = variant.files
    try:
        texts = (
            [variant.source]
            if variant.source
            else [read_text(f, _LARGEST_SOURCE, "replace") for f in files]
        )
    except UnreadableError as error:
        raise BuildError(f"{error.finding.place}: {error.finding.message}") from None
    texts = [_anchored(text, file.parent) for text, file in zip(texts, files, strict=True)]
    names = (re.sub(r"[^\w. -]", "_", file.name) for file in files)
    parts = [f'#line 1 "{name}"\n{text}\n' for name, text in zip(names, texts, strict=True)]
    # Our cache and NVIDIA's go by the text alone, and would miss an edited header.
    return (
        f"{preamble}{''.join(parts)}// headers: {digest(_headers([preamble, *texts], folders))}\n"
    )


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
