"""Damaged input gives a result or a `PolicyError`, whatever the damage."""

import contextlib
import os
import random
import re
import warnings

import pytest

from clpolicy import PolicyError, evaluate, load_machine, load_policy
from clpolicy.machines.machine import machine_data
from clpolicy.text import to_json
from clpolicy.verification.cases import load_test_file
from clpolicy.verification.lint import lint_file
from clpolicy.verification.testing import run_case
from tests.helpers import ROOT, slow

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "150"))
FORMATS = ROOT / "tests/formats/v1"
DUMPS = sorted((ROOT / "tests/machines/dumps").iterdir())
PIECES = [
    *(
        "[]",
        "{}",
        "null",
        "''",
        "-1",
        "0",
        "1.5",
        ".nan",
        ".inf",
        "1e999",
        "9" * 400,
        "true",
        "all",
    ),
    *(
        "[[1]]",
        "{a: b}",
        "[null]",
        "[{}]",
        '">=1"',
        '"\\0"',
        '"\\e[2J"',
        "*a",
        "&a",
        "!x",
        "²",
        "İ",
    ),
    *("\t", "\n", ":", "-", "<<", "'", '"', "#", "\x85", "\ufeff", "1:2.3", "0x", "gpu", "compute"),
]


def damaged(text, rng):
    for _ in range(rng.choice([1, 1, 2, 5])):
        start, end = rng.choice([m.span() for m in re.finditer(VALUES, text)] or [(0, 0)])
        lines = text.split("\n")
        line = rng.randrange(len(lines))
        text = rng.choices(
            [
                text[:start] + rng.choice(PIECES) + text[end:],
                text[:start] + rng.choice(PIECES) + text[start:],
                "\n".join(lines[:line] + lines[line + 1 :]),
                "\n".join([*lines[:line], rng.choice(lines), *lines[line:]]),
                text[:start],
            ],
            weights=[10, 2, 2, 2, 1],
        )[0]
    return text


VALUES = r'\{[^{}\n]*\}|\[[^][\n]*\]|"[^"\n]*"|[\w.]+'


def as_policy(path):
    evaluate(load_policy(path), load_machine("hybrid-laptop")).explain()


def as_machine(path):
    machine = load_machine(path)
    evaluate(load_policy(FORMATS / "policy.yaml"), machine).explain()
    path.write_text(to_json(machine_data(machine)), encoding="utf-8")
    return machine


def as_tests(path):
    for case in load_test_file(path):
        run_case(case)


@pytest.mark.parametrize(
    ("sample", "use"),
    [
        (FORMATS / "policy.yaml", as_policy),
        (FORMATS / "machine.yaml", as_machine),
        (FORMATS / "machine.json", as_machine),
        (FORMATS / "inline-tests.yaml", as_tests),
        *((dump, as_machine) for dump in DUMPS),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
@pytest.mark.parametrize("rounds", [ROUNDS // 5, slow(ROUNDS)])
def test_no_damage_gives_a_traceback(tmp_path, sample, use, rounds):
    rng, path, outcomes = random.Random(sample.name), tmp_path / "file.yaml", set()
    warnings.simplefilter("ignore")
    for done in range(ROUNDS):
        if done >= rounds and len(outcomes) == 2:
            break
        path.write_text(damaged(sample.read_text("utf-8"), rng), encoding="utf-8")
        assert all(finding.line > 0 for finding in lint_file(path).findings)
        machine, outcome = None, "refused"
        with contextlib.suppress(PolicyError):
            machine, outcome = use(path), "read"
        if machine:  # what is read can be written, and read again
            assert load_machine(path).devices == machine.devices
        outcomes.add(outcome)
    assert outcomes == {"read", "refused"}
