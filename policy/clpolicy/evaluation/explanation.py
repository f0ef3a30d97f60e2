"""A plan for a person: the answer first, and then why each device won or lost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..delivery import command, is_frozen
from ..facts.table import FACTS, Facts
from ..facts.values import format_value
from ..language.conditions import tests_in
from ..language.model import OVERRIDE, Lease, Role, rule_label
from ..machines.missing_gpu import Cause, MissingGpu
from ..machines.speed import origin_of_speed
from ..text import WIDTH, Paint, printable, quote, series, unpainted, wrapped
from .candidates import Candidate, Rejection, RolePlan
from .corrections import with_corrections
from .ranking import scored_fact
from .summaries import devices_of, label_of, misses, rules_of
from .variants import expected_variants

if TYPE_CHECKING:
    from .plan import Plan


# pyopencl's manual gives this command, and the tests install the same extra.
_CPU_DRIVERS = (
    "on x86-64 Linux and Windows, clpolicy's extra `intel-cpu`, or on Linux the smaller\n"
    "`pip install 'pyopencl[pocl]'`; elsewhere, pocl from your system or from conda-forge."
)
_CPU_DRIVERS_WITHOUT_PIP = (
    "Intel's CPU Runtime for OpenCL Applications, or on Linux your system's package of PoCL."
)
_DETAIL = " " * 7

Loaded = Mapping[tuple[str, str], Mapping[str, Path]]
"""By role and device id, the variant of each program that a running process really loaded."""


def explanation(plan: Plan, paint: Paint = unpainted, loaded: Loaded | None = None) -> str:
    answers = [line for role in plan.values() for line in _answer(plan, role, paint)]
    sections = {name: _device_lines(plan, role, paint, loaded or {}) for name, role in plan.items()}
    if len(plan) == 1:  # whose first device is the answer
        ((name, lines),) = sections.items()
        role = plan[name]
        start = [paint(name, "heading")] if role.chosen else answers
        blocks = [[*start, *lines, *_warnings_of_rules(plan, role, paint)]]
    else:
        blocks = [answers]
        blocks += [[paint(name, "heading"), *lines] for name, lines in sections.items() if lines]
    blocks += [missing_lines(gpu, paint) for gpu in plan.machine.missing]
    return _joined([*blocks, _advice(plan), _remarks(plan, paint)])


def why_no_device(plan: Plan, names: Sequence[str]) -> str:
    """Tell someone who has never seen the policy that these roles lack a device, and what helps."""
    roles = series(map(quote, names), "or")
    helps = dict.fromkeys(filter(None, (_help_of(plan, name) for name in names)))
    blocks = [[f"There is no device for {roles} on this computer."]]
    blocks[0] += [line for help in helps for line in wrapped(help, "")]
    advice = _advice(plan)
    if plan.why_no_wait:  # The computer does have such a device, so help and advice would mislead.
        blocks[0], advice = [plan.why_no_wait], []
    for name in names:
        if lines := _device_lines(plan, plan[name], unpainted, {}):
            blocks.append([name, *lines])
    gpus = dict.fromkeys(gpu for name in names for gpu in plan.missed.get(name, ()))
    return _joined([*blocks, *map(missing_lines, gpus), advice, _remarks(plan, unpainted)])


def no_driver(would_a_cpu_serve: bool = True, names_the_doctor: bool = True) -> str:
    """Say that the machine has no device at all, and what its user can do.

    A driver for the CPU is suggested only if ``would_a_cpu_serve``. `doctor` itself turns
    ``names_the_doctor`` off, so that it does not send its reader back to itself.
    """
    text = "No OpenCL device was found. Install your GPU maker's driver"
    text += f", or one for the CPU:\n{_cpu_drivers()}" if would_a_cpu_serve else "."
    if names_the_doctor and command():
        text += f"\n`{command()} doctor` tells what is wrong with a driver that is installed."
    return text


def _cpu_drivers() -> str:
    return _CPU_DRIVERS_WITHOUT_PIP if is_frozen() else _CPU_DRIVERS


def _help_of(plan: Plan, role: str) -> str | None:
    """Return the author's words on what a role needs, if that is why it has no device."""
    return plan.policy.roles[role].help if role in plan.asking_too_much else None


def missing_lines(gpu: MissingGpu, paint: Paint = unpainted) -> list[str]:
    """Return a line that names a missing GPU and its cause, then its evidence and its fix."""
    if gpu.used:
        state = paint("ok", "good") + " under clpolicy, and missing in other programs"
    elif gpu.cause is Cause.HIDDEN:
        state = paint("hidden", "warning")
    else:
        state = paint("missing, and denied by the site" if gpu.denied else "MISSING", "error")
    cause = "" if gpu.cause is Cause.HIDDEN else f" [{gpu.cause}]"
    heading = f"{paint(printable(gpu.label), 'heading')}: {state}{cause}"
    return [heading, *wrapped(gpu.evidence, "  why      "), *wrapped(gpu.fix, "  fix      ")]


