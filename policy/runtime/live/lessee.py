"""Taking the leases that a placement needs, all at once or not at all, and waiting in turn."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import replace

from ...evaluation.evaluator import Outcome
from ...evaluation.leasing import Occupancy
from ...language.model import Lease
from .. import process
from ..sharing.marks import LeaseFolder, Mark, Purpose
from .occupancy import NO_TICKET, Observer

_POLL_SECONDS = 0.06  # short of 100 ms, and under 1% of a core even where system calls are slow
_QUEUE = "queue"  # the key under which every waiter's ticket is also marked
# How long a waiter goes without placing again, if none of its devices has changed hands.
_SECONDS_AFTER_A_CHANGE, _SECONDS_AT_REST = 0.2, 5.0


class Lessee:
    """The leases of one `Roles`, or of one `clpolicy run`.

    What `place` takes is on trial: `keep` makes it last, and `abandon` gives it back.
    """

    def __init__(self) -> None:
        self._folders: set[LeaseFolder] = set()
        self._on_trial: dict[str, tuple[LeaseFolder, set[Mark]]] = {}  # by role

    def place(
        self, observer: Observer, place: Callable[[Occupancy], Outcome], deadline: float
    ) -> Outcome:
        """Place the roles around others' leases and take their own, waiting up to the deadline."""
        claims, folder = process.state.claims, observer.folder
        self._folders.add(folder)
        ticket, awaited, rest = NO_TICKET, set[str](), _SECONDS_AT_REST
        try:
            while True:
                with claims.lock, folder.turn():
                    occupancy = observer.occupancy(ticket)
                    outcome = place(occupancy)
                    if outcome.plan.ok and self._take(observer, outcome):
                        return outcome
                    self.abandon()
                    if not outcome.plan.ok:
                        if not outcome.awaited:
                            return outcome
                        if why := _why_not_wait(observer, deadline):
                            plan = replace(outcome.plan, warnings=(*outcome.plan.warnings, why))
                            return outcome._replace(plan=plan)
                        # Tickets stay on freed devices, or a waiter for two could starve.
                        awaited |= outcome.awaited
                        ticket = self._queue_up(observer, awaited, ticket)
                if outcome.plan.ok:  # another process took a device in the same moment
                    time.sleep(random.uniform(0, _POLL_SECONDS))
                    continue
                free = awaited - occupancy.leased.keys()
                until = min(deadline, time.monotonic() + rest)
                has_changed = _wait_for_change(observer, awaited, free, ticket, until)
                rest = _SECONDS_AFTER_A_CHANGE if has_changed else min(2 * rest, _SECONDS_AT_REST)
        finally:
            self._claim("ticket", folder)

    def keep(self, roles: Collection[str] | None = None) -> None:
        """Keep what is on trial for these roles, or for all, and give back everything else."""
        kept = [on for role, on in self._on_trial.items() if roles is None or role in roles]
        for folder in self._folders:
            self._claim(
                "kept", folder, (m for where, marks in kept if where is folder for m in marks)
            )
        self.abandon()

    def abandon(self) -> None:
        self._on_trial = {}
        for folder in self._folders:
            self._claim("trial", folder)

    def _take(self, observer: Observer, outcome: Outcome) -> bool:
        """Set the outcome's marks. Of two processes that set one at once, one sees the other."""
        number, folder = process.state.claims.number, observer.folder
        self._on_trial, leased = {}, []
        for name, chosen in outcome.chosen.items():
            ids = [o.device.id for o in chosen if o.lease is not Lease.OFF]
            leased += (ids := [id for id in ids if not observer.is_inherited(id)])
            used = [o.device.id for o in chosen if outcome.plan.policy.roles[name].least_used]
            self._on_trial[name] = (
                folder,
                {
                    Mark(purpose, key, number)
                    for purpose, devices in ((Purpose.LEASE, ids), (Purpose.USE, used))
                    for id in devices
                    for key in observer.keys[id]
                },
            )
        held = {m.key for m in process.state.claims.marks(folder) if m.purpose is Purpose.LEASE}
        self._claim("trial", folder, (m for _, marks in self._on_trial.values() for m in marks))
        return not any(observer.holders(id) for id in leased if held.isdisjoint(observer.keys[id]))

    def _queue_up(self, observer: Observer, awaited: set[str], ticket: int) -> int:
        if ticket == NO_TICKET:
            own = (m.number for m in process.state.claims.marks() if m.purpose is Purpose.TICKET)
            last = max((*own, *observer.folder.numbers(Purpose.TICKET, _QUEUE)), default=0)
            ticket = min(last + 1, NO_TICKET - 1)
        keys = {_QUEUE, *(key for id in awaited for key in observer.keys[id])}
        self._claim("ticket", observer.folder, (Mark(Purpose.TICKET, key, ticket) for key in keys))
        return ticket

    def _claim(self, part: Hashable, folder: LeaseFolder, marks: Iterable[Mark] = ()) -> None:
        process.state.claims.replace((self, part), folder, marks)


def _why_not_wait(observer: Observer, deadline: float) -> str | None:
    holds_one = any(mark.purpose is Purpose.LEASE for mark in process.state.claims.marks())
    if holds_one or any(map(observer.is_inherited, observer.keys)):
        return "this process holds a lease, so it does not wait for another: that could deadlock"
    return "the wait for a lease has timed out" if time.monotonic() >= deadline else None


def _wait_for_change(
    observer: Observer, awaited: set[str], free: set[str], ticket: int, until: float
) -> bool:
    """Sleep until the free devices are other ones, or until the time. Returns which it was."""
    own = process.state.claims.marks()
    while (left := until - time.monotonic()) > 0:
        time.sleep(min(left, _POLL_SECONDS))
        now_free = {id for id in awaited if observer.is_free(id, ticket)}
        if now_free != free or own != process.state.claims.marks():
            return True
    return False
