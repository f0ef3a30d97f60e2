"""Write a plan out for a person: the answer first, and then why each device won or lost.

`explanation` is the text of ``clpolicy explain`` and of `Plan.explain`. `why_no_device` is the text
of `NoDeviceError`, whose reader may never have seen the policy. A *plan* says which devices each of
a policy's roles gets, and already holds the reasons. This module only lays them out. A role's
section looks like this::

    compute
      *  gpu-525495  NVIDIA GeForce RTX 4060 Laptop GPU  rule discrete
         gpu-36399e  Intel(R) Iris(R) Xe Graphics        rule any-gpu
           not discrete: integrated is true, needs false
           rule any-gpu comes after rule discrete

* An *entry* is a `Candidate` or a `Rejection`: one device, as one role sees it. It has a *row*,
  with a star if it is chosen, and its *details* stand below the row.
* A *block* is a list of lines. Blocks are separated by blank lines.
* An *override* is a variable or an argument by which the user overrules the policy.
* A *missing GPU* is one that the system shows and OpenCL does not list.
* ``paint`` takes a text and the name of a style, and may colour the text for a terminal.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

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
from .remarks import is_the_whole_job, taken_notes
from .scoring import scored_fact
from .summaries import devices_of, label_of, missed_rules, rules_of
from .variants import expected_variants

if TYPE_CHECKING:
    from .plan import Plan


# pyopencl's manual gives this command, and the tests install the same extra.
_CPU_DRIVERS = (
    "on x86-64 Linux and Windows, install clpolicy again with its extra `intel-cpu`, by giving\n"
    '".[intel-cpu]" in place of "." in its folder. On Linux, `pip install \'pyopencl[pocl]\'` is\n'
    "smaller. Elsewhere, install pocl from your system or from conda-forge."
)
_CPU_DRIVERS_WITHOUT_PIP = (
    "Intel's CPU Runtime for OpenCL Applications, or on Linux your system's package of PoCL."
)

_DETAIL_INDENT = " " * 7
_ROW_OVERHEAD = len("  *  ") + 2 * len("  ")  # The star, and the gaps between the three columns.

Loaded = Mapping[tuple[str, str], Mapping[str, Path]]
"""By role and device id, the variant of each program that a running process really loaded."""


def explanation(plan: Plan, paint: Paint = unpainted, loaded: Loaded | None = None) -> str:
    """Return the whole explanation of a plan.

    For a device that is not in ``loaded``, it names the variants that would be tried first.
    """
    loaded = loaded or {}
    if len(plan) == 1:
        blocks = [_only_role_block(plan, paint, loaded)]
    else:
        blocks = _role_blocks(plan, paint, loaded)

    for gpu in plan.machine.missing:
        blocks.append(missing_lines(gpu, paint))
    blocks.append(_advice(plan))
    blocks.append(_remarks(plan, paint))
    return _joined(blocks)


def why_no_device(plan: Plan, names: Sequence[str]) -> str:
    """Tell someone who has never seen the policy that these roles lack a device, and what helps."""
    if plan.why_no_wait:
        # The computer does have such a device, so a role's `help` and our advice would mislead.
        opening = [plan.why_no_wait]
        advice = []
    else:
        opening = _no_device_lines(plan, names)
        advice = _advice(plan)

    blocks = [opening]
    for name in names:
        role = _without_devices_named_in(plan.why_no_wait or "", plan[name])
        lines = _device_lines(plan, role, unpainted, loaded={})
        if lines and not is_the_whole_job(name, plan.policy):
            lines.insert(0, name)
        blocks.append(lines)

    missed_gpus: dict[MissingGpu, None] = {}
    for name in names:
        missed_gpus |= dict.fromkeys(plan.missed.get(name, ()))
    blocks += map(missing_lines, missed_gpus)

    # The machine has a note on each device that is not free. Say each such cause only once.
    repeated = set()
    for name in names:
        repeated.update(taken_notes(plan.excluded.get(name, {})))
    return _joined([*blocks, advice, _remarks(plan, unpainted, without_notes=repeated)])


def no_driver(would_a_cpu_serve: bool = True, names_the_doctor: bool = True) -> str:
    """Say that the machine has no device at all, and what its user can do.

    A driver for the CPU is suggested only if ``would_a_cpu_serve``. ``clpolicy doctor`` turns
    ``names_the_doctor`` off, so that it does not send its reader back to itself.
    """
    text = "No OpenCL device was found. Install your GPU maker's driver"
    if would_a_cpu_serve:
        text += f", or one for the CPU:\n{_cpu_drivers()}"
    else:
        text += "."

    # The user of a frozen application has no `clpolicy` command.
    if names_the_doctor and command():
        text += f"\n`{command()} doctor` tells what is wrong with a driver that is installed."
    return text


def missing_lines(gpu: MissingGpu, paint: Paint = unpainted) -> list[str]:
    """Return a line that names a missing GPU and its cause, then its evidence and its fix."""
    if gpu.used:  # clpolicy reaches it through a driver that it has added.
        state = paint("ok", "good") + " under clpolicy, and missing in other programs"
    elif gpu.cause is Cause.HIDDEN:
        state = paint("hidden", "warning")
    elif gpu.denied:
        state = paint("missing, and denied by the site", "error")
    else:
        state = paint("MISSING", "error")

    heading = f"{paint(printable(gpu.label), 'heading')}: {state}"
    if gpu.cause is not Cause.HIDDEN:
        heading += f" [{gpu.cause}]"
    return [heading, *wrapped(gpu.evidence, "  why      "), *wrapped(gpu.fix, "  fix      ")]


# The roles.


def _only_role_block(plan: Plan, paint: Paint, loaded: Loaded) -> list[str]:
    """Explain a policy's only role. Its first row is the answer, so no summary comes before it."""
    (role,) = plan.values()
    heading = [paint(role.name, "heading")] if role.chosen else _summary(plan, role, paint)
    lines = _device_lines(plan, role, paint, loaded)
    return [*heading, *lines, *_warnings_of_rules(plan, role, paint)]


