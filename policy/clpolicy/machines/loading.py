"""Turn a path into a `Machine`, whatever the file holds.

Users call `load_machine`. The commands call `read_machine`, which returns the mistakes in a text as
*findings* instead of raising. A file may hold either of two things:

* A *machine file* is clpolicy's own format, in YAML or JSON.
* A *dump* is the output of the program clinfo, which lists every OpenCL device.

Both often come out of a bug report, with prose around them. So the content decides how a file is
read, and its name does not. This module also recognises what users send by mistake, such as the
output of nvidia-smi, so that the error can say what to ask them for.
"""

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
# The output of `clinfo -l`, in its plain, raw and JSON forms.
_LIST_OF_NAMES = re.compile(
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
_LINE_OF_CLINFO = r"Number of (platforms|devices)|Device Name\b|Max compute units|.*CL_DEVICE_NAME"
_LINE_OF_A_MACHINE_FILE = r"""\{? *["']?devices["']? *:"""


def load_machine(path: str | os.PathLike[str] | Mapping[str, Any]) -> Machine:
    """Read the description of a computer, so that a policy can be tried on it with `evaluate`.

    This needs no OpenCL driver. ``path`` is any of these:

    * the path of a machine file, as ``clpolicy devices --format json`` or `Roles.report` gives it;
    * the path of a file with the output of ``clinfo``, even if that is quoted or stands amid prose;
    * the name of a machine that comes with clpolicy, such as ``"hybrid-laptop"``, unless a file of
      that name exists;
    * a mapping with the content of a machine file.

    For example::

        laptop = clpolicy.load_machine("hybrid-laptop")
        customer = clpolicy.load_machine("reports/clinfo.txt")
        made_up = clpolicy.load_machine({"version": 1, "devices": [{"name": "K80", "type": "gpu"}]})

    Returns a `Machine`. If only a part of the input can be used, as when the output of ``clinfo``
    is cut short, the facts that it lacks are None and a `PolicyWarning` is issued.

    Raises `InvalidMachineError` if the file cannot be opened, has mistakes, or holds something
    else.
    """
    try:
        if isinstance(path, Mapping):
            root = from_data(path, "<mapping>", MACHINE_LIMITS)
            machine, findings = read_machine_file(root)
        else:
            file = locate_machine(os.fspath(path), Path())
            text = read_text(file, MACHINE_LIMITS.size, "replace")
            machine, findings = read_machine(text, str(file))
        return accepted(machine, findings)
    except UnreadableError as error:
        raise InvalidMachineError([error.finding]) from None


def accepted(machine: Machine | None, findings: list[Finding]) -> Machine:
    """Take what a reader returned: warn of the findings, and return the machine.

    Raises InvalidMachineError with the findings if there is no machine.
    """
    if machine is None:
        raise InvalidMachineError(in_order(findings))
    warn_of(findings)
    return machine


def warn_of(findings: list[Finding]) -> None:
    """Issue each finding as a `PolicyWarning` of one line."""
    for finding in findings:
        text = f"{finding.place}: {finding.message}"
        if finding.help:
            text += f"; {finding.help}"
        warn(printable(text))


def shipped_machines() -> dict[str, Traversable]:
    """Return the files of the example machines that come with clpolicy, by name."""
    return yaml_files_in(shipped("policies") / "machines")


def locate_machine(name: str, folder: Path) -> Traversable:
    """Return the file that ``name`` stands for: a path from ``folder``, or a shipped machine.

    Only a bare word can name a shipped machine, and a file of that name goes first. Raises
    UnreadableError for a bare word that is neither. Any other path is returned unchecked.
    """
    is_a_bare_word = re.fullmatch(r"[\w-]{1,100}", name)
    if not is_a_bare_word or (folder / name).exists():
        return folder / name

    machines = shipped_machines()
    if name.lower() not in machines:
        help = did_you_mean(name, machines) or f"the shipped machines are {series(machines)}"
        raise UnreadableError(Position(name).error("unreadable", "no such file or machine", help))
    return machines[name.lower()]


def read_machine(text: str, path: str) -> tuple[Machine | None, list[Finding]]:
    """Read a dump or a machine file, and return the machine with the errors and warnings.

    The machine is None if there is any error. ``path`` serves only to place the findings.
    """
    start = Position(path, 1, 1)
    if text.count("\n") > _MOST_LINES:
        return None, [start.error("limit", f"more than the limit of {_MOST_LINES:,} lines")]

    dump = _read_dump(text, path)
    if dump:
        if len(dump.devices) > MOST_DEVICES:
            dump.findings.append(start.error("limit", TOO_MANY_DEVICES))
        if errors_in(dump.findings):
            return None, dump.findings
        return _machine_of(dump), dump.findings

    # The errors of a YAML parser would only puzzle someone whose text was never meant as YAML.
    if not re.search(r"""(?i)\b(version|devices)["']? *:""", text):
        help = "make one with `clpolicy devices --format json` or `clinfo`"
        return None, [start.error("clinfo", "neither a machine file nor clinfo's output", help)]

    root, yaml_errors = parse(_without_surroundings(text), path, MACHINE_LIMITS)
    if root is None:
        return None, yaml_errors
    machine, findings = read_machine_file(root)
    if yaml_errors:
        return None, yaml_errors + findings
    return machine, findings


def is_meant_as_a_machine(path: Path) -> bool:
    """Return True if a file that cannot be read as a machine is a damaged one.

    In a folder of machines, a damaged file is an error, and any other file is skipped.
    """
    try:
        text = read_text(path, MACHINE_LIMITS.size, "replace")
    except UnreadableError as error:
        # A file that is merely too large can still be judged. One that cannot be opened could be
        # anything, so it must not be skipped.
        is_too_large = error.finding.code == "limit"
        return not is_too_large or kind_of_file(path) is not FileKind.OTHER

    # clinfo leaves an empty file when a driver crashes, and a full disk cuts a file short anywhere.
    is_unfinished_json = text.lstrip().startswith("{") and "}" not in text
    if not text.strip() or is_unfinished_json:
        return True

    if kind_of(text) in (FileKind.MACHINE, FileKind.CLINFO):
        return True
    return _read_dump(text, str(path)) is not None


def _read_dump(text: str, path: str) -> Dump | None:
    """Read the text as a dump. Return None if nothing suggests that it was meant as one.

    The output of a similar program counts as meant so, and gives a `Dump` with only an error.
    """
    start = Position(path, 1, 1)
    program = _other_program_of(text)
    if program:
        message = f"this is the output of {program}, which lacks most of a device's facts"
        help = "ask for the output of clinfo: clinfo > clinfo.txt"
        return refusal(start.error("clinfo", message, help))

    # `mail_break` is the number of the first line that a mail program has wrapped, if any is.
    lines, mail_break = unquoted_lines(text)
    dump = read_json_dump(lines, path) or read_text_dump(lines, path)
    if dump and mail_break:
        message = "long lines are wrapped, as by a mail program, so a value may be misread"
        help = "ask for the output as an attached file: clinfo > clinfo.txt"
        dump.findings.append(Position(path, mail_break, 1).warning("cut-short", message, help))

    has_devices = dump and dump.devices
    if not has_devices and _LIST_OF_NAMES.search(text):
        message = "this is the output of `clinfo -l`, which has only names"
        help = "run it with no option: clinfo > clinfo.txt"
        return refusal(start.error("clinfo", message, help))
    return dump


def _machine_of(dump: Dump) -> Machine:
    """Make a machine of a dump. A device that failed to build clinfo's kernel is unavailable."""
    machine = Machine(complete(dump.devices))

    reasons = {}
    for device, failure in zip(machine.devices, dump.build_failures, strict=False):
        if failure:
            reason = f"clinfo could not build its test kernel on it: {failure}"
            reasons[device.id] = printable(reason)

    machine = machine.without(reasons)
    # `without` has added a problem for each of those devices. The dump's own problems say the same.
    return replace(machine, problems=tuple(dump.problems))


def _without_surroundings(text: str) -> str:
    r"""Cut the JSON that clpolicy has written out of the prose and quoting of a bug report.

    Blank lines stand in for the prose above it, so that findings have the right line numbers. Any
    other text is returned as it is.

    >>> _without_surroundings('It fails:\n> {\n>   "version": 1\n> }\nThanks')
    '\n{\n  "version": 1\n}'
    """
    opening = re.search(r'(?m)^([ \t>]*)\{\n[ \t>]*"version"', text)
    if not opening:
        return text
    start = opening.start()
    quoting = opening[1]

    # The JSON is indented, so only its last brace stands right behind the quoting.
    end = text.find("\n" + quoting + "}", start)
    if end < 0:
        return text

    lines = [line.removeprefix(quoting) for line in text[start:end].split("\n")]
    blank_lines = "\n" * text.count("\n", 0, start)
    return blank_lines + "\n".join(lines) + "\n}"


def _other_program_of(text: str) -> str | None:
    """Return the name of the program, other than clinfo, whose output the text is.

    Returns None if no such program is recognised, or if the text also holds something readable.
    """
    for program, telling_line in _LINES_OF_OTHER_PROGRAMS.items():
        if _has_a_line(text, telling_line):
            if _has_a_line(text, f"{_LINE_OF_CLINFO}|{_LINE_OF_A_MACHINE_FILE}"):
                return None
            return program
    return None


def _has_a_line(text: str, pattern: str) -> bool:
    """Return True if some line starts with ``pattern``, after any indentation and quoting."""
    return bool(re.search(rf"(?m)^[ \t>`]{{0,40}}(?:{pattern})", text))
