"""`map` against that of another release, which is installed in the folder CLPOLICY_BASELINE.

Each release runs in a process of its own, and the two take turns.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.harness import paired_ratio
from benchmarks.mapping import LENGTH, POLICY, Job, calibrated
from clpolicy import bind_roles

ROUNDS = 31


def run(_out):
    roles, baseline = bind_roles(POLICY), os.environ.get("CLPOLICY_BASELINE")
    if not baseline or "gpu" not in roles:
        print("  skipped: it needs a GPU, and CLPOLICY_BASELINE")
        return
    job, _ = calibrated(roles["gpu"], np.zeros(LENGTH, "f4"), np.zeros(LENGTH, "f4"))
    with worker(job.rounds) as ours, worker(job.rounds, baseline) as theirs:
        for kind in ("ordinary", "pinned", "locked"):
            turns = [(ask(ours, kind), ask(theirs, kind)) for _ in range(ROUNDS)]
            name = f"{kind} arrays: map / the baseline's"
            yield paired_ratio(name, *zip(*turns, strict=True), "<=", 1.05)


def worker(rounds, *first_on_the_path):
    code = f"import sys; sys.path[:0] = sys.argv[1:]; import {__name__} as m; m.serve({rounds})"
    command = [sys.executable, "-c", code, *first_on_the_path]
    root = Path(__file__).parents[1]
    return subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1, cwd=root)


def ask(process, kind):
    print(kind, file=process.stdin)
    return float(process.stdout.readline())


def serve(rounds):
    """Time one call of `map` for each kind of array that is read. A new kind is checked first."""
    gpu, prepared = bind_roles(POLICY)["gpu"], None
    with ExitStack() as locks:
        for kind in map(str.strip, sys.stdin):
            if kind != prepared:
                locks.close()
                make = gpu.empty if kind == "pinned" else np.empty
                job, prepared = Job(make(LENGTH, "f4"), make(LENGTH, "f4"), rounds), kind
                job.source[:] = np.resize(np.arange(1_000_003, dtype=np.float32), LENGTH)
                if kind == "locked":
                    locks.enter_context(gpu.page_locked(job.source, job.target))
                job.timed(1, map=job.mapped(gpu))
            began = time.perf_counter()
            job.mapped(gpu)()
            print(time.perf_counter() - began, flush=True)
