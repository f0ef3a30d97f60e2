"""Give a plan in its other forms: JSON for a program, a table for a notebook, a line for a log.

A *plan* says which devices each of a policy's roles gets on one machine, and why the others lost. A
role that gets no device is *unplaced*. The full text for a person is in `explanation.py`. That
module and the table of several machines in ``clpolicy explain`` also use the short phrases here.

An *entry* is one device as one role sees it: a `Candidate` if the role can use the device, and
otherwise a `Rejection`. An *override* is a variable, an argument or a command's option that steers
the policy from outside.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from ..facts.table import Facts
from ..language.model import Lease, rule_label
from ..text import html_table, printable, series, shorten
from .candidates import Candidate, Rejection, RolePlan
from .reasons import kept_apart
from .variants import expected_variants

if TYPE_CHECKING:
    from .plan import Plan

_LONGEST_REASON_SHOWN = 160


def label_of(device: Facts) -> str:
    """Return a device's name, with its board's name where that says more.

    >>> from clpolicy.facts.table import Facts
    >>> label_of(Facts(name="gfx803", board="Radeon RX 580"))
    'gfx803 (Radeon RX 580)'
    """
    if device.board and device.board not in device.name:
        return f"{device.name} ({device.board})"
    return device.name


def devices_of(role: RolePlan, name_of: Callable[[Facts], str] = attrgetter("name")) -> str:
    """Name the role's devices, with equal ones counted, as in "2 x NVIDIA A100"."""
    counts = Counter(name_of(chosen.facts) for chosen in role.chosen)
    phrases = []
    for name, count in counts.items():
        phrases.append(name if count == 1 else f"{count} x {name}")
    return series(phrases)


def rules_of(role: RolePlan) -> list[str]:
    """Return the names of the rules under which the role has its devices, each once."""
    return list(dict.fromkeys(chosen.rule for chosen in role.chosen))


def why_unplaced(plan: Plan, role: RolePlan) -> str:
    """Say in a few words why a role has no device, by the device that came nearest to serving."""
    unlisted_gpus = plan.missed.get(role.name)
    if unlisted_gpus:
        return f"OpenCL does not list {unlisted_gpus[0].name}"
    if not role.others:
        return "OpenCL lists none"

    def nearness(entry: Candidate | Rejection) -> tuple[bool, bool, float]:
        """Rank a usable device highest, then a GPU, and then the fastest device."""
        device = entry.facts
        return isinstance(entry, Candidate), "gpu" in device.type, device.gflops

    nearest = max(role.others, key=nearness)
    reasons = shorten("; ".join(nearest.reasons), _LONGEST_REASON_SHOWN)
    return f"{label_of(nearest.facts)}: {reasons}"


def log_line(role: RolePlan) -> str:
    """Return the line that a bind logs for a role: its devices, its rules and its overrides."""
    outcome = "no device"
    if role.chosen:
        ids = ", ".join(chosen.facts.id for chosen in role.chosen)
        rules = series(map(rule_label, rules_of(role)))
        outcome = f"{devices_of(role)} ({ids}), by {rules}"
    return printable("; ".join([f"{role.name}: {outcome}", *role.overrides]))


class MissedRule(NamedTuple):
    """A rule under which a role cannot use a device."""

    rule: str
    reasons: list[str]
    # Whether the device matches the rule, and only the rule's `apart_from` is in the way.
    is_only_apart: bool = False


def missed_rules(plan: Plan, role: str, entry: Candidate | Rejection) -> list[MissedRule]:
    """Return the role's rules that come before the first rule that holds for the device.

    The list is empty for a role whose rules an override has replaced.
    """
    if plan[role].is_pinned:
        return []

    missed = []
    for rule in plan.policy.roles[role].rules:
        if isinstance(entry, Candidate) and rule.name == entry.rule:
            break
        failures = rule.match.failures(entry.facts)
        if failures:
            missed.append(MissedRule(rule.name, failures))
            continue

        in_the_way = [
            other.name for other in rule.apart_from if _uses(plan[other.name], entry.facts)
        ]
        if in_the_way:
            reason = kept_apart(series(in_the_way))
            missed.append(MissedRule(rule.name, [reason], is_only_apart=True))
        elif isinstance(entry, Rejection):
            break  # This rule holds, so the device was rejected for another reason.
    return missed


def _uses(role: RolePlan, device: Facts) -> bool:
    """Return True if the role has this device's hardware, under whichever driver."""
    return any(chosen.facts.hardware == device.hardware for chosen in role.chosen)


def explanation_html(plan: Plan) -> str:
    """Return a table of each role's devices, and of why the others lost."""
    header = ["role", "id", "name", "platform", "rule", "outcome"]
    rows = []
    for role in plan.values():
        if not role.chosen:
            rows.append([role.name, "", "no device", "", "", ""])
        for entry in (*role.chosen, *role.others):
            device = entry.facts
            rule = entry.rule if isinstance(entry, Candidate) else ""
            outcome = "; ".join(entry.reasons) or "chosen"
            rows.append([role.name, device.id, device.name, device.platform or "", rule, outcome])

    remarks = [*plan.notes, *plan.cautions(), *plan.machine.problems, *plan.machine.notes]
    return html_table(header, rows, remarks)


def explanation_data(plan: Plan, with_settings: bool = True) -> dict[str, Any]:
    """Return what ``clpolicy explain --format json`` prints. Users' scripts rely on its keys."""
    machine = plan.machine
    indices_by_id = machine.indices_by_id  # Each is a text: PLATFORM:DEVICE, as pyopencl counts.

    roles = {}
    for name, role in plan.items():
        devices = []
        for chosen in role.chosen:
            data = _entry_data(plan, name, chosen) | _chosen_data(plan, name, chosen)
            if with_settings:
                data["settings"] = chosen.settings
            if chosen.facts.id in indices_by_id:
                data["indices"] = list(map(int, indices_by_id[chosen.facts.id].split(":")))
            devices.append(data)

        others = []
        for other in role.others:
            others.append(_entry_data(plan, name, other) | {"reasons": other.reasons})
        roles[name] = {"devices": devices, "others": others}

    return {
        "roles": roles,
        "overrides": plan.notes,
        "problems": machine.problems,
        "notes": machine.notes,
        "missing": [gpu.data() for gpu in machine.missing],
    }


def _entry_data(plan: Plan, role: str, entry: Candidate | Rejection) -> dict[str, Any]:
    """Return the keys that every device has in the JSON."""
    missed = []
    for each in missed_rules(plan, role, entry):
        missed.append({"rule": each.rule, "reasons": each.reasons})
    device = entry.facts
    return {"id": device.id, "name": device.name, "platform": device.platform, "missed": missed}


def _chosen_data(plan: Plan, role: str, chosen: Candidate) -> dict[str, Any]:
    """Return the further keys of a chosen device. A key with nothing to say is left out."""
    data: dict[str, Any] = {"rule": chosen.rule, "score": chosen.score}
    variants = expected_variants(plan.policy, role, chosen.facts)
    if variants:
        data["variants"] = variants
    if chosen.lease != Lease.OFF.value:
        data["lease"] = chosen.lease
    if chosen.quirks:
        data["quirks"] = chosen.quirks
    warning = plan.warning_of_rule(role, chosen)
    if warning:
        data["warn"] = warning
    return data
