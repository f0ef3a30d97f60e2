"""`clpolicy bench`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import PolicyError
from ..evaluation.evaluator import evaluate
from ..evaluation.plan import NoDeviceError
from ..facts.table import Facts
from ..runtime.isolation.settings import isolation_in
from ..runtime.live.measuring import measure
from ..runtime.live.probe import probe
from ..runtime.store.measurements import MEASURED, store
from ..text import aligned, printable, shorten, to_json
from .output import complain

_ANY_DEVICE = {"version": 1, "name": "bench", "roles": {"device": None}}
_BAR_WIDTH = 24


def run(options: Namespace) -> bool:
    with _drivers_printing_to_stderr():
        results, is_complete = _measure_all(options.selector)
    if options.format == "json":
        print(to_json([{"id": d.id, "name": d.name, **values} for d, values in results.items()]))
    else:
        header = ["id", "name", "FP32 GFLOPS", "memory GB/s", "host GB/s"]
        rows = [[d.id, d.name, *(f"{v:,.1f}" for v in vs.values())] for d, vs in results.items()]
        print(*aligned([header, *rows]), sep="\n")
    return is_complete


@contextmanager
def _drivers_printing_to_stderr() -> Iterator[None]:
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _measure_all(selector: str) -> tuple[dict[Facts, dict[str, float]], bool]:
    live = probe(isolation_in(os.environ))
    for problem in live.machine.problems:
        complain("warning", problem)
    plan = evaluate(_ANY_DEVICE, live.machine, environ=os.environ, pins={"device": selector})
    if not plan.ok:
        raise NoDeviceError(plan)
    devices = [candidate.facts for candidate in plan["device"].candidates]
    results: dict[Facts, dict[str, float]] = {}
    for number, device in enumerate(devices):

        def show(fact: str | None, number: int = number) -> None:
            done = number * len(MEASURED) + (MEASURED.index(fact) + 1 if fact else 0)
            _show(done, len(devices) * len(MEASURED), devices[number])

        try:
            show(None)
            results[device] = measure(live, device, show)
            store(device, results[device])
        except PolicyError as error:
            _clear()
            complain("error", printable(f"{device.name} could not be measured: {error}"))
    _clear()
    return results, len(results) == len(devices)


def _show(done: int, total: int, device: Facts) -> None:
    if sys.stderr.isatty():
        bar = ("#" * (_BAR_WIDTH * done // total)).ljust(_BAR_WIDTH, ".")
        line = f"[{bar}] {done}/{total} {printable(shorten(device.name, 40))}"
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)


def _clear() -> None:
    if sys.stderr.isatty():
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
