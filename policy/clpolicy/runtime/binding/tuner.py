"""Find the device and the settings on which a caller's work runs fastest, for `Roles.tune`.

* A *candidate* is a device that the role could be switched to.
* A *combination* gives one value to each setting that is tuned. It is known by its index in the
  list of all combinations.
* A *try* is one combination on one candidate. A try is *dropped* if it cannot be bound, or if the
  work fails on it.
* A *quirk* is a policy's workaround for certain devices. A setting that a quirk gives is *fixed* on
  those devices, and tuning leaves it alone there.

To *bind* a try is to make the context, queues and programs for it, just as `Roles.switch` would.
The tuner times the work on every try, and then times the close finishers again. All that leaves the
program's roles as they are, and only `Roles.tune` puts the winner in force. `tunings.py` has the
format in which the times are stored.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from itertools import product
from operator import attrgetter
from time import perf_counter
from typing import NamedTuple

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
from .tunings import Timing, TuneCall

Work = Callable[[Binding], object]

_MAX_COMBINATIONS = 1000

# These errors drop a try. Any other exception ends the tuning.
_DROPPING_ERRORS = (NoDeviceError, cl.Error, BuildError, AssertionError)

# The work is repeated until the runs add up to this time, and within these bounds on their number.
_SECONDS_PER_TRY = 0.05
_MIN_RUNS = 3
_MAX_RUNS = 200

# A try that takes this many times as long as the best so far cannot win, and needs no `_MIN_RUNS`.
_HOPELESS_FACTOR = 3

# Tries within this factor of the best are *finalists*. A host's speed drifts, which favours tries
# that ran at a good moment. So the finalists are timed again, taking turns.
_FINALIST_FACTOR = 1.3
_MAX_FINALISTS = 6
_FINAL_ROUNDS = 2


class _Try(NamedTuple):
    """One combination of settings on one device."""

    device_id: str
    combination: int


class Tuner:
    """Finds the fastest way to bind one role, in one call of `Roles.tune`.

    ``baseline`` is the state of all roles from which each try starts. A try adds its own device and
    settings to that state's ``changes``, such as earlier switches. The arguments after it are those
    of `Roles.tune`. Raises `PolicyError` if the role can have several devices, or if ``settings``
    cannot be used.
    """

    def __init__(
        self,
        binder: Binder,
        baseline: Placed,
        role: str,
        work: Work,
        key: object,
        settings: Mapping[str, Iterable[object]],
    ) -> None:
        chooser = baseline.chooser
        if not chooser.policy.roles[role].has_one_device:
            raise PolicyError(
                f"`tune` is for a role with one device, and {quote(role)} has `count`"
            )

        self._binder = binder
        self._baseline = baseline
        self._role = role
        self._work = work
        self._combinations = _combinations(settings)
        self._call = TuneCall(chooser.policy, role, key, self._combinations)
        self._store = chooser.runtime.environment.store

        # The ids of the devices that other processes have leased, each with a text that says so.
        self._leased = chooser.leased_by_others()
        # The least time of each try that has worked, and the error of each try that was dropped.
        self._seconds: dict[_Try, float] = {}
        self._errors: dict[_Try, Exception] = {}

    def recall(self) -> Placed | None:
        """Bind the stored winner. Returns None if none is stored, or if it cannot be bound."""
        timings = self._call.stored_timings(self._candidates(), self._store)
        if timings:
            with suppress(*_DROPPING_ERRORS):
                return self._bind_winner(timings)
        return None

    def measure(self) -> Placed:
        """Time every try, bind the winner, and store the times.

        If other processes have leased every candidate, the role is bound without tuning. If every
        try is dropped, the error of a try is raised. Raises `PolicyError` if there is no candidate.
        """
        key_before = self._call.record_key(self._candidates())
        timings = self._time_all_tries()

        role_plan = self._baseline.outcome.plan[self._role]
        for candidate in role_plan.candidates:
            facts = candidate.facts
            if facts.id in self._leased:
                warn(printable(f"`tune` leaves {facts.name} alone: it is {self._leased[facts.id]}"))

        if not timings:
            if not self._errors and role_plan.chosen and self._leased:
                return bind_changed(self._binder, self._baseline, self._baseline.changes)
            raise self._why_nothing_was_timed()

        placed = self._bind_winner(timings)
        self._store_timings(timings, key_before)
        return placed

    def _why_nothing_was_timed(self) -> Exception:
        """Return the error to raise if no try has worked."""
        errors = list(self._errors.values())
        # An error from a build or from the work says more than that a device could not be had.
        for error in errors:
            if not isinstance(error, NoDeviceError):
                return error
        if errors:
            return errors[0]
        return PolicyError(f"role {quote(self._role)} has no device to tune on")

    def _store_timings(self, timings: Sequence[Timing], key_before: str | None) -> None:
        """Store the times, if the call has a key. Warns if the cache cannot be written.

        A record's key depends on the candidates. ``key_before`` is the key from before the timing.
        """
        # A device that has failed during the timing is no longer a candidate. The next process may
        # or may not know of that failure, so the times are stored under both keys. But a device
        # that was only busy, refusing a context for now, must be timed once it is free.
        candidates = self._candidates()
        keys = {self._call.record_key(candidates)}
        if not self._baseline.chooser.knowledge.busy:
            keys.add(key_before)

        try:
            for key in keys:
                if key:
                    self._store.write("measurements", key, self._call.record(timings, candidates))
        except OSError as error:
            message = (
                f"what `tune` measured cannot be stored: {error.strerror or error}; "
                f"set CLPOLICY_CACHE_DIR to use another folder than {self._store.folder}"
            )
            warn(printable(message))

    def _time_all_tries(self) -> list[Timing]:
        """Return the times of the tries that worked, fastest first."""
        tries = list(product(self._candidates(), range(len(self._combinations))))
        with progress_bar(len(tries)) as show_progress:
            for done, (candidate, combination) in enumerate(tries):
                show_progress(done, f"tuning {self._role} on {candidate.facts.name}")
                self._time(_Try(candidate.facts.id, combination))
        self._time_finalists_again()

        timings = []
        for attempt, seconds in self._seconds.items():
            timings.append(Timing(attempt.device_id, attempt.combination, seconds))
        return sorted(timings, key=attrgetter("seconds"))

    def _time_finalists_again(self) -> None:
        limit = min(self._seconds.values(), default=0) * _FINALIST_FACTOR
        finalists = [attempt for attempt, seconds in self._seconds.items() if seconds < limit]
        if len(finalists) < 2:
            return

        finalists.sort(key=self._seconds.__getitem__)
        for _ in range(_FINAL_ROUNDS):
            for attempt in finalists[:_MAX_FINALISTS]:
                # An earlier round may have dropped it.
                if attempt in self._seconds:
                    self._time(attempt)

    def _time(self, attempt: _Try) -> None:
        """Time one try, and record its least time so far. If the try fails, record its error."""
        # Another process may have leased the device since the tuning began.
        leased = self._baseline.chooser.leased_by_others()
        if attempt.device_id in leased:
            self._leased = {**self._leased, **leased}
            self._seconds.pop(attempt, None)
            return

        hopeless_seconds = _HOPELESS_FACTOR * min(self._seconds.values(), default=math.inf)
        try:
            placed = self._bind(attempt)
            # A quirk can depend on one of the policy's checks, which runs only when it matters. So
            # only binding the device shows which settings are fixed on it.
            chosen = placed.outcome.plan[self._role].chosen[0]
            if self._repeats_another(attempt.combination, chosen):
                return

            seconds = _least_time(self._work, placed.bound.bindings[self._role], hopeless_seconds)
            self._seconds[attempt] = min(seconds, self._seconds.get(attempt, math.inf))
        except _DROPPING_ERRORS as error:
            self._errors[attempt] = error
            self._seconds.pop(attempt, None)

    def _repeats_another(self, combination: int, candidate: Candidate) -> bool:
        """Return True if an earlier combination differs only in settings that a quirk fixes.

        Such combinations come to the same on this device. The earliest of them is the one that
        gives each fixed setting its first value.
        """
        first_values = self._combinations[0]
        values = self._combinations[combination]
        fixed = candidate.fixed_settings.intersection(values)
        # Values such as arrays cannot be compared, but all combinations share the same objects.
        return any(values[name] is not first_values[name] for name in fixed)

    def _bind_winner(self, timings: Sequence[Timing]) -> Placed:
        """Bind the first of ``timings``, with notes on all tries for `Roles.explain`."""
        winner = _Try(timings[0].id, timings[0].combination)
        return self._bind(winner, self._notes(timings))

    def _bind(self, attempt: _Try, notes: Sequence[str] = ()) -> Placed:
        """Bind the role to one try. If that fails, raise rather than take another device."""
        tuning = Tuning(attempt.device_id, self._combinations[attempt.combination], notes)
        changes = self._baseline.changes.tuning(self._role, tuning)
        return bind_changed(self._binder, self._baseline, changes, falls_back=False)

    def _notes(self, timings: Sequence[Timing]) -> list[str]:
        """Return a line for each try that was timed, and then for each try that was dropped."""
        fixed_by_id = {each.facts.id: each.fixed_settings for each in self._candidates()}

        def describe(device_id: str, combination: int) -> str:
            varied = []
            for name, value in self._combinations[combination].items():
                if name not in fixed_by_id.get(device_id, ()):
                    varied.append(f"{name}={value}")
            if not varied:
                return f"{self._role} on {device_id}"
            return f"{self._role} on {device_id} with {', '.join(varied)}"

        notes = []
        for timing in timings:
            subject = describe(timing.id, timing.combination)
            notes.append(f"tune timed {subject} at {timing.seconds * 1000:.4g} ms")

        for attempt, error in self._errors.items():
            subject = describe(attempt.device_id, attempt.combination)
            first_line = str(error).partition("\n")[0]
            reason = first_line.rstrip(":") or type(error).__name__
            notes.append(f"tune dropped {subject}: {reason}")
        return notes

    def _candidates(self) -> list[Candidate]:
        """Return the candidates to try, by what is known of the devices at this moment.

        An emulator is tried only if the role has no real device. A device that another process has
        leased is not tried.
        """
        outcome = self._baseline.chooser.outcome_as_known(self._baseline.changes)
        candidates = outcome.plan[self._role].candidates
        real = [candidate for candidate in candidates if not candidate.facts.emulated]
        eligible = real or candidates
        return [candidate for candidate in eligible if candidate.facts.id not in self._leased]


def _combinations(settings: Mapping[str, Iterable[object]]) -> list[dict[str, object]]:
    """Return every way to give each setting one of its values.

    With no settings, there is one combination, which is empty. Raises `PolicyError` if ``settings``
    is malformed, or gives too many combinations.
    """
    if not isinstance(settings, Mapping):
        raise PolicyError("`settings` maps each name to a list of values, as in {'tile': [8, 16]}")

    values_by_name = {}
    for name, values in settings.items():
        values_by_name[name] = _values_to_try(name, values)

    count = math.prod(map(len, values_by_name.values()))
    if count > _MAX_COMBINATIONS:
        raise PolicyError(
            f"{count:,} combinations are more than the limit of {_MAX_COMBINATIONS:,}; "
            "give `tune` fewer settings or fewer values"
        )

    combinations = []
    for picked in product(*values_by_name.values()):
        combinations.append(dict(zip(values_by_name, picked, strict=True)))
    return combinations


def _values_to_try(name: str, values: object) -> list[object]:
    """Return one setting's values as a list. Raises `PolicyError` unless there are some."""
    listed = []
    # A text or a mapping can be iterated, but is a single value that lacks its list.
    if isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping):
        listed = list(values)
    if not listed:
        raise PolicyError(f"`tune` needs a list of values for the setting {quote(str(name))}")

    # Stored times refer to combinations by index, and a set's order differs between processes.
    if isinstance(values, Set):
        listed.sort(key=ascii)
    return listed


