"""Contexts. Each lives as long as the process, so a notebook cell run again keeps its arrays."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakValueDictionary

import pyopencl as cl

from ..facts.table import Facts
from .drivers.isolation import Isolation
from .probe import Handle

if TYPE_CHECKING:
    from .programs.building import Built


@dataclass(eq=False, repr=False)
class Site:
    """A context, with what has been built in it."""

    context: cl.Context
    devices: dict[int, cl.Device]  # by handle
    programs: dict[Hashable, Built] = field(default_factory=dict)
    building: threading.Lock = field(default_factory=threading.Lock)


class Target(NamedTuple):
    """A device in a context."""

    site: Site
    handle: Handle
    facts: Facts
    isolation: Isolation

    @property
    def device(self) -> cl.Device:
        return self.site.devices[self.handle.device]


_lock = threading.Lock()
_sites: dict[tuple[str | None, frozenset[int]], Site] = {}
_given: WeakValueDictionary[int, Site] = WeakValueDictionary()


def site_of(handles: Sequence[Handle], name: str | None = None) -> Site:
    """The context of this name over these devices, which are on one platform."""
    key = name, frozenset(handle.device for handle in handles)
    with _lock:
        if key not in _sites:
            platform = cl.Platform.from_int_ptr(handles[0].platform)
            listed = {device.int_ptr: device for device in platform.get_devices()}
            devices = {handle.device: listed[handle.device] for handle in handles}
            properties: list[Any] = [(cl.context_properties.PLATFORM, platform)]
            _sites[key] = Site(cl.Context(list(devices.values()), properties), devices)
        return _sites[key]


def site_around(context: cl.Context) -> Site:
    """Of the application's own context, which must be free to die with its last roles."""
    with _lock:
        new = Site(context, {device.int_ptr: device for device in context.devices})
        return _given.setdefault(context.int_ptr, new)
