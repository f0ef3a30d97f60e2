"""The user's cache folder. Each record is a small file of its own, so writers need no lock."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

_FORMAT = 3  # of what `remember` writes; records of another format are simply found out again
_MOST_RECORDS = 1000  # in one subfolder


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def stamp(path: str | Path) -> list[int] | None:
    """Return a value that changes whenever the file does."""
    try:
        status = os.stat(path)  # noqa: PTH116  (a warm start takes hundreds of these)
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def user_cache_folder(application: str) -> Path:
    """Return an application's cache folder; for a user with no home, one that cannot be made."""
    with suppress(RuntimeError, KeyError):
        if (folder := Path(platformdirs.user_cache_dir(application))).is_absolute():
            return folder
    return Path(os.devnull)


def is_writable(folder: Path) -> bool:
    """Whether the folder can be written, or made."""
    existing = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    return existing.is_dir() and os.access(existing, os.W_OK)


def cache_folder() -> Path:
    return Path(os.environ.get("CLPOLICY_CACHE_DIR") or user_cache_folder("clpolicy"))


def own_folder(subfolder: str) -> Path:
    """Make a folder in the cache that only its owner can enter, and return it. Raises `OSError`.

    A folder that the user has named is not ours to close, but those inside it are.
    """
    root = cache_folder()
    root.mkdir(0o700, parents=True, exist_ok=True)
    (root / subfolder).mkdir(0o700, exist_ok=True)
    for folder in [root / subfolder, *([] if os.environ.get("CLPOLICY_CACHE_DIR") else [root])]:
        if folder.stat().st_mode & 0o077:
            with suppress(OSError):  # it is another user's, or the file system has no modes
                folder.chmod(0o700)
    return root / subfolder


def record_path(subfolder: str, key: str) -> Path:
    return cache_folder() / subfolder / f"{key}.json"


def read_record(path: Path) -> dict[str, Any] | None:
    """Return the record, or None if there is none. Raises `ValueError` for a damaged one."""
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
    """Write so that readers see the old record or the new one, even if this process is killed."""
    own_folder(path.parent.name)
    draft = path.with_suffix(f".{os.urandom(8).hex()}.tmp")
    try:
        draft.touch(0o600, exist_ok=False)
        draft.write_text(json.dumps(record), encoding="utf-8")
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def recall(subfolder: str, key: str) -> Any:
    """Return what `remember` stored, or None. A damaged record counts as none."""
    with suppress(ValueError, KeyError):
        record = read_record(record_path(subfolder, key)) or {}
        if record["checksum"] == digest(_FORMAT, key, record["json"]):
            return json.loads(record["json"])
    return None


def remember(subfolder: str, key: str, data: object) -> None:
    """Store data that could be found out again. When the subfolder is full, its older half goes."""
    path, text = record_path(subfolder, key), json.dumps(data)
    with suppress(OSError):  # a read-only home
        write_record(path, {"checksum": digest(_FORMAT, key, text), "json": text})
        if len(entries := list(os.scandir(path.parent))) > _MOST_RECORDS:
            entries.sort(key=lambda entry: entry.stat().st_mtime)
            for entry in entries[: _MOST_RECORDS // 2]:
                Path(entry).unlink()


def forget(subfolder: str, key: str) -> None:
    with suppress(OSError):
        record_path(subfolder, key).unlink()
