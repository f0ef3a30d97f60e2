"""Describing the processes in the table of leases to a person.

`clpolicy status` and `clpolicy devices` show these descriptions, and a `clpolicy run` that waits
names the jobs ahead of it. The *table* tells all processes of a host who has which device. A *job*
is a process in that table, which knows three kinds:

* A *holder* has a lease on a device, which reserves it. With the processes that it has started, it
  forms a *family*, whose members may all have leases on that device. A family's *eldest* is the
  member from which the others descend.
* A *user* is only registered on a device, and keeps nobody off it.
* A *waiter* queues for a lease. Its *ticket* is the millisecond at which it joined the queue.

The table gives only a process's *number*, which holds its id and its container, and *notes*, which
are values that the process publishes. psutil tells the rest. It is slow to import, so binding never
imports this module.
"""

from __future__ import annotations

import shlex
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

import psutil

from .devices import eldest_of
from .layout import ProcessId, Purpose, Topic, process_of
from .table import ANY_DEVICE, LeaseTable, milliseconds, own_number


class Job(NamedTuple):
    """A process that uses a device or waits for one. What cannot be known is None."""

    pid: int | None = None  # None in another container, whose process ids mean nothing here
    user: str | None = None  # the name of its account
    command: str | None = None  # quoted as for a shell
    seconds: float | None = None  # for how long it has held, used, waited or run
    memory: int | None = None  # in bytes, on the card


class Waiter(NamedTuple):
    """A job in the queue."""

    job: Job
    ids: Sequence[str]  # of the devices that it would take
    cards: int | None  # how many it needs at once. A waiter of an earlier release does not tell.
    is_stopped: bool  # A stopped waiter is passed over until it runs again.


def holders_of(table: LeaseTable, keys: Sequence[str]) -> list[Job]:
    """Return the jobs that hold the device with these keys. A family's eldest stands for it."""
    holders = eldest_of(table.look(keys).holders)
    return _jobs_of(holders, table)


def users_of(table: LeaseTable, keys: Sequence[str]) -> list[Job]:
    """Return the jobs that are registered on a device, and are not of a family that holds it."""
    row = table.look(keys)
    # With the holders among them, a user that descends from a holder is no eldest, and drops out.
    users = eldest_of(row.users | row.holders) - row.holders
    return _jobs_of(users, table)


def waiters(table: LeaseTable, keys: Mapping[str, Sequence[str]]) -> list[Waiter]:
    """Return the queue, in order. ``keys`` are those of this machine's devices, by id."""
    tickets_by_id = {}
    for id, device_keys in keys.items():
        tickets_by_id[id] = set(table.numbers(Purpose.TICKET, device_keys))

    # Every ticket also stands under the key `ANY_DEVICE`, so that key gives the whole queue.
    queue = []
    for ticket in sorted(table.numbers(Purpose.TICKET, [ANY_DEVICE])):
        job = _job(table.note(Topic.WAITER, ticket), since=ticket)
        ids = [id for id, tickets in tickets_by_id.items() if ticket in tickets]
        cards = table.note(Topic.WANTS, ticket)
        queue.append(Waiter(job, ids, cards, table.is_stopped(ticket)))
    return queue


def process_with(pid: int) -> Job:
    """Return what the system tells of a process, with the time since it started."""
    job = Job(pid)
    # The process may have just ended, or the system may hide some of another user's details. So
    # the fields are filled one by one, and those that were read before an error stay.
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        job = job._replace(user=process.username())

        age = max(time.time() - process.create_time(), 0)
        job = job._replace(seconds=round(age, 1))

        command = shlex.join(_without_clpolicy_run(process.cmdline()))
        job = job._replace(command=command or None)
    return job


def _jobs_of(processes: Iterable[ProcessId], table: LeaseTable) -> list[Job]:
    """Describe holders or users, in the order of their process ids."""
    jobs = []
    for number in sorted(process.number for process in processes):
        jobs.append(_job(number, since=table.note(Topic.SINCE, number)))
    return jobs


def _job(number: int | None, since: int | None) -> Job:
    """Describe the process with this number. ``since`` is a time in the table's milliseconds.

    Either is None if the note that gives it is absent, as when the process has just left.
    """
    seconds = None
    if since is not None:
        seconds = round(max(milliseconds() - since, 0) / 1000, 1)

    if number is None:
        return Job(seconds=seconds)
    process = process_of(number)
    is_in_another_container = process.namespace != process_of(own_number()).namespace
    if is_in_another_container:
        return Job(seconds=seconds)
    return process_with(process.pid)._replace(seconds=seconds)


def _without_clpolicy_run(words: list[str]) -> list[str]:
    """Return the command that a waiting `clpolicy run` will start, or any other line as it is.

    >>> _without_clpolicy_run("python -m clpolicy run --wait -- ./train a".split())
    ['./train', 'a']
    """
    if "--" not in words:
        return words
    separator = words.index("--")
    if "run" not in words[1:separator]:
        return words

    # Under another program, as in `mpiexec clpolicy run`, the whole line is that program's.
    program = PurePath(words[0]).name.lower()
    before_run = PurePath(words[words.index("run", 1) - 1]).name.lower()
    if before_run.startswith("clpolicy") and program.startswith(("clpolicy", "python", "pypy")):
        return words[separator + 1 :]
    return words
