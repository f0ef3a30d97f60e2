"""Measure once whether the CPU or the GPU is faster for a job of a given size."""

from functools import partial
from pathlib import Path

import numpy as np

from clpolicy import bind_roles


def orbit(compute, start, steps):
    """The whole job, with its copies: they are what a small one cannot pay for."""
    there = compute.take(start)
    compute.kernel("orbit")(compute.queue, start.shape, None, there.data, np.int32(steps))
    assert abs(there.get()[-1] - 0.6) < 1e-3  # a device that gets it wrong is dropped


roles = bind_roles(Path(__file__).with_name("policy.yaml"))
for size, steps in ((1, 50_000), (2**18, 500)):
    work = partial(orbit, start=np.full(size, 0.3, np.float32), steps=steps)
    compute = roles.tune("compute", work, key=f"{size} orbits of {steps} steps")
    print(f"{size:,} orbits of {steps:,} steps: {compute.facts.name}")
