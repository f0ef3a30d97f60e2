"""Find the slips in a selector: terms that look like a piece of a name, and were not meant as one.

A term that fits no other form is a piece of a name. So `!gpu:0-1` and `!cpu !nvidia` are valid
terms that name nothing, and would take nothing away. Each public function here returns a message
that shows what to type, or None if the term may well be meant.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

from ..facts.table import DEVICE_TYPES, FACTS
from ..facts.values import NEGATION
from ..facts.vendors import VENDORS
from ..text import QUOTATION_MARKS, normalised, quote, shorten
from ..typos import meant_by
from .selectors import Digit, Term
from .slips import slip_in

_KEYWORDS = ("all", *DEVICE_TYPES, *VENDORS)
_MOST_NUMBERS_SHOWN = 16
_LONGEST_TERM = 400  # Only so much is looked at, since the search below takes quadratic time.

# A model's number has three digits or more, as in `470/480`. Smaller ones count devices.
_MODEL_NUMBER = r"[0-9]{3}"
_KEYWORD_WITH_NUMBERS = rf"({'|'.join(_KEYWORDS)})((?:[^a-z!]*[0-9])?)"
# In a selector, people also negate with a sign before a word, as in `gpu -nvidia`.
_NEGATION = rf"{NEGATION}|(?<![\w:])[-~^] ?(?=[a-z])"


def stray_numbers(term: Term) -> str | None:
    """Refuse `-1` or `0.1`. By chance, most machines have a name that holds one."""
    text = normalised(term.text)
    has_words = re.search(r"[^\W0-9]", text) or text == "*"
    is_a_model = text.isdigit() or (text[:1].isdigit() and re.search(_MODEL_NUMBER, text))
    if has_words or is_a_model or ("*" in text and re.search(_MODEL_NUMBER, text)):
        return None
    return f"{quote(term.text)} is no selector"


def malformed(term: Term) -> str | None:
    """Refuse a term that is made of other terms, as `gpu0`, `gpu:0-1` and `cpu !nvidia` are."""
    text = normalised(term.text[:_LONGEST_TERM]).strip(QUOTATION_MARKS)
    start = "!" if term.removes else ""

    test = re.fullmatch(r"(\w+) ?(!?)=+ ?(.*)", text)
    if test and test[1] in FACTS:
        mark = "!" if term.removes != bool(test[2]) else ""
        return _retype(term, f"{mark}{{{test[1]}: {test[3]}}}")

    if terms := _keywords_in(text, term.removes):
        as_a_list = ",".join(terms)
        if condition := _as_one_condition(text):
            as_both = _retype(term, start + condition)
            return f"{as_both}, or for the devices of either kind `{as_a_list}`"
        return _retype(term, as_a_list)

    if re.search("[!;]", text):
        typed = unicodedata.normalize("NFKC", term.text).strip(QUOTATION_MARKS)
        pieces = [piece.strip() for piece in re.split(r";|(?=!)", typed) if piece.strip("! ")]
        return _retype(term, ",".join(start + piece.lstrip(start) for piece in pieces))

    numbered = re.fullmatch(r"([a-z]+) ?(?::|[<>]=?) ?(.*)", text)
    if numbered and numbered[1] in _KEYWORDS:
        return (
            f"{quote(term.as_typed)} is no selector; only the numbers of devices follow "
            f"`{numbered[1]}`, as in `{start}{numbered[1]}:0`, and a name stands alone"
        )
    return None


def _keywords_in(text: str, removes: bool) -> list[str]:
    """Return the terms meant by a text such as `gpu 0-1`, or none if it holds other words too."""
    text = re.sub(r"\b(or|and)\b", ",", text).replace(" to ", "-")
    words = set(re.findall("[a-z]+", re.sub(_NEGATION, " ", text)))
    has_unclear_numbers = re.search("[<>]=? ?[0-9]|: ?-", text)  # as in `gpu>0` and `gpu:-1`
    if not words <= set(_KEYWORDS) or re.search(_MODEL_NUMBER, text) or has_unclear_numbers:
        return []

    # A negation reaches to the end, as in `gpu but not amd or intel`.
    negation = re.search(_NEGATION, text)
    terms = []
    for found in re.finditer(_KEYWORD_WITH_NUMBERS, text):
        is_negated = removes or (negation and negation.end() <= found.start())
        terms.append(f"{'!' if is_negated else ''}{found[1]}{_as_numbers(found[2])}")
    return terms


def mistyped(term: Term) -> str | None:
    """Refuse a term that names no device, and is a mistyped keyword or a slip as a name."""
    if meant := meant_by(normalised(term.text), (*DEVICE_TYPES, *VENDORS)):
        return f"{quote(term.text)} names no device; did you mean {quote(meant)}?"
    if slip := slip_in(FACTS["name"], term.text):
        selector = f"`{'!' if term.removes else ''}{{{slip.line}}}`"
        return f"{slip.message}; {slip.advice.format(selector)}"
    return None


def plain_term_after_a_removal(terms: Sequence[Term]) -> str | None:
    """Refuse `!cpu,nvidia`, in which the `!` may or may not reach the second term."""
    first = next((index for index, term in enumerate(terms) if term.removes), len(terms))
    if all(term.removes for term in terms[first:]):
        return None
    if any(isinstance(term.form, Digit) for term in terms):
        return None  # A bare number is refused in either reading.
    all_removed = [*terms[:first], *(term._replace(removes=True) for term in terms[first:])]
    plain_first = sorted(terms, key=lambda term: term.removes)
    taking_away, keeping = (
        quote(",".join(term.as_typed for term in reading)) for reading in (all_removed, plain_first)
    )
    stray = quote(next(term.text for term in terms[first:] if not term.removes))
    return (
        f"{stray} follows a `!` term, which can be read in two ways; "
        f"write {taking_away} to take it away too, or {keeping} to use it"
    )


def _retype(term: Term, selector: str) -> str:
    return f"{quote(term.as_typed)} is no selector; write `{shorten(selector, 200)}`"


def _as_numbers(text: str) -> str:
    """Return `:0,1,2` for `0-2`, `[0 1 2]` and the like, or nothing for a text with no number."""
    numbers: list[int] = []
    for low, high in re.findall(r"([0-9]+)(?: ?(?:-|\.\.) ?([0-9]+))?", text):
        first, last = sorted((int(low), int(high or low)))
        numbers += range(first, last + 1)
    return ":" + ",".join(map(str, numbers[:_MOST_NUMBERS_SHOWN])) if numbers else ""


def _as_one_condition(text: str) -> str | None:
    """Return the likelier reading of `nvidia gpu`, in which both words describe one device."""
    words = text.split()
    vendors = [word for word in words if word in VENDORS]
    types = [word for word in words if word in DEVICE_TYPES]
    if (len(words), len(vendors), len(types)) != (2, 1, 1):
        return None
    return f"{{vendor: {vendors[0]}, type: {types[0]}}}"
