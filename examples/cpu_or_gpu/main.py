"""Measure once whether the CPU or the GPU is faster for a job of a given size."""

from functools import partial
from pathlib import Path

import numpy as np

from clpolicy import bind_roles


def advance(compute, seeds, steps):
    """Advance a random-number generator for each seed. The copies are part of the job."""
    states = compute.take(seeds)
    compute.kernel("xorshift")(compute.queue, seeds.shape, None, states.data, np.int32(steps))
    return states.get()


roles = bind_roles(Path(__file__).with_name("policy.yaml"))
# One generator keeps one lane of a GPU busy, and a CPU's core is faster than that.
for size, steps in ((1, 50_000), (2**18, 500)):
    work = partial(advance, seeds=np.arange(1, size + 1, dtype=np.uint32), steps=steps)
    compute = roles.tune("compute", work, key=f"{size} generators, {steps} steps")
    print(f"{size:,} x {steps:,} steps on {compute.facts.name}: {work(compute)[0]}")
