"""A GPU whose driver gives no PCI address gets one only where the system leaves no doubt."""

import pytest

from clpolicy.diagnosis.cards import Card
from clpolicy.diagnosis.comparing import addresses_by_hardware
from tests.helpers import gpu, machine_of

FIRST, SECOND = "0000:01:00.0", "0000:02:00.0"
POLARIS, APU = 0x67DF, 0x15D8


def view(hardware, **facts):
    return gpu("Radeon RX 580", hardware=hardware, **facts)


@pytest.mark.parametrize(
    ("cards", "devices", "expected"),
    [
        ([Card("amd", FIRST)], [view("a")], {"a": FIRST}),
        ([Card("nvidia", FIRST), Card("amd", SECOND)], [view("a")], {"a": SECOND}),
        ([Card("amd", FIRST), Card("amd", SECOND)], [view("a")], {}),
        ([Card("amd", FIRST)], [view("a"), view("b")], {}),
        ([Card("amd", None)], [view("a")], {}),
        ([Card("amd", FIRST)], [gpu("llvmpipe", vendor="amd")], {}),
        ([Card("amd", FIRST, APU), Card("amd", SECOND, POLARIS)], [view("a")], {"a": SECOND}),
        (
            [Card("amd", FIRST), Card("amd", SECOND)],
            [view("a"), view("b", pci=FIRST)],
            {"a": SECOND, "b": FIRST},
        ),
    ],
)
def test_the_address_of_a_gpu(cards, devices, expected):
    assert addresses_by_hardware(cards, machine_of(*devices).devices) == expected