def _role_blocks(plan: Plan, paint: Paint, loaded: Loaded) -> list[list[str]]:
    """Return a block with the summaries of all roles, and then a block for each role's devices."""
    summaries = []
    sections = []
    for role in plan.values():
        summaries += _summary(plan, role, paint)
        lines = _device_lines(plan, role, paint, loaded)
        if lines:
            sections.append([paint(role.name, "heading"), *lines])
    return [summaries, *sections]


def _summary(plan: Plan, role: RolePlan, paint: Paint) -> list[str]:
    """Return the lines that say what one role gets, with its ``help`` or its rules' ``warn``."""
    if not role.chosen:
        if role.required:
            outcome = paint("no device", "error")
        else:
            outcome = paint("no device, and the role is optional", "faint")
        lines = [f"{paint(role.name, 'heading')}: {outcome}"]
        help = _help_of(plan, role.name)
        if help:
            lines += wrapped(help, "  help: ", "    ")
        return lines

    text = f"{role.name}: {devices_of(role)}"
    labels = [_label_of_rule(plan, role, rule) for rule in rules_of(role)]
    if any(labels):
        text += f", by {series(filter(None, labels))}"
    lines = _painted(wrapped(text, "", "    "), paint, "heading")
    return [*lines, *_warnings_of_rules(plan, role, paint)]


def _no_device_lines(plan: Plan, names: Sequence[str]) -> list[str]:
    """Return the sentence that these roles have no device, and each ``help`` that applies, once."""
    subject = series(map(quote, names), "or")
    # Under `clpolicy run`, the name of a policy's only role would tell the user nothing.
    if any(is_the_whole_job(name, plan.policy) for name in names):
        subject = "this job"

    # "No device" would be untrue where each role could use some, but fewer than its `count`.
    opening = "There is no device"
    if all(0 < len(plan[name].candidates) < plan.policy.roles[name].devices for name in names):
        opening = "There are too few devices"

    lines = [f"{opening} for {subject} on this computer."]
    for help in dict.fromkeys(_help_of(plan, name) for name in names):
        if help:
            lines += wrapped(help, "")
    return lines


