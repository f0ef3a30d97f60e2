import pytest

from clpolicy.runtime.run.cuda import cuda_variables, platform_without_nvidias
from tests.helpers import gpu, machine_of, names, plan_of

UUID = "12345678-0000-4000-8000-00000000000a"
CARD, RADEON = gpu("NVIDIA A100", uuid=UUID), gpu("Radeon RX 7900")
CUDA, HIP = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"


@pytest.mark.parametrize(
    ("devices", "environ", "expected"),
    [
        ([CARD], {}, {CUDA: f"GPU-{UUID}"}),
        ([RADEON], {}, {}),
        ([RADEON, CARD], {}, {CUDA: "", HIP: "0"}),
        ([RADEON, CARD], {CUDA: "0,1"}, {CUDA: "", HIP: "0,1"}),
        ([RADEON, CARD], {HIP: "0"}, {CUDA: ""}),
        ([CARD], {CUDA: f"MIG-{UUID},MIG-other"}, {CUDA: f"MIG-{UUID}"}),
        ([CARD], {CUDA: f"MIG-GPU-{UUID}/1/0"}, {}),
        ([CARD], {"NVIDIA_VISIBLE_DEVICES": "0:1"}, {}),
        ([gpu("NVIDIA A100 MIG 1g.5gb", uuid=UUID)], {}, {}),
    ],
)
def test_neither_hip_nor_a_mig_instance_is_lost(devices, environ, expected):
    machine = machine_of(*devices)
    assert cuda_variables(machine.devices[:1], machine, environ) == expected


def test_a_mig_instances_name_is_a_uuid():
    assert names(plan_of("a: {}", RADEON, CARD, pins={"a": f"MIG-{UUID}"})) == {
        "a": ["NVIDIA A100"]
    }


@pytest.mark.parametrize(
    ("platforms", "number", "expected"),
    [
        (["Intel(R) OpenCL", "NVIDIA CUDA"], 0, "0"),
        (["NVIDIA CUDA", "Intel(R) OpenCL Graphics"], 1, "Intel(R) OpenCL Graphics"),
        (["NVIDIA CUDA", "Intel(R) OpenCL Graphics", "Intel(R) OpenCL"], 2, "Intel(R) OpenCL"),
        (["NVIDIA CUDA", "Intel(R) OpenCL", "Intel(R) OpenCL Graphics"], 1, "0"),
        (["NVIDIA CUDA", "AMD", "AMD"], 1, "0"),
        (["NVIDIA CUDA", "a: b"], 1, "0"),
    ],
)
def test_a_platform_is_still_found_once_nvidias_has_gone(platforms, number, expected):
    assert platform_without_nvidias(number, platforms) == expected
