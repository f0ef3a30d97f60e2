"""List a loader's platforms and devices, and ask each of them OpenCL's queries.

The program's own process and the child processes that try the drivers both list with this module,
so that they give a device the same *key*: the text that names it in every process. A device's
*fingerprint* is a hash of its names and its UUID, which C code can compute too. Devices with the
same fingerprint are *twins*, and are numbered in the order of the listing.

A *query* is one parameter of `clGetPlatformInfo` or `clGetDeviceInfo`, such as ``NAME``. The
queries are defined in `facts/queries.py`. A driver answers with bytes, which this module turns into
text as `clinfo --raw` words it. So one reader, `machines/answers.py`, can make facts both of a live
device and of clinfo's output.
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
from .faults import FaultKind, Stage, StageTracker

# pyopencl reads these answers itself, and raises if it cannot. So a platform or a device that does
# not give them is of no use.
_ESSENTIAL_QUERIES = ("PLATFORM_NAME", "PLATFORM_VERSION", "NAME", "TYPE")

# A device's key holds these answers. They tell which driver shows the device, and which card it is.
_QUERIES_IN_A_KEY = (
    "PLATFORM_NAME", "PLATFORM_VERSION", "NAME", "DRIVER_VERSION",
    "UUID_KHR", "PCI_BUS_INFO_KHR", "TOPOLOGY_AMD", "PCI_DOMAIN_ID_NV", "PCI_BUS_ID_NV",
)  # fmt: skip

# These are OpenCL's constants.
_DEVICE_TYPE_BITS = {"CPU": 2, "GPU": 4, "ACCELERATOR": 8, "CUSTOM": 16}
_CACHE_TYPES = {0: "NONE", 1: "READ_ONLY", 2: "READ_WRITE"}
_TOPOLOGY_TYPE_PCIE_AMD = 1


class PlatformReader:
    """Makes the records of one listing. It numbers identical devices, so use it only once.

    ``drivers`` are the libraries that are expected to be loaded. Each record names those of them
    that show it. An error of a driver is not raised. It goes to the ``tracker``, and the devices
    that could not answer are left out.
    """

    def __init__(
        self, api: Api, queries: Sequence[Query], drivers: Iterable[str], tracker: StageTracker
    ) -> None:
        self._api = api
        self._tracker = tracker
        self._platform_queries = [query for query in queries if query.is_of_platform]
        self._device_queries = [query for query in queries if not query.is_of_platform]
        self._platforms_by_driver = {driver: _platforms_if_loaded(driver) for driver in drivers}
        self._fingerprints_seen = Counter[int]()
        self._identities_seen = Counter[str]()

    def read_all(self, platforms: Sequence[int]) -> list[Platform]:
        """Return a record for each handle.

        A loader that is told of a driver twice repeats its handle, which gets the same record.
        """
        records: dict[int, Platform] = {}
        for platform in platforms:
            if platform not in records:
                records[platform] = self.read_one(platform)
        return [records[platform] for platform in platforms]

    def read_one(self, platform: int, more_devices: Sequence[int] = ()) -> Platform:
        """Return the record of one platform, which has no devices if the platform fails.

        ``more_devices`` are handles to read as well. A platform does not list its sub-devices.
        """
        drivers = self._drivers_showing(platform)
        platform_answers: dict[str, str] = {}
        library = ""
        handles = []
        try:
            self._tracker.enter(Stage.QUERYING)
            platform_answers = _ask(
                self._api, "clGetPlatformInfo", platform, self._platform_queries
            )
            # Only with this extension does the handle lead to a table of the driver's functions.
            if "cl_khr_icd" in platform_answers.get("PLATFORM_EXTENSIONS", ""):
                library = library_of_platform(platform) or ""
            self._tracker.enter(Stage.LISTING)
            handles = [*self._api.devices(platform), *more_devices]
        except DriverError as error:
            self._tracker.fail(FaultKind.ERROR, error)

        devices = []
        for position, handle in enumerate(dict.fromkeys(handles)):
            try:
                self._tracker.enter(Stage.QUERYING)
                own_answers = _ask(self._api, "clGetDeviceInfo", handle, self._device_queries)
            except DriverError as error:
                self._tracker.fail(FaultKind.ERROR, error)
                continue

            answers = platform_answers | own_answers
            fingerprint = fingerprint_of(answers)
            device = Device(
                fingerprint,
                twin=self._next_twin(fingerprint),
                key=self._next_key(library, answers),
                answers=answers,
                drivers=drivers,
                position=position,
                platform_handle=platform,
                handle=handle,
            )
            devices.append(device)

        name = platform_answers.get("PLATFORM_NAME", "")
        return Platform(platform, name, library, drivers, tuple(devices))

    def _drivers_showing(self, platform: int) -> tuple[str, ...]:
        drivers = []
        for driver, platforms in self._platforms_by_driver.items():
            if platform in platforms:
                drivers.append(driver)
        return tuple(drivers)

    def _next_twin(self, fingerprint: int) -> int:
        """Count one more device with this fingerprint. Return how many came before it."""
        twin = self._fingerprints_seen[fingerprint]
        self._fingerprints_seen[fingerprint] += 1
        return twin

    def _next_key(self, library: str, answers: dict[str, str]) -> str:
        """Make a device's key. It ends in a number, which tells identical devices apart."""
        parts = [answers.get(query, "") for query in _QUERIES_IN_A_KEY]
        identity = "|".join([library, *parts])
        number = self._identities_seen[identity]
        self._identities_seen[identity] += 1
        return f"{identity}|{number}"


