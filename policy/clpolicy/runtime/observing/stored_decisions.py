"""Keeping a decision on disk, so that the next start need not load the code that makes it.

Two decisions are kept in this way: which drivers to load, and which devices the roles get.

An *observation* is the whole input of the pure function that decides. It has two parts:

* The *given* part is known before anything is read. The caller's arguments are an example.
* The rest are the answers to the *questions* that the function asked on its way, such as what a
  file holds. An `Observer` asks them of the world.

A record is found by the given part. It holds the questions, a hash of the whole observation, and
the decision. A later start asks those questions again, and takes the decision only if its own
observation has the same hash.

So nothing is ever invalidated. If the answers are the same, the function would ask the same
questions and come to the same decision. If any answer differs, the record is not used.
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
_CURRENT_FOLDER_QUESTION = (looks.current_folder.__name__,)


class StoredDecision:
    """The place in the cache for one given part of an observation, with its record if it has one.

    ``given`` is hashed by its `repr`, so that must show all that the values hold.
    """

    def __init__(self, store: Store, given: object) -> None:
        self._store = store
        self._key = cache_key(release(), given)
        # Two projects may each have a `policy.yaml`, and must not displace each other's record. So
        # a decision that depends on the current folder has a key for that folder. Any other
        # decision has the plain key, so that it is found from every folder.
        self._key_in_this_folder = cache_key(self._key, looks.current_folder())

        record = store.recall(_SUBFOLDER, self._key_in_this_folder)
        self._record = record or store.recall(_SUBFOLDER, self._key)

    @property
    def questions(self) -> list[Question]:
        """The questions on which the stored decision rests. With no record, there are none."""
        if not self._record:
            return []
        return list(map(_as_tuples, self._record["questions"]))

    def recall(self, observer: Observer) -> Any:
        """Return the decision as JSON gives it back, or None if none fits the present answers.

        If a decision is returned, the answers that it rests on join the observer's `answers`.
        Otherwise they do not, because a new decision may not need them.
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
        if _CURRENT_FOLDER_QUESTION in answers:
            self._store.remember(_SUBFOLDER, self._key_in_this_folder, record)
        else:
            # An old record for this folder would be found first, and hide the new record.
            self._store.forget(_SUBFOLDER, self._key_in_this_folder)
            self._store.remember(_SUBFOLDER, self._key, record)

    def _hash(self, answers: Answers) -> str:
        """Return the hash of the whole observation."""
        parts = []
        for question, answer in answers.items():
            if isinstance(answer, bytes):
                # A program's binary can be large, and its `repr` would be four times as large.
                answer = source_hash(answer)
            parts.append((question, answer))
        return cache_key(self._key, parts)


@cache
def release() -> str:
    """Return a value that changes with the code that decides.

    The version alone will not do, because code can change under one version. So the value also
    covers the sizes and times of some files:

    * In an installed package one file is enough, since installing writes all files anew.
    * In a checkout every source counts, since sources are edited one by one.
    * A zip or a frozen program has no separate sources, so the archive or the executable stands
      for them.
    """
    package = Path(__file__).parents[2]
    # `stamp` gives a file's size and times, or None if it is absent. No wheel has this script.
    is_a_checkout = stamp(package.parent.parent / "schemas" / "generate.py") is not None
    files = _sources_in(package) if is_a_checkout else [package / "__init__.py"]
    archive_or_executable = getattr(__spec__.loader, "archive", sys.executable or "")

    stamps = list(map(stamp, [archive_or_executable, *files]))
    return cache_key(__version__, sys.version, stamps)


def _sources_in(folder: Path | str) -> Iterator[str]:
    for entry in os.scandir(folder):
        if entry.name.endswith(".py"):
            yield entry.path
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources_in(entry.path)


def _as_tuples(data: Any) -> Any:
    """Turn JSON's lists back into tuples, so that a question can be a key of a dict again."""
    if isinstance(data, list):
        return tuple(map(_as_tuples, data))
    return data
