"""Naming a device so that `layer.c` finds it again in another process."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..opencl.listing import DeviceHandle

_TEXTS = ("PLATFORM_NAME", "PLATFORM_VERSION", "NAME", "BOARD_NAME_AMD")


class Token(NamedTuple):
    """A device's fingerprint, and its number among the devices that have the same one."""

    fingerprint: int
    twin: int

    def __str__(self) -> str:
        return f"{self.fingerprint:016x}.{self.twin}"


def fingerprint_of(handle: DeviceHandle) -> int:
    """Return the FNV-1a hash of the device's names and UUID."""
    texts = "".join(handle.answers.get(query, "") for query in _TEXTS)
    value = 0xCBF29CE484222325
    for byte in texts.encode() + bytes.fromhex(handle.answers.get("UUID_KHR", "")):
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return value


def tokens_of(handles: Iterable[DeviceHandle]) -> list[Token]:
    """Return the token of each device of a list from which no layer has hidden any."""
    seen, tokens = Counter[int](), []
    for fingerprint in map(fingerprint_of, handles):
        tokens.append(Token(fingerprint, seen[fingerprint]))
        seen[fingerprint] += 1
    return tokens


def with_twins_in_order(tokens: Sequence[Token]) -> list[Token]:
    """Put twins in the driver's order, which lets `recognized` tell them apart."""
    twins = _twins(tokens)
    return [twins[token.fingerprint].pop(0) for token in tokens]


def recognized(handles: Sequence[DeviceHandle], visible: Sequence[Token]) -> list[Token | None]:
    """Return each device's token among the visible ones, whether or not the layer was loaded."""
    listed = tokens_of(handles)
    wanted, present = _twins(visible), _twins(listed)

    def outer(token: Token) -> Token | None:
        twins = wanted[token.fingerprint]
        if len(twins) == len(present[token.fingerprint]):  # so any other twins are hidden
            return twins[token.twin]
        return token if token in twins else None

    return list(map(outer, listed))


def _twins(tokens: Iterable[Token]) -> defaultdict[int, list[Token]]:
    twins = defaultdict[int, list[Token]](list)
    for token in sorted(tokens):
        twins[token.fingerprint].append(token)
    return twins
