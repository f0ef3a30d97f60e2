"""Whole processes that bind a policy, against ones that let pyopencl choose."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import yaml

from benchmarks.harness import Figure, duration, paired_ratio, timings
from clpolicy import probe_machine
from clpolicy.language.loading import shipped_policies
from clpolicy.runtime.drivers.tasks import HEALTH_CHECK
from clpolicy.runtime.opencl.loader import (
    changed,
    embedded_drivers,
    installed_drivers,
    loading_only,
    wheel_drivers,
)
from clpolicy.runtime.store import Store

BARE = "import pyopencl as cl; context = cl.create_some_context(interactive=False)"
BARE += "; queue = cl.CommandQueue(context)"
BARE_KERNEL = f"""{BARE}
import numpy as np
values = np.zeros(64, np.int32)
buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
cl.Program(context, {HEALTH_CHECK.source!r}).build().squares(queue, (64,), None, buffer)
cl.enqueue_copy(queue, values, buffer)
"""
BOUND = "import sys, clpolicy; clpolicy.bind_roles(sys.argv[1])['compute'].queue"
# Two percent of a start is below the noise of a whole process, so these time only what differs.
BOUND_TIMED = f"import pyopencl, time; began = time.perf_counter(); {BOUND}"
BOUND_TIMED += "; print(time.perf_counter() - began)"
BLIND = "import clpolicy.runtime.system.gpus as gpus; gpus.gpu_places = tuple"
COUNTING = f"""
import sys
paths = []
sys.addaudithook(lambda event, what: event in ("open", "os.listdir") and paths.append(str(what[0])))
{BOUND}
print(sum(path.startswith("/sys/bus") for path in paths))
"""
CACHES = ("CLPOLICY_CACHE_DIR", "XDG_CACHE_HOME", "CUDA_CACHE_PATH")
CHECK = {"source": "kernel void k(global int *n) { atomic_inc(n); }", "global_size": 8, "expect": 8}


def run(_out):
    with tempfile.TemporaryDirectory() as folder:
        kept = os.environ | {"CLPOLICY_CACHE_DIR": folder, "CLPOLICY_LEASE_DIR": folder}
        # Bare pyopencl does not find the extra `intel-cpu`, and both must load the same drivers.
        installed = installed_drivers(os.environ)
        if embedded := embedded_drivers(installed, os.environ):
            own = [driver for driver in installed + embedded if driver not in wheel_drivers()]
            kept = changed(kept, loading_only(own).variables_for_commands(Store(folder)))
            kept["POCL_DEVICES"] = "none"  # or the two might compile on different drivers

        def process(*arguments, is_cold=False, **variables):
            cold = dict.fromkeys(CACHES, tempfile.mkdtemp(dir=folder)) if is_cold else {}
            command = [sys.executable, "-W", "ignore", *arguments]
            return subprocess.run(
                command, env=kept | cold | variables, check=True, stdout=-1
            ).stdout

        times = timings(
            41,
            bare=lambda: process("-c", BARE),
            kept=lambda: process("-c", BOUND, "fastest-gpu"),
            run=lambda: process("-m", "clpolicy", "run", "fastest-gpu", "--", "true"),
        )
        has_a_gpu = any("gpu" in device.type for device in probe_machine().devices)
        target = 1.03 if has_a_gpu else 1.10
        yield paired_ratio("warm start / bare", times["kept"], times["bare"], "<=", target)
        yield paired_ratio(
            "warm `run -- true` / bare", times["run"], times["bare"], "<=", 0.45 if has_a_gpu else 1
        )
        for pocl in wheel_drivers():  # It loads in 10 ms, so our own time shows most.
            only = {"OCL_ICD_VENDORS": pocl.library, "POCL_DEVICES": "pthread"}
            alone = timings(
                41,
                bare=partial(process, "-c", BARE, **only),
                kept=partial(process, "-c", BOUND, "fastest-gpu", **only),
            )
            name = "warm start / bare, on the extra `cpu` alone"
            yield paired_ratio(name, alone["kept"], alone["bare"], "<=", 1.10)
        cold = timings(
            7,
            bare=lambda: process("-c", BARE_KERNEL, is_cold=True),
            first=lambda: process("-c", BOUND, "fastest-gpu", is_cold=True),
        )
        yield paired_ratio(
            "first start / bare with a kernel", cold["first"], cold["bare"], "<=", 1.6
        )

        yield _looking_for_missing_gpus(process, has_a_gpu, median(times["kept"]))
        files = _variants_of_the_policy(Path(folder))
        rounds = [
            {k: float(process("-c", BOUND_TIMED, f)) for k, f in files.items()} for _ in range(32)
        ]
        for key, name, target in (
            ("lease", "a free lease", 1.02),
            ("check", "a check with a kept verdict", 1.02),
            ("program", "a program to build", None),
        ):
            added = median(seconds[key] - seconds["plain"] for seconds in rounds[1:])
            value = 1 + added / median(times["kept"])
            detail = f"{duration(abs(added))} apart"
            yield Figure(f"warm start with {name} / without", value, "<=", target, detail)


def _looking_for_missing_gpus(process, has_a_gpu, whole_start):
    if has_a_gpu:
        count = int(process("-c", COUNTING, "fastest-gpu"))
        return Figure("files of the bus that a warm start reads", count, "<=", 0, "counted")
    codes = BOUND_TIMED, BOUND_TIMED.replace(BOUND, f"{BLIND}; {BOUND}")
    rounds = [[float(process("-c", code, "fastest-gpu")) for code in codes] for _ in range(32)]
    added = median(looking - blind for looking, blind in rounds[1:])
    name = "warm start that looks for a missing GPU / one that does not"
    return Figure(name, 1 + added / whole_start, "<=", 1.02, f"{duration(abs(added))} apart")


def _variants_of_the_policy(folder):
    policy = yaml.safe_load(shipped_policies()["fastest-gpu"].read_text())
    role = policy["roles"]["compute"]
    variants = {
        "plain": policy,
        "lease": policy | {"roles": {"compute": role | {"lease": "wait"}}},
        "check": policy
        | {"checks": {"x": CHECK}, "roles": {"compute": role | {"require": {"passes": "x"}}}},
        "program": policy
        | {
            "programs": {"p": [{"source": CHECK["source"]}]},
            "roles": {"compute": role | {"programs": "p"}},
        },
    }
    for name, variant in variants.items():
        (folder / f"{name}.yaml").write_text(json.dumps(variant))
    return {name: folder / f"{name}.yaml" for name in variants}
