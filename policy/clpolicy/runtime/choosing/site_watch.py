"""Noticing that a site's file has changed while a job waits for a card, which may take days.

A *site's file* holds an administrator's rules, such as which cards no job may use. A job must start
under the rules of that moment, and not under those with which it joined the queue. So `loop.py`
asks a `SiteWatch` after each spell of waiting. Most jobs never wait, and never import this module.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...documents import looks
from ...documents.findings import InvalidPolicyError
from ...errors import warn
from ...language.model import Policy
from ..environment import Environment
from ..observing.observed_disk import ObservedDisk
from ..observing.observer import Answers, Observer, Question
from .observation import Request
from .situation import read_sites


class SiteWatch:
    """Reads the site's files again, but only if they have changed since the last reading.

    A reading leaves its *questions* in an `Observer`, such as whether a file exists and what it
    holds. Asking those again is much cheaper than reading the files as policies.

    ``at_the_start`` holds the answers from when the job started, and ``warned_of`` the warnings
    that the site's files gave then.
    """

    def __init__(
        self,
        request: Request,
        environment: Environment,
        at_the_start: Answers,
        warned_of: Sequence[str],
    ) -> None:
        self.error: InvalidPolicyError | None = None  # if the files are invalid at present
        self._request = request
        self._environment = environment
        self._at_the_start = at_the_start
        self._warned_of = warned_of
        self._observer: Observer | None = None  # of the last reading

    def changed_sites(self) -> Sequence[Policy] | None:
        """Return the site's files that are in force, or None if they are unchanged or invalid.

        The first call always reads them. If they are invalid, `error` says why. This warns of each
        file that is newly ignored, for example because its owner is not trusted.
        """
        if not self._has_changed():
            return None

        self.error = None
        self._observer = Observer(self._environment)
        for question, answer in self._at_the_start.items():
            if _is_asked_only_once(question):
                self._observer.note(question, answer)

        try:
            sites = read_sites(self._request, ObservedDisk(self._observer, self._environment.store))
        except InvalidPolicyError as error:
            self.error = error
            return None

        for warning in sites.warnings:
            if warning not in self._warned_of:
                warn(warning)
        self._warned_of = sites.warnings
        return sites.in_force

    def _has_changed(self) -> bool:
        if not self._observer:
            return True
        for question, answer in self._observer.answers.items():
            if not _is_asked_only_once(question) and self._observer.answer_now(question) != answer:
                return True
        return False


def _is_asked_only_once(question: Question) -> bool:
    """Return True for a question that must keep the answer which it had at the start."""
    # A question about files is a tuple: the name of a function of `looks.py`, and its arguments.
    topic = question[0]
    # A relative path must keep its meaning, even if the program has changed its folder.
    if topic == looks.current_folder.__name__:
        return True
    # A path that is not a plain file may be a pipe, which would be empty at a second reading.
    return topic == looks.content.__name__ and not looks.is_file(str(question[1]))
