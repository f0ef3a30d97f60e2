"""Name the facts that a policy tests and a machine does not give.

A test of an unknown fact is false. So on a dump with no `os`, a `deny` of every Mac changes
nothing, though binding on that Mac would fail. `test` and `diff` cannot know better, but they must
not pass in silence.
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
        self._machines_by_fact = defaultdict[str, dict[str, None]](dict)

    def add(self, policy: Policy, name: str, machine: Machine) -> None:
        """Note each tested fact that no device of the machine has."""
        devices = with_corrections(policy, machine).devices
        # `passes` tests `failed_checks`, whose absence means that every check counts as passed.
        for fact in facts_tested(policy) - {"failed_checks"}:
            if devices and all(getattr(device, fact) is None for device in devices):
                self._machines_by_fact[fact][name] = None

    def notes(self) -> Iterator[str]:
        for fact, machines in sorted(self._machines_by_fact.items()):
            names = list(machines)[:_MOST_MACHINES_NAMED]
            if len(machines) > len(names):
                names.append(f"{len(machines) - len(names)} more")
            yield printable(f"{quote(fact)} is unknown on {series(names)}, so its tests were false")
