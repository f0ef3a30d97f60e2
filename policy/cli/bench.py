"""`clpolicy bench`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import PolicyError
from ..facts.table import Facts
from ..runtime.entry import bind_roles
from ..runtime.measurements import MEASURED, store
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
    pins = {"device": selector}
    roles = bind_roles(_ANY_DEVICE, pins=pins)
    devices = [candidate.facts for candidate in roles.plan["device"].candidates]
    from ..runtime.bench import measure

    results: dict[Facts, dict[str, float]] = {}
    for number, device in enumerate(devices):
        values: dict[str, float] = {}
        try:
            binding = roles.switch("device", device.id)
            assert binding is not None
            _show(number * len(MEASURED), len(devices) * len(MEASURED), device)
            for fact, value in measure(binding):
                values[fact] = value
                _show(number * len(MEASURED) + len(values), len(devices) * len(MEASURED), device)
            store(device, values)
            results[device] = values
        except PolicyError as error:
            _clear()
            complain("error", f"{device.name} could not be measured: {error}")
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
