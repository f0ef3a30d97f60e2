"""The work here sleeps for as long as each device and setting is supposed to take."""

import os
import pty
import sys
import threading
import time
from itertools import groupby

import numpy as np
import pyopencl as cl
import pytest

from clpolicy import PolicyError, bind_roles, evaluate, load_machine
from tests.helpers import in_child, policy_of, write

SOURCE = "#if TILE > 16\n#error too large\n#endif\nkernel void k(global int *a) { *a = TILE; }"
TILES = {"tile": [4, 8, 32]}


@pytest.fixture
def bind(folder, request, monkeypatch):
    monkeypatch.setattr("clpolicy.runtime.binding.tuner._SECONDS_PER_TRY", 0.004)
    write("k.cl", SOURCE)
    programs = {"p": [{"file": "k.cl", "options": "-D TILE={tile}"}]}
    role = {"programs": "p", "settings": {"tile": 4, "test": request.node.name}}
    policy = policy_of({"a": role, "b": {"count": "all"}}, programs=programs)
    return lambda **options: bind_roles(policy, **options)


class Work:
    """It is fastest on the last device, with tiles of 8."""

    def __init__(self):
        self.calls = set()

    def __call__(self, binding):
        self.calls.add(pair := (binding.indices[1], binding.settings["tile"]))
        time.sleep(0.001 if pair == (2, 8) else 0.015)


def test_the_winner_is_bound_shown_and_stored(bind):
    roles, work = bind(), Work()
    best = roles.tune("a", work, key="x", settings=TILES)
    assert (best is roles["a"], best.indices, best.rule) == (True, (0, 2), "rule-1")
    assert work.calls == {(device, tile) for device in range(3) for tile in (4, 8)}
    cell = best.take(np.zeros(1, np.int32))
    best.kernel("k")(best.queue, (1,), None, cell.data)
    assert (cell.get().item(), best.settings["tile"]) == (8, 8)
    assert roles.explain().count("tune timed a on") == 6
    replayed = evaluate(roles.plan.policy, load_machine(write("report.json", roles.report())))
    assert replayed["a"].chosen[0].facts.id == best.facts.id
    roles.fail("b", device=best.facts.id)
    assert roles["a"] is best

    def measures(roles, **options):
        work = Work()
        assert roles.tune("a", work, **{"key": "x", "settings": TILES} | options).indices == (0, 2)
        return bool(work.calls)

    assert [measures(bind()), measures(roles), measures(roles, key="y")] == [False, False, True]
    assert measures(roles, again=True)
    write("k.cl", SOURCE + "\n// edited")
    assert measures(bind())
    assert roles.switch("a", None).settings["tile"] == 4


def test_a_pin_narrows_the_candidates(bind):
    work = Work()
    assert bind(pins={"a": "0:1"}).tune("a", work).indices == (0, 1)
    assert work.calls == {(1, 4)}


def test_an_emulator_is_not_tried_beside_a_real_device():
    last = bind_roles("all-gpus")["compute"].members[2].facts.id
    corrections = [{"match": {"id": last}, "set": {"emulated": True}}]
    roles = bind_roles(policy_of("a: {settings: {tile: 8}}", corrections=corrections))
    roles.tune("a", work := Work())
    assert work.calls == {(0, 8), (1, 8)}


@pytest.mark.parametrize("error", [AssertionError, cl.MemoryError, KeyboardInterrupt, KeyError])
@pytest.mark.slow
def test_an_error_drops_a_try_or_comes_out_and_leaves_nothing(bind, error):
    roles, calls = bind(), []
    before = roles["a"]

    def work(binding):
        calls.append(binding)
        raise error(str(len(calls)))

    with pytest.raises(error, match="1"):
        roles.tune("a", work, key="x")
    assert (roles["a"], len(calls)) == (
        before,
        3 if error in (AssertionError, cl.MemoryError) else 1,
    )
    roles.tune("a", again := Work(), key="x")
    assert again.calls


@pytest.mark.parametrize(
    ("role", "settings", "message"),
    [
        ("b", {}, "one device"),
        ("a", {"tile": 8}, "list of values"),
        ("a", {"n": range(9999)}, "limit"),
    ],
)
def test_what_cannot_be_tuned(bind, role, settings, message):
    with pytest.raises(PolicyError, match=message):
        bind().tune(role, Work(), settings=settings)


@pytest.mark.slow
def test_progress_shows_on_a_terminal_only(bind, monkeypatch, capsys):
    bind().tune("a", Work())
    assert capsys.readouterr().err == ""
    screen, terminal = pty.openpty()
    with os.fdopen(terminal, "w") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        bind().tune("a", Work(), again=True)
        assert b"2/3 tuning a" in os.read(screen, 4096)
    os.close(screen)


@pytest.mark.health
@pytest.mark.slow
def test_times_taken_without_a_busy_device_do_not_stand_for_it(host):
    code = """
        roles, names = clpolicy.bind_roles({"version": 1, "roles": {"a": None}}), set()
        roles.tune("a", lambda binding: names.add(binding.facts.name), key="names")
        print(json.dumps(len(names)))
    """
    faults = ["1 context busy", "", ""]
    assert [in_child(code, **host.environ, TEST_FAULT=fault) for fault in faults] == [2, 3, 0]


