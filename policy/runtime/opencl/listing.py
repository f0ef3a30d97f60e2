"""The platforms and devices that a loader shows. The parent and its children list them alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from ...facts.queries import Query
from .capi import (
    Api,
    DriverError,
    library_of_platform,
    loaded_library,
    platforms_of_driver,
)
from .faults import DeviceKey, FaultKind, Progress, Stage
from .queries import ask

_ADDRESSES = ("UUID_KHR", "PCI_BUS_INFO_KHR", "TOPOLOGY_AMD", "PCI_DOMAIN_ID_NV", "PCI_BUS_ID_NV")


class DeviceHandle(NamedTuple):
    """A device with its answers. The two handles hold only in the process that listed it."""

    platform: int
    device: int
    position: int  # in its platform's list, which may hold devices that cannot answer
    key: DeviceKey
    answers: dict[str, str]  # its platform's too
    drivers: tuple[str, ...]  # the libraries that show it, of those that were asked about


class PlatformListing(NamedTuple):
    """One entry of the loader's list, which can hold a platform twice."""

    handle: int
    name: str
    library: str
    drivers: tuple[str, ...]
    devices: tuple[DeviceHandle, ...]


class Lister:
    """Lists platforms, and leaves out the devices that cannot answer."""

    def __init__(
        self, api: Api, queries: Sequence[Query], drivers: Iterable[str], progress: Progress
    ) -> None:
        self._api, self._queries, self._progress = api, queries, progress
        self._platforms_of = {driver: _platforms_of(driver) for driver in drivers}
        self._twins = Counter[DeviceKey]()

    def list_all(self, platforms: Sequence[int]) -> list[PlatformListing]:
        distinct = {platform: self.list_one(platform) for platform in dict.fromkeys(platforms)}
        return [distinct[platform] for platform in platforms]

    def list_one(self, platform: int, more: Sequence[int] = ()) -> PlatformListing:
        """List one platform. `more` are devices that it does not list itself: sub-devices."""
        drivers = tuple(name for name, own in self._platforms_of.items() if platform in own)
        common: dict[str, str] = {}
        devices, library = [], ""
        try:
            common = self._ask(platform, is_platform=True)
            if "cl_khr_icd" in common.get("PLATFORM_EXTENSIONS", ""):
                library = library_of_platform(platform) or ""
            self._progress.enter(Stage.LISTING)
            handles = dict.fromkeys([*self._api.devices(platform), *more])
        except DriverError as error:
            self._progress.fail(FaultKind.ERROR, error)
            handles = {}
        for position, device in enumerate(handles):
            try:
                answers = common | self._ask(device, is_platform=False)
            except DriverError as error:
                self._progress.fail(FaultKind.ERROR, error)
                continue
            key = self._key(answers, library)
            devices.append(DeviceHandle(platform, device, position, key, answers, drivers))
        name = common.get("PLATFORM_NAME", "")
        return PlatformListing(platform, name, library, drivers, tuple(devices))

    def _ask(self, handle: int, is_platform: bool) -> dict[str, str]:
        self._progress.enter(Stage.QUERYING)
        queries = [query for query in self._queries if query.is_of_platform == is_platform]
        function = "clGetPlatformInfo" if is_platform else "clGetDeviceInfo"
        return ask(self._api, function, handle, queries)

    def _key(self, answers: dict[str, str], library: str) -> DeviceKey:
        key = DeviceKey(
            answers["PLATFORM_NAME"],
            answers["PLATFORM_VERSION"],
            library,
            answers["NAME"],
            answers.get("DRIVER_VERSION", ""),
            " ".join(answers.get(query, "") for query in _ADDRESSES).strip(),
        )
        self._twins[key] += 1
        return key._replace(twin=self._twins[key] - 1)


def devices_in(listing: Iterable[PlatformListing]) -> list[DeviceHandle]:
    """Return each device once, in the loader's order."""
    distinct = {platform.handle: platform for platform in listing}
    return [device for platform in distinct.values() for device in platform.devices]


def _platforms_of(driver: str) -> list[int]:
    if library := loaded_library(driver):
        with suppress(DriverError, AttributeError):
            return platforms_of_driver(library)
    return []
