"""The user's cache folder, and the hashes and file stamps of which its keys are made.

The runtime keeps here what a program should not have to find out at each *start*, such as which
drivers work and which devices a policy chooses. A start that finds all of that here is *warm*.

A *record* is a JSON object in a small file of its own, at ``SUBFOLDER/KEY.json``. It is always
replaced whole, so writers need no lock, and readers never see half of it. There are two ways to
keep a record:

* `Store.write` and `Store.read` are for what the user wants kept, such as measurements. They
  report failures.
* `Store.remember` and `Store.recall` are for what could be found out again. They ignore failures,
  and drop old records.

A frozen program of one file, called a *bundle*, unpacks itself at each start. Its folder then has a
new name and its files have new times, so no record that mentions them would be found again.
Therefore keys and remembered records hold a fixed *stand-in* for that name, and `stamp` describes
the executable in place of any file in that folder.
"""

from __future__ import annotations

import json
import os
import sys
from binascii import crc32
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import source_hash
from pathlib import Path
from typing import Any, TypeVar

import platformdirs

from ..delivery import temporary_bundle_name
from .system.host import replace_file

_Result = TypeVar("_Result")

# The version of what `remember` writes. It is part of each checksum, so a record of another
# version counts as damaged, and its content is found out again.
_FORMAT = 6
_MOST_RECORDS = 1000  # in one subfolder

_PRIVATE_FOLDER_MODE = 0o700
_PRIVATE_FILE_MODE = 0o600  # which is also the mode that `mkstemp` gives
_RIGHTS_OF_OTHERS = 0o077

_TEMPORARY_NAME = temporary_bundle_name()  # This is None except in a bundle.
# Each executable has a stand-in of its own, so that programs do not displace each other's records.
_STAND_IN = f"<the bundle {crc32(ascii(sys.executable).encode()):08x}>"


class Store:
    """The cache folder. It holds copies of policies, so only its owner can read it.

    ``named`` is a folder that the user has chosen in place of the usual one. No folder is made
    until something is written.
    """

    def __init__(self, named: str | None = None) -> None:
        self._is_named = bool(named)
        self.folder = Path(named) if named else user_cache_folder("clpolicy")

    def subfolder(self, name: str) -> Path:
        """Make a private subfolder, and return it. Raises `OSError` if it cannot be made."""
        self.folder.mkdir(_PRIVATE_FOLDER_MODE, parents=True, exist_ok=True)
        path = self.folder / name
        path.mkdir(_PRIVATE_FOLDER_MODE, exist_ok=True)

        # A folder that the user has named is not ours to make private, but those inside it are.
        _make_private(path)
        if not self._is_named:
            _make_private(self.folder)
        return path

    def path(self, subfolder: str, key: str) -> Path:
        """Return the path of a record's file, whether or not that exists."""
        return self.folder / subfolder / f"{key}.json"

    def read(self, subfolder: str, key: str) -> dict[str, Any] | None:
        """Return a record, or None if its file is absent or unreadable.

        Raises `ValueError` if the record is damaged.
        """
        try:
            content = self.path(subfolder, key).read_bytes()
        except OSError:
            return None
        return record_in(content)

    def write(self, subfolder: str, key: str, record: dict[str, Any]) -> None:
        """Store a record in place of any with that key. Raises `OSError` if that fails."""
        self.subfolder(subfolder)
        with replacing(self.path(subfolder, key)) as draft:
            draft.write_text(json.dumps(record), encoding="utf-8")

    def recall(self, subfolder: str, key: str) -> Any:
        """Return the data that `remember` stored, or None if the record is absent or damaged."""
        with suppress(ValueError, KeyError):
            record = self.read(subfolder, key) or {}
            # Damage can leave valid JSON, such as a policy without its `deny`. Only the checksum
            # shows that.
            if record["checksum"] == cache_key(_FORMAT, key, record["json"]):
                return json.loads(_with_temporary_name(record["json"]))
        return None

    def remember(self, subfolder: str, key: str, data: object) -> None:
        """Store data that could be found out again. If the folder cannot be written, do nothing.

        When the subfolder is full, the older half of its records is deleted.
        """
        text = _with_stand_in(json.dumps(data))
        record = {"checksum": cache_key(_FORMAT, key, text), "json": text}
        with suppress(OSError):
            self.write(subfolder, key, record)
            _thin_out_if_full(self.folder / subfolder)

    def forget(self, subfolder: str, key: str) -> None:
        """Delete a record, if it exists and can be deleted."""
        with suppress(OSError):
            self.path(subfolder, key).unlink()


def _make_private(folder: Path) -> None:
    if folder.stat().st_mode & _RIGHTS_OF_OTHERS:
        with suppress(OSError):  # The folder is another user's, or its file system has no modes.
            folder.chmod(_PRIVATE_FOLDER_MODE)


