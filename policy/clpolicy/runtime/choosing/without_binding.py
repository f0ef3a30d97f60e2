"""Choosing for the commands and the pytest plugin, which make no contexts or queues of their own.

A `Chooser` is the loop that gives each of a policy's roles devices that are free and known to work.
`clpolicy run`, `env` and `explain` use the same chooser as a *bind*, which is a call of
`bind_roles`. This module turns their options into such a chooser. Two things differ from a bind:

* A *probe* has a child process list the devices. The command's own process then loads no driver,
  and stays free to fork or to become another program.
* No decision is stored or looked up, since the command can read its policy while the child works.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

from ...evaluation.arguments import Arguments
from ...evaluation.evaluator import Evaluator, Outcome
from ...language.layers import role_in
from ...language.loading import policy_for_a_command
from ...language.model import checks_named
from ...machines.machine import Machine
from ..drivers.live import LiveMachine, observe_live_machine, with_missing
from ..drivers.probe import Probe
from ..drivers.records import Runtime
from ..environment import Environment, read_environment
from ..observing.observed_disk import ObservedDisk
from ..observing.observer import Observer
from .knowledge import known_health
from .loop import Chooser, new_chooser
from .observation import Command, request_for
from .situation import with_sites


class CommandOptions(NamedTuple):
    """The options of `clpolicy run`, `env` and `explain` that bear on the choice."""

    policies: Sequence[str] = ()  # the files or names on the command line, as layers
    role: str | None = None  # the role that the other options are for; by default the first
    device: str | None = None  # `--device`, which names the devices that the role must take
    devices: int | str | None = None  # `--count`: a number, or `all`
    wait: bool = False  # whether to queue for devices that other jobs have
    timeout: float | None = None  # of that wait, in seconds


def live_outcome(options: CommandOptions) -> Outcome:
    """Choose for `clpolicy explain`: as binding would, or with no policy as `run` would.

    This takes no lease and never waits. It always looks for GPUs that OpenCL does not list, so that
    the explanation can tell of them.
    """
    environment = read_environment()
    with Probe(environment) as probe:
        chooser, _ = chooser_for(options, environment, probe, "explain")
    chooser.look_for_missing()
    return chooser.ask()


def chooser_for(
    options: CommandOptions,
    environment: Environment,
    probe: Probe,
    purpose: Literal["run", "env", "explain"],
) -> tuple[Chooser, str]:
    """Return a chooser for a command's policy under its options, and the role that those are for.

    The policy is read while the probe's child lists the devices. Raises `PolicyError` for a mistake
    in the policy, the options or the variables.
    """
    observer = Observer(environment)
    disk = ObservedDisk(observer, environment.store)
    request = request_for(list(options.policies) or None, environment)
    policy, is_default = policy_for_a_command(request.source, request.variables, disk)
    role = role_in(policy, options.role)
    policies = with_sites(policy, request, disk)

    # A job heeds the other jobs on the host. With no policy of the user's, `explain` shows what
    # `run` would do, and so it counts as a job too.
    command = Command(
        role=role,
        devices=options.devices,
        waits=options.wait,
        is_a_job=purpose == "run" or (purpose == "explain" and is_default),
        is_for_a_program=purpose != "explain",
    )
    request = request._replace(command=command)
    if command.is_for_a_program:
        # `run` and `env` choose for another program, which may have a policy of its own. So a
        # variable that names an unknown role is `foreign`, and is not taken for a typing mistake.
        request = request._replace(foreign=list(request.variables))
    if options.device:
        request = request._replace(arguments=Arguments(device_option=(role, options.device)))

    runtime = probe.finish()
    return new_chooser(request, policies, runtime, observer), role


def whole_machine(runtime: Runtime) -> tuple[LiveMachine, Machine]:
    """Describe the machine for a caller that has no policy, with the GPUs that OpenCL misses.

    Returns the machine as the drivers show it, and a `Machine` in which each device that is known
    to fail is unavailable. No kernel is run to find out more.
    """
    observer = Observer(runtime.environment)
    live = observe_live_machine(runtime, observer)
    live = observer.complete(partial(with_missing, live))
    knowledge = observer.complete(partial(known_health, live, live.machine))
    return live, live.machine.without(knowledge.reasons)


def broken_checks(chooser: Chooser, role: str) -> list[str]:
    """Return a message for each check that the policy tests, and that no device can even build.

    A check is a kernel of the policy's own. One that is unreadable or has a typing mistake fails
    on every device. The pytest plugin must then fail its tests, and not skip them as if the machine
    had no suitable device.
    """
    names = sorted(checks_named(chooser.policy))
    if not names:
        return []

    # The machine as it was listed shows no failed check, so these are the role's candidates if
    # every check passes.
    evaluator = Evaluator(chooser.policy, chooser.knowledge.listed, chooser.evaluator.overrides)
    candidates = evaluator.run().plan[role].candidates
    ids = [candidate.facts.id for candidate in candidates]

    messages = []
    for name in names:
        why = chooser.why_check_is_broken(name, ids)
        if why:
            messages.append(why)
    return messages
