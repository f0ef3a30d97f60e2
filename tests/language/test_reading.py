"""What the keys of a policy are read as, and which of their values are refused."""

import pytest
import yaml

from clpolicy import InvalidPolicyError, PolicyError, evaluate, load_policy
from clpolicy.language.includes import included_folders
from clpolicy.language.layers import role_in
from clpolicy.language.loading import policy_for_a_command
from clpolicy.language.model import checks_named, facts_named, variants_in
from clpolicy.language.routes import routed_role
from clpolicy.language.selectors import parse_selector, pyopencl_ctx
from clpolicy.language.site import load_site
from tests.helpers import cpu, gpu, machine_of, names, plan_of, policy_of, write

KERNEL = {"source": "kernel void k(global int *a) {}"}


def layered(*roles):
    base, *layers = (policy_of({"a": yaml.safe_load(role)}) for role in roles)
    return load_policy([base, *(layer | {"layer": True} for layer in layers)])


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ("a: {apart_from: a}", "refers to itself"),
        ("{a: {apart_from: b}, b: {}}", "only to roles above it"),
        ("{a: {same_device_as: b}, b: {}}", "only to roles above it"),
        ("a: {same_device_as: b}", "no role `b`"),
        ("{a: {count: 2}, b: {same_device_as: a}}", "`a` has `count`"),
        ("{a: {}, b: {same_device_as: a, count: all}}", "`b` has `count`"),
        ("a: {require: {passes: []}}", "a check's name"),
        ("a: {require: {passes: [x, null]}}", "a check's name"),
        ("a: {require: {any: {type: gpu}}}", "a list of one or more"),
        ("a: {require: {compute_units: ['>8', '<64']}}", "one test, not a list"),
        ("a: {require: {name: [RTX, null]}}", "needs a value"),
        ("a: {require: {opencl_version: []}}", "one test, not a list"),
        ("a: {prefer: [{weight: 2}]}", "one of `most`, `least` and `match`"),
        ("a: {prefer: [{}]}", "one of `most`, `least` and `match`"),
        ("a: {prefer: [{most: gflops, weight: .nan}]}", "must be a number"),
    ],
)
def test_a_role_that_cannot_be_obeyed_is_refused(roles, message):
    with pytest.raises(InvalidPolicyError, match=message):
        load_policy(policy_of(roles, checks={"x": KERNEL}))


@pytest.mark.parametrize(("key", "chosen"), [("all", "both"), ("any", "one")])
def test_all_needs_every_part_and_any_needs_one(key, chosen):
    role = f"a: {{require: {{{key}: [{{fp64: true}}, {{ecc: true}}]}}}}"
    devices = gpu("one", 20, fp64=True), gpu("both", 10, fp64=True, ecc=True)
    assert names(plan_of(role, *devices)) == {"a": [chosen]}


def test_a_whole_number_may_be_written_as_a_float():
    policy = load_policy(policy_of("a: {count: 2.0, queues: 3}", checks={"x": KERNEL}))
    assert policy.roles["a"].devices == 2
    assert [queue.name for queue in policy.roles["a"].queues] == ["0", "1", "2"]


def test_a_check_expects_one_unless_it_says_otherwise():
    checks = load_policy(policy_of("a:", checks={"x": KERNEL, "y": KERNEL | {"expect": 7}})).checks
    assert (checks["x"].expect, checks["y"].expect) == (1, 7)


def test_an_included_folder_starts_at_the_policys_folder(tmp_path):
    text = "version: 1\nroles: {a: }\nprograms: {p: [{source: k, options: -I a -Ib -D c}]}"
    (variant,) = variants_in(load_policy(write(tmp_path / "p.yaml", text)))
    assert included_folders(variant.options) == [tmp_path / "a", tmp_path / "b"]


def test_a_policy_names_the_facts_and_the_checks_that_it_needs():
    role = "a: {same: vendor, require: {passes: x}, prefer: [most: clock_mhz, match: {ecc: true}]}"
    policy = load_policy(
        policy_of(
            role,
            corrections=[{"match": {"board": "b"}, "set": {}}],
            programs={"p": [KERNEL | {"options": "-DA={facts.compute_units}"}]},
            checks={"x": KERNEL | {"options": "-DB={facts.local_memory}"}},
        )
    )
    assert checks_named(policy) == {"x"}
    assert facts_named(policy) == {
        *("vendor", "failed_checks", "clock_mhz", "ecc"),
        *("board", "compute_units", "local_memory"),
    }


