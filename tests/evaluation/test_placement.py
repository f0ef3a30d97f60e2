import pickle
import random

import pytest

from clpolicy import NoDeviceError, PolicyError, PolicyWarning, evaluate, load_policy
from clpolicy.evaluation import search
from clpolicy.evaluation.ranking import DevicesToRank, rank
from clpolicy.evaluation.space import SearchState, Space
from tests.helpers import cpu, gpu, machine_of, names, plan_of, policy_of

BIG, SMALL = gpu("big", 1000, fp64=True), gpu("small", 100)


def reasons(plan, role):
    return {other.facts.name: " | ".join(other.reasons) for other in plan[role].others}


def test_weights_are_doublings_and_unknown_values_are_worst():
    roles = """
        a: {prefer: [{most: gflops}, {match: {name: small}, weight: 3.2}]}
        b: {prefer: [{most: gflops}, {match: {name: small}, weight: 3.4}]}
        c: {prefer: [{least: compute_units}]}
    """
    plan = plan_of(roles, BIG, SMALL | {"compute_units": 7})
    assert names(plan) == {"a": ["big"], "b": ["small"], "c": ["small"]}
    assert [candidate.score for candidate in plan["c"].candidates] == [-3, -64]


def test_an_emulator_comes_last_unless_its_rule_asks_for_one():
    roles = """
        a: {rules: [{match: {type: gpu}}, {match: {}}]}
        b: {rules: [{match: {emulated: true}}, {match: {}}]}
        c: {rules: [{match: {type: gpu, not: {emulated: true, name: x}}}, {match: {}}]}
    """
    plan = plan_of(roles, gpu("Oclgrind Simulator"), cpu())
    assert names(plan) == {"a": ["cpu"], "b": ["Oclgrind Simulator"], "c": ["cpu"]}


def test_a_device_must_be_available_and_able_to_make_the_queues():
    devices = BIG | {"available": False, "out_of_order": True}, SMALL, cpu(out_of_order=True)
    plan = plan_of("a: {queues: {q: {out_of_order: true}}}", *devices)
    assert reasons(plan, "a") == {
        "big": "the driver says that it is not available",
        "small": "queues: out_of_order is unknown, needs true",
    }


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        ("{exclusive: true, require: {fp64: true}}", "taken by b, which is exclusive"),
        ("{apart_from: a, require: {fp64: true}}", "needed by b, which is apart_from a"),
        (
            "{same_device_as: a, require: {name: small}}",
            "does not suit b, which is same_device_as a",
        ),
    ],
)
def test_a_role_gives_way_and_the_constraint_is_named(second, reason):
    plan = plan_of(f"{{a: {{}}, b: {second}}}", BIG, SMALL)
    assert names(plan)["a"] == ["small"]
    assert reasons(plan, "a") == {"big": reason}


def test_where_not_all_fit_those_that_do_are_placed():
    plan = plan_of("{a: {exclusive: true}, b: {count: 2}, c: {}}", BIG, SMALL)
    assert (plan.ok, names(plan)) == (False, {"a": ["big"], "b": [], "c": ["small"]})
    error = pickle.loads(pickle.dumps(NoDeviceError(plan)))
    assert error.plan == plan
    assert str(error).startswith("There is no device for `b`")
    assert "count is 2" in str(error)


def test_a_count_above_the_supply_is_not_reported_as_no_device_at_all():
    error = str(NoDeviceError(plan_of("a: {count: 3}", BIG, SMALL)))
    assert error.startswith("There are too few devices for `a`")
    assert "count is 3, and the role can use only 2 devices" in error


