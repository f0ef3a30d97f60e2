import pickle

import pytest

from clpolicy import InvalidPolicyError, evaluate, load_policy
from tests.helpers import cpu, gpu, machine_of, names, policy_of, write

MACHINE = machine_of(gpu("card", 100), cpu())


def test_all_errors_come_at_once_each_with_its_place(tmp_path):
    path = write(
        tmp_path / "p.yaml",
        """
        version: 1
        roles:
          a:
            rules:
              - {name: override, mach: {}}
              - {name: rule-3}
              - {match: {compute_units: 8}}
            prefer: [{most: name}, {most: gflops, least: gflops}]
            count: 0
            apart_from: b
          A: {queues: {x: {profile: true}}}
        corrections: [{match: {}, set: {id: x, global_memory: lots}}]
        """,
    )
    with pytest.raises(InvalidPolicyError) as caught:
        load_policy(path)
    assert [(f.line, f.column, f.code) for f in caught.value.findings] == [
        (5, 16, "invalid-value"),
        (5, 26, "unknown-key"),
        (7, 9, "duplicate-name"),
        (7, 33, "ambiguous-comparison"),
        (8, 21, "invalid-value"),
        (8, 28, "invalid-value"),
        (9, 12, "invalid-value"),
        (10, 17, "unknown-role"),
        (11, 3, "duplicate-name"),
        (11, 20, "unknown-key"),
        (12, 33, "invalid-value"),
        (12, 55, "invalid-value"),
    ]
    assert pickle.loads(pickle.dumps(caught.value)).findings == caught.value.findings


def test_a_mappings_errors_name_the_path_of_keys():
    with pytest.raises(InvalidPolicyError, match=r"<mapping>\.roles\.a\.rules\[0\]\.match\.type"):
        load_policy(policy_of("a: {rules: [{match: {type: tpu}}]}"))


@pytest.mark.parametrize(
    "text", ["", "# nothing", "[]", "hello", "version: 1", "x-version: 1\nroles: {a: {}}"]
)
def test_a_file_that_is_no_policy_is_an_error(tmp_path, text):
    with pytest.raises(InvalidPolicyError, match=":1:1: "):
        load_policy(write(tmp_path / "p.yaml", text))


def test_a_missing_file_is_a_policy_error(tmp_path):
    with pytest.raises(InvalidPolicyError, match="no such file"):
        load_policy(tmp_path / "none.yaml")


def test_a_rules_settings_lie_over_the_roles(tmp_path):
    text = """
        version: 1
        x-common: &common {tile: 8, mode: 'no', table: {1: a}}
        roles:
          a: {settings: *common, rules: [{settings: {tile: 010}}]}
          empty:
    """
    plan = evaluate(load_policy(write(tmp_path / "p.yaml", text)), MACHINE)
    assert plan["a"].chosen[0].settings == {"tile": 10, "mode": "no", "table": {1: "a"}}
    assert plan["empty"].chosen[0].rule == "rule-1"


def test_a_later_role_replaces_the_one_of_its_name_in_its_place():
    base = policy_of("{a: {}, b: {apart_from: a}}")
    layer = policy_of("{c: {same_device_as: b}, a: {require: {type: cpu}}}", layer=True)
    plan = evaluate([base, load_policy(layer)], MACHINE)
    assert list(names(plan).items()) == [("a", ["cpu"]), ("b", ["card"]), ("c", ["card"])]


def test_denials_add_up():
    layers = [
        {"version": 1, "layer": True, "deny": [{"match": {"type": t}}]} for t in ("gpu", "cpu")
    ]
    assert names(evaluate([policy_of("a:"), layers[0]], MACHINE)) == {"a": ["cpu"]}
    assert not evaluate([policy_of("a:"), *layers], MACHINE).ok


def test_a_layers_references_are_checked_once_merged():
    layer = load_policy({"version": 1, "layer": True, "routes": {"x": "b"}})
    with pytest.raises(InvalidPolicyError, match="no role `b`"):
        load_policy([policy_of("a:"), layer])
    with pytest.raises(InvalidPolicyError, match="no role `b`"):
        evaluate(layer, MACHINE)
