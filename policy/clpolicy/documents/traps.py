r"""Explain a YAML syntax error by what its author meant, and say how to write that.

``parser.py`` calls `diagnose` when PyYAML refuses a text. PyYAML's own messages speak of tokens and
scanning, and often point past the mistake. This module looks at the text for the usual causes.

The commonest cause is an *indicator*, which is a character that has a meaning of its own at the
start of a value. Policies are full of values that start with one, such as the comparison ``>=8``:

    >>> from clpolicy.documents.files import POLICY_LIMITS
    >>> from clpolicy.documents.parser import parse
    >>> root, findings = parse("compute_units: >=8\n", "a.yaml", POLICY_LIMITS)
    >>> print(findings[0])
    a.yaml:1:16: error: YAML reads the unquoted `>=8` as a folded block [unquoted]
      help: put it in quotes: ">=8"

That mistake is also *repaired*: the indicator is replaced with a harmless stand-in, so that the
text can be parsed again for its other mistakes.

The parser also calls `without_idle_tabs` beforehand, to prevent errors over tabs that do no harm.

*libyaml* is the parser in C that most builds of PyYAML bring. PyYAML gives a place as a *mark*,
whose line and column count from 0. A `Position` counts from 1.
"""

from __future__ import annotations

import re
from typing import NamedTuple

import yaml

from ..text import quote
from .findings import Finding, Position
from .schema import GLUED_KEY, space_after_colon

# Each indicator, with what it makes YAML read the value as.
_MEANINGS = {">": "a folded block", "*": "an alias", "!": "a tag"}

# The stand-ins are characters for private use, which mean nothing to YAML. One character replaces
# one, so every column stays where it was.
_STAND_INS = {">": "\ue000", "*": "\ue001", "!": "\ue002"}
# The parser gives this table to `str.translate`, to get back what the author typed.
RESTORE_INDICATORS = str.maketrans({stand_in: typed for typed, stand_in in _STAND_INS.items()})

# libyaml follows YAML 1.1, in which the last three of these characters end a line too.
_LINE_BREAK = "[\n\x85\u2028\u2029]"
# This finds the `|` or `>` that starts a *block*, which is a text of several indented lines.
_BLOCK_HEADER = re.compile(r"(?:^|[:-] +)(?:[&!]\S* +)*[|>][-+0-9]{0,2}(?:[ \t]+#.*|[ \t]*)$")
# An unquoted value ends at a comment, a closing bracket or a key's colon. It also ends at a comma,
# unless another comparison follows, as in `>=2, <8`.
_END_OF_VALUE = r"\s#|[\]}]|:(?:\s|$)|,(?!\s*[<>=!])"
_LONGEST_VALUE = 200  # A message repeats at most this many characters of a value.
# The error that an invisible line break causes shows on the next line, or soon after it.
_LINES_TO_LOOK_BACK = 3


class Diagnosis(NamedTuple):
    """The explanation of one syntax error."""

    finding: Finding
    repaired: str | None = None  # The text with this mistake out of the way, if that can be done.


class _Lines:
    """The lines of a text as PyYAML counts them, each with the character that ends it."""

    def __init__(self, text: str) -> None:
        pieces = re.split(f"({_LINE_BREAK})", text)
        # An error at the end of the text may have its mark on a line past the last one.
        self.texts = [*pieces[0::2], ""]
        self.endings = [*pieces[1::2], "", ""]

    def with_line_replaced(self, index: int, new_line: str) -> str:
        """Return the whole text, with ``new_line`` in place of the line at ``index``."""
        texts = self.texts.copy()
        texts[index] = new_line
        return "".join(text + ending for text, ending in zip(texts, self.endings, strict=True))


def yaml_lines(text: str) -> list[str]:
    """Split a text into lines as PyYAML does, so that a finding's line number fits the result."""
    return re.split(_LINE_BREAK, text)


def without_idle_tabs(text: str) -> str:
    """Take the tabs out of blank lines and from before comments, where they indent nothing.

    The parser would refuse such tabs, though they are harmless and hard to see. The lines of a
    block are left alone. There a ``#`` starts no comment, and a tab after the indentation is
    content.
    """
    if "\t" not in text:
        return text

    # Inside a block, a line belongs to the block if it has at least this many spaces before it.
    # The block's first line with content fixes the number. Until then, any line counts that is
    # indented more than the block's header.
    block_indent: int | None = None
    is_block_indent_fixed = False

    lines = text.split("\n")
    for index, line in enumerate(lines):
        content = line.lstrip(" \t")
        indent = len(line) - len(line.lstrip(" "))
        is_comment = content.startswith("#")

        if block_indent is not None and indent >= block_indent:
            if content and not is_block_indent_fixed:
                block_indent = indent
                is_block_indent_fixed = True
        elif not content:
            lines[index] = ""
        elif is_comment and line.startswith("\t", indent):
            # Right after a block, this may be meant as the block's last line. Taking the tab out
            # would silently make it a comment, so there YAML is left to object.
            if block_indent is None:
                lines[index] = content
        elif not is_comment and _BLOCK_HEADER.search(content):
            block_indent = indent + 1
            is_block_indent_fixed = False
        else:
            block_indent = None
    return "\n".join(lines)


