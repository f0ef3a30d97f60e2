"""`clpolicy diff`."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from collections.abc import Iterator

from ..evaluation.candidates import Candidate
from ..language.loading import policy_in_force
from ..language.model import Lease
from ..text import counted, printable, to_json
from ..verification.diff import Change, changes
from ..verification.gaps import Gaps
from .inputs import Fleet
from .output import complain, markdown, paint_for

_Chosen = tuple[Candidate, ...] | None


def run(options: Namespace) -> bool:
    old, new = policy_in_force(options.old, {}), policy_in_force(options.new, {})
    machines = Fleet(options.machine)
    fleet, gaps = {}, Gaps()
    for name, machine in machines:
        fleet[name] = changes(old, new, machine)
        gaps.add(old, name, machine)
        gaps.add(new, name, machine)
    for note in gaps.notes():
        complain("note", note)
    changed = {name: found for name, found in fleet.items() if found}
    summary = f"{len(changed)} of {counted(len(fleet), 'machine')} would change"
    if options.format == "json":
        rows = [
            {"machine": name, "role": role, "old": _data(before), "new": _data(after)}
            for name, found in changed.items()
            for role, before, after in found
        ]
        print(to_json({"machines": len(fleet), "changes": rows}))
    elif options.format == "markdown":
        print(f"**{summary}.**", *_table(changed), sep="\n")
    else:
        print(*_listing(changed), summary, sep="\n")
    machines.raise_errors()
    return not changed


def _listing(changed: dict[str, list[Change]]) -> Iterator[str]:
    paint = paint_for(sys.stdout)
    for name, found in changed.items():
        yield paint(printable(name), "heading")
        for role, before, after in found:
            yield f"  {role}" + (", which is required on only one side" if before == after else "")
            yield paint(printable(f"    - {_described(before)}"), "error")
            yield paint(printable(f"    + {_described(after)}"), "good")
        yield ""


def _table(changed: dict[str, list[Change]]) -> Iterator[str]:
    if changed:
        yield "\n| Machine | Role | Before | After |\n|---|---|---|---|"
    for name, found in changed.items():
        for role, before, after in found:
            cells = map(markdown, (name, role, _described(before), _described(after)))
            yield f"| {' | '.join(cells)} |"


def _described(chosen: _Chosen) -> str:
    if chosen is None:
        return "no such role"
    devices = (
        f"{c.facts.name} ({c.facts.id})"
        + (f" with {json.dumps(c.settings, ensure_ascii=False)}" if c.settings else "")
        + (f", lease: {c.lease}" if c.lease != Lease.OFF.value else "")
        for c in chosen
    )
    return ", ".join(devices) or "no device"


def _data(chosen: _Chosen) -> list[dict[str, object]]:
    return [
        {"id": c.facts.id, "name": c.facts.name, "rule": c.rule, "settings": c.settings}
        | ({"lease": c.lease} if c.lease != Lease.OFF.value else {})
        for c in chosen or ()
    ]
