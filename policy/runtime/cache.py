"""The user's cache folder. One small file for each record, so that writers need no lock."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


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
        draft.write_text(json.dumps(record, indent=1), encoding="utf-8")
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