def _without_devices_named_in(sentence: str, role: RolePlan) -> RolePlan:
    """Leave out each rejected device that ``sentence`` already names, with all of its reasons."""
    rejected = []
    for rejection in role.rejected:
        told = (f"({rejection.facts.id})", *rejection.reasons)
        if not all(text in sentence for text in told):
            rejected.append(rejection)
    return replace(role, rejected=tuple(rejected))


def _help_of(plan: Plan, role: str) -> str | None:
    """Return the author's words on what a role needs, or None unless that need is the trouble."""
    if role not in plan.asking_too_much:
        return None
    return plan.policy.roles[role].help


def _warnings_of_rules(plan: Plan, role: RolePlan, paint: Paint) -> list[str]:
    lines = []
    for warning in dict.fromkeys(plan.warning_of_rule(role.name, chosen) for chosen in role.chosen):
        if warning:
            lines += _painted(wrapped(warning, "  warning: ", "    "), paint, "warning")
    return lines


def _label_of_rule(plan: Plan, role: RolePlan, rule: str) -> str:
    """Return a rule's name as it is shown, or "" for the implied rule of a role that lists none."""
    if rule == OVERRIDE or "rules" in plan.policy.roles[role.name].given:
        return rule_label(rule)
    return ""


# The devices of one role.


class _Cells(NamedTuple):
    """The printable texts in the three columns of an entry's row."""

    id: str
    name: str
    rule: str


def _device_lines(plan: Plan, role: RolePlan, paint: Paint, loaded: Loaded) -> list[str]:
    """Return the row and the details of each device, with the chosen ones first."""
    # A pinned role is required, unless the override has switched it off. It then gets no rows,
    # since a note already says why.
    if role.is_pinned and not role.required:
        return []

    entries = [*role.chosen, *role.others]
    lines = []
    for entry, row in zip(entries, _rows(plan, role, entries), strict=True):
        if entry.reasons:
            lines += row
        else:
            lines += _painted(row, paint, "good")
        for detail in _details(plan, role, entry, loaded):
            detail_lines = wrapped(detail, _DETAIL_INDENT, f"{_DETAIL_INDENT}  ")
            lines += _painted(detail_lines, paint, "faint")
    return lines


def _rows(
    plan: Plan, role: RolePlan, entries: Sequence[Candidate | Rejection]
) -> Iterator[list[str]]:
    """Yield the row of each entry. That is one line, unless the device's name is too long."""
    table = _table(plan, role, entries)
    id_width = max((len(cells.id) for cells in table), default=0)
    longest_name = max((len(cells.name) for cells in table), default=0)
    rule_width = max((len(cells.rule) for cells in table), default=0)
    name_width = min(longest_name, WIDTH - _ROW_OVERHEAD - id_width - rule_width)

    for entry, cells in zip(entries, table, strict=True):
        star = " " if entry.reasons else "*"
        start = f"  {star}  {cells.id:{id_width}}  "
        if len(cells.name) <= name_width:
            yield [f"{start}{cells.name:{name_width}}  {cells.rule}".rstrip()]
        else:
            yield wrapped(f"{cells.name}  {cells.rule}", start)


def _table(plan: Plan, role: RolePlan, entries: Sequence[Candidate | Rejection]) -> list[_Cells]:
    drivers_per_card = Counter(entry.facts.hardware for entry in entries)
    table = []
    for entry in entries:
        device = entry.facts
        name = label_of(device)
        # The platform matters only where several drivers show one card, to tell those apart.
        if drivers_per_card[device.hardware] > 1 and device.platform:
            name += f" on {device.platform}"

        rule = ""
        if isinstance(entry, Candidate):
            rule = _label_of_rule(plan, role, entry.rule)
        table.append(_Cells(printable(device.id), printable(name), printable(rule)))
    return table


