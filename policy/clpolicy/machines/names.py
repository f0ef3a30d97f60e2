"""Looking a device's name up in a table of patterns."""

from __future__ import annotations

import re
from typing import TypeVar

from ..text import normalised

T = TypeVar("T")


def first_match(table: dict[str, T], text: str) -> T | None:
    return next((value for pattern, value in table.items() if re.search(pattern, text)), None)


def plain_name(name: str | None) -> str:
    """Return the name normalised, and without the wrapping of Vulkan on Direct3D."""
    return normalised((name or "")[:300]).removeprefix("microsoft direct3d12 (")
