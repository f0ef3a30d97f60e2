"""Read a file as text, and find the files that ship with clpolicy.

A file may be anything that a user has named by mistake, such as a disk image. So each read has a
limit on its size. Each failure is an `UnreadableError`, whose *finding* names the file and says in
plain words what is wrong.

Lint, and the readers of test files and of files that describe a machine, call `read_text`. A policy
that is to be used is read through ``disk.py`` instead, so that the runtime can record each read.
``disk.py`` takes the check of the size, the errors and the decoding from here.
"""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple, Protocol

import webencodings

from ..delivery import help_for_a_missing_file
from .findings import Position, UnreadableError

if TYPE_CHECKING:
    from importlib.abc import Traversable

MIB = 2**20


class Limits(NamedTuple):
    """How large a document may be."""

    size: int  # The most bytes in its file.
    values: int  # The most values in its tree. What a YAML alias stands for counts at each use.
    depth: int = 64  # The most levels of lists and mappings inside each other.


POLICY_LIMITS = Limits(size=2 * MIB, values=100_000)
MACHINE_LIMITS = Limits(size=16 * MIB, values=300_000)


class Resource(Protocol):
    """A file of a package, as ``importlib.resources`` gives it. It may lie inside a zip."""

    def read_bytes(self) -> bytes: ...


def read_text(path: Traversable, limit: int, errors: str = "strict") -> str:
    """Return the text of a file. ``errors`` is as for `decoded`.

    Raises UnreadableError if the file cannot be read, has over ``limit`` bytes, or is not text.
    """
    name = str(path)
    try:
        with path.open("rb") as stream:
            data = _read_within_limit(stream, name, limit)
    except (OSError, ValueError) as error:  # A path that holds a NUL gives the ValueError.
        raise unreadable(name, error) from None
    return decoded(data, name, errors)


def read_stream(stream: IO[bytes], name: str, limit: int, errors: str = "strict") -> str:
    """Return the text of an open stream, as `read_text` does. ``name`` stands for it in errors."""
    data = _read_within_limit(stream, name, limit)
    return decoded(data, name, errors)


def _read_within_limit(stream: IO[bytes], name: str, limit: int) -> bytes:
    try:
        # One byte more than the limit is enough to tell that there is too much.
        data = stream.read(limit + 1)
    except OSError as error:
        raise unreadable(name, error) from None
    return within_limit(data, limit, name)


def within_limit(data: bytes, limit: int, name: str) -> bytes:
    """Return ``data``, which was read from the file ``name``.

    Raises UnreadableError if it has over ``limit`` bytes.
    """
    if len(data) > limit:
        message = f"the file is larger than the limit of {limit // MIB} MiB"
        raise UnreadableError(Position(name, 1, 1).error("limit", message))
    return data


def unreadable(name: str, cause: Exception | str) -> UnreadableError:
    """Return the error for a file that cannot be read. ``cause`` is an exception, or its reason."""
    # An OSError's `strerror` is its reason alone, without the number and the path.
    reason = getattr(cause, "strerror", None) or str(cause)
    message = f"cannot read the file: {reason.lower()}"
    help = help_for_a_missing_file(name)
    return UnreadableError(Position(name).error("unreadable", message, help))


def decoded(data: bytes, name: str, errors: str = "strict") -> str:
    r"""Decode the content of the file ``name``, and end each line with a plain line feed.

    The encoding is UTF-8, unless a byte-order mark announces UTF-16.

    >>> decoded("a: 1\r\n".encode("utf-16"), "policy.yaml")
    'a: 1\n'

    Raises UnreadableError if the content is not such text. If ``errors`` is ``replace``, invalid
    bytes are replaced instead, and nothing is raised.
    """
    try:
        text, _encoding = webencodings.decode(data, "utf-8", errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise _not_text(name, line) from None

    # UTF-16 with no byte-order mark can pass as UTF-8 in which every second character is a NUL.
    if errors == "strict" and "\0" in text[:2]:
        raise _not_text(name, line=1)
    return re.sub(r"\r\n?", "\n", text)


def _not_text(name: str, line: int) -> UnreadableError:
    at = Position(name, line, 1)
    finding = at.error("encoding", "this line is not UTF-8 text", "save the file as UTF-8")
    return UnreadableError(finding)


@cache
def shipped(folder: str) -> Traversable:
    """Return one of the folders that ship with clpolicy, which are ``schemas`` and ``policies``."""
    installed = files("clpolicy") / folder
    if installed.is_dir():
        return installed
    # In a checkout they lie at the top of the repository. Only a wheel has them in the package.
    return Path(__file__).parents[3] / folder


def yaml_files_in(folder: Traversable) -> dict[str, Traversable]:
    """Return the YAML files of a shipped folder, in order, by their names less the ``.yaml``."""
    by_name = {}
    for file in sorted(folder.iterdir(), key=lambda file: file.name):
        if file.name.endswith(".yaml"):
            by_name[file.name.removesuffix(".yaml")] = file
    return by_name
