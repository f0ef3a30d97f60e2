"""This machine's devices in the table of leases, and what the table means to this process.

`table.py` gives a *row* for each device, which lists the other processes that have to do with it.
This module turns the rows into the `Occupancy` that a choice of devices must respect. The terms:

* A *card* is one piece of hardware. It may show as several devices: one for each driver, or one for
  each *part* into which it is split, such as NVIDIA's MIG instances.
* A *holder* has a *lease* on a device, which reserves it. A *user* is only registered on the
  device, and keeps nobody off it. The table knows each process by a *number*.
* A *waiter* queues for a lease. Its *ticket* is its place in the queue. A free device is *promised*
  to a waiter that is ahead of this process.
* A *launcher* is a `clpolicy run` that has started this process, directly or not.
* A *family* is a holder, with all the processes that it has started. The cards that this process's
  ancestors hold are its *pool*, which it may use without waiting.
* A *rank* is one of several processes that a program such as `mpiexec` has started together, as one
  *launch*. A rank keeps its card while it waits for the other ranks, so ranks must not wait for
  each other's cards.

Each member of a family that asks for a lease puts an entry of its own on one of the family's cards.
So the card stays leased for as long as any member uses it. Only a descendant may add its entry to a
card that is held.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ...errors import PolicyError
from ...evaluation.occupancy import STAYING_BONUS, Occupancy
from ...text import series
from ...variables import ranks_in_the_launch
from ..environment import Environment
from ..system.host import ancestors_of
from .layout import Claim, Entry, ProcessId, Purpose, Topic, process_of
from .table import ANY_DEVICE, LeaseTable, Row, own_claims, own_number, table_at

# A holder that is a rank also registers under this key, which names no hardware. That is how other
# ranks know it for a rank.
_A_RANK = "a rank"


class Standing(NamedTuple):
    """How this process is related to the others, which are given by their numbers."""

    launchers: Container[int] = ()
    ancestors: Container[int] = ()  # These include the launchers.
    holds_a_lease: bool = False  # whether this process does, or one of its ancestors
    ranks: int = 1  # how many processes its own launch has
    # The holders that are ranks, of any launch. This stays empty unless this process is a rank too.
    other_ranks: Collection[int] = ()


class SharedDevices(NamedTuple):
    """The devices of this machine in a table of leases. Get it from `shared_devices`."""

    table: LeaseTable
    keys: Mapping[str, Sequence[str]]  # by id, the keys by which the table knows the hardware
    launchers: Collection[int]  # their numbers
    ranks: int  # how many processes this process's launch has

    def occupancy(self, ticket: int | None = None) -> Occupancy:
        """Look at the table, and return what other processes are doing with the devices.

        Only the waiters ahead of ``ticket`` count. With no ticket, all waiters are ahead.
        """
        rows = {id: self._row(keys, ticket) for id, keys in self.keys.items()}
        holders = set(self.table.numbers(Purpose.LEASE, [ANY_DEVICE]))

        # The ancestors take time to find, and matter only if another process is in the table.
        ancestors = set()
        if holders or any(row.users for row in rows.values()):
            ancestors = self._ancestors()
        has_its_own_lease = any(claim.purpose is Purpose.LEASE for claim in own_claims())

        other_ranks: Collection[int] = ()
        if self.ranks > 1:
            other_ranks = set(self.table.numbers(Purpose.USE, [_A_RANK]))

        standing = Standing(
            launchers=self.launchers,
            ancestors=ancestors,
            holds_a_lease=has_its_own_lease or bool(holders & ancestors),
            ranks=self.ranks,
            other_ranks=other_ranks,
        )
        return occupancy_of(rows, standing)

    def is_held_by_a_stranger(self, id: str) -> bool:
        """Return True if another process holds the device, and it is not in this process's pool."""
        row = self.table.look(self.keys[id])
        return bool(row.holders) and not _is_in_the_pool(row, self._ancestors())

    def claims(self, purpose: Purpose, ids: Iterable[str], number: int) -> set[Entry]:
        """Return the entries by which a process or a ticket of this number claims the devices.

        This only makes the entries, and does not put them in the table.
        """
        claims: set[Entry] = set()
        for id in ids:
            # The key `ANY_DEVICE` lets others list all claimants without knowing their devices.
            for key in (*self.keys[id], ANY_DEVICE):
                claims.add(Claim(purpose, key, number))

        if claims and purpose is Purpose.LEASE and self.ranks > 1:
            claims.add(Claim(Purpose.USE, _A_RANK, number))
        return claims

    def _row(self, keys: Sequence[str], ticket: int | None) -> Row:
        """Return a device's row, with the fields that `LeaseTable.look` leaves out."""
        row = self.table.look(keys, ticket)
        if row.promised_to and self.ranks > 1:  # Only a rank needs to know this.
            row = row._replace(is_kept_for_a_set=self._is_wanted_in_a_set(keys, ticket))
        return row._replace(eldest=eldest_of(row.holders))

    def _is_wanted_in_a_set(self, keys: Sequence[str], ticket: int | None) -> bool:
        """Return True if a waiter ahead of ``ticket`` wants this device together with others."""
        most_cards = 1
        for other in self.table.waiting_before(ticket, keys):
            cards = self.table.note(Topic.WANTS, other) or 1  # Earlier releases leave no such note.
            most_cards = max(most_cards, cards)
        return most_cards > 1

    def _ancestors(self) -> set[int]:
        """Find the numbers of this process's ancestors in two ways, since either can fail.

        The launchers are named in a variable, which is lost if the environment is cleared. The
        system's tree of processes loses the ancestors above a parent that has ended.

        This process's own number counts too. A `run` turns into its command and keeps its process
        id, so the lease that it took for the command stands under the command's own number.
        """
        this_process = process_of(own_number())
        return {*self.launchers, own_number(), *_ancestors_of(this_process)}


