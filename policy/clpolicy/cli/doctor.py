"""``clpolicy doctor``, which says why a GPU is missing, and shows the health of each driver.

``runtime/drivers/doctor.py`` does the examining. This module decides whether the machine counts as
healthy, and prints a line for each GPU and then a paragraph for each driver. The terms are these:

* A *card* is one piece of hardware, and a *view* is a card as one driver shows it. A card that two
  drivers serve has two views, and OpenCL lists each as a device.
* A *missing GPU* is one that the system shows and OpenCL does not list.
* The *health check* runs a small kernel on a device, and checks the result.
"""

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
from ..runtime.environment import Environment, read_environment
from ..runtime.system.gpus import why_a_gpu_may_be_unseen
from ..text import Paint, printable, to_json, wrapped
from .output import complain, complain_of, paint_for

_Card = list[Facts]  # The views of one card.


def run(options: Namespace) -> bool:
    """Examine this machine, and print the results. Return True if the machine is healthy.

    It is healthy if it has a device, no driver has a fault, no GPU that matters is missing, and the
    administrator's files are valid.
    """
    environment = read_environment()
    examined = examine(environment)
    drivers = examined.drivers
    cards = _listed_gpus(examined.machine)
    machine, is_site_valid = _under_sites_if_valid(examined.machine, environment)

    has_devices = any(driver.devices for driver in drivers)
    has_a_fault = any(driver.problem for driver in drivers)
    lacks_a_gpu = _lacks_a_gpu_that_matters(machine.missing, cards, examined.failed)
    is_healthy = has_devices and is_site_valid and not has_a_fault and not lacks_a_gpu

    if options.format == "json":
        missing = [gpu.data() for gpu in machine.missing]
        driver_entries = list(map(_json_of_driver, drivers))
        print(to_json({"ok": is_healthy, "missing": missing, "drivers": driver_entries}))
    else:
        paint = paint_for(sys.stdout)
        gpu_lines = _gpu_lines(cards, machine.missing, examined.failed, paint)
        paragraphs = ["\n".join(gpu_lines) or _no_gpu()]
        for health in sorted(drivers, key=lambda health: health.driver.file):
            paragraphs.append(_paragraph_on_driver(health, paint))
        # A healthy machine can still lack a GPU, and the advice for that GPU stands above.
        if is_healthy and not machine.missing:
            paragraphs.append("No fault was found.")
        print("\n\n".join(paragraphs))

    if not has_devices and not machine.missing:
        print(no_driver(names_the_doctor=False), file=sys.stderr)
    return is_healthy


def _under_sites_if_valid(machine: Machine, environment: Environment) -> tuple[Machine, bool]:
    """Return the machine under the site's files, and whether those files are valid.

    An administrator denies devices in those files. If one is invalid, its error is shown and the
    machine is returned as it is, because the drivers' health is still worth showing.
    """
    try:
        machine, notes = under_live_sites(machine, environment)
    except InvalidPolicyError as error:
        complain_of(error)
        return machine, False

    for note in notes:
        complain("note", note)
    return machine, True


def _listed_gpus(machine: Machine) -> list[_Card]:
    """Return the real GPUs that OpenCL lists. A GPU that software emulates is left out."""
    cards: dict[str, _Card] = {}
    for device in machine.devices:
        if "gpu" in device.type and not device.emulated:
            cards.setdefault(device.hardware, []).append(device)
    return list(cards.values())


def _works(card: _Card, failed_ids: Container[str]) -> bool:
    """Return True unless the card fails the health check under each of its drivers."""
    return any(view.id not in failed_ids for view in card)


def _lacks_a_gpu_that_matters(
    missing: Sequence[MissingGpu], cards: Sequence[_Card], failed_ids: Container[str]
) -> bool:
    """Return True if a GPU is missing that nobody has hidden or denied on purpose.

    A missing integrated GPU does not matter as long as some other GPU works.
    """
    has_a_working_gpu = any(_works(card, failed_ids) for card in cards)
    for gpu in missing:
        is_dispensable = gpu.integrated and has_a_working_gpu
        if gpu.is_lost and not is_dispensable:
            return True
    return False


def _gpu_lines(
    cards: Sequence[_Card], missing: Sequence[MissingGpu], failed_ids: Container[str], paint: Paint
) -> Iterator[str]:
    """Yield a line for each GPU that OpenCL lists, and then the diagnosis of each missing GPU."""
    # A missing GPU is `used` if clpolicy loads its unregistered driver, so that only other programs
    # lack it. It is then among the cards too, but is shown only once, with its diagnosis.
    shown_as_missing = {(gpu.vendor, gpu.pci) for gpu in missing if gpu.used}

    for card in cards:
        view = _view_with_an_address(card)
        if (view.vendor, view.pci) in shown_as_missing:
            continue
        label = view.board or view.name
        if view.pci:
            label += f" ({view.pci})"
        if _works(card, failed_ids):
            state = paint("ok", "good")
        else:
            state = paint("FAULT", "error") + ", see its driver"
        yield f"{paint(printable(label), 'heading')}: {state}"

    for gpu in missing:
        yield from missing_lines(gpu, paint)


def _view_with_an_address(card: _Card) -> Facts:
    """Return the first view that knows the card's PCI address, or else the first view."""
    for view in card:
        if view.pci:
            return view
    return card[0]


def _no_gpu() -> str:
    """Return what stands in place of the lines on GPUs if there are none."""
    reason = why_a_gpu_may_be_unseen()
    if reason:
        return f"OpenCL lists no GPU. clpolicy could not tell whether there is one:\n{reason}."
    return "The system shows no GPU, and OpenCL lists none."


def _paragraph_on_driver(health: DriverHealth, paint: Paint) -> str:
    state = paint("FAULT", "error") if health.problem else paint("ok", "good")
    lines = [f"{paint(printable(health.driver.file), 'heading')}: {state}"]

    def add(label: str, text: str) -> None:
        lines.append(_row_start(label) + printable(text))

    loads = "loads" if health.loads else "does not load"
    add("library", f"{health.driver.library}: {loads}")

    for device, kernel_outcome in health.devices:
        # A device is `spared` the health check while another job has reserved it.
        if device.key in health.spared:
            outcome = f"left alone, since it is {health.spared[device.key]}"
        else:
            outcome = f"test kernel {kernel_outcome}"
        add("device", f"{device.name} on {device.platform_name}: {outcome}")

    if health.problem:
        add("fault", health.problem.description)
    elif not health.devices:
        add("device", "none")
    if health.fix:
        lines.extend(wrapped(health.fix, _row_start("fix")))
    return "\n".join(lines)


def _row_start(label: str) -> str:
    return f"  {label:9}"


def _json_of_driver(health: DriverHealth) -> dict[str, object]:
    devices = []
    for device, kernel_outcome in health.devices:
        entry = {"name": device.name, "platform": device.platform_name, "kernel": kernel_outcome}
        if device.key in health.spared:
            entry["leased"] = health.spared[device.key]
        devices.append(entry)

    return {
        **health.driver._asdict(),
        "loads": health.loads,
        "devices": devices,
        "fault": health.problem.description if health.problem else None,
        "mend": health.fix,
    }
