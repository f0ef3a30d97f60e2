"""Headers that a program includes, and that are not there."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from ..documents.disk import DISK
from ..documents.findings import Finding, Severity, UnreadableError
from ..language.forms import Form, form_of_variant, with_head
from ..language.includes import (
    INCLUDE,
    LARGEST_SOURCE,
    header_folders,
    header_named,
    headers_of,
    source_text,
)
from ..language.model import Variant
from ..text import quote

_SUPPLIED = ("pyopencl-", "opencl-c")  # by pyopencl, and by the compiler
_COMMENT_OR_TEXT = re.compile(r'//.*|/\*[\s\S]*?(?:\*/|\Z)|("[^"\n]*")')
_DIRECTIVE = re.compile(r"\s*#\s*(\w+)\s*(\w*)")


def check_headers(variant: Variant) -> Iterator[Finding]:
    """A missing header is an error, or a note if only some compilers would reach it."""
    if form_of_variant(with_head(variant)) is not Form.SOURCE:
        return
    sources = {file: variant.source or _text_of(file) for file in variant.files}
    folders = header_folders(variant, DISK)
    headers = headers_of(list(map(_without_comments, sources.values())), folders, DISK)

    # Each entry is a file, its text, and whether every compiler reaches it.
    pending = [(file, text, True) for file, text in sources.items()]
    seen = set()
    while pending:
        file, text, is_reached = pending.pop()
        for name, line, is_sure in _includes(text):
            places = [file.parent, *folders]
            header = header_named(name, places, headers)
            if header and header not in seen:
                seen.add(header)
                pending.append((header, source_text(headers[header]), is_reached and is_sure))
            elif not header and _is_missing(name, places):
                message = (
                    f"line {line} of {quote(file.name)} includes {quote(name)}, which is missing"
                )
                help = "a header lies beside its source, or in a folder after `-I` in `options`"
                severity: Severity = "error" if is_reached and is_sure else "note"
                yield variant.at.finding(severity, "missing-file", message, help)


def _text_of(file: Path) -> str:
    try:
        return source_text(DISK.read_bytes(file, LARGEST_SOURCE))
    except UnreadableError:  # Another check reports it.
        return ""


def _is_missing(name: str, folders: list[Path]) -> bool:
    """Tell a header that is not there from one that is supplied, or that only cannot be read."""
    is_supplied = Path(name).name.startswith(_SUPPLIED)
    return not is_supplied and not any(DISK.is_file(folder / name) for folder in folders)


def _without_comments(text: str) -> str:
    return _COMMENT_OR_TEXT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)


def _includes(text: str) -> Iterator[tuple[str, int, bool]]:
    """Yield each header's name, its line, and whether it stands under no `#if` but a guard."""
    lines = _without_comments(text).split("\n")
    is_open: list[bool] = []  # for each `#if` around this line, whether it surely holds
    tested = None  # by the `#ifndef` on the line before
    for number, line in enumerate(lines, start=1):
        if not (directive := _DIRECTIVE.match(line)):
            continue
        word, subject = directive.groups()
        if word.startswith("if"):
            is_open.append(False)
        elif word == "define" and subject == tested:
            is_open[-1] = True
        elif word.startswith("el") and is_open:
            is_open[-1] = False
        elif word == "endif":
            del is_open[-1:]
        elif include := INCLUDE.match(line):
            yield include[1], number, all(is_open)
        tested = subject if word == "ifndef" else None
