"""The times that `tune` has measured. They lie with the measurements, and are never displaced."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ...errors import BuildError
from ...evaluation.candidates import Candidate
from ...language.forms import Form, form_of_variant
from ...language.model import Policy, Variant
from ...machines.ids import stored_id
from ..drivers.measurements import measurement_key
from ..programs.copies import as_it_was_read, with_late_head
from ..programs.options import without_folders
from ..programs.sources import content_of, source_of
from ..store import Store, digest
from .fingerprints import lasting_name

FORMAT_VERSION = 1


class Timing(NamedTuple):
    """How long the work took on one device with one combination of settings."""

    id: str
    combination: int  # its position among all
    seconds: float


class TuningTask(NamedTuple):
    """One call of `tune`."""

    policy: Policy
    role: str
    key: object  # This is None or "" if the caller gave none.
    combinations: Sequence[Mapping[str, object]]

    def record_key(self, candidates: Sequence[Candidate]) -> str | None:
        """Name all that the times depend on. Returns None if they must not be stored.

        That is so if the caller gave no key, since nothing else says which work was timed, or if
        the key or a setting has no lasting name.
        """
        if self.key is None or (isinstance(self.key, str) and not self.key):
            return None
        try:
            key = str(lasting_name(self.key))
            values = [{name: lasting_name(v) for name, v in c.items()} for c in self.combinations]
        except LookupError:
            return None
        programs = self.policy.programs
        names = [program.name for program in self.policy.roles[self.role].programs] or programs
        variants = [variant for name in names for variant in programs[name]]
        return "tuned-" + digest(
            (self.policy.name, self.role, key),
            values,
            sorted(map(self._candidate_key, candidates)),
            [(_content_of(v, candidates), without_folders(v.options)) for v in variants],
        )

    def _candidate_key(self, candidate: Candidate) -> tuple[str, ...]:
        # A setting that a quirk fixes is not varied, so those times cannot stand for the others.
        not_varied = sorted(candidate.fixed_settings.intersection(self.combinations[0]))
        return measurement_key(candidate.facts), ascii(candidate.settings), *not_varied

    def stored_timings(self, candidates: Sequence[Candidate], store: Store) -> list[Timing]:
        """Return the timings, fastest first. A damaged record counts as none."""
        key, ids = self.record_key(candidates), {stored_id(c.facts): c.facts.id for c in candidates}
        with suppress(ValueError, KeyError, TypeError):
            record = store.read("measurements", key) if key else None
            if record and record["version"] == FORMAT_VERSION:
                timings = [
                    Timing(ids.get(t["id"], t["id"]), int(t["combination"]), float(t["seconds"]))
                    for t in record["timings"]
                ]
                if all(0 <= timing.combination < len(self.combinations) for timing in timings):
                    return timings
        return []

    def record(
        self, timings: Sequence[Timing], candidates: Sequence[Candidate]
    ) -> dict[str, object]:
        """Return what is stored. Its role and key are for whoever reads the file."""
        ids = {c.facts.id: stored_id(c.facts) for c in candidates}
        items = [timing._replace(id=ids.get(timing.id, timing.id))._asdict() for timing in timings]
        about = {"role": self.role, "key": str(self.key)}
        return {"version": FORMAT_VERSION, **about, "timings": items}


def _content_of(variant: Variant, candidates: Sequence[Candidate]) -> str | bytes:
    """Return what stands for a variant's files and headers; nothing if they cannot be read."""
    variant = with_late_head(variant)
    with suppress(BuildError, OSError, IndexError):
        if form_of_variant(variant) is not Form.SOURCE:
            return content_of(variant, variant.files[0])
        folders = tuple(word for word in variant.options if "{" not in word)
        as_read = as_it_was_read(variant._replace(options=folders))
        return source_of(as_read, candidates[0].facts, {}, {}).fingerprint
    return ""
