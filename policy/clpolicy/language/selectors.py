"""Parse selectors: the short way to name devices in an argument, an option or a variable.

A *selector* is a list of *terms*, as in ``gpu,!nvidia:0``. It names the devices of any of its plain
terms, less the devices of the terms after ``!``. Each term has a *form*, which is one of the small
classes below, or a condition on a device's facts:

    >>> selector = parse_selector(["0:1", "!RTX 4060"], "--device")
    >>> [(term.form, term.removes) for term in selector.terms]
    [(Indices(platform=0, device=1), False), (Word(text='RTX 4060'), True)]

Some forms can be understood only on a machine. ``RTX 4060`` may be an id or a piece of a name, and
the comma in ``Xeon, Gold`` may be part of a name. So this module only finds the forms, and
`selection` finds the devices that they name.

A selector's *origin* says where the user gave it, as in ``--device gpu:2``. Every message about the
selector starts with its origin.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple, Protocol

from ..documents.files import POLICY_LIMITS
from ..documents.findings import Finding, InvalidPolicyError, UnreadableError
from ..documents.nodes import Node, from_data
from ..errors import PolicyError
from ..facts.table import DEVICE_TYPES, Facts
from ..facts.values import BadValueError, read_identity
from ..facts.vendors import VENDORS
from ..text import as_seen, literal, printable, shorten, split_outside_brackets
from .condition_reader import read_condition
from .conditions import ALWAYS, CONDITION_KEYS, Condition, is_one_of, tests_in
from .slips import COMMA_OUTSIDE_A_NAME

MOST_TERMS = 4096

# A message shows only so much of a selector.
_DEEPEST_SHOWN = 5  # levels of nesting
_MOST_ITEMS_SHOWN = 12  # of each nested list or mapping
_LONGEST_SELECTOR_SHOWN = 300  # characters
_LONGEST_ORIGIN = 400  # characters

_EXAMPLES = "'gpu', 'gpu:1', 'RTX 4060', a mapping of facts, a device, or a list of them"


class HasFacts(Protocol):
    """An object that stands for one device, such as a `Candidate` or a `Binding`."""

    @property
    def facts(self) -> Facts:
        """The facts of that device."""


Selector = str | Mapping[str, Any] | Facts | HasFacts | Sequence["Selector"]


class Off(NamedTuple):
    """The form ``off``, which leaves an optional role without a device."""


class Digit(NamedTuple):
    """The form of one bare digit, or of a Python int.

    Programs disagree on what such a number counts, so it is an error. That error is raised only on
    a machine, where it can list the devices and how to name them.
    """


class Indices(NamedTuple):
    """The form ``P:D``, a platform and a device as pyopencl counts them, or the form ``P:*``."""

    platform: int
    device: int | None  # None stands for `*`, which is every device of the platform.


class Nth(NamedTuple):
    """The form of a term with a number after it, as in ``gpu:1`` or ``{fp64: true}:0``."""

    among: Term  # the term before the colon, whose devices are counted from 0
    number: int | None  # None stands for `*`, which is all of those devices.


class Word(NamedTuple):
    """The form of any other text: an id, a piece of a name, or a vendor that `VENDORS` lacks."""

    text: str


class Split(NamedTuple):
    """The form of a text with commas, which is a list unless it is part of a device's name."""

    terms: tuple[Term, ...]  # what the text means as a list


class Term(NamedTuple):
    """One item of a selector."""

    form: Off | Digit | Indices | Nth | Word | Split | Condition
    text: str  # The term without its `!`. A `Split` keeps its whole text.
    removes: bool = False  # The term stands after `!`, and so takes devices away.

    @property
    def as_typed(self) -> str:
        """The term's text with its ``!``, for messages."""
        return f"!{self.text}" if self.removes else self.text


