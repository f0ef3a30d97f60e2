"""Selectors: the short way to name devices in a variable, a pin or a switch."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from ..documents.files import POLICY_LIMITS
from ..documents.findings import Finding, InvalidPolicyError, Position, UnreadableError
from ..documents.nodes import Node, from_data
from ..errors import PolicyError
from ..facts.table import DEVICE_TYPES, Facts
from ..facts.values import BadValueError, read_identity
from ..facts.vendors import VENDORS
from ..text import aligned, as_seen, printable, quote
from .condition_reader import CONDITION_KEYS, read_condition
from .conditions import Condition, TextTest, by_whole_words, is_one_of, tests_in
from .patterns import text_pattern
from .slips import slips_in

Selector = str | Mapping[str, Any]
IdsByIndices = Mapping[tuple[int, int], str] | None
"""The ids by platform and device, as pyopencl counts them. A machine file has none."""


class Off:
    """`off`, which leaves an optional role unplaced."""


class Indices(NamedTuple):
    """`P:D`, or one bare digit, which is refused with a list of the devices."""

    platform: int | None
    device: int


class Word(NamedTuple):
    """A vendor's word, an id, an address or a piece of a name. Only a machine can tell which."""

    text: str


class ParsedSelector(NamedTuple):
    """A selector, as far as it can be understood without a machine."""

    term: Off | Indices | Word | Condition
    origin: str  # as the user gave it, for messages and explanations

    @property
    def facts(self) -> set[str]:
        """The facts that it tests by name."""
        if isinstance(self.term, Off | Indices | Word):
            return set()
        return {test.fact for test in tests_in(self.term)}


def parse_selector(selector: Selector, origin: str) -> ParsedSelector:
    """Raises `PolicyError` for what is a mistake on any machine."""
    if isinstance(selector, Mapping):
        return ParsedSelector(_read_mapping(selector, origin), origin)
    if not isinstance(selector, str) or not as_seen(selector):
        raise _mistake(origin, "a selector is a text, such as 'gpu', or a mapping of facts")
    return ParsedSelector(_term(as_seen(selector), origin), origin)


def resolve(
    selector: ParsedSelector, devices: Sequence[Facts] = (), ids: IdsByIndices = None
) -> Condition:
    """Return the condition that a selector stands for among these devices."""
    term, origin = selector
    if isinstance(term, Off):
        raise _mistake(origin, "`off` can only pin a role that is optional")
    if isinstance(term, Indices):
        return _resolve_indices(term, origin, devices, ids)
    condition = _resolve_word(term.text, origin, devices) if isinstance(term, Word) else term
    if slips := list(slips_in(condition, {device.vendor for device in devices})):
        raise InvalidPolicyError(replace(slip, line=0, column=0) for slip in slips)
    return by_whole_words(condition, devices)


def _term(text: str, origin: str) -> Off | Indices | Word | Condition:
    word = text.lower()
    if pair := re.fullmatch(r"([0-9]{1,9}) ?: ?([0-9]{1,9})", text):
        return Indices(int(pair[1]), int(pair[2]))
    if re.fullmatch("[0-9]", text):
        return Indices(None, int(text))
    if re.fullmatch(r"[0-9]+:[0-9]+(,[0-9]+)+", text):
        raise _mistake(origin, "`P:D` names one device; use `id: [...]` for several")
    if word == "off":
        return Off()
    if text.startswith("{"):
        return _read_flow(text, origin)
    if ":" in text and word.partition(":")[0].rstrip() in CONDITION_KEYS:
        # In a shell, `type:gpu` is easier to type than YAML's `type: gpu`.
        spaced = re.sub(rf"(^|,)(\s*(?:{'|'.join(CONDITION_KEYS)}):)(?=\S)", r"\1\2 ", text)
        return _read_flow(f"{{{spaced}}}", origin)
    return is_one_of("type", word) if word in DEVICE_TYPES else Word(text)


def _resolve_word(text: str, origin: str, devices: Sequence[Facts]) -> Condition:
    word = text.lower()
    if word in VENDORS or any(device.vendor == word for device in devices):
        return is_one_of("vendor", word)
    if any(word in (device.id, *device.former_ids) for device in devices):
        return is_one_of("id", word)
    for fact in ("pci", "uuid"):
        with suppress(BadValueError):
            return is_one_of(fact, read_identity(fact, text))
    return TextTest("name", (text_pattern(text),), quote(text), items=((text, Position(origin)),))


def _mistake(origin: str, message: str) -> PolicyError:
    return PolicyError(printable(f"{origin}: {message}"))


def pyopencl_ctx(indices: Sequence[Sequence[int]]) -> str:
    """Return the text that names to pyopencl those of these devices on the first one's platform."""
    devices = (str(device) for platform, device in indices if platform == indices[0][0])
    return f"{indices[0][0]}:{','.join(dict.fromkeys(devices))}"


def _resolve_indices(
    term: Indices, origin: str, devices: Sequence[Facts], ids: IdsByIndices
) -> Condition:
    if ids and term.platform is not None and (term.platform, term.device) in ids:
        return is_one_of("id", ids[term.platform, term.device])
    if not devices and ids is None:
        raise _mistake(origin, "give a condition, such as 'gpu', not a number")
    if term.platform is None:
        cause = "programs disagree on what one number counts"
    elif ids is None:
        cause = "`P:D` counts the platforms and devices of the live machine, which this is not"
    else:
        cause = "there is no such platform and device"
    indices = {id: "{}:{}".format(*pair) for pair, id in reversed(dict(ids or {}).items())}
    rows = aligned([[indices.get(d.id, ""), d.id, d.name] for d in devices])
    raise PolicyError("\n  ".join([printable(f"{origin}: {cause}; name one of these:"), *rows]))


def _read_mapping(mapping: Mapping[str, Any], origin: str) -> Condition:
    try:
        return _condition(from_data(mapping, origin, POLICY_LIMITS), [])
    except UnreadableError as error:
        raise InvalidPolicyError([error.finding]) from None


@lru_cache(maxsize=256)
def _read_flow(text: str, origin: str) -> Condition:
    from ..documents.parser import parse  # PyYAML is slow to import

    return _condition(*parse(text.encode(errors="replace").decode(), origin, POLICY_LIMITS))


def _condition(root: Node | None, findings: list[Finding]) -> Condition:
    if root is not None:
        condition = read_condition(root, findings)
        if not findings:
            return condition
    raise InvalidPolicyError(replace(finding, line=0, column=0) for finding in findings)
