"""Reading a user's file, or one that ships with the package."""

from __future__ import annotations

import json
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
    try:
        with path.open("rb") as stream:
            return read_stream(stream, str(path), limit, errors)
    except (OSError, ValueError) as error:
        raise unreadable(str(path), error) from None


def unreadable(name: str, error: Exception) -> UnreadableError:
    reason = (getattr(error, "strerror", None) or str(error)).lower()
    return UnreadableError(Position(name).error("unreadable", f"cannot read the file: {reason}"))


def read_stream(stream: BinaryIO, name: str, limit: int, errors: str = "strict") -> str:
    try:
        data = stream.read(limit + 1)
    except OSError as error:
        raise unreadable(name, error) from None
    if len(data) > limit:
        message = f"the file is larger than the limit of {limit // MIB} MiB"
        raise UnreadableError(Position(name, 1, 1).error("limit", message))
    try:
        return re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data), errors))
    except UnicodeDecodeError as error:
        at = Position(name, data.count(b"\n", 0, error.start) + 1, 1)
        finding = at.error("encoding", "this line is not UTF-8 text", "save the file as UTF-8")
        raise UnreadableError(finding) from None


def shipped(folder: str) -> Path:
    """`schemas` or `policies`: inside the installed package, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder
