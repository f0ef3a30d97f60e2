"""One start of a program's roles: what it has observed, and the decision that is stored for that.

A *start* is one call of `bind_roles` or of `Roles.reload`. `runtime/api.py` and `placing.py` make a
`Start` once they have listed the devices.

* A *decision* says, as plain data, which devices each role gets.
* The *observation* is everything that the decision may depend on: the caller's request, the listed
  devices, and the answers to *questions*. A question asks for an input that becomes known only on
  the way, such as the content of a file. The `Observer` asks the questions and keeps the answers.
* The *engine* is the code that reads policies and ranks devices.
* A *lease* reserves a card for one process, in a *table* that all processes on the host share.

A decision is stored with its questions and a hash of its observation. A *warm* start asks those
questions again, arrives at the same hash, and binds the stored decision. It never imports the
engine, unless the program later asks for more than bindings. Any other start has the engine choose,
in `placing.py`, and stores a decision for the next start.
"""

from __future__ import annotations

import json
from functools import cached_property
from typing import TYPE_CHECKING

from ...errors import PolicyError
from ..choosing.decision import Decision, are_identical, decision_from
from ..choosing.observation import Observation, Request, deadline_after, plain_copy
from ..drivers.records import Runtime, observe_machine
from ..observing.observer import OCCUPANCY, Observer
from ..observing.stored_decisions import StoredDecision

if TYPE_CHECKING:
    from ...documents.disk import Disk
    from ..observing.observer import Question
    from .resources import Resources


class Start:
    """One call of `bind_roles` or of `Roles.reload`, once the devices are listed.

    ``runtime`` holds the listed devices and the environment. ``timeout`` is the number of seconds
    that a bind may wait for leases, or None for no limit.
    """

    def __init__(
        self, request: Request, runtime: Runtime, observer: Observer, timeout: float | None
    ) -> None:
        self.runtime = runtime
        self.observer = observer
        self.timeout = timeout

        # The observation gets a copy, which the caller cannot change afterwards. There is no such
        # copy of a request that holds more than plain data, such as one of pyopencl's devices.
        plain_request = plain_copy(request)
        self._is_plain = plain_request is not None
        machine = observe_machine(runtime)
        self.observation = Observation(plain_request or request, machine, observer.answers)

    @cached_property
    def disk(self) -> Disk:
        """The files as this start has observed them, even if they have changed since."""
        from ..observing.observed_disk import ObservedDisk

        return ObservedDisk(self.observer, self.runtime.environment.store)

    @property
    def can_be_stored(self) -> bool:
        """Whether a hash of the observation stands for all that this start's choice depends on."""
        return self._is_plain and not self.observer.has_other_inputs

    @cached_property
    def _stored(self) -> StoredDecision:
        """The cache's entry for this request on these devices. It may be empty or out of date."""
        given = (self.observation.request, self.observation.machine)
        return StoredDecision(self.runtime.environment.store, given)

    def recall(self, resources: Resources) -> Decision | None:
        """Return the stored decision for this observation, with its leases reserved.

        Returns None if there is none, or if another process has just taken one of those leases.
        """
        if not self.can_be_stored:
            return None

        questions = self._stored.questions
        for question in questions:
            if question[0] == OCCUPANCY:
                return self._recall_and_reserve(questions, question, resources)
        return self._decision_if_current()

    def _recall_and_reserve(
        self, questions: list[Question], lease_question: Question, resources: Resources
    ) -> Decision | None:
        """Do what `recall` does, for a decision that depends on other processes' leases.

        ``lease_question`` is the one of ``questions`` that asks for those leases. Processes take
        turns at the table of leases. Asking and reserving within one turn keeps the other processes
        from choosing the same card in between.
        """
        from ...evaluation.occupancy import Reservation
        from ..leases.devices import shared_devices

        # Other processes wait during this one's turn, so ask all other questions before the turn.
        for question in questions:
            if question != lease_question:
                self.observer.peek(question)

        try:
            # After its topic, the question lists each device's id with the keys of its leases.
            lease_keys_by_id = dict(lease_question[1:])
            shared = shared_devices(lease_keys_by_id, self.runtime.environment)
            with shared.table.turn(deadline_after(self.timeout)):
                decision = self._decision_if_current()
                if not decision:
                    return None

                wanted = Reservation(decision.leased, decision.used)
                if not resources.lease_holder.reserve(shared, wanted):
                    return None
                return decision
        except PolicyError:
            # The table cannot be used. That need not be an error, since the policy may have been
            # edited to take no leases. If it still takes them, the engine raises the error again.
            return None

    def _decision_if_current(self) -> Decision | None:
        """Return the stored decision if each of its questions has the same answer, or else None."""
        data = self._stored.recall(self.observer)
        if not data:
            return None
        return decision_from(data)

    def remember(self, decision: Decision) -> None:
        """Store a decision for the next start. It must depend on nothing but the observation.

        The next start must get the very same decision. So nothing is stored if JSON cannot hold a
        setting, or would change one, as it turns the key of ``{1: "a"}`` into a text.
        """
        try:
            as_recalled = decision_from(json.loads(json.dumps(decision)))
        except TypeError:
            return

        if are_identical(as_recalled, decision):
            self._stored.remember(self.observation.answers, decision)
