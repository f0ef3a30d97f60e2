import random

import pytest

from clpolicy import evaluate
from tests.helpers import cpu, gpu, machine_of, policy_of

AMD, NVIDIA = "AMD Accelerated Parallel Processing", "NVIDIA CUDA"


def device(name, platform, units=None, mhz=None, **facts):
    return gpu(name, platform=platform, compute_units=units, clock_mhz=mhz, **facts)


# Cards that are not in the benchmark's data, with their makers' FP32 peaks in GFLOPS.
@pytest.mark.parametrize(
    ("card", "published"),
    [
        (device("NVIDIA GeForce RTX 4090", NVIDIA, 128, 2520, compute_capability="8.9"), 82_600),
        (device("NVIDIA GeForce RTX 3080", "Portable Computing Language", 68, 1710), 29_800),
        (device("Tesla P100-PCIE-16GB", NVIDIA, 56, 1303), 9_300),
        (device("NVIDIA A30", NVIDIA, 56, 1440), 10_300),
        (device("GeForce GTX 680", NVIDIA, 8, 1006), 3_090),
        (device("gfx1030", AMD, 40, 2250), 23_040),
        (device("AMD Radeon RX 6900 XT (radeonsi, navi21, LLVM 17)", "rusticl", 80, 2250), 23_040),
        (device("gfx942:sramecc+:xnack-", AMD, 304, 2100), 163_400),
        (device("Cypress", AMD, 20, 850), 2_720),
        (device("AMD Radeon Pro 5500M Compute Engine", "Apple", 24, 1300), 4_000),
        (device("Intel(R) Arc(TM) A770 Graphics", "Intel(R) OpenCL Graphics", 512, 2400), 19_660),
        (device("Intel(R) Arc(TM) 140V GPU (16GB)", "Intel(R) OpenCL Graphics", 64, 1950), 3_990),
        (
            device("Intel(R) Data Center GPU Max 1550", "Intel(R) OpenCL Graphics", 1024, 1600),
            52_400,
        ),
        (device("Mesa Intel(R) Arc(tm) B570 Graphics (BMG G21)", "rusticl", 18, 2500), 11_520),
        (device("NV167", "rusticl", 14, 1665), 2_980),
        (device("Apple M2 Max", "Apple", 38, 1000), 13_600),
    ],
    ids=lambda value: value["name"] if isinstance(value, dict) else "",
)
def test_estimates_are_near_published_peaks(card, published):
    assert machine_of(card).devices[0].gflops == pytest.approx(published, rel=0.05)


@pytest.mark.parametrize(
    ("card", "least", "most"),
    [
        (device("AMD Radeon RX 580 Compute Engine", "Apple", 36, 300), 4000, 7000),
        (device("NVIDIA GeForce RTX 3060", "OpenCLOn12", 1, 12), 5000, 12_000),
        (device("FD650", "rusticl", 9999, 587), 500, 1500),
        (device("gfx902", AMD, 27, 1600), 1000, 2000),
        (device("something new", None), 1, 1000),
        (cpu("Xeon @ 3.00GHz", None, compute_units=8, clock_mhz=0), 384, 384),
    ],
)
def test_false_figures_do_not_carry_over(card, least, most):
    assert least <= machine_of(card).devices[0].gflops <= most


def test_double_precision_follows_the_architecture():
    a100, geforce, none = machine_of(
        device("A100", NVIDIA, 108, 1410),
        device("RTX 4090", NVIDIA, 128, 2520),
        device("Apple M1", "Apple", 8, extensions=[]),
    ).devices
    assert [round(d.gflops_fp64, -1) for d in (a100, geforce, none)] == [9750, 1290, 0]


