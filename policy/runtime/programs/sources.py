"""A source variant's files, as one text for the compiler."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...documents.files import MIB, read_text
from ...documents.findings import UnreadableError
from ...errors import BuildError
from ..store.records import digest

_LARGEST_SOURCE = 64 * MIB
_INCLUDE = re.compile(r'(?m)^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]')


def joined_source(files: Sequence[Path], folders: Sequence[Path], preamble: str) -> str:
    """`folders` are where the options tell the compiler to look for headers."""
    try:
        texts = [_anchored(read_text(f, _LARGEST_SOURCE, "replace"), f.parent) for f in files]
    except UnreadableError as error:
        raise BuildError(f"{error.finding.place}: {error.finding.message}") from None
    names = (re.sub(r"[^\w. -]", "_", file.name) for file in files)
    parts = [f'#line 1 "{name}"\n{text}\n' for name, text in zip(names, texts, strict=True)]
    # Our cache and NVIDIA's go by the text alone, and would miss an edited header.
    return f"{preamble}{''.join(parts)}// headers: {digest(_headers(texts, folders))}\n"


def _anchored(text: str, folder: Path) -> str:
    """Headers beside the file get their whole paths, since PoCL's `-I` cannot take a space."""

    def whole(include: re.Match[str]) -> str:
        path = (folder / include[1]).as_posix()
        is_usable = os.path.isfile(path) and not re.search(r'["\n]', path)  # noqa: PTH113
        return f'#include "{path}"' if is_usable else include[0]

    return _INCLUDE.sub(whole, text)


def _headers(texts: Sequence[str], folders: Sequence[Path]) -> list[str]:
    found: dict[Path, str] = {}
    pending = [(text, [Path(), *folders]) for text in texts]
    while pending:
        text, places = pending.pop()
        for path in (place / name for name in _INCLUDE.findall(text) for place in places):
            with suppress(UnreadableError, OSError, ValueError):
                if path.is_file() and (real := path.resolve()) not in found:
                    found[real] = read_text(real, _LARGEST_SOURCE, "replace")
                    pending.append((found[real], [real.parent, *folders]))
    return list(found.values())