def _least_time(work: Work, binding: Binding, hopeless_seconds: float) -> float:
    """Run the work repeatedly on ``binding``, and return the seconds of its fastest run."""
    # The first run does not count, because it pays for compiling and for waking the device.
    _timed_run(work, binding)

    times = [_timed_run(work, binding)]
    while len(times) < _MAX_RUNS:
        has_enough_time = sum(times) >= _SECONDS_PER_TRY
        has_enough_runs = len(times) >= _MIN_RUNS or min(times) >= hopeless_seconds
        if has_enough_time and has_enough_runs:
            break
        times.append(_timed_run(work, binding))
    return min(times)


def _timed_run(work: Work, binding: Binding) -> float:
    """Run the work once, and return the seconds until all that it has launched is done.

    Raises what the work raises, and pyopencl's `RuntimeError` if a launch has ended in an error.
    """
    binding.queues.finish()
    # A failed launch can be fast, and only its event shows the failure. The watch collects those
    # events. Its lock is for threads that share a kernel, and here there is only one thread.
    watch = Watch(threading.RLock())

    began = perf_counter()
    try:
        with watch as launches:
            result = work(binding)
    finally:
        binding.queues.finish()
    returned_events = events_in(parts_of(result))
    raise_if_failed([*launches, *returned_events])
    return perf_counter() - began