def _details(
    plan: Plan, role: RolePlan, entry: Candidate | Rejection, loaded: Loaded
) -> Iterator[str]:
    """Yield the texts that stand below an entry's row."""
    if isinstance(entry, Rejection):
        yield from entry.reasons
        return

    has_lost = bool(entry.reasons)
    for missed in missed_rules(plan, role.name, entry):
        # A loser's own reasons already tell of a rule that it has lost through `apart_from`.
        if not (missed.is_only_apart and has_lost):
            yield f"not {missed.rule}: {'; '.join(missed.reasons)}"
    yield from entry.reasons

    # The scored facts are shown on both sides of a contest that the score has decided.
    has_won_on_score = not has_lost and any(other.lost_on_score for other in role.candidates)
    if entry.lost_on_score or has_won_on_score:
        yield from _scored_facts(plan.policy.roles[role.name], entry.facts)
    if has_lost:
        return

    if entry.lease != Lease.OFF.value:
        yield f"lease: {entry.lease}"
    for quirk in entry.quirks:
        yield f"quirk: {quirk}"
    really_loaded = loaded.get((role.name, entry.facts.id))
    variants = really_loaded or expected_variants(plan.policy, role.name, entry.facts)
    for program, path in variants.items():
        if path:
            yield f"program {program}: {path.name}"


def _scored_facts(role: Role, device: Facts) -> list[str]:
    """Give the device's value of each fact that the role's ``prefer`` uses, once."""
    lines = []
    for preference in role.prefer:
        subject = preference.subject
        if not isinstance(subject, str):
            lines += [test.actual(device) for test in tests_in(subject)]
            continue

        fact = scored_fact(subject, device)
        line = f"{fact} is {format_value(FACTS[fact], getattr(device, fact))}"
        if fact != subject:
            line = f"{subject} is unknown, and {line}"
        if fact == "gflops":
            line += f" ({origin_of_speed(device)})"
        lines.append(line)
    return list(dict.fromkeys(lines))


# The foot of the text.


def _advice(plan: Plan) -> list[str]:
    """Return what the user could install or type so that the roles get devices, if anything."""
    machine = plan.machine
    if not machine.devices and not machine.missing:
        # A plan can be ok with no device, if every role is optional. Any driver may then be of use.
        return [no_driver(would_a_cpu_serve=plan.needs_a_cpu_driver or plan.ok)]

    lines = []
    if plan.naming_nothing and machine.devices:
        listing = with_corrections(plan.policy, machine).as_counted
        message = f"No device is named by {series(plan.naming_nothing, 'or')}"
        lines += listing.with_forms(message).splitlines()
    if plan.needs_a_cpu_driver:
        lines += ["The CPU might serve, if it had an OpenCL driver. Install one:", _cpu_drivers()]
    return lines


def _cpu_drivers() -> str:
    """Name the drivers for the CPU that this user can install. A frozen program has no pip."""
    return _CPU_DRIVERS_WITHOUT_PIP if is_frozen() else _CPU_DRIVERS


def _remarks(plan: Plan, paint: Paint, without_notes: Container[str] = ()) -> list[str]:
    """Return the overrides, warnings, problems and notes, each behind its label."""
    machine = plan.machine
    # The problem of an unavailable device is already shown as that device's reason.
    already_shown = set(machine.problems_of(machine.state.unavailable))
    texts_by_label = {
        "override": plan.notes,
        "warning": plan.warnings,
        "problem": [problem for problem in machine.problems if problem not in already_shown],
        "note": [note for note in machine.notes if note not in without_notes],
    }

    lines = []
    for label, texts in texts_by_label.items():
        for text in texts:
            lines += _painted(wrapped(text, f"{label}: ", "  "), paint, "warning")
    return lines


def _painted(lines: Iterable[str], paint: Paint, style: str) -> list[str]:
    return [paint(line, style) for line in lines]


def _joined(blocks: Iterable[Sequence[str]]) -> str:
    """Join the blocks that are not empty, with a blank line between them."""
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)