def test_the_explanation_says_what_was_dropped(bind):
    roles = bind()
    roles.tune("a", Work(), settings={"tile": [8, 32]})
    assert f"tune dropped a on {roles['a'].facts.id} with tile=32: " in roles.explain()


def test_arguments_of_the_wrong_shape_are_named(bind):
    with pytest.raises(PolicyError, match="`settings` maps"):
        bind().tune("a", Work(), settings=[8, 16])
    with pytest.raises(PolicyError, match="`require` maps"):
        bind(require="fp64: true")


def sleeping_unless(device):
    return lambda binding: time.sleep(0.001 if binding.indices[1] == device else 0.02)


def test_two_works_with_no_key_get_their_own_winners(bind):
    roles = bind()
    assert [roles.tune("a", sleeping_unless(n)).indices[1] for n in (1, 2, 1)] == [1, 2, 1]


@pytest.mark.parametrize(("key", "is_stored"), [("", False), (None, False), (0, True)])
@pytest.mark.slow
def test_only_a_key_stores_the_result(bind, key, is_stored):
    roles, work = bind(pins={"a": "0:0"}), Work()
    roles.tune("a", work, key=key)
    work.calls.clear()
    roles.tune("a", work, key=key)
    assert (not work.calls) == is_stored


def with_a_quirk(match, settings, **keys):
    role = {"settings": {"atomics": True}, "quirks": [{"match": match, "settings": settings}]}
    return bind_roles(policy_of({"a": role}, **keys), devices="0:0,0:1")


class Recorder(list):
    """A work that is fastest with atomics, and on the second device whatever the settings."""

    def __call__(self, binding):
        device, settings = binding.indices[1], binding.settings
        self.append((device, settings["atomics"], settings["tile"]))
        time.sleep(0.002 + 0.02 * (device == 0) + 0.01 * (not settings["atomics"]))


@pytest.mark.slow
def test_a_setting_that_a_quirk_fixes_is_not_varied_on_that_device(bind, monkeypatch):
    monkeypatch.setattr("clpolicy.runtime.binding.tuner._FINAL_ROUNDS", 0)
    second = bind(pins={"a": "0:1"})["a"].facts.id
    settings = {"atomics": [True, False], "tile": [4, 8]}
    for is_stored in (False, True):
        roles, work = with_a_quirk({"id": second}, {"atomics": False}), Recorder()
        best = roles.tune("a", work, key="quirk", settings=settings)
        assert (best.facts.id, best.settings["atomics"]) == (second, False)
        tries = [
            (0, True, 4),
            (0, True, 8),
            (0, False, 4),
            (0, False, 8),
            (1, False, 4),
            (1, False, 8),
        ]
        assert [each for each, _ in groupby(work)] == ([] if is_stored else tries)
        assert roles.explain().count(f"tune timed a on {second} with tile=") == 2


def test_times_from_before_a_quirk_do_not_stand_for_those_after_it(bind):
    settings = {"atomics": [False, True], "tile": [4]}
    with_a_quirk({}, {}).tune("a", Recorder(), key="before", settings=settings)
    work = Recorder()
    with_a_quirk({}, {"atomics": True}).tune("a", work, key="before", settings=settings)
    assert set(work) == {(0, True, 4), (1, True, 4)}


@pytest.mark.slow
def test_a_quirk_holds_though_its_check_runs_only_during_the_tuning(bind):
    checks = {"adds": {"source": "kernel void k(global int *ok) { *ok = 2; }"}}
    roles = with_a_quirk({"not": {"passes": "adds"}}, {"atomics": False}, checks=checks)
    work = Recorder()
    roles.tune("a", work, settings={"atomics": [True, False], "tile": [4]})
    assert set(work) == {(0, False, 4), (1, False, 4)}


class Terse:
    def __init__(self, seconds):
        self.seconds = seconds

    def __repr__(self):
        return "<tile>"


def test_values_that_look_alike_are_timed_and_stored_apart(bind):
    roles = bind(pins={"a": "0:0"})
    for order in ((0.02, 0.001), (0.001, 0.02)):
        best = roles.tune(
            "a",
            lambda binding: time.sleep(binding.settings["x"].seconds),
            key="x",
            settings={"x": list(map(Terse, order))},
        )
        assert best.settings["x"].seconds == 0.001


def test_what_has_no_lasting_name_is_measured_each_time(bind):
    roles, work = bind(pins={"a": "0:0"}), Work()
    for _ in range(2):
        work.calls.clear()
        roles.tune("a", work, key="x", settings={"lock": [threading.Lock()]})
        assert work.calls


def test_a_try_whose_launch_fails_is_dropped_though_its_event_is(bind, monkeypatch):
    def work(binding):
        cell = binding.take(np.zeros(1, np.int32))
        binding.kernel("k")(binding.queue, (1,), None, cell.data)

    roles = bind(pins={"a": "0:0"})
    monkeypatch.setenv("TEST_FAULT", "0 launch abort")
    with pytest.raises(cl.RuntimeError, match="error -5"):
        roles.tune("a", work)
