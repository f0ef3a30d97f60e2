"""A whole process that binds a policy, against one that lets pyopencl choose."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import medians, ratio
from policy.documents.files import shipped

BARE = "import pyopencl as cl; cl.CommandQueue(cl.create_some_context(interactive=False))"
BOUND = "import sys, policy; policy.bind_roles(sys.argv[1])['compute'].queue"


def run(_out):
    with tempfile.TemporaryDirectory() as folder:

        def process(code, cache):
            environ = os.environ | {"CLPOLICY_CACHE_DIR": str(cache)}
            policy = shipped("policies") / "fastest-gpu.yaml"
            subprocess.run([sys.executable, "-c", code, policy], env=environ, check=True)

        times = medians(
            31,
            bare=lambda: process(BARE, folder),
            kept=lambda: process(BOUND, Path(folder, "kept")),
            first=lambda: process(BOUND, tempfile.mkdtemp(dir=folder)),
        )
    yield ratio("start with verdicts kept / bare", times["kept"], times["bare"], "<=", 1.25)
    yield ratio("start on first use / bare", times["first"], times["bare"], "<=", 1.6)
