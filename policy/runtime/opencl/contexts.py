"""A context that bindings share."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Sequence
from typing import Any

import pyopencl as cl

from .listing import DeviceHandle


class SharedContext:
    """A pyopencl context, with the programs that have been built in it."""

    def __init__(self, context: cl.Context, devices: Sequence[cl.Device]) -> None:
        self.context = context
        self.devices = {device.int_ptr: device for device in devices}
        self.programs: dict[Hashable, Any] = {}  # filled and read by `programs/building.py`
        self.build_lock = threading.Lock()
        self.arguments_lock = threading.RLock()  # see `launches.watching`


def new_context(handles: Sequence[DeviceHandle]) -> SharedContext:
    """Make a context over these devices, which are on one platform."""
    platform = cl.Platform.from_int_ptr(handles[0].platform)
    listed = {device.int_ptr: device for device in platform.get_devices()}
    devices = [listed[device] for device in dict.fromkeys(handle.device for handle in handles)]
    properties: list[Any] = [(cl.context_properties.PLATFORM, platform)]
    return SharedContext(cl.Context(devices, properties), devices)


def indices_of(device: cl.Device) -> tuple[int, int]:
    """Return the positions of a device's platform and of the device; for a part, of its whole."""
    listed = device.platform.get_devices()
    while device not in listed:
        device = device.parent_device
    return cl.get_platforms().index(device.platform), listed.index(device)
