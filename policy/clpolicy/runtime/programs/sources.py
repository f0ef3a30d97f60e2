"""Read a variant's files, and join those of a source variant into one text for the compiler.

A *variant* is one form of a policy's program. A source variant has one or more files, or its code
inline, and build options. Its *snapshot* holds the content of its files and headers as the bind has
read them, so that a later build gets the same text even if the files have been replaced.

`shadows.py` calls `source_of` for every build of source. `Roles.tune` calls it too, for a
fingerprint of the code that its stored times belong to.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...documents.disk import DISK
from ...documents.findings import UnreadableError
from ...errors import BuildError
from ...facts.table import Facts
from ...language.includes import INCLUDE, headers_of, source_text
from ...language.model import Variant
from ...language.snapshots import read_file_of
from ...text import series
from ..store import digest
from .options import build_options, include_options, without_folders


class ProgramSource(NamedTuple):
    """All that a compiler is given to build a source variant, and the headers that it will read."""

    text: str
    # The build options.
    words: tuple[str, ...]
    # A hash of the code, the headers and the options. It is the same wherever the files lie.
    fingerprint: str
    # The content of each header that the text can include, by its path.
    headers: Mapping[Path, bytes]
    # The compiler is told to look for headers in these folders, in this order.
    folders: Sequence[Path]


def source_of(
    variant: Variant, device: Facts, settings: Mapping[str, object], defines: Mapping[str, object]
) -> ProgramSource:
    """Join a source variant's files, and fill ``device`` and ``settings`` into its options.

    ``defines`` are further macros. Raises `BuildError` if a file cannot be read, or if the options
    cannot be filled.
    """
    options = build_options(variant.options, device, settings, defines)
    texts = texts_of(variant)
    # Inline code has one stand-in in `files`, so there is a folder for every text.
    own_folders = [file.parent for file in variant.files]

    anchored_texts = []
    for text, folder in zip(texts, own_folders, strict=True):
        anchored_texts.append(_with_whole_header_paths(text, folder))

    # The preamble holds the `#define` lines that go before the code. It is searched too, because
    # the value of a macro can name a header.
    headers = headers_of(
        [options.preamble, *anchored_texts], [*own_folders, *options.folders], DISK
    )
    headers_hash = digest([source_text(content) for content in headers.values()])

    parts = [options.preamble]
    for file, text in zip(variant.files, anchored_texts, strict=True):
        # `#line` makes the compiler's log name each file, and count that file's own lines.
        safe_name = re.sub(r"[^\w. -]", "_", file.name)
        parts.append(f'#line 1 "{safe_name}"\n{text}\n')
    # Our cache of programs and NVIDIA's go by the text alone, and would miss an edited header. This
    # comment makes the text change with the headers.
    parts.append(f"// headers: {headers_hash}\n")

    return ProgramSource(
        text="".join(parts),
        words=options.words + include_options(own_folders),
        fingerprint=digest(options.preamble, texts, headers_hash, without_folders(options.words)),
        headers=headers,
        folders=[*options.folders, *own_folders],
    )


def content_of(variant: Variant, file: Path) -> bytes:
    """Return one of a variant's files, as the last bind or reload has read it.

    A variant with no snapshot at all is read from the disk now. That is a program which no role
    lists, and which the application may have generated after the bind.

    Raises `BuildError` if the file cannot be read, or if it is missing from the snapshot.
    """
    if variant.snapshot is None:
        return _read_now(variant, file)
    if file in variant.snapshot:
        return variant.snapshot[file]

    # One unreadable file empties the whole snapshot. Read each file to learn which one, and why.
    for each in variant.files:
        _read_now(variant, each)
    files = series(map(str, variant.files), "or")
    raise BuildError(f"{files} was not there when the policy was read; call `reload` to use it")


def _read_now(variant: Variant, file: Path) -> bytes:
    """Read one of a variant's files from the disk. Raises `BuildError` if that fails."""
    try:
        return read_file_of(variant, file, DISK)
    except UnreadableError as error:
        finding = error.finding
        message = f"{finding.place}: {finding.message}"
        if finding.help:
            message += f"; {finding.help}"
        raise BuildError(message) from None


def texts_of(variant: Variant) -> list[str]:
    """Return a source variant's inline code, or the text of each file. Raises `BuildError`."""
    if variant.source:
        return [variant.source]
    return [source_text(content_of(variant, file)) for file in variant.files]


def _with_whole_header_paths(text: str, folder: Path) -> str:
    """Return ``text`` with each ``#include`` of a header in ``folder`` given its whole path.

    The compiler gets only the text, and does not know which folder it comes from. An ``-I`` for the
    folder is not enough, since PoCL's ``-I`` cannot take a path with a space.
    """

    def rewritten(include: re.Match[str]) -> str:
        path = (folder / include[1]).as_posix()
        # Unlike the method of `Path`, this function never raises, whatever the name holds.
        if not os.path.isfile(path):  # noqa: PTH113
            return include[0]
        # An `#include` has no way to escape a quote or a line break.
        if '"' in path or "\n" in path:
            return include[0]
        return f'#include "{path}"'

    return INCLUDE.sub(rewritten, text)
