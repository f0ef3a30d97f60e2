"""`clpolicy status`."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..facts.table import Facts
from ..runtime.choosing.status import Status, status
from ..runtime.leases.jobs import Job
from ..text import WIDTH, aligned, duration, printable, shorten, to_json
from .output import complain, paint_for


class _Hardware(NamedTuple):
    """One line of the table."""

    name: str
    state: str
    views: Sequence[Facts] = ()
    holders: Sequence[Job] = ()


def run(options: Namespace) -> bool:
    found = status(is_a_glance=True)
    pieces = list(_hardware(found))
    for problem in found.machine.problems:
        complain("warning", printable(problem))
    for note in found.notes:
        complain("note", note)
    if options.format == "json":
        hardware = [
            {
                "ids": [view.id for view in views],
                "name": name,
                "state": state,
                "holders": _data(jobs),
            }
            for name, state, views, jobs in pieces
        ]
        print(to_json({"hardware": hardware, "waiting": _data(found.waiting)}))
        return True
    paint, indices = paint_for(sys.stdout), found.machine.indices_by_id
    header = ["P:D", "id", "name", "memory in use", "busy", "state"]
    heading, *lines = aligned([header, *(_row(piece, indices) for piece in pieces)], WIDTH)
    print(paint(heading, "heading"))
    for line, piece in zip(lines, pieces, strict=True):
        print(line, *(paint(_line(job), "faint") for job in piece.holders), sep="\n")
    if found.waiting:
        print("", paint("waiting, in order", "heading"), *map(_line, found.waiting), sep="\n")
    return True


def _hardware(found: Status) -> Iterator[_Hardware]:
    by_hardware: dict[str, list[Facts]] = {}
    for device in sorted(found.machine.devices, key=lambda device: bool(device.emulated)):
        by_hardware.setdefault(device.hardware, []).append(device)
    for views in by_hardware.values():
        jobs = {job[:3]: job for view in views for job in found.holders.get(view.id, ())}
        allowed = [view for view in views if view.id not in found.denied]
        if jobs:
            state = "leased"
        elif not allowed:
            state = "denied"
        else:
            state = "broken" if all(view.available is False for view in allowed) else "free"
        yield _Hardware(views[0].name, state, views, list(jobs.values()))
    for gpu in found.machine.missing:
        if not gpu.used:
            yield _Hardware(gpu.name, "missing")


def _row(piece: _Hardware, indices: dict[str, str]) -> list[str]:
    if not piece.views:
        return ["", "", piece.name, "", "", piece.state]
    view = next((view for view in piece.views if view.free_memory is not None), piece.views[0])
    total, free = view.global_memory, view.free_memory
    used = "?" if free is None or total is None else f"{max(total - free, 0) / 2**30:.1f}"
    memory = f"{used} of {total / 2**30:.1f} GiB" if total else "?"
    busy = "?" if view.utilization is None else f"{view.utilization:.0f}%"
    return [indices.get(view.id, ""), view.id, view.board or piece.name, memory, busy, piece.state]


def _line(job: Job) -> str:
    who = f"{shorten(job.user or '?', 12):12} {job.pid:>7}" if job.pid else "in another container"
    age = "" if job.seconds is None else duration(job.seconds)
    text = f"     {who}  {age:>7}  {'(stopped) ' * job.is_stopped}{job.command or ''}"
    return shorten(printable(shorten(text, 2 * WIDTH)), WIDTH).rstrip()


def _data(jobs: Sequence[Job]) -> list[dict[str, object]]:
    return [
        {key: getattr(job, key) for key in ("pid", "user", "command", "seconds")} for job in jobs
    ]
