"""Names that are probably misspelt, and tests that mean less than they seem to."""

from __future__ import annotations

import re
from collections.abc import Collection, Container, Iterable, Iterator
from functools import lru_cache
from itertools import islice

from ..documents.findings import Code, Finding, Severity
from ..facts.extensions import EXTENSIONS, FEATURES
from ..facts.table import FACTS
from ..facts.values import list_or_one, read_word, split_tokens
from ..facts.vendors import VENDORS, names_a_product, vendor_in
from ..language.conditions import Condition, FactTest, NameTest, tests_in
from ..text import quote, split_outside_brackets
from ..typos import nearest

_MOST_FINDINGS = 200  # each one searches all known names
_MAYBE_BETWEEN_NAMES = r",(?! )| or "
_KNOWN: dict[str, tuple[str, Collection[str], str]] = {
    "extensions": ("extension", EXTENSIONS, r"cl(es)?_[a-z0-9]+_\w+"),
    "platform_extensions": ("extension", EXTENSIONS, r"cl(es)?_[a-z0-9]+_\w+"),
    "opencl_c_features": ("feature", FEATURES, r"__opencl_c_\w+"),
    "vendor": ("vendor", VENDORS, r"\w.*"),
}


def check_spelling(
    conditions: Iterable[Condition], own_vendors: Container[object]
) -> Iterator[Finding]:
    """Yield the doubts about names and units. The sure slips are errors, which reading reports."""
    findings = (
        finding
        for condition in conditions
        for test in tests_in(condition)
        for finding in _doubts(test, own_vendors)
    )
    return islice(findings, _MOST_FINDINGS)


def _doubts(test: FactTest, own_vendors: Container[object]) -> Iterator[Finding]:
    for text, at in test.items:
        if isinstance(test, NameTest):
            names = split_outside_brackets(text, _MAYBE_BETWEEN_NAMES)
            if len(names) > 1:
                message = f"{quote(text)} is looked for as one {test.fact}"
                help = f"for several, write {test.fact}: {list_or_one(names)}"
                yield at.warning("taken-literally", message, help)
        elif test.fact == "vendor" and names_a_product(text):
            message = f"{quote(text)} is read as the vendor {vendor_in(text)}, with all its devices"
            help = f"write vendor: {vendor_in(text)}, or for one model name: {list_or_one([text])}"
            yield at.warning("taken-literally", message, help)
        elif test.fact in _KNOWN:
            words = split_tokens([text.lower()])
            if test.fact == "vendor":
                words = [read_word(FACTS["vendor"], text)]
            for word in words:
                if word not in _KNOWN[test.fact][1] and word not in own_vendors:
                    yield at.finding(*_verdict_on(test.fact, word))


@lru_cache(maxsize=1024)
def _verdict_on(fact: str, word: str) -> tuple[Severity, Code, str, str | None]:
    noun, known, form = _KNOWN[fact]
    message = f"{quote(word)} is not a known {noun}"
    if meant := _meant(fact, word, known):
        return "warning", "misspelt", message, f"did you mean {quote(meant)}?"
    if re.fullmatch(form, word):
        return "note", "unknown-name", message, "fine if it is newer than this release"
    meant = nearest(word, known)
    return "warning", "misspelt", message, meant and f"did you mean {quote(meant)}?"


def _meant(fact: str, word: str, known: Collection[str]) -> str | None:
    if fact == "vendor":
        return nearest(word, known, cutoff=0.66)
    # All names share long prefixes, so only a slip of a letter or two counts as near.
    near = nearest(word, known, cutoff=1 - 2.2 / max(len(word), 14))
    if near and _is_a_sibling(word, near):
        return None
    endings = sorted(
        (name for name in known if name.endswith("_" + word.lstrip("_"))), reverse=True
    )
    return near or next(iter(endings), None)


def _is_a_sibling(word: str, known: str) -> bool:
    """As `fp8` is to `fp16`: another number, where a slip would drop or swap the same digits."""
    is_alike = re.sub("[0-9]+", "0", word) == re.sub("[0-9]+", "0", known)
    return is_alike and not set(word) <= set(known)
