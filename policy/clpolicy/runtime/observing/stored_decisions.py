"""Keeping a decision on disk, so that the next start need not load the code that makes it.

An *observation* is the whole input of a pure function that decides. It has two parts: what is
*given*, which is known before anything is read, and the answers to the questions that the function
has asked (see `observer.py`). A record holds the questions, a hash of the observation, and the
decision. A later start asks those questions again, and takes the decision only if its own
observation has the same hash.

So nothing is ever invalidated. If the answers are the same, the function would ask the same
questions and come to the same decision. If any differs, the record is simply not used.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import source_hash
from pathlib import Path
from typing import Any

from ... import __version__
from ...documents import looks
from ..store import Store, cache_key, stamp
from .observer import Answers, Observer, Question

_SUBFOLDER = "decisions"


class StoredDecision:
    """The record for one given part of an observation, if there is one.

    The given part must be made of values whose `repr` shows all that they hold.
    """

    def __init__(self, store: Store, given: object) -> None:
        self._store = store
        self._key = cache_key(release(), given)
        # Two projects may each have a `policy.yaml`, and must not displace each other's record.
        # But a program that never looks at the current folder is warm in any folder.
        self._key_in_this_folder = cache_key(self._key, looks.current_folder())
        record = store.recall(_SUBFOLDER, self._key_in_this_folder)
        self._record = record or store.recall(_SUBFOLDER, self._key)

    @property
    def questions(self) -> list[Question]:
        """The questions on which the stored decision rests."""
        return list(map(_as_tuples, self._record["questions"])) if self._record else []

    def recall(self, observer: Observer) -> Any:
        """Return the decision, or None if there is none for what the observer now finds.

        If there is one, the observer is left with the answers that it rests on.
        """
        if not self._record:
            return None
        answers = Answers({question: observer.peek(question) for question in self.questions})
        if self._record["observation"] != self._hash(answers):
            return None
        observer.answers.update(answers)
        return self._record["decision"]

    def remember(self, answers: Answers, decision: object) -> None:
        """Store the decision that a pure function has made of the given part and these answers."""
        record = {
            "questions": list(answers),
            "observation": self._hash(answers),
            "decision": decision,
        }
        if (looks.current_folder.__name__,) in answers:
            self._store.remember(_SUBFOLDER, self._key_in_this_folder, record)
        else:
            self._store.forget(_SUBFOLDER, self._key_in_this_folder)
            self._store.remember(_SUBFOLDER, self._key, record)

    def _hash(self, answers: Answers) -> str:
        """Return the hash of the whole observation."""
        parts = []
        for question, answer in answers.items():
            # A program's binary can be large, and its `repr` would be four times as large.
            is_content = isinstance(answer, bytes)
            parts.append((question, source_hash(answer) if is_content else answer))
        return cache_key(self._key, parts)


@cache
def release() -> str:
    """Return a value that changes with the code that decides.

    The version alone will not do, because code can change under one version. So the value also
    covers the stamps of some files. In an installed package that is one file, since installing
    writes them all anew. In a checkout it is every source, since those are edited one by one. A zip
    or a frozen program has no separate sources, so the archive or the executable stands for them.
    """
    package = Path(__file__).parents[2]
    is_a_checkout = stamp(package.parent.parent / "schemas" / "generate.py") is not None
    files = _sources_in(package) if is_a_checkout else [package / "__init__.py"]
    container = getattr(__spec__.loader, "archive", sys.executable or "")
    return cache_key(__version__, sys.version, list(map(stamp, [container, *files])))


def _sources_in(folder: Path | str) -> Iterator[str]:
    for entry in os.scandir(folder):
        if entry.name.endswith(".py"):
            yield entry.path
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources_in(entry.path)


def _as_tuples(data: Any) -> Any:
    """Undo what JSON does to a question."""
    return tuple(map(_as_tuples, data)) if isinstance(data, list) else data
