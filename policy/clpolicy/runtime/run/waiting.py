"""Tell whoever has typed ``clpolicy run`` that the job waits, for what, and behind whom.

A *lease* reserves a card for one job, and jobs that want a leased card queue for it in the table of
leases. A `LeaseHolder` takes the leases and stands in that queue, in silence. `launching.py` gives
``run`` the subclass here, so that a user at a terminal does not take a wait for a hang.

The *chooser* is the loop that chooses the job's devices. It knows the machine, and what other jobs
were doing at its last look.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence

from ...errors import show
from ...facts.table import Facts
from ...text import counted, duration, printable, series, shorten
from ..choosing.loop import Chooser
from ..drivers.runner import Child
from ..leases.devices import SharedDevices
from ..leases.holder import LeaseHolder

_SILENT_SECONDS = 1.0  # A shorter wait is not worth a message.
_MOST_JOBS_NAMED = 3
_LONGEST_COMMAND_SHOWN = 40


class AnnouncingHolder(LeaseHolder):
    """Says once that it has been waiting for a second, and speaks again when the command starts.

    ``lister`` is the child process that has listed the devices, if there is one. It is closed as
    soon as a wait begins.
    """

    def __init__(self, chooser: Chooser, lister: Child | None) -> None:
        super().__init__()
        self._chooser = chooser
        self._lister = lister
        self._waiting_since: float | None = None
        self._has_announced_the_wait = False
        self._awaited_ids: Collection[str] = ()
        self._cards_wanted = 1

    def queue_up(self, devices: SharedDevices, awaited: Collection[str], count: int) -> None:
        """Join the queue for ``count`` cards among the ``awaited`` ids, and remember both."""
        self._awaited_ids = awaited
        self._cards_wanted = count
        super().queue_up(devices, awaited, count)

    def announce_the_start(self, devices: Sequence[Facts]) -> None:
        """Say on which devices the job starts and how long it has waited, if it told of a wait."""
        if self._has_announced_the_wait and self._waiting_since is not None:
            names = series(f"{device.name} ({device.id})" for device in devices)
            waited = duration(time.monotonic() - self._waiting_since)
            _say(f"starting on {names}, after {waited}")

    def _while_waiting(self) -> None:
        """Announce the wait once it has lasted. The base class calls this again and again."""
        if self._waiting_since is None:
            self._waiting_since = time.monotonic()
            # Hundreds of jobs may wait, and none of them needs a process with drivers meanwhile.
            if self._lister:
                self._lister.close()

        if self._has_announced_the_wait:
            return
        if time.monotonic() - self._waiting_since >= _SILENT_SECONDS:
            self._has_announced_the_wait = True
            _say(self._describe_the_wait())

    def _describe_the_wait(self) -> str:
        devices = self._chooser.live.devices
        ids = [id for id in devices if id in self._awaited_ids]
        names = dict.fromkeys(devices[id].name for id in ids)  # Equal cards are named once.
        if self._cards_wanted > 1:
            text = f"waiting for {series(names)} ({self._cards_wanted} cards at once)"
        else:
            text = f"waiting for {series(names, 'or')}"

        ahead = self._those_ahead(ids)
        if ahead:
            text += f", behind {series(ahead)}"
        if set(self._chooser.knowledge.busy).intersection(ids):
            text += "; the driver has refused to open the device"
        return text

    def _those_ahead(self, ids: Sequence[str]) -> list[str]:
        """Describe the jobs that lease these devices, fill their memory, or queued earlier."""
        from ..leases.jobs import holders_of  # It needs psutil, which is slow to import.

        shared = self._chooser.shared
        occupancy = self._chooser.occupancy
        keys: list[str] = []  # The table knows a card by these, whichever driver shows the card.
        for id in ids:
            keys += shared.keys[id]

        ahead = []
        holders = holders_of(shared.table, keys)
        for job in holders[:_MOST_JOBS_NAMED]:
            if job.pid:
                command = shorten(job.command or "?", _LONGEST_COMMAND_SHOWN)
                ahead.append(f"process {job.pid} ({job.user or 'another user'}: {command})")
            else:
                ahead.append("a job in another container")
        if len(holders) > _MOST_JOBS_NAMED:
            ahead.append(counted(len(holders) - _MOST_JOBS_NAMED, "more running job"))

        filled_without_a_lease = set(occupancy.occupied).intersection(ids) - occupancy.held
        if filled_without_a_lease:
            ahead.append("a program that has no lease")

        earlier_waiters = list(shared.table.waiting_before(self.ticket, keys))
        if earlier_waiters:
            ahead.append(counted(len(earlier_waiters), "waiting job"))
        return ahead


def _say(text: str) -> None:
    show(printable(f"clpolicy: {text}"))
