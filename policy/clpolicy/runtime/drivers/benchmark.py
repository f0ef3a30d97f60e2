"""Measure a device's arithmetic, its own memory, and its link to the host's memory.

This is how the child process that tries drivers does a `Benchmark` task; `child.py` calls it.
`measurements.py` chooses the task's sizes for `clpolicy bench`, and stores the results.

A *figure* is one measured rate, in billions of operations or bytes a second. Each figure is that of
the fastest of several runs, and becomes a fact of the device, such as ``measured_gflops``.
"""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from ctypes import c_float, c_int32, c_void_p

from ..opencl.faults import Stage
from ..opencl.session import Session
from .protocol import Measured, Reporter
from .tasks import Benchmark

# A run of arithmetic should last this long. That is long enough for the cost of the launch not to
# matter, and short enough not to trip the watchdog of a GPU that drives a display.
_SECONDS_PER_RUN = 0.05
_SECONDS_PER_FIGURE = 0.4  # Runs are repeated for this long, and the fastest one counts.
_MOST_ROUNDS = 2**24

_BYTES_PER_DOUBLE = 8
_BYTES_PER_FLOAT4 = 16
_OPERATIONS_PER_MULTIPLY_ADD = 2

# Compilers differ tenfold in which of these two forms they compile well, so both are measured.
_MULTIPLY_ADD_FORMS = ("mad(x, a, b)", "(x * a + b)")

# A *chain* is a variable to which one multiply-add after another is applied. Several independent
# chains hide the latency of that operation. All chains reach the result, so that the compiler can
# drop none of them. Each round of the kernel's loop advances every chain `_UNROLLED` times.
_CHAINS = 8
_UNROLLED = 16
_START_CHAINS = ", ".join(f"x{chain} = get_global_id(0) + {chain}" for chain in range(_CHAINS))
_ADVANCE_CHAINS = " ".join(f"x{chain} = MULTIPLY_ADD(x{chain}, a, b);" for chain in range(_CHAINS))
_SUM_OF_CHAINS = " + ".join(f"x{chain}" for chain in range(_CHAINS))

# `_measure_gflops` defines the type T and the macro MULTIPLY_ADD in front of this source.
_ARITHMETIC_KERNEL = f"""
kernel void multiply_add(global T *out, float factor, int rounds) {{
    T a = factor, b = 1 - factor;
    T {_START_CHAINS};
    for (int i = 0; i < rounds; i++) {{ {_ADVANCE_CHAINS * _UNROLLED} }}
    out[get_global_id(0)] = {_SUM_OF_CHAINS};
}}
"""
_FACTOR = 0.999  # With a factor below 1 each chain tends to 1, and so never overflows.
_ENABLE_FP64 = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"

_COPY_KERNEL = """
kernel void copy(global const float4 *from, global float4 *to) {
    to[get_global_id(0)] = from[get_global_id(0)];
}
"""


def run_benchmark(session: Session, task: Benchmark, reporter: Reporter) -> None:
    """Measure the session's device. Raises `DriverError` if the driver returns an error.

    Each figure is sent as soon as it is known, so the parent has it even if a later one fails.
    """
    gflops = _measure_gflops(session, task.work_items, "float", task.vector_width, reporter)
    reporter.send(Measured("measured_gflops", gflops))

    _measure_bandwidths(session, task.buffer_size, reporter)

    if task.has_fp64:
        # A double is twice as large as a float, so half as many fit into a vector.
        width = max(task.vector_width // 2, 1)
        gflops = _measure_gflops(session, task.work_items, "double", width, reporter)
        reporter.send(Measured("measured_gflops_fp64", gflops))


def _measure_gflops(
    session: Session, work_items: int, scalar: str, width: int, reporter: Reporter
) -> float:
    """Return the rate of arithmetic on vectors of ``width`` elements of the C type ``scalar``."""
    vector = f"{scalar}{width}" if width > 1 else scalar
    preamble = f"#define T {vector}\n"
    if scalar == "double":
        preamble = _ENABLE_FP64 + preamble

    rates = []
    for form in _MULTIPLY_ADD_FORMS:
        source = f"{preamble}#define MULTIPLY_ADD(x, a, b) {form}{_ARITHMETIC_KERNEL}"
        kernel = _build_kernel(session, source, reporter)
        rates.append(_rate_of_arithmetic(session, kernel, work_items, width))
    return max(rates)


def _rate_of_arithmetic(session: Session, kernel: c_void_p, work_items: int, width: int) -> float:
    """Double the kernel's rounds until a run lasts long enough, and return the best rate then."""
    elements = work_items * width
    out = session.buffer(_BYTES_PER_DOUBLE * elements)  # This is large enough for either type.
    rounds = 1

    def run() -> None:
        session.launch(kernel, work_items, out, c_float(_FACTOR), c_int32(rounds))

    run()  # A driver may finish compiling at the first launch, so that launch is not timed.
    while rounds < _MOST_ROUNDS and _seconds_for(run) < _SECONDS_PER_RUN:
        rounds *= 2

    multiply_adds = elements * rounds * _CHAINS * _UNROLLED
    return _best_rate(_OPERATIONS_PER_MULTIPLY_ADD * multiply_adds, run)


def _measure_bandwidths(session: Session, size: int, reporter: Reporter) -> None:
    """Send the rates of copying ``size`` bytes within the device, and to and from the host."""
    kernel = _build_kernel(session, _COPY_KERNEL, reporter)
    host = session.page_locked_memory(size)
    source = session.buffer(size)
    target = session.buffer(size)
    ctypes.memset(host, 1, size)
    session.write(source, host, size)

    def copy_on_the_device() -> None:
        session.launch(kernel, size // _BYTES_PER_FLOAT4, source, target)

    def copy_there_and_back() -> None:
        session.write(source, host, size)
        session.read(source, host, size)

    # In both cases each byte is written once and read once.
    bytes_moved = 2 * size
    reporter.send(Measured("measured_bandwidth", _best_rate(bytes_moved, copy_on_the_device)))
    reporter.send(Measured("measured_host_bandwidth", _best_rate(bytes_moved, copy_there_and_back)))


def _build_kernel(session: Session, source: str, reporter: Reporter) -> c_void_p:
    """Build a source of one kernel, and tell the parent that measuring comes next."""
    reporter.enter(Stage.BUILDING, reporter.device)
    (kernel,) = session.build(session.from_source(source.encode()))
    reporter.enter(Stage.MEASURING, reporter.device)
    return kernel


def _best_rate(amount: int, run: Callable[[], None]) -> float:
    """Return the best rate of several runs, in billions a second and to four digits.

    ``amount`` is the number of operations or bytes in one run.
    """
    run()  # The first run pays for compiling and for touching memory, so it is not timed.
    least_seconds = _seconds_for(run)

    deadline = time.perf_counter() + _SECONDS_PER_FIGURE
    while time.perf_counter() < deadline:
        least_seconds = min(least_seconds, _seconds_for(run))

    rate = amount / least_seconds / 1e9
    return float(f"{rate:.4g}")


def _seconds_for(run: Callable[[], None]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start
