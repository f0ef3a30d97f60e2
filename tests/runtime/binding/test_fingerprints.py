"""The names under which `tune` stores its results."""

import enum
import os
import sys
import threading
from dataclasses import dataclass
from functools import partial
from importlib import import_module

import numpy as np
import pytest

from clpolicy.runtime.binding.fingerprints import lasting_name
from tests.helpers import in_child, write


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
    kinds = [type("Same", (), {"tile": tile}) for tile in (8, 16)]
    return [
        *(1, 1.0, True, "1", b"1", None, [1], (1,), {1}, {2}, {1: 2}, np.int8(1), np.int32(1)),
        *(np.float32, np.float64, np.dtype("f4"), np.sin, np.cos, len, max, cycle, *kinds),
        *(np.pad([n], 1000) for n in (1, 2)),
        *(np.zeros(shape) for shape in ((2, 3), (3, 2))),
        *(lambda b: 1, lambda b: 2, lambda b, n=1: n, lambda b, n=2: n, closure(1), closure(2)),
        *(lambda b: np.sin(b), lambda b: np.cos(b), partial(closure, 1), partial(closure, 2)),
        *(Solver(1), Solver(2), Solver(1).run, Solver(2).run, Solver(1).check, [].append),
        *(enum.Enum("Mode", {"A": value}).A for value in (1, 2)),
    ]


def test_different_values_have_different_names_and_equal_ones_the_same():
    names = [repr(lasting_name(value)) for value in values()]
    assert len(set(names)) == len(names)
    assert names == [repr(lasting_name(value)) for value in values()]


def test_a_name_follows_the_globals_of_its_function_and_holds_in_another_process():
    code = """
        from clpolicy.runtime.binding.fingerprints import lasting_name
        def helper(): return WORDS
        WORDS = set(os.environ["WORDS"].split())
        print(json.dumps(lasting_name(lambda binding: helper())))
    """
    words = [("a b c", "1"), ("a b c", "2"), ("a b d", "1")]
    first, second, third = (in_child(code, WORDS=w, PYTHONHASHSEED=seed) for w, seed in words)
    assert first == second != third


@pytest.mark.parametrize("value", [threading.Lock(), (n for n in ()), closure(threading.Lock())])
def test_what_cannot_be_told_apart_has_no_name(value):
    with pytest.raises(LookupError):
        lasting_name(value)


@pytest.mark.parametrize(
    "work",
    ["lambda b: sim.step(b)", "lambda b: sim.SIZE", "sim.importing", "sim.cached",
     "lambda b: os.getenv('SIZE')", "lambda b: os.environ['SIZE']", "lambda b: sys.argv[1]"],
)  # fmt: skip
def test_a_name_follows_what_the_work_reads_through_a_module(folder, monkeypatch, work):
    text = """
        import functools
        SIZE = {}
        def step(binding): return SIZE
        def importing(binding): from sim import SIZE
        cached = functools.cache(lambda binding: SIZE)
    """
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = []
    for size in "112":
        write("sim.py", text.format(size))
        monkeypatch.setenv("SIZE", size)
        monkeypatch.setattr(sys, "argv", ["job", size])
        known = {"sim": import_module("sim"), "os": os, "sys": sys}
        names.append(lasting_name(eval(work, known)))
        del sys.modules["sim"]
    assert names[0] == names[1] != names[2]
