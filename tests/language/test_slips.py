"""A test that is surely a slip is an error, and nothing that is real counts as one."""

import pytest

from clpolicy import InvalidMachineError, InvalidPolicyError, evaluate, load_policy
from clpolicy.facts.extensions import EXTENSIONS
from clpolicy.facts.vendors import VENDORS
from clpolicy.language.slips import meant_by
from tests.helpers import gpu, machine_of, names, plan_of, policy_of, write

SLIPS = [
    *({"vendor": word} for word in ("nvida", "nivdia", "nvvidia", "INTLE")),
    *({"extensions": word} for word in ("cl_khr_pf64", "cl_khr_f64", "cl_khr_ffp64")),
    *({"name": text} for text in ("A100|H100", "^NVIDIA", "Graphics$", "RTX.*")),
    *({fact: ">=8"} for fact in ("global_memory", "free_memory", "max_allocation", "cache_size")),
]
PLACES = {
    "deny": lambda test: policy_of("a:", deny=[{"match": test}]),
    "require": lambda test: policy_of({"a": {"require": {"not": test}}}),
    "rule": lambda test: policy_of({"a": {"rules": [{"match": {"any": [test]}}]}}),
    "prefer": lambda test: policy_of({"a": {"prefer": [{"match": test}]}}),
    "correction": lambda test: policy_of("a:", corrections=[{"match": test, "set": {"ecc": True}}]),
    "variant": lambda test: policy_of("a:", programs={"p": [{"source": "x", "match": test}]}),
}


@pytest.mark.parametrize("test", SLIPS, ids=str)
def test_a_slip_is_an_error_in_every_condition(test):
    for place in PLACES.values():
        with pytest.raises(InvalidPolicyError):
            load_policy(place(test))
    with pytest.raises(InvalidPolicyError):
        plan_of("a:", gpu("x"), pins={"a": test})


@pytest.mark.parametrize(
    "test",
    [{"name": "V3D 7.*"}, {"name": "Radeon (TM) [x] A+"}, {"vendor": "tenstorrent"},
     {"extensions": "cl_khr_fp8"}, {"global_memory": ">0"}, {"cache_size": ">=1024"},
     {"global_memory": ">=8 B"}, {"local_memory": ">=512"}],
    ids=str,
)  # fmt: skip
def test_other_doubts_stop_no_program(test):
    assert load_policy(PLACES["deny"](test)).deny


@pytest.mark.parametrize("known", [VENDORS, EXTENSIONS], ids=["vendors", "extensions"])
def test_no_known_name_is_a_slip_of_another(known):
    assert [name for name in known if meant_by(name, set(known) - {name})] == []


def test_a_comment_lets_a_new_name_through(folder):
    text = "version: 1\nroles:\n  a: {require: {vendor: nvida}}  # clpolicy: ignore"
    plan = evaluate(write("policy.yaml", text), machine_of(gpu("new", vendor="nvida")))
    assert names(plan) == {"a": ["new"]}


@pytest.mark.parametrize("pasted", ["RTX\u00a04090", "\u200bRTX 4090\ufeff", "RTX  \u20094090"])
def test_invisible_characters_and_odd_spaces_change_nothing(pasted):
    policy = policy_of("a:", deny=[{"match": {"name": pasted}}])
    plan = evaluate(policy, machine_of(gpu("RTX 4090", 9), gpu("other", 1)))
    assert names(plan) == {"a": ["other"]}


@pytest.mark.parametrize("typed", ["v3.0", "\u201c3.0\u201d", "3,0", "three"])
def test_a_typed_version_is_read_as_meant_or_refused(typed):
    try:
        (device,) = machine_of(gpu("x", opencl_version=typed)).devices
    except InvalidMachineError:
        return
    assert device.opencl_version == "3.0"


def test_names_from_the_registry_are_known():
    assert {"cl_khr_unified_svm", "cl_img_scheduling_controls", "cl_img_yuv_image"} <= EXTENSIONS
