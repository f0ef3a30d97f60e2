"""``clpolicy bench``, which measures the speed and the bandwidth of devices.

Each figure is stored in the cache folder. It then becomes a *fact* of its device, which is a
property that policies can test and rank by, such as ``measured_gflops``.
"""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping

from ..errors import PolicyError
from ..evaluation.evaluator import evaluate
from ..evaluation.no_device import NoDeviceError
from ..facts.table import Facts
from ..machines.machine import Machine
from ..progress import progress_bar
from ..runtime.drivers.live import observe_live_machine
from ..runtime.drivers.measurements import MEASURED, measure, store_measurements
from ..runtime.drivers.probe import probe
from ..runtime.drivers.records import Runtime
from ..runtime.drivers.sites import under_live_sites
from ..runtime.environment import Environment, read_environment
from ..runtime.leases.holder import leased_for_a_while
from ..runtime.observing.observer import Observer
from ..runtime.opencl.devices import Device
from ..text import aligned, printable, to_json
from .output import complain, drivers_printing_to_stderr

# The heading of the column of each measured fact.
_COLUMNS = {
    "measured_gflops": "FP32 GFLOPS",
    "measured_gflops_fp64": "FP64 GFLOPS",
    "measured_bandwidth": "memory GB/s",
    "measured_host_bandwidth": "host GB/s",
}
# A policy with one role, `device`, that any device suits. Because the policy has a name, variables
# that give devices to the roles of a user's own policy do not apply to it.
_ANY_DEVICE = {"version": 1, "name": "bench", "roles": {"device": None}}

# A device's figures, by the names of their facts. A figure that the device has no means for, such
# as its speed in double precision, is absent.
_Figures = Mapping[str, float]


def run(options: Namespace) -> bool:
    """Measure the selected devices, and print the figures. Return True if none has failed.

    Raises NoDeviceError if no device is selected.
    """
    with drivers_printing_to_stderr():
        results, is_complete = _measure_all(options.selector)

    if options.format == "json":
        print(to_json([_json_of(device, figures) for device, figures in results.items()]))
    else:
        print(*_table(results), sep="\n")
    return is_complete


def _measure_all(selector: str) -> tuple[dict[Facts, _Figures], bool]:
    """Return the figures of each device that could be measured, and whether all could be."""
    environment = read_environment()
    runtime = probe(environment)
    live = observe_live_machine(runtime, Observer(environment))
    for problem in live.machine.problems:
        complain("warning", problem)

    devices = _selected_devices(selector, live.machine, environment)
    results = {}
    for device in devices:
        opencl_device = live.devices[device.id]
        try:
            # Reserve the device, since a job that shared it would spoil the figures.
            with leased_for_a_while(opencl_device, environment):
                results[device] = _measure_with_progress(device, opencl_device, runtime)
            store_measurements(device, results[device], environment.store)
        except PolicyError as error:
            complain("error", printable(f"{device.name} could not be measured: {error}"))
    return results, len(results) == len(devices)


def _selected_devices(selector: str, machine: Machine, environment: Environment) -> list[Facts]:
    """Return the devices that ``selector`` names and the administrator allows, best first."""
    # Evaluating a policy gives the selector the meaning that it has everywhere else, and gives the
    # usual explanation if it names no device.
    allowed, _notes = under_live_sites(machine, environment)
    plan = evaluate(_ANY_DEVICE, allowed, environ=environment.given, pins={"device": selector})
    if not plan.ok:
        raise NoDeviceError(plan)

    # The administrator may have corrected a candidate's facts. Return those that the driver gives.
    uncorrected = {device.id: device for device in machine.devices}
    return [uncorrected[candidate.facts.id] for candidate in plan["device"].candidates]


def _measure_with_progress(device: Facts, opencl_device: Device, runtime: Runtime) -> _Figures:
    with progress_bar(len(MEASURED)) as show:

        def on_figure(fact: str) -> None:
            show(MEASURED.index(fact) + 1, device.name)

        show(0, device.name)
        return measure(device, opencl_device, runtime, on_figure)


def _table(results: Mapping[Facts, _Figures]) -> list[str]:
    rows = [["id", "name", *_COLUMNS.values()]]
    for device, figures in results.items():
        row = [device.id, device.name]
        for fact in _COLUMNS:
            row.append(f"{figures[fact]:,.1f}" if fact in figures else "")
        rows.append(row)
    return aligned(rows)


def _json_of(device: Facts, figures: _Figures) -> dict[str, object]:
    nulls = dict.fromkeys(_COLUMNS)  # Every device has every key, so that scripts need not check.
    return {"id": device.id, "name": device.name, **nulls, **figures}
