"""YAML's syntax errors, told as what the author meant and how to write it."""

from __future__ import annotations

import re
from typing import NamedTuple

import yaml

from ..text import quote
from .findings import Finding, Position
from .schema import GLUED_KEY, space_after_colon

_MEANINGS = {">": "a folded block", "*": "an alias", "!": "a tag"}

# Private-use stand-ins of the same width: with one in place of the indicator, the file can be
# read again for its other mistakes, with every column where it was.
_STAND_INS = {">": "\ue000", "*": "\ue001", "!": "\ue002"}
INDICATORS = str.maketrans({stand_in: char for char, stand_in in _STAND_INS.items()})


_LINE_BREAK = "[\n\x85\u2028\u2029]"  # as libyaml, which follows YAML 1.1, counts them
_BLOCK_HEADER = re.compile(r"(?:^|[:-] +)(?:[&!]\S* +)*[|>][-+0-9]{0,2}(?:[ \t]+#.*|[ \t]*)$")


class Trap(NamedTuple):
    """A syntax error, as a finding."""

    finding: Finding
    repaired: str | None = None  # the text with this mistake out of the way


def yaml_lines(text: str) -> list[str]:
    return re.split(_LINE_BREAK, text)


def without_idle_tabs(text: str) -> str:
    """Take the tabs out of blank lines and from before comments, where they indent nothing.

    Inside a block scalar, `#` starts no comment, and a tab after the indentation is content.
    """
    if "\t" not in text:
        return text
    lines = text.split("\n")
    least_indent: int | None = None  # of the lines of the block scalar, while inside one
    is_first = False
    for number, line in enumerate(lines):
        content, indent = line.lstrip(" \t"), len(line) - len(line.lstrip(" "))
        has_tab = line.startswith("\t", indent)
        if least_indent is not None and indent >= least_indent:
            if is_first and content:
                least_indent, is_first = indent, False
        elif not content:
            lines[number] = ""
        elif content[0] == "#" and has_tab:
            # Just after a block, this may be meant as its last line. So YAML is left to object.
            lines[number] = content if least_indent is None else line
        else:
            starts_block = content[0] != "#" and _BLOCK_HEADER.search(content)
            least_indent, is_first = indent + 1 if starts_block else None, True
    return "\n".join(lines)


def diagnose(error: yaml.YAMLError, text: str, path: str) -> Trap:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return Trap(_forbidden_character(text, path))
    pieces = [*re.split(f"({_LINE_BREAK})", text), "", ""]  # every second one is a line break
    if finding := _of_yaml_1_1(pieces, error.problem_mark, path):
        return Trap(finding)
    for mark in filter(None, (error.context_mark, error.problem_mark)):
        line = pieces[2 * mark.line]
        before, rest = line[: mark.column], line[mark.column :]
        if rest[:1] in _MEANINGS:
            pieces[2 * mark.line] = before + _STAND_INS[rest[0]] + rest[1:]
            at = Position(path, mark.line + 1, mark.column + 1)
            return Trap(_unquoted(rest, at), "".join(pieces))

    mark = error.problem_mark
    line = pieces[2 * mark.line]
    at = Position(path, mark.line + 1, mark.column + 1)
    if line[mark.column :].startswith("\t") or re.match(r" *\t", line):
        return Trap(at.error("tab", "YAML does not allow a tab here", "indent with spaces"))
    if "nesting depth" in (error.problem or ""):  # libyaml's own limit, met while it looks ahead
        return Trap(at.error("limit", "nested deeper than the limit"))
    help = None
    if line.startswith("```"):
        help = "remove the lines of Markdown's fence"
    elif odd := re.search(r"(?m)(^ *|[:-])\xa0", text):
        number = text.count("\n", 0, odd.end()) + 1
        help = f"line {number} holds a no-break space; type a plain one"
    elif glued := _glued_key_near(pieces, mark.line):
        help = space_after_colon(glued)
    elif error.context and error.context_mark:
        help = f"{error.context} that starts on line {error.context_mark.line + 1}"
    return Trap(at.error("syntax", f"not valid YAML: {error.problem}", help))


def _glued_key_near(pieces: list[str], number: int) -> str | None:
    """Return a line such as `type:gpu` at or just above this one. YAML objects only later."""
    for line in pieces[2 * max(number - 1, 0) : 2 * number + 1 : 2]:
        if re.match(GLUED_KEY, text := line.lstrip(" -")):
            return text
    return None


def _of_yaml_1_1(pieces: list[str], mark: yaml.Mark, path: str) -> Finding | None:
    """Name the cause if it is something that YAML 1.2 allows and libyaml does not."""
    line = pieces[2 * mark.line]
    anchor = re.search(r"(?<![^\s,[{])&[\w-]*$", line[: mark.column])
    if anchor and (character := line[mark.column : mark.column + 1]).strip():
        at = Position(path, mark.line + 1, anchor.start() + 1)
        message = f"the name of an anchor cannot hold {quote(character)}"
        return at.error("syntax", message, "use letters, digits, `-` and `_`")
    # The error shows on the line that such a character starts, or soon after it.
    for number in range(max(mark.line - 3, 0), mark.line):
        if (character := pieces[2 * number + 1]) not in ("\n", ""):
            at = Position(path, number + 1, len(pieces[2 * number]) + 1)
            message = f"the invisible character U+{ord(character):04X} ends the line here"
            return at.error("syntax", message, "delete it")
    return None


def _unquoted(rest: str, at: Position) -> Finding:
    # The value ends at a comment, a bracket, a key's colon, or a comma that no comparison follows.
    value = re.split(r"\s#|[\]}]|:(?:\s|$)|,(?!\s*[<>=!])", rest[:200], maxsplit=1)[0].rstrip()
    help = f'put it in quotes: "{value}"'
    if re.fullmatch(r"\*[\w-]+", value):
        help += f", or define the anchor &{value[1:]} above"
    message = f"YAML reads the unquoted {quote(value)} as {_MEANINGS[rest[0]]}"
    return at._replace(width=len(value)).error("unquoted", message, help)


def _forbidden_character(text: str, path: str) -> Finding:
    found = yaml.reader.Reader.NON_PRINTABLE.search(text)
    index = found.start() if found else 0
    at = Position(path, text.count("\n", 0, index) + 1, index - text.rfind("\n", 0, index))
    return at.error("syntax", f"YAML does not allow the character {quote(text[index : index + 1])}")
