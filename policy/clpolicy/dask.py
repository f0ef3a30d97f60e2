"""Bind a policy on every worker of a Dask cluster.

This module needs the extra ``dask``. Register `RolesPlugin` with the client. A task then asks for a
role as a Dask resource, and gets the role's device from `worker_roles`::

    from clpolicy.dask import RolesPlugin, worker_roles

    def device_name():
        return worker_roles()["compute"].facts.name

    client.register_plugin(RolesPlugin("policy.yaml"))
    future = client.submit(device_name, resources={"compute": 1})

clpolicy must be installed on the scheduler as well as on the workers.
"""

from __future__ import annotations

import asyncio
import os
import pickle
from collections.abc import Callable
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

# A worker's *local rank* is its number among the workers of its host, and decides which of several
# equal devices it takes. The scheduler keeps the ranks under this key of its metadata.
_RANKS_KEY = "clpolicy-local-ranks"

# A function that runs on the scheduler. It is given the address by which the scheduler knows the
# worker that has sent it.
_SchedulerFunction = Callable[[str, Scheduler], object]


class RolesPlugin(WorkerPlugin):
    """A worker plugin that binds a policy on every worker, present and future.

    ``source`` is the policy, in any form that `clpolicy.bind_roles` takes. The default is
    ``policy.yaml`` or ``policy.yml`` in the current folder. The policy is read at once, on the
    client, so an invalid one raises `clpolicy.InvalidPolicyError` here. Each worker reads its own
    environment variables and the files of the policy's programs, which must therefore lie at the
    same paths on the workers.

    The workers of a host get different devices where there are enough, because every role with
    one device is spread, as by ``spread: true``. A role with ``count`` is not spread.

    Each role that a worker has a device for becomes a resource of that worker, as large as the
    role's number of devices. A task asks for the role by its name::

        client.register_plugin(RolesPlugin("policy.yaml"))
        future = client.submit(work, resources={"compute": 1})

    A worker that has no device for a role only goes without that resource, even if the role is
    required. The exception is a role whose device a variable of the worker names. If that device
    cannot be used, setting the plugin up on that worker fails.
    """

    #: The name under which Dask registers the plugin, as ``unregister_worker_plugin`` takes it.
    name = "clpolicy"

    def __init__(self, source: Source | None = None) -> None:
        if source is None:
            self._policy = policy_in_force(None, environ={})
        else:
            self._policy = load_policy(source)

    async def setup(self, worker: Worker) -> None:
        """Bind the roles, and announce them as resources. Dask calls this on each worker."""
        rank = await _on_scheduler(worker, _claim_rank)
        # Binding can take seconds, and the worker's event loop must keep running meanwhile.
        roles = await asyncio.to_thread(self._bind, rank)
        worker.extensions[self.name] = roles

        resources = {name: len(binding.members) for name, binding in roles.items()}
        await _set_resources(worker, resources)
        await _on_scheduler(worker, _offer_waiting_tasks)

    async def teardown(self, worker: Worker) -> None:
        """Withdraw the resources, and close the roles. Dask calls this on each worker."""
        roles = worker.extensions.pop(self.name, None)
        if roles is not None:
            await _set_resources(worker, dict.fromkeys(roles, 0))
            await asyncio.to_thread(roles.close)

    def _bind(self, rank: int) -> Roles:
        """Bind the roles that this worker can serve, by making each of the others optional."""
        # This lays the file that the worker's `CLPOLICY_FILE` names over the policy. The variable
        # is then dropped, or `bind_roles` would lay the file over the rewritten policy again.
        policy = policy_in_force(self._policy, os.environ)
        environ = dict(os.environ)
        environ.pop(f"{variable_prefix(policy)}FILE", None)

        made_optional: set[str] = set()
        while True:
            try:
                rewritten = for_one_of_many(policy, made_optional)
                return bind_roles(rewritten, environ=environ, local_rank=rank)
            except (NoDeviceError, NoVariantError) as error:
                unserved = _roles_named_by(error)
                # A role that a variable pins to a device stays required, even when it is marked
                # optional. Another round would only fail in the same way.
                if made_optional.issuperset(unserved):
                    raise
                made_optional.update(unserved)


