"""The dumps beside this file are typed for these tests, in the shapes that clinfo prints."""

import json
import random
import re
import textwrap
import warnings
from pathlib import Path

import pytest

from clpolicy import InvalidMachineError, PolicyWarning, evaluate, load_machine
from clpolicy.facts.table import FACTS
from tests.helpers import (
    CORPUS,
    machine_of,
    need,
    needs_corpus,
    policy_of,
    python,
    run,
    write,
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
def test_a_dump_cut_anywhere_gives_no_wrong_fact_and_says_so(tmp_path, form):
    text, path = (DUMPS / f"{form}.txt").read_text(), tmp_path / "cut"
    whole = load_machine(DUMPS / f"{form}.txt").devices
    for end in range(200, text.rindex("cl_khr_fp64") + 8, 5):
        path.write_text(text[:end])
        devices, complaints = outcome(path)
        assert "cut short" in complaints
        assert_no_wrong_fact(devices, whole)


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


def as_mailed(text, width, quoting=""):
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    pieces = (piece for line in text.splitlines() for piece in wrapper.wrap(line) or [""])
    return "".join(f"{quoting}{piece}\n" for piece in pieces)


def dump_with(*rows):
    start = [("Number of platforms", 1), ("  Platform Name", "Apple"), ("Number of devices", 1)]
    return "".join(f"{label:50}{value}\n" for label, value in (*start, *rows))


@pytest.mark.parametrize(("width", "quoting"), [(74, ""), (76, "> "), (100, "")])
@pytest.mark.parametrize("form", ["plain", "amd", "json"])
def test_lines_that_a_mail_program_wrapped_are_rejoined(tmp_path, form, width, quoting):
    mailed = as_mailed((DUMPS / f"{form}.txt").read_text(), width, quoting)
    devices, _ = outcome(write(tmp_path / "mail", mailed))
    assert devices == load_machine(DUMPS / f"{form}.txt").devices


def test_one_wrapped_line_is_rejoined_with_a_warning_and_prose_is_not(tmp_path):
    name = "NVIDIA GeForce RTX 4060 Laptop GPU"
    text = dump_with(("  Device Name", name), ("  Device Type", "GPU"), ("  Device Vendor", name))
    (device,), complaints = outcome(write(tmp_path / "mail", as_mailed(text, 72)))
    assert (device.name, ":4:1: long lines are wrapped" in complaints) == (name, True)
    (device,), complaints = outcome(write(tmp_path / "prose", f"{text}Thanks for looking\n"))
    assert (device.vendor_name, "lines are wrapped" in complaints) == (name, False)


@needs_corpus
@pytest.mark.slow
@pytest.mark.parametrize("width", [72, 78, 100])
def test_no_real_dump_is_misread_in_silence_once_it_is_mailed(tmp_path, width):
    for name in INDEX:
        path = CORPUS / "machines" / name
        mailed = as_mailed(path.read_text("utf-8", "replace"), width)
        devices, complaints = outcome(write(tmp_path / "mail", mailed))
        assert devices == outcome(path)[0] or "lines are wrapped" in complaints, name


def test_a_drivers_text_is_whole_though_it_looks_like_two_lines(tmp_path):
    text = "OpenCL 2.0 QUALCOMM build: x Local Branch:  Remote Branch: y Compiler E031.37.12.01"
    rows = ("  Device Name", "Adreno"), ("  Driver Version", text), ("  Device Type", "GPU")
    (device,), _ = outcome(write(tmp_path / "dump", dump_with(*rows)))
    assert facts(device, "driver_text", "driver_version") == (text, "31.37.12.01")


def test_apples_dump_gives_its_system_and_when_cut_no_speed_in_double_precision(tmp_path):
    text = dump_with(("  Device Name", "Apple M1"), ("  Device Type", "GPU"))
    (device,), _ = outcome(write(tmp_path / "dump", text))
    assert facts(device, "os", "fp64", "gflops_fp64") == ("macos", None, None)


@pytest.mark.parametrize(
    ("version", "system"),
    [("3.0 PoCL 3.1  Linux, RELOC", "linux"), ("2.1 WINDOWS", "windows"), ("3.0 CUDA", None)],
)
def test_a_platforms_version_may_show_the_system(tmp_path, version, system):
    text = f"""
        Number of platforms  1
          Platform Name  P
          Platform Version  OpenCL {version}
          Platform Name  P
        Number of devices  1
          Device Name  x
          Device Type  CPU
    """
    (device,), _ = outcome(write(tmp_path / "dump", text))
    assert device.os == system


def assert_no_wrong_fact(devices, whole):
    def reported(device):
        own = {name: getattr(device, name) for name in FACTS if name not in device.derived}
        own["name"] = None if device.name == device.board else device.name  # it only stands in
        del own["available"]  # it also follows from the lines about clinfo's test kernel
        return {name: value for name, value in own.items() if value is not None}

    for device in devices:
        differences = (
            {k: v for k, v in reported(device).items() if getattr(other, k) != v} for other in whole
        )
        assert min(differences, key=len) == {}


def with_lines_dropped(text, rng):
    """Drop single lines, every line of some labels, or the end. An answer's lines stay together."""
    lines = re.split(r"\n(?!\s*(?:OpenCL C +0x|__opencl)|[a-z0-9]\w* cl_)", text)
    share, kind = rng.choice([0.02, 0.1, 0.3]), rng.choice(["lines", "labels", "end"])
    if kind == "end":
        return text[: rng.randrange(len(text))].rpartition(rng.choice("\n0e"))[0]
    labels = [re.sub(r"^\W*(\w+/\w+\])?\s*", "", line)[:14] for line in lines]
    keys = labels if kind == "labels" else range(len(lines))
    dropped = {key for key in dict.fromkeys(keys) if rng.random() < share}
    return "".join(f"{line}\n" for key, line in zip(keys, lines, strict=True) if key not in dropped)


def whole_dumps():
    public = [CORPUS / "machines" / name for name, known in INDEX.items() if "devices" in known]
    return [pytest.param(path, id=path.name) for path in (*sorted(DUMPS.iterdir()), *public)]


@pytest.mark.parametrize("path", whole_dumps())
@pytest.mark.slow
def test_lines_dropped_from_a_dump_never_give_a_wrong_fact(tmp_path, path):
    rng, whole = random.Random(path.name), outcome(path)[0]
    for _ in range(8):
        (tmp_path / "part").write_text(with_lines_dropped(path.read_text(errors="replace"), rng))
        assert_no_wrong_fact(outcome(tmp_path / "part")[0], whole)


def grep(form, pattern):
    lines = (DUMPS / f"{form}.txt").read_text().splitlines()
    return "".join(" ".join(line.split()) + "\n" for line in lines if re.search(pattern, line))


@pytest.mark.parametrize(
    ("form", "expected"),
    [("plain", [("Tesla T4", 40), ("Quadro P400", 2)]), ("amd", [("gfx1035", 6)]),
     ("raw", [("Tesla T4", 40), ("Quadro P400", 2)])],
)  # fmt: skip
def test_a_filtered_listing_with_its_spaces_collapsed(tmp_path, form, expected):
    (tmp_path / "part").write_text(grep(form, "(?i)name|device.type|compute.units"))
    with pytest.warns(PolicyWarning, match="lacks opencl_version, global_memory and ext") as caught:
        devices = load_machine(tmp_path / "part").devices
    assert [facts(device, "name", "compute_units") for device in devices] == expected
    assert (len(caught), devices[0].global_memory, devices[0].type) == (1, None, ("gpu",))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (grep("plain", "Device Name|compute units"), "`Tesla T4` has no device type"),
        (grep("plain", "Device Type|compute units"), "no name for 2 devices"),
        (grep("plain", "Device Name") + grep("plain", "Device Type"), "names stand apart"),
        (grep("plain", "Device (Name|Type)") + grep("plain", "compute units"), "names stand apart"),
        (
            "Device Name A\nDevice Name B\n$ clinfo | grep -m1 Type\nDevice Type GPU\n",
            "stand apart",
        ),
        (grep("raw", "CL_DEVICE_NAME"), "`Tesla T4` has no device type"),
        ("Device name shows up twice\nDevice Type GPU\n", "no name for 1 device"),
        ("Platform #0: Clover\n `-- Device #0: x\n", "`clinfo -l`, which has only names"),
    ],
)
def test_what_cannot_be_told_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "part").write_text(text)
    with pytest.raises(InvalidMachineError, match=cause):
        load_machine(tmp_path / "part")


