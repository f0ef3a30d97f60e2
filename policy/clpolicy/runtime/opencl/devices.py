"""The runtime's record of a device, and of the platform that lists it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

_FINGERPRINTED = ("PLATFORM_NAME", "PLATFORM_VERSION", "NAME", "BOARD_NAME_AMD")


class Device(NamedTuple):
    """One device under one driver. Its `Facts` are made from its answers."""

    # `run/hiding.c` knows a device by these two.
    fingerprint: int
    twin: int  # its number among the listed devices that have this fingerprint

    # These are known once the whole machine has been listed.
    id: str = ""
    hardware: str = ""
    lease_keys: tuple[str, ...] = ()

    key: str = ""  # names it in any process that loads its driver, so to a child and in verdicts
    answers: Mapping[str, str] = {}
    drivers: tuple[str, ...] = ()  # the libraries that show it, of those that were asked about
    position: int = 0  # in its platform's list, which may hold devices that cannot answer

    # The handles hold only in the process that listed it.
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
        return self.answers.get("AVAILABLE") != "0"

    @property
    def can_compile(self) -> bool:
        return self.is_available and self.answers.get("COMPILER_AVAILABLE") == "1"


class Platform(NamedTuple):
    """One entry of the loader's list, which can hold a platform twice."""

    handle: int
    name: str
    library: str  # the file that answers for it, where that is known
    drivers: tuple[str, ...]  # as for a device
    devices: tuple[Device, ...]


def devices_in(listing: Iterable[Platform]) -> list[Device]:
    """Return each device once, in the loader's order."""
    distinct = {platform.handle: platform for platform in listing}
    return [device for platform in distinct.values() for device in platform.devices]


def lease_keys_of(devices: Mapping[str, Device]) -> dict[str, tuple[str, ...]]:
    return {name: device.lease_keys for name, device in devices.items()}


def fingerprint_of(answers: Mapping[str, str]) -> int:
    """Return the FNV-1a hash of a device's names and UUID, as `run/hiding.c` computes it."""
    texts = "".join(answers.get(query, "") for query in _FINGERPRINTED)
    value = 0xCBF29CE484222325
    for byte in texts.encode() + bytes.fromhex(answers.get("UUID_KHR", "")):
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return value


def renumbered(devices: Iterable[Device]) -> list[Device]:
    """Return the devices with their twins counted as if no others were listed."""
    seen, result = Counter[int](), []
    for device in devices:
        result.append(device._replace(twin=seen[device.fingerprint]))
        seen[device.fingerprint] += 1
    return result


def twins_among(devices: Iterable[Device]) -> defaultdict[int, list[Device]]:
    """Return the devices of each fingerprint, in their driver's order."""
    twins = defaultdict[int, list[Device]](list)
    for device in sorted(devices, key=lambda device: device.twin):
        twins[device.fingerprint].append(device)
    return twins


def recognized(listed: Sequence[Device], shown: Sequence[Device]) -> list[Device | None]:
    """Return for each listed device the one that `run` meant to show, or None if there is none.

    This holds whether or not the others are hidden, which renumbers twins.
    """
    wanted, present = twins_among(shown), twins_among(listed)
    found: list[Device | None] = []
    for device in listed:
        twins = wanted[device.fingerprint]
        if len(twins) == len(present[device.fingerprint]):  # so any other twins are hidden
            found.append(twins[device.twin])
        else:
            found.append(next((twin for twin in twins if twin.twin == device.twin), None))
    return found
