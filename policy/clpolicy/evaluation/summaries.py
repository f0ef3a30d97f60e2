"""A plan for a program, for a notebook, and for a log."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from ..facts.table import Facts
from ..language.model import Lease, rule_label
from ..text import html_table, printable, series, shorten
from .candidates import Candidate, Rejection, RolePlan
from .variants import expected_variants

if TYPE_CHECKING:
    from .plan import Plan


def label_of(device: Facts) -> str:
    """Return a device's name, with its board's where that says more, as it does for `gfx803`."""
    says_more = device.board and device.board not in device.name
    return f"{device.name} ({device.board})" if says_more else device.name


def devices_of(role: RolePlan, name_of: Callable[[Facts], str] = attrgetter("name")) -> str:
    """Name the role's devices, with equal ones counted."""
    names = Counter(name_of(chosen.facts) for chosen in role.chosen)
    return series(name if n == 1 else f"{n} x {name}" for name, n in names.items())


def why_unplaced(plan: Plan, role: RolePlan) -> str:
    """Say in a few words why a role has no device, by the device that came nearest to serving."""
    if gpus := plan.missed.get(role.name):
        return f"OpenCL does not list {gpus[0].name}"
    if not role.others:
        return "OpenCL lists none"

    def promise(entry: Candidate | Rejection) -> tuple[bool, bool, float]:
        device = entry.facts
        return isinstance(entry, Candidate), "gpu" in device.type, device.gflops

    nearest = max(role.others, key=promise)
    return f"{label_of(nearest.facts)}: {shorten('; '.join(nearest.reasons), 160)}"


def rules_of(role: RolePlan) -> list[str]:
    return list(dict.fromkeys(chosen.rule for chosen in role.chosen))


def log_line(role: RolePlan) -> str:
    ids, rules = ", ".join(c.facts.id for c in role.chosen), series(map(rule_label, rules_of(role)))
    outcome = f"{devices_of(role)} ({ids}), by {rules}" if role.chosen else "unplaced"
    return printable("; ".join([f"{role.name}: {outcome}", *role.overrides]))


def explanation_html(plan: Plan) -> str:
    """Return a table of each role's devices, and of why the others lost."""
    rows = []
    for role in plan.values():
        rows += [] if role.chosen else [[role.name, "", "no device", "", "", ""]]
        for entry in (*role.chosen, *role.others):
            rule = entry.rule if isinstance(entry, Candidate) else ""
            named = [entry.facts.id, entry.facts.name, entry.facts.platform or ""]
            rows.append([role.name, *named, rule, "; ".join(entry.reasons) or "chosen"])
    remarks = *plan.notes, *plan.cautions(), *plan.machine.problems, *plan.machine.notes
    return html_table(["role", "id", "name", "platform", "rule", "outcome"], rows, remarks)


def explanation_data(plan: Plan, with_settings: bool = True) -> dict[str, Any]:
    """Return the JSON of `clpolicy explain`."""
    indices = plan.machine.indices_by_id
    roles = {}
    for name, role in plan.items():
        devices = []
        for chosen in role.chosen:
            device = _entry(plan, name, chosen) | _as_chosen(plan, name, chosen)
            if with_settings:
                device["settings"] = chosen.settings
            if chosen.facts.id in indices:
                device["indices"] = [int(index) for index in indices[chosen.facts.id].split(":")]
            devices.append(device)
        others = [_entry(plan, name, other) | {"reasons": other.reasons} for other in role.others]
        roles[name] = {"devices": devices, "others": others}
    machine = plan.machine
    return {
        "roles": roles,
        "overrides": plan.notes,
        "problems": machine.problems,
        "notes": machine.notes,
        "missing": [gpu.data() for gpu in machine.missing],
    }


def _entry(plan: Plan, role: str, entry: Candidate | Rejection) -> dict[str, Any]:
    missed = [{"rule": miss.rule, "reasons": miss.reasons} for miss in misses(plan, role, entry)]
    device = entry.facts
    return {"id": device.id, "name": device.name, "platform": device.platform, "missed": missed}


def _as_chosen(plan: Plan, role: str, chosen: Candidate) -> dict[str, Any]:
    extras = {
        "variants": expected_variants(plan.policy, role, chosen.facts),
        "lease": chosen.lease != Lease.OFF.value and chosen.lease,
        "quirks": chosen.quirks,
        "warn": plan.warning_of_rule(role, chosen),
    }
    return {"rule": chosen.rule, "score": chosen.score} | {k: v for k, v in extras.items() if v}


class Miss(NamedTuple):
    """A rule that a device did not meet."""

    rule: str
    reasons: list[str]
    is_only_apart: bool = False  # it matches, and another role is on it


def misses(plan: Plan, role: str, entry: Candidate | Rejection) -> list[Miss]:
    """Return the rules before the first that holds for the device. A pinned role has none."""
    own = entry.rule if isinstance(entry, Candidate) else None
    if plan[role].is_pinned:
        return []
    found = []
    for rule in plan.policy.roles[role].rules:
        if rule.name == own:
            break
        if reasons := rule.match.failures(entry.facts):
            found.append(Miss(rule.name, reasons))
            continue
        there = [
            other.name
            for other in rule.apart_from
            if any(c.facts.hardware == entry.facts.hardware for c in plan[other.name].chosen)
        ]
        if there:
            found.append(Miss(rule.name, [f"apart_from {series(there)}, placed here"], True))
        elif own is None:
            break
    return found
