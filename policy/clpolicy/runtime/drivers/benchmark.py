"""The benchmark job: a device's arithmetic, its own memory, and the way to the host's."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from ctypes import c_float, c_int32, c_void_p

from ..opencl.faults import Stage
from ..opencl.session import Session
from .jobs import Benchmark
from .protocol import Measured, Reporter

_SECONDS_A_RUN = 0.05  # long against a launch, short against a display's watchdog
_SECONDS_A_FIGURE = 0.4
_CHAINS, _UNROLLED = 8, 16
_FORMS = ("mad(x, a, b)", "(x * a + b)")  # compilers differ tenfold in which they do well

# Independent chains hide the latency of a multiply-add. All reach the result, so none is dropped.
_STEP = " ".join(f"x{chain} = MULTIPLY_ADD(x{chain}, a, b);" for chain in range(_CHAINS))
_ARITHMETIC = f"""
kernel void multiply_add(global T *out, float factor, int rounds) {{
    T a = factor, b = 1 - factor;
    T {", ".join(f"x{c} = get_global_id(0) + {c}" for c in range(_CHAINS))};
    for (int i = 0; i < rounds; i++) {{ {_STEP * _UNROLLED} }}
    out[get_global_id(0)] = {" + ".join(f"x{chain}" for chain in range(_CHAINS))};
}}
"""
_COPY = """
kernel void copy(global const float4 *from, global float4 *to) {
    to[get_global_id(0)] = from[get_global_id(0)];
}
"""


def measure(session: Session, job: Benchmark, reporter: Reporter) -> None:
    """Report each `measured_*` fact as it becomes known."""

    def kernel(source: str) -> c_void_p:
        reporter.enter(Stage.BUILDING, reporter.device)
        (built,) = session.build(session.from_source(source.encode()))
        reporter.enter(Stage.MEASURING, reporter.device)
        return built

    vector = f"float{job.vector_width}" if job.vector_width > 1 else "float"
    sources = [
        f"#define T {vector}\n#define MULTIPLY_ADD(x, a, b) {f}{_ARITHMETIC}" for f in _FORMS
    ]
    gflops = max(_arithmetic(session, job, kernel(source)) for source in sources)
    reporter.send(Measured("measured_gflops", gflops))

    copy, size = kernel(_COPY), job.buffer_size
    host, first, second = session.pinned(size), session.buffer(size), session.buffer(size)
    ctypes.memset(host, 1, size)
    session.write(first, host, size)
    bandwidth = _best_rate(2 * size, lambda: session.launch(copy, size // 16, first, second))
    reporter.send(Measured("measured_bandwidth", bandwidth))

    def there_and_back() -> None:
        session.write(first, host, size)
        session.read(first, host, size)

    reporter.send(Measured("measured_host_bandwidth", _best_rate(2 * size, there_and_back)))


def _arithmetic(session: Session, job: Benchmark, kernel: c_void_p) -> float:
    lanes, rounds = job.work_items * job.vector_width, 1
    out = session.buffer(4 * lanes)

    def run() -> None:
        session.launch(kernel, job.work_items, out, c_float(0.999), c_int32(rounds))

    run()
    while rounds < 2**24 and _seconds(run) < _SECONDS_A_RUN:
        rounds *= 2
    return _best_rate(2 * lanes * rounds * _CHAINS * _UNROLLED, run)


def _best_rate(amount: int, run: Callable[[], None]) -> float:
    """Return the best rate of several runs, in billions a second."""
    run()  # which pays for compiling and for touching memory
    best, end = _seconds(run), time.perf_counter() + _SECONDS_A_FIGURE
    while time.perf_counter() < end:
        best = min(best, _seconds(run))
    return float(f"{amount / best / 1e9:.4g}")


def _seconds(run: Callable[[], None]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start