def diagnose(error: yaml.YAMLError, text: str, path: str) -> Diagnosis:
    """Explain the error that PyYAML has raised for ``text``, which is the file ``path``.

    If none of the usual causes fits, the finding passes PyYAML's own words on.
    """
    # The one error that comes with no mark is that for a character which YAML does not allow.
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return Diagnosis(_forbidden_character(text, path))

    lines = _Lines(text)
    mark = error.problem_mark
    finding = _odd_anchor(lines, mark, path) or _invisible_line_break(lines, mark, path)
    if finding:
        return Diagnosis(finding)

    # The problem's mark is where PyYAML gave up. The context's mark, if there is one, is the start
    # of what it was reading. The indicator may stand at either.
    for suspect in (error.context_mark, mark):
        if suspect is None:
            continue
        diagnosis = _unquoted_indicator(lines, suspect, path)
        if diagnosis:
            return diagnosis

    line = lines.texts[mark.line]
    at = Position(path, mark.line + 1, mark.column + 1)
    if line[mark.column :].startswith("\t") or re.match(r" *\t", line):
        return Diagnosis(at.error("tab", "YAML does not allow a tab here", "indent with spaces"))
    # libyaml has a limit of its own, which it can meet before ours because it reads ahead.
    if "nesting depth" in (error.problem or ""):
        return Diagnosis(at.error("limit", "nested deeper than the limit"))

    help = _help_for(error, mark, text, lines)
    return Diagnosis(at.error("syntax", f"not valid YAML: {error.problem}", help))


def _forbidden_character(text: str, path: str) -> Finding:
    """Return the finding for the first character that YAML does not allow."""
    found = yaml.reader.Reader.NON_PRINTABLE.search(text)
    index = found.start() if found else 0
    line = text.count("\n", 0, index) + 1
    column = index - text.rfind("\n", 0, index)
    message = f"YAML does not allow the character {quote(text[index : index + 1])}"
    return Position(path, line, column).error("syntax", message)


def _odd_anchor(lines: _Lines, mark: yaml.Mark, path: str) -> Finding | None:
    """Return a finding if the error is inside the name of an anchor, as in ``&gpu.fast``.

    YAML 1.2 allows such a name, but libyaml does not.
    """
    line = lines.texts[mark.line]
    # This finds a word that starts with `&` and reaches up to the mark.
    anchor = re.search(r"(?<![^\s,[{])&[\w-]*$", line[: mark.column])
    character = line[mark.column : mark.column + 1]
    if not anchor or not character.strip():
        return None

    at = Position(path, mark.line + 1, anchor.start() + 1)
    message = f"the name of an anchor cannot hold {quote(character)}"
    return at.error("syntax", message, "use letters, digits, `-` and `_`")


def _invisible_line_break(lines: _Lines, mark: yaml.Mark, path: str) -> Finding | None:
    """Return a finding if a line just above the error ends in a break that only YAML 1.1 knows."""
    for index in range(max(mark.line - _LINES_TO_LOOK_BACK, 0), mark.line):
        ending = lines.endings[index]
        if ending not in ("\n", ""):
            at = Position(path, index + 1, len(lines.texts[index]) + 1)
            message = f"the invisible character U+{ord(ending):04X} ends the line here"
            return at.error("syntax", message, "delete it")
    return None


def _unquoted_indicator(lines: _Lines, mark: yaml.Mark, path: str) -> Diagnosis | None:
    """Explain and repair the value at ``mark``. Returns None unless it starts with an indicator."""
    line = lines.texts[mark.line]
    before = line[: mark.column]
    rest = line[mark.column :]
    indicator = rest[:1]
    if indicator not in _MEANINGS:
        return None

    value = re.split(_END_OF_VALUE, rest[:_LONGEST_VALUE], maxsplit=1)[0].rstrip()
    message = f"YAML reads the unquoted {quote(value)} as {_MEANINGS[indicator]}"
    help = f'put it in quotes: "{value}"'
    if re.fullmatch(r"\*[\w-]+", value):  # This may really be meant as an alias.
        help += f", or define the anchor &{value[1:]} above"
    at = Position(path, mark.line + 1, mark.column + 1, width=len(value))

    repaired = lines.with_line_replaced(mark.line, before + _STAND_INS[indicator] + rest[1:])
    return Diagnosis(at.error("unquoted", message, help), repaired)


def _help_for(error: yaml.MarkedYAMLError, mark: yaml.Mark, text: str, lines: _Lines) -> str | None:
    """Return advice to go with PyYAML's own words for an error, or None if there is none."""
    if lines.texts[mark.line].startswith("```"):
        return "remove the lines of Markdown's fence"

    # Text from a web page may have these where YAML needs a space: as indentation, or after `:`.
    no_break_space = re.search(r"(?m)(^ *|[:-])\xa0", text)
    if no_break_space:
        line_number = text.count("\n", 0, no_break_space.end()) + 1
        return f"line {line_number} holds a no-break space; type a plain one"

    # YAML reads `type:gpu` as one word, and may object only on the next line. So look at both.
    for line in lines.texts[max(mark.line - 1, 0) : mark.line + 1]:
        entry = line.lstrip(" -")
        if re.match(GLUED_KEY, entry):
            return space_after_colon(entry)

    if error.context and error.context_mark:
        return f"{error.context} that starts on line {error.context_mark.line + 1}"
    return None
