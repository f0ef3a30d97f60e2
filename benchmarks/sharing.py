"""What waiting for a lease costs, and how soon a waiter has a device that is freed."""

import os
import random
import subprocess
import sys
import tempfile
import time
from statistics import median

from benchmarks.harness import Figure, duration
from clpolicy import bind_roles

POLICY = {"version": 1, "roles": {"a": {"lease": "wait", "count": "all"}}}
WAITER = f"""
import sys, threading, time, clpolicy
def sample():
    time.sleep(0.5)
    began = time.process_time()
    time.sleep(2)
    print((time.process_time() - began) / 2, flush=True)
for _ in sys.stdin:
    threading.Thread(target=sample).start()
    with clpolicy.bind_roles({POLICY}):
        got = time.monotonic()
    print(got, flush=True)
"""


def run(_out):
    delays, loads = [], []
    with tempfile.TemporaryDirectory() as folder:
        environ = os.environ | {"CLPOLICY_LEASE_DIR": folder}
        command = sys.executable, "-c", WAITER
        with subprocess.Popen(command, env=environ, stdin=-1, stdout=-1, text=True) as waiter:
            for _ in range(9):
                with bind_roles(POLICY, environ=environ):
                    print(file=waiter.stdin, flush=True)
                    loads.append(float(waiter.stdout.readline()))
                    time.sleep(random.random() / 10)
                    freed = time.monotonic()
                delays.append(float(waiter.stdout.readline()) - freed)
    first, *later = delays  # the first also makes the context
    detail = f"the median is {duration(median(later))}; with a new context, {duration(first)}"
    yield Figure("most ms from a release to the waiter's bind", max(later) * 1e3, "<=", 100, detail)
    yield Figure("% of a core while waiting", median(loads[1:]) * 100, "<=", 1, "over 2 s")
