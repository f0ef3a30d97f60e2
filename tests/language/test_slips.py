"""A value that is surely a slip is an error that shows what to type, and nothing real is one."""

import re
from pathlib import Path

import pytest
import yaml

from clpolicy import InvalidMachineError, InvalidPolicyError, evaluate, load_policy
from clpolicy.facts.extensions import EXTENSIONS
from clpolicy.facts.vendors import VENDORS
from clpolicy.typos import meant_by
from tests.helpers import (
    corpus_machines,
    gpu,
    machine_of,
    names,
    need,
    needs_corpus,
    plan_of,
    policy_of,
    write,
)

# Each slip, with the line that its help must show.
SLIPS = [
    *(("vendor", word, "vendor: nvidia") for word in ("nvida", "nivdia", "nvvidia", "nvidea")),
    ("vendor", "INTLE", "vendor: intel"),
    ("vendor", "Nvidea Corporation", "vendor: nvidia"),
    ("vendor", "qual*", "vendor: qualcomm"),
    ("vendor", "^intel", "vendor: intel"),
    *(("vendor", f"nvidia{sign}amd", "vendor: [nvidia, amd]") for sign in ("/", " or ", ", ", " ")),
    ("vendor", "nvidia, tenstorrent", "vendor: [nvidia, tenstorrent]"),
    *(("vendor", f"{sign}amd", "not: {vendor: amd}") for sign in ("not ", "!", "!=", "non-", "-")),
    ("vendor", "\u201eintel\u201c", "vendor: intel"),
    *(
        ("extensions", f"cl_khr_{end}", "extensions: cl_khr_fp64")
        for end in ("pf64", "f64", "fo64")
    ),
    ("platform_extensions", "cl_khr_idc", "platform_extensions: cl_khr_icd"),
    ("extensions", "!cl_khr_fp64", "not: {extensions: cl_khr_fp64}"),
    ("name", "A100|H100", "name: [A100, H100]"),
    ("name", "RTX (3060|4060) Ti", "name: [RTX 3060 Ti, RTX 4060 Ti]"),
    ("name", "^NVIDIA", "name: NVIDIA"),
    ("name", "Graphics$", "name: Graphics"),
    ("name", "/RTX/", "name: RTX"),
    *(("name", f"RTX 40{mark}0", 'name: "RTX 40*0"') for mark in ("?", "[67]", r"\d", ".+")),
    ("name", "Arc [AB]", 'name: "Arc *"'),
    ("name", "GTX [0-9]{4}", 'name: "GTX *"'),
    *(("name", f"{sign}RTX", "not: {name: RTX}") for sign in ("!", "!= ", "not ", "\uff01")),
    ("name", "=RTX", 'name: "==RTX"'),
    *(("name", f"A10{sign}A40", "name: [A10, A40]") for sign in "\u3001\uff0c\uff1b"),
    ("extensions", "-cl_khr_fp64", "not: {extensions: cl_khr_fp64}"),
    ("name", "(TM)", "name: Iris"),
    ("name", "RTX 4060, RTX 4070", "name: [RTX 4060, RTX 4070]"),
    ("board", "Vega [a, b];Fiji", 'board: ["Vega [a, b]", Fiji]'),
    ("platform", "rusticl|clover", "platform: [rusticl, clover]"),
    *(("name", f"{a}RTX{b}", "name: RTX") for a, b in ("\u00ab\u00bb", "\u300c\u300d", "''", "``")),
    ("name", "==\u201cRTX\u201d", 'name: "==RTX"'),
    ("id", "\u2018gpu-525495\u2019", "id: gpu-525495"),
    *((fact, ">=8", f'{fact}: ">=8 GiB"') for fact in ("global_memory", "max_allocation")),
    ("free_memory", ">=2, <8192", 'free_memory: ">=2 GiB, <8192 MiB"'),
    ("global_memory", "<1048576", 'global_memory: "<1048576 B"'),
    ("cache_size", ">=8", 'cache_size: ">=8 MiB"'),
    ("last_level_cache", ">=1023", 'last_level_cache: ">=1023 KiB"'),
    ("driver_version", [">=600", "<700"], 'driver_version: ">=600, <700"'),
    ("driver_version", ["!=535", "!=550"], 'driver_version: "!=535, !=550"'),
    ("opencl_version", ["<=1.2", ">1.2"], 'opencl_version: "<=1.2, >1.2"'),
]
PLACES = {
    "deny": lambda test: policy_of("a:", deny=[{"match": test}]),
    "require": lambda test: policy_of({"a": {"require": {"not": test}}}),
    "rule": lambda test: policy_of({"a": {"rules": [{"match": {"any": [test]}}]}}),
    "prefer": lambda test: policy_of({"a": {"prefer": [{"match": test}]}}),
    "quirk": lambda test: policy_of({"a": {"quirks": [{"match": test, "settings": {}}]}}),
    "correction": lambda test: policy_of("a:", corrections=[{"match": test, "set": {"ecc": True}}]),
    "variant": lambda test: policy_of("a:", programs={"p": [{"source": "x", "match": test}]}),
}


def helps_of(policy):
    with pytest.raises(InvalidPolicyError) as caught:
        load_policy(policy)
    return [finding.help for finding in caught.value.findings]


@pytest.mark.parametrize(("fact", "typed", "line"), SLIPS, ids=ascii)
def test_a_slip_is_an_error_that_shows_a_line_which_is_accepted(fact, typed, line):
    (help,) = helps_of(PLACES["deny"]({fact: typed}))
    assert line in help
    assert load_policy(PLACES["deny"](yaml.safe_load(line))).deny


@pytest.mark.parametrize("place", PLACES)
def test_a_slip_is_an_error_in_every_condition(place):
    assert "vendor: nvidia" in helps_of(PLACES[place]({"vendor": "nvidea"}))[0]