def test_amds_listing_that_is_cut_before_the_name_goes_by_the_board(tmp_path):
    (tmp_path / "part").write_text(grep("amd", "Device Type|Board name|compute units"))
    (device,), complaint = outcome(tmp_path / "part")
    (whole,) = load_machine(DUMPS / "amd.txt").devices
    assert (device.name, device.compute_units) == (whole.board, 6)
    assert "only the board's name" in complaint


def test_members_of_json_with_no_start(tmp_path):
    device = '"CL_DEVICE_NAME": "{}",\n"CL_DEVICE_TYPE": {{\n"CL_DEVICE_TYPE_{}"\n'
    units = '"CL_DEVICE_MAX_COMPUTE_UNITS": {},\n'
    text = units.format(1) + device.format("a", "GPU") + device.format("b", "CPU") + units.format(8)
    (tmp_path / "part").write_text(text)
    found = [facts(d, "name", "type", "compute_units") for d in outcome(tmp_path / "part")[0]]
    assert found == [("a", ("gpu",), None), ("b", ("cpu",), 8)]


LOG, LABEL = "=== CL_PROGRAM_BUILD_LOG ===\n", "  Preferred work group size multiple"


@pytest.mark.parametrize(
    ("lines", "why"),
    [
        (f"{LOG}no libclc\n{LABEL} (kernel) <getWGsizes:1: build : error -11>", "no libclc"),
        (f"{LOG}no libclc{LABEL} (kernel)   <getWGsizes:1: build : error -11>", "no libclc"),
        (f"{LOG}invalid source{LABEL}    invalid source", "invalid source"),
        (f"{LABEL}    invalid source", "invalid source"),  # The errors went to another file.
        (f"{LABEL}    <detection failed>", "detection failed"),
        (f"getWGsizes:9: build : error -11\n{LABEL}  <detection failed>", "getWGsizes:9: build"),
        (f"getWGsizes:9: get size : error -30\n{LABEL}  <detection failed>", None),
        (f"{LOG}1 warning generated.{LABEL}    32", None),
        (f"{LABEL}    [snip]", None),
    ],
)
def test_a_device_on_which_the_test_kernel_failed_is_unavailable(tmp_path, lines, why):
    text = (DUMPS / "plain.txt").read_text().replace("    float", f"{lines}\n    float", 1)
    (tmp_path / "dump").write_text(text)
    machine = load_machine(tmp_path / "dump")
    (chosen,) = evaluate(policy_of("a:"), machine)["a"].chosen
    assert chosen.facts.name == ("Quadro P400" if why else "Tesla T4")
    told = f"clinfo could not build its test kernel on Tesla T4: {why}"
    assert [problem.startswith(told) for problem in machine.problems] == [True] * bool(why)


