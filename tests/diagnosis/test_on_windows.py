import pytest

from clpolicy.diagnosis.cards import Card
from clpolicy.diagnosis.comparing import missing_gpus
from clpolicy.diagnosis.system import Failure, Registration, System

CARD = Card("nvidia", "0000:01:00.0", 0x2504, "NVIDIA GeForce RTX 3060", "nvlddmkm")
DRIVER = Registration("HKLM", r"C:\Windows\System32\DriverStore\nvopencl64.dll")


@pytest.mark.parametrize(
    ("card", "system", "cause", "told"),
    [
        ({"problem": 22}, {}, "hidden", "Device Manager"),
        ({"problem": 43}, {}, "no-kernel-driver", "code 43"),
        ({"kernel_driver": "BasicDisplay"}, {}, "no-kernel-driver", "nvidia.com"),
        ({"vendor": "amd"}, {}, "no-opencl-driver", "amd.com"),
        ({}, {"registrations": (DRIVER._replace(failure=Failure("crashed", True)),)},
         "driver-not-loaded", "nvopencl64.dll crashed"),
        ({}, {"variables": {"CUDA_VISIBLE_DEVICES": "-1"}}, "hidden", "CUDA_VISIBLE_DEVICES=-1"),
        ({}, {}, "unknown", "is registered"),
    ],
)  # fmt: skip
def test_each_cause_has_a_fix_for_windows(card, system, cause, told):
    whole = System((CARD._replace(**card),), registrations=(DRIVER,), is_windows=True)
    (gpu,) = missing_gpus(whole._replace(**system), [])
    assert (gpu.cause, told in f"{gpu.evidence} {gpu.fix}") == (cause, True)
