"""An error gives only advice that its reader can follow."""

import re
import sys
from dataclasses import replace

import pytest

from clpolicy import NoDeviceError, PolicyError, evaluate, load_policy
from clpolicy.delivery import STANDALONE
from clpolicy.evaluation.occupancy import Occupancy
from clpolicy.language.rewriting import as_a_job
from tests.evaluation.test_leasing import WAITS_FOR_A_GPU, evaluator_of
from tests.helpers import cpu, gpu, machine_of, plan_of, policy_of, unwrapped

HELP = "Get a card with doubles."
ROLE = f"a: {{require: {{fp64: true}}, help: {HELP}}}"
GOOD, POOR = gpu("good", fp64=True), gpu("poor", fp64=False)


@pytest.mark.parametrize(
    ("devices", "options", "is_shown"),
    [
        ([POOR], {}, True),
        ([GOOD, POOR], {"pins": {"a": "poor"}}, True),
        ([GOOD, POOR], {"devices": "poor"}, True),
        ([], {}, False),
        ([POOR], {"pins": {"a": "radeon"}}, False),
        ([GOOD], {"environ": {"CLPOLICY_ROLE_A": "radeon"}}, False),
        ([GOOD], {"devices": "radeon"}, False),
        ([GOOD], {"require": {"a": "vendor: amd"}}, False),
        ([GOOD, POOR], {"pins": {"a": "good"}, "devices": "poor"}, False),
        ([GOOD | {"available": False}, POOR], {}, False),
    ],
)
def test_help_is_shown_only_where_the_roles_own_conditions_are_the_cause(
    devices, options, is_shown
):
    plan = plan_of(ROLE, *devices, **options)
    assert not plan.ok
    assert (HELP in str(NoDeviceError(plan)), HELP in plan.explain()) == (is_shown, is_shown)


@pytest.mark.parametrize(
    ("roles", "denied", "is_shown"),
    [
        ("a: {count: 3, help: %s}", "none", True),
        ("a: {count: 2, help: %s}", "poor", False),
        ("{b: {count: 2}, a: {apart_from: b, help: %s}}", "none", True),
        ("{b: {}, a: {apart_from: b, help: %s}}", "poor", False),
        ("{b: {require: {type: cpu}}, a: {same_device_as: b, help: %s}}", "none", False),
    ],
)
def test_a_count_or_a_constraint_is_the_roles_own_and_a_denial_is_not(roles, denied, is_shown):
    policy = policy_of(roles % HELP, deny=[{"match": {"name": denied}}])
    plan = evaluate(policy, machine_of(GOOD, POOR))
    assert ("a" in plan.missing, HELP in str(NoDeviceError(plan))) == (True, is_shown)


@pytest.mark.parametrize(
    ("options", "quoted"),
    [
        ({"pins": {"a": "it's"}}, "`it's`"),
        ({"pins": {"a": "gpu:7"}}, "`gpu:7`"),
        ({"pins": {"a": "!gpu0"}}, "`!gpu0`"),
        ({"pins": {"a": ["radeon", "arc"]}}, "`radeon, arc`"),
        ({"pins": {"a": {"vendor": "amd"}}}, "`{vendor: amd}`"),
        ({"devices": "radeon", "prefer": {"a": "arc"}, "only": ["a"]}, "`radeon`"),
        ({"require": {"a": "vendor: amdd"}}, "`vendor: amdd`"),
    ],
)
def test_a_selector_is_quoted_as_it_was_typed(options, quoted):
    with pytest.raises(PolicyError) as raised:
        raise NoDeviceError(plan_of("{a: {}, b: {}}", GOOD, **options))
    text = unwrapped(str(raised.value))
    assert (quoted in text, re.findall(r"\w+=", text)) == (True, [])


def test_a_selector_that_holds_itself_is_refused_quickly():
    selector = {"any": []}
    selector["any"] += [selector] * 100
    with pytest.raises(PolicyError):
        plan_of("a: {}", GOOD, pins={"a": selector})


@pytest.mark.parametrize(
    ("frozen", "expected"),
    [
        (False, ["pip", "`clpolicy doctor`"]),
        (STANDALONE, ["`/opt/program doctor`"]),
        (True, []),
    ],
)
def test_advice_names_only_the_tools_that_its_reader_has(monkeypatch, frozen, expected):
    monkeypatch.setattr(sys, "frozen", frozen, raising=False)
    monkeypatch.setattr(sys, "executable", "/opt/program")
    text = str(NoDeviceError(plan_of("a: {}")))
    assert re.findall("pip|`.* doctor`", text) == expected
    assert ("extra" in text) == (not frozen)
    of_a_cpu = str(NoDeviceError(plan_of("a: {require: {type: cpu}}", GOOD, cpu(available=False))))
    assert ("Install one" in of_a_cpu, "pip" in of_a_cpu) == (True, not frozen)


@pytest.mark.parametrize(
    ("role", "arguments"),
    [
        ("{count: 9}", {}),
        (f"{{count: 9, {WAITS_FOR_A_GPU}}}", {}),
        ("{}", {"device_option": ("unheard-of", "radeon")}),
    ],
)
def test_the_only_role_of_a_job_is_not_named(role, arguments):
    policy = as_a_job(load_policy(policy_of(f"unheard-of: {role}")), "unheard-of")
    text = str(NoDeviceError(evaluator_of(None, policy=policy, **arguments).run().plan))
    assert ("this job" in text.splitlines()[0], "unheard-of" in text) == (True, False)


@pytest.mark.parametrize(
    "why_no_wait", [None, "The wait timed out: a (a) and b (b) are leased by process 7."]
)
def test_the_error_says_once_who_has_each_device(why_no_wait):
    leased = {"a": "leased by process 7", "b": "leased by process 7", "c": "leased by process 8"}
    plan = evaluator_of(f"x: {{{WAITS_FOR_A_GPU}}}").run(occupancy=Occupancy(leased)).plan
    text = str(NoDeviceError(replace(plan, why_no_wait=why_no_wait)))
    assert (text.count("process 7"), text.count("process 8")) == (1 if why_no_wait else 2, 1)
    assert "as good as" in text  # The CPU's reason is still there.


def test_a_count_that_is_too_high_says_why_two_drivers_do_not_make_two_devices():
    views = [gpu("card", platform=name, hardware="card") for name in "pq"]
    assert "counts once" in plan_of("a: {count: 2}", *views).explain()
    assert "counts once" not in plan_of("a: {count: 2}", views[0]).explain()