def _thin_out_if_full(folder: Path) -> None:
    entries = list(os.scandir(folder))
    if len(entries) > _MOST_RECORDS:
        entries.sort(key=lambda entry: entry.stat().st_mtime)
        for entry in entries[: _MOST_RECORDS // 2]:
            Path(entry).unlink()


def record_in(content: bytes) -> dict[str, Any]:
    """Parse the content of a record's file. Raises `ValueError` if it is damaged."""
    try:
        record = json.loads(content)
    except RecursionError:
        record = None
    if not isinstance(record, dict):
        raise ValueError("not a JSON object")
    return record


def in_a_lasting_folder(
    name: str, fill: Callable[[Path], _Result], cache: Store, outlasts_the_cache: bool = True
) -> _Result:
    """Make a folder for files that OpenCL's loader will read, and return ``fill(folder)``.

    Several places are tried, until one can be both made and filled. If none can, this raises an
    `OSError` that tells of each failure.

    Users may delete the cache at any time, but a running job still needs its files. So with
    ``outlasts_the_cache`` the user's state folder comes first, then a temporary folder, and the
    cache last. Otherwise the cache comes first.

    The files hold nothing private. Outside the cache others may read them, and only this user can
    write them.
    """
    from .system import folders  # Most starts leave the loader to itself, and need no folder.

    def in_state(parent: Path) -> Path:
        return folders.make_own_folder(folders.make_state_folder(parent) / name)

    def in_temporary(parent: Path) -> Path:
        return folders.make_own_folder(parent.absolute() / f"clpolicy-{name}")

    def in_the_cache() -> Path:
        return cache.subfolder(name).absolute()

    temporary = [partial(in_temporary, parent) for parent in folders.temporary_folders()]
    makers: list[Callable[[], Path]]  # Each makes the folder in one place. The best comes first.
    if outlasts_the_cache:
        state = [partial(in_state, parent) for parent in folders.state_folders()]
        makers = [*state, *temporary, in_the_cache]
    else:
        makers = [in_the_cache, *temporary]

    failures = []
    for make_folder in makers:
        try:
            return fill(make_folder())
        except OSError as error:
            failures.append(_in_words(error))
    without_repeats = dict.fromkeys(failures)
    raise OSError("; ".join(without_repeats))


def _in_words(error: OSError) -> str:
    """Word an error for a user, to whom its number would mean nothing."""
    if error.strerror and error.filename:
        return f"{error.filename}: {error.strerror}"
    return error.strerror or str(error)


@contextmanager
def replacing(path: Path, mode: int = _PRIVATE_FILE_MODE) -> Iterator[Path]:
    """Yield an empty draft, which takes the place of ``path`` when the block ends.

    So no reader sees a file that is half written. If the block raises, ``path`` stays as it was.
    """
    import tempfile  # It is slow to import, and most starts write no file.

    descriptor, name = tempfile.mkstemp(".tmp", dir=path.parent)
    os.close(descriptor)
    draft = Path(name)
    try:
        yield draft
        if mode != _PRIVATE_FILE_MODE:
            draft.chmod(mode)
        replace_file(draft, path)
    finally:
        with suppress(OSError):
            draft.unlink()


def cache_key(*parts: object) -> str:
    """Return a quick hash of the `repr` of some values, for a record that can be found out again.

    This is the hash with which Python tells whether its cached bytecode is current. It costs no
    import, whereas `hashlib` loads OpenSSL, which would add a tenth to what a warm start costs.
    But it differs between versions of Python, so use `digest` for a key that must last.
    """
    return hash_of_text(_with_stand_in(ascii(parts)))


def hash_of_text(text: str) -> str:
    """Return the same kind of hash as `cache_key`, but with no stand-in for a bundle's folder.

    So the result differs between two starts of a bundle, if the text names that folder.
    """
    return source_hash(text.encode()).hex()


def digest(*parts: object) -> str:
    """Return a hash of some values that is the same in every release and under every Python."""
    import hashlib

    text = _with_stand_in(ascii(parts))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _with_stand_in(text: str) -> str:
    if not _TEMPORARY_NAME:
        return text
    return text.replace(_TEMPORARY_NAME, _STAND_IN)


def _with_temporary_name(text: str) -> str:
    if not _TEMPORARY_NAME:
        return text
    return text.replace(_STAND_IN, _TEMPORARY_NAME)


def stamp(path: str | Path) -> list[int] | None:
    """Return a value that changes whenever a file does, or None if the file cannot be found.

    It is a list, so that it still compares equal after it has been stored as JSON.
    """
    try:
        status = os.stat(path)  # noqa: PTH116  (`Path` is slower, and a start takes hundreds.)
        if _TEMPORARY_NAME and _TEMPORARY_NAME in str(path):
            status = Path(sys.executable).stat()
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def user_cache_folder(application: str) -> Path:
    """Return an application's cache folder.

    For a user with no home, return a path at which no folder can be made. Callers then need no
    other code than they have for a folder that cannot be written.
    """
    with suppress(RuntimeError, KeyError):
        folder = Path(platformdirs.user_cache_dir(application))
        if folder.is_absolute():
            return folder
    return Path(os.devnull)


def is_writable(folder: Path) -> bool:
    """Return True if files can be written in the folder, once any missing folders are made."""
    for path in (folder, *folder.parents):
        if os.access(path, os.F_OK):
            return path.is_dir() and os.access(path, os.W_OK)
    return False