def test_a_slip_is_an_error_in_a_selector():
    with pytest.raises(InvalidPolicyError, match="vendor: nvidia"):
        plan_of("a:", gpu("x"), pins={"a": {"vendor": "nvidea"}})


@pytest.mark.parametrize(
    ("change", "line"),
    [({"vendor": "nvida"}, "vendor: nvidia"), ({"vendor": "amd/intel"}, "tests nothing"),
     ({"extensions": "-cl_khr_fp64"}, "tests nothing"), ({"name": "A, B"}, "tests nothing"),
     ({"global_memory": 8}, "global_memory: 8 GiB"), ({"name": "\u201cX\u201d"}, "name: X"),
     ({"extensions": ["cl_khr_fp16", "cl_khr_pf64"]}, "cl_khr_fp64")],
)  # fmt: skip
def test_a_slip_is_an_error_in_what_a_correction_sets(change, line):
    (help,) = helps_of(policy_of("a:", corrections=[{"match": {}, "set": change}]))
    assert line in help


@pytest.mark.parametrize(
    "test",
    [{"name": "V3D 7.*"}, {"name": "Radeon (TM) [x] A+"}, {"name": "Intel(R) Graphics [0x56a1]"},
     {"name": "AD104GL [L4]"}, {"name": "Graphics[0x56a1]"}, {"name": "LLVM 15.0.6, 256 bits)"},
     {"name": "RX 6800 (navi21, LLVM"}, {"name": "AMD A9-9420 RADEON R5, 5 COMPUTE CORES 2C+3G"},
     {"vendor_name": "Advanced Micro Devices, Inc."}, {"driver_text": "a; b"},
     {"vendor": "tenstorrent"}, {"vendor": "Mesa/X.org"}, {"vendor": "AMD/ATI"},
     {"vendor": "Samsung Electronics Co., Ltd."}, {"extensions": "cl_khr_fp8"},
     {"opencl_c_features": "cl_khr_pf64"}, {"global_memory": ">0"}, {"global_memory": ">=1"},
     {"global_memory": ">=1048577"}, {"cache_size": ">=1024"}, {"global_memory": ">=8 B"},
     {"local_memory": ">=512"}, {"driver_version": ["<470", ">470"]}, {"driver_version": [">=0"]},
     {"driver_version": ["<=1.2", ">=1.3.1"]}, {"driver_version": [">0.1", "==0.1"]}],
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


@pytest.mark.parametrize("typed", ["v3.0", "\u201c3.0\u201d", "3,0", "three"])
def test_a_typed_version_is_read_as_meant_or_refused(typed):
    try:
        (device,) = machine_of(gpu("x", opencl_version=typed)).devices
    except InvalidMachineError:
        return
    assert device.opencl_version == "3.0"


@pytest.mark.parametrize(
    "text",
    ["3661.0 (PAL,LC)", "2617.0 (HSA1.1,LC)", "3.1+debian", "25.0.7-2", "1.2 1.0", "Oclgrind 21.10",
     "3.0 CLVK on Vulkan v1.2.289", "OpenCL 1.2 V6.2.4.p1.150331"],
)  # fmt: skip
def test_a_drivers_version_can_be_pasted_whole(text):
    cards = gpu("this", 1, driver_version=text), gpu("other", 9, driver_version="9999.0")
    role = {"a": {"require": {"driver_version": f"=={text}, >0"}}}
    assert names(plan_of(role, *cards)) == {"a": ["this"]}


@pytest.mark.parametrize(
    "test",
    [{"driver_version": f"=={text}"}
     for text in ("470.6 or 510.1", "470.6-510.2", "470-510", "470.6 510.2", "535.x", "535.1+",
                  "470 (beta)")]
    + [{"opencl_version": "==3.0 CUDA"}],
    ids=str,
)  # fmt: skip
def test_no_second_version_is_dropped_from_a_test(test):
    assert helps_of(PLACES["deny"](test)) == ["write dotted integers, like 1.2"]


def test_names_from_the_registry_are_known():
    assert {"cl_khr_unified_svm", "cl_img_scheduling_controls", "cl_img_yuv_image"} <= EXTENSIONS


@pytest.mark.linux
def test_every_extension_in_the_headers_of_khronos_is_accepted():
    need(headers := Path("/usr/include/CL"))
    text = "".join(header.read_text("utf-8") for header in headers.glob("*.h"))
    extensions = sorted(set(re.findall(r"(?m)^(?:#define|/?\*+) +(cl_[a-zA-Z]+_\w+)\b", text)))
    assert len(extensions) > 50
    assert load_policy(PLACES["deny"]({"extensions": extensions})).deny


@needs_corpus
def test_every_real_device_can_be_named_by_its_own_facts():
    texts = ("name", "board", "platform", "vendor_name", "version_text", "driver_text", "vendor")
    tested = 0
    for machine in corpus_machines():
        for device in machine.devices:
            condition = {fact: getattr(device, fact) for fact in texts if getattr(device, fact)}
            for fact in ("extensions", "platform_extensions"):
                condition |= {fact: getattr(device, fact)} if getattr(device, fact) else {}
            if device.driver_version:
                condition["driver_version"] = f"=={device.driver_text}"
            selectors = [condition, device.name, f"=={device.name}", device.board or device.id]
            # Intel's runtime calls itself the vendor of AMD's processors.
            if device.vendor_name and not (
                device.vendor == "amd" and "Intel" in device.vendor_name
            ):
                selectors.append({"vendor": device.vendor_name})
            for selector in selectors:
                assert device in machine.select(selector), selector
            assert device not in machine.select(f"!{device.name}")
            tested += 1
    assert tested > 150
