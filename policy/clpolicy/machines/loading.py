"""From a path to a `Machine`, whatever the file holds."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..documents.files import MACHINE_LIMITS, read_text, shipped, yaml_files_in
from ..documents.findings import (
    Finding,
    InvalidMachineError,
    Position,
    UnreadableError,
    errors_in,
    in_order,
)
from ..documents.kinds import FileKind, kind_of, kind_of_file
from ..documents.nodes import from_data
from ..documents.parser import parse
from ..errors import warn
from ..text import printable, series
from ..typos import did_you_mean
from .clinfo.devices import Dump, refusal
from .clinfo.json_dump import read_json_dump
from .clinfo.lines import unquoted_lines
from .clinfo.text_dump import read_text_dump
from .deriving import complete
from .machine import Machine
from .machine_file import MOST_DEVICES, TOO_MANY_DEVICES, read_machine_file

if TYPE_CHECKING:
    from importlib.abc import Traversable

_MOST_LINES = 500_000
_LIST_OF_NAMES = re.compile(  # plain, raw and as JSON
    r'(?m)^\W{0,20}(Platform|Device) #[0-9]+: |^[0-9]+\.[0-9]+: \S|"online"\s*:\s*\[\s*"'
)

# Users paste the output of these programs too, taking it for clinfo's. Each pattern matches the
# start of a line that gives the program away.
_LINES_OF_OTHER_PROGRAMS = {
    "rocminfo": r"HSA (System Attributes|Agents)|Agent [0-9]+ *$|Marketing Name:",
    "hashcat": r"(OpenCL|CUDA|HIP|Metal) (API \(|Info:)|\* Device #[0-9]+:|Backend Device ID #",
    "clpeak": r"Platform: .*\n[ \t>]*Device: |Global memory bandwidth \(GBPS\)",
    "darktable": r"([0-9.,]+ )?\[(dt_opencl_device_init|opencl_init)\]",
    "sycl-ls": r"\[(opencl|(ext_oneapi_)?(level_zero|cuda|hip)):(gpu|cpu|acc|fpga)",
    "nvidia-smi": r"\| NVIDIA-SMI [0-9]|GPU [0-9]+: .* \(UUID: ",
    "vulkaninfo": r"VULKANINFO *$",
}
# A text that also has one of these lines holds something that we can read, and is not refused.
_OF_CLINFO = r"Number of (platforms|devices)|Device Name\b|Max compute units|.*CL_DEVICE_NAME"
_OF_A_MACHINE_FILE = r"""\{? *["']?devices["']? *:"""


def load_machine(path: str | os.PathLike[str] | Mapping[str, Any]) -> Machine:
    """Read a machine file or the output of clinfo, or take a shipped machine by its name.

    Raises `InvalidMachineError`. Needs no driver.
    """
    try:
        if isinstance(path, Mapping):
            return accepted(*read_machine_file(from_data(path, "<mapping>", MACHINE_LIMITS)))
        found = locate_machine(os.fspath(path), Path())
        return accepted(*read_machine(read_text(found, MACHINE_LIMITS.size, "replace"), str(found)))
    except UnreadableError as error:
        raise InvalidMachineError([error.finding]) from None


def accepted(machine: Machine | None, findings: list[Finding]) -> Machine:
    if machine is None:
        raise InvalidMachineError(in_order(findings))
    warn_of(findings)
    return machine


def warn_of(findings: list[Finding]) -> None:
    for finding in findings:
        help = f"; {finding.help}" if finding.help else ""
        warn(printable(f"{finding.place}: {finding.message}{help}"))


def shipped_machines() -> dict[str, Traversable]:
    return yaml_files_in(shipped("policies") / "machines")


def locate_machine(name: str, folder: Path) -> Traversable:
    """A file of that name goes before a shipped machine."""
    if not re.fullmatch(r"[\w-]{1,100}", name) or (folder / name).exists():
        return folder / name
    machines = shipped_machines()
    if name.lower() not in machines:
        help = did_you_mean(name, machines) or f"the shipped machines are {series(machines)}"
        raise UnreadableError(Position(name).error("unreadable", "no such file or machine", help))
    return machines[name.lower()]


def read_machine(text: str, path: str) -> tuple[Machine | None, list[Finding]]:
    """The machine, unless the findings hold an error."""
    start = Position(path, 1, 1)
    if text.count("\n") > _MOST_LINES:
        return None, [start.error("limit", f"more than the limit of {_MOST_LINES:,} lines")]
    if dump := _dump_in(text, path):
        if len(dump.devices) > MOST_DEVICES:
            dump.findings.append(start.error("limit", TOO_MANY_DEVICES))
        return None if errors_in(dump.findings) else _machine_of(dump), dump.findings

    if not re.search(r"""(?i)\b(version|devices)["']? *:""", text):
        help = "make one with `clpolicy devices --format json` or `clinfo`"
        return None, [start.error("clinfo", "neither a machine file nor clinfo's output", help)]
    root, findings = parse(_without_surroundings(text), path, MACHINE_LIMITS)
    if root is None:
        return None, findings
    machine, more = read_machine_file(root)
    return None if findings else machine, findings + more


def is_meant_as_a_machine(path: Path) -> bool:
    """Whether a file that cannot be read as a machine is a damaged one, and not something else."""
    try:
        text = read_text(path, MACHINE_LIMITS.size, "replace")
    except UnreadableError as error:
        return error.finding.code != "limit" or kind_of_file(path) is not FileKind.OTHER
    # clinfo leaves an empty file when a driver crashes, and a full disk cuts one short anywhere.
    if not text.strip() or (text.lstrip().startswith("{") and "}" not in text):
        return True
    return kind_of(text) in (FileKind.MACHINE, FileKind.CLINFO) or bool(_dump_in(text, str(path)))


def _dump_in(text: str, path: str) -> Dump | None:
    if program := _other_program_of(text):
        message = f"this is the output of {program}, which lacks most of a device's facts"
        help = "ask for the output of clinfo: clinfo > clinfo.txt"
        return refusal(Position(path, 1, 1).error("clinfo", message, help))
    lines, mail_break = unquoted_lines(text)
    dump = read_json_dump(lines, path) or read_text_dump(lines, path)
    if dump and mail_break:
        message = "long lines are wrapped, as by a mail program, so a value may be misread"
        help = "ask for the output as an attached file: clinfo > clinfo.txt"
        dump.findings.append(Position(path, mail_break, 1).warning("cut-short", message, help))
    if not (dump and dump.devices) and _LIST_OF_NAMES.search(text):
        message = "this is the output of `clinfo -l`, which has only names"
        help = "run it with no option: clinfo > clinfo.txt"
        return refusal(Position(path, 1, 1).error("clinfo", message, help))
    return dump


def _machine_of(dump: Dump) -> Machine:
    machine = Machine(complete(dump.devices))
    broken = {
        device.id: printable(f"clinfo could not build its test kernel on it: {failure}")
        for device, failure in zip(machine.devices, dump.build_failures, strict=False)
        if failure
    }
    return replace(machine.without(broken), problems=tuple(dump.problems))


def _without_surroundings(text: str) -> str:
    """Written JSON, freed of the prose or quoting of a bug report. Lines keep their numbers."""
    start = re.search(r'(?m)^([ \t>]*)\{\n[ \t>]*"version"', text)
    end = text.find(f"\n{start[1]}}}", start.start()) if start else -1
    if not start or end < 0:
        return text
    lines = text[start.start() : end].split("\n")
    body = "\n".join(line.removeprefix(start[1]) for line in lines)
    return "\n" * text.count("\n", 0, start.start()) + body + "\n}"


def _other_program_of(text: str) -> str | None:
    """Return the program that wrote the text, unless it also holds clinfo or a machine file."""

    def has_a_line(pattern: str) -> bool:
        return bool(re.search(rf"(?m)^[ \t>`]{{0,40}}(?:{pattern})", text))

    writers = (name for name, line in _LINES_OF_OTHER_PROGRAMS.items() if has_a_line(line))
    found = next(writers, None)
    return None if not found or has_a_line(f"{_OF_CLINFO}|{_OF_A_MACHINE_FILE}") else found
