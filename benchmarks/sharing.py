"""What waiting for a lease costs, and how soon a waiter has a device that is freed."""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from functools import partial
from statistics import median

from benchmarks.harness import Figure, duration, medians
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


# Each forked child takes a place in the queue as a waiter does, without importing anything again.
QUEUE = """
import os, sys
from clpolicy.runtime.choosing.commands import whole_machine
from clpolicy.runtime.drivers.probe import probe
from clpolicy.runtime.environment import read_environment
from clpolicy.runtime.leases.holder import LeaseHolder, shared_devices
live, _ = whole_machine(probe(environment := read_environment()))
devices = {id: device.lease_keys for id, device in live.devices.items()}
for _ in range(200):
    if not os.fork():
        holder, shared = LeaseHolder(), shared_devices(devices, environment)
        with shared.table.turn(float("inf")):
            holder.queue_up(shared, devices)
        os.write(1, b".")
        while True:
            holder.wait(shared, dict.fromkeys(devices, False), 60)
sys.stdin.read()
"""


def run(_out):
    yield from _handover()
    yield _status_of_a_long_queue()


def _status_of_a_long_queue():
    with tempfile.TemporaryDirectory() as folder:
        environ = os.environ | {"CLPOLICY_LEASE_DIR": folder}
        command = sys.executable, "-m", "clpolicy", "status"
        options = {"env": environ, "stdin": -1, "stdout": -1, "start_new_session": True}
        with (
            bind_roles(POLICY, environ=environ),
            subprocess.Popen([sys.executable, "-c", QUEUE], **options) as queue,
        ):
            try:
                assert len(queue.stdout.read(200)) == 200
                show = partial(subprocess.run, command, env=environ, stdout=-1, check=True)
                assert show().stdout.count(b"\n") > 200
                seconds = medians(5, status=show)["status"]
            finally:
                os.killpg(queue.pid, signal.SIGKILL)
    return Figure("seconds of `status` with 200 waiters", seconds, "<=", 1, "the median of 5")


def _handover():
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