class ParsedSelector(NamedTuple):
    """A selector, as far as it can be understood without a machine."""

    terms: tuple[Term, ...]
    origin: str  # where and how the user gave the selector, for messages and explanations

    @property
    def is_off(self) -> bool:
        """Whether the whole selector is the word ``off``."""
        if len(self.terms) != 1:
            return False
        term = self.terms[0]
        return isinstance(term.form, Off) and not term.removes

    @property
    def depends_on_the_listing(self) -> bool:
        """Whether the selector has numbers or commas.

        Such a selector may mean something else to a program from which some devices are hidden.
        """
        return any(isinstance(term.form, Indices | Nth | Split) for term in self.terms)

    @property
    def conditions(self) -> list[Condition]:
        """The conditions in the selector, also those that a number follows."""
        return list(_conditions_in(self.terms))

    @property
    def facts(self) -> set[str]:
        """The facts that the selector's conditions test."""
        facts = set()
        for condition in self.conditions:
            for test in tests_in(condition):
                facts.add(test.fact)
        return facts


def off(origin: str) -> ParsedSelector:
    """Return the selector ``off``, for a role that is left out by some other means than a text."""
    return ParsedSelector((Term(Off(), "off"),), origin)


def parse_selector(selector: Selector, origin: str) -> ParsedSelector:
    """Return the terms of a selector.

    Raises `PolicyError` for what is a mistake on any machine. For a mistake inside a condition,
    that error is an `InvalidPolicyError`.
    """
    origin = shorten(origin, _LONGEST_ORIGIN)
    items = _items_of(selector)
    if not 0 < len(items) <= MOST_TERMS:
        raise mistake(origin, f"a list names from 1 to {MOST_TERMS:,} devices")

    terms = tuple(_parse_item(item, origin) for item in items)
    return ParsedSelector(terms, origin)


def origin_of(selector: object, kind: str = "choice") -> str:
    """Return the origin for a selector that a program has passed as a Python value.

    A message may reach someone who has typed the selector into the program's option, and who knows
    no Python. So the selector is shown as that person would have typed it. ``kind`` is the noun to
    call it by.

    >>> origin_of("gpu:1")
    'the choice `gpu:1`'
    >>> origin_of(["cpu", {"vendor": ["amd", "intel"], "fp64": True}], "saved choice")
    'the saved choice `cpu, {vendor: [amd, intel], fp64: true}`'
    """
    typed = ", ".join(_as_typed(item, _DEEPEST_SHOWN) for item in _items_of(selector))
    return f"the {kind} `{printable(shorten(typed, _LONGEST_SELECTOR_SHOWN))}`"


def _items_of(selector: object) -> Sequence[object]:
    """Return the items of a selector that is a Python list. Any other selector is its only item."""
    if isinstance(selector, list | tuple):
        return selector
    return [selector]


def _as_typed(value: object, depth: int) -> str:
    """Write a value as YAML on one line. It stops at ``depth``, since a value may hold itself."""
    if depth == 0:
        return "..."

    device = getattr(value, "facts", value)
    if isinstance(device, Facts):
        return device.id

    if isinstance(value, Mapping):
        pairs = []
        for key, item in islice(value.items(), _MOST_ITEMS_SHOWN):
            pairs.append(f"{key}: {_as_typed(item, depth - 1)}")
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        items = [_as_typed(item, depth - 1) for item in value[:_MOST_ITEMS_SHOWN]]
        return "[" + ", ".join(items) + "]"

    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return value
    return literal(value)


def mistake(origin: str, message: str) -> PolicyError:
    """Return the error to raise for a mistake in the selector of this origin."""
    return PolicyError(printable(f"{origin}: {message}"))


def pyopencl_ctx(indices: Sequence[Sequence[int]]) -> str:
    """Return the value of ``PYOPENCL_CTX`` that names devices, given as (platform, device) pairs.

    That variable can name only one platform. So the devices that are not on the first device's
    platform are left out:

    >>> pyopencl_ctx([(1, 0), (0, 0), (1, 2)])
    '1:0,2'
    """
    first_platform = indices[0][0]
    devices = [str(device) for platform, device in indices if platform == first_platform]
    return f"{first_platform}:{','.join(dict.fromkeys(devices))}"


