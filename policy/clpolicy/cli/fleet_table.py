"""The table that ``clpolicy explain`` prints for a *fleet*, which is a set of many machines.

It has a row for each machine and a column for each role. A cell names the role's devices on that
machine, after the rule that chose them. Above the table, a line for each role counts on how many
machines each rule has won::

    2 machines
      compute: discrete 1, any-gpu 0, cpu 1

    machine        compute
    hybrid-laptop  discrete: NVIDIA GeForce RTX 4060 Laptop GPU
    ci-runner      cpu: cpu-haswell-AMD EPYC 7763 64-Core Processor
"""

from __future__ import annotations

import os
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from ..evaluation.plan import Plan
from ..evaluation.summaries import devices_of, label_of, rules_of, why_unplaced
from ..language.model import Policy
from ..text import WIDTH, Paint, counted, printable, wrapped

_MOST_ROLES_IN_A_TABLE = 3  # Further roles go on in another table below.
_WIDEST_MACHINE_NAME = 28  # Where space is short, a longer name gets a line of its own.
_COLUMN_GAP = "  "

# An *outcome* is what is counted above the table. It is the name of a rule, or one of these.
_NO_DEVICE = "no device"  # A required role has no device.
_UNPLACED = "goes without"  # An optional role has no device.
_HAS_A_DEVICE = "has a device"  # A role that lists no rules has one.


class FleetTable:
    """Collects the results of one policy on many machines, and then lays them out.

    It keeps only the text of each cell, so that a large fleet takes little memory.
    """

    def __init__(self, policy: Policy) -> None:
        self._cells: dict[str, dict[str, str]] = {}  # By machine, and then by role.
        self._outcomes: dict[str, Counter[str]] = {}  # By role.
        self._roles_with_rules = set()

        for name, role in policy.roles.items():
            self._outcomes[name] = Counter()
            # A role that lists no rules is given an implicit one, which is not worth showing.
            if "rules" in role.given and role.rules:
                self._roles_with_rules.add(name)
                # Enter each rule now, so that one which never wins is shown too, in its order.
                for rule in role.rules:
                    self._outcomes[name][rule.name] = 0

    def add(self, machine: str, plan: Plan) -> None:
        """Add a row for the machine of this name. ``plan`` says what each role gets there."""
        self._cells[machine] = {}
        for name, role in plan.items():
            if not role.chosen and role.required:
                outcomes = [_NO_DEVICE]
                cell = f"{_NO_DEVICE}; {why_unplaced(plan, role)}"
            elif not role.chosen:
                outcomes = [_UNPLACED]
                cell = _UNPLACED
            elif name in self._roles_with_rules:
                outcomes = rules_of(role)  # A role's several devices may have different rules.
                cell = f"{', '.join(outcomes)}: {devices_of(role, label_of)}"
            else:
                outcomes = [_HAS_A_DEVICE]
                cell = devices_of(role, label_of)

            self._outcomes[name].update(outcomes)
            self._cells[machine][name] = printable(cell)

    def lines(self, paint: Paint) -> Iterator[str]:
        """Yield the counts of the outcomes, and then the table."""
        yield paint(counted(len(self._cells), "machine"), "heading")
        for role, outcomes in self._outcomes.items():
            counts = ", ".join(f"{outcome} {number}" for outcome, number in outcomes.items())
            yield from wrapped(counts, f"  {role}: ", "    ")
        if not self._cells:
            return

        roles = list(self._outcomes)
        for start in range(0, len(roles), _MOST_ROLES_IN_A_TABLE):
            yield ""
            yield from self._table(roles[start : start + _MOST_ROLES_IN_A_TABLE], paint)

    def _table(self, roles: Sequence[str], paint: Paint) -> Iterator[str]:
        """Yield the lines of one table, which has a column for each of ``roles``."""
        header = ["machine", *roles]
        common_folder = _common_folder(self._cells)
        rows = []
        for machine, cells in self._cells.items():
            short_name = printable(machine.removeprefix(common_folder))
            rows.append([short_name] + [cells[role] for role in roles])

        needs = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        widths = _column_widths(needs)

        for line in _lines_of_row(header, widths):
            yield paint(line, "heading")
        for row in rows:
            yield from _lines_of_row(row, widths)


def _common_folder(paths: Iterable[str]) -> str:
    """Return the folder that holds all these files, with a separator at its end."""
    try:
        return os.path.commonpath([Path(path).parent for path in paths]) + os.sep
    except ValueError:  # Some of the paths are absolute, and some are not.
        return ""


def _column_widths(needs: list[int]) -> list[int]:
    """Share the terminal's width among columns. ``needs`` holds the length of each longest cell.

    The first column is that of the machines' names. Each other column gets what it needs, or else
    an equal share of what the narrower columns have left.

    >>> _column_widths([10, 16, 200, 200])
    [10, 16, 34, 34]
    """
    gaps = len(_COLUMN_GAP) * (len(needs) - 1)
    widths = needs.copy()
    if sum(needs) + gaps > WIDTH:
        widths[0] = min(needs[0], _WIDEST_MACHINE_NAME)

    room = WIDTH - gaps - widths[0]
    narrowest_first = sorted(range(1, len(needs)), key=lambda column: needs[column])
    columns_left = len(narrowest_first)
    for column in narrowest_first:
        widths[column] = min(needs[column], room // columns_left)
        room -= widths[column]
        columns_left -= 1
    return widths


def _lines_of_row(row: Sequence[str], widths: Sequence[int]) -> Iterator[str]:
    """Yield the lines of a row, in which each cell is wrapped to the width of its column."""
    machine, *cells = row
    if len(machine) > widths[0]:  # A name is never broken, so that it can be copied.
        yield machine
        machine = ""

    wrapped_cells = []
    for cell, width in zip([machine, *cells], widths, strict=True):
        wrapped_cells.append(textwrap.wrap(cell, width))

    for parts in zip_longest(*wrapped_cells, fillvalue=""):
        padded = [part.ljust(width) for part, width in zip(parts, widths, strict=True)]
        yield printable(_COLUMN_GAP.join(padded).rstrip())
