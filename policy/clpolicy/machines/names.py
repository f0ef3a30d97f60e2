"""Looking a device's name up in a table of patterns."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TypeVar

from ..text import as_seen

T = TypeVar("T")


def first_match(table: dict[str, T], text: str) -> T | None:
    return next((value for pattern, value in table.items() if re.search(pattern, text)), None)


@lru_cache(maxsize=1024)
def plain_name(name: str | None) -> str:
    """Return the name in lower case, without trade marks or the wrapping of Vulkan on Direct3D."""
    folded = as_seen((name or "")[:300]).lower().removeprefix("microsoft direct3d12 (")
    return " ".join(re.sub(r"\((r|tm)\)", " ", folded).split())
