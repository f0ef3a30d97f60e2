"""A whole process that binds a policy, against one that lets pyopencl choose."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from clpolicy.documents.files import shipped

from benchmarks.harness import Figure, duration, timings

BARE = "import pyopencl as cl; cl.CommandQueue(cl.create_some_context(interactive=False))"
BOUND = "import sys, clpolicy; clpolicy.bind_roles(sys.argv[1])['compute'].queue"


def run(_out):
    with tempfile.TemporaryDirectory() as folder:

        def process(code, cache):
            environ = os.environ | {"CLPOLICY_CACHE_DIR": str(cache)}
            policy = shipped("policies") / "fastest-gpu.yaml"
            subprocess.run([sys.executable, "-c", code, policy], env=environ, check=True)

        times = timings(
            51,
            bare=lambda: process(BARE, folder),
            kept=lambda: process(BOUND, Path(folder, "kept")),
            first=lambda: process(BOUND, tempfile.mkdtemp(dir=folder)),
        )
    for name, key, target in (("with verdicts kept", "kept", 1.25), ("on first use", "first", 1.6)):
        # Round by round: a shared machine changes speed by more than is being measured.
        value = median(ours / bare for ours, bare in zip(times[key], times["bare"], strict=True))
        detail = f"{duration(median(times[key]))} against {duration(median(times['bare']))}"
        yield Figure(f"start {name} / bare", value, "<=", target, detail)
