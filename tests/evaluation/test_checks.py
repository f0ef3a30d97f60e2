"""Only those of a policy's checks are run whose failure could change the choice."""

import pytest

from clpolicy import load_policy
from clpolicy.evaluation.checks import can_gain_by_failing, deciding_checks
from clpolicy.language.selectors import parse_selector
from tests.helpers import policy_of

PASSES, FAILS = {"passes": "x", "type": "gpu"}, {"not": {"passes": "x"}, "type": "gpu"}


@pytest.mark.parametrize(
    ("role", "deny", "selector", "expected"),
    [
        (
            {"require": PASSES, "prefer": [{"match": PASSES}, {"most": "gflops"}]},
            [FAILS],
            PASSES,
            False,
        ),
        ({"require": FAILS}, [], {}, True),
        ({"rules": [{"match": {}}, {"match": FAILS}]}, [], {}, True),
        ({"prefer": [{"match": FAILS, "weight": 0.5}]}, [], {}, True),
        ({"prefer": [{"match": PASSES, "weight": -1}]}, [], {}, True),
        ({"prefer": [{"match": FAILS, "weight": -1}]}, [], {}, False),
        ({}, [{"type": "cpu"}, PASSES], {}, True),
        ({}, [], FAILS, True),
    ],
)
def test_whether_a_device_that_was_not_chosen_could_win_by_failing(role, deny, selector, expected):
    keys = {"checks": {"x": {"source": "k"}}, "deny": [{"match": match} for match in deny]}
    policy = load_policy(policy_of({"a": role}, **keys))
    assert can_gain_by_failing(policy, parse_selector(selector, "pin").conditions) == expected


@pytest.mark.parametrize(
    ("untried", "deciding", "expected"),
    [("abc", ["a", "c"], "ac"), ("abc", [], ""), ("abc", ["ac"], "c"), ("abc", ["ab"], "b"),
     ("abc", ["abc"], "c"), ("abcde", ["bc", "ad"], "d"), ("abcdef", ["bc", "ad"], "c")],
)  # fmt: skip
def test_checks_that_matter_only_together_are_run_one_by_one(untried, deciding, expected):
    """The choice changes once all the checks of one group in `deciding` have failed."""

    def would_change(failed):
        return any(set(group) <= set(failed) for group in deciding)

    assert "".join(deciding_checks(list(untried), would_change)) == expected
