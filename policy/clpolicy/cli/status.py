"""``clpolicy status``, which shows who uses each card of this machine, and who is waiting.

``runtime/choosing/status.py`` gathers a snapshot, in which everything is listed by device. This
module regroups it by card, and prints a table with the jobs under each row, and then the queue::

    P:D  id          PCI address   name       memory in use    state
    0:0  gpu-af31ab  0000:01:00.0  NVIDIA T4  6.0 of 16.0 GiB  leased
         root           13440       3s  ./solve

    waiting, in order
         root           13476       1s  ./quick
           wants gpu-af31ab

The terms are these:

* A *card* is one piece of hardware, which here may also be a CPU. A *view* is a card as one driver
  shows it. OpenCL lists each view as a device, with an id of its own.
* A *lease* reserves a card for a job. The job is then its *holder*, and a job that queues for a
  lease is a *waiter*.
* A card is *occupied* if other processes have filled its memory.
* A *missing GPU* is one that the system shows and OpenCL does not list. It has no views.
* ``P:D`` is the number of a view's platform, and the view's number on that platform.
"""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..evaluation.explanation import no_driver
from ..facts.table import Facts
from ..runtime.choosing.status import Status, status
from ..runtime.leases.jobs import Job, Waiter
from ..text import WIDTH, aligned, duration, printable, series, shorten, to_json, wrapped
from .output import complain, paint_for

_HEADER = ("P:D", "id", "PCI address", "name", "memory in use", "busy", "state")
_INDENT = " " * 5
_USER_WIDTH = 12
_GIB = 2**30


class _Memory(NamedTuple):
    """A card's memory, in bytes. The names of the fields are keys of the JSON."""

    used: int
    total: int


class _Card(NamedTuple):
    """All that is shown of one card."""

    name: str
    state: str  # One of the words that `_state_of` returns, or "missing".
    pci: str | None
    views: Sequence[Facts] = ()
    memory: _Memory | None = None  # None if no driver tells how much is free.
    why_denied: str | None = None  # The administrator's reason, if every view is denied.
    holders: Sequence[Job] = ()
    jobs_without_lease: Sequence[Job] = ()
    # Every process that NVIDIA's driver knows on the card. The jobs above may be among them.
    processes: Sequence[Job] = ()


def run(options: Namespace) -> bool:
    """Print the cards and the queue, and return True, which makes the exit status 0.

    If an administrator's file is invalid, they are still printed, and then its error is raised.
    """
    # A glance makes no context on any device, so it disturbs no job.
    snapshot = status(is_a_glance=True)
    cards = _cards_in(snapshot)
    for problem in snapshot.machine.problems:
        complain("warning", printable(problem))
    for note in snapshot.notes:
        complain("note", note)

    if options.format == "json":
        hardware = list(map(_json_of_card, cards))
        waiting = list(map(_json_of_waiter, snapshot.waiting))
        print(to_json({"hardware": hardware, "waiting": waiting}))
    else:
        _print_text(cards, snapshot)
        if not cards:
            print(no_driver(), file=sys.stderr)

    if snapshot.site_error:
        raise snapshot.site_error
    return True


def _cards_in(snapshot: Status) -> list[_Card]:
    """Return the cards that OpenCL lists, and then the missing GPUs."""
    # Real devices go first. So a CPU is named by its own view, and not by a GPU that it emulates.
    devices = sorted(snapshot.machine.devices, key=lambda device: bool(device.emulated))
    views_by_hardware: dict[str, list[Facts]] = {}
    for device in devices:
        views_by_hardware.setdefault(device.hardware, []).append(device)

    cards = [_card_of(views, snapshot) for views in views_by_hardware.values()]
    for gpu in snapshot.machine.missing:
        if not gpu.used:  # A `used` one is listed above, through a driver that clpolicy has added.
            cards.append(_Card(gpu.name, "missing", gpu.pci))
    return cards


def _card_of(views: Sequence[Facts], snapshot: Status) -> _Card:
    """Put together what the snapshot says of the views of one card."""
    holders = _jobs_on(views, snapshot.holders)
    jobs_without_lease = _jobs_on(views, snapshot.users)
    is_in_use = bool(jobs_without_lease) or views[0].id in snapshot.occupied
    allowed_views = [view for view in views if view.id not in snapshot.denied]

    return _Card(
        name=views[0].name,
        state=_state_of(allowed_views, is_leased=bool(holders), is_in_use=is_in_use),
        pci=_pci_address_of(views),
        views=views,
        memory=_memory_of(views, snapshot),
        why_denied=None if allowed_views else snapshot.denied[views[0].id],
        holders=holders,
        jobs_without_lease=jobs_without_lease,
        processes=_jobs_on(views, snapshot.processes),
    )


def _state_of(allowed_views: Sequence[Facts], is_leased: bool, is_in_use: bool) -> str:
    """Return the word for a card's state. Where several words apply, the first one here counts."""
    if is_leased:
        return "leased"
    if not allowed_views:
        return "denied"
    if is_in_use:
        return "in use"
    if all(view.available is False for view in allowed_views):
        return "broken"
    return "free"


def _jobs_on(views: Sequence[Facts], jobs_by_id: Mapping[str, Sequence[Job]]) -> Sequence[Job]:
    """Return a card's jobs, from the view that knows the most of them."""
    jobs_of_each_view = [jobs_by_id.get(view.id, ()) for view in views]
    return max(jobs_of_each_view, key=len)


def _pci_address_of(views: Sequence[Facts]) -> str | None:
    for view in views:
        if view.pci:
            return view.pci
    return None


