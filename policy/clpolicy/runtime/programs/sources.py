"""A source variant's files, as one text for the compiler."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ...documents.files import MIB, decoded, read_bytes
from ...documents.findings import UnreadableError
from ...errors import BuildError
from ...facts.table import Facts
from ...language.forms import Form, form_of_variant
from ...language.includes import INCLUDE, LARGEST_SOURCE
from ...language.model import Variant
from ..store import digest
from .options import build_options, include_options, without_folders

_LARGEST_BINARY = 1024 * MIB
_ANY_INCLUDE = re.compile(r"(?:#|\*/)\s*include\b")
_POSSIBLE_PATH = re.compile(r'(?=["<]([^"<>\n]{1,300})[">])')
_HEADER_SUFFIXES = (".h", ".hpp", ".cl", ".clh", ".inc", ".inl", ".def", ".c", ".ocl")
_MOST_FILES_IN_A_FOLDER = 2000


class ProgramSource(NamedTuple):
    """All that a compiler is given."""

    text: str
    words: tuple[str, ...]  # of the options
    fingerprint: str  # of the content alone, so the same wherever the files lie
    headers: Mapping[Path, bytes]
    folders: Sequence[Path]  # The compiler is told to look for headers in these, in this order.


def source_of(
    variant: Variant, device: Facts, settings: Mapping[str, object], defines: Mapping[str, object]
) -> ProgramSource:
    """Join a source variant's files, and fill in its options. Raises `BuildError`."""
    words, preamble, included = build_options(variant.options, device, settings, defines)
    files, texts = variant.files, texts_of(variant)
    folders = [file.parent for file in files]
    anchored = [_anchored(text, folder) for text, folder in zip(texts, folders, strict=True)]
    found = headers_of([preamble, *anchored], [*folders, *included])
    headers = digest([_text(content) for content in found.values()])
    names = (re.sub(r"[^\w. -]", "_", file.name) for file in files)
    parts = [f'#line 1 "{name}"\n{text}\n' for name, text in zip(names, anchored, strict=True)]
    return ProgramSource(
        # Our cache and NVIDIA's go by the text alone, and would miss an edited header.
        f"{preamble}{''.join(parts)}// headers: {headers}\n",
        words + include_options(folders),
        digest(preamble, texts, headers, without_folders(words)),
        found,
        [*included, *folders],
    )


def content_of(variant: Variant, file: Path) -> bytes:
    """Return one of a variant's files, as the last bind has read it. Raises `BuildError`."""
    if variant.snapshot and file in variant.snapshot:
        return variant.snapshot[file]
    is_source = form_of_variant(variant) is Form.SOURCE
    try:
        content = read_bytes(file, LARGEST_SOURCE if is_source else _LARGEST_BINARY)
    except UnreadableError as error:
        raise BuildError(f"{error.finding.place}: {error.finding.message}") from None
    if variant.snapshot is not None:
        raise BuildError(f"{file} was not there when the policy was read; `reload` takes it")
    return content


def texts_of(variant: Variant) -> list[str]:
    if variant.source:
        return [variant.source]
    return [_text(content_of(variant, file)) for file in variant.files]


def _text(content: bytes) -> str:
    return decoded(content, "", "replace")


def _anchored(text: str, folder: Path) -> str:
    """Headers beside the file get their whole paths, since PoCL's `-I` cannot take a space."""

    def whole(include: re.Match[str]) -> str:
        path = (folder / include[1]).as_posix()
        is_usable = os.path.isfile(path) and not re.search(r'["\n]', path)  # noqa: PTH113
        return f'#include "{path}"' if is_usable else include[0]

    return INCLUDE.sub(whole, text)


def headers_of(texts: Sequence[str], folders: Sequence[Path]) -> dict[Path, bytes]:
    """Return every file that the texts may include, directly or not.

    Only a compiler knows what a macro names. So where one names a header, every text in quotes
    counts as a possible path, and so does every header in the folders.
    """
    found = _named_files(texts, folders, INCLUDE)
    texts = [*texts, *map(_text, found.values())]
    spliced = [text.replace("\\\n", "") for text in texts]
    plain = sum(len(INCLUDE.findall(text)) for text in texts)
    if sum(len(_ANY_INCLUDE.findall(text)) for text in spliced) <= plain:
        return found
    listed = [f'"{path}"' for folder in dict.fromkeys(folders) for path in _headers_in(folder)]
    return _named_files([*spliced, *sorted(listed)], folders, _POSSIBLE_PATH)


def _named_files(
    texts: Sequence[str], folders: Sequence[Path], name: re.Pattern[str]
) -> dict[Path, bytes]:
    found: dict[Path, bytes] = {}
    pending = [(text, folders) for text in texts]
    while pending:
        text, places = pending.pop()
        for header in dict.fromkeys(name.findall(text)):
            for path in _files_named(header, places):
                whole = whole_path(path)
                if whole not in found:
                    with suppress(UnreadableError):
                        found[whole] = read_bytes(path, LARGEST_SOURCE)
                        pending.append((_text(found[whole]), [path.parent, *folders]))
    return found


def whole_path(path: Path) -> Path:
    """Return the path from the root, with no `..`. Headers are known by such paths."""
    return Path(os.path.normpath(path.absolute()))


def _files_named(header: str, folders: Sequence[Path]) -> list[Path]:
    """Return the files of this name in the folders or, if they have none, in the current folder."""
    in_folders = [folder / header for folder in folders]
    # Unlike `Path.is_file`, this never raises, whatever text stands between a source's quotes.
    return [*filter(os.path.isfile, in_folders)] or [*filter(os.path.isfile, [Path(header)])]


def _headers_in(folder: Path) -> list[Path]:
    files = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return [f for f in islice(files, _MOST_FILES_IN_A_FOLDER) if f.suffix in _HEADER_SUFFIXES]
