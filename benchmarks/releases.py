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
TARGETS = {"gpu ordinary": 1.05, "gpu pinned": 1.05, "gpu locked": 1.05}
TARGETS |= {"cpu light": None, "cpu heavy": None}
HEAVY_ROUNDS = 16


def run(_out):
    if not (baseline := os.environ.get("CLPOLICY_BASELINE")):
        print("  skipped: CLPOLICY_BASELINE is not set")
        return
    roles, rounds = bind_roles(POLICY), 0
    if "gpu" in roles:
        rounds = calibrated(roles["gpu"], *(np.zeros(LENGTH, np.float32) for _ in range(2)))[
            0
        ].rounds
    with ExitStack() as stack:
        ours, theirs = (stack.enter_context(worker(rounds, *path)) for path in ([], [baseline]))
        for case, target in TARGETS.items():
            if case.split()[0] in roles:
                turns = [(ask(ours, case), ask(theirs, case)) for _ in range(ROUNDS)]
                yield paired_ratio(
                    f"{case}: map / baseline", *zip(*turns, strict=True), "<=", target
                )


def worker(rounds, *first_on_the_path):
    code = f"import sys; sys.path[:0] = sys.argv[1:]; import {__name__} as m; m.serve({rounds})"
    command = [sys.executable, "-c", code, *first_on_the_path]
    root = Path(__file__).parents[1]
    return subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1, cwd=root)


def ask(process, case):
    print(case, file=process.stdin)
    return float(process.stdout.readline())


def serve(rounds):
    """Time one call of `map` for each line of input. A new case is checked first."""
    roles, prepared = bind_roles(POLICY), None
    with ExitStack() as locks:
        for line in sys.stdin:
            role, kind = line.split()
            if line != prepared:
                locks.close()
                make = roles[role].empty if kind == "pinned" else np.empty
                work = {"light": 1, "heavy": HEAVY_ROUNDS}.get(kind, rounds)
                job, prepared = Job(make(LENGTH, "f4"), make(LENGTH, "f4"), work), line
                job.source[:] = np.resize(np.arange(1_000_003, dtype=np.float32), LENGTH)
                if kind == "locked":
                    locks.enter_context(roles[role].page_locked(job.source, job.target))
                job.timed(1, map=job.mapped(roles[role]))
            began = time.perf_counter()
            job.mapped(roles[role])()
            print(time.perf_counter() - began, flush=True)
