"""The dumps beside this file are typed for these tests, in the shapes that clinfo prints."""

import json
import textwrap
import warnings
from pathlib import Path

import pytest

from clpolicy import InvalidMachineError, PolicyWarning, evaluate, load_machine
from tests.helpers import (
    CORPUS,
    machine_of,
    need,
    needs_corpus,
    policy_of,
    python,
    run,
)

DUMPS = Path(__file__).with_name("dumps")
INDEX = json.loads((CORPUS / "machines/index.json").read_text("utf-8")) if CORPUS else {}


def facts(device, *names):
    return tuple(getattr(device, name) for name in names)


@pytest.mark.parametrize("form", ["raw", "json"])
def test_the_formats_agree(form):
    assert load_machine(DUMPS / f"{form}.txt") == load_machine(DUMPS / "plain.txt")


def test_plain():
    tesla, quadro = load_machine(DUMPS / "plain.txt").devices
    assert facts(quadro, "name", "platform", "platform_version") == (
        "Quadro P400",
        "NVIDIA CUDA",
        "3.0",
    )
    assert facts(tesla, "pci", "compute_capability", "clock_mhz") == ("0001:00:1e.0", "7.5", 1590)
    assert facts(tesla, "local_memory", "out_of_order", "spirv_version") == (None, True, ())
    assert tesla.opencl_c_version == ("1.0", "1.1", "1.2", "3.0")
    assert tesla.opencl_c_features == ("__opencl_c_fp64", "__opencl_c_int64")


def test_amds_with_a_signed_bus_a_lost_line_break_and_a_wrapped_line():
    (apu,) = load_machine(DUMPS / "amd.txt").devices
    assert facts(apu, "board", "pci", "cache_line_size") == ("AMD Radeon 680M", "0000:e5:00.0", 64)
    assert facts(apu, "svm", "out_of_order", "unified_memory", "integrated") == (
        True,
        False,
        False,
        True,
    )
    assert apu.extensions == ("cl_amd_media_ops", "cl_khr_fp16", "cl_khr_fp64")


PASTES = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "quoted": lambda text: textwrap.indent(text, "> > ").encode(),
    "prose": lambda text: (
        f"Version: 2\nDevice Name is odd:\n```\n$ clinfo\n{text}```\nName: Jo\n".encode()
    ),
    "forum": lambda text: f"see [code]{text.rstrip()}[/code]\n".encode(),
    "CI log": lambda text: textwrap.indent(text, "2026-01-02T03:04:05.6Z ").encode(),
    "double-spaced": lambda text: text.replace("\n", "\n\n").encode(),
    "Latin-1 prose": lambda text: f"Grüße\n{text}".encode("latin-1"),
}


@pytest.mark.parametrize("dump", sorted(DUMPS.iterdir()), ids=lambda path: path.stem)
@pytest.mark.parametrize("paste", PASTES)
def test_a_paste_gives_the_same_machine(tmp_path, dump, paste):
    (tmp_path / "paste").write_bytes(PASTES[paste](dump.read_text()))
    assert load_machine(tmp_path / "paste") == load_machine(dump)


@pytest.mark.parametrize("form", ["plain", "raw", "json"])
def test_a_dump_cut_anywhere_gives_whole_devices_and_says_so(tmp_path, form):
    text, path = (DUMPS / f"{form}.txt").read_text(), tmp_path / "cut"
    whole = load_machine(DUMPS / f"{form}.txt").devices
    for end in range(200, text.rindex("cl_khr_fp64") + 8, 5):
        path.write_text(text[:end])
        devices, complaints = outcome(path)
        assert "cut short" in complaints
        assert devices[:1] in ((), whole[:1])


def test_lines_that_a_terminal_wrapped_are_rejoined(tmp_path):
    lines = (DUMPS / "plain.txt").read_text().splitlines()
    pieces = [line[start : start + 70] for line in lines for start in range(0, len(line), 70)]
    (tmp_path / "wrapped").write_text("\n".join(pieces))
    assert load_machine(tmp_path / "wrapped") == load_machine(DUMPS / "plain.txt")


def outcome(path):
    """The devices, and the text of the warnings or of the error."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", PolicyWarning)
        try:
            return load_machine(path).devices, " ".join(str(w.message) for w in caught)
        except InvalidMachineError as error:
            return (), str(error)


@pytest.mark.parametrize(
    "text", ["", "clinfo: command not found", "Platform #0: Clover\n `-- Device #0: x", "{}", "[1]"]
)
def test_text_that_is_no_dump_is_an_error(tmp_path, text):
    (tmp_path / "text").write_text(text)
    with pytest.raises(InvalidMachineError):
        load_machine(tmp_path / "text")


def test_two_dumps_are_ambiguous(tmp_path):
    (tmp_path / "two").write_text(2 * (DUMPS / "amd.txt").read_text())
    with pytest.raises(InvalidMachineError, match="a second dump"):
        load_machine(tmp_path / "two")


def test_the_real_clinfo_and_the_live_probe_agree(tmp_path, drivers):
    need("clinfo")
    environ = drivers.add_system("pocl", "mesa", "rusticl")
    # clinfo's loader lacks the wheel's PoCL; naming a library in place of a folder hides it here.
    libraries = [icd.read_text().strip() for icd in Path(environ["OCL_ICD_VENDORS"]).iterdir()]
    live = environ | {"OCL_ICD_FILENAMES": ":".join(libraries[1:]), "OCL_ICD_VENDORS": libraries[0]}
    # PoCL takes these from the moment's free memory and clock.
    steady = {"POCL_MEMORY_LIMIT": "1"}
    outputs = [python("-m", "clpolicy", "devices", "--format", "json", environ=live | steady)]
    outputs += [
        run("clinfo", *form, environ=environ | steady) for form in ([], ["--raw"], ["--json"])
    ]

    seen = []
    for output in outputs:
        (tmp_path / "dump").write_text(output.stdout)
        machine = load_machine(tmp_path / "dump")
        plan = evaluate(policy_of("{a: {}, b: {require: {emulated: true}}}"), machine)
        unsteady = ("platform_index", "clock_mhz", "gflops", "gflops_fp64")
        devices = {d.id: vars(d) | dict.fromkeys(unsteady) for d in machine.devices}
        seen.append((devices, [c.facts.id for role in plan.values() for c in role.candidates]))
    assert len(seen[0][0]) == 3
    for other in seen[1:]:
        assert other == seen[0]


@needs_corpus
@pytest.mark.parametrize("name", INDEX)
def test_the_corpus(name):
    known = INDEX[name]
    devices, complaints = outcome(CORPUS / "machines" / name)
    if known.get("cut_short"):
        assert "cut short" in complaints
        return
    assert not complaints
    assert len(devices) == len(known["devices"])
    for device, (device_name, units, memory) in zip(devices, known["devices"], strict=True):
        assert facts(device, "name", "compute_units") == (device_name, units)
        assert memory in (None, device.global_memory)
        always_printed = ("images", "local_memory", "cache_size", "extensions", "platform_version")
        assert None not in facts(device, *always_printed)

    reported = [
        {k: v for k, v in vars(d).items() if k not in (*d.derived, "derived")} for d in devices
    ]
    for machine in (machine_of(*reported), machine_of(*reversed(reported))):
        gpus = {device.hardware for device in machine.devices if device.type == ("gpu",)}
        assert len(gpus) == known.get("gpus", len(gpus))
        if "fastest" in known:
            best = evaluate(policy_of("a:"), machine)["a"].chosen[0].facts
            assert [best.name, best.compute_units] in known["fastest"]
