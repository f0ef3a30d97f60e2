"""Names that are probably misspelt, and tests that mean less than they seem to."""

from __future__ import annotations

import re
from collections.abc import Collection, Container, Iterable, Iterator
from functools import lru_cache
from itertools import islice

from ..documents.findings import Code, Finding, Severity
from ..facts.extensions import EXTENSIONS, FEATURES
from ..facts.table import FACTS, Kind
from ..facts.values import split_tokens
from ..facts.vendors import VENDORS, vendor_in
from ..language.conditions import Condition, FactTest, tests_in
from ..language.slips import slips_in
from ..text import nearest, quote

_MOST_FINDINGS = 200  # each one searches all known names
_MEMORIES = ("global_memory", "free_memory", "max_allocation")
_KNOWN: dict[str, tuple[str, Collection[str], str]] = {
    "extensions": ("extension", EXTENSIONS, r"cl(es)?_[a-z0-9]+_\w+"),
    "platform_extensions": ("extension", EXTENSIONS, r"cl(es)?_[a-z0-9]+_\w+"),
    "opencl_c_features": ("feature", FEATURES, r"__opencl_c_\w+"),
    "vendor": ("vendor", VENDORS, r"\w+"),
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
    slips = {(slip.line, slip.column) for slip in slips_in(test, own_vendors)}
    for text, at in test.items:
        if (at.line, at.column) in slips:
            continue
        if FACTS[test.fact].kind is Kind.TEXT and text.startswith("!"):
            message = f"{quote(text)} is looked for as it stands, with only `*` special"
            yield at.warning("taken-literally", message, "for the opposite, use `not:`")
        elif FACTS[test.fact].kind is Kind.TEXT and re.search(r"(^|[\s)])\.\*", text):
            message = f"{quote(text)} is looked for as it stands, with only `*` special"
            yield at.warning("taken-literally", message, "for any text, write `*` alone")
        elif test.fact in _MEMORIES and re.fullmatch(r"\W+[1-9][0-9.]{0,4}", text):
            yield at.warning("taken-literally", "with no unit, these are bytes", "add GiB or MiB")
        elif test.fact in _KNOWN:
            for word in [text.lower()] if test.fact == "vendor" else split_tokens([text.lower()]):
                if word not in _KNOWN[test.fact][1] and word not in own_vendors:
                    yield at.finding(*_verdict_on(test.fact, word))


@lru_cache(maxsize=1024)
def _verdict_on(fact: str, word: str) -> tuple[Severity, Code, str, str | None]:
    noun, known, form = _KNOWN[fact]
    message = f"{quote(word)} is not a known {noun}"
    if word.startswith("!") or "," in word:
        help = f"write a list as [a, b], and the opposite as not: {{{fact}: a}}"
        return "warning", "misspelt", message, help
    if meant := _meant(fact, word, known):
        return "warning", "misspelt", message, f"did you mean {quote(meant)}?"
    if re.fullmatch(form, word):
        return "note", "unknown-name", message, "fine if it is newer than this release"
    meant = nearest(word, known)
    return "warning", "misspelt", message, meant and f"did you mean {quote(meant)}?"


def _meant(fact: str, word: str, known: Collection[str]) -> str | None:
    if fact == "vendor":
        return vendor_in(word) or nearest(word, known, cutoff=0.66)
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
