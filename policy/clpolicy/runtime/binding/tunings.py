"""Store and find the times that `Roles.tune` has measured. `tuner.py` is the only caller.

* A *candidate* is a device that the tuned role could be switched to.
* A *combination* gives one value to each setting that is tuned.
* A *record* holds the times of one call of `tune`. It is stored under a *record key*, which is a
  hash of all that the times are known to depend on. If any of that changes, the record is simply no
  longer found.

Records lie in the cache's folder of measurements, where no newer entry displaces them. Every later
release must find and read them, so the parts of the record key and the keys of the record must stay
as they are.
"""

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
    """How long the work took on one device with one combination. The field names are stored."""

    id: str  # The device's id.
    combination: int  # The index of the combination in `TuneCall.combinations`.
    seconds: float  # The time of the fastest run.


class TuneCall(NamedTuple):
    """What one call of `Roles.tune` asks for, as far as that identifies its record."""

    policy: Policy
    role: str
    # The caller's name for the work. It is None or "" if the caller gave none.
    key: object
    combinations: Sequence[Mapping[str, object]]

    def record_key(self, candidates: Sequence[Candidate]) -> str | None:
        """Return the record key for these candidates, or None if the times must not be stored.

        They must not be stored if the caller gave no key, since nothing else says which work was
        timed. Nor can they be if the key or a setting has no *lasting name*, which is a text that
        identifies the value in the next process too.
        """
        # The key is not compared with "", because it may be an array.
        if self.key is None or (isinstance(self.key, str) and not self.key):
            return None

        try:
            key_name = str(lasting_name(self.key))
            named_combinations = []
            for combination in self.combinations:
                named = {setting: lasting_name(value) for setting, value in combination.items()}
                named_combinations.append(named)
        except LookupError:
            return None

        candidate_keys = sorted(map(self._candidate_key, candidates))
        variant_keys = []
        for variant in self._variants():
            content = _content_key(variant, candidates)
            variant_keys.append((content, without_folders(variant.options)))

        work = (self.policy.name, self.role, key_name)
        return "tuned-" + digest(work, named_combinations, candidate_keys, variant_keys)

    def _variants(self) -> list[Variant]:
        """Return the variants of the role's programs, or of all programs if the role lists none."""
        names = [program.name for program in self.policy.roles[self.role].programs]
        if not names:
            # The work can still ask its binding for any of the policy's programs.
            names = list(self.policy.programs)

        variants: list[Variant] = []
        for name in names:
            variants.extend(self.policy.programs[name])
        return variants

    def _candidate_key(self, candidate: Candidate) -> tuple[str, ...]:
        """Return what stands for a candidate: its device and driver, and its own settings."""
        # A policy's `quirks` can fix a setting on a device, so that it is not varied there. Once
        # the quirk is gone the other values can be tried, so the old times must not be found.
        not_varied = sorted(candidate.fixed_settings.intersection(self.combinations[0]))
        return (measurement_key(candidate.facts), ascii(candidate.settings), *not_varied)

    def stored_timings(self, candidates: Sequence[Candidate], store: Store) -> list[Timing]:
        """Return the stored timings, fastest first.

        Returns an empty list if there is no record, or if it is damaged or of another version.
        """
        key = self.record_key(candidates)
        if not key:
            return []
        # A device's id can change between releases, so a record has the oldest id of each device.
        id_by_stored_id = {stored_id(each.facts): each.facts.id for each in candidates}

        with suppress(ValueError, KeyError, TypeError):
            record = store.read("measurements", key)
            if not record or record["version"] != FORMAT_VERSION:
                return []

            timings = []
            for item in record["timings"]:
                device_id = id_by_stored_id.get(item["id"], item["id"])
                timings.append(Timing(device_id, int(item["combination"]), float(item["seconds"])))
            if all(0 <= timing.combination < len(self.combinations) for timing in timings):
                return timings
        return []

    def record(
        self, timings: Sequence[Timing], candidates: Sequence[Candidate]
    ) -> dict[str, object]:
        """Return the record of these timings. Its role and key are only for a human reader."""
        stored_id_by_id = {each.facts.id: stored_id(each.facts) for each in candidates}
        items = []
        for timing in timings:
            stored = timing._replace(id=stored_id_by_id.get(timing.id, timing.id))
            items.append(stored._asdict())

        return {
            "version": FORMAT_VERSION,
            "role": self.role,
            "key": str(self.key),
            "timings": items,
        }


def _content_key(variant: Variant, candidates: Sequence[Candidate]) -> str | bytes:
    """Return what stands for a variant's files and headers, as the bind has read them.

    Returns an empty text if they cannot be read, or for a source if ``candidates`` is empty.
    """
    # The first bytes tell source from a binary, and are unread if the file came after the bind.
    variant = with_late_head(variant)
    with suppress(BuildError, OSError, IndexError):
        if form_of_variant(variant) is not Form.SOURCE:
            return content_of(variant, variant.files[0])

        # The options say where headers are found. Those with a placeholder such as `{tile}` are
        # left out, because their values differ from one try to the next.
        constant_options = tuple(word for word in variant.options if "{" not in word)
        as_read = as_it_was_read(variant._replace(options=constant_options))
        return source_of(as_read, candidates[0].facts, {}, {}).fingerprint
    return ""
