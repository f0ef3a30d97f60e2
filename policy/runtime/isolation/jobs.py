"""The jobs that a child process can be given. A job is part of the key of its verdict."""

from __future__ import annotations

from typing import NamedTuple

from ..opencl.faults import DeviceKey


class Survey(NamedTuple):
    """Load the drivers, list and question their devices, and make a context on each."""

    drivers: tuple[str, ...]  # the libraries that the loader is expected to load
    added: tuple[str, ...] = ()  # those of them that it cannot find, and the child loads itself
    makes_contexts: bool = True


class KernelTest(NamedTuple):
    """Build one kernel, run it on zeroed integers, and compare them.

    With one expected value, the integers after the first must all have it or all be left alone.
    """

    device: DeviceKey
    source: str
    global_size: int
    expected: tuple[int, ...]
    options: str = ""
    fingerprint: str = ""  # stands for the source and the options, whose paths can differ each run


class ProgramLoad(NamedTuple):
    """Build a program, to see whether the driver survives it."""

    device: DeviceKey
    code: str | bytes  # a text is source
    is_spirv: bool
    options: str


class Benchmark(NamedTuple):
    """Measure a device's arithmetic, its memory, and its link to the host."""

    device: DeviceKey
    vector_width: int
    work_items: int
    buffer_size: int


DeviceJob = KernelTest | ProgramLoad | Benchmark
Job = Survey | DeviceJob

_ITEMS = 64
_SQUARES = """
kernel void squares(global int *a) {
    int i = get_global_id(0);
    a[i] += (int)((float)i * i) + 1;
}
"""


def health_check(device: DeviceKey) -> KernelTest:
    """Return the job that shows whether a device computes at all."""
    return KernelTest(device, _SQUARES, _ITEMS, tuple(i * i + 1 for i in range(_ITEMS)))
