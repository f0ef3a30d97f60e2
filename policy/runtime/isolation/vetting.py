"""Finding out which of the installed drivers are safe to load together.

One child lets the loader load whatever it finds, which on a healthy machine is the whole cost.
Only if that goes wrong, or falls silent, does each driver get a child of its own.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from ...text import printable
from ..opencl.faults import Fault, FaultKind
from ..opencl.listing import PlatformListing
from ..opencl.loader import Driver, embedded_drivers, installed_drivers, possible_files
from ..store.records import stamp
from . import verdicts
from .crash_markers import earlier_crash_or_hang
from .jobs import Survey
from .steering import Steering, changed
from .verdicts import Report, Verdict

if TYPE_CHECKING:
    from .runner import Child

_SUSPICIOUS_SILENCE = 1.0
_LOADER_DEFAULT = Steering()


class DriverFault(NamedTuple):
    """What went wrong with one driver, or with the layers where `driver` is None."""

    driver: Driver | None
    faults: tuple[Fault, ...]
    is_used: bool = False
    clashes_with: tuple[Driver, ...] = ()
    shortage: str | None = None  # what the host lacked, such as disk space

    @property
    def description(self) -> str:
        """What happened, in words that follow the driver's name."""
        text = "; ".join(dict.fromkeys(map(str, self.faults)))
        if self.clashes_with:
            text += f", when loaded with {', '.join(other.file for other in self.clashes_with)}"
        return f"{text}, perhaps only because {self.shortage}" if self.shortage else text

    def __str__(self) -> str:
        layers = f"a layer of OPENCL_LAYERS={os.environ.get('OPENCL_LAYERS')}"
        subject = f"the driver {self.driver}" if self.driver else layers
        return printable(
            f"{subject} {self.description}{'' if self.is_used else '; it is not used'}"
        )


class Vetted(NamedTuple):
    """How OpenCL is to be started, and what was found wrong on the way."""

    environ: Mapping[str, str]  # as it was when the drivers loaded, which is when they read it
    steering: Steering = _LOADER_DEFAULT
    drivers: tuple[Driver, ...] = ()  # those that are known to load; none without isolation
    failed: tuple[DriverFault, ...] = ()
    marker_key: str = "unvetted"  # of the crash marker for loading and listing
    why_not_isolated: str | None = None

    def without_busy_devices(self) -> Vetted:
        """Return what still holds later on, when a device that was busy may be free."""
        lasting = (f for f in self.failed if any(x.kind is not FaultKind.BUSY for x in f.faults))
        return self._replace(failed=tuple(lasting))


def expected_drivers() -> tuple[list[Driver], list[Driver]]:
    """Return the drivers that the loader should find, and those that clpolicy adds."""
    installed = installed_drivers()
    return installed, embedded_drivers(installed)


