"""Decide whether a device that OpenCL does not list might have served a role.

A *role* is one use of a device in a policy, and its *rules* say which devices suit it, best first.

A *missing GPU* is one that the system shows and OpenCL does not list, as when its driver is not
installed. A user should be warned of a missing GPU only if a role might have taken it. Likewise, a
driver for the CPU should be suggested only if a role might take the CPU. `evaluator.py` asks both
questions through a `Contest`.

Without a driver, few of a device's facts are known. So conditions are tested here in three-valued
logic: a test is true, false, or None if only the driver could decide it. A device *might* meet a
condition unless the condition is surely false, and it is denied only if a ``deny`` is surely true.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ..facts.table import Facts
from ..facts.vendors import vendor_in
from ..language.conditions import Condition, FactTest, decided
from ..language.model import Denial, Role, Rule
from ..language.selection import Selection
from ..machines.missing_gpu import MissingGpu
from ..text import printable, quote, series
from .ranking import Option

# What is known of every real GPU, and of every CPU. Checks count as passed until they are run.
_ANY_GPU = Facts(type=("gpu",), emulated=False, failed_checks=())
_ANY_CPU = Facts(type=("cpu",), integrated=False, emulated=False, layered=False, failed_checks=())

_FACTS_THAT_THE_SYSTEM_SHOWS = ("vendor", "pci", "integrated")
_NAMING_FACTS = ("name", "board", "platform", "id", "uuid")
_NEVER_OF_A_CPU = ("board", "pci", "pci_id", "compute_capability", "ip_version", "id", "uuid")

_Judge = Callable[[FactTest], bool | None]
"""Tells whether a hypothetical device passes a test. None means that only its driver could tell."""


class Contest(NamedTuple):
    """What a device would have to get past on this machine, beside a role's own conditions."""

    devices: Sequence[Facts]  # The devices that OpenCL does list.
    deny: Sequence[Denial]
    visible: Sequence[Selection]  # No role sees a device outside any of these selectors.
    pins: Mapping[str, Selection]  # By role: the selector that takes the place of its rules.

    def missed_gpus(
        self,
        missing: Sequence[MissingGpu],
        roles: Mapping[str, Role],
        chosen: Mapping[str, Sequence[Option]],
    ) -> dict[str, tuple[MissingGpu, ...]]:
        """Return by role the missing GPUs that might have won it. Roles with none are left out."""
        # A GPU that is `used` is missing only for other programs, since clpolicy loads its driver.
        absent = [gpu for gpu in missing if not (gpu.used or gpu.denied)]
        missed = {}
        for name, role in roles.items():
            gpus = tuple(gpu for gpu in absent if self.might_win(gpu, role, chosen[name]))
            if gpus:
                missed[name] = gpus
        return missed

    def might_win(self, gpu: MissingGpu | None, role: Role, chosen: Sequence[Option]) -> bool:
        """Return True if the role might have taken this missing GPU in place of what it has chosen.

        With None for ``gpu``, the question is about any GPU at all. The runtime asks that in order
        to know whether looking for missing GPUs is worth the time.
        """
        # A role is well served by a discrete GPU, or by a device that the user has put first.
        for option in chosen:
            is_favoured = not option.sort_key.not_favoured
            if option.device.is_discrete_gpu or is_favoured:
                return False

        rules = _rules_that_could_win(gpu, role, chosen)
        return self._might_pass(role, rules, partial(_passes_as_gpu, gpu, self.devices))

    def might_a_cpu_serve(self, role: Role) -> bool:
        """Return True if installing a driver for the CPU might give this role its device."""
        for device in self.devices:
            if "cpu" in device.type and not device.emulated and device.available is not False:
                return False  # The CPU has a working driver already.
        # The driver would add just one device, which is too few for a role that needs several.
        return role.devices == 1 and self._might_pass(role, role.rules, _passes_as_cpu)

    def _might_pass(self, role: Role, rules: Sequence[Rule], judge: _Judge) -> bool:
        """Return True if one of ``rules`` might give the role the device that ``judge`` tests."""

        def might_hold(condition: Condition) -> bool:
            return decided(condition, judge) is not False

        if any(decided(denial.match, judge) for denial in self.deny):
            return False
        if not might_hold(role.require):
            return False
        if not all(might_hold(selection.condition) for selection in self.visible):
            return False

        pin = self.pins.get(role.name)
        if pin:
            return might_hold(pin.condition)
        return any(might_hold(rule.match) for rule in rules)


