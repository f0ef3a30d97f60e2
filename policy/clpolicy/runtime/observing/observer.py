"""Asking the world the questions on which a decision depends.

A *decision* says which devices a program gets. An *observation* is everything that a decision may
depend on. Some of it is always needed, such as the caller's arguments. What else is needed shows
only on the way: a policy names its programs' files, and a device's facts name its stored
measurements. Each such input is a *question*, which is a tuple of a *topic* and plain arguments.
For example, this question asks for the content of a file, up to a number of bytes:

    ("content", "policy.yaml", 2097153)

Deciding code reads `Answers`, which is only a dict. Where an answer is lacking, that code stops
with `NotObservedError`. The `Observer` then asks the question, and the code is run again. So the
answers are all that a decision can have depended on, and nobody keeps a list of inputs by hand.

A *warm start* asks the questions that an earlier start needed, through this same `Observer`. If the
answers are the same, it takes that start's stored decision. So this module imports neither the
policy language nor the tables of hardware, and each rare topic imports its code when it is asked.

Several topics concern *leases*, by which processes reserve cards. All processes on a host enter
their leases in one shared *table*.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from ...documents.looks import LOOKS
from ...errors import PolicyError
from ..environment import Environment, has_a_site_file
from ..opencl.process import has_context_on
from ..store import stamp
from ..system.gpus import gpu_places
from ..system.host import missing_link_tool
from ..system.icd import possible_files
from .crash_markers import stale_markers
from .verdicts import recall_verdict

if TYPE_CHECKING:
    from ...diagnosis.cards import Card
    from ...diagnosis.system import System
    from ...evaluation.occupancy import Occupancy

Question = tuple[Any, ...]
_Result = TypeVar("_Result")

# These are the topics. A topic's arguments are those of its function in `_ANSWERERS`, after the
# environment. A *look* is a function in `_LOOKS`, which examines a file. Its name is a topic too.
VERDICT = "verdict"  # How did a driver or a device do when a child process tried it?
RECORD = "record"  # What does the cache hold under a key?
CRASHES = "crashes"  # Has a process died or hung in a call to a driver?
LIBRARY = "library"  # Which files could a library's name stand for?
LINK_TOOL = "link tool"  # Which program is lacking that PoCL needs to link a kernel?
CARDS = "cards"  # Which GPUs does the system show?
GPU_STACK = "gpu stack"  # What stands between those GPUs and OpenCL?
ANY_SITE = "any site"  # Is there a *site's file*, which holds an administrator's rules?
ANY_LEASE = "any lease"  # Has another process reserved any hardware?
# The next three ask what other processes do with the devices. Each takes a pair for each device:
# its id, and the keys under which its hardware is leased.
LEASED = "leased"  # This is for a policy that only avoids leased devices.
JOBS = "jobs"  # This is for a `clpolicy run` that takes no lease.
OCCUPANCY = "occupancy"  # This is for a policy with `lease` or `spread: least-used`.
FILLED = "filled"  # On which cards have other processes filled the memory?


class NotObservedError(Exception):
    """Deciding cannot go on until these questions are answered."""

    def __init__(self, questions: Sequence[Question]) -> None:
        super().__init__(questions)
        self.questions = questions


class Answers(dict[Question, Any]):
    """What has been observed, by question. Reading a lacking answer raises `NotObservedError`.

    >>> answers = Answers({("exists", "policy.yaml"): True})
    >>> answers["exists", "policy.yaml"]
    True
    >>> try:
    ...     answers["exists", "site.yaml"]
    ... except NotObservedError as error:
    ...     error.questions
    [('exists', 'site.yaml')]
    """

    def __missing__(self, question: Question) -> Any:
        raise NotObservedError([question])

    def require(self, questions: Iterable[Question]) -> None:
        """Raise one `NotObservedError` for all of these questions that have no answer yet.

        Call this before reading many answers. Deciding is then run again once, and not for each.
        """
        lacking = [question for question in questions if question not in self]
        if lacking:
            raise NotObservedError(lacking)


class Observer:
    """Asks each question once, and collects in `answers` those that a decision has needed.

    There are three ways to ask. `answer_now` keeps nothing, `peek` keeps the answer for the next
    asker, and `ask` also makes it part of the observation.
    """

    def __init__(self, environment: Environment) -> None:
        self.answers = Answers()
        # This is set when a reader uses something that no question covers, such as a zip. The
        # answers are then not the whole input, and no decision may be stored for them.
        self.has_other_inputs = False
        self._environment = environment
        self._seen = Answers()  # This also holds the answers that no decision has needed.

    def answer_now(self, question: Question) -> Any:
        """Answer a question as the world is at this moment, and keep no record of the answer."""
        topic, *arguments = question
        if topic in _LOOKS:
            return _LOOKS[topic](*arguments)
        return _ANSWERERS[topic](self._environment, *arguments)

    def peek(self, question: Question) -> Any:
        """Answer a question that may turn out not to be needed.

        The answer is kept all the same, because a policy may be a pipe, which can be read once.
        """
        if question not in self._seen:
            self._seen[question] = self.answer_now(question)
        return self._seen[question]

    def ask(self, question: Question) -> Any:
        """Answer a question, and make it part of the observation."""
        self.answers[question] = self.peek(question)
        return self.answers[question]

    def complete(self, decide: Callable[[Answers], _Result]) -> _Result:
        """Return ``decide(answers)``, asking each question whose answer that function lacks.

        The function is run again from its start after each lack, so it must have no side effects.
        """
        while True:
            try:
                return decide(self.answers)
            except NotObservedError as error:
                for question in error.questions:
                    self.ask(question)

    def note(self, question: Question, answer: object) -> None:
        """Keep an answer that the caller has found, so that the question need not be asked."""
        self._seen[question] = answer

    def forget(self, topic: str) -> None:
        """Drop all answers on a topic, because the caller has changed what they would be."""
        for answers in (self.answers, self._seen):
            for question in list(answers):
                if question[0] == topic:
                    del answers[question]


def why_untrusted(path: str) -> str | None:
    """Say why a path may not be an administrator's, or return None if it can be trusted.

    This look stands apart from those in `documents/looks.py`, because it needs the system's calls.
    """
    from ..system import owners  # Most machines have no site's file.

    return owners.why_untrusted(path)


def _record(environment: Environment, subfolder: str, key: str) -> object:
    return environment.store.recall(subfolder, key)


def _crashes(environment: Environment, key: str) -> list[str]:
    return stale_markers(environment.store, key)


def _library(environment: Environment, name: str) -> list[object]:
    """Return a value that changes with any of the files that a library's name could stand for."""
    return [stamp(file) for file in possible_files(name, environment.real)]