def _joined(blocks: Iterable[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def _answer(plan: Plan, role: RolePlan, paint: Paint) -> list[str]:
    if not role.chosen:
        outcome, style = (
            ("no device", "error") if role.required else ("unplaced, and optional", "faint")
        )
        help = _help_of(plan, role.name)
        first = f"{paint(role.name, 'heading')}: {paint(outcome, style)}"
        return [first, *(wrapped(help, "  help: ", "    ") if help else ())]
    rules = series(filter(None, (_label(plan, role, rule) for rule in rules_of(role))))
    text = f"{role.name}: {devices_of(role)}" + (f", by {rules}" if rules else "")
    lines = [paint(line, "heading") for line in wrapped(text, "", "    ")]
    return [*lines, *_warnings_of_rules(plan, role, paint)]


def _warnings_of_rules(plan: Plan, role: RolePlan, paint: Paint) -> list[str]:
    lines = []
    for warning in dict.fromkeys(plan.warning_of_rule(role.name, chosen) for chosen in role.chosen):
        if warning:
            lines += [paint(line, "warning") for line in wrapped(warning, "  warning: ", "    ")]
    return lines


def _label(plan: Plan, role: RolePlan, rule: str) -> str:
    """Return nothing for the rule of a role that was written with none."""
    is_written = rule == OVERRIDE or "rules" in plan.policy.roles[role.name].given
    return rule_label(rule) if is_written else ""


def _device_lines(plan: Plan, role: RolePlan, paint: Paint, loaded: Loaded) -> list[str]:
    if role.is_pinned and not role.required:  # it is switched off, which the overrides say
        return []
    entries, lines = [*role.chosen, *role.others], []
    for entry, row in zip(entries, _rows(plan, role, entries), strict=True):
        lines += row if entry.reasons else [paint(line, "good") for line in row]
        for detail in _details(plan, role, entry, loaded):
            lines += [paint(line, "faint") for line in wrapped(detail, _DETAIL, f"{_DETAIL}  ")]
    return lines


def _rows(
    plan: Plan, role: RolePlan, entries: Sequence[Candidate | Rejection]
) -> Iterator[list[str]]:
    """Yield the line of each device; or the lines, where its name is too long for one."""
    views = Counter(entry.facts.hardware for entry in entries)
    table = []
    for entry in entries:
        device = entry.facts
        # The platform matters only where it tells two views of one card apart.
        platform = (
            f" on {device.platform}" if views[device.hardware] > 1 and device.platform else ""
        )
        rule = _label(plan, role, entry.rule) if isinstance(entry, Candidate) else ""
        table.append([printable(text) for text in (device.id, label_of(device) + platform, rule)])
    ids, names, rules = (max((len(row[i]) for row in table), default=0) for i in range(3))
    room = WIDTH - len("  *      ") - ids - rules
    for entry, (id, name, rule) in zip(entries, table, strict=True):
        start = f"  {' ' if entry.reasons else '*'}  {id:{ids}}  "
        if len(name) <= room:
            yield [f"{start}{name:{min(names, room)}}  {rule}".rstrip()]
        else:
            yield wrapped(f"{name}  {rule}", start)


def _details(
    plan: Plan, role: RolePlan, entry: Candidate | Rejection, loaded: Loaded
) -> Iterator[str]:
    if isinstance(entry, Rejection):
        yield from entry.reasons
        return
    for miss in misses(plan, role.name, entry):
        if not (miss.is_only_apart and entry.reasons):  # a loser's reasons say that already
            yield f"not {miss.rule}: {'; '.join(miss.reasons)}"
    yield from entry.reasons
    if entry.lost_on_score or (not entry.reasons and any(c.lost_on_score for c in role.candidates)):
        yield from _scored_facts(plan.policy.roles[role.name], entry.facts)
    if not entry.reasons:
        if entry.lease != Lease.OFF.value:
            yield f"lease: {entry.lease}"
        yield from (f"quirk: {quirk}" for quirk in entry.quirks)
        variants = loaded.get((role.name, entry.facts.id))
        paths = variants or expected_variants(plan.policy, role.name, entry.facts)
        yield from (f"program {name}: {path.name}" for name, path in paths.items() if path)


def _scored_facts(role: Role, device: Facts) -> list[str]:
    """Give the facts that the role's `prefer` has used, and no others."""
    lines = []
    for subject, *_ in role.prefer:
        if not isinstance(subject, str):
            lines += [test.actual(device) for test in tests_in(subject)]
            continue
        name = scored_fact(subject, device)
        line = f"{name} is {format_value(FACTS[name], getattr(device, name))}"
        if name != subject:
            line = f"{subject} is unknown, and {line}"
        lines.append(f"{line} ({origin_of_speed(device)})" if name == "gflops" else line)
    return list(dict.fromkeys(lines))


def _advice(plan: Plan) -> list[str]:
    machine = plan.machine
    if not machine.devices and not machine.missing:
        return [no_driver(would_a_cpu_serve=plan.needs_a_cpu_driver or plan.ok)]
    lines = []
    if plan.naming_nothing and machine.devices:
        listing = with_corrections(plan.policy, machine).as_counted
        message = f"No device is named by {series(plan.naming_nothing, 'or')}"
        lines += listing.with_forms(message).splitlines()
    if plan.needs_a_cpu_driver:
        lines += ["The CPU might serve, if it had an OpenCL driver. Install one:", _cpu_drivers()]
    return lines


def _remarks(plan: Plan, paint: Paint) -> list[str]:
    machine = plan.machine
    told = set(machine.problems_of(machine.state.unavailable))  # as those devices' reasons
    remarks = {
        "override": plan.notes,
        "warning": plan.warnings,
        "problem": [problem for problem in machine.problems if problem not in told],
        "note": machine.notes,
    }
    return [
        paint(line, "warning")
        for label, texts in remarks.items()
        for text in texts
        for line in wrapped(text, f"{label}: ", "  ")
    ]