def is_denied(gpu: MissingGpu, deny: Iterable[Denial], devices: Sequence[Facts]) -> bool:
    """Return True if a denial surely matches a missing GPU. ``devices`` are the listed ones."""
    judge = partial(_passes_as_gpu, gpu, devices)
    return any(decided(denial.match, judge) for denial in deny)


def missing_gpu_warning(missed: Mapping[str, Sequence[MissingGpu]]) -> str:
    """Word one warning for all the roles that a missing GPU might have won.

    The GPUs that have the same fix share a line, and discrete GPUs come first. The text is empty if
    ``missed`` is.
    """
    gpus: dict[MissingGpu, None] = {}
    for gpus_of_role in missed.values():
        gpus |= dict.fromkeys(gpus_of_role)

    gpus_by_fix: dict[str, list[MissingGpu]] = {}
    for gpu in sorted(gpus, key=lambda gpu: bool(gpu.integrated)):
        gpus_by_fix.setdefault(gpu.fix, []).append(gpu)

    roles = series(map(quote, missed))
    lines = []
    for fix, alike in gpus_by_fix.items():
        labels = series(gpu.label for gpu in alike)
        pronoun = "them" if len(alike) > 1 else "it"
        line = (
            f"OpenCL does not list {labels}, so {roles} cannot use {pronoun}: "
            f"{alike[0].evidence} [{alike[0].cause}]. Fix: {fix}"
        )
        lines.append(printable(line))
    return "\n".join(lines)


def _rules_that_could_win(
    gpu: MissingGpu | None, role: Role, chosen: Sequence[Option]
) -> Sequence[Rule]:
    """Return the rules under which a missing GPU could beat the best of the chosen devices."""
    # Under any rule, a real device beats an emulator that was not asked for.
    if not chosen or chosen[0].sort_key.emulated:
        return role.rules

    # An earlier rule always wins. Under the same rule, the missing GPU is taken to be the faster.
    # But an integrated GPU is no likelier to be the faster than another integrated one.
    position = chosen[0].sort_key.rule
    if gpu and gpu.integrated and chosen[0].device.integrated:
        return role.rules[:position]
    return role.rules[: position + 1]


def _passes_as_gpu(gpu: MissingGpu | None, listed: Sequence[Facts], test: FactTest) -> bool | None:
    """Tell whether a missing GPU, or with None any GPU, passes a test. None means "it might"."""
    if test.fact in _NAMING_FACTS:
        return _has_the_name(gpu, listed, test)

    if gpu and test.fact in _FACTS_THAT_THE_SYSTEM_SHOWS:
        value = getattr(gpu, test.fact)
    else:
        value = getattr(_ANY_GPU, test.fact)
    if value is None:
        return None
    return test.accepts(value)


def _has_the_name(gpu: MissingGpu | None, listed: Sequence[Facts], test: FactTest) -> bool | None:
    """Do the work of `_passes_as_gpu` for a test of a fact that names a device."""
    if gpu is None:
        # An unknown GPU could have the same name as a listed device, but not the same id.
        if test.fact == "id" and any(map(test.holds, listed)):
            return False
        return None

    if test.fact in ("name", "board") and test.holds(gpu.facts):
        return True

    # The system's name for a card need not be the driver's, so a mismatch proves nothing. Only a
    # name that belongs to another maker or to a listed device rules the GPU out.
    if test.fact == "name":
        makers = {vendor_in(term) for term in test.terms}  # None stands for a name with no maker.
        if None not in makers and gpu.vendor not in makers:
            return False
    if any(map(test.holds, listed)):
        return False
    return None


def _passes_as_cpu(test: FactTest) -> bool | None:
    """Tell whether the CPU would pass a test if it had a driver. None means "it might"."""
    # A name is taken to be a GPU's, since advice that is of no use is worse than no advice.
    if test.fact in _NEVER_OF_A_CPU or test.fact == "name":
        return False
    # Likewise, whoever asks for NVIDIA alone means a GPU. The other makers' CPUs are common.
    if test.fact == "vendor" and test.terms == ("nvidia",):
        return False
    if getattr(_ANY_CPU, test.fact) is None:
        return None
    return test.holds(_ANY_CPU)
