"""What a program pays at each launch, and to switch a role."""

import statistics
import time
import timeit
import warnings
from pathlib import Path

import numpy as np
import pyopencl as cl

from benchmarks.harness import Figure, duration, medians, ratio
from clpolicy import bind_roles

POLICY = Path(__file__).parents[1] / "examples/flow_graph/policy.yaml"


def run(_out):
    roles = bind_roles(POLICY)
    gpu = roles["gpu"]
    names = {"roles": roles, "gpu": gpu, "plain": dict(roles), "program": gpu.program("stages")}

    def each(number, **statements):
        timers = {key: timeit.Timer(code, globals=names) for key, code in statements.items()}
        rounds = [{key: timer.timeit(number) for key, timer in timers.items()} for _ in range(9)]
        return {key: statistics.median(r[key] for r in rounds) / number for key in timers}

    times = each(
        500_000, plain="plain['gpu']", queue="roles['gpu'].queue", route="roles.route('b')"
    )
    yield ratio("roles[name].queue / a dict's lookup", times["queue"], times["plain"], "<=", 5)
    yield ratio("roles.route(name) / a dict's lookup", times["route"], times["plain"], "<=", 5)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pyopencl warns of just this cost
        times = each(1000, theirs="program.b", ours="gpu.kernel('b')")
    yield ratio("program.name / kernel(name)", times["theirs"], times["ours"], ">=", 100)

    cell = gpu.take(np.zeros(1, np.float32)).data
    names |= {"ours": gpu.kernel("b"), "theirs": cl.Kernel(names["program"], "b")}
    names["arguments"] = gpu.queue, (1,), None, cell, cell
    # Beside a second context, `kernel(name)` checks the context of each buffer.
    bind_roles({"version": 1, "roles": {"other": {"context": "second"}}})
    times = each(2000, ours="ours(*arguments).wait()", theirs="theirs(*arguments).wait()")
    name = "beside a second context, a launch of kernel(name) / of a plain kernel"
    yield ratio(name, times["ours"], times["theirs"], "<=", None)

    away = next((c.facts for c in roles.plan["gpu"].candidates if c.facts.id != gpu.facts.id), None)
    if away is None:
        print("  skipped: switching needs two devices")
        return
    switches = []
    for _ in range(101):
        roles.switch("gpu", away.id)
        start = time.perf_counter()
        roles.switch("gpu", gpu.facts.id)
        switches.append(time.perf_counter() - start)
    new = medians(3, new=lambda: cl.CommandQueue(cl.Context([gpu.device])))["new"]
    detail = (
        f"the first took {duration(switches[0])}; a new context, made and freed, {duration(new)}"
    )
    yield Figure("ms to switch back", statistics.median(switches) * 1e3, "<=", 1, detail)
