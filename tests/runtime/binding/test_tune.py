"""The work here sleeps for as long as each device and setting is supposed to take."""

import os
import pty
import sys
import threading
import time

import numpy as np
import pyopencl as cl
import pytest

from clpolicy import PolicyError, bind_roles, evaluate, load_machine
from tests.helpers import in_child, policy_of, slow, write

SOURCE = "#if TILE > 16\n#error too large\n#endif\nkernel void k(global int *a) { *a = TILE; }"
TILES = {"tile": [4, 8, 32]}


@pytest.fixture
def bind(folder, request, monkeypatch):
    monkeypatch.setattr("clpolicy.runtime.binding.tuner._SECONDS_A_TIMING", 0.004)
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


@pytest.mark.parametrize(
    "error", [slow(AssertionError), cl.MemoryError, KeyboardInterrupt, slow(KeyError)]
)
def test_an_error_drops_a_try_or_comes_out_and_leaves_nothing(bind, error):
    roles, calls = bind(), []
    before = roles["a"]

    def work(binding):
        calls.append(binding)
        raise error(str(len(calls)))

    with pytest.raises(error, match="1"):
        roles.tune("a", work)
    assert (roles["a"], len(calls)) == (
        before,
        3 if error in (AssertionError, cl.MemoryError) else 1,
    )
    roles.tune("a", again := Work())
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
        roles.tune("a", lambda binding: names.add(binding.facts.name))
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
