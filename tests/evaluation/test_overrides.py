import pytest

from clpolicy import InvalidPolicyError, PolicyError, PolicyWarning, evaluate
from tests.helpers import cpu, gpu, machine_of, names, policy_of, write

MACHINE = machine_of(
    gpu("GeForce", 100, pci="65:00.0", id="first"),
    gpu("gfx90a:xnack-", 50, uuid="ab" * 16),
    cpu("Xeon with an AMD sticker", vendor="intel"),
)
RULES = "[{match: {type: gpu}, settings: {tile: 32}}]"
POLICY = policy_of(f"my-role: {{rules: {RULES}, settings: {{tile: 8}}}}")


def chosen(policy=POLICY, **options):
    return evaluate(policy, MACHINE, **options)["my-role"].chosen[0]


@pytest.mark.parametrize(
    ("selector", "name"),
    [
        ("{vendor: amd}", "gfx"),
        ('type: gpu, gflops: "<60"', "gfx"),
        ("type:cpu", "Xeon"),
        (" CPU ", "Xeon"),
        ("amd", "gfx"),
        ("FIRST", "GeForce"),
        ("0000:65:00.0", "GeForce"),
        ("ab" * 16, "gfx"),
        ("gfx90a:xnack", "gfx"),
        ("amd sticker", "Xeon"),
    ],
)
def test_selectors(selector, name):
    assert chosen(pins={"my-role": selector}).facts.name.startswith(name)


def test_a_pin_has_the_settings_of_the_first_rule_that_the_device_matches():
    pinned = [chosen(pins={"my-role": selector}) for selector in ("amd", "cpu")]
    assert [(c.rule, c.settings["tile"]) for c in pinned] == [("override", 32), ("override", 8)]


def test_a_variable_beats_a_pin_and_is_named_unless_it_is_empty():
    plan = evaluate(
        POLICY, MACHINE, pins={"my-role": "cpu"}, environ={"CLPOLICY_ROLE_MY_ROLE": "amd"}
    )
    assert names(plan) == {"my-role": ["gfx90a:xnack-"]}
    assert "CLPOLICY_ROLE_MY_ROLE=amd says which device my-role must take" in plan.explain()
    assert chosen(pins={"my-role": "cpu"}, environ={"CLPOLICY_ROLE_MY_ROLE": ""}).facts.type == (
        "cpu",
    )


def test_a_pin_cannot_pass_require_even_on_an_optional_role():
    policy = policy_of("a: {optional: true, require: {type: gpu}}")
    assert not evaluate(policy, MACHINE, pins={"a": "cpu"}).ok


def test_the_real_environment_is_never_read(monkeypatch):
    monkeypatch.setenv("CLPOLICY_DEVICES", "amd")
    assert chosen().facts.name == "GeForce"
    assert chosen(environ={"CLPOLICY_DEVICES": "amd"}).facts.vendor == "amd"


def test_pyopencl_ctx_means_nothing_on_a_recorded_machine():
    assert chosen(environ={"PYOPENCL_CTX": "0:1"}).facts.name == "GeForce"


def test_mistakes_are_told():
    with pytest.warns(PolicyWarning, match="did you mean `CLPOLICY_ROLE_MY_ROLE`"):
        chosen(environ={"CLPOLICY_ROLE_MYROLES": "cpu"})
    with pytest.raises(PolicyError, match="did you mean `my-role`"):
        chosen(pins={"myrole": "cpu"})
    with pytest.raises(InvalidPolicyError, match=r"CLPOLICY_DEVICES=type: tpu: .*not a known"):
        chosen(environ={"CLPOLICY_DEVICES": "type: tpu"})


def test_a_named_policy_has_variables_of_its_own(tmp_path):
    layer = write(
        tmp_path / "site.yaml", "{version: 1, layer: true, deny: [{match: {vendor: nvidia}}]}"
    )
    named, others = POLICY | {"name": "my-lib"}, {"CLPOLICY_FILE": str(layer)}
    assert chosen(environ=others).facts.vendor == "amd"
    assert chosen(named, environ=others | {"CLPOLICY_ROLE_MY_ROLE": "cpu"}).facts.vendor == "nvidia"
    assert chosen(named, environ={"CLPOLICY_MY_LIB_FILE": str(layer)}).facts.vendor == "amd"
    assert chosen(named, environ={"CLPOLICY_MY_LIB_ROLE_MY_ROLE": "cpu"}).facts.vendor == "intel"


def test_the_local_rank_is_the_first_that_is_set():
    policy = policy_of("my-role: {spread: true}")
    environ = {"OMPI_COMM_WORLD_LOCAL_RANK": "1", "SLURM_LOCALID": "0", "CLPOLICY_LOCAL_RANK": ""}
    assert chosen(policy, environ=environ).facts.vendor == "amd"
    assert chosen(policy, environ=environ, local_rank=0).facts.vendor == "nvidia"
    with pytest.raises(PolicyError, match="LOCAL_RANK must be a whole number"):
        chosen(policy, environ={"LOCAL_RANK": "-1"})
