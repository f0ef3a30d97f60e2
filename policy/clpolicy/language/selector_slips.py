"""Find the slips in a selector: terms that look like a piece of a name, and were not meant as one.

A term that fits no other form is a piece of a name. So `!gpu:0-1` and `!cpu !nvidia` are valid
terms that name nothing, and would take nothing away. Each function here returns a message that
shows what to type, or None if the term may well be meant.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..facts.table import DEVICE_TYPES, FACTS
from ..facts.values import NEGATION
from ..facts.vendors import VENDORS
from ..text import QUOTATION_MARKS, normalised, quote, shorten
from ..typos import meant_by
from .selectors import Term
from .slips import slip_in

_KEYWORDS = ("all", *DEVICE_TYPES, *VENDORS)
_MOST_NUMBERS_SHOWN = 16
_LONGEST_TERM = 400  # Only so much is looked at, since the search below takes quadratic time.

# A model's number has three digits or more, as in `470/480`. Smaller ones count devices.
_MODEL_NUMBER = re.compile(r"[0-9]{3}")
_KEYWORD_WITH_NUMBERS = re.compile(rf"(!?)[^\w!]*({'|'.join(_KEYWORDS)})((?:[^a-z!]*[0-9])?)")


def stray_numbers(term: Term) -> str | None:
    """Refuse `-1` or `0.1`. By chance, most machines have a name that holds one."""
    text = normalised(term.text)
    has_words = re.search(r"[^\W0-9]", text) or text == "*"
    is_a_model = text.isdigit() or (text[:1].isdigit() and _MODEL_NUMBER.search(text))
    if has_words or is_a_model or ("*" in text and _MODEL_NUMBER.search(text)):
        return None
    return f"{quote(term.text)} is no selector"


def malformed(term: Term) -> str | None:
    """Refuse a term that is made of other terms, as `gpu0`, `gpu:0-1` and `cpu !nvidia` are."""
    text = normalised(term.text[:_LONGEST_TERM]).strip(QUOTATION_MARKS)
    start = "!" if term.removes else ""

    key, equals, value = text.partition("=")
    if equals and key.strip() in FACTS:
        return _retype(term, f"{start}{{{key.strip()}: {value.lstrip('= ')}}}")

    text = re.sub(r"\b(or|and)\b", ",", text).replace(" to ", "-")
    words = set(re.findall("[a-z]+", NEGATION.sub(" ", text)))
    if words and words <= set(_KEYWORDS) and not _MODEL_NUMBER.search(text):
        # A word such as `not` has no clear reach, so it goes for all that the term names.
        is_negated = term.removes or bool(NEGATION.search(text.replace("!", " ")))
        terms = []
        for mark, keyword, numbers in _KEYWORD_WITH_NUMBERS.findall(text):
            terms.append(("!" if is_negated else mark) + keyword + _as_numbers(numbers))
        return _retype(term, ",".join(terms)) + _as_one_condition(terms)

    if re.search("[!;]", text):
        pieces = re.split(r";|(?=!)", term.text.strip(QUOTATION_MARKS))
        pieces = [piece.strip() for piece in pieces if piece.strip("! ")]
        terms = [start + piece.lstrip(start) for piece in pieces]
        return _retype(term, ",".join(terms))

    keyword, colon, _ = text.partition(":")
    if colon and keyword.strip() in _KEYWORDS:
        return _retype(term, f"{start}{keyword.strip()}:0") + ", with a number after the colon"
    return None


def mistyped(term: Term) -> str | None:
    """Refuse a term that names no device, and is a mistyped keyword or a slip as a name."""
    if meant := meant_by(normalised(term.text), _KEYWORDS[1:]):
        return f"{quote(term.text)} names no device; did you mean {quote(meant)}?"
    if slip := slip_in(FACTS["name"], term.text):
        return f"{slip.message}; {slip.help}"
    return None


def plain_term_after_a_removal(terms: Sequence[Term]) -> str | None:
    """Refuse `!cpu,nvidia`, in which the `!` may or may not reach the second term."""
    first = next((index for index, term in enumerate(terms) if term.removes), len(terms))
    if all(term.removes for term in terms[first:]):
        return None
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


def _as_one_condition(terms: Sequence[str]) -> str:
    """Offer the other reading of `nvidia gpu`, in which both words describe one device."""
    words = [term.lstrip("!") for term in terms]
    vendors = [word for word in words if word in VENDORS]
    types = [word for word in words if word in DEVICE_TYPES]
    marks = {term[: -len(word)] for term, word in zip(terms, words, strict=True)}
    if (len(words), len(vendors), len(types), len(marks)) != (2, 1, 1, 1):
        return ""
    condition = f"{marks.pop()}{{vendor: {vendors[0]}, type: {types[0]}}}"
    return f", or for the devices that are both `{condition}`"
