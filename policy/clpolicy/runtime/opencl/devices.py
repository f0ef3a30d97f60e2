"""The runtime's record of a device, and of the platform that lists it.

`listing.py` makes these records, and the whole runtime passes them around. A *listing* is a
sequence of `Platform` records, in the order in which the loader gives the platforms.

A device has several names, because each is needed in another place:

* Its *handle* is its address in the process that listed it, and means nothing elsewhere.
* Its *key* names it in any process that loads its driver. So the key tells a child process which
  device to try, and names the device in a *verdict*, which is the stored result of such a try.
* Its *fingerprint* is a hash of its names and its UUID, which C code can compute too. Devices with
  the same fingerprint are *twins*, and are told apart by their order. `clpolicy run` tells its
  hiding driver, `run/hiding.c`, which devices to show by fingerprint and twin number.
* Its *id* is the name that users see. It is known only once the whole machine has been listed.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

# `run/hiding.c` hashes the same answers in the same order, with the same 64-bit FNV-1a.
_FINGERPRINTED_QUERIES = ("PLATFORM_NAME", "PLATFORM_VERSION", "NAME", "BOARD_NAME_AMD")
_FNV_OFFSET_BASIS = 0xCBF29CE484222325
_FNV_PRIME = 0x100000001B3


class Device(NamedTuple):
    """One device as one driver shows it. The device's `Facts` are made from its ``answers``."""

    fingerprint: int
    twin: int  # This counts the devices with the same fingerprint that are listed before this one.

    # `drivers/facts.py` fills these three in, once the whole machine has been listed.
    id: str = ""
    hardware: str = ""  # This is the same for all devices that are one card under several drivers.
    lease_keys: tuple[str, ...] = ()  # A process that takes the card for itself locks these names.

    key: str = ""
    # These are the driver's answers to OpenCL's queries, by the query's name, such as "NAME". They
    # include the answers of the device's platform.
    answers: Mapping[str, str] = {}
    # These are the libraries that show the device, among the drivers that were expected to load.
    drivers: tuple[str, ...] = ()
    # This is the index in the platform's own list. That list also holds any devices that could not
    # answer the queries, and which therefore have no record.
    position: int = 0

    platform_handle: int = 0
    handle: int = 0

    @property
    def name(self) -> str:
        return self.answers["NAME"]

    @property
    def platform_name(self) -> str:
        return self.answers["PLATFORM_NAME"]

    @property
    def is_available(self) -> bool:
        """Whether the driver offers the device for use. No answer counts as yes."""
        return self.answers.get("AVAILABLE") != "0"

    @property
    def can_compile(self) -> bool:
        """Whether the device is available, and can build a program from source."""
        return self.is_available and self.answers.get("COMPILER_AVAILABLE") == "1"


class Platform(NamedTuple):
    """One entry in the loader's list of platforms.

    A loader that is told of a driver twice lists its platform twice, with the same handle.
    """

    handle: int
    name: str
    library: str  # This is the file that holds the platform's code, or "" if that is not known.
    # These are the libraries that show the platform, among the drivers that were expected to load.
    drivers: tuple[str, ...]
    devices: tuple[Device, ...]


def devices_in(listing: Iterable[Platform]) -> list[Device]:
    """Return the devices in the loader's order, each once even if its platform is listed twice."""
    platforms_by_handle = {platform.handle: platform for platform in listing}
    devices: list[Device] = []
    for platform in platforms_by_handle.values():
        devices += platform.devices
    return devices


def lease_keys_of(devices: Mapping[str, Device]) -> dict[str, tuple[str, ...]]:
    """Return the lease keys of each device, under the name that the device has in ``devices``."""
    return {name: device.lease_keys for name, device in devices.items()}


def fingerprint_of(answers: Mapping[str, str]) -> int:
    """Return the hash of a device's names and UUID, as `run/hiding.c` computes it."""
    names = "".join(answers.get(query, "") for query in _FINGERPRINTED_QUERIES)
    uuid = bytes.fromhex(answers.get("UUID_KHR", ""))

    fingerprint = _FNV_OFFSET_BASIS
    for byte in names.encode() + uuid:
        fingerprint = (fingerprint ^ byte) * _FNV_PRIME % 2**64
    return fingerprint


def renumbered(devices: Iterable[Device]) -> list[Device]:
    """Return the devices with the twin numbers that they would have if no others were listed.

    >>> second_and_fourth = [Device(fingerprint=7, twin=1), Device(fingerprint=7, twin=3)]
    >>> [device.twin for device in renumbered(second_and_fourth)]
    [0, 1]
    """
    twins_so_far = Counter[int]()
    result = []
    for device in devices:
        result.append(device._replace(twin=twins_so_far[device.fingerprint]))
        twins_so_far[device.fingerprint] += 1
    return result


def twins_among(devices: Iterable[Device]) -> defaultdict[int, list[Device]]:
    """Group the devices by fingerprint. Each group is in the order in which its driver lists it."""
    twins = defaultdict[int, list[Device]](list)
    for device in sorted(devices, key=lambda device: device.twin):
        twins[device.fingerprint].append(device)
    return twins


def recognized(listed: Sequence[Device], shown: Sequence[Device]) -> list[Device | None]:
    """Match the devices that are listed under `clpolicy run` with those that `run` has chosen.

    ``listed`` are the devices that this process sees. ``shown`` are the devices that `run` meant to
    show it, as `run` itself saw them. Returns the match in ``shown`` for each listed device, or
    None for a device that `run` did not choose.

    `run` cannot always hide the other devices, and hiding a twin renumbers the twins after it. The
    match is right in both cases. Here `run` has chosen the second of two twins:

    >>> first, second = Device(fingerprint=7, twin=0), Device(fingerprint=7, twin=1)
    >>> chosen = second._replace(id="gpu-b")
    >>> recognized([first, second], [chosen]) == [None, chosen]
    True

    If the first twin is hidden, the chosen device is listed as twin 0:

    >>> recognized([Device(fingerprint=7, twin=0)], [chosen]) == [chosen]
    True
    """
    shown_twins = twins_among(shown)
    listed_twins = twins_among(listed)

    matches: list[Device | None] = []
    for device in listed:
        twins = shown_twins[device.fingerprint]
        if len(twins) == len(listed_twins[device.fingerprint]):
            # No more twins are listed than were chosen, so any others are hidden.
            matches.append(twins[device.twin])
        else:
            matches.append(_twin_with_number(twins, device.twin))
    return matches


def _twin_with_number(twins: Iterable[Device], number: int) -> Device | None:
    for device in twins:
        if device.twin == number:
            return device
    return None
