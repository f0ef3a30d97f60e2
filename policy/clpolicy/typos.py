"""Tell what someone meant by a name that does not exist.

The readers of policies, selectors and variables ask this, and so does lint. There are two
questions, and they have different stakes:

* `meant_by` *decides* whether a name is one typing mistake from a known one. Callers refuse such a
  vendor, extension or variable, so a wrong "yes" stops a good program.
* `did_you_mean` only *suggests* a name, in a message about something that is wrong anyway.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from .text import quote

# Comparing takes longer as names grow, and nobody types a name that is longer than this.
_LONGEST_NAME = 100
# A word this short is a label that tells related names apart, as in `tile_x` and `tile_y`.
_LONGEST_LABEL = 2

# Each of these is a real word of the field, so none is a mistake for another.
_LOOKALIKES = frozenset(
    {"cpu", "gpu", "apu", "npu", "tpu", "igpu", "dgpu", "egpu"}
    | {"gl", "egl", "spir", "spirv", "fft", "ifft", "arc", "arm", "altra", "altera"}
)

# These three tables tell `did_you_mean` that two similar names have opposite meanings. The pairs
# in `_OPPOSITES` are the starts of words.
_NEGATING_WORDS = frozenset(
    {"!", "no", "not", "non", "never", "without", "except", "exclude", "other", "different"}
)
_NEGATING_PREFIXES = ("un", "non", "not", "no", "dis", "in")
_OPPOSITES = (
    ("big", "little"),
    ("exclu", "inclu"),
    ("fail", "pass"),
    ("free", "used"),
    ("full", "embedded"),
    ("in", "out"),
    ("max", "min"),
)


def is_typing_mistake(typed: str, name: str) -> bool:
    """Return True if one typing mistake turns ``name`` into ``typed``.

    A mistake adds, drops or replaces one character, swaps two neighbours, or changes the case.

    >>> is_typing_mistake("nvidea", "nvidia")
    True

    People number and label related names on purpose, so these are no mistakes:

    >>> is_typing_mistake("job2", "job1"), is_typing_mistake("tile_y", "tile_x")
    (False, False)
    """
    if typed == name or abs(len(typed) - len(name)) > 1 or len(name) > _LONGEST_NAME:
        return False
    typed = typed.lower()
    name = name.lower()

    # Cut away the start and the end that the two share. What is left is the change.
    start = _shared_start(typed, name)
    shared_end = _shared_start(typed[start:][::-1], name[start:][::-1])
    new = typed[start : len(typed) - shared_end]
    old = name[start : len(name) - shared_end]

    if len(new) == 2 and new == old[::-1]:
        return True  # Two neighbours are swapped.
    if len(new) > 1 or len(old) > 1:
        return False
    if (new + old).isdigit():
        return False  # The names are numbered.
    if not (new + old).isalnum():
        return True  # Only the case or a separator differs.

    # One letter differs. That is a mistake, unless the words that hold it are both meant as words.
    words = {_word_around(typed, start), _word_around(name, start)}
    are_labels = all(len(word) <= _LONGEST_LABEL for word in words)
    return not (are_labels or words <= _LOOKALIKES)


def meant_by(typed: str, known: Collection[str]) -> str | None:
    """Return the known name that ``typed`` is one typing mistake from.

    Returns None if there is no such name, or if ``typed`` is itself known. Of several such names,
    it returns the first in alphabetical order.
    """
    if typed in known:
        return None
    near_names = [name for name in known if is_typing_mistake(typed, name)]
    return min(near_names, default=None)


def nearest(typed: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the known name that looks most like ``typed``, whatever their case.

    Likeness is difflib's ratio, which runs from 0 to 1. Returns None if no name reaches ``cutoff``.
    """
    import difflib  # Only mistakes need it, and start-up time counts.

    by_lower_case = {name.lower(): name for name in known}
    wanted = typed[:_LONGEST_NAME].lower()
    matches = difflib.get_close_matches(wanted, by_lower_case, n=1, cutoff=cutoff)
    if not matches:
        return None
    return by_lower_case[matches[0]]


def did_you_mean(typed: str, known: Iterable[str]) -> str | None:
    """Return a question that offers the nearest known name, or None if there is none to offer.

    Opposites look alike, and a user who took one would get the reverse of what they asked for:

    >>> did_you_mean("availabel", ["available"])
    'did you mean `available`?'
    >>> did_you_mean("unavailable", ["available"]) is None
    True
    """
    name = nearest(typed, known)
    if name is None or _are_opposites(typed.lower(), name.lower()):
        return None
    return f"did you mean {quote(name)}?"


def _shared_start(first: str, second: str) -> int:
    """Return how many characters the two texts have in common at their start."""
    for index, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return index
    return min(len(first), len(second))


def _word_around(name: str, position: int) -> str:
    """Return the run of letters and digits that touches this position."""
    before = re.split("[^a-z0-9]", name[:position])[-1]
    after = re.split("[^a-z0-9]", name[position:])[0]
    return before + after


def _are_opposites(first: str, second: str) -> bool:
    """Return True if either of two names in lower case reverses the meaning of the other."""
    first_words = set(re.findall("[a-z]+|!", first))
    second_words = set(re.findall("[a-z]+|!", second))
    return _negates(first_words, second_words) or _negates(second_words, first_words)


def _negates(words: set[str], others: set[str]) -> bool:
    """Return True if one of ``words`` that ``others`` lack turns their meaning round."""
    for word in words - others:
        if word in _NEGATING_WORDS:
            return True
        for other in others - words:
            if _is_opposite_word(word, other):
                return True
    return False


def _is_opposite_word(word: str, other: str) -> bool:
    """Return True for pairs such as "unavailable" and "available", or "maximum" and "minimum"."""
    for prefix in _NEGATING_PREFIXES:
        if word == prefix + other:
            return True
    for start, opposite_start in _OPPOSITES:
        if word.startswith(start) and other.startswith(opposite_start):
            return True
    return False
