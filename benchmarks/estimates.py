"""Of the pairs of GPUs measured over 25% apart, how often the faster is ranked first."""

import csv
import os
from itertools import permutations
from pathlib import Path

from benchmarks.harness import Figure
from clpolicy import load_machine

FACTS = ("name", "board", "platform", "compute_capability", "compute_units", "clock_mhz")


def run(_out):
    if not (corpus := os.environ.get("CLPOLICY_CORPUS")):
        print("  skipped: CLPOLICY_CORPUS does not name a folder with speeds.tsv")
        return
    with Path(corpus, "speeds.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    devices = [{"type": "gpu"} | {fact: row[fact] for fact in FACTS if row[fact]} for row in rows]
    measured = [float(row["fp32_gflops"]) for row in rows]
    pairs = [
        (a, b) for a, b in permutations(range(len(rows)), 2) if measured[a] > 1.25 * measured[b]
    ]

    def share(name, scores, target):
        right = sum(scores[faster] > scores[slower] for faster, slower in pairs)
        detail = f"{right} of {len(pairs)} pairs of {len(rows)} GPUs"
        return Figure(name, 100 * right / len(pairs), ">=", target, detail)

    naive = [int(row["compute_units"]) * int(row["clock_mhz"]) for row in rows]
    yield share("% right by units x clock", naive, None)
    machine = load_machine({"version": 1, "devices": devices})
    yield share("% right by gflops", [device.gflops for device in machine.devices], 96)
