"""Selectors: the short way to name devices in a variable, a pin or a switch."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from ..documents.files import POLICY_LIMITS
from ..documents.findings import InvalidPolicyError
from ..facts.table import DEVICE_TYPES, Facts
from ..facts.values import BadValueError, read_identity
from ..facts.vendors import VENDORS
from ..text import quote
from .condition_reader import CONDITION_KEYS, read_condition
from .conditions import Condition, TextTest, is_one_of
from .patterns import text_pattern


def read_selector(selector: str, origin: str, devices: Sequence[Facts]) -> Condition:
    """`origin` says in a message where the selector came from."""
    text = selector.strip()
    word = text.lower()
    if text.startswith("{"):
        return _read_flow(text, origin)
    if ":" in text and word.partition(":")[0].rstrip() in CONDITION_KEYS:
        # In a shell, `type:gpu` is easier to type than YAML's `type: gpu`.
        spaced = re.sub(rf"(^|,)(\s*(?:{'|'.join(CONDITION_KEYS)}):)(?=\S)", r"\1\2 ", text)
        return _read_flow(f"{{{spaced}}}", origin)
    if word in DEVICE_TYPES:
        return is_one_of("type", word)
    if word in VENDORS or any(device.vendor == word for device in devices):
        return is_one_of("vendor", word)
    if any(device.id == word for device in devices):
        return is_one_of("id", word)
    for fact in ("pci", "uuid"):
        with suppress(BadValueError):
            return is_one_of(fact, read_identity(fact, text))
    return TextTest("name", (text_pattern(text),), quote(text))


@lru_cache(maxsize=256)
def _read_flow(text: str, origin: str) -> Condition:
    from ..documents.parser import parse  # PyYAML is slow to import

    root, findings = parse(text.encode(errors="replace").decode(), origin, POLICY_LIMITS)
    if root is not None:
        condition = read_condition(root, findings)
        if not findings:
            return condition
    raise InvalidPolicyError(replace(finding, line=0, column=0) for finding in findings)
