"""The table of machines by roles, as `clpolicy explain` prints it for a fleet."""

from __future__ import annotations

import os
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from ..evaluation.plan import Plan
from ..evaluation.summaries import devices_of, label_of, rules_of, why_unplaced
from ..language.model import Policy
from ..text import WIDTH, Paint, counted, printable, wrapped

_MOST_COLUMNS = 3  # more roles go on in another table
_WIDEST_NAME = 28  # of a machine; a longer one gets a line of its own
_NO_DEVICE, _UNPLACED = "no device", "unplaced"


class FleetTable:
    """Keeps only each cell's text, so that a large fleet takes little memory."""

    def __init__(self, policy: Policy) -> None:
        self._cells: dict[str, dict[str, str]] = {}
        self._counts = {name: Counter[str]() for name in policy.roles}
        for name, role in policy.roles.items():
            if "rules" in role.given:
                self._counts[name].update({rule.name: 0 for rule in role.rules})
        self._has_rules = {name for name, counts in self._counts.items() if counts}

    def add(self, machine: str, plan: Plan) -> None:
        self._cells[machine] = {}
        for name, role in plan.items():
            devices = devices_of(role, label_of)
            if not role.chosen and role.required:
                outcomes, cell = [_NO_DEVICE], f"{_NO_DEVICE}; {why_unplaced(plan, role)}"
            elif not role.chosen:
                outcomes, cell = [_UNPLACED], _UNPLACED
            elif name in self._has_rules:
                outcomes = rules_of(role)
                cell = f"{', '.join(outcomes)}: {devices}"
            else:
                outcomes, cell = ["placed"], devices
            self._counts[name].update(outcomes)
            self._cells[machine][name] = printable(cell)

    def lines(self, paint: Paint) -> Iterator[str]:
        """Yield how often each rule has won, and then the table."""
        yield paint(counted(len(self._cells), "machine"), "heading")
        for role, counts in self._counts.items():
            text = ", ".join(f"{rule} {number}" for rule, number in counts.items())
            yield from wrapped(text, f"  {role}: ", "    ")
        roles = list(self._counts)
        for start in range(0, len(roles) if self._cells else 0, _MOST_COLUMNS):
            yield ""
            yield from self._table(roles[start : start + _MOST_COLUMNS], paint)

    def _table(self, roles: Sequence[str], paint: Paint) -> Iterator[str]:
        folder = ""
        with suppress(ValueError):  # some paths are absolute, and some are not
            folder = os.path.commonpath([Path(name).parent for name in self._cells]) + os.sep
        rows = [["machine", *roles]]
        for name, cells in self._cells.items():
            rows.append([printable(name.removeprefix(folder)), *(cells[role] for role in roles)])
        needs = [max(len(row[column]) for row in rows) for column in range(len(roles) + 1)]
        widths = _widths(needs)
        for number, row in enumerate(rows):
            if len(row[0]) > widths[0]:
                yield row[0]
                row[0] = ""
            columns = [textwrap.wrap(cell, width) for cell, width in zip(row, widths, strict=True)]
            for parts in zip_longest(*columns, fillvalue=""):
                padded = (part.ljust(width) for part, width in zip(parts, widths, strict=True))
                line = printable("  ".join(padded).rstrip())
                yield line if number else paint(line, "heading")


def _widths(needs: list[int]) -> list[int]:
    """Give each column what it needs, or else an equal share of what the narrower ones leave."""
    widths = needs.copy()
    if sum(needs) + 2 * (len(needs) - 1) > WIDTH:
        widths[0] = min(needs[0], _WIDEST_NAME)
    room = WIDTH - widths[0] - 2 * (len(needs) - 1)
    narrowest_first = sorted(range(1, len(needs)), key=needs.__getitem__)
    for done, column in enumerate(narrowest_first):
        widths[column] = min(needs[column], room // (len(narrowest_first) - done))
        room -= widths[column]
    return widths
