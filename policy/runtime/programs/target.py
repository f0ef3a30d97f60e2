"""The device that a program is built for."""

from __future__ import annotations

from typing import NamedTuple

import pyopencl as cl

from ...facts.table import Facts
from ..isolation.devices import DeviceTrials
from ..opencl.contexts import SharedContext
from ..opencl.listing import DeviceHandle


class Target(NamedTuple):
    """A device in a context, with the means to try a program on it in a child process."""

    shared: SharedContext
    handle: DeviceHandle
    facts: Facts
    trials: DeviceTrials

    @property
    def device(self) -> cl.Device:
        return self.shared.devices[self.handle.device]
