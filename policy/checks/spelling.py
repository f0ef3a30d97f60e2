"""Extensions, features and vendors that are probably misspelt."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import islice

from policy.checks.names import EXTENSIONS, FEATURES
from policy.documents.findings import Finding, Severity
from policy.facts.vendors import VENDORS, vendor_in
from policy.language.conditions import Condition, tests_in
from policy.language.model import Policy
from policy.text import nearest, quote

_MOST_FINDINGS = 200  # each one searches all known names
_KNOWN: dict[str, tuple[str, Collection[str], str]] = {
    "extensions": ("extension", EXTENSIONS, r"cl(es)?_[a-z0-9]+_\w+"),
    "platform_extensions": ("extension", EXTENSIONS, r"cl(es)?_[a-z0-9]+_\w+"),
    "opencl_c_features": ("feature", FEATURES, r"__opencl_c_\w+"),
    "vendor": ("vendor", VENDORS, r"\w+"),
}


def conditions_in(policy: Policy) -> Iterator[Condition]:
    yield from (denial.match for denial in policy.deny)
    yield from (correction.match for correction in policy.corrections)
    yield from (variant.match for variants in policy.programs.values() for variant in variants)
    for role in policy.roles.values():
        yield role.require
        yield from (rule.match for rule in role.rules)
        yield from (p.subject for p in role.prefer if not isinstance(p.subject, str))


def check_spelling(policy: Policy) -> Iterator[Finding]:
    own_vendors = {correction.values.get("vendor") for correction in policy.corrections}
    findings = (
        test.at.finding(*_judge(test.fact, word))
        for condition in conditions_in(policy)
        for test in tests_in(condition)
        if test.fact in _KNOWN
        for word in test.terms
        if word not in _KNOWN[test.fact][1] and word not in own_vendors
    )
    return islice(findings, _MOST_FINDINGS)


@lru_cache(maxsize=1024)
def _judge(fact: str, word: str) -> tuple[Severity, str, str, str | None]:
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
        return vendor_in(word) or nearest(word, known, cutoff=0.66)
    # All names share long prefixes, so only a slip of a letter or two counts as near.
    near = nearest(word, known, cutoff=1 - 2.2 / max(len(word), 14))
    endings = sorted(
        (name for name in known if name.endswith("_" + word.lstrip("_"))), reverse=True
    )
    return near or next(iter(endings), None)
