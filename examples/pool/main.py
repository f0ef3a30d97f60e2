"""A pool of processes that spread over the devices. Give `executor` to use concurrent.futures."""

import multiprocessing
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from clpolicy import bind_roles

WORKERS = 4


def start_worker(devices):
    global compute
    compute = bind_roles(Path(__file__).with_name("policy.yaml"))["compute"]
    devices.put(compute.facts.name)


def task(number):
    return int((compute.take(np.full(4, number, np.int32)) * 2).get().sum())


if __name__ == "__main__":
    spawn = multiprocessing.get_context("spawn")  # drivers do not survive a fork
    devices = spawn.SimpleQueue()
    if sys.argv[1:] == ["executor"]:
        pool = ProcessPoolExecutor(WORKERS, spawn, start_worker, [devices])
    else:
        pool = spawn.Pool(WORKERS, start_worker, [devices])
    with pool:
        total = sum(pool.map(task, range(16)))
        for name, count in sorted(Counter(devices.get() for _ in range(WORKERS)).items()):
            print(f"{name}: {count} workers")
    print("total", total)
