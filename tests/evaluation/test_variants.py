import struct

import pytest

from clpolicy import evaluate, load_policy
from clpolicy.evaluation.evaluator import Evaluator
from clpolicy.evaluation.variants import expected_variants, needs_compiler
from tests.helpers import cpu, gpu, machine_of, names, policy_of

PTX = b"//\n.version 8.0\n.target sm_80, texmode_independent\n"
SPIRV_1_3 = b"\x03\x02\x23\x07\x00\x03\x01\x00"
AMD_ELF = b"\x7fELF" + bytes(14) + b"\xe0\x00"
NVIDIA = gpu("RTX", platform="NVIDIA CUDA", compute_capability="8.6")
ROCM = gpu("gfx1030", platform="AMD Accelerated Parallel Processing")
POCL = cpu(platform="Portable Computing Language")
NEWER_NVIDIA, NEXT_FAMILY = (NVIDIA | {"compute_capability": v} for v in ("8.9", "9.0"))
TAKES_SPIRV = POCL | {"spirv_version": "1.4", "address_bits": 64}
NO_COMPILER = POCL | {"compiler_available": False}
RUSTICL = gpu("x", platform="rusticl")


def spirv(addressing, memory):
    """A module of a header, a capability and OpMemoryModel."""
    return SPIRV_1_3 + struct.pack(
        "<8I", 0, 0, 0, 2 << 16 | 17, 6, 3 << 16 | 14, addressing, memory
    )


def big_endian(module):
    count = len(module) // 4
    return struct.pack(f">{count}I", *struct.unpack(f"<{count}I", module))


@pytest.mark.parametrize(
    ("name", "content", "takers", "others"),
    [
        (
            "k.ptx",
            PTX,
            [NVIDIA],
            [ROCM, NVIDIA | {"platform": "rusticl"}, NVIDIA | {"compute_capability": "7.5"}],
        ),
        ("k.bin", PTX, [NVIDIA], [POCL]),
        ("k.ptx", PTX.replace(b"sm_80", b"sm_86a"), [NVIDIA], [NEWER_NVIDIA, NEXT_FAMILY]),
        ("k.ptx", PTX.replace(b"sm_80", b"sm_86f"), [NVIDIA, NEWER_NVIDIA], [NEXT_FAMILY]),
        ("k.ptx", PTX.replace(b".target sm_80", b"  .target compute_89"), [NEXT_FAMILY], [NVIDIA]),
        ("k.spv", spirv(2, 2), [TAKES_SPIRV], [TAKES_SPIRV | {"address_bits": 32}]),
        ("k.spv", spirv(0, 1), [], [TAKES_SPIRV]),
        ("k.ptx", PTX.replace(b", texmode_independent", b""), [], [NVIDIA]),
        (
            "k.spv",
            SPIRV_1_3,
            [POCL | {"spirv_version": "1.4"}],
            [POCL, POCL | {"spirv_version": "1.2"}],
        ),
        ("k.bin", b"poclbin\0", [POCL], [NVIDIA, ROCM, gpu("x", platform="rusticl")]),
        ("k.hsaco", AMD_ELF, [ROCM], [POCL, NVIDIA]),
        ("k.bin", b"\1\0\0\0", [gpu("x", platform="rusticl")], [POCL, NVIDIA]),
        ("k.cl", b"kernel void k() {}", [POCL], [POCL | {"compiler_available": False}]),
        ("k.cl", b"", [POCL], [NO_COMPILER]),
        ("k", b"kernel void k() {}", [POCL], [NO_COMPILER]),
        ("k", b"", [NO_COMPILER], []),
        ("k", b"\1\0\0\0", [RUSTICL], [POCL]),
        ("k", b"poclbin", [NO_COMPILER], [RUSTICL]),
        ("k.bin", b"text", [RUSTICL], [POCL]),
        ("k.bc", b"BC\xc0\xde\0", [RUSTICL | {"extensions": ["cl_khr_spir"]}], [RUSTICL]),
        ("k.bin", spirv(2, 2), [TAKES_SPIRV | {"spirv_version": "1.3"}], [RUSTICL]),
        ("k.spv", b"not a module", [TAKES_SPIRV], [POCL]),
        ("k.spv", SPIRV_1_3[:4], [TAKES_SPIRV], [POCL]),
        ("k.spv", spirv(2, 1), [], [TAKES_SPIRV]),
        ("k.spv", spirv(0, 2), [], [TAKES_SPIRV | {"address_bits": None}]),
        ("k.spv", spirv(1, 2), [TAKES_SPIRV | {"address_bits": 32}], [TAKES_SPIRV]),
        ("k.spv", spirv(1, 2)[:-4], [TAKES_SPIRV], []),
        ("k.spv", SPIRV_1_3 + bytes(40), [TAKES_SPIRV], []),
        ("k.spv", big_endian(spirv(1, 2)), [TAKES_SPIRV | {"address_bits": 32}], [TAKES_SPIRV]),
        ("k.ptx", b"// no target", [NVIDIA], [POCL]),
        ("k.ptx", PTX, [gpu("RTX", vendor="nvidia")], [gpu("RX", vendor="amd")]),
    ],
)
def test_a_variant_goes_only_to_devices_that_it_is_meant_for(
    tmp_path, name, content, takers, others
):
    (tmp_path / name).write_bytes(content)
    policy = policy_of("a: {programs: [p]}", programs={"p": [{"file": tmp_path / name}]})
    for device in takers + others:
        explanation = evaluate(policy, machine_of(device)).explain()
        assert f"program p: {name if device in takers else 'no variant fits'}" in explanation


def test_a_device_that_a_variant_suits_stays_and_binding_decides_for_itself():
    programs = {"p": [{"source": "k", "match": {"type": "cpu"}}]}
    policy = load_policy(policy_of("a: {programs: p}", programs=programs))
    machine = machine_of(gpu("g", 99), cpu())
    assert [c.facts.name for c in evaluate(policy, machine)["a"].candidates] == ["cpu"]
    assert names(Evaluator(policy, machine, is_building=True).run().plan) == {"a": ["g"]}


@pytest.mark.parametrize(
    ("options", "taker"),
    [
        ("", "amd"),
        ("-DTILE={tile}", "intel"),
        ("-DARCH={facts.compute_capability}", "nvidia"),
        ("-DID={facts.pci_id}", "intel"),
        ("-DUNITS={facts.compute_units}", "amd"),
        ("-DTIMEOUT={facts.kernel_timeout}", "amd"),
    ],
)
def test_a_device_is_passed_over_where_an_option_can_have_no_value(options, taker):
    policy = policy_of(
        "a: {programs: p, quirks: [{match: {vendor: intel}, settings: {tile: 8}}]}",
        programs={"p": [{"source": "k", "options": options}]},
    )
    machine = machine_of(
        gpu("amd", 30, vendor="amd", kernel_timeout=False),
        gpu("nvidia", 20, vendor="nvidia"),
        gpu("intel", 10, vendor="intel"),
    )
    assert names(evaluate(policy, machine)) == {"a": [taker]}


def test_a_role_needs_no_compiler_where_only_a_binary_suits(tmp_path):
    binary = tmp_path / "k.ptx"
    binary.write_bytes(PTX)
    variants = [{"file": binary}, {"source": "k", "match": {"type": "cpu"}}]
    policy = load_policy(policy_of("a: {programs: p}", programs={"p": variants}))
    nvidia, pocl, rocm = machine_of(NVIDIA, POCL, ROCM).devices

    assert expected_variants(policy, "a", nvidia) == {"p": binary}
    assert expected_variants(policy, "a", rocm) == {"p": None}
    assert not needs_compiler(policy, "a", nvidia)
    assert needs_compiler(policy, "a", pocl)
    assert needs_compiler(policy, "a", rocm)


def test_a_device_stays_if_one_of_its_rules_fills_the_options():
    roles = "{a: , b: {programs: p, rules: [{apart_from: a}, {settings: {tile: 8}}]}}"
    policy = policy_of(roles, programs={"p": [{"source": "k", "options": "-DTILE={tile}"}]})
    (chosen,) = evaluate(policy, machine_of(gpu("g", 99), cpu()))["b"].chosen
    assert (chosen.facts.name, chosen.rule) == ("g", "rule-2")
