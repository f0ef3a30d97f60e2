"""Asking a driver one query after another. Answers are worded as `clinfo --raw` words them."""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress

from ...facts.queries import Encoding, Query
from .capi import Api, DriverError

# pyopencl itself reads these, and raises if it cannot.
_ESSENTIAL = ("PLATFORM_NAME", "PLATFORM_VERSION", "NAME", "TYPE")


def ask(api: Api, function: str, handle: int, queries: Iterable[Query]) -> dict[str, str]:
    """Return the answers that the platform or device gives. Raises if an essential one fails."""
    answers: dict[str, str] = {}
    # The version and the extensions come first, since they tell which other queries are safe.
    for query in sorted(queries, key=lambda query: bool(query.since or query.extension)):
        if query.name in _ESSENTIAL:
            answers[query.name] = _essential(query, api.info(function, query.code, handle))
        elif _is_advertised(query, answers):
            with suppress(DriverError, struct.error):
                raw = api.info(function, query.code, handle)
                answers[query.name] = _DECODERS[query.encoding](raw)
    return answers


def _essential(query: Query, raw: bytes) -> str:
    answer = _DECODERS[query.encoding](raw)
    if query.encoding is Encoding.TEXT and answer.encode() != raw.partition(b"\0")[0]:
        raise DriverError(f"its {query.name.lower().replace('_', ' ')} is not UTF-8")
    return answer


def _is_advertised(query: Query, answers: dict[str, str]) -> bool:
    if query.since and answers.get("VERSION", "").removeprefix("OpenCL ") >= query.since:
        return True
    if query.extension:
        return query.extension in answers.get("EXTENSIONS", "").split()
    return not query.since


def _text(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="replace")


def _integer(raw: bytes) -> int:
    return int.from_bytes(raw[:8], sys.byteorder)


def _types(raw: bytes) -> str:
    bits = {"CPU": 2, "GPU": 4, "ACCELERATOR": 8, "CUSTOM": 16}
    return " ".join(name for name, bit in bits.items() if _integer(raw) & bit)


def _names_with_versions(raw: bytes) -> str:
    pairs = struct.iter_unpack("=I64s", raw)
    return " ".join(f"{_text(name)}:{version:#x}" for version, name in pairs)


def _amd_address(raw: bytes) -> str:
    kind, *address = struct.unpack("=I17x3B", raw)
    return "{:02x}:{:02x}.{:x}".format(*address) if kind == 1 else ""


_CACHE_TYPES = {0: "NONE", 1: "READ_ONLY", 2: "READ_WRITE"}
_DECODERS: dict[Encoding, Callable[[bytes], str]] = {
    Encoding.TEXT: _text,
    Encoding.NUMBER: lambda raw: str(_integer(raw)),
    Encoding.FLAG: lambda raw: "1" if _integer(raw) else "0",
    Encoding.FIRST_BIT: lambda raw: str(_integer(raw) & 1),
    Encoding.NUMBERS: lambda raw: " ".join(str(n) for (n,) in struct.iter_unpack("N", raw)),
    Encoding.BYTES: bytes.hex,
    Encoding.DEVICE_TYPE: _types,
    Encoding.CACHE_TYPE: lambda raw: _CACHE_TYPES.get(_integer(raw), ""),
    Encoding.NAMES_WITH_VERSIONS: _names_with_versions,
    Encoding.KHR_ADDRESS: lambda raw: "{:04x}:{:02x}:{:02x}.{:x}".format(
        *struct.unpack("=4I", raw)
    ),
    Encoding.AMD_ADDRESS: _amd_address,
}