def _link_tool(_environment: Environment) -> str | None:
    return missing_link_tool()


def _cards(_environment: Environment) -> tuple[Card, ...]:
    """Return the GPUs that the system shows. With no sign of any, the reader is not imported."""
    if not gpu_places():
        return ()
    from ..system.cards import read_cards

    return read_cards()


def _gpu_stack(environment: Environment, *added: str) -> System:
    """Read the GPU stack. ``added`` names the unregistered drivers that clpolicy has tried."""
    from .gpu_stack import read_gpu_stack

    return read_gpu_stack(environment, added)


def _any_lease(environment: Environment) -> bool:
    from ..leases.table import is_in_use

    return is_in_use(environment.lease_folder)


def _leased(environment: Environment, *keys: tuple[str, Sequence[str]]) -> Occupancy:
    """Look at the leases for a policy that takes none, and only avoids the leased devices.

    The answer holds the leased devices alone. It is empty if the table cannot be used.
    """
    from ...evaluation.occupancy import Occupancy
    from ..leases.devices import leased_by_others

    return Occupancy(leased_by_others(dict(keys), environment))


def _jobs(environment: Environment, *keys: tuple[str, Sequence[str]]) -> Occupancy:
    """Look at the leases and the other jobs for a `clpolicy run` that takes no lease.

    Such a job can do without the table, so the answer is empty if the table cannot be used.
    """
    from ...evaluation.occupancy import UNOCCUPIED
    from ..leases.devices import shared_devices

    try:
        return shared_devices(dict(keys), environment, only_to_look=True).occupancy()
    except PolicyError:
        return UNOCCUPIED


def _occupancy(environment: Environment, *keys: tuple[str, Sequence[str]]) -> Occupancy:
    """Look at the leases and the other jobs for a policy with `lease` or `spread: least-used`.

    Raises `PolicyError` if the table cannot be used, since such a policy depends on it.
    """
    from ..leases.devices import shared_devices

    return shared_devices(dict(keys), environment).occupancy()


def _filled(_environment: Environment, *devices: tuple[str, Sequence[str], Any]) -> dict[str, int]:
    """Return the total memory of each card that other processes have filled, by id.

    Each of ``devices`` is an id, the keys of that card under all of its drivers, and the fields of
    a `CardAddress`. A card on which this process has a context never counts as filled.

    The answer leaves out the free memory, which changes all the time. So a decision that rests on
    the answer can be stored.
    """
    from ...evaluation.occupancy import is_filled
    from ..system.usage import CardAddress, nvml_loaded, read_usage

    cards = {}
    for id, keys, address in devices:
        if not any(map(has_context_on, keys)):
            cards[id] = CardAddress(*address)

    filled = {}
    with nvml_loaded(list(cards.values())):
        for id, card in cards.items():
            (usage,) = read_usage([card], with_busy=False, with_processes=True)
            # This process may have filled the card itself, through CUDA or plain pyopencl.
            is_ours = os.getpid() in usage.processes
            if is_filled(usage.total_memory, usage.free_memory) and not is_ours:
                filled[id] = usage.total_memory or 0
    return filled


_LOOKS = LOOKS | {why_untrusted.__name__: why_untrusted}
_ANSWERERS: dict[str, Callable[..., object]] = {
    VERDICT: recall_verdict,
    RECORD: _record,
    CRASHES: _crashes,
    LIBRARY: _library,
    LINK_TOOL: _link_tool,
    CARDS: _cards,
    GPU_STACK: _gpu_stack,
    ANY_SITE: has_a_site_file,
    ANY_LEASE: _any_lease,
    LEASED: _leased,
    JOBS: _jobs,
    OCCUPANCY: _occupancy,
    FILLED: _filled,
}
