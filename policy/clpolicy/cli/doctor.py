"""`clpolicy doctor`."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Container, Iterator, Sequence

from ..documents.findings import InvalidPolicyError
from ..evaluation.explanation import missing_lines, no_driver
from ..facts.table import Facts
from ..machines.machine import Machine
from ..machines.missing_gpu import MissingGpu
from ..runtime.drivers.doctor import DriverHealth, examine
from ..runtime.drivers.sites import under_live_sites
from ..runtime.environment import read_environment
from ..runtime.system.gpus import why_a_gpu_may_be_unseen
from ..text import Paint, printable, to_json, wrapped
from .output import complain, complain_of, paint_for


def run(options: Namespace) -> bool:
    environment = read_environment()
    examined = examine(environment)
    machine, drivers = examined.machine, examined.drivers
    is_site_valid = True
    try:
        machine, notes = under_live_sites(machine, environment)
    except InvalidPolicyError as error:  # The drivers' health is still worth showing.
        complain_of(error)
        notes, is_site_valid = [], False
    for note in notes:
        complain("note", note)
    gpus = _listed_gpus(examined.machine)
    has_a_gpu = any(view.id not in examined.failed for views in gpus for view in views)
    is_a_gpu_lost = any(g.is_lost and not (g.integrated and has_a_gpu) for g in machine.missing)
    has_devices = any(driver.devices for driver in drivers)
    has_a_fault = is_a_gpu_lost or any(driver.problem for driver in drivers)
    is_healthy = has_devices and is_site_valid and not has_a_fault
    if options.format == "json":
        missing = [gpu.data() for gpu in machine.missing]
        print(to_json({"ok": is_healthy, "missing": missing, "drivers": list(map(_data, drivers))}))
    else:
        paint = paint_for(sys.stdout)
        lines = _gpu_lines(gpus, machine.missing, examined.failed, paint)
        summary = "\n".join(lines) or _no_gpu()
        in_order = sorted(drivers, key=lambda health: health.driver.file)
        print(summary, *(_described(driver, paint) for driver in in_order), sep="\n\n")
    if not has_devices and not machine.missing:
        print(no_driver(names_the_doctor=False), file=sys.stderr)
    return is_healthy


def _no_gpu() -> str:
    if why := why_a_gpu_may_be_unseen():
        return f"OpenCL lists no GPU. clpolicy could not tell whether there is one:\n{why}."
    return "The system shows no GPU, and OpenCL lists none."


def _listed_gpus(machine: Machine) -> list[list[Facts]]:
    """Return the views of each real GPU."""
    views: dict[str, list[Facts]] = {}
    for device in machine.devices:
        if "gpu" in device.type and not device.emulated:
            views.setdefault(device.hardware, []).append(device)
    return list(views.values())


def _gpu_lines(
    gpus: list[list[Facts]], missing: Sequence[MissingGpu], failed: Container[str], paint: Paint
) -> Iterator[str]:
    added = {(gpu.vendor, gpu.pci) for gpu in missing if gpu.used}
    for views in gpus:
        gpu = next((view for view in views if view.pci), views[0])
        if (gpu.vendor, gpu.pci) not in added:
            label = (gpu.board or gpu.name) + (f" ({gpu.pci})" if gpu.pci else "")
            works = any(view.id not in failed for view in views)
            state = paint("ok", "good") if works else paint("FAULT", "error") + ", see its driver"
            yield f"{paint(printable(label), 'heading')}: {state}"
    for lost in missing:
        yield from missing_lines(lost, paint)


def _data(health: DriverHealth) -> dict[str, object]:
    devices = [
        {"name": device.name, "platform": device.platform_name, "kernel": kernel}
        | ({"leased": health.spared[device.key]} if device.key in health.spared else {})
        for device, kernel in health.devices
    ]
    fault = health.problem.description if health.problem else None
    found = {"loads": health.loads, "devices": devices, "fault": fault, "mend": health.fix}
    return health.driver._asdict() | found


def _described(health: DriverHealth, paint: Paint) -> str:
    state = paint("FAULT", "error") if health.problem else paint("ok", "good")
    loads = "loads" if health.loads else "does not load"
    rows = [("library", f"{health.driver.library}: {loads}")]
    for device, kernel in health.devices:
        outcome = f"test kernel {kernel}"
        if device.key in health.spared:
            outcome = f"left alone, since it is {health.spared[device.key]}"
        rows.append(("device", f"{device.name} on {device.platform_name}: {outcome}"))
    if health.problem:
        rows.append(("fault", health.problem.description))
    elif not health.devices:
        rows.append(("device", "none"))
    if health.fix:
        rows.append(("fix", health.fix))
    lines = [f"{paint(printable(health.driver.file), 'heading')}: {state}"]
    for label, text in rows:
        start = f"  {label:9}"
        lines += wrapped(text, start) if label == "fix" else [start + printable(text)]
    return "\n".join(lines)
