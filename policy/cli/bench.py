"""`clpolicy bench`."""

from __future__ import annotations

import os
from argparse import Namespace

from ..errors import PolicyError
from ..evaluation.corrections import under_sites
from ..evaluation.evaluator import evaluate
from ..evaluation.plan import NoDeviceError
from ..facts.table import Facts
from ..progress import clear_progress, show_progress
from ..runtime.isolation.settings import isolation_in
from ..runtime.live.measuring import measure
from ..runtime.live.probe import probe
from ..runtime.live.request import current_folder, variables_in
from ..runtime.live.sites import sites_in_force
from ..runtime.store.measurements import MEASURED, store
from ..text import aligned, printable, to_json
from .output import complain, drivers_printing_to_stderr

_ANY_DEVICE = {"version": 1, "name": "bench", "roles": {"device": None}}


def run(options: Namespace) -> bool:
    with drivers_printing_to_stderr():
        results, is_complete = _measure_all(options.selector)
    if options.format == "json":
        print(to_json([{"id": d.id, "name": d.name, **values} for d, values in results.items()]))
    else:
        header = ["id", "name", "FP32 GFLOPS", "memory GB/s", "host GB/s"]
        rows = [[d.id, d.name, *(f"{v:,.1f}" for v in vs.values())] for d, vs in results.items()]
        print(*aligned([header, *rows]), sep="\n")
    return is_complete


def _measure_all(selector: str) -> tuple[dict[Facts, dict[str, float]], bool]:
    live = probe(isolation_in(os.environ))
    for problem in live.machine.problems:
        complain("warning", problem)
    environ = variables_in(None)
    machine = under_sites(sites_in_force(environ, current_folder()), live.machine)
    plan = evaluate(_ANY_DEVICE, machine, environ=environ, pins={"device": selector})
    if not plan.ok:
        raise NoDeviceError(plan)
    listed = {device.id: device for device in live.machine.devices}  # as the drivers show them
    devices = [listed[candidate.facts.id] for candidate in plan["device"].candidates]
    results: dict[Facts, dict[str, float]] = {}
    for number, device in enumerate(devices):

        def show(fact: str | None, number: int = number) -> None:
            done = number * len(MEASURED) + (MEASURED.index(fact) + 1 if fact else 0)
            show_progress(done, len(devices) * len(MEASURED), devices[number].name)

        try:
            show(None)
            results[device] = measure(live, device, show)
            store(device, results[device])
        except PolicyError as error:
            clear_progress()
            complain("error", printable(f"{device.name} could not be measured: {error}"))
    clear_progress()
    return results, len(results) == len(devices)
