"""What was found out once and is slow to find out again. Losing a verdict only costs time."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from policy.runtime.cache import digest, read_record, record_path, write_record

_FORMAT = 1
_MOST_RECORDS = 1000
_GOOD_SECONDS = 30 * 24 * 3600
_FATAL_SECONDS = 3600
_ERROR_SECONDS = 60  # an error costs little to find again, and is often a busy device


class Verdict(NamedTuple):
    fault: str | None = None
    survived: bool = True
    timed_out_after: float | None = None
    has_devices: bool = False
    has_gpus: bool = False

    @property
    def is_safe(self) -> bool:
        return self.survived and (self.has_devices or not self.fault)


def stamp(path: str | Path) -> list[int] | None:
    """Changes whenever the file does."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def recall(key: str, timeout: float = 0) -> Verdict | None:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        record = read_record(record_path("verdicts", key)) or {}
        checksum = record.pop("checksum")
        verdict = Verdict(*record["verdict"])
        if (
            checksum == digest(_FORMAT, record)
            and 0 <= time.time() - record["time"] < _lifetime(verdict)
            and timeout <= (verdict.timed_out_after or timeout)  # more patience may be enough
            and all(stamp(path) == known for path, known in record["files"].items())
        ):
            return verdict
    return None


def keep(key: str, verdict: Verdict, files: Iterable[str] = ()) -> None:
    """The verdict lasts only while these files stay as they are."""
    stamps = {path: stamp(path) for path in files}
    record = {"time": time.time(), "verdict": list(verdict), "files": stamps}
    path = record_path("verdicts", key)
    with suppress(OSError):  # a read-only home
        write_record(path, record | {"checksum": digest(_FORMAT, record)})
        if len(entries := list(os.scandir(path.parent))) > _MOST_RECORDS:
            entries.sort(key=lambda entry: entry.stat().st_mtime)
            for entry in entries[: _MOST_RECORDS // 2]:
                Path(entry).unlink()


def _lifetime(verdict: Verdict) -> int:
    if not verdict.survived:
        return _FATAL_SECONDS
    return _ERROR_SECONDS if verdict.fault else _GOOD_SECONDS
