"""Reading a user's file, or one that ships with the package."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from .findings import Position, UnreadableError

MIB = 2**20


class Limits(NamedTuple):
    """How large a file may be."""

    size: int
    values: int  # with every alias expanded
    depth: int = 64


POLICY_LIMITS = Limits(size=2 * MIB, values=100_000)
MACHINE_LIMITS = Limits(size=16 * MIB, values=300_000)


class Resource(Protocol):
    """A file of a package, as `importlib.resources` gives it. It may lie inside a zip."""

    def read_bytes(self) -> bytes: ...


def read_text(path: Path, limit: int, errors: str = "strict") -> str:
    return decoded(read_bytes(path, limit), str(path), errors)


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as stream:
            return _at_most(limit, stream, str(path))
    except (OSError, ValueError) as error:
        raise unreadable(str(path), error) from None


def unreadable(name: str, error: Exception) -> UnreadableError:
    reason = (getattr(error, "strerror", None) or str(error)).lower()
    return UnreadableError(Position(name).error("unreadable", f"cannot read the file: {reason}"))


def read_stream(stream: BinaryIO, name: str, limit: int, errors: str = "strict") -> str:
    return decoded(_at_most(limit, stream, name), name, errors)


def _at_most(limit: int, stream: BinaryIO, name: str) -> bytes:
    try:
        data = stream.read(limit + 1)
    except OSError as error:
        raise unreadable(name, error) from None
    if len(data) > limit:
        message = f"the file is larger than the limit of {limit // MIB} MiB"
        raise UnreadableError(Position(name, 1, 1).error("limit", message))
    return data


def decoded(data: bytes, name: str, errors: str = "strict") -> str:
    try:
        return re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data), errors))
    except UnicodeDecodeError as error:
        at = Position(name, data.count(b"\n", 0, error.start) + 1, 1)
        finding = at.error("encoding", "this line is not UTF-8 text", "save the file as UTF-8")
        raise UnreadableError(finding) from None


def yaml_file_in(folder: Path, stem: str) -> Path | None:
    """Return the folder's `STEM.yaml` or `STEM.yml`. Raises `UnreadableError` if it has both."""
    found = [p for p in (folder / f"{stem}.yaml", folder / f"{stem}.yml") if os.path.lexists(p)]
    if len(found) > 1:
        at, message = Position(str(found[0])), f"`{found[1].name}` lies beside this file"
        raise UnreadableError(at.error("conflict", message, "keep one of the two"))
    return found[0] if found else None


def shipped(folder: str) -> Path:
    """`schemas` or `policies`: inside the installed package, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder
