import pytest

from clpolicy import InvalidPolicyError, evaluate, load_policy
from clpolicy.language.patterns import matches
from tests.helpers import machine_of, write

MACHINE = machine_of(
    {
        "name": "GeForce GTX 1080 (R) [x]",
        "board": "Founders Edition",
        "type": ["gpu", "accelerator"],
        "cache_type": "read_write",
        "extensions": ["cl_khr_fp64", "cl_khr_spirv_linkonce_odr", "cl_APPLE_clut"],
        "compute_units": 20,
        "clock_mhz": 1,
        "cache_size": "256 KiB",
        "global_memory": 8 * 10**9,
        "driver_version": "535.104.05-beta",
        "opencl_version": "1.9",
        "opencl_c_version": ["1.2", "3.0"],
        "pci": "0000:01:00.0",
        "uuid": "0123456789abcdef0123456789ABCDEF",
    }
)


@pytest.fixture
def reasons(tmp_path):
    def of(condition):
        path = write(tmp_path / "p.yaml", f"version: 1\nroles: {{a: {{require: {{{condition}}}}}}}")
        rejected = evaluate(load_policy(path), MACHINE)["a"].rejected
        return [reason.removeprefix("require: ") for r in rejected for reason in r.reasons]

    return of


@pytest.mark.parametrize(
    "condition",
    [
        "name: 1080",
        "name: geforce*1080",
        'name: "(r) [x]"',
        "name: founders",
        'name: "==geforce gtx 1080 (r) [x]"',
        'name: "==GeForce*"',
        "name: [radeon, gtx]",
        "type: ACCELERATOR",
        "vendor: [AMD, Nvidia]",
        "cache_type: Read/Write",
        "extensions: [CL_KHR_FP64, cl_apple_clut]",
        "fp64: yes, fp16: Off",
        'compute_units: ">=8, <64, !=21"',
        'global_memory: "==8gb"',
        'global_memory: "< 7.5 GiB"',
        'driver_version: "==535"',
        'driver_version: "<=535"',
        'driver_version: ">535.103.99.1"',
        'opencl_version: "<1.10"',
        'opencl_c_version: "==1.2"',
        'opencl_c_version: ">2"',
        "pci: 01:00.0",
        "uuid: GPU-01234567-89ab-cdef-0123-456789abcdef",
        'not: {clock_mhz: ">=0"}',
        "any: [{type: cpu}, {all: [{fp64: true}, {not: {svm: true}}]}]",
    ],
)
def test_holds(reasons, condition):
    assert reasons(condition) == []


@pytest.mark.parametrize(
    ("condition", "reason"),
    [
        ('cache_size: ">=512 KiB"', "cache_size is 256 KiB, needs >=512 KiB"),
        ('name: "==GeForce"', "name is GeForce GTX 1080 (R) [x], needs `==GeForce`"),
        ("name: G.X", "name is GeForce GTX 1080 (R) [x], needs `G.X`"),
        ("extensions: [cl_khr_spir, cl_khr_fp64]", "extensions lacks cl_khr_spir"),
        ('clock_mhz: "!=5"', "clock_mhz is unknown, needs !=5"),
        ("svm: false", "svm is unknown, needs false"),
        ('driver_version: ">535"', "driver_version is 535.104.05-beta, needs >535"),
        ('opencl_c_version: "==2.0"', "opencl_c_version is 1.2, 3.0, needs ==2.0"),
        ("not: {vendor: nvidia}", "vendor is nvidia, needs not (vendor nvidia)"),
        ("pci: 1:01:00.0", "pci is 0000:01:00.0, needs 1:01:00.0"),
    ],
)
def test_fails_with_its_reason(reasons, condition, reason):
    assert reasons(condition) == [reason]


def test_every_failed_test_is_a_reason(reasons):
    assert len(reasons("type: cpu, fp64: false, any: [{svm: true}, {name: y}]")) == 3


@pytest.mark.parametrize(
    ("condition", "advice"),
    [
        ("opencl_version: 1.10", '">=1.10" for at least, or "==1.10"'),
        ('compute_units: "=>8"', 'write ">=8"'),
        ('compute_units: ">=8 <64"', "use a comma"),
        ('global_memory: ">=3,5 GiB"', "comma inside a number"),
        ('spirv_version: "<1.2"', "only ==, >= or >"),
        ("compute_units: <64, >=8", "in quotes"),
        ("type: gpus", "did you mean `gpu`"),
        ("Type: gpu", "did you mean `type`"),
        ("type:gpu", "space after the colon"),
        ("name: \u201cRTX\u201d", "write name: RTX"),
        ("any: []", "one or more"),
        ("extensions: []", "needs a value"),
        ("pci: 65", "not a PCI address"),
    ],
)
def test_mistakes_come_with_advice(reasons, condition, advice):
    with pytest.raises(InvalidPolicyError) as caught:
        reasons(condition)
    assert advice in str(caught.value)


def test_wildcards_do_not_backtrack_or_overlap():
    assert not matches("*a" * 200 + "b", "a" * 10_000)
    assert not matches("ab*bc", "abc")
    assert matches("ab*bc", "abbc")
