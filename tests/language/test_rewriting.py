"""How a policy is adapted for `run`, for frameworks and for their workers."""

import pytest

from clpolicy import InvalidPolicyError, evaluate, load_policy
from clpolicy.language import rewriting
from clpolicy.language.model import Lease
from tests.helpers import gpu, machine_of, names, policy_of

TWO_CARDS = machine_of(gpu("fast", 20, hardware="f"), gpu("slow", 10, hardware="s"))


def loaded(roles):
    return load_policy(policy_of(roles))


def leases(role):
    return role.lease, [rule.lease for rule in role.rules]


@pytest.mark.parametrize(
    "role",
    [
        "apart_from: a",
        "rules: [{apart_from: a}]",
        "same_device_as: a",
        "count: 2",
        "count: all",
    ],
)
def test_a_role_alone_takes_the_one_best_device(role):
    policy = rewriting.role_alone(loaded(f"{{a: {{}}, b: {{{role}}}}}"), "b")
    assert names(evaluate(policy, TWO_CARDS)) == {"b": ["fast"]}


def test_a_role_alone_waits_where_it_would_skip():
    policy = loaded("a: {lease: skip, rules: [{lease: skip}, {lease: 'off'}, {}]}")
    role = rewriting.role_alone(policy, "a").roles["a"]
    assert leases(role) == (Lease.WAIT, [Lease.WAIT, Lease.OFF, None])


def test_only_the_named_roles_keep_their_leases():
    role = "{lease: wait, rules: [{lease: skip}]}"
    roles = rewriting.with_leases_only_for(loaded(f"{{a: {role}, b: {role}}}"), ["a"]).roles
    assert leases(roles["a"]) == (Lease.WAIT, [Lease.SKIP])
    assert leases(roles["b"]) == (Lease.OFF, [None])


@pytest.mark.parametrize(
    ("count", "chosen"), [(None, ["fast", "slow"]), (1, ["fast"]), ("all", ["fast", "slow"])]
)
def test_a_commands_count_replaces_the_roles(count, chosen):
    policy = rewriting.for_a_command(loaded("a: {count: 2}"), "a", count, None)
    assert names(evaluate(policy, TWO_CARDS)) == {"a": chosen}


def test_a_commands_count_must_suit_the_role():
    with pytest.raises(InvalidPolicyError, match="`spread` is for a role with one device"):
        rewriting.for_a_command(loaded("a: {spread: true}"), "a", 2, None)


@pytest.mark.parametrize(("lease", "kept"), [(Lease.WAIT, Lease.WAIT), (Lease.OFF, None)])
def test_a_commands_lease_holds_off_the_cpu(lease, kept):
    policy = rewriting.for_a_command(loaded("a:"), "a", None, lease)
    assert policy.roles["a"].lease_off_the_cpu is kept
    assert policy.shares_hardware == bool(kept)


@pytest.mark.parametrize(
    ("role", "says_nothing", "shares_hardware"),
    [
        ("", True, False),
        ("spread: least-used", True, True),
        ("lease: 'off'", False, False),
        ("lease: skip", False, True),
        ("rules: [{lease: wait}, {}]", False, True),
        ("lease: wait, rules: [{lease: 'off'}]", False, False),
    ],
)
def test_what_a_role_says_of_leases(role, says_nothing, shares_hardware):
    policy = loaded(f"a: {{{role}}}")
    assert rewriting.says_nothing_of_leases(policy.roles["a"]) == says_nothing
    assert policy.shares_hardware == shares_hardware


def test_a_worker_spreads_its_roles_and_may_do_without_some():
    policy = loaded("{a: {}, b: {count: 2}, c: {optional: true}}")
    roles = rewriting.for_one_of_many(policy, dispensable=["b"]).roles.values()
    assert [role.spread for role in roles] == [True, False, True]
    assert [role.optional for role in roles] == [False, True, True]
