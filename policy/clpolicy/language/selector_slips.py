"""Find the slips in a selector: terms that look like a piece of a name, and were not meant as one.

A *selector* names devices by a list of *terms*, and a term after ``!`` takes devices away. A term
is often a *keyword*, which is ``all``, a type of device or a vendor, and a number may follow it, as
in ``gpu:0``. A term that fits no other form is a piece of a device's name.

So ``!gpu:0-1`` and ``!cpu !nvidia`` are valid terms that name nothing. They would take nothing
away, and the program would run on a device that its user meant to keep free. `selection` therefore
asks this module about such terms. Each public function returns the message that refuses a term, or
None if the term may well be meant. Where it can, the message shows what to type:

    >>> from clpolicy.language.selectors import Word
    >>> malformed(Term(Word("gpu:0-1"), "gpu:0-1", removes=True))
    '`!gpu:0-1` is no way to name a device; write `!gpu:0,1`'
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
_LONGEST_SELECTOR_SHOWN = 200  # in characters
# Only this many characters of a term are looked at, since the search for keywords with numbers
# takes quadratic time.
_LONGEST_TERM = 400

# A card's model has three digits or more, as in `470/480`. Smaller numbers count devices.
_MODEL_NUMBER = r"[0-9]{3}"
# A keyword, and all that follows it up to the last digit before the next word or `!`.
_KEYWORD_WITH_NUMBERS = rf"(?P<keyword>{'|'.join(_KEYWORDS)})(?P<numbers>(?:[^a-z!]*[0-9])?)"
# One number, or a range such as `0-2` or `0..2`.
_NUMBER_OR_RANGE = r"([0-9]+)(?: ?(?:-|\.\.) ?([0-9]+))?"
# In a selector, people also negate with a sign before a word, as in `gpu -nvidia`.
_NEGATION = rf"{NEGATION}|(?<![\w:])[-~^] ?(?=[a-z])"


def stray_numbers(term: Term) -> str | None:
    """Refuse a term such as ``-1`` or ``0.1``, which has no letter and is no model's number.

    By chance, most machines have a device whose name holds such a text. The term would then choose
    that device.
    """
    text = normalised(term.text)
    has_a_letter = re.search(r"[^\W0-9]", text)
    if has_a_letter or text == "*" or text.isdigit():
        return None

    # `470/480` and `*4060` are pieces of names.
    if re.search(_MODEL_NUMBER, text) and (text[:1].isdigit() or "*" in text):
        return None
    return f"{quote(term.text)} is no way to name a device"


def malformed(term: Term) -> str | None:
    """Refuse a term that is made of other terms, as ``gpu0`` and ``cpu !nvidia`` are."""
    text = normalised(term.text[:_LONGEST_TERM]).strip(QUOTATION_MARKS)
    return (
        _test_with_an_equals_sign(term, text)
        or _loose_keywords(term, text)
        or _list_without_commas(term, text)
        or _keyword_with_no_number(term, text)
    )


# Each of the next four functions looks for one kind of malformed term. ``text`` is the term's text
# in lower case and without quotes.


def _test_with_an_equals_sign(term: Term, text: str) -> str | None:
    """Refuse ``vendor=amd`` or ``vendor!=amd``, which were meant as conditions."""
    test = re.fullmatch(r"(?P<fact>\w+) ?(?P<negation>!?)=+ ?(?P<value>.*)", text)
    if not test or test["fact"] not in FACTS:
        return None

    # A `!` before the term and a `!=` inside it cancel each other out.
    removes = term.removes != bool(test["negation"])
    condition = f"{{{test['fact']}: {test['value']}}}"
    return _retype(term, _mark(removes) + condition)


def _loose_keywords(term: Term, text: str) -> str | None:
    """Refuse a text of only keywords and numbers, such as ``gpu 0-1`` or ``nvidia gpu``."""
    terms = _terms_meant_by(text, term.removes)
    if not terms:
        return None

    as_a_list = ",".join(terms)
    condition = _as_one_condition(text)
    if not condition:
        return _retype(term, as_a_list)
    message = _retype(term, _mark(term.removes) + condition)
    return f"{message}, or for the devices of either kind `{as_a_list}`"


def _list_without_commas(term: Term, text: str) -> str | None:
    """Refuse ``iris;rtx`` or ``gpu !iris``, in which no comma separates the terms."""
    if not re.search("[!;]", text):
        return None

    # The advice keeps the case in which names were typed, so it starts from the term's own text.
    # NFKC turns the wide marks of East Asian keyboards into plain ones.
    typed = unicodedata.normalize("NFKC", term.text).strip(QUOTATION_MARKS)
    terms = []
    for piece in re.split(r";|(?=!)", typed):
        if not piece.strip("! "):
            continue
        piece = piece.strip()
        if term.removes:
            piece = "!" + piece.lstrip("!")
        terms.append(piece)
    return _retype(term, ",".join(terms))


def _keyword_with_no_number(term: Term, text: str) -> str | None:
    """Refuse ``gpu:rtx`` or ``gpu>0``, in which something other than a number follows a keyword."""
    found = re.fullmatch(r"(?P<keyword>[a-z]+) ?(?::|[<>]=?) ?.*", text)
    if not found or found["keyword"] not in _KEYWORDS:
        return None

    keyword = found["keyword"]
    return (
        f"{quote(term.as_typed)} is no way to name a device; only the numbers of devices "
        f"follow `{keyword}`, as in `{_mark(term.removes)}{keyword}:0`, and a name stands alone"
    )


def _terms_meant_by(text: str, removes: bool) -> list[str]:
    """Return the terms that a text of keywords and numbers was meant as.

    The list is empty if the text holds other words too, or if its numbers are unclear. ``removes``
    says that the whole text stands after a ``!``.

    >>> _terms_meant_by("gpu 0 to 2 but not amd or intel", removes=False)
    ['gpu:0,1,2', '!amd', '!intel']
    """
    text = re.sub(r"\b(or|and)\b", ",", text).replace(" to ", "-")
    words = set(re.findall("[a-z]+", re.sub(_NEGATION, " ", text)))
    has_unclear_numbers = re.search("[<>]=? ?[0-9]|: ?-", text)  # as in `gpu>0` and `gpu:-1`
    if not words <= set(_KEYWORDS) or re.search(_MODEL_NUMBER, text) or has_unclear_numbers:
        return []

    # A negation reaches to the end of the text.
    negation = re.search(_NEGATION, text)
    terms = []
    for found in re.finditer(_KEYWORD_WITH_NUMBERS, text):
        is_negated = negation is not None and negation.end() <= found.start()
        mark = _mark(removes or is_negated)
        terms.append(mark + found["keyword"] + _as_numbers(found["numbers"]))
    return terms


def mistyped(term: Term) -> str | None:
    """Refuse a term that names no device, if it is a mistyped keyword or cannot be meant as a name.

    `slip_in` judges the term as a name, just as it judges a test of ``name`` in a policy.
    """
    meant = meant_by(normalised(term.text), (*DEVICE_TYPES, *VENDORS))
    if meant:
        return f"{quote(term.text)} names no device; did you mean {quote(meant)}?"

    slip = slip_in(FACTS["name"], term.text)
    if slip:
        # `slip.line` is the YAML that was meant, as in `vendor: amd`. In braces, it is a selector.
        selector = f"`{_mark(term.removes)}{{{slip.line}}}`"
        return f"{slip.message}; {slip.advice.format(selector)}"
    return None


def plain_term_after_a_removal(terms: Sequence[Term]) -> str | None:
    """Refuse ``!cpu,nvidia``, in which the ``!`` may or may not reach the second term."""
    # Work out the reading in which the first `!` reaches every later term.
    taking_away = []
    doubtful_terms = []
    is_after_a_removal = False
    for term in terms:
        if term.removes:
            is_after_a_removal = True
        elif is_after_a_removal:
            doubtful_terms.append(term)
        taking_away.append(term._replace(removes=is_after_a_removal))

    if not doubtful_terms:
        return None
    if any(isinstance(term.form, Digit) for term in terms):
        return None  # A bare number is refused in either reading, with a message of its own.

    # The other reading is written with its plain terms first.
    keeping = sorted(terms, key=lambda term: term.removes)
    return (
        f"{quote(doubtful_terms[0].text)} follows a `!` term, which can be read in two ways; "
        f"write {_quoted_list(taking_away)} to take it away too, "
        f"or {_quoted_list(keeping)} to use it"
    )


def _mark(removes: bool) -> str:
    """Return what stands before a term: ``!`` if the term takes devices away."""
    return "!" if removes else ""


def _quoted_list(terms: Sequence[Term]) -> str:
    return quote(",".join(term.as_typed for term in terms))


def _retype(term: Term, selector: str) -> str:
    """Return the message that refuses ``term``, and advises ``selector`` in its place."""
    advice = shorten(selector, _LONGEST_SELECTOR_SHOWN)
    return f"{quote(term.as_typed)} is no way to name a device; write `{advice}`"


def _as_numbers(text: str) -> str:
    """Return the numbers in a text as they follow a keyword, or an empty text if there are none.

    >>> _as_numbers("0-2"), _as_numbers("[0 3]")
    (':0,1,2', ':0,3')
    """
    numbers: list[int] = []
    for start, end in re.findall(_NUMBER_OR_RANGE, text):
        lowest, highest = sorted((int(start), int(end or start)))
        numbers += range(lowest, highest + 1)

    if not numbers:
        return ""
    return ":" + ",".join(map(str, numbers[:_MOST_NUMBERS_SHOWN]))


def _as_one_condition(text: str) -> str | None:
    """Return the likelier reading of ``nvidia gpu``, in which both words describe one device.

    Returns None unless the text is exactly one vendor and one type.
    """
    words = text.split()
    vendors = [word for word in words if word in VENDORS]
    types = [word for word in words if word in DEVICE_TYPES]
    if len(words) == 2 and len(vendors) == 1 and len(types) == 1:
        return f"{{vendor: {vendors[0]}, type: {types[0]}}}"
    return None
