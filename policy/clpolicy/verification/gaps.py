"""Name the facts that a policy tests and a machine does not give.

A *fact* is a property of a device, and a test of an unknown fact is false. A machine that is read
from a file may lack facts that the real computer has. For example, the output of clinfo seldom
tells ``os``. A policy that denies every device under macOS then seems to work on a Mac's file,
though it would find no device on the Mac itself. The commands ``test`` and ``diff`` cannot know
better, but they must not pass in silence.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ..evaluation.corrections import with_corrections
from ..language.model import Policy, facts_tested
from ..machines.machine import Machine
from ..text import printable, quote, series

_MOST_MACHINES_NAMED = 3


class Gaps:
    """Collects the missing facts of many machines, so that each fact is named once."""

    def __init__(self) -> None:
        # The names of the machines that lack each fact. The inner dict serves as an ordered set.
        self._machines_by_fact = defaultdict[str, dict[str, None]](dict)

    def add(self, policy: Policy, name: str, machine: Machine) -> None:
        """Note each fact that the policy tests, and that no device of the machine ``name`` has."""
        # The policy may supply a fact itself, under its key `corrections`.
        devices = with_corrections(policy, machine).devices
        # `passes` tests `failed_checks`, whose absence means that every check counts as passed.
        for fact in facts_tested(policy) - {"failed_checks"}:
            if devices and all(getattr(device, fact) is None for device in devices):
                self._machines_by_fact[fact][name] = None

    def notes(self) -> Iterator[str]:
        """Yield one sentence for each fact that was noted, in alphabetical order."""
        for fact, machines in sorted(self._machines_by_fact.items()):
            names = list(machines)[:_MOST_MACHINES_NAMED]
            if len(machines) > len(names):
                names.append(f"{len(machines) - len(names)} more")
            yield printable(
                f"{quote(fact)} is unknown on {series(names)}, so no device there passed the "
                "policy's tests of it"
            )
