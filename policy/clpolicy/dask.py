"""A `dask.distributed` plugin that binds a policy on every worker. Needs the extra `dask`."""

from __future__ import annotations

import asyncio
import os
import pickle
from collections.abc import Callable
from itertools import count
from typing import TYPE_CHECKING, Any

from distributed import Scheduler, Worker, WorkerPlugin, get_worker

from .errors import NoVariantError, PolicyError
from .evaluation.no_device import NoDeviceError
from .language.loading import Source, load_policy, policy_in_force, variable_prefix
from .language.rewriting import for_one_of_many
from .runtime.api import bind_roles

if TYPE_CHECKING:
    from .runtime.binding.roles import Roles

__all__ = ["RolesPlugin", "worker_roles"]

_RANKS = "clpolicy-local-ranks"


class RolesPlugin(WorkerPlugin):
    """Gives the workers of a host different devices, and advertises their roles as resources.

    A task asks for a role with `resources={ROLE: 1}`. A worker that lacks a role only goes
    without that resource. The policy is read here; its programs' files, on each worker.
    """

    name = "clpolicy"

    def __init__(self, source: Source | None = None) -> None:
        self._policy = policy_in_force(None, {}) if source is None else load_policy(source)

    async def setup(self, worker: Worker) -> None:
        rank = await _on_scheduler(worker, _claim_rank)
        roles = worker.extensions[self.name] = await asyncio.to_thread(self._bind, rank)
        await _set_resources(worker, {name: len(role.members) for name, role in roles.items()})
        await _on_scheduler(worker, _offer_waiting_tasks)

    async def teardown(self, worker: Worker) -> None:
        if (roles := worker.extensions.pop(self.name, None)) is not None:
            await _set_resources(worker, dict.fromkeys(roles, 0))
            await asyncio.to_thread(roles.close)

    def _bind(self, rank: int) -> Roles:
        policy = policy_in_force(self._policy, os.environ)
        environ = {n: v for n, v in os.environ.items() if n != f"{variable_prefix(policy)}FILE"}
        lacking: set[str] = set()
        while True:
            try:
                return bind_roles(
                    for_one_of_many(policy, lacking), environ=environ, local_rank=rank
                )
            except (NoDeviceError, NoVariantError) as error:
                missing = error.plan.missing if isinstance(error, NoDeviceError) else [error.role]
                if lacking.issuperset(missing):  # pinned, and so still required
                    raise
                lacking.update(missing)


def worker_roles() -> Roles:
    """Inside a task: the roles of the worker that runs it."""
    roles: Roles | None = get_worker().extensions.get(RolesPlugin.name)
    if roles is None:
        raise PolicyError("this worker has no roles; call client.register_plugin(RolesPlugin(...))")
    return roles


async def _on_scheduler(worker: Worker, function: Callable[[str, Scheduler], object]) -> Any:
    """Call the function with the scheduler's key for this worker."""
    call, arguments = pickle.dumps(_call), pickle.dumps((function, worker.contact_address))
    reply = await worker.scheduler.run_function(function=call, args=arguments)
    if reply["status"] != "OK":
        raise PolicyError(f"the scheduler could not serve the plugin: {reply['exception_text']}")
    return reply["result"]


def _call(
    function: Callable[[str, Scheduler], object], address: str, dask_scheduler: Scheduler
) -> object:
    """The scheduler has resolved any host name in the address, and the worker has not."""
    is_known = address in dask_scheduler.workers
    return function(address if is_known else dask_scheduler.coerce_address(address), dask_scheduler)


def _own_key(address: str, _scheduler: Scheduler) -> str:
    return address


async def _set_resources(worker: Worker, resources: dict[str, int]) -> None:
    """Dask's own call sends the contact address, and the scheduler does not resolve it there."""
    key = await _on_scheduler(worker, _own_key)
    given, worker.contact_address = worker.contact_address, key
    try:
        await worker.set_resources(**resources)
    finally:
        worker.contact_address = given


def _offer_waiting_tasks(address: str, dask_scheduler: Scheduler) -> None:
    """The scheduler looks at tasks that wait for a resource only as a worker joins: too early."""
    if (worker := dask_scheduler.workers[address]) in dask_scheduler.running:
        runnable = dask_scheduler.bulk_schedule_unrunnable_after_adding_worker(worker)
        dask_scheduler.transitions(runnable, f"clpolicy-{address}")


def _claim_rank(address: str, dask_scheduler: Scheduler) -> int:
    """The lowest number that no living worker of the host has."""
    workers = dask_scheduler.workers
    claims = {
        other: rank
        for other, rank in dask_scheduler.get_metadata([_RANKS], default={}).items()
        if other in workers
    }
    taken = {rank for other, rank in claims.items() if workers[other].host == workers[address].host}
    claims.setdefault(address, next(rank for rank in count() if rank not in taken))
    dask_scheduler.set_metadata([_RANKS], claims)
    return int(claims[address])
