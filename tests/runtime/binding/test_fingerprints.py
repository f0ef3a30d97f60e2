"""The names under which `tune` stores its results."""

import enum
import threading
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import numpy as np
import pytest

from clpolicy.runtime.binding.fingerprints import lasting_name
from tests.helpers import in_child


@dataclass
class Solver:
    size: int

    def run(self, binding): ...

    def check(self, binding):
        return 1


def closure(value):
    return lambda binding: value


def values():
    cycle = Solver(0)
    cycle.size = cycle
    return [
        *(1, 1.0, True, "1", b"1", None, [1], (1,), {1}, {2}, {1: 2}, np.int8(1), np.int32(1)),
        *(np.float32, np.float64, np.dtype("f4"), np.sin, np.cos, len, max, cycle, Solver),
        *(np.pad([n], 1000) for n in (1, 2)),
        *(np.zeros(shape) for shape in ((2, 3), (3, 2))),
        *(closure, values, partial(closure, 1), partial(closure, 2)),
        *(Solver(1), Solver(2), Solver(1).run, Solver(2).run, Solver(1).check, [].append),
        *(enum.Enum("Mode", {"A": value}).A for value in (1, 2)),
    ]


def test_different_values_have_different_names_and_equal_ones_the_same():
    names = [repr(lasting_name(value)) for value in values()]
    assert len(set(names)) == len(names)
    assert names == [repr(lasting_name(value)) for value in values()]


def test_a_name_holds_in_another_process():
    code = """
        from clpolicy.runtime.binding.fingerprints import lasting_name
        print(json.dumps(lasting_name(set(os.environ["WORDS"].split()))))
    """
    words = [("a b c", "1"), ("a b c", "2"), ("a b d", "1")]
    first, second, third = (in_child(code, WORDS=w, PYTHONHASHSEED=seed) for w, seed in words)
    assert first == second != third


@pytest.mark.parametrize(
    ("value", "name"),
    [
        ({"a", "b"}, "004d249600c71c4b62a798b0bc42852274e04295db4ecc27108e8a5b1c69b90e"),
        (timedelta(1), "6289a302af172a1cecab456a3eb0e6f0a0a2f3328b9459c727ea8b6fde6e5241"),
    ],
)
def test_the_names_under_which_earlier_releases_stored_tunings_stay(value, name):
    assert lasting_name(value) == name


@pytest.mark.parametrize(
    "value",
    [threading.Lock(), (n for n in ()), closure(1), lambda: 1, type("Solver", (), {"size": 8})],
    ids=["lock", "generator", "closure", "lambda", "namesake"],
)
def test_what_cannot_be_told_apart_has_no_name(value):
    with pytest.raises(LookupError):
        lasting_name(value)
