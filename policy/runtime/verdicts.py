"""What a child process found out about drivers or a binary, kept so as not to ask again."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import NamedTuple

from .cache import recall_data, remember_data, stamp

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


def recall(key: str, timeout: float) -> Verdict | None:
    if not (record := recall_data(key)):
        return None
    verdict = Verdict(*record["verdict"])
    holds = (
        0 <= time.time() - record["time"] < _lifetime(verdict)
        and timeout <= (verdict.timed_out_after or timeout)  # more patience may be enough
        and all(stamp(path) == known for path, known in record["files"].items())
    )
    return verdict if holds else None


def keep(key: str, verdict: Verdict, files: Iterable[str]) -> None:
    """The verdict lasts only while these files stay as they are."""
    stamps = {path: stamp(path) for path in files}
    remember_data(key, {"time": time.time(), "verdict": list(verdict), "files": stamps})


def _lifetime(verdict: Verdict) -> int:
    if not verdict.survived:
        return _FATAL_SECONDS
    return _ERROR_SECONDS if verdict.fault else _GOOD_SECONDS
