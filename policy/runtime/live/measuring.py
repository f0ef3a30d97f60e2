"""Measuring one device in a child, with a narrower vector wherever a wider one fails."""

from __future__ import annotations

from collections.abc import Callable

from ...errors import PolicyError
from ...facts.table import Facts
from ..isolation.devices import Trial
from ..isolation.jobs import Benchmark
from ..isolation.protocol import Event, Measured
from ..isolation.runner import run_here
from ..opencl.faults import FaultKind, Stage
from ..store.measurements import MEASURED
from .advice import fix_for_device
from .probe import LiveMachine

_LARGEST_BUFFER = 512 * 2**20  # well past any cache
_WIDTHS = (16, 8, 4, 2, 1)


def measure(live: LiveMachine, device: Facts, on_figure: Callable[[str], None]) -> dict[str, float]:
    """Return the `measured_*` facts. Raises `PolicyError`, with the reason, if no width works."""

    def listener(event: Event) -> None:
        if isinstance(event, Measured):
            on_figure(event.fact)

    handle, reason = live.handles[device.id], "a child process does not find the device"
    for width in (width for width in _WIDTHS if width <= (device.vector_width or 1)):
        job = Benchmark(handle.key, width, _work_items(device), _buffer_size(device))
        if live.trials.isolation.why_no_child:
            report = run_here(job, handle, listener)
        else:
            report = live.trials.report(Trial(job, handle), listener)
        if len(report.figures) == len(MEASURED):
            return report.figures
        if not report.faults:
            break
        fault = report.faults[-1]
        reason = "; ".join(filter(None, (f"it {fault}", fix_for_device(fault))))
        if fault.kind is FaultKind.HANG or fault.stage not in (Stage.BUILDING, Stage.MEASURING):
            break
    raise PolicyError(reason)


def _work_items(device: Facts) -> int:
    per_unit = 16384 if "gpu" in device.type and not device.emulated else 256
    return min(device.compute_units or 1, 1024) * per_unit


def _buffer_size(device: Facts) -> int:
    if device.emulated:
        return 2**20
    size = min(
        _LARGEST_BUFFER, device.max_allocation or 2**24, (device.global_memory or 2**27) // 8
    )
    return 1 << size.bit_length() - 1
