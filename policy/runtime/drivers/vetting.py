"""Which of the installed drivers are safe to load together.

One child tries them all at once, which on a healthy machine is the whole cost. Only if that goes
wrong, or falls silent, does each driver get a child of its own.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple

from ..cache import digest, stamp
from ..verdicts import Verdict, keep, recall
from .loader import Driver, loader_library, possible_files
from .queries import Listed

if TYPE_CHECKING:
    from .trial import Trial

Group = tuple[Driver, ...]

_SUSPICIOUS_SILENCE = 1.0
_DRIVERS_READ = ("CL", "CUDA_VISIBLE", "GPU_", "HSA_", "LD_", "LP_", "POCL_", "ROC", "RUSTICL_")


class Vetted(NamedTuple):
    safe: Group
    faults: dict[Driver, str]  # a driver with a fault is safe if it only returned errors


class Vetting(ExitStack):
    """Starts its first child at once, so that the caller can do other work meanwhile."""

    def __init__(
        self, drivers: Sequence[Driver], timeout: float, relist: bool = False, renew: bool = False
    ) -> None:
        """With `relist` the safe drivers are asked for their devices, whatever is known of them."""
        super().__init__()
        self._drivers, self._timeout = tuple(drivers), timeout
        self._relist, self._renew = relist, renew
        self._verdicts: dict[Group, Verdict | None] = {}
        self._trials: dict[Group, Trial] = {}
        self._listings: dict[Group, list[Listed]] = {}
        self._begin(self._unrefuted())

    def finish(self) -> Vetted:
        group = self._unrefuted()
        trial = self._trials.get(group)
        is_prompt = trial is None or trial.is_over(min(_SUSPICIOUS_SILENCE, self._timeout / 4))
        if self._renew or not is_prompt or self._verdict(group).fault:
            for driver in group:
                self._begin((driver,))
            for driver in group:
                self._verdict((driver,))
        alone = {driver: self._known((driver,)) or Verdict() for driver in self._drivers}
        faults = {driver: verdict.fault for driver, verdict in alone.items() if verdict.fault}
        safe = self._unrefuted()
        if not self._verdict(safe).survived:
            safe = self._without_clashes(safe, alone, faults)
        return Vetted(safe, faults)

    def listing(self, group: Group) -> list[Listed]:
        self._verdict(group)
        return self._listings.get(group, [])

    def _unrefuted(self) -> Group:
        return tuple(d for d in self._drivers if (self._known((d,)) or Verdict()).is_safe)

    def _without_clashes(
        self, group: Group, alone: dict[Driver, Verdict], faults: dict[Driver, str]
    ) -> Group:
        """Add the drivers one at a time, the most useful first, and drop each that breaks."""
        safe: Group = ()
        for driver in sorted(
            group, key=lambda d: (not alone[d].has_gpus, not alone[d].has_devices)
        ):
            larger = tuple(d for d in group if d in safe or d == driver)
            if (verdict := self._verdict(larger)).survived:
                safe = larger
            else:
                others = ", ".join(other.file for other in safe)
                faults[driver] = f"{verdict.fault}" + (
                    f", when loaded with {others}" if safe else ""
                )
        return safe

    def _known(self, group: Group) -> Verdict | None:
        if group not in self._verdicts:
            self._verdicts[group] = None if self._renew else recall(_key(group), self._timeout)
        return self._verdicts[group] if group else Verdict()

    def _begin(self, group: Group) -> None:
        known = self._known(group)
        needs_listing = self._relist and known and known.is_safe and group not in self._listings
        if group and group not in self._trials and (known is None or needs_listing):
            from .trial import Trial  # most starts need no child

            trial = Trial(group, self._timeout, contexts=known is None or bool(known.fault))
            self._trials[group] = self.enter_context(trial)

    def _verdict(self, group: Group) -> Verdict:
        self._begin(group)
        if trial := self._trials.pop(group, None):
            result = trial.result()
            if self._known(group) is None or result.verdict.fault:
                keep(_key(group), result.verdict, result.files)
            self._verdicts[group], self._listings[group] = result.verdict, result.listing
        return self._known(group) or Verdict()


def _key(group: Group) -> str:
    files = [(driver, [stamp(file) for file in possible_files(driver)]) for driver in group]
    variables = sorted(
        item
        for item in os.environ.items()
        if item[0].startswith(_DRIVERS_READ) and not item[0].startswith("CLPOLICY_")
    )
    # A home folder can be shared by many hosts, and a new kernel can break a driver.
    return digest("drivers", files, loader_library(), tuple(os.uname()), variables)