def _parse_item(item: object, origin: str) -> Term:
    """Parse a whole selector, or one item of a Python list."""
    device = getattr(item, "facts", item)
    if isinstance(device, Facts):
        return Term(is_one_of("id", device.id), device.id)
    if isinstance(item, Mapping):
        condition = _read_mapping(item, origin)
        return Term(condition, str(condition))
    if type(item) is int:  # `isinstance` would take True for a number.
        return Term(Digit(), "a number")
    # `as_seen` drops the invisible characters and odd spaces that come with pasted text.
    if not isinstance(item, str) or not as_seen(item).strip(", "):
        raise mistake(origin, f"this names no device; give {_EXAMPLES}")
    return _parse_text(as_seen(item), origin)


def _parse_text(text: str, origin: str) -> Term:
    """Parse a text into one term, which is a `Split` if the text could be a list."""
    pieces = split_outside_brackets(text, COMMA_OUTSIDE_A_NAME)
    # In `vendor: amd, type: gpu`, the comma separates the tests of one condition.
    if pieces == [text] or _starts_with_a_fact(text.lstrip("! ")):
        return _parse_term(text, None, origin)
    if len(pieces) > MOST_TERMS:
        raise mistake(origin, f"a list names at most {MOST_TERMS:,} devices")

    terms = []
    previous = None
    for piece in pieces:
        term = _parse_term(piece, previous, origin)
        terms.append(term)
        previous = term
    return Term(Split(tuple(terms)), text)


def _parse_term(piece: str, previous: Term | None, origin: str) -> Term:
    """Parse the text of one term. ``previous`` is the term before it in the same text, if any."""
    removes = piece.startswith("!")
    text = piece.removeprefix("!").strip()
    if not text or text.startswith("!"):
        raise mistake(origin, "`!` goes once before what it takes away, as in `!cpu`")

    # A short number after a numbered term goes on with that term. So `0:0,1` means `0:0,0:1`, and
    # `!gpu:0,2` means `!gpu:0,!gpu:2`. A longer number, such as `4090`, is a card's model.
    if previous and re.fullmatch("[0-9]{1,3}", text) and _ends_in_a_number(previous):
        removes = removes or previous.removes
        counted = previous.text.rpartition(":")[0].rstrip()
        text = f"{counted}:{text}"
    return Term(_form_of(text, origin), text, removes)


def _ends_in_a_number(term: Term) -> bool:
    """Return True for a term such as ``0:1`` or ``gpu:1``, and False if it ends in ``:*``."""
    if isinstance(term.form, Indices):
        return term.form.device is not None
    if isinstance(term.form, Nth):
        return term.form.number is not None
    return False


def _form_of(text: str, origin: str) -> Off | Digit | Indices | Nth | Word | Condition:
    """Return the form of a term's text, which may end in a colon and a number."""
    before_colon, _, after_colon = text.rpartition(":")
    head = before_colon.strip()
    tail = after_colon.strip()

    # In `type: gpu, name: 1080`, the number is the value of a fact. `all` is a key of conditions
    # too, but `all:2` counts devices.
    last_key = head.rpartition(",")[2].strip().lower()
    tail_is_a_value = last_key in CONDITION_KEYS and head.lower() != "all"
    if not head or tail_is_a_value or not re.fullmatch(r"[0-9]{1,9}|\*", tail):
        return _form_without_a_number(text, origin)

    number = None if tail == "*" else int(tail)
    # One or two digits count platforms. A longer number is a card's model, as in `4090:1`.
    if re.fullmatch("[0-9]{1,2}", head):
        return Indices(int(head), number)
    among = Term(_form_without_a_number(head, origin), head)
    return Nth(among, number)


