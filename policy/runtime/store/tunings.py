"""The times that `tune` measured. They lie with the measurements, and are never displaced."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from .records import read_record, record_path, write_record

FORMAT_VERSION = 1


class Timing(NamedTuple):
    """How long the work took on one device with one combination of settings."""

    id: str
    combination: int  # its position among all
    seconds: float


def store_timings(key: str, about: dict[str, str], timings: Sequence[Timing]) -> None:
    """Raises `OSError`. `about` is for whoever reads the file."""
    record = {"version": FORMAT_VERSION, **about, "timings": [t._asdict() for t in timings]}
    write_record(record_path("measurements", f"tuned-{key}"), record)


def stored_timings(key: str) -> list[Timing]:
    """Return the timings, fastest first. A damaged record counts as none."""
    with suppress(ValueError, KeyError, TypeError):
        record = read_record(record_path("measurements", f"tuned-{key}"))
        if record and record["version"] == FORMAT_VERSION:
            items = record["timings"]
            return [Timing(str(t["id"]), int(t["combination"]), float(t["seconds"])) for t in items]
    return []