@pytest.mark.parametrize(
    ("given", "vendor", "traits"),
    [
        (cpu("AMD EPYC", vendor_name="Intel(R) Corporation"), "amd", set()),
        (cpu("AMD C-60 APU with Radeon(tm) HD Graphics"), "amd", set()),
        (gpu("gfx90c:xnack-", unified_memory=False), "amd", {"integrated"}),
        (gpu("gfx1100", unified_memory=False), "amd", set()),
        (gpu("Intel(R) Graphics [0x56a5]"), "intel", set()),
        (gpu("Intel(R) UHD Graphics 770"), "intel", {"integrated"}),
        (gpu("NVIDIA Tegra X1"), "nvidia", {"integrated"}),
        (gpu("Mali-G52", platform="clvk"), "arm", {"integrated", "layered"}),
        (
            gpu("Microsoft Basic Render Driver", platform="OpenCLOn12"),
            "microsoft",
            {"emulated", "layered"},
        ),
        (gpu("Tahiti"), "amd", set()),
        (gpu("Microsoft Direct3D12 (NVIDIA T400)", platform="clvk"), "nvidia", {"layered"}),
        (gpu("x", vendor="NVIDIA Corporation"), "nvidia", set()),
    ],
)
def test_traits(given, vendor, traits):
    (found,) = machine_of(given).devices
    assert found.vendor == vendor
    assert {
        name for name in ("integrated", "emulated", "layered") if getattr(found, name)
    } == traits


UUID, OTHER_UUID, ZEROS = "12" * 16, "34" * 16, "0" * 32
ROCM, MESA = device("gfx1030", AMD, 40), device("AMD SIENNA_CICHLID (DRM 3.44)", "Clover", 80)
HARDWARE = {
    "an address beats differing UUIDs": (
        1,
        [ROCM | {"pci": "03:00.0", "uuid": UUID}, MESA | {"pci": "03:00.0", "uuid": OTHER_UUID}],
    ),
    "domains differ": (2, [ROCM | {"pci": "1:03:00.0"}, MESA | {"pci": "2:03:00.0"}]),
    "a UUID": (1, [gpu("a", platform="p", uuid=UUID), gpu("b", platform="q", uuid=UUID)]),
    "a placeholder UUID": (
        2,
        [gpu("a", platform="p", uuid=ZEROS), gpu("b", platform="q", uuid=ZEROS)],
    ),
    "side by side": (2, [ROCM | {"pci": "03:00.0", "uuid": UUID}] * 2),
    "chip and count": (3, [ROCM | {"pci": "03:00.0"}, ROCM | {"pci": "04:00.0"}, MESA, MESA, MESA]),
    "one chip, cut differently": (2, [ROCM, MESA | {"compute_units": 72}]),
    "a layer, by the board's name": (
        1,
        [
            ROCM | {"board": "AMD Radeon RX 6900 XT"},
            device("AMD Radeon RX 6900 XT", "OpenCLOn12", 1),
        ],
    ),
    "a generic board name": (
        2,
        [ROCM | {"board": "AMD Radeon Graphics"}, device("AMD Radeon Graphics", "OpenCLOn12", 1)],
    ),
    "the CPU": (
        1,
        [cpu("pthread-x", platform="p"), cpu("x", platform="q"), cpu("llvmpipe", platform="r")],
    ),
}


@pytest.mark.parametrize("case", HARDWARE)
def test_hardware_and_ids_in_any_order(case):
    count, devices = HARDWARE[case]
    rng, seen = random.Random(0), set()
    for _ in range(6):
        found = machine_of(*rng.sample(devices, len(devices))).devices
        assert len({d.hardware for d in found}) == count
        assert len({d.id for d in found}) == len(devices)
        seen.add(frozenset((d.id, d.name, d.pci, d.hardware) for d in found))
    assert len(seen) == 1


def test_an_id_outlives_a_new_kernel_and_driver():
    before = device("AMD NAVI14 (DRM 3.40.0, 5.11.7, LLVM 11.1.0)", "Clover", driver_version="21.0")
    after = device("AMD NAVI14 (DRM 3.57.0, 6.8.0, LLVM 17.0.6)", "Clover", driver_version="24.0")
    assert machine_of(before).devices[0].id == machine_of(after, cpu()).devices[0].id


def test_corrections_match_the_uncorrected_facts_and_the_rest_is_derived_again():
    machine = machine_of(device("gfx900", AMD, 10, 1000, extensions=[]))
    corrections = [
        {"match": {"name": "gfx900"}, "set": {"name": "gfx906", "compute_units": 1}},
        {"match": {"name": "gfx906"}, "set": {"global_memory": 1}},
        {
            "match": {"compute_units": "==10"},
            "set": {"compute_units": 20, "extensions": "cl_khr_fp64"},
        },
    ]
    facts = evaluate(policy_of("a:", corrections=corrections), machine)["a"].chosen[0].facts
    assert (facts.gflops, facts.fp64, facts.global_memory) == (2560, True, None)
    assert facts.id == machine.devices[0].id


