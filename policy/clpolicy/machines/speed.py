"""Estimate a device's peak speed, which is the fact ``gflops``.

``deriving`` asks for an estimate of every device, so that a policy can rank devices that nobody
has measured. The estimate is a product:

    compute units x lanes of a unit x 2 operations x clock x the driver's share

A *lane* does one FP32 multiply-add a clock, which counts as two operations. OpenCL does not report
lanes, so they come from the device's `Architecture`, which is its family's row in a table. That
row also has typical figures, which stand in where the driver's units or clock are missing or false.
The *driver's share* is the part of the hardware's speed that a slow driver is taken to deliver.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from ..facts.table import Facts
from .architectures import Architecture, architecture_of
from .chips import real_units
from .names import plain_name

_CLOVER_SHARE = 0.5  # The compiler of Mesa's older driver was never tuned for compute.
_RUSTICL_SHARE = 0.97  # This is just enough that the maker's own driver wins for the same card.
_LAYERED_SHARE = 0.6  # Kernels are translated to a graphics language first.
_EMULATOR_SHARE = 0.02  # This ranks an emulator below any real device of the same host.

_FASTEST_MHZ = 10_000  # A driver that reports more has mixed up its units.
_LEAST_GFLOPS = 0.1  # Rounding must not give a device a speed of zero.
_TYPICAL_CPU_MHZ = 2000

_UNKNOWN_ACCELERATOR = Architecture(
    "an accelerator of unknown design", lanes=16, fp64_ratio=4, units=1, mhz=500, slowest_mhz=100
)


class Estimate(NamedTuple):
    """A device's peak speed, and how it was worked out."""

    gflops: float  # in FP32
    fp64_ratio: int  # FP32 is this many times as fast as FP64
    method: str  # the product, written out for a user


def estimate(device: Facts) -> Estimate:
    """Estimate the peak of a device whose ``vendor``, ``emulated`` and ``layered`` are filled in.

    >>> card = Facts(name="Tesla T4", type=("gpu",), vendor="nvidia", compute_units=40)
    >>> estimate(card).gflops
    8448.0
    >>> estimate(card).method
    '40 units x 64 lanes x 2 x 1650 MHz (assumed), as Turing'
    """
    if device.emulated or "gpu" not in device.type:
        architecture = _non_gpu_architecture(device)
        units = device.compute_units
    else:
        architecture = architecture_of(device)
        units = real_units(device)

    clock = device.clock_mhz
    if clock and not architecture.slowest_mhz <= clock <= _FASTEST_MHZ:
        clock = None
    share, slow_driver = _driver_share(device)

    lanes = (units or architecture.units) * architecture.lanes
    gflops = lanes * 2 * (clock or architecture.mhz) / 1000 * share

    factors = [
        _worded_factor(units, architecture.units, device.compute_units, "units"),
        f"{architecture.lanes} lanes",
        "2",
        _worded_factor(clock, architecture.mhz, device.clock_mhz, "MHz"),
    ]
    if slow_driver:
        factors.append(f"{share} for {slow_driver}")
    method = f"{' x '.join(factors)}, as {architecture.name}"
    return Estimate(max(round(gflops, 1), _LEAST_GFLOPS), architecture.fp64_ratio, method)


def origin_of_speed(device: Facts) -> str:
    """Tell a user where the device's ``gflops`` comes from, for ``explain`` and ``devices``."""
    if "gflops" not in device.derived:
        return "as given"

    own_estimate = estimate(device)
    if own_estimate.gflops == device.gflops:
        return f"estimated: {own_estimate.method}"
    # `deriving` gives a CPU the same speed under all of its drivers.
    return "estimated from the same device under another driver"


def _non_gpu_architecture(device: Facts) -> Architecture:
    """Make up the figures of a CPU, of an emulator that runs on one, or of an accelerator."""
    if "cpu" not in device.type and not device.emulated:
        return _UNKNOWN_ACCELERATOR

    # A CPU's compute unit is a thread. A core has two threads and two vector pipes, so each thread
    # counts as one pipe, and has as many lanes as a vector has floats.
    typical_width = 8 if device.vendor in ("intel", "amd", None) else 4
    lanes = device.vector_width or typical_width

    # The name may hold the rated clock, as in "Xeon @ 3.00GHz".
    rated_ghz = re.search(r"@ ([1-9]\.[0-9]+) ?ghz", plain_name(device.name))
    mhz = round(float(rated_ghz[1]) * 1000) if rated_ghz else _TYPICAL_CPU_MHZ
    return Architecture("a CPU", lanes, fp64_ratio=2, units=2, mhz=mhz, slowest_mhz=500)


def _driver_share(device: Facts) -> tuple[float, str | None]:
    """Return the driver's share, and what to blame for the loss. That is None if there is none."""
    if device.emulated:
        return _EMULATOR_SHARE, "emulation"
    if device.layered:
        return _LAYERED_SHARE, "a layered driver"
    if plain_name(device.platform) == "clover":
        return _CLOVER_SHARE, "Clover"
    if plain_name(device.platform) == "rusticl":
        return _RUSTICL_SHARE, "rusticl"
    return 1.0, None


def _worded_factor(trusted: float | None, typical: int, reported: float | None, unit: str) -> str:
    """Word the figure that was used, and say so if it is not the one that the driver reported.

    ``trusted`` is the driver's figure once it is corrected, or None if ``typical`` stands in.

    >>> _worded_factor(None, 1100, 300, "MHz")
    '1100 MHz (assumed, 300 reported)'
    """
    remarks = []
    if not trusted:
        remarks.append("assumed")
    if reported and reported != trusted:
        remarks.append(f"{reported:g} reported")

    text = f"{trusted or typical:g} {unit}"
    if remarks:
        text += f" ({', '.join(remarks)})"
    return text