@pytest.fixture
def few_steps(monkeypatch):
    """The measure of "at once": a hundredth of the limit."""
    monkeypatch.setattr(search, "MOST_STEPS", search.MOST_STEPS // 100)


def cards(count, equal=False):
    return [gpu(f"card {n}", 100 if equal else 100 + n, compute_units=n + 1) for n in range(count)]


@pytest.mark.usefixtures("few_steps")
@pytest.mark.parametrize("equal", [True, False])
@pytest.mark.parametrize("kind", ["exclusive", "apart"])
def test_seventeen_on_sixteen_is_refused_and_sixty_four_fit(equal, kind):
    def roles(count):
        tie = lambda n: {"apart_from": [f"r{m}" for m in range(n)]} if n else {}  # noqa: E731
        return {
            f"r{n}": {"exclusive": True} if kind == "exclusive" else tie(n) for n in range(count)
        }

    assert plan_of(roles(17), *cards(16, equal)).missing == ["r16"]
    assert len({found[0] for found in names(plan_of(roles(64), *cards(64, equal))).values()}) == 64


@pytest.mark.slow
def test_every_role_can_be_made_to_take_its_worst_device():
    roles = {f"r{n}": {"exclusive": True, "require": {"compute_units": f">{n}"}} for n in range(64)}
    assert names(plan_of(roles, *cards(64))) == {f"r{n}": [f"card {n}"] for n in range(64)}


def ring(size):
    """An odd ring needs three devices, though no two roles of it need more than two."""
    roles = {"r0": {}} | {f"r{n}": {"apart_from": [f"r{n - 1}"]} for n in range(1, size)}
    roles[f"r{size - 1}"]["apart_from"].append("r0")
    return roles


def test_interchangeable_devices_are_not_tried_in_every_order():
    roles = {f"x{n}": {"exclusive": True} for n in range(14)} | ring(5)
    assert plan_of(roles, *cards(16)).missing == ["r4"]


def test_past_the_limit_there_is_an_error_and_no_worse_answer(monkeypatch):
    monkeypatch.setattr(search, "MOST_STEPS", 20)
    with pytest.raises(PolicyError, match="limit of 20 steps"):
        plan_of(ring(9), *cards(2))


def test_spread_goes_round_the_peers_and_counts_hardware_once():
    views = [gpu(n, 10, platform=p, pci=f"{i}:00.0") for i, n in enumerate("abc") for p in "pq"]
    chosen = [plan_of("a: {spread: true}", *views, cpu(gflops=1), local_rank=r) for r in range(3)]
    assert sorted(names(plan)["a"][0] for plan in chosen) == ["a", "b", "c"]
    with pytest.warns(PolicyWarning, match="local rank 4 shares one with rank 1"):
        assert names(plan_of("a: {spread: true}", *views, local_rank=4)) == names(chosen[1])
    assert plan_of("a: {spread: true}", BIG, local_rank=4).ok  # one device, and no warning


def test_spread_leaves_out_what_the_constraints_forbid():
    roles = "{a: {exclusive: true}, b: {spread: true}}"
    chosen = [names(plan_of(roles, *cards(3), local_rank=rank))["b"] for rank in range(2)]
    assert chosen == [["card 1"], ["card 0"]]


def has_a_matching(wishes):
    """Whether each role can have a device of its own, by the textbook's augmenting paths."""
    owners = {}

    def assign(role, seen):
        for device in wishes[role]:
            if device not in seen:
                seen.add(device)
                if device not in owners or assign(owners[device], seen):
                    owners[device] = role
                    return True
        return False

    return all(assign(role, set()) for role in wishes)


def test_counting_hardware_alone_decides_whether_exclusive_roles_fit():
    """Counting is a matching, so it must hand devices on along a chain of roles."""
    rng, outcomes = random.Random(0), set()
    machine = machine_of(*(gpu("card", n + 1, id=f"d{n}") for n in range(7)))
    ids = [device.id for device in machine.devices]
    for _ in range(120):
        wishes = {f"r{n}": rng.sample(ids, rng.randint(2, 3)) for n in range(7)}
        roles = {name: {"exclusive": True, "require": {"id": own}} for name, own in wishes.items()}
        policy = load_policy(policy_of(roles))
        to_rank = DevicesToRank(machine.devices, {id: [] for id in ids}, frozenset(), {}, None)
        options = {name: rank(role, to_rank, None).options for name, role in policy.roles.items()}
        space = Space(list(policy.roles.values()), options)
        state = SearchState(space.start.open, [1] * len(roles))
        fits = search.Search(space)._has_enough_cards(state, list(range(len(roles))))
        assert fits == has_a_matching(wishes) == evaluate(policy, machine).ok, wishes
        outcomes.add(fits)
    assert outcomes == {True, False}


def test_falling_to_a_later_rule_never_lifts_an_emulator_over_a_real_device():
    rules = "[{match: {type: gpu}, apart_from: a}, {match: {emulated: true}}, {match: {}}]"
    roles = f"{{a: {{require: {{emulated: true}}}}, b: {{rules: {rules}}}}}"
    plan = plan_of(roles, gpu("llvmpipe", 9, hardware="x"), cpu(hardware="y"))
    assert names(plan) == {"a": ["llvmpipe"], "b": ["cpu"]}


def test_a_rule_against_emulators_does_not_ask_for_one():
    roles = "a: {rules: [match: {any: [{emulated: false}, {type: gpu}]}]}"
    assert names(plan_of(roles, gpu("llvmpipe", 99), cpu())) == {"a": ["cpu"]}


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ("{rules: [apart_from: solver]}", "big"),
        ("{same_device_as: middle}", "big"),
        ("{apart_from: middle}", "big"),
        ("{optional: true, apart_from: solver}", "small"),
    ],
)
def test_which_optional_roles_choose_before_a_required_one(last, expected):
    """`rival` would take the best card, unless a required role keeps apart from `solver`."""
    roles = f"""
        solver: {{optional: true}}
        rival: {{exclusive: true}}
        middle: {{optional: true, apart_from: solver}}
        last: {last}
    """
    cards = [gpu(name, 9 - n) for n, name in enumerate(["big", "small", "third", "fourth"])]
    assert names(plan_of(roles, *cards))["solver"] == [expected]


