"""Whether a device that OpenCL does not list might have served a role."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ..facts.table import Facts
from ..facts.vendors import vendor_in
from ..language.conditions import FactTest, decided
from ..language.model import Denial, Role, Rule
from ..language.selection import Selection
from ..machines.missing_gpu import MissingGpu
from ..text import printable, quote, series
from .ranking import Option

_NAMING_FACTS = ("name", "board", "platform", "id", "uuid")
_NEVER_OF_A_CPU = ("board", "pci", "pci_id", "compute_capability", "ip_version", "id", "uuid")
_ANY_GPU = Facts(type=("gpu",), emulated=False, failed_checks=())
_ANY_CPU = Facts(type=("cpu",), integrated=False, emulated=False, layered=False, failed_checks=())
_Passes = Callable[[FactTest], bool | None]
"""Gives None for a test that only the device's driver could decide."""


class Contest(NamedTuple):
    """What a device would have to get past on this machine, beside a role's own conditions."""

    devices: Sequence[Facts]
    deny: Sequence[Denial]
    visible: Sequence[Selection]
    pins: Mapping[str, Selection]

    def might_win(self, gpu: MissingGpu | None, role: Role, chosen: Sequence[Option]) -> bool:
        """Whether this GPU, or with None any, might have served a role that has no discrete one."""
        if any(o.device.is_discrete_gpu or not o.sort_key.not_favoured for o in chosen):
            return False
        rules = role.rules
        if chosen:
            # Under one rule, an integrated GPU is no likelier to be the better than another.
            is_alike = bool(gpu and gpu.integrated and chosen[0].device.integrated)
            last = len(rules) if chosen[0].sort_key.emulated else chosen[0].sort_key.rule
            rules = rules[: last + (not is_alike)]
        return self._might_pass(role, rules, partial(_passes_as_gpu, gpu, self.devices))

    def might_a_cpu_serve(self, role: Role) -> bool:
        """Whether it would help the role to install a driver for the CPU."""
        has_one = any(
            "cpu" in d.type and not d.emulated and d.available is not False for d in self.devices
        )
        return (
            not has_one and role.devices == 1 and self._might_pass(role, role.rules, _passes_as_cpu)
        )

    def _might_pass(self, role: Role, rules: Sequence[Rule], passes: _Passes) -> bool:
        pin = self.pins.get(role.name)
        ways = [pin.condition] if pin else [rule.match for rule in rules]
        needed = [role.require, *(selection.condition for selection in self.visible)]
        return (
            not any(decided(denial.match, passes) for denial in self.deny)
            and all(decided(condition, passes) is not False for condition in needed)
            and any(decided(condition, passes) is not False for condition in ways)
        )


def is_denied(gpu: MissingGpu, deny: Iterable[Denial], devices: Sequence[Facts]) -> bool:
    return any(decided(denial.match, partial(_passes_as_gpu, gpu, devices)) for denial in deny)


def warning_of(missed: Mapping[str, Sequence[MissingGpu]]) -> str:
    """Return the one warning for all the roles that a missing GPU might have won."""
    roles = series(map(quote, missed))
    gpus = dict.fromkeys(gpu for gpus in missed.values() for gpu in gpus)
    by_fix: dict[str, list[MissingGpu]] = {}
    for gpu in sorted(gpus, key=lambda gpu: bool(gpu.integrated)):
        by_fix.setdefault(gpu.fix, []).append(gpu)
    lines = [
        f"OpenCL does not list {series(gpu.label for gpu in alike)}, so {roles} cannot use "
        f"{'them' if alike[1:] else 'it'}: {alike[0].evidence} [{alike[0].cause}]. Fix: {fix}"
        for fix, alike in by_fix.items()
    ]
    return "\n".join(map(printable, lines))


def _passes_as_gpu(gpu: MissingGpu | None, listed: Sequence[Facts], test: FactTest) -> bool | None:
    if test.fact not in _NAMING_FACTS:
        is_told = gpu and test.fact in ("vendor", "pci", "integrated")
        value = getattr(gpu if is_told else _ANY_GPU, test.fact)
        return None if value is None else test.accepts(value)
    if gpu and test.fact in ("name", "board") and test.holds(gpu.facts):
        return True
    # The system's name of a card need not be its driver's, so only another's name rules it out.
    makers = {vendor_in(term) for term in test.terms} if test.fact == "name" else {None}
    is_another_makers = gpu is not None and not makers & {None, gpu.vendor}
    # With no GPU in view, only an id is sure to name no other than a listed device.
    is_anothers = (gpu or test.fact == "id") and any(map(test.holds, listed))
    return False if is_another_makers or is_anothers else None


def _passes_as_cpu(test: FactTest) -> bool | None:
    """A name is taken for a GPU's, since advice that is of no use is worse than none."""
    if test.fact in (*_NEVER_OF_A_CPU, "name") or (test.fact, test.terms) == (
        "vendor",
        ("nvidia",),
    ):
        return False
    return None if getattr(_ANY_CPU, test.fact) is None else test.holds(_ANY_CPU)
