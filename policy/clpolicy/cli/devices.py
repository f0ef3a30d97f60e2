"""``clpolicy devices``, which lists the devices of this machine, or of one that a file describes.

It has three forms of output:

* a table, with one line for each device;
* with ``--all``, a sheet for each device with all its *facts*, the properties that a policy tests;
* with ``--format json``, a *machine file*, which ``--machine`` can read back on any computer.

``P:D`` stands for a device's *indices*: the number of its OpenCL platform, and its own number on
that platform. Not every machine file has them.
"""

from __future__ import annotations

import sys
import textwrap
from argparse import Namespace

from ..evaluation.explanation import missing_lines, no_driver
from ..facts.table import FACTS, Facts
from ..facts.values import format_size, format_value
from ..machines.machine import Machine, machine_data
from ..machines.speed import origin_of_speed
from ..text import WIDTH, aligned, printable, series, to_json
from .inputs import machine_named
from .output import complain, paint_for

# A sheet's values start in this column: after an indent, the longest name of a fact, and a gap.
_LABEL_WIDTH = 2 + max(map(len, FACTS)) + 2

# The process ids of the *holders* of one device, which are the jobs that have reserved it with a
# lease. A job in another container has None, because its process id would mean nothing here.
_Holders = list[int | None]


def run(options: Namespace) -> bool:
    """Print the devices. Always returns True, since having no device is an answer too."""
    if options.machine is None:
        machine, holders_by_id = _live_machine()
    else:
        machine = machine_named(options.machine)
        holders_by_id = {}
    _tell_what_is_wrong(machine, is_json=options.format == "json")

    indices_by_id = machine.indices_by_id
    if options.format == "json":
        data = machine_data(machine)
        if indices_by_id:
            data = data | {"indices": indices_by_id, "leases": holders_by_id}
        print(to_json(data))
    elif machine.devices and options.all:
        sheets = []
        for device in machine.devices:
            indices = indices_by_id.get(device.id)
            sheets.append(_sheet(device, indices, holders_by_id.get(device.id)))
        print("\n\n".join(sheets))
    elif machine.devices:
        print(*_table(machine), sep="\n")
    return True


def _live_machine() -> tuple[Machine, dict[str, _Holders]]:
    """Return this machine, and by their ids the holders of the devices that have any."""
    from ..runtime.choosing.status import status  # `--machine` needs nothing of the runtime.

    # A glance, as `clpolicy status` takes, makes no context and so can miss a broken driver.
    snapshot = status(is_a_glance=False)
    holders_by_id = {}
    for device_id, jobs in snapshot.holders.items():
        if jobs:
            holders_by_id[device_id] = [job.pid for job in jobs]
    return snapshot.machine, holders_by_id


def _tell_what_is_wrong(machine: Machine, is_json: bool) -> None:
    """Tell of the drivers that have failed, and of the GPUs that OpenCL does not list."""
    for problem in machine.problems:
        complain("warning", printable(problem))

    # The JSON has a key for these GPUs. One that is `used` is listed after all, through a driver
    # that clpolicy has added.
    for gpu in machine.missing:
        if not gpu.used and not is_json:
            print(*missing_lines(gpu, paint_for(sys.stderr)), sep="\n", file=sys.stderr)

    if not machine.devices and not machine.missing:
        print(no_driver(), file=sys.stderr)


def _table(machine: Machine) -> list[str]:
    indices_by_id = machine.indices_by_id
    rows = [["P:D", "id", "name", "type", "memory", "gflops", "platform"]]
    for device in machine.devices:
        indices = indices_by_id.get(device.id, "")
        kind = "broken" if device.available is False else ",".join(device.type)
        memory = format_size(device.global_memory) if device.global_memory else ""
        speed = f"{device.gflops:,.0f}"
        rows.append([indices, device.id, device.name, kind, memory, speed, device.platform or ""])

    if not indices_by_id:
        rows = [row[1:] for row in rows]
    return aligned(rows, WIDTH)


def _sheet(device: Facts, indices: str | None, holders: _Holders | None) -> str:
    """Return a heading for the device, and below it one entry for each fact that is known."""
    paint = paint_for(sys.stdout)
    lines = [paint(printable(f"{device.id}  {device.name}"), "heading")]

    for label, value in _sheet_entries(device, indices, holders).items():
        value_lines = textwrap.wrap(
            printable(value),
            width=WIDTH,
            initial_indent=f"  {label}".ljust(_LABEL_WIDTH),
            subsequent_indent=" " * _LABEL_WIDTH,
            break_on_hyphens=False,
        )
        # Wrapping may have brought a `::` to the start of a line, where GitHub Actions would take
        # it for a command. So the lines are made printable once more.
        entry = "\n".join(map(printable, value_lines))

        # A *derived* fact is one that clpolicy has worked out, and no driver has reported. The
        # value of `gflops` tells its origin already.
        if label in device.derived and label != "gflops":
            entry += paint(" (derived)", "faint")
        lines.append(entry)
    return "\n".join(lines)


def _sheet_entries(device: Facts, indices: str | None, holders: _Holders | None) -> dict[str, str]:
    """Return the values on a device's sheet by their labels, in the order in which they stand."""
    entries = {}
    if indices:
        entries["P:D"] = indices
    if holders:
        entries["lease"] = f"held by {series(map(_holder_name, holders))}"

    for name, fact in FACTS.items():
        value = getattr(device, name)
        if value is not None and name not in ("id", "name"):  # The heading has those two.
            entries[name] = format_value(fact, value)
    entries["gflops"] += f", {origin_of_speed(device)}"
    entries["hardware"] = device.hardware
    return entries


def _holder_name(pid: int | None) -> str:
    return f"process {pid}" if pid else "a container"
