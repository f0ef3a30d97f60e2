"""Headers that a program includes, and that are not there."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..documents.files import read_text
from ..documents.findings import Finding, Severity, UnreadableError
from ..language.forms import Form, form_of_variant
from ..language.includes import INCLUDE, LARGEST_SOURCE, header_folders
from ..language.model import Variant
from ..text import quote

_SUPPLIED = ("pyopencl-", "opencl-c")  # by pyopencl, and by the compiler
_COMMENT_OR_TEXT = re.compile(r'//.*|/\*[\s\S]*?(?:\*/|\Z)|("[^"\n]*")')
_DIRECTIVE = re.compile(r"\s*#\s*(\w+)\s*(\w*)")


def check_headers(variant: Variant) -> Iterator[Finding]:
    """A missing header is an error, or a note if only some compilers would reach it."""
    if form_of_variant(variant) is not Form.SOURCE:
        return
    folders, seen = header_folders(variant), set[str]()
    pending = [(file, variant.source, True) for file in variant.files]
    while pending:
        file, text, is_reached = pending.pop()
        with suppress(UnreadableError):  # which another check reports
            text = text or read_text(file, LARGEST_SOURCE, "replace")
        for name, line, is_sure in _includes(text or ""):
            places = (folder / name for folder in (file.parent, *folders))
            if header := next(filter(os.path.isfile, places), None):
                if (real := os.path.realpath(header)) not in seen:
                    seen.add(real)
                    pending.append((header, None, is_reached and is_sure))
            elif not Path(name).name.startswith(_SUPPLIED):
                message = (
                    f"line {line} of {quote(file.name)} includes {quote(name)}, which is missing"
                )
                help = "a header lies beside its source, or in a folder after `-I` in `options`"
                severity: Severity = "error" if is_reached and is_sure else "note"
                yield variant.at.finding(severity, "missing-file", message, help)


def _includes(text: str) -> Iterator[tuple[str, int, bool]]:
    """Yield each header's name, its line, and whether it stands under no `#if` but a guard."""
    lines = _COMMENT_OR_TEXT.sub(lambda m: m[1] or "\n" * m[0].count("\n"), text).split("\n")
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