def _form_without_a_number(text: str, origin: str) -> Off | Digit | Word | Condition:
    """Return the first form that fits a text in which no number counts devices."""
    if re.fullmatch("[0-9]", text):
        return Digit()
    if text.startswith("{"):
        return _read_yaml(text, origin)
    if _starts_with_a_fact(text):
        return _read_without_braces(text, origin)

    word = text.lower()
    if word == "off":
        return Off()
    if word == "all":
        return ALWAYS
    if word in DEVICE_TYPES:
        return is_one_of("type", word)
    if word in VENDORS:
        return is_one_of("vendor", word)

    for fact in ("pci", "uuid"):
        try:
            return is_one_of(fact, read_identity(fact, text))
        except BadValueError:
            continue
    return Word(text)


def _starts_with_a_fact(text: str) -> bool:
    """Return True if a text starts like a condition with no braces, as ``vendor: amd`` does."""
    key, colon, rest = text.lower().partition(":")
    key = key.strip()
    if not colon or key not in CONDITION_KEYS:
        return False

    # `all: [...]` is a condition, but `all:2` is the third of all devices.
    if key == "all":
        return rest.strip().startswith("[")
    return True


def _read_without_braces(text: str, origin: str) -> Condition:
    """Return the condition in a text such as ``vendor: amd, type: gpu``."""
    # In `type: gpu,!amd`, the `!` was meant to start another term. A `!` that starts a value, as in
    # `vendor: !amd`, is left to the reader of conditions, which has a better help for it.
    without_negated_values = re.sub(r": *[\"']?!", ":", text)
    if re.search(r"[,; ] *!(?!=)", without_negated_values):
        raise mistake(origin, "in a list, put a condition in braces, as in `{type: gpu},!amd`")

    # In a shell, `type:gpu` is easier to type than YAML's `type: gpu`. So add the space.
    any_key = "|".join(CONDITION_KEYS)
    spaced = re.sub(rf"(^|,)(\s*(?:{any_key}):)(?=\S)", r"\1\2 ", text)
    return _read_yaml("{" + spaced + "}", origin)


def _conditions_in(terms: Sequence[Term]) -> Iterator[Condition]:
    for term in terms:
        if isinstance(term.form, Split):
            yield from _conditions_in(term.form.terms)
        elif isinstance(term.form, Nth):
            yield from _conditions_in([term.form.among])
        elif isinstance(term.form, Condition):
            yield term.form


def _read_mapping(mapping: Mapping[str, Any], origin: str) -> Condition:
    """Return the condition in a Python mapping. Raises `InvalidPolicyError`."""
    try:
        root = from_data(mapping, origin, POLICY_LIMITS)
        return _valid_condition(root, [])
    except UnreadableError as error:
        raise InvalidPolicyError([error.finding]) from None


@lru_cache(maxsize=256)
def _read_yaml(text: str, origin: str) -> Condition:
    """Return the condition in a text such as ``{type: gpu}``. Raises `InvalidPolicyError`."""
    from ..documents.parser import parse  # PyYAML is slow to import.

    # Python keeps the undecodable bytes of an argument or a variable as lone surrogates. Those are
    # not valid Unicode, so they are replaced before the parser sees them.
    valid_text = text.encode(errors="replace").decode()
    root, findings = parse(valid_text, origin, POLICY_LIMITS)
    return _valid_condition(root, findings)


def _valid_condition(root: Node | None, findings: list[Finding]) -> Condition:
    """Return the condition under ``root``. ``findings`` holds the errors that parsing has found.

    Raises `InvalidPolicyError` if there are any errors, from parsing or from reading.
    """
    if root is not None:
        condition = read_condition(root, findings)
        if not findings:
            return condition

    # A selector is no file, so its errors show only its origin, with no line and no column.
    raise InvalidPolicyError(replace(finding, line=0, column=0) for finding in findings)
