"""A flow graph whose stages run wherever the policy routes them."""

from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np
import pyopencl.array as cl_array

from clpolicy import bind_roles

GRAPH = {"a": ["input"], "b": ["a"], "c": ["a"], "d": ["b", "c"], "e": ["d"]}

x = np.linspace(0, 1, 65_536, dtype=np.float32)
results = {"input": x}

with bind_roles(Path(__file__).with_name("policy.yaml")) as roles:
    for stage in TopologicalSorter(GRAPH).static_order():
        if stage in GRAPH:
            role = roles.route(stage)
            inputs = [role.take(results[source]) for source in GRAPH[stage]]
            results[stage] = out = cl_array.empty_like(inputs[0])
            role.kernel(stage)(role.queue, x.shape, None, out.data, *(i.data for i in inputs))
            print(f"{stage} runs on {role.name}: {role.facts.name}")

    np.testing.assert_allclose(results["e"].get(), ((x + 1) ** 2 + 3 * (x + 1)) / 2, rtol=1e-6)
    print("the result agrees with NumPy")