INTEL = "Intel(R) OpenCL Graphics"


@pytest.mark.parametrize(
    ("card", "ratio"),
    [
        (device("NVIDIA H800 PCIe", NVIDIA, 114, 1755), 64),
        (device("NVIDIA H20", NVIDIA, 78, 1980), 64),
        (device("NVIDIA H200", NVIDIA, 132, 1980), 2),
        (device("GeForce GTX 580", NVIDIA, 16, 1544), 8),
        (device("Tesla C2070", NVIDIA, 14, 1150), 2),
        (device("GeForce GTX 560", NVIDIA, 7, 1620), 12),
        (device("Quadro K5200", NVIDIA, 12, 771, compute_capability="3.5"), 24),
        (device("Tesla K40c", NVIDIA, 15, 745), 3),
        (device("Hawaii", AMD, 44, 930, board="AMD FirePro W9100"), 2),
        (device("Hawaii", AMD, 44, 1000, board="AMD Radeon R9 200 Series"), 8),
    ],
)
def test_double_precision_follows_the_product_line(card, ratio):
    (found,) = machine_of(card).devices
    assert round(found.gflops / found.gflops_fp64) == ratio


@pytest.mark.parametrize(
    ("name", "facts", "lanes", "integrated"),
    [
        ("Intel(R) Graphics", {}, 8, True),
        ("Intel(R) Graphics", {"ip_version": "30.1.0"}, 16, True),
        ("Intel(R) Graphics", {"ip_version": "20.2.0"}, 16, False),
        ("Intel(R) Graphics", {"pci_id": "0x6420"}, 16, True),
        ("Intel(R) Graphics [0xb0b0]", {}, 16, True),
        ("Intel(R) Arc(TM) Graphics", {"pci_id": "7D55"}, 8, True),
        ("Intel(R) Arc(TM) B370 GPU", {"unified_memory": False}, 16, True),
        ("Intel(R) Arc(TM) Pro B50 Graphics", {}, 16, False),
        ("Intel(R) Iris(R) Xe Graphics", {"pci_id": "0x4908"}, 8, False),
    ],
)
def test_intels_generations(name, facts, lanes, integrated):
    (found,) = machine_of(device(name, INTEL, 64, 1000, **facts)).devices
    assert (found.gflops, found.integrated) == (64 * lanes * 2, integrated)


@pytest.mark.parametrize(
    ("name", "board", "units", "integrated"),
    [
        ("gfx1100", "AMD Radeon 780M", 6, True),
        ("gfx1030", "AMD Radeon Graphics", 6, True),
        ("gfx900", "Renoir", 8, True),
        ("gfx1030", "AMD Radeon Graphics", 40, False),
        ("gfx1030", "AMD Radeon RX 6500 XT", 8, False),
        ("gfx900", "Vega 10 XL/XT [Radeon RX Vega 56/64]", 64, False),
    ],
)
def test_a_board_outweighs_an_overridden_gfx_name(name, board, units, integrated):
    assert machine_of(device(name, AMD, units, board=board)).devices[0].integrated == integrated


def test_a_layered_device_of_unknown_vendor_is_told_by_its_name():
    cards = [
        gpu(n, platform="clvk", vendor_name="Unknown vendor") for n in ("V3D 4.2.14", "RADV X")
    ]
    assert [found.vendor for found in machine_of(*cards).devices] == ["broadcom", "amd"]


@pytest.mark.parametrize("versions", [("3679.0", "3652.0"), ("99.1", "100.0"), ("1.10", "1.9")])
def test_of_two_views_on_platforms_of_one_name_the_newer_driver_wins_a_tie(versions):
    views = [
        ROCM | {"pci": "03:00.0", "platform_index": index, "driver_version": version}
        for index, version in enumerate(versions)
    ]
    winner, loser = evaluate(policy_of("a:"), machine_of(*views))["a"].candidates
    assert winner.facts.driver_version == max(versions, key=lambda v: [*map(int, v.split("."))])
    assert loser.reasons


INTEL = "Intel(R) OpenCL Graphics"


