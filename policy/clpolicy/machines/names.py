"""Look a device's name up in a table of regular expressions.

The tables of chips are written for names in the form that `plain_name` gives. These two functions
stand apart from ``chips`` because ``intel`` needs them too, and ``chips`` imports ``intel``.
"""

from __future__ import annotations

import re
from typing import TypeVar

from ..text import normalised

T = TypeVar("T")

# A name comes from a file that anyone may have written, and is searched with many patterns.
_LONGEST_NAME = 300


def first_match(table: dict[str, T], text: str) -> T | None:
    """Return the value of the first pattern that is found in ``text``, or None if none is.

    >>> first_match({"raven2": "gfx909", "raven": "gfx902"}, "amd raven2 (drm 3.40)")
    'gfx909'
    """
    for pattern, value in table.items():
        if re.search(pattern, text):
            return value
    return None


def plain_name(name: str | None) -> str:
    """Return a name in lower case, without trade marks or odd spaces. None gives an empty text.

    Vulkan on Direct3D wraps the card's own name. The start of that wrapping is removed, so that
    patterns which are anchored to the start still match.

    >>> plain_name("Intel(R) Arc(TM) A770")
    'intel arc a770'
    >>> plain_name("Microsoft Direct3D12 (NVIDIA T400)")
    'nvidia t400)'
    """
    text = normalised((name or "")[:_LONGEST_NAME])
    return text.removeprefix("microsoft direct3d12 (")
