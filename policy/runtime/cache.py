"""The user's cache folder. One small file for each record, so that writers need no lock."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

_VERDICT_FORMAT = 1
_MOST_VERDICTS = 1000


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def stamp(path: str | Path) -> list[int] | None:
    """Changes whenever the file does."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def record_path(shelf: str, key: str) -> Path:
    folder = os.environ.get("CLPOLICY_CACHE_DIR") or platformdirs.user_cache_dir("clpolicy")
    return Path(folder, shelf, f"{key}.json")


def read_record(path: Path) -> dict[str, Any] | None:
    """None if there is no record to be had. Raises `ValueError` for a damaged one."""
    try:
        record = json.loads(path.read_bytes())
    except OSError:
        return None
    except RecursionError:
        record = None
    if not isinstance(record, dict):
        raise ValueError("not a JSON object")
    return record


def write_record(path: Path, record: dict[str, Any]) -> None:
    """Readers see the old record or the new one, even if this process is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.urandom(8).hex()}.tmp")
    try:
        draft.write_text(json.dumps(record), encoding="utf-8")
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def recall_data(key: str) -> Any:
    """What was remembered, or None. It can be found out again, so damage is no news."""
    with suppress(ValueError, KeyError):
        record = read_record(record_path("verdicts", key)) or {}
        if record["checksum"] == digest(_VERDICT_FORMAT, key, record["data"]):
            return record["data"]
    return None


def remember_data(key: str, data: object) -> None:
    """`data` must come back from JSON as it is."""
    path = record_path("verdicts", key)
    with suppress(OSError):  # a read-only home
        write_record(path, {"checksum": digest(_VERDICT_FORMAT, key, data), "data": data})
        if len(entries := list(os.scandir(path.parent))) > _MOST_VERDICTS:
            entries.sort(key=lambda entry: entry.stat().st_mtime)
            for entry in entries[: _MOST_VERDICTS // 2]:
                Path(entry).unlink()