@pytest.mark.parametrize(
    ("card", "integrated"),
    [
        (device("gfx900:xnack-", AMD, 8, board="AMD Radeon Graphics", unified_memory=False), True),
        (device("gfx906", AMD, 60, board="AMD Radeon Graphics", unified_memory=False), False),
        (device("gfx942", AMD, 228, board="AMD Instinct MI300A Accelerator"), True),
        (device("gfx1030", AMD, 6, board="AMD Ryzen 7 7735HS", unified_memory=False), True),
        (device("gfx1100", AMD, 48, board="Radeon RX 7900 XTX", unified_memory=True), False),
        (device("NVIDIA GeForce RTX 3080", "rusticl", unified_memory=True), False),
        (device("GeForce 310M", NVIDIA, unified_memory=False), False),
        (device("NVIDIA GB10", NVIDIA, unified_memory=False), True),
        (device("Intel(R) Arc(TM) A770 Graphics", INTEL, unified_memory=True), False),
        (device("Intel(R) Graphics", INTEL, ip_version="35.11.0", unified_memory=False), False),
        (device("Intel(R) Graphics", INTEL, ip_version="40.1.0", unified_memory=False), False),
        (device("Intel(R) Graphics", INTEL, ip_version="40.1.0", unified_memory=True), True),
    ],
    ids=lambda value: value["name"] if isinstance(value, dict) else None,
)
def test_a_known_chip_or_board_outweighs_the_drivers_flag(card, integrated):
    assert machine_of(card).devices[0].integrated == integrated


@pytest.mark.parametrize(
    ("card", "twin"),
    [
        (device("gfx1030", AMD, 80, 2250), device("gfx1030", AMD, 40, 2250)),
        (
            device("gfx902", AMD, 11, 1100, board="AMD Athlon Silver 3050U with Radeon Graphics"),
            device("gfx902", AMD, 2, 1100),
        ),
        (
            device("AMD Radeon Graphics (radeonsi, strix_halo, ACO)", "rusticl", 40, 2900),
            device("AMD Radeon Graphics (radeonsi, gfx1151, ACO)", "rusticl", 40, 2900),
        ),
    ],
)
def test_one_chip_has_one_speed_however_its_driver_counts_or_names_it(card, twin):
    first, second = (machine_of(it).devices[0] for it in (card, twin))
    assert (first.gflops, first.gflops_fp64) == (second.gflops, second.gflops_fp64)


@pytest.mark.parametrize(
    ("text", "version"),
    [("OpenCL 3.0 QUALCOMM build: commit unknown Compiler E031.41.03.36", "31.41.03.36"),
     ("OpenCL 1.2 V6.2.4.p1.150331", "6.2.4"), ("R535", "535"), ("nightly", None)],
)  # fmt: skip
def test_a_drivers_version_is_found_behind_words(text, version):
    found = machine_of(gpu("x", driver_version=text)).devices[0].driver_version
    assert found.startswith(version) if version else found is None


def test_all_views_of_a_cpu_have_one_speed_and_one_largest_cache():
    xeon = {"name": "Xeon", "type": "cpu", "compute_units": 8, "vector_width": 8, "fp64": True}
    pocl = xeon | {
        "platform": "Portable Computing Language",
        "clock_mhz": 1900,
        "cache_size": 2**24,
    }
    intel = xeon | {"platform": "Intel(R) OpenCL", "cache_size": 2**18}
    card = {"name": "card", "type": "gpu", "cache_size": 2**20}
    *views, other = machine_of(pocl, intel, card).devices
    assert {(d.gflops, d.gflops_fp64, d.last_level_cache) for d in views} == {(243.2, 121.6, 2**24)}
    assert other.last_level_cache is machine_of(intel).devices[0].last_level_cache is None


@pytest.mark.parametrize(
    ("name", "lanes"),
    [("T760", 8), ("G31", 8), ("G72", 12), ("G52", 24), ("G76", 24), ("G57", 32), ("G78", 32),
     ("G510", 48), ("G610 r0p0", 64), ("LODX", 64), ("G715", 128)],
)  # fmt: skip
def test_each_family_of_mali_has_its_lanes(name, lanes):
    (found,) = machine_of(device(f"Mali-{name}", "ARM Platform", 4, 1000)).devices
    assert found.gflops == 4 * lanes * 2