def shared_devices(
    keys: Mapping[str, Sequence[str]], environment: Environment, only_to_look: bool = False
) -> SharedDevices:
    """Open the table of leases for the devices with these keys, which are given by id.

    With ``only_to_look``, no folder is made. Raises `PolicyError` if the table cannot be used.
    """
    table = table_at(environment.lease_folder, only_to_look)
    launchers = environment.outer.lease_holders if environment.outer else ()
    return SharedDevices(table, keys, launchers, ranks_in_the_launch(environment.given))


def leased_by_others(
    keys: Mapping[str, Sequence[str]], environment: Environment
) -> Mapping[str, str]:
    """Return the ids that another family holds, each with words such as "leased by process 7".

    This changes nothing, and ignores waiters. If the table cannot be used, nobody can hold a lease
    in it, so the result is empty.
    """
    with suppress(PolicyError):
        devices = shared_devices(keys, environment, only_to_look=True)
        if devices.table.has_leases():  # Most hosts have none, and need not load `hashlib`.
            return devices.occupancy(ticket=0).leased  # No waiter is ahead of this ticket.
    return {}


def eldest_of(processes: Collection[ProcessId]) -> frozenset[ProcessId]:
    """Return those of the processes that descend from none of the others."""
    if len(processes) < 2:
        return frozenset(processes)

    numbers = {process.number for process in processes}
    eldest = set()
    for process in processes:
        if numbers.isdisjoint(_ancestors_of(process)):
            eldest.add(process)
    return frozenset(eldest)


def _ancestors_of(process: ProcessId) -> list[int]:
    """Return the numbers of a process's ancestors. In another container, none can be known."""
    if process.namespace != process_of(own_number()).namespace:
        return []
    return [ProcessId(pid, process.namespace).number for pid in ancestors_of(process.pid)]


def occupancy_of(rows: Mapping[str, Row], standing: Standing) -> Occupancy:
    """Return what the devices' rows, by id, mean for this process. This function is pure.

    >>> row = Row(holders=frozenset([ProcessId(pid=7, namespace=0)]))
    >>> occupancy_of({"gpu-1": row}, Standing()).leased
    {'gpu-1': 'leased by process 7'}
    """
    leased: dict[str, str] = {}
    users: dict[str, float] = {}
    pool: dict[str, float] = {}
    promised: list[str] = []
    held_by_ranks: list[str] = []
    used_by_ancestors: list[str] = []

    for id, row in rows.items():
        if _is_in_the_pool(row, standing.ancestors):
            pool[id] = _load(len(row.holders), row.is_held_here)
        elif row.holders and not row.is_held_here:
            # The eldest of a family stands for all of it.
            pids = sorted({holder.pid for holder in row.eldest or row.holders})
            leased[id] = f"leased by process {series(map(str, pids))}"
            if _is_any_among(row.holders, standing.other_ranks):
                held_by_ranks.append(id)
        elif row.promised_to and not row.is_held_here:
            leased[id] = f"promised to process {row.promised_to.pid}, which has waited for longer"
            promised.append(id)
            # A waiter that wants a set of cards may need a rank's card too. It would then keep this
            # card from everyone until that rank ends.
            if row.is_kept_for_a_set and standing.other_ranks:
                held_by_ranks.append(id)

        if id in pool or _is_any_among(row.users, standing.ancestors):
            used_by_ancestors.append(id)

        # A launcher has registered on this process's behalf, so it is not another user.
        other_users = [user for user in row.users if user.number not in standing.launchers]
        is_used_here = row.is_used_here or len(other_users) < len(row.users)
        if other_users or is_used_here:
            users[id] = _load(len(other_users), is_used_here)

    return Occupancy(
        leased=leased,
        users=users,
        holds_a_lease=standing.holds_a_lease,
        pool=pool,
        used_by_ancestors=tuple(used_by_ancestors),
        promised=tuple(promised),
        ranks=standing.ranks,
        held_by_ranks=tuple(held_by_ranks),
    )


def _load(other_processes: int, is_used_here: bool) -> float:
    """Return the figure by which the least used device is found.

    Subtract `STAYING_BONUS` for a device that this process already uses, so that it wins a tie.
    """
    if is_used_here:
        return other_processes - STAYING_BONUS
    return float(other_processes)


def _is_in_the_pool(row: Row, ancestors: Container[int]) -> bool:
    """Return True if an ancestor holds the card, and nobody but ancestors holds a part of it."""
    if not _is_any_among(row.holders, ancestors):
        return False
    return all(holder.number in ancestors for holder in row.on_parts)


def _is_any_among(processes: Iterable[ProcessId], numbers: Container[int]) -> bool:
    return any(process.number in numbers for process in processes)