def worker_roles() -> Roles:
    """Return the `clpolicy.Roles` of the worker that runs the calling task.

    A role that the worker has no device for is absent from the result. So submit the task with the
    role as a resource, and Dask will run it only on a worker that has the role::

        def work():
            queue = worker_roles()["compute"].queue

        client.submit(work, resources={"compute": 1})

    Raises `clpolicy.PolicyError` if no `RolesPlugin` is registered. Outside a task, Dask raises
    ``ValueError``.
    """
    roles: Roles | None = get_worker().extensions.get(RolesPlugin.name)
    if roles is None:
        raise PolicyError("this worker has no roles; call client.register_plugin(RolesPlugin(...))")
    return roles


def _roles_named_by(error: NoDeviceError | NoVariantError) -> list[str]:
    """Return the names of the roles that could not be bound."""
    if isinstance(error, NoDeviceError):
        return list(error.plan.missing)
    return [error.role]


async def _set_resources(worker: Worker, resources: dict[str, int]) -> None:
    """Tell the scheduler how much the worker has of these resources."""
    # `Worker.set_resources` names the worker by its contact address, which may hold a host name.
    # The scheduler does not resolve the name in that message, and would not find the worker. So the
    # contact address is replaced by the scheduler's own for the length of the call.
    resolved_address = await _on_scheduler(worker, _resolved_address)
    contact_address = worker.contact_address
    worker.contact_address = resolved_address
    try:
        await worker.set_resources(**resources)
    finally:
        worker.contact_address = contact_address


async def _on_scheduler(worker: Worker, function: _SchedulerFunction) -> Any:
    """Run ``function`` on the scheduler, and return its result. Raises PolicyError if it fails."""
    reply = await worker.scheduler.run_function(
        function=pickle.dumps(_call_for_worker),
        args=pickle.dumps((function, worker.contact_address)),
    )
    if reply["status"] != "OK":
        raise PolicyError(f"the scheduler could not serve the plugin: {reply['exception_text']}")
    return reply["result"]


# The remaining functions run on the scheduler.


def _call_for_worker(
    function: _SchedulerFunction, address: str, dask_scheduler: Scheduler
) -> object:
    """Call ``function`` with the address by which the scheduler knows the worker at ``address``.

    Dask passes its scheduler to a parameter that is named ``dask_scheduler``.
    """
    # The scheduler has resolved any host name in the address, and the worker has not.
    if address not in dask_scheduler.workers:
        address = dask_scheduler.coerce_address(address)
    return function(address, dask_scheduler)


def _resolved_address(address: str, _scheduler: Scheduler) -> str:
    return address


def _offer_waiting_tasks(address: str, scheduler: Scheduler) -> None:
    """Schedule the tasks that have waited for a resource which this worker has just gained.

    By itself, the scheduler looks at such tasks only when a worker joins. That is too early,
    because the worker has not bound its roles yet.
    """
    worker = scheduler.workers[address]
    if worker in scheduler.running:
        runnable = scheduler.bulk_schedule_unrunnable_after_adding_worker(worker)
        scheduler.transitions(runnable, f"clpolicy-{address}")


def _claim_rank(address: str, scheduler: Scheduler) -> int:
    """Give the worker the lowest local rank that no living worker of its host has, and return it.

    A worker that has a rank already keeps that rank.
    """
    workers = scheduler.workers
    ranks_by_address = {}
    taken_on_this_host = set()
    for other_address, rank in scheduler.get_metadata([_RANKS_KEY], default={}).items():
        if other_address not in workers:  # That worker has gone, so its rank is free again.
            continue
        ranks_by_address[other_address] = rank
        if workers[other_address].host == workers[address].host:
            taken_on_this_host.add(rank)

    lowest_free = 0
    while lowest_free in taken_on_this_host:
        lowest_free += 1

    ranks_by_address.setdefault(address, lowest_free)
    scheduler.set_metadata([_RANKS_KEY], ranks_by_address)
    return int(ranks_by_address[address])