def _memory_of(views: Sequence[Facts], snapshot: Status) -> _Memory | None:
    """Return a card's memory from the first view that knows it, or None if no view does."""
    for view in views:
        # The total must come from the same source as the free memory. OpenCL's `global_memory`
        # leaves out what the driver keeps for itself, and the total in the system's `usage` has it.
        usage = snapshot.usages[view.id]
        is_from_the_system = usage.free_memory == view.free_memory
        total = usage.total_memory if is_from_the_system else view.global_memory
        if total and view.free_memory is not None:
            return _Memory(used=max(total - view.free_memory, 0), total=total)
    return None


def _print_text(cards: Sequence[_Card], snapshot: Status) -> None:
    paint = paint_for(sys.stdout)
    heading, *card_lines = _table([_row(card, snapshot) for card in cards])
    print(paint(heading, "heading"))
    for card, card_line in zip(cards, card_lines, strict=True):
        print(card_line)
        for line in _lines_below(card):
            print(paint(line, "faint"))

    if snapshot.waiting:
        print()
        print(paint("waiting, in order", "heading"))
    for waiter in snapshot.waiting:
        # A waiter whose process is suspended is passed over in the queue.
        print(_job_line(waiter.job, "stopped" if waiter.is_stopped else ""))
        for line in wrapped(f"wants {_wish_of(waiter, cards)}", f"{_INDENT}  "):
            print(paint(line, "faint"))


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Line the rows up under their header, less the columns that are empty in every row."""
    if not rows:
        return aligned([_HEADER], WIDTH)

    columns = []
    for column in zip(_HEADER, *rows, strict=True):
        if any(column[1:]):
            columns.append(column)
    rows_with_header = list(zip(*columns, strict=True))
    return aligned(rows_with_header, WIDTH)


def _row(card: _Card, snapshot: Status) -> list[str]:
    """Return a card's cells, in the order of `_HEADER`."""
    if not card.views:
        return ["", "", card.pci or "", card.name, "", "", card.state]

    view = _view_to_show(card.views)
    indices = snapshot.machine.indices_by_id.get(view.id, "")
    memory = ""
    if card.memory:
        memory = f"{card.memory.used / _GIB:.1f} of {card.memory.total / _GIB:.1f} GiB"
    utilization = ""
    if view.utilization is not None:
        utilization = f"{view.utilization:.0f}%"
    name = view.board or card.name
    return [indices, view.id, card.pci or "", name, memory, utilization, card.state]


def _view_to_show(views: Sequence[Facts]) -> Facts:
    """Return the first view that knows the card's free memory, or else the first view."""
    for view in views:
        if view.free_memory is not None:
            return view
    return views[0]


def _lines_below(card: _Card) -> Iterator[str]:
    """Yield the lines under a card's row: why it is denied, its jobs, and its other processes."""
    if card.why_denied:
        yield from wrapped(card.why_denied, _INDENT)

    # A job may be among the processes too. It is then shown once, with the process's memory.
    unshown_processes = {process.pid: process for process in card.processes}

    def with_memory(job: Job) -> Job:
        process = unshown_processes.pop(job.pid, job)
        return job._replace(memory=process.memory)

    for job in card.holders:
        yield _job_line(with_memory(job))
    for job in card.jobs_without_lease:
        yield _job_line(with_memory(job), "no lease")
    for process in unshown_processes.values():
        yield _job_line(process)


def _job_line(job: Job, remark: str = "") -> str:
    """Return a job's user, process id, age and command, leaving out what is not known."""
    if job.pid:
        user = shorten(job.user or "?", _USER_WIDTH).ljust(_USER_WIDTH)
        who = f"{user} {job.pid:>7}"
    else:
        who = "in another container"  # Its process id would mean nothing here.
    age = "" if job.seconds is None else duration(job.seconds)
    line = f"{_INDENT}{who}  {age:>7}  "

    remarks = []
    if remark:
        remarks.append(remark)
    if job.memory is not None:
        remarks.append(f"{job.memory / _GIB:.1f} GiB")
    if remarks:
        line += f"({', '.join(remarks)}) "
    line += job.command or ""

    # A command can be huge, so it is cut before `printable` works through it. It is cut again
    # afterwards, because `printable` can make it longer.
    line = printable(shorten(line, 2 * WIDTH))
    return shorten(line, WIDTH).rstrip()


def _wish_of(waiter: Waiter, cards: Sequence[_Card]) -> str:
    """Say which cards a waiter would take, and how many of them it needs."""
    ids = []  # This gets only one id for each card, however many views the waiter would accept.
    for card in cards:
        for view in card.views:
            if view.id in waiter.ids:
                ids.append(view.id)
                break

    if not ids:
        return "a device that is not seen from here"
    if waiter.cards == len(ids):
        return series(ids)
    if waiter.cards == 1 or len(ids) == 1:
        return series(ids, "or")
    # A waiter of an earlier release of clpolicy does not tell how many cards it needs.
    return f"{waiter.cards or 'some'} of {series(ids)}"


def _json_of_card(card: _Card) -> dict[str, object]:
    processes = []
    for process in card.processes:
        processes.append({**_json_of_job(process), "memory": process.memory})

    return {
        "ids": [view.id for view in card.views],
        "name": card.name,
        "pci": card.pci,
        "state": card.state,
        "reason": card.why_denied,
        "memory": card.memory._asdict() if card.memory else None,
        "holders": list(map(_json_of_job, card.holders)),
        "jobs": list(map(_json_of_job, card.jobs_without_lease)),
        "processes": processes,
    }


def _json_of_waiter(waiter: Waiter) -> dict[str, object]:
    return {**_json_of_job(waiter.job), "wants": {"ids": waiter.ids, "count": waiter.cards}}


def _json_of_job(job: Job) -> dict[str, object]:
    return {"pid": job.pid, "user": job.user, "command": job.command, "seconds": job.seconds}