@needs_corpus
def test_old_releases_of_clinfo_show_a_failed_kernel_too():
    machines = map(load_machine, (CORPUS / "faults/old-clinfo").iterdir())
    assert [evaluate(policy_of("a:"), machine).ok for machine in machines] == [False, False]


@needs_corpus
def test_the_public_listings():
    folder = CORPUS / "faults/listings"
    for name, known in json.loads((folder / "index.json").read_text()).items():
        devices, complaints = outcome(folder / name)
        assert [[d.name, d.compute_units] for d in devices] == known.get("devices", [])
        assert known.get("refusal_names", "cut short or trimmed") in complaints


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


@pytest.mark.slow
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
        run("clinfo", *form, environ=environ | steady)
        for form in ([], ["--raw"], ["--json"], ["-a"], ["-A"])
    ]

    seen = []
    for output in outputs:
        (tmp_path / "dump").write_text(output.stdout)
        machine = load_machine(tmp_path / "dump")
        plan = evaluate(policy_of("{a: {}, b: {require: {emulated: true}}}"), machine)
        unsteady = ("platform_index", "clock_mhz", "gflops", "gflops_fp64")
        unsteady += ("opencl_c_features", "image_pitch_alignment")  # -a asks older devices too
        unsteady += ("os", "host_arch", "last_level_cache", "derived")  # from the live system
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
