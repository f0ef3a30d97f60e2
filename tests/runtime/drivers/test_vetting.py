"""Vetting's decisions, as a table. There is no driver and no process."""

import pytest

from clpolicy.runtime.drivers.records import Host, Installation
from clpolicy.runtime.drivers.tasks import TaskResult
from clpolicy.runtime.drivers.vetting import FirstSurvey, Surveyed, Vetted, vet
from clpolicy.runtime.observing.observer import CRASHES, VERDICT, Answers
from clpolicy.runtime.opencl.faults import Fault, FaultKind, Stage
from clpolicy.runtime.opencl.loader import Driver, LoaderSettings

INSTALLATION = Installation(
    installed=[Driver("a.icd", "a"), Driver("b.icd", "b")],
    embedded=[],
    layers=[],
    layer_stamps=[],
    loader="loader",
    is_steerable=True,
    is_named_by_the_user=True,
    may_make_contexts=True,
    setting="",
    host=Host(),
)
OK, CRASH = TaskResult(), TaskResult((Fault(FaultKind.CRASH, Stage.LOADING),))


class World(Answers):
    """Gives one answer to all questions of a topic."""

    def __init__(self, verdict=None, crashes=()):
        self.by_topic = {VERDICT: verdict and verdict.as_data(), CRASHES: crashes}

    def __missing__(self, question):
        return self.by_topic.get(question[0])

    def require(self, questions):
        pass


def after(results, **fields):
    """Each key names the drivers of a survey, one letter each. `*` leaves them to the loader."""
    settings = {name: LoaderSettings(None if name == "*" else tuple(name)) for name in results}
    return Surveyed({settings[name]: result for name, result in results.items()}, **fields)


CASES = {
    "a first start surveys all at once": (World(), after({}), "first"),
    "a healthy machine needs no more": (World(), after({"*": OK}), "load ab"),
    "a good verdict needs no survey": (World(OK), after({}), "load ab"),
    "unless a process has died since": (World(OK, ["marker"]), after({}), "first"),
    "or the doctor asks": (World(OK), after({}, is_for_the_doctor=True), "first"),
    "after a crash each is tried alone": (World(), after({"*": CRASH}), "survey a b"),
    "and so after a silence": (World(), after({}, is_first_silent=True), "survey a b"),
    "a slow first survey is waited for": (
        World(), after({"a": OK, "b": OK}, is_first_silent=True), "survey *",
    ),
    "but not if one driver is to blame": (
        World(), after({"a": OK, "b": CRASH, "": OK}, is_first_silent=True), "load a",
    ),
    "the loader must be seen to obey": (World(), after({"a": OK, "b": CRASH}), "survey "),
    "of two that clash the first is kept": (
        World(), after({"*": CRASH, "a": OK, "b": OK, "": OK, "ab": CRASH}), "load a",
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_the_next_step(case):
    world, surveyed, expected = CASES[case]
    step = vet(INSTALLATION, surveyed, world)
    if isinstance(step, Vetted):
        found = "load " + "".join(driver.library for driver in step.working.drivers)
    elif isinstance(step, FirstSurvey):
        found = "first"
    else:
        wanted = (survey.settings.libraries for survey in step.surveys)
        found = "survey " + " ".join("*" if each is None else "".join(each) for each in wanted)
    assert found == expected
