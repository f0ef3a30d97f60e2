"""`Roles.tune`: timing the real work on each candidate, with each combination of settings.

A *combination* gives one value to each setting that is tuned, and is known by its position among
all combinations. A *try* is one combination on one device. A try is *dropped* if it cannot be
bound, or if the work fails on it.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from itertools import product
from time import perf_counter

import pyopencl as cl

from ...errors import BuildError, PolicyError, warn
from ...evaluation.candidates import Candidate
from ...evaluation.no_device import NoDeviceError
from ...evaluation.placement import Tuning
from ...progress import progress_bar
from ...text import printable, quote
from ..opencl.watching import Watch, events_in, parts_of, raise_if_failed
from .binder import Binder
from .binding import Binding
from .placing import Placed, bind_changed
from .tunings import Timing, TuningTask

Work = Callable[[Binding], object]

MOST_COMBINATIONS = 1000
_DROPPING = (cl.Error, BuildError, AssertionError)
_LEAST_RUNS, _MOST_RUNS, _SECONDS_A_TIMING = 3, 200, 0.05
_HOPELESS = 3  # times the best so far: one run of it is enough
_CLOSE = 1.3  # times the best: these are timed again, in turns, since a host's speed drifts
_MOST_FINALISTS, _FINAL_ROUNDS = 6, 2


class Tuner:
    """Finds the fastest way to bind one role. `now` holds the changes that each try starts from."""

    def __init__(
        self,
        binder: Binder,
        now: Placed,
        role: str,
        work: Work,
        key: object,
        settings: Mapping[str, Iterable[object]],
    ) -> None:
        if not now.chooser.policy.roles[role].has_one_device:
            raise PolicyError(
                f"`tune` is for a role with one device, and {quote(role)} has `count`"
            )
        self._binder, self._now, self._role, self._work = binder, now, role, work
        self._combinations = _combinations(settings)
        self._task = TuningTask(now.chooser.policy, role, key, self._combinations)
        self._store = now.chooser.runtime.environment.store
        self._leased = now.chooser.leased_by_others()
        self._errors: dict[tuple[str, int], Exception] = {}  # of the tries that were dropped

    def recall(self) -> Placed | None:
        """Bind the stored winner, if there is one and it can still be bound."""
        if timings := self._task.stored_timings(self._candidates(), self._store):
            with suppress(NoDeviceError, *_DROPPING):
                return self._bind(timings[0].id, timings[0].combination, timings)
        return None

    def measure(self) -> Placed:
        """Time everything, store the times, and bind the winner."""
        key_before = self._task.record_key(self._candidates())
        timings = self._timings()
        role = self._now.outcome.plan[self._role]
        for device in (candidate.facts for candidate in role.candidates):
            if device.id in self._leased:
                warn(
                    printable(f"`tune` leaves {device.name} alone: it is {self._leased[device.id]}")
                )
        if not timings and not self._errors and role.chosen and self._leased:
            return bind_changed(self._binder, self._now, self._now.changes)
        if not timings:
            unbound = (
                error for error in self._errors.values() if not isinstance(error, NoDeviceError)
            )
            unplaced = PolicyError(f"role {quote(self._role)} has no device to tune on")
            raise next(unbound, None) or next(iter(self._errors.values()), unplaced)
        result = self._bind(timings[0].id, timings[0].combination, timings)
        # The next process may or may not know of a device that has just failed. It must not take
        # these times for those of a device that was only busy.
        candidates = self._candidates()
        keys = {
            self._task.record_key(candidates),
            None if self._now.chooser.findings.busy else key_before,
        }
        try:
            for key in filter(None, keys):
                self._store.write("measurements", key, self._task.record(timings, candidates))
        except OSError as error:
            warn(printable(f"what `tune` measured cannot be stored: {error}"))
        return result

    def _timings(self) -> list[Timing]:
        """Return the times of the tries that worked, fastest first."""
        tries = list(product(self._candidates(), range(len(self._combinations))))
        seconds: dict[tuple[str, int], float] = {}
        with progress_bar(len(tries)) as show:
            for done, (candidate, combination) in enumerate(tries):
                show(done, f"tuning {self._role} on {candidate.facts.name}")
                self._time((candidate.facts.id, combination), seconds)
        best = min(seconds.values(), default=0)
        close = sorted(
            (pair for pair in seconds if seconds[pair] < best * _CLOSE), key=seconds.__getitem__
        )
        for pair in close[:_MOST_FINALISTS] * _FINAL_ROUNDS if len(close) > 1 else ():
            if pair in seconds:
                self._time(pair, seconds)
        return sorted((Timing(*pair, s) for pair, s in seconds.items()), key=lambda t: t.seconds)

    def _time(self, pair: tuple[str, int], seconds: dict[tuple[str, int], float]) -> None:
        """Enter the least time of one try, or drop it."""
        if pair[0] in (leased := self._now.chooser.leased_by_others()):  # since tuning began
            self._leased = {**self._leased, **leased}
            seconds.pop(pair, None)
            return
        hopeless = _HOPELESS * min(seconds.values(), default=math.inf)
        try:
            placed = self._bind(*pair)
            # A quirk can depend on a check, so only binding the device shows what is fixed on it.
            if self._repeats_another(pair[1], placed.outcome.plan[self._role].chosen[0]):
                return
            work, binding = self._work, placed.bound.bindings[self._role]
            _run(work, binding)  # which pays for compiling, and for waking the device
            times = [_run(work, binding)]
            while len(times) < _MOST_RUNS and (
                sum(times) < _SECONDS_A_TIMING
                or (len(times) < _LEAST_RUNS and min(times) < hopeless)
            ):
                times.append(_run(work, binding))
            seconds[pair] = min(*times, seconds.get(pair, math.inf))
        except (NoDeviceError, *_DROPPING) as error:
            self._errors[pair] = error
            seconds.pop(pair, None)

    def _repeats_another(self, combination: int, candidate: Candidate) -> bool:
        """Return True if an earlier combination differs only in settings that a quirk fixes."""
        first, values = self._combinations[0], self._combinations[combination]
        fixed = candidate.fixed_settings.intersection(values)
        # Values such as arrays cannot be compared, but all combinations share the same objects.
        return any(values[name] is not first[name] for name in fixed)

    def _bind(self, id: str, combination: int, timings: Sequence[Timing] = ()) -> Placed:
        tuning = Tuning(
            id, self._combinations[combination], self._notes(timings) if timings else ()
        )
        changes = self._now.changes.tuning(self._role, tuning)
        return bind_changed(self._binder, self._now, changes, falls_back=False)

    def _notes(self, timings: Sequence[Timing]) -> list[str]:
        fixed = {candidate.facts.id: candidate.fixed_settings for candidate in self._candidates()}

        def subject(id: str, combination: int) -> str:
            settings = self._combinations[combination].items()
            values = ", ".join(f"{k}={v}" for k, v in settings if k not in fixed.get(id, ()))
            return f"{self._role} on {id}" + (f" with {values}" if values else "")

        notes = [
            f"tune timed {subject(t.id, t.combination)} at {t.seconds * 1000:.4g} ms"
            for t in timings
        ]
        for pair, error in self._errors.items():
            reason = str(error).partition("\n")[0].rstrip(":") or type(error).__name__
            notes.append(f"tune dropped {subject(*pair)}: {reason}")
        return notes

    def _candidates(self) -> list[Candidate]:
        found = self._now.chooser.outcome_as_known(self._now.changes).plan[self._role].candidates
        real = [candidate for candidate in found if not candidate.facts.emulated] or list(found)
        return [candidate for candidate in real if candidate.facts.id not in self._leased]


def _combinations(settings: Mapping[str, Iterable[object]]) -> list[dict[str, object]]:
    if not isinstance(settings, Mapping):
        raise PolicyError("`settings` maps each name to a list of values, as in {'tile': [8, 16]}")
    choices = {}
    for name, values in settings.items():
        is_several = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)
        choices[name] = list(values) if is_several else []
        if isinstance(values, Set):  # whose order differs from one process to the next
            choices[name].sort(key=ascii)
        if not choices[name]:
            raise PolicyError(f"`tune` needs a list of values for the setting {quote(str(name))}")
    if (count := math.prod(map(len, choices.values()))) > MOST_COMBINATIONS:
        raise PolicyError(
            f"{count:,} combinations are more than the limit of {MOST_COMBINATIONS:,}"
        )
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def _run(work: Work, binding: Binding) -> float:
    binding.queues.finish()
    watch = Watch(threading.RLock())
    began = perf_counter()
    try:
        with watch as launches:
            result = work(binding)
    finally:
        binding.queues.finish()
    raise_if_failed([*launches, *events_in(parts_of(result))])
    return perf_counter() - began
