"""Measuring a device: arithmetic, its own memory, and the way to the host's."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pyopencl as cl

from ..errors import PolicyError
from .arrays import pinned_bytes
from .binding import Binding

_SECONDS_A_RUN = 0.05  # long against a launch, short against a display's watchdog
_SECONDS_A_FIGURE = 0.4
_LARGEST_BUFFER = 512 * 2**20  # well past any cache
_CHAINS, _UNROLLED = 8, 16
_FORMS = ("mad(x, a, b)", "(x * a + b)")  # compilers differ tenfold in which they do well

# Independent chains hide the latency of a multiply-add. All reach the result, so none is dropped.
_STEP = " ".join(f"x{chain} = MULTIPLY_ADD(x{chain}, a, b);" for chain in range(_CHAINS))
_SOURCE = f"""
kernel void multiply_add(global T *out, float factor, int rounds) {{
    T a = factor, b = 1 - factor;
    T {", ".join(f"x{c} = get_global_id(0) + {c}" for c in range(_CHAINS))};
    for (int i = 0; i < rounds; i++) {{ {_STEP * _UNROLLED} }}
    out[get_global_id(0)] = {" + ".join(f"x{chain}" for chain in range(_CHAINS))};
}}
kernel void copy(global const float4 *from, global float4 *to) {{
    to[get_global_id(0)] = from[get_global_id(0)];
}}
"""


def measure(binding: Binding) -> Iterator[tuple[str, float]]:
    """Each `measured_*` fact as it becomes known."""
    facts = binding.facts
    width = facts.vector_width if facts.vector_width in (2, 4, 8, 16) else 1
    size = min(_LARGEST_BUFFER, facts.max_allocation or 2**24, (facts.global_memory or 2**27) // 8)
    size = 2**20 if facts.emulated else 1 << size.bit_length() - 1
    try:
        programs = [_build(binding, width, form) for form in _FORMS]
        yield "measured_gflops", max(_arithmetic(binding, program, width) for program in programs)
        yield "measured_bandwidth", _memory(binding, programs[0], size)
        yield "measured_host_bandwidth", _transfer(binding, size)
    except cl.Error as error:
        raise PolicyError(str(error)) from error


def _build(binding: Binding, width: int, form: str) -> cl.Program:
    macros = f"#define T float{width if width > 1 else ''}\n#define MULTIPLY_ADD(x, a, b) {form}\n"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)  # NVIDIA's has remarks on any kernel
        program = cl.Program(binding.context, macros + _SOURCE)
        program.build()
    return program


def _seconds(queue: cl.CommandQueue, run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    queue.finish()
    return time.perf_counter() - start


def _best_rate(queue: cl.CommandQueue, amount: int, run: Callable[[], object]) -> float:
    """In billions a second. The first run pays for compiling and for touching memory."""
    _seconds(queue, run)
    times: list[float] = []
    while sum(times) < _SECONDS_A_FIGURE:
        times.append(_seconds(queue, run))
    return float(f"{amount / min(times) / 1e9:.4g}")


def _arithmetic(binding: Binding, program: cl.Program, width: int) -> float:
    facts, queue = binding.facts, binding.queue
    per_unit = 16384 if "gpu" in facts.type and not facts.emulated else 256
    items = min(facts.compute_units or 1, 1024) * per_unit
    out = cl.Buffer(binding.context, cl.mem_flags.WRITE_ONLY, items * width * 4)
    kernel, rounds = cl.Kernel(program, "multiply_add"), 1

    def run() -> None:
        kernel(queue, (items,), None, out, np.float32(0.999), np.int32(rounds))

    _seconds(queue, run)
    while rounds < 2**24 and _seconds(queue, run) < _SECONDS_A_RUN:
        rounds *= 2
    return _best_rate(queue, 2 * items * width * rounds * _CHAINS * _UNROLLED, run)


def _memory(binding: Binding, program: cl.Program, size: int) -> float:
    source, target = (cl.Buffer(binding.context, cl.mem_flags.READ_WRITE, size) for _ in range(2))
    cl.enqueue_copy(binding.queue, source, np.ones(size // 4, np.float32))
    kernel = cl.Kernel(program, "copy")
    return _best_rate(
        binding.queue, 2 * size, lambda: kernel(binding.queue, (size // 16,), None, source, target)
    )


def _transfer(binding: Binding, size: int) -> float:
    queue = binding.queue
    host, buffer = (
        pinned_bytes(queue, size),
        cl.Buffer(binding.context, cl.mem_flags.READ_WRITE, size),
    )
    host[:] = 1

    def there_and_back() -> None:
        cl.enqueue_copy(queue, buffer, host)
        cl.enqueue_copy(queue, host, buffer)

    return _best_rate(queue, 2 * size, there_and_back)
