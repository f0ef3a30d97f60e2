"""What waiting for a device costs, and how soon a waiter has a device that is freed."""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median

from benchmarks.harness import Figure, duration, medians
from clpolicy import bind_roles, probe_machine

POLICY = {"version": 1, "roles": {"a": {"lease": "wait", "count": "all"}}}
WAITER = f"""
import sys, threading, time, clpolicy
def sample(settling, seconds):
    time.sleep(settling)
    began = time.process_time()
    time.sleep(seconds)
    print((time.process_time() - began) / seconds, flush=True)
for line in sys.stdin:
    threading.Thread(target=sample, args=map(float, line.split())).start()
    with clpolicy.bind_roles({POLICY}):
        got = time.monotonic()
    print(got, flush=True)
"""
# The holder is the waiter's sibling, since no process waits for its own ancestor.
HOLDER = f"""
import sys, time, clpolicy
for _ in sys.stdin:
    with clpolicy.bind_roles({POLICY}):
        print(flush=True)
        sys.stdin.readline()
        freed = time.monotonic()
    print(freed, flush=True)
"""
# It fills 60% of each GPU with no lease, and frees it. A buffer takes memory from its first use.
FILLER = """
import sys, time, numpy, pyopencl as cl, clpolicy
role = {"require": {"type": "gpu"}, "count": "all"}
members = clpolicy.bind_roles({"version": 1, "roles": {"a": role}})["a"].members
for _ in sys.stdin:
    buffers = []
    for member in members:
        size = member.facts.global_memory // 10 // 4096 * 4096
        for _ in range(6):
            buffers.append(cl.Buffer(member.context, cl.mem_flags.READ_WRITE, size))
            cl.enqueue_fill_buffer(member.queue, buffers[-1], numpy.int32(0), 0, 4).wait()
    print(flush=True)
    sys.stdin.readline()
    freed = time.monotonic()
    for buffer in buffers:
        buffer.release()
    print(freed, flush=True)
"""


# Each forked child takes a place in the queue as a waiter does, without importing anything again.
QUEUE = """
import os, sys
from clpolicy.runtime.choosing.without_binding import whole_machine
from clpolicy.runtime.drivers.probe import probe
from clpolicy.runtime.environment import read_environment
from clpolicy.runtime.leases.devices import shared_devices
from clpolicy.runtime.leases.holder import LeaseHolder
live, _ = whole_machine(probe(environment := read_environment()))
devices = {id: device.lease_keys for id, device in live.devices.items()}
for _ in range(200):
    if not os.fork():
        holder, shared = LeaseHolder(), shared_devices(devices, environment)
        with shared.table.turn(float("inf")):
            holder.queue_up(shared, devices, 1)
        os.write(1, b".")
        while True:
            holder.wait(shared, devices, 60)
sys.stdin.read()
"""


def run(_out):
    yield from _handover()
    if any(device.is_discrete_gpu for device in probe_machine().devices):
        yield from _beside_a_filled_card()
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
    with _processes(HOLDER, WAITER) as (holder, waiter):
        delays, loads = zip(*(_one_wait(holder, waiter, 0.5, 2) for _ in range(9)), strict=True)
    first, *later = delays  # the first also makes the context
    detail = f"the median is {duration(median(later))}; with a new context, {duration(first)}"
    yield Figure("most ms from a release to the waiter's bind", max(later) * 1e3, "<=", 100, detail)
    yield Figure("% of a core while waiting", median(loads[1:]) * 100, "<=", 1, "over 2 s")


def _beside_a_filled_card():
    rounds = []
    with _processes(FILLER) as (filler,):
        for _ in range(5):
            with _processes(WAITER) as (waiter,):  # A card with its own context is not occupied.
                rounds.append(_one_wait(filler, waiter, 3, 5))
    delays, loads = zip(*rounds, strict=True)
    detail = f"with a new context; the median is {duration(median(delays))}"
    yield Figure("most s from freed memory to the waiter's bind", max(delays), "<=", 2, detail)
    yield Figure("% of a core while waiting for memory", median(loads) * 100, "<=", 1, "over 5 s")


@contextmanager
def _processes(*codes):
    """Start Pythons that share a table of leases, and that end with their input."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        options = {"env": os.environ | {"CLPOLICY_LEASE_DIR": folder}, "stdin": -1, "stdout": -1}
        started = (subprocess.Popen([sys.executable, "-c", c], text=True, **options) for c in codes)
        yield list(map(stack.enter_context, started))


def _one_wait(blocker, waiter, settling, seconds):
    """Return the time from the end of an obstacle to the waiter's bind, and the waiter's load."""
    _ask(blocker)
    load = float(_ask(waiter, settling, seconds))
    time.sleep(random.random() * 1.2)
    freed = float(_ask(blocker))
    return float(waiter.stdout.readline()) - freed, load


def _ask(process, *words):
    print(*words, file=process.stdin, flush=True)
    return process.stdout.readline()
