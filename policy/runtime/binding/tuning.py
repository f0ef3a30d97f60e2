"""`Roles.tune`: timing the real work on each candidate, with each combination of settings."""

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
from ...evaluation.changes import Tuning
from ...evaluation.plan import NoDeviceError
from ...evaluation.variants import Form, form_of_variant
from ...language.model import Variant
from ...machines.ids import stored_id
from ...progress import clear_progress, show_progress
from ...text import printable, quote
from ..opencl.launches import events_in, raise_if_failed, watching
from ..programs.options import without_folders
from ..programs.snapshots import as_it_was_read
from ..programs.sources import content_of, source_of
from ..store.measurements import measurement_key
from ..store.records import digest
from ..store.tunings import Timing, store_timings, stored_timings
from .binder import Binder, BindResult
from .binding import Binding
from .fingerprints import lasting_name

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
        now: BindResult,
        role: str,
        work: Work,
        key: object,
        settings: Mapping[str, Iterable[object]],
    ) -> None:
        if not now.chooser.policy.roles[role].has_one_device:
            raise PolicyError(
                f"`tune` is for a role with one device, and {quote(role)} has `count`"
            )
        self._binder, self._now, self._role = binder, now, role
        self._work, self._key = work, "" if key is None else key
        self._combinations = _combinations(settings)
        self._errors: dict[tuple[str, int], Exception] = {}  # of the tries that were dropped

    def recall(self) -> BindResult | None:
        """Bind the stored winner, if there is one and it can still be bound."""
        key = self._record_key()
        ids = {stored_id(c.facts): c.facts.id for c in self._candidates()}
        timings = [t._replace(id=ids.get(t.id, t.id)) for t in stored_timings(key)] if key else []
        if timings and all(0 <= t.combination < len(self._combinations) for t in timings):
            with suppress(NoDeviceError, *_DROPPING):
                return self._bind(timings[0].id, timings[0].combination, timings)
        return None

    def measure(self) -> BindResult:
        """Time everything, store the times, and bind the winner."""
        key_before = self._record_key()
        try:
            timings = self._timings()
        finally:
            clear_progress()
        if not timings:
            unbound = (
                error for error in self._errors.values() if not isinstance(error, NoDeviceError)
            )
            unplaced = PolicyError(f"role {quote(self._role)} has no device to tune on")
            raise next(unbound, None) or next(iter(self._errors.values()), unplaced)
        result = self._bind(timings[0].id, timings[0].combination, timings)
        # The next process may or may not know of a device that has just failed. It must not take
        # these times for those of a device that was only busy.
        keys = {self._record_key()} | (set() if self._now.chooser.busy_devices else {key_before})
        ids = {c.facts.id: stored_id(c.facts) for c in self._candidates()}
        stored = [timing._replace(id=ids.get(timing.id, timing.id)) for timing in timings]
        try:
            for key in filter(None, keys):
                store_timings(key, {"role": self._role, "key": str(self._key)}, stored)
        except OSError as error:
            warn(printable(f"what `tune` measured cannot be stored: {error}"))
        return result

    def _timings(self) -> list[Timing]:
        """Return the times of the tries that worked, fastest first."""
        tries = list(product(self._candidates(), range(len(self._combinations))))
        seconds: dict[tuple[str, int], float] = {}
        for done, (candidate, combination) in enumerate(tries):
            show_progress(done, len(tries), f"tuning {self._role} on {candidate.facts.name}")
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
        hopeless = _HOPELESS * min(seconds.values(), default=math.inf)
        try:
            work, binding = self._work, self._bind(*pair).bindings[self._role]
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

    def _bind(self, id: str, combination: int, timings: Sequence[Timing] = ()) -> BindResult:
        tuning = Tuning(
            id, self._combinations[combination], self._notes(timings) if timings else ()
        )
        changes = self._now.changes.tuning(self._role, tuning)
        return self._binder.bind_without_fallback(self._now.chooser, changes, self._now.contexts)

    def _notes(self, timings: Sequence[Timing]) -> list[str]:
        def subject(id: str, combination: int) -> str:
            values = ", ".join(f"{k}={v}" for k, v in self._combinations[combination].items())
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
        found = self._now.chooser.place(self._now.changes).plan[self._role].candidates
        return [candidate for candidate in found if not candidate.facts.emulated] or list(found)

    def _record_key(self) -> str | None:
        """Name all that the times depend on, or return None if some of it has no lasting name."""
        try:
            is_keyed = not isinstance(self._key, str) or self._key
            key = str(lasting_name(self._key)) if is_keyed else ["work", lasting_name(self._work)]
            values = [{name: lasting_name(v) for name, v in c.items()} for c in self._combinations]
        except LookupError:
            return None
        policy, candidates = self._now.chooser.policy, self._candidates()
        names = [program.name for program in policy.roles[self._role].programs] or policy.programs
        variants = [variant for name in names for variant in policy.programs[name]]
        return digest(
            (policy.name, self._role, key),
            values,
            sorted((measurement_key(c.facts), ascii(c.settings)) for c in candidates),
            [(_content_of(v, candidates), without_folders(v.options)) for v in variants],
        )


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


def _content_of(variant: Variant, candidates: Sequence[Candidate]) -> str | bytes:
    """Return what stands for a variant's files and headers; nothing if they cannot be read."""
    with suppress(BuildError, OSError, IndexError):
        if form_of_variant(variant) is not Form.SOURCE:
            return content_of(variant, variant.files[0])
        folders = tuple(word for word in variant.options if "{" not in word)
        as_read = as_it_was_read(variant._replace(options=folders))
        return source_of(as_read, candidates[0].facts, {}, {}).fingerprint
    return ""


def _run(work: Work, binding: Binding) -> float:
    binding.queues.finish()
    began = perf_counter()
    try:
        with watching(threading.RLock()) as launches:
            result = work(binding)
    finally:
        binding.queues.finish()
    raise_if_failed([*launches, *events_in(result)])
    return perf_counter() - began
