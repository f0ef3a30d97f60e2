"""Taking the leases that a placement needs, all at once or not at all, and waiting in turn.

A lease and a place in the queue are both marks: locks on single bytes of the lease folder.
"""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from ...evaluation.evaluator import Outcome
from ...evaluation.leasing import Occupancy
from ...language.model import Lease
from .. import process
from ..sharing.marks import LeaseFolder, Mark, Purpose
from .occupancy import NO_TICKET, Observer

_POLL_SECONDS = 0.06  # short of 100 ms, and under 1% of a core even where system calls are slow
_QUEUE = "queue"  # the key under which every waiter's ticket is also marked
# A waiter also places again now and then, since facts such as free memory change by themselves.
_SHORTEST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.2, 5.0


class Lessee:
    """The leases of one `Roles`, or of one `clpolicy run`.

    What `place` takes is provisional: `keep` makes it last, and `abandon` gives it back.
    """

    def __init__(self) -> None:
        self._folders: set[LeaseFolder] = set()
        self._provisional: dict[str, tuple[LeaseFolder, set[Mark]]] = {}  # by role
        self._ticket = NO_TICKET  # kept until the bind ends, in case the device turns out unusable

    def place(
        self, observer: Observer, place: Callable[[Occupancy], Outcome], deadline: float
    ) -> Outcome:
        """Place the roles around others' leases and take their own, waiting up to the deadline."""
        claims, folder = process.state.claims, observer.folder
        self._folders.add(folder)
        awaited, retry = set[str](), _LONGEST_RETRY_SECONDS
        try:
            while True:
                with claims.lock, folder.turn():
                    occupancy = observer.occupancy(self._ticket)
                    outcome = place(occupancy)
                    if outcome.plan.ok and self._take(observer, outcome):
                        return outcome
                    self._give_back()
                    if not outcome.plan.ok:
                        if not outcome.awaited:
                            return outcome
                        if why := _why_not_wait(observer, deadline):
                            plan = replace(outcome.plan, warnings=(*outcome.plan.warnings, why))
                            return outcome._replace(plan=plan)
                        # Tickets stay on freed devices, or a waiter for two could starve.
                        awaited |= outcome.awaited
                        self._queue_up(observer, awaited)
                if outcome.plan.ok:  # another process took a device in the same moment
                    time.sleep(random.uniform(0, _POLL_SECONDS))
                    continue
                free = awaited - occupancy.leased.keys()
                until = min(deadline, time.monotonic() + retry)
                has_changed = _wait_for_change(observer, awaited, free, self._ticket, until)
                retry = (
                    _SHORTEST_RETRY_SECONDS
                    if has_changed
                    else min(2 * retry, _LONGEST_RETRY_SECONDS)
                )
        finally:
            self._set_marks("ticket", folder, ())

    def keep(self, roles: Collection[str] | None = None) -> None:
        """Keep what was taken for these roles, or for all, and give back everything else."""
        kept = [on for role, on in self._provisional.items() if roles is None or role in roles]
        for folder in self._folders:
            self._set_marks(
                "kept", folder, (m for where, marks in kept if where is folder for m in marks)
            )
        self.abandon()

    def abandon(self) -> None:
        self._ticket = NO_TICKET
        self._give_back()

    def _give_back(self) -> None:
        self._provisional = {}
        for folder in self._folders:
            self._set_marks("provisional", folder, ())

    def _take(self, observer: Observer, outcome: Outcome) -> bool:
        """Mark the chosen devices, and return False if another process has marked one too."""
        number, folder = process.state.claims.number, observer.folder
        self._provisional, leased = {}, []
        for name, chosen in outcome.chosen.items():
            ids = [o.device.id for o in chosen if o.lease is not Lease.OFF]
            leased += (ids := [id for id in ids if not observer.is_leased_by_launcher(id)])
            used = [o.device.id for o in chosen if outcome.plan.policy.roles[name].least_used]
            self._provisional[name] = (
                folder,
                {
                    Mark(purpose, key, number)
                    for purpose, devices in ((Purpose.LEASE, ids), (Purpose.USE, used))
                    for id in devices
                    for key in observer.keys[id]
                },
            )
        held = {m.key for m in process.state.claims.marks(folder) if m.purpose is Purpose.LEASE}
        self._set_marks(
            "provisional", folder, (m for _, marks in self._provisional.values() for m in marks)
        )
        return not any(observer.holders(id) for id in leased if held.isdisjoint(observer.keys[id]))

    def _queue_up(self, observer: Observer, awaited: set[str]) -> None:
        if self._ticket == NO_TICKET:
            own = (m.number for m in process.state.claims.marks() if m.purpose is Purpose.TICKET)
            last = max((*own, *observer.folder.numbers(Purpose.TICKET, _QUEUE)), default=0)
            self._ticket = min(last + 1, NO_TICKET - 1)
        keys = {_QUEUE, *(key for id in awaited for key in observer.keys[id])}
        self._set_marks(
            "ticket", observer.folder, (Mark(Purpose.TICKET, key, self._ticket) for key in keys)
        )

    def _set_marks(self, group: str, folder: LeaseFolder, marks: Iterable[Mark]) -> None:
        """Make these the group's only marks in the folder."""
        process.state.claims.replace((self, group), folder, marks)


def _why_not_wait(observer: Observer, deadline: float) -> str | None:
    holds_one = any(mark.purpose is Purpose.LEASE for mark in process.state.claims.marks())
    if holds_one or any(map(observer.is_leased_by_launcher, observer.keys)):
        return "this process holds a lease, so it does not wait for another: that could deadlock"
    return "the wait for a lease has timed out" if time.monotonic() >= deadline else None


def _wait_for_change(
    observer: Observer, awaited: set[str], free: set[str], ticket: int, until: float
) -> bool:
    """Return True once the free devices or this process's marks change, and False at `until`."""
    own = process.state.claims.marks()
    while (left := until - time.monotonic()) > 0:
        time.sleep(min(left, _POLL_SECONDS))
        now_free = {id for id in awaited if observer.is_free(id, ticket)}
        if now_free != free or own != process.state.claims.marks():
            return True
    return False