class Vetting(ExitStack):
    """Starts its first child at once, so that the caller can do other work meanwhile.

    Raises `NoChildError` or `OSError` where drivers cannot be tried.
    """

    def __init__(self, timeout: float, ignore_kept: bool = False) -> None:
        super().__init__()
        self._timeout, self._environ = timeout, dict(os.environ)
        installed, self._embedded = expected_drivers()
        self._expected = self.drivers = (*installed, *self._embedded)
        self._verdicts: dict[Steering, Verdict | None] = {}
        self._children: dict[Steering, Child] = {}
        self._listings: dict[Steering, Sequence[PlatformListing]] = {}
        self._marker_key = self._key(self._job(_LOADER_DEFAULT), _LOADER_DEFAULT)
        self._ignores_kept = (
            self.enter_context(earlier_crash_or_hang(self._marker_key)) or ignore_kept
        )
        if not self._has_a_fatal_driver():
            self._begin(_LOADER_DEFAULT)

    def finish(self) -> Vetted:
        if not self._has_a_fatal_driver():
            child = self._children.get(_LOADER_DEFAULT)
            if child and not child.wait(min(_SUSPICIOUS_SILENCE, self._timeout / 4)):
                self._try_each_alone()
        if self._has_a_fatal_driver():
            return self._without_the_faulty()
        verdict = self._verdict(_LOADER_DEFAULT)
        self.drivers += tuple(Driver(name, name) for name in dict.fromkeys(verdict.unexpected))
        if verdict.faults:
            return self._without_the_faulty()
        steering = _only(self.drivers) if self._embedded else _LOADER_DEFAULT
        return Vetted(self._environ, steering, self.drivers, marker_key=self._marker_key)

    def listing(self, steering: Steering) -> Sequence[PlatformListing]:
        """Return the platforms as a process that is steered so will list them."""
        if steering not in self._listings:
            job = self._job(steering)._replace(makes_contexts=False)
            self._listings[steering] = self._start(steering, job).report().listing
        return self._listings[steering]

    def listings_alone(self) -> dict[Driver, Sequence[PlatformListing]]:
        """Return the platforms of each driver, when it is the only one that is loaded."""
        return {
            driver: self.listing(self._unlayered([driver])) for driver in self._try_each_alone()
        }

    def _without_the_faulty(self) -> Vetted:
        alone = self._try_each_alone()
        failed = {
            driver: DriverFault(driver, verdict.faults, _is_safe(verdict), (), verdict.shortage)
            for driver, verdict in alone.items()
            if verdict.faults
        }
        if not self._is_steerable():
            in_use = tuple(fault._replace(is_used=True) for fault in failed.values())
            return Vetted(
                self._environ, failed=in_use, why_not_isolated="the loader ignores OCL_ICD_VENDORS"
            )
        safe = tuple(driver for driver in self.drivers if _is_safe(alone[driver]))
        if self._new_deaths(_only(safe), alone) and self._new_deaths(self._unlayered(safe), alone):
            safe, clashes = self._without_clashes(safe, alone)
            failed |= clashes
        if deaths := self._new_deaths(_only(safe), alone):
            faults = (*failed.values(), DriverFault(None, deaths))
            return Vetted(self._environ, self._unlayered(safe), safe, faults, self._marker_key)
        return Vetted(self._environ, _only(safe), safe, tuple(failed.values()), self._marker_key)

    def _without_clashes(
        self, drivers: Sequence[Driver], alone: Mapping[Driver, Verdict]
    ) -> tuple[tuple[Driver, ...], dict[Driver, DriverFault]]:
        """Add the drivers one at a time, the most useful first, and drop each that breaks."""
        kept: tuple[Driver, ...] = ()
        clashes = {}
        for driver in sorted(drivers, key=lambda d: (not alone[d].gpus, not alone[d].devices)):
            larger = tuple(other for other in drivers if other in kept or other == driver)
            if deaths := self._new_deaths(self._unlayered(larger), alone):
                clashes[driver] = DriverFault(driver, deaths, clashes_with=kept)
            else:
                kept = larger
        return kept, clashes

    def _new_deaths(self, steering: Steering, alone: Mapping[Driver, Verdict]) -> tuple[Fault, ...]:
        """Return the fatal faults of these drivers together, less those that a device has alone."""
        known = {fault.device for verdict in alone.values() for fault in verdict.faults} - {None}
        return tuple(
            f for f in self._verdict(steering).faults if f.is_fatal and f.device not in known
        )

    def _unlayered(self, drivers: Sequence[Driver]) -> Steering:
        """Steer to these drivers with no layer, so that a layer's crash is not blamed on them."""
        has_layers = bool(self._environ.get("OPENCL_LAYERS"))
        return _only(drivers)._replace(with_layers=not has_layers)

    def _has_a_fatal_driver(self) -> bool:
        """Whether a driver is known to kill any process that lists devices."""
        known = filter(None, (self._known(self._unlayered([driver])) for driver in self.drivers))
        return any(f.is_fatal and not f.device for verdict in known for f in verdict.faults)

    def _try_each_alone(self) -> dict[Driver, Verdict]:
        for driver in self.drivers:
            self._begin(self._unlayered([driver]))
        return {driver: self._verdict(self._unlayered([driver])) for driver in self.drivers}

    def _is_steerable(self) -> bool:
        """Whether the loader, told to load no driver, really loads none."""
        verdict = self._verdict(self._unlayered([]))
        return not (verdict.faults or verdict.devices or verdict.unexpected)

    def _job(self, steering: Steering) -> Survey:
        if steering.libraries is not None:
            return Survey(steering.libraries)
        expected, added = (tuple(d.library for d in ds) for ds in (self._expected, self._embedded))
        return Survey(expected, added)

    @cached_property
    def _makes_contexts(self) -> bool:
        """A card that another job has leased gets no context. The health check covers the rest."""
        from ..sharing.marks import is_host_shared

        return self._ignores_kept or not is_host_shared()

    def _job_to_run(self, steering: Steering) -> Survey:
        return self._job(steering)._replace(makes_contexts=self._makes_contexts)

    def _key(self, job: Survey, steering: Steering) -> str:
        files = [stamp(file) for library in job.drivers for file in possible_files(library)]
        return verdicts.verdict_key(job, self._environ, steering, files)

    def _known(self, steering: Steering) -> Verdict | None:
        if steering not in self._verdicts and not self._ignores_kept:
            self._verdicts[steering] = self._recall(self._job(steering), steering)
            if not self._verdicts[steering] and not self._makes_contexts:
                self._verdicts[steering] = self._recall(self._job_to_run(steering), steering)
        return self._verdicts.get(steering)

    def _recall(self, job: Survey, steering: Steering) -> Verdict | None:
        return verdicts.recall(job, self._key(job, steering), self._timeout)

    def _begin(self, steering: Steering) -> None:
        if steering not in self._children and self._known(steering) is None:
            self._children[steering] = self._start(steering, self._job_to_run(steering))

    def _start(self, steering: Steering, job: Survey) -> Child:
        from .runner import Child

        environ = changed(self._environ, steering.variables())
        if len(job.drivers) == 1:
            # To sort, the loader lists devices, and a crash there would look like one in loading.
            environ["OCL_ICD_PLATFORM_SORT"] = "none"
        child = Child(job, environ, self._timeout)
        self.callback(child.close)
        return child

    def _verdict(self, steering: Steering) -> Verdict:
        self._begin(steering)
        if child := self._children.pop(steering, None):
            job, report = self._job_to_run(steering), child.report()
            self._verdicts[steering] = verdicts.keep(job, self._key(job, steering), report)
            self._listings[steering] = report.listing
        return self._verdicts[steering] or Verdict()


def list_unvetted(timeout: float) -> Report:
    """Have a child list whatever the loader finds. This needs no steering, so works anywhere."""
    from .runner import Child

    return Child(Survey(()), os.environ, timeout).report()


def _only(drivers: Sequence[Driver]) -> Steering:
    return Steering(tuple(driver.library for driver in drivers))


def _is_safe(alone: Verdict) -> bool:
    """Whether a driver can be loaded, and has a device that is not known to kill a process."""
    deaths = [fault for fault in alone.faults if fault.is_fatal]
    return not alone.faults or (
        all(fault.device for fault in deaths) and alone.devices > len(deaths)
    )