def test_a_pinned_optional_role_is_placed_as_if_it_were_required():
    roles = "{a: {exclusive: true}, b: {optional: true}}"
    plan = plan_of(roles, gpu("big", 9), gpu("small", 1), pins={"b": "big"})
    assert names(plan) == {"a": ["small"], "b": ["big"]}


def test_spread_counts_only_the_peers_that_leave_room_and_each_card_once():
    views = [gpu(name, 9, platform=name, hardware="card") for name in ("view", "second view")]
    devices = *views, gpu("needed", 5), gpu("free", 4), cpu(gflops=1)
    roles = "{a: {spread: true}, b: {apart_from: a, require: {name: needed}}}"
    assert names(plan_of(roles, *devices, local_rank=1))["a"] == ["free"]
    with pytest.warns(PolicyWarning, match="2 devices to spread over"):
        plan = plan_of(roles, *devices, local_rank=2)
    assert plan["a"].chosen[0].facts.id == min(d.id for d in plan.machine.devices[:2])


def test_the_local_rank_is_0_where_nothing_gives_it():
    assert names(plan_of("a: {spread: true}", gpu("first", 9), gpu("second", 1))) == {
        "a": ["first"]
    }


def test_of_two_drivers_of_one_name_the_newer_wins_unless_a_version_is_unknown():
    def winner(old_version):
        common = {"platform": "p", "hardware": "card"}
        old = gpu("old", 5, id="a", driver_version=old_version, **common)
        new = gpu("new", 5, id="b", driver_version="2.0", platform_index=1, **common)
        return names(plan_of("x:", old, new))["x"]

    assert (winner("1.0"), winner(None)) == (["new"], ["old"])


def test_an_out_of_order_queue_beside_an_ordinary_one_needs_support():
    roles = "a: {queues: {run: {}, loose: {out_of_order: true}}}"
    devices = gpu("in order", 9, out_of_order=False), gpu("loose", 1, out_of_order=True)
    assert names(plan_of(roles, *devices)) == {"a": ["loose"]}


@pytest.mark.parametrize("link", ["context: shared", "exclusive: true"])
def test_too_many_links_between_roles_are_refused(monkeypatch, link):
    monkeypatch.setattr("clpolicy.evaluation.space.MOST_LINKS", 3)
    devices = [gpu(name, platform="p") for name in "abcd"]
    assert plan_of("\n".join(f"{role}: {{{link}}}" for role in "xyz"), *devices).ok
    with pytest.raises(PolicyError, match="link 6 pairs of roles"):
        plan_of("\n".join(f"{role}: {{{link}}}" for role in "wxyz"), *devices)


def test_roles_that_share_a_context_share_a_platform():
    roles = "{x: {context: c}, y: {context: c, require: {name: slow}}}"
    devices = gpu("fast", 9, platform="p"), gpu("slow", 1, platform="q")
    assert names(plan_of(roles, *devices)) == {"x": ["slow"], "y": ["slow"]}


def test_roles_that_take_all_take_turns():
    roles = "{x: {count: all, exclusive: true}, y: {count: all}}"
    devices = [gpu(name, 9 - index) for index, name in enumerate("abcde")]
    assert names(plan_of(roles, *devices)) == {"x": list("ace"), "y": list("bd")}
