"""The winner of `tune`, against the best that timing every combination at length finds."""

import tempfile
from functools import partial
from unittest.mock import patch

import numpy as np

from benchmarks.harness import Figure, medians, ratio
from clpolicy import bind_roles

SOURCE = """
kernel void blur(global const float *a, global float *b) {
    for (size_t i = get_global_id(0) * EACH; i < (get_global_id(0) + 1) * EACH; i++)
        b[i] = a[i] + a[i + 1] + a[i + 2];
}
"""
POLICY = {
    "version": 1,
    "programs": {"p": [{"source": SOURCE, "options": "-D EACH={each}"}]},
    "roles": {"a": {"programs": "p", "settings": {"each": 1, "group": 64}}},
}
SETTINGS = {"each": [1, 4, 32], "group": [4, 32, 256]}
LENGTH = 2**24


def run(_out):
    tried, arrays = {}, {}

    def work(binding):
        each, group = binding.settings["each"], binding.settings["group"]
        tried[f"{binding.facts.id} {each} {group}"] = binding
        if binding.device not in arrays:
            arrays[binding.device] = [binding.take(np.ones(LENGTH + 2, "f4")).data for _ in "ab"]
        kernel = binding.kernel("blur")
        kernel(binding.queue, (LENGTH // each,), (group,), *arrays[binding.device]).wait()

    with (
        tempfile.TemporaryDirectory() as folder,
        patch.dict("os.environ", CLPOLICY_CACHE_DIR=folder),
    ):
        winner = bind_roles(POLICY).tune("a", work, key="tiles", settings=SETTINGS)
        calls = []
        bind_roles(POLICY).tune("a", calls.append, key="tiles", settings=SETTINGS)
    times = medians(60, **{name: partial(work, binding) for name, binding in tried.items()})
    name = "{} {each} {group}".format(winner.facts.id, **winner.settings)
    yield ratio(
        f"the winner / the best of {len(times)}", times[name], min(times.values()), "<=", 1.1
    )
    yield Figure("calls of `work` by a stored tune", len(calls), "<=", 0, "with a new `Roles`")
