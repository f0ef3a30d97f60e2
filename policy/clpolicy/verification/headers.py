"""Find the headers that a program includes, and that are not there.

A policy's program has one or more *variants*, each of which is a source or a binary for some
devices. If a variant fails to build, binding passes over it, perhaps only on someone else's
machine. So lint follows each ``#include``, as the compiler would. ``programs`` calls this module.

No preprocessor is run, because each driver defines macros of its own. An include under an ``#if``
may therefore never be reached, and is called *conditional* here. An include guard makes nothing
conditional.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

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

# pyopencl and the compiler supply the headers whose names start like this.
_SUPPLIED = ("pyopencl-", "opencl-c")
# Strings are matched too, so that a `//` inside one is not taken for a comment.
_COMMENT_OR_STRING = re.compile(r'//.*|/\*[\s\S]*?(?:\*/|\Z)|(?P<string>"[^"\n]*")')
_DIRECTIVE = re.compile(r"\s*#\s*(\w+)\s*(\w*)")


class _Source(NamedTuple):
    """A source file or a header, whose includes are still to be followed."""

    file: Path
    text: str
    is_conditional: bool  # whether some include on the way to this file is


class _Include(NamedTuple):
    """One ``#include`` in a file."""

    name: str
    line: int
    is_conditional: bool


def check_headers(variant: Variant) -> Iterator[Finding]:
    """Yield an error for each missing header, or a note if its include is conditional."""
    if form_of_variant(with_head(variant)) is not Form.SOURCE:
        return

    texts = {file: variant.source or _text_of(file) for file in variant.files}
    folders = header_folders(variant, DISK)
    headers = headers_of(list(map(_without_comments, texts.values())), folders, DISK)
    header_texts = {header: source_text(content) for header, content in headers.items()}

    # Each file is read only once. If a header is included both inside and outside an `#if`, every
    # build needs it, so it must be read as unconditional. The conditional files therefore wait at
    # the left of the queue until all others have been taken from its right.
    pending = deque(_Source(file, text, is_conditional=False) for file, text in texts.items())
    seen = set()  # Headers may include each other.
    while pending:
        source = pending.pop()
        if source.file in seen:
            continue
        seen.add(source.file)

        search_path = [source.file.parent, *folders]
        for include in _includes_in(source.text):
            is_conditional = source.is_conditional or include.is_conditional
            header = header_named(include.name, search_path, headers)
            if header:
                enqueue = pending.appendleft if is_conditional else pending.append
                enqueue(_Source(header, header_texts[header], is_conditional))
            elif _is_missing(include.name, search_path):
                place = f"line {include.line} of {quote(source.file.name)}"
                message = f"{place} includes {quote(include.name)}, which is missing"
                help = "a header lies beside its source, or in a folder after `-I` in `options`"
                severity: Severity = "note" if is_conditional else "error"
                yield variant.at.finding(severity, "missing-file", message, help)


def _text_of(file: Path) -> str:
    try:
        return source_text(DISK.read_bytes(file, LARGEST_SOURCE))
    except UnreadableError:  # Another part of lint reports such a file.
        return ""


def _is_missing(name: str, folders: list[Path]) -> bool:
    """Tell a header that is not there from one that is supplied, or that only cannot be read."""
    if Path(name).name.startswith(_SUPPLIED):
        return False
    return not any(DISK.is_file(folder / name) for folder in folders)


def _without_comments(text: str) -> str:
    """Remove the comments from a source, but keep their line breaks, so that lines keep count."""

    def replacement(found: re.Match[str]) -> str:
        return found["string"] or "\n" * found[0].count("\n")

    return _COMMENT_OR_STRING.sub(replacement, text)


def _includes_in(text: str) -> Iterator[_Include]:
    r"""Yield each include in a source.

    >>> guarded = '#ifndef A_H\n#define A_H\n#include "b.h"\n#if X\n#include "c.h"\n#endif\n#endif'
    >>> [(include.name, include.is_conditional) for include in _includes_in(guarded)]
    [('b.h', False), ('c.h', True)]
    """
    # For each `#if` around the present line, whether it is an include guard. A guard is an
    # `#ifndef X` whose next directive is `#define X`.
    are_guards: list[bool] = []
    just_tested = None  # the macro of the previous directive, if that was an `#ifndef`

    for number, line in enumerate(_without_comments(text).split("\n"), start=1):
        directive = _DIRECTIVE.match(line)
        if not directive:
            continue

        keyword, macro = directive.groups()
        if keyword.startswith("if"):
            are_guards.append(False)
        elif keyword == "define" and macro == just_tested:
            are_guards[-1] = True
        elif keyword.startswith("el") and are_guards:  # `#else`, `#elif` and the like
            are_guards[-1] = False
        elif keyword == "endif" and are_guards:
            are_guards.pop()
        else:
            include = INCLUDE.match(line)
            if include:
                yield _Include(include[1], number, is_conditional=not all(are_guards))
        just_tested = macro if keyword == "ifndef" else None