def test_require_outlasts_any_number_of_replacing_layers():
    policy = layered("{require: {type: cpu}}", "{queues: 2}", "{queues: 3}")
    assert names(evaluate(policy, machine_of(gpu("card", 99), cpu()))) == {"a": ["cpu"]}


@pytest.mark.parametrize(
    ("base", "layer", "queues"),
    [
        ("{}", "{extend: true}", ["0"]),
        ("{queues: {run: {}}}", "{extend: true}", ["run"]),
        ("{}", "{extend: true, queues: {copy: {}}}", ["0", "copy"]),
    ],
)
def test_an_extending_role_adds_only_the_queues_that_it_names(base, layer, queues):
    assert [queue.name for queue in layered(base, layer).roles["a"].queues] == queues


def test_the_first_layer_with_a_name_names_the_policy():
    layers = [policy_of("a:"), policy_of("b:", name="lib"), policy_of("c:", name="app")]
    assert load_policy(layers).name == "lib"


def test_the_mistakes_of_all_layers_come_at_once():
    with pytest.raises(InvalidPolicyError) as caught:
        load_policy([policy_of("a: {count: 0}"), policy_of("b: {count: 0}")])
    assert len(caught.value.findings) == 2
    with pytest.raises(InvalidPolicyError, match="the list of policies is empty"):
        load_policy([])


def test_a_route_by_name_goes_before_a_pattern():
    policy = load_policy(policy_of("{a: , b: }", routes={"fft*": "a", "fft2": ["b", "a"]}))
    assert routed_role(policy.roles_by_route, "fft1", placed="ab") == "a"
    assert routed_role(policy.roles_by_route, "fft2", placed="ab") == "b"
    assert routed_role(policy.roles_by_route, "fft2", placed="a") == "a"


@pytest.mark.parametrize(
    ("text", "is_shipped"),
    [(None, True), ("services: {web: {}}", True), ("version: 1\nroles: {mine: }", False)],
)
def test_a_command_takes_the_shipped_policy_only_where_the_folder_has_none(
    tmp_path, monkeypatch, text, is_shipped
):
    monkeypatch.chdir(tmp_path)
    if text:
        write("policy.yaml", text)
    policy, stands_in = policy_for_a_command(None, {})
    assert stands_in == is_shipped
    assert ("mine" in policy.roles) != is_shipped


def test_a_command_never_falls_back_from_a_policy_with_a_mistake(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("policy.yaml", "version: 1\nroles: {a: {count: 0}}")
    with pytest.raises(InvalidPolicyError, match="count"):
        policy_for_a_command(None, {})


def test_a_command_takes_the_first_role_unless_one_is_named():
    policy = load_policy(policy_of("{a: , b: }"))
    assert (role_in(policy, None), role_in(policy, "b")) == ("a", "b")
    with pytest.raises(PolicyError, match="the roles are a, b"):
        role_in(policy, "render")


@pytest.mark.parametrize(
    ("selector", "has_numbers", "facts"),
    [
        ("gpu", False, {"type"}),
        (["nvidia", "gpu:1"], True, {"vendor", "type"}),
        ("{ecc: true},!cpu", True, {"ecc", "type"}),
    ],
)
def test_a_selector_tells_what_it_needs_of_a_machine(selector, has_numbers, facts):
    parsed = parse_selector(selector, "test")
    assert (parsed.depends_on_the_listing, parsed.facts) == (has_numbers, facts)


def test_pyopencl_is_told_only_of_the_first_devices_platform():
    assert pyopencl_ctx([(1, 2), (0, 1), (1, 0)]) == "1:2,0"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("deny: [{match: {vendor: nvida}}]", "not a known vendor"),
        ("deny: [{match: {passes: x}}]", "cannot be asked for in a site's file"),
        ("roles: {a: }", "holds only `deny`, `corrections` and `lease`"),
        ("denny: []", "did you mean `deny`"),
    ],
)
def test_a_sites_file_with_a_mistake_is_refused(tmp_path, text, message):
    with pytest.raises(InvalidPolicyError, match=message) as caught:
        load_site(write(tmp_path / "site.yaml", f"version: 1\n{text}"))
    assert len(caught.value.findings) == 1


def test_a_role_that_extends_nothing_is_not_hidden_by_a_later_layer():
    layers = [policy_of("b:"), policy_of("a: {extend: true}"), policy_of("a:")]
    with pytest.raises(InvalidPolicyError, match="no role `a` to extend"):
        load_policy(layers)
