"""``clpolicy diff``, which shows the machines on which two policies choose differently.

``verification/diff.py`` does the comparing. It gives a *change* for each role whose devices,
settings or lease would differ on a machine. This module reads the machines, and prints the changes
as text, as JSON, or as Markdown for a comment on a pull request.
"""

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

# The devices that one policy gives a role. None means that the policy has no such role.
_Chosen = tuple[Candidate, ...] | None
# The changes of each machine that has any, by the machine's name.
_ChangesByMachine = dict[str, list[Change]]


def run(options: Namespace) -> bool:
    """Print the changes. Return True if there are none.

    If a machine cannot be read, the others are still printed, and then PolicyError is raised.
    """
    # No variables are read, so that the result is the same for whoever runs the command.
    old = policy_in_force(options.old, {})
    new = policy_in_force(options.new, {})

    fleet = Fleet(options.machine)
    compared: _ChangesByMachine = {}
    gaps = Gaps()  # A change can go unseen if a machine lacks a fact that the policies test.
    for name, machine in fleet:
        compared[name] = changes(old, new, machine)
        gaps.add(old, name, machine)
        gaps.add(new, name, machine)
    for note in gaps.notes():
        complain("note", note)

    changed = {name: its_changes for name, its_changes in compared.items() if its_changes}
    summary = f"{len(changed)} of {counted(len(compared), 'machine')} would change"
    if options.format == "json":
        print(to_json({"machines": len(compared), "changes": _json_of_changes(changed)}))
    elif options.format == "markdown":
        print(f"**{summary}.**", *_markdown_lines(changed), sep="\n")
    else:
        print(*_text_lines(changed), summary, sep="\n")

    fleet.raise_errors()
    return not changed


def _text_lines(changed: _ChangesByMachine) -> Iterator[str]:
    paint = paint_for(sys.stdout)
    for name, its_changes in changed.items():
        yield paint(printable(name), "heading")
        for change in its_changes:
            before, after = _sides_of(change)
            yield f"  {change.role}"
            yield paint(printable(f"    - {before}"), "error")
            yield paint(printable(f"    + {after}"), "good")
        yield ""


def _markdown_lines(changed: _ChangesByMachine) -> Iterator[str]:
    if changed:
        yield ""
        yield "| Machine | Role | Before | After |"
        yield "|---|---|---|---|"
    for name, its_changes in changed.items():
        for change in its_changes:
            cells = map(markdown, (name, change.role, *_sides_of(change)))
            yield f"| {' | '.join(cells)} |"


def _sides_of(change: Change) -> tuple[str, str]:
    """Describe what the role gets under the old policy, and under the new one."""
    before = _described(change.old)
    after = _described(change.new)
    if change.old or change.new:
        return before, after

    # The role has no device under either policy. That is a change only because one of the two
    # policies requires the role, so say which.
    if change.old_stops_the_program:
        return f"{before}, which stops the program", after
    return before, f"{after}, which stops the program"


def _described(chosen: _Chosen) -> str:
    """Name a role's devices on one line, each with its settings and its lease."""
    if chosen is None:
        return "no such role"
    if not chosen:
        return "no device"

    descriptions = []
    for candidate in chosen:
        text = f"{candidate.facts.name} ({candidate.facts.id})"
        if candidate.settings:
            text += f" with {json.dumps(candidate.settings, ensure_ascii=False)}"
        if candidate.lease != Lease.OFF.value:
            text += f", lease: {candidate.lease}"
        descriptions.append(text)
    return ", ".join(descriptions)


def _json_of_changes(changed: _ChangesByMachine) -> list[dict[str, object]]:
    entries: list[dict[str, object]] = []
    for name, its_changes in changed.items():
        for change in its_changes:
            old = _json_of_devices(change.old)
            new = _json_of_devices(change.new)
            entries.append({"machine": name, "role": change.role, "old": old, "new": new})
    return entries


def _json_of_devices(chosen: _Chosen) -> list[dict[str, object]]:
    entries = []
    for candidate in chosen or ():
        entry: dict[str, object] = {
            "id": candidate.facts.id,
            "name": candidate.facts.name,
            "rule": candidate.rule,
            "settings": candidate.settings,
        }
        if candidate.lease != Lease.OFF.value:
            entry["lease"] = candidate.lease
        entries.append(entry)
    return entries