def _platforms_if_loaded(driver: str) -> list[int]:
    """Return a driver's platforms, or none if the driver fails or is not loaded in this process."""
    library = loaded_library(driver)
    if library:
        with suppress(DriverError, AttributeError):  # The second means that it is no driver.
            return platforms_of_driver(library)
    return []


def _ask(api: Api, function: str, handle: int, queries: Iterable[Query]) -> dict[str, str]:
    """Return the answers that a platform or a device gives, by the name of the query.

    Raises `DriverError` if an essential query fails. Any other query that fails is left out.
    """
    answers: dict[str, str] = {}
    # The queries that every device knows come first. They include the version and the extensions,
    # which tell which of the other queries are safe to ask.
    for query in sorted(queries, key=_is_optional):
        if query.name in _ESSENTIAL_QUERIES:
            raw = api.info(function, query.code, handle)
            answers[query.name] = _decode_essential(query, raw)
        elif _is_advertised(query, answers):
            with suppress(DriverError, struct.error):
                raw = api.info(function, query.code, handle)
                answers[query.name] = _DECODERS[query.encoding](raw)
    return answers


def _is_optional(query: Query) -> bool:
    """Return True if only a later version of OpenCL, or an extension, has this query."""
    return bool(query.since or query.extension)


def _is_advertised(query: Query, answers: dict[str, str]) -> bool:
    """Return True if the device's version or extensions promise that it knows this query.

    Some drivers crash on a query that they do not advertise.
    """
    if query.since and answers.get("VERSION", "").removeprefix("OpenCL ") >= query.since:
        return True
    if query.extension:
        return query.extension in answers.get("EXTENSIONS", "").split()
    return not query.since


def _decode_essential(query: Query, raw: bytes) -> str:
    """Decode an answer. Raises `DriverError` for text that is not UTF-8, as pyopencl would fail."""
    answer = _DECODERS[query.encoding](raw)
    # Decoding replaces the bytes that are not UTF-8, so such text does not encode to them again.
    if query.encoding is Encoding.TEXT and answer.encode() != raw.partition(b"\0")[0]:
        subject = query.name.lower().replace("_", " ")
        raise DriverError(f"its {subject} is not UTF-8")
    return answer


# The decoders follow. Those that use `struct` raise `struct.error` for an answer of a wrong size.


def _text(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="replace")


def _integer(raw: bytes) -> int:
    """Read an unsigned integer of any width up to 64 bits."""
    return int.from_bytes(raw[:8], sys.byteorder)


def _flag(raw: bytes) -> str:
    return "1" if _integer(raw) else "0"


def _sizes(raw: bytes) -> str:
    """Decode an array of ``size_t``."""
    return " ".join(str(size) for (size,) in struct.iter_unpack("N", raw))


def _device_types(raw: bytes) -> str:
    """Name each type that a device claims to be. Some claim several."""
    bits = _integer(raw)
    return " ".join(name for name, bit in _DEVICE_TYPE_BITS.items() if bits & bit)


def _names_with_versions(raw: bytes) -> str:
    """Decode an array of ``cl_name_version``, which is a packed version and a name of 64 bytes."""
    pairs = struct.iter_unpack("=I64s", raw)
    return " ".join(f"{_text(name)}:{version:#x}" for version, name in pairs)


def _khr_address(raw: bytes) -> str:
    """Decode a ``cl_device_pci_bus_info_khr``.

    >>> _khr_address(struct.pack("=4I", 0, 0x3B, 0, 1))
    '0000:3b:00.1'
    """
    domain, bus, device, function = struct.unpack("=4I", raw)
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function:x}"


def _amd_address(raw: bytes) -> str:
    """Decode a ``cl_device_topology_amd``, which has no PCI domain. Return "" if it is not PCI."""
    topology_type, bus, device, function = struct.unpack("=I17x3B", raw)
    if topology_type != _TOPOLOGY_TYPE_PCIE_AMD:
        return ""
    return f"{bus:02x}:{device:02x}.{function:x}"


_DECODERS: dict[Encoding, Callable[[bytes], str]] = {
    Encoding.TEXT: _text,
    Encoding.NUMBER: lambda raw: str(_integer(raw)),
    Encoding.FLAG: _flag,
    Encoding.FIRST_BIT: lambda raw: str(_integer(raw) & 1),
    Encoding.NUMBERS: _sizes,
    Encoding.BYTES: bytes.hex,
    Encoding.DEVICE_TYPE: _device_types,
    Encoding.CACHE_TYPE: lambda raw: _CACHE_TYPES.get(_integer(raw), ""),
    Encoding.NAMES_WITH_VERSIONS: _names_with_versions,
    Encoding.KHR_ADDRESS: _khr_address,
    Encoding.AMD_ADDRESS: _amd_address,
}
