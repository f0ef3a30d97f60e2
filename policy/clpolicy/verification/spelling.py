"""Find the values in conditions that are probably misspelt, or mean less than they seem to.

A condition with a misspelt vendor or extension is valid, and matches nothing. A value that is
surely mistyped is an error, which the reader of the policy reports. This module is for the lesser
doubts, so lint gives warnings and notes for them:

* a vendor, an extension or a feature of OpenCL C that is not known;
* a name such as ``A100 or H100``, which is looked for as one name;
* a vendor such as ``Intel Iris``, which means every device of Intel's.

A *test* is a condition on one *fact*, which is a property of a device.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Container, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from ..documents.findings import Code, Finding, Severity
from ..facts.extensions import EXTENSIONS, FEATURES
from ..facts.table import FACTS
from ..facts.values import list_or_one, read_word, split_tokens
from ..facts.vendors import VENDORS, names_a_product, vendor_in
from ..language.conditions import Condition, FactTest, NameTest, tests_in
from ..text import quote, split_outside_brackets
from ..typos import nearest

_MOST_FINDINGS = 200  # Each finding takes a search of all known names.
# A bare comma or an "or" may be meant to separate two names. A comma with a space after it almost
# surely is, so the reader of the policy has refused that already.
_MAYBE_BETWEEN_NAMES = r",(?! )| or "

# How alike a word and a known name must be for a suggestion, from 0 to 1. Extensions and features
# share long prefixes, so for them only about two wrong letters are allowed, whatever the length.
_LEAST_LIKENESS_OF_VENDORS = 0.66
_MOST_WRONG_LETTERS = 2.2  # The fraction keeps a word with exactly two clear of the limit.
_LEAST_LENGTH = 14  # A shorter word counts as this long.


class _Vocabulary(NamedTuple):
    """The words that one fact can have."""

    noun: str  # what a message calls such a word
    known: Collection[str]
    form: str  # a regular expression that a word which is newer than this release would match


_EXTENSION_NAMES = _Vocabulary("extension", EXTENSIONS, r"cl(es)?_[a-z0-9]+_\w+")
_VOCABULARIES = {
    "extensions": _EXTENSION_NAMES,
    "platform_extensions": _EXTENSION_NAMES,
    "opencl_c_features": _Vocabulary("feature", FEATURES, r"__opencl_c_\w+"),
    "vendor": _Vocabulary("vendor", VENDORS, r"\w.*"),
}


class _Doubt(NamedTuple):
    """A finding without its position, so that it can be cached for a word that is repeated."""

    severity: Severity
    code: Code
    message: str
    help: str | None


def check_spelling(
    conditions: Iterable[Condition], own_vendors: Container[object]
) -> Iterator[Finding]:
    """Yield a warning or a note for each doubtful value in the conditions, up to a limit.

    ``own_vendors`` count as known. They are the vendors that a policy gives to devices under
    ``corrections``, or that the machines in a file for ``clpolicy test`` have.
    """
    return islice(_check_conditions(conditions, own_vendors), _MOST_FINDINGS)


def _check_conditions(
    conditions: Iterable[Condition], own_vendors: Container[object]
) -> Iterator[Finding]:
    for condition in conditions:
        for test in tests_in(condition):
            yield from _check_test(test, own_vendors)


def _check_test(test: FactTest, own_vendors: Container[object]) -> Iterator[Finding]:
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
        elif test.fact in _VOCABULARIES:
            for word in _words_in(text, test.fact):
                if word not in _VOCABULARIES[test.fact].known and word not in own_vendors:
                    doubt = _doubt_about(word, test.fact)
                    yield at.finding(doubt.severity, doubt.code, doubt.message, doubt.help)


def _words_in(text: str, fact: str) -> list[str]:
    """Return the words in one typed value. A vendor is one word, and may have spaces in it."""
    if fact == "vendor":
        return [read_word(FACTS["vendor"], text)]
    return split_tokens([text.lower()])


@lru_cache(maxsize=1024)
def _doubt_about(word: str, fact: str) -> _Doubt:
    """Judge an unknown word. It gets only a note if it could be real and is near no known word."""
    vocabulary = _VOCABULARIES[fact]
    message = f"{quote(word)} is not a known {vocabulary.noun}"

    meant = _probably_meant(word, fact)
    if not meant:
        if re.fullmatch(vocabulary.form, word):
            return _Doubt("note", "unknown-name", message, "fine if it is newer than this release")
        # The word is surely wrong, so even a distant suggestion helps.
        meant = nearest(word, vocabulary.known)

    help = f"did you mean {quote(meant)}?" if meant else None
    return _Doubt("warning", "misspelt", message, help)


def _probably_meant(word: str, fact: str) -> str | None:
    """Return the known word that an unknown word is very close to, or None if there is none.

    >>> _probably_meant("cl_khr_fp46", "extensions"), _probably_meant("fp64", "extensions")
    ('cl_khr_fp64', 'cl_khr_fp64')
    """
    known = _VOCABULARIES[fact].known
    if fact == "vendor":
        return nearest(word, known, cutoff=_LEAST_LIKENESS_OF_VENDORS)

    least_likeness = 1 - _MOST_WRONG_LETTERS / max(len(word), _LEAST_LENGTH)
    near = nearest(word, known, cutoff=least_likeness)
    if near:
        return None if _is_a_sibling(word, near) else near

    # The author may have left out the prefix. Of several such names the last in the alphabet is
    # offered, which puts `cl_khr_` before `cl_amd_` and `cl_ext_`.
    ending = "_" + word.lstrip("_")
    return max((name for name in known if name.endswith(ending)), default=None)


def _is_a_sibling(word: str, known: str) -> bool:
    """Return True if the word has another number on purpose, as ``fp8`` has beside ``fp16``.

    A slip of the fingers drops or swaps digits, so it brings in no digit that the known word lacks.
    """
    differs_only_in_numbers = re.sub("[0-9]+", "0", word) == re.sub("[0-9]+", "0", known)
    has_a_new_digit = not set(word) <= set(known)
    return differs_only_in_numbers and has_a_new_digit
