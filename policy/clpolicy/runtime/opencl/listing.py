"""Listing a loader's platforms and devices. A process and its children do it alike.

A device's answers are worded as `clinfo --raw` words them, so that one reader makes facts of both.
"""

from __future__ import annotations

import struct
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from ...facts.queries import Encoding, Query
from ..system.icd import loaded_library
from .capi import Api, DriverError, library_of_platform, platforms_of_driver
from .devices import Device, Platform, fingerprint_of
from .faults import FaultKind, Progress, Stage

# pyopencl itself reads these, and raises if it cannot.
_ESSENTIAL = ("PLATFORM_NAME", "PLATFORM_VERSION", "NAME", "TYPE")
_IN_A_KEY = (
    *("PLATFORM_NAME", "PLATFORM_VERSION", "NAME", "DRIVER_VERSION"),
    *("UUID_KHR", "PCI_BUS_INFO_KHR", "TOPOLOGY_AMD", "PCI_DOMAIN_ID_NV", "PCI_BUS_ID_NV"),
)


class Lister:
    """Lists platforms, and leaves out the devices that cannot answer."""

    def __init__(
        self, api: Api, queries: Sequence[Query], drivers: Iterable[str], progress: Progress
    ) -> None:
        self._api, self._progress = api, progress
        self._platform_queries = [query for query in queries if query.is_of_platform]
        self._device_queries = [query for query in queries if not query.is_of_platform]
        self._platforms_of = {driver: _platforms_of(driver) for driver in drivers}
        self._seen = Counter[int | str]()

    def list_all(self, platforms: Sequence[int]) -> list[Platform]:
        distinct = {platform: self.list_one(platform) for platform in dict.fromkeys(platforms)}
        return [distinct[platform] for platform in platforms]

    def list_one(self, platform: int, more: Sequence[int] = ()) -> Platform:
        """List one platform. `more` are devices that it does not list itself: sub-devices."""
        drivers = tuple(name for name, own in self._platforms_of.items() if platform in own)
        common: dict[str, str] = {}
        devices, library = [], ""
        try:
            self._progress.enter(Stage.QUERYING)
            common = _ask(self._api, "clGetPlatformInfo", platform, self._platform_queries)
            if "cl_khr_icd" in common.get("PLATFORM_EXTENSIONS", ""):
                library = library_of_platform(platform) or ""
            self._progress.enter(Stage.LISTING)
            handles = dict.fromkeys([*self._api.devices(platform), *more])
        except DriverError as error:
            self._progress.fail(FaultKind.ERROR, error)
            handles = {}
        for position, handle in enumerate(handles):
            try:
                self._progress.enter(Stage.QUERYING)
                answers = common | _ask(self._api, "clGetDeviceInfo", handle, self._device_queries)
            except DriverError as error:
                self._progress.fail(FaultKind.ERROR, error)
                continue
            fingerprint = fingerprint_of(answers)
            key = "|".join([library, *(answers.get(query, "") for query in _IN_A_KEY)])
            device = Device(
                fingerprint,
                self._count(fingerprint),
                key=f"{key}|{self._count(key)}",
                answers=answers,
                drivers=drivers,
                position=position,
                platform_handle=platform,
                handle=handle,
            )
            devices.append(device)
        return Platform(platform, common.get("PLATFORM_NAME", ""), library, drivers, tuple(devices))

    def _count(self, name: int | str) -> int:
        """Return how many devices before this one had the same fingerprint or key."""
        self._seen[name] += 1
        return self._seen[name] - 1


def _platforms_of(driver: str) -> list[int]:
    if library := loaded_library(driver):
        with suppress(DriverError, AttributeError):
            return platforms_of_driver(library)
    return []


def _ask(api: Api, function: str, handle: int, queries: Iterable[Query]) -> dict[str, str]:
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
