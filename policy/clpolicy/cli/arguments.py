"""Define the command line: each subcommand with its options and its help texts.

`cli.main` calls `parse`. ``schemas/generate.py`` makes the shells' completion scripts from
`parser`, so run that script after any change here.

Besides a subcommand's own options, the parsed options hold these:

* ``command``, which is the subcommand's name, and ``parser``, which is its parser;
* ``failure_status``, the exit status for when clpolicy cannot do what was asked;
* ``words``, the command that ``clpolicy run`` is to start.

Every command imports this module first, so it imports little itself.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from .. import __version__
from ..text import printable, quote
from .shells import FAILING_COMMANDS

if TYPE_CHECKING:
    _Subcommands = argparse._SubParsersAction["_Parser"]

FAILED = 2
# `run` exits with its command's status, and many commands use 2 themselves. So a failure of its own
# has the status that the system's `env` and `timeout` use for theirs.
_RUN_FAILED = 125

_MOST_DEVICES = 65536  # A policy's `count` has the same limit.

# An argument whose placeholder is one of these is completed with the names of files.
_PATH_PLACEHOLDERS = ("PATH", "FILE", "POLICY", "OLD", "NEW")
# This is the value of `shtab.FILE`. It is copied, because shtab, the library that writes the
# completion scripts, is not installed at run time.
_COMPLETE_PATHS = {"bash": "_shtab_compgen_files", "zsh": "_files"}

_MACHINE_FORMS = (
    "a machine file, the saved output of clinfo, a shipped machine's name, or - for standard input"
)


class _PrintVersion(argparse.Action):
    """Prints the version as it is. argparse's own action would wrap it to the terminal's width."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        # The flush lets a full disk raise its error here, where `main` can still report it.
        print("clpolicy", __version__, flush=True)
        parser.exit()


class _Parser(argparse.ArgumentParser):
    """A parser that fails on a wrong command line as its subcommand fails on anything else."""

    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        if self.prog.endswith(" env"):
            # A shell is waiting to evaluate our output, and must fail too. We do not know yet which
            # shell it is. But sh's `false` is no command in the others, and so fails there as well.
            print(FAILING_COMMANDS["sh"])
        self.exit(self.get_default("failure_status"), f"{self.prog}: error: {printable(message)}\n")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Return the options on a command line. Exits with a message if it has a mistake."""
    # What follows `--` in `run` is another program's command line, which argparse must not see.
    ours = list(arguments)
    words = []
    if ours[:1] == ["run"] and "--" in ours:
        separator = ours.index("--")
        words = ours[separator + 1 :]
        ours = ours[:separator]

    # Unknown arguments are refused here and not by `parse_args`, so that the error comes from the
    # subcommand's parser, with that subcommand's usage and exit status.
    options, unknown = parser().parse_known_args(ours, argparse.Namespace(words=words))
    if options.command == "run" and not words:
        options.parser.error("give the command after `--`, as in: clpolicy run -- clinfo -l")
    if unknown:
        message = f"unrecognized arguments: {' '.join(unknown)}"
        # In `--machine a b`, the second name is left over. The option's value is a list only in
        # the subcommands that take several machines.
        takes_several_machines = isinstance(getattr(options, "machine", None), list)
        if takes_several_machines and not unknown[0].startswith("-"):
            message += "; for several machines, put --machine before each"
        options.parser.error(message)
    return options


def parser() -> argparse.ArgumentParser:
    """Return the parser of the whole command line."""
    top = _Parser(
        prog="clpolicy",
        description="Choose OpenCL devices with a YAML policy. A policy names the roles that a "
        "program has for devices, such as `compute`, and says which devices suit each role. To "
        "begin, try `clpolicy devices`, `clpolicy init` and `clpolicy explain`.",
        epilog="`clpolicy COMMAND --help` tells more. The exit status is 0 for success, and 1 if "
        "the answer is no, as when a test fails or a role gets no device. It is 2 if the command "
        "could not do its work, as when a file is missing.",
    )
    top.set_defaults(failure_status=FAILED)
    top.add_argument("--version", action=_PrintVersion, nargs=0, help="print the version")

    # `clpolicy --help` lists the subcommands in this order.
    subcommands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_init(subcommands)
    _add_lint(subcommands)
    _add_explain(subcommands)
    _add_run(subcommands)
    _add_env(subcommands)
    _add_status(subcommands)
    _add_devices(subcommands)
    _add_test(subcommands)
    _add_diff(subcommands)
    _add_schema(subcommands)
    _add_doctor(subcommands)
    _add_bench(subcommands)
    _add_completion(subcommands)

    # shtab reads the attribute `complete` when it writes the completion scripts.
    for command in subcommands.choices.values():
        for action in command._actions:
            if action.metavar in _PATH_PLACEHOLDERS:
                action.complete = _COMPLETE_PATHS  # type: ignore[attr-defined]
    return top


def _add_init(subcommands: _Subcommands) -> None:
    command = _add_subcommand(
        subcommands,
        "init",
        summary="write a policy to start from",
        details="It copies one of the policies that ship with clpolicy into a new file, for you "
        "to edit. It never overwrites a file.",
    )
    command.add_argument(
        "template",
        nargs="?",
        default="fastest-gpu",
        metavar="NAME",
        help="the shipped policy to copy (default: %(default)s)",
    )
    command.add_argument(
        "-o",
        "--output",
        type=Path,
        default="policy.yaml",
        metavar="FILE",
        help="the file to write (default: %(default)s)",
    )
    command.add_argument(
        "--list", action="store_true", help="only list the shipped policies and machines"
    )


def _add_lint(subcommands: _Subcommands) -> None:
    command = _add_subcommand(
        subcommands,
        "lint",
        summary="find mistakes in policies, machine files and test files",
        details="A mistake is, for example, a misspelt key or a rule that can never match. No "
        "driver is needed. The exit status is 1 if there is an error.",
    )
    _add_format(command, "json", "github")
    command.add_argument(
        "paths",
        nargs="*",
        metavar="PATH",
        help="a file to check, or a folder to search for such files (default: the current folder)",
    )
    command.add_argument("--strict", action="store_true", help="fail on warnings too")


def _add_explain(subcommands: _Subcommands) -> None:
    command = _add_subcommand(
        subcommands,
        "explain",
        summary="show which device each role gets, and why each other device lost",
        details="A star marks a chosen device. --device and --count apply to the policy's first "
        "role. `--format report` prints what to attach to a bug report. The exit status "
        "is 1 if a required role gets no device.",
    )
    _add_format(command, "json", "report")
    _add_policies(command)
    command.add_argument(
        "--machine",
        metavar="FILE",
        action="append",
        help=f"choose on another machine than this one: {_MACHINE_FORMS}. Repeat the option, or "
        "name a folder, to get a table of many machines",
    )
    _add_device_and_count(command)


def _add_run(subcommands: _Subcommands) -> None:
    command = _add_subcommand(
        subcommands,
        "run",
        summary="run any OpenCL program on the chosen devices, and hide all others",
        details="Devices can be hidden only on Linux. The exit status is that of COMMAND. It is "
        "125 if clpolicy itself fails or finds no device, 126 if COMMAND cannot be run, "
        "and 127 if COMMAND is not found.",
    )
    command.usage = "%(prog)s [POLICY ...] [options] -- COMMAND ..."
    command.set_defaults(failure_status=_RUN_FAILED)
    _add_policies(command)
    _add_role(command)
    _add_device_and_count(command)
    command.add_argument(
        "--wait",
        action="store_true",
        help="reserve (lease) the devices until COMMAND ends, and queue for them if other jobs "
        "have them. The CPU is not reserved",
    )
    command.add_argument(
        "--timeout",
        type=_seconds,
        metavar="TIME",
        help="give up after waiting this long for a device, such as 90s, 10m or 2h",
    )


def _add_env(subcommands: _Subcommands) -> None:
    command = _add_subcommand(
        subcommands,
        "env",
        summary="print the variables that `run` would set, for a shell to eval",
        details='After `eval "$(clpolicy env)"`, the choice holds for every program that the '
        "shell starts. No device is reserved.",
    )
    _add_policies(command)
    _add_role(command)
    _add_device_and_count(command)
    command.add_argument(
        "--format",
        choices=(*FAILING_COMMANDS, "json"),
        default="sh",
        help="the shell to write for, or json (default: %(default)s)",
    )
    command.add_argument("--unset", action="store_true", help="undo an earlier `env`")


def _add_status(subcommands: _Subcommands) -> None:
    command = _add_subcommand(
        subcommands,
        "status",
        summary="show which jobs use each card, and which are waiting for one",
        details="Under each card stand its jobs, with their user, process id, age and command. "
        "P:D is the number of the OpenCL platform, and that of the device on it. A card "
        "is `leased` if a job has reserved it. It is `in use` if a job uses it without "
        "reserving it, or if its memory is mostly taken. It is `denied` if an "
        "administrator has ruled it out. For a card that is `broken` or `missing`, run "
        "`clpolicy doctor`.",
    )
    _add_format(command, "json")


def _add_devices(subcommands: _Subcommands) -> None:
    command = _add_subcommand(
        subcommands,
        "devices",
        summary="list the OpenCL devices",
        details="P:D is the number of the OpenCL platform, and that of the device on it. gflops "
        "is the estimated peak speed. `--format json` prints a machine file, with which "
        "`explain --machine` can try a policy on these devices from any computer.",
    )
    _add_format(command, "json")
    command.add_argument(
        "--all", action="store_true", help="show every property that a policy can test"
    )
    command.add_argument(
        "--machine", metavar="FILE", help=f"list another machine than this one: {_MACHINE_FORMS}"
    )


def _add_test(subcommands: _Subcommands) -> None:
    command = _add_subcommand(
        subcommands,
        "test",
        summary="check that a policy chooses what its test files expect",
        details="Each test names a policy and a machine, and says what the roles must get there. "
        "No driver is needed. The exit status is 1 if a test fails.",
    )
    _add_format(command, "json", "github")
    command.add_argument(
        "files", nargs="+", type=Path, metavar="PATH", help="a test file, or a folder of them"
    )
    command.add_argument(
        "--coverage", action="store_true", help="name the rules that chose no device in any test"
    )


def _add_diff(subcommands: _Subcommands) -> None:
    command = _add_subcommand(
        subcommands,
        "diff",
        summary="show the machines on which two policies choose differently",
        details="Other devices, settings or leases count as a difference. No driver is needed. "
        "The exit status is 1 if there is a difference.",
    )
    _add_format(command, "json", "markdown")
    command.add_argument("old", metavar="OLD", help="the policy before a change")
    command.add_argument("new", metavar="NEW", help="the policy after the change")
    command.add_argument(
        "--machine",
        nargs="+",
        action="extend",
        required=True,
        metavar="PATH",
        help=f"the machines to compare on. Each is a folder of machines, {_MACHINE_FORMS}",
    )


def _add_schema(subcommands: _Subcommands) -> None:
    command = _add_subcommand(
        subcommands,
        "schema",
        summary="print the JSON Schema of a kind of file, for an editor",
        details="With the schema, an editor can check a file and complete its keys as you type.",
    )
    command.add_argument(
        "kind",
        nargs="?",
        choices=("policy", "machine", "test", "site"),
        default="policy",
        help="the kind of file (default: %(default)s)",
    )


def _add_doctor(subcommands: _Subcommands) -> None:
    command = _add_subcommand(
        subcommands,
        "doctor",
        summary="find out why a GPU is missing, and test each OpenCL driver",
        details="It loads each installed driver, runs a test kernel on its devices, and suggests "
        "a fix for each fault. The exit status is 1 if a GPU is missing, a driver has a "
        "fault, an administrator's file is invalid, or there is no device.",
    )
    _add_format(command, "json")


def _add_bench(subcommands: _Subcommands) -> None:
    command = _add_subcommand(
        subcommands,
        "bench",
        summary="measure the speed of the devices, and store it for policies to use",
        details="A policy can then test the figures or rank devices by them, for example as "
        "`measured_gflops`. The exit status is 1 if a device could not be measured.",
    )
    _add_format(command, "json")
    command.add_argument(
        "selector",
        nargs="?",
        default="{}",  # This is the empty condition, which every device meets.
        metavar="SELECTOR",
        help="the devices to measure, such as gpu, nvidia or 0:1 (default: every device)",
    )


def _add_completion(subcommands: _Subcommands) -> None:
    command = _add_subcommand(
        subcommands,
        "completion",
        summary="print a script that completes these commands in a shell",
        details='In bash, `eval "$(clpolicy completion bash)"` turns it on for the current shell.',
    )
    command.add_argument("shell", choices=("bash", "zsh"), help="the shell to write for")


def _add_subcommand(
    subcommands: _Subcommands, name: str, summary: str, details: str
) -> argparse.ArgumentParser:
    """Add a subcommand, and return its parser.

    ``summary`` stands in the list of subcommands, in zsh's completions, and at the top of the
    subcommand's own help. ``details`` stand only at the end of that help.
    """
    command = subcommands.add_parser(
        name, help=summary, description=summary, epilog=details, allow_abbrev=False
    )
    command.set_defaults(parser=command, failure_status=FAILED)
    return command


def _add_format(command: argparse.ArgumentParser, *other_formats: str) -> None:
    command.add_argument(
        "--format",
        choices=("text", *other_formats),
        default="text",
        help="the form of the output (default: %(default)s)",
    )


def _add_policies(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "policies",
        nargs="*",
        metavar="POLICY",
        help="a policy's file, a shipped policy's name, or PACKAGE:FILE. Each further one adds to "
        "or overrides those before it (default: policy.yaml if there is one, or else fastest-gpu)",
    )


def _add_role(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--role", metavar="NAME", help="the role whose devices to use (default: the policy's first)"
    )


def _add_device_and_count(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--device",
        metavar="SELECTOR",
        help="use this device instead of the policy's choice. Give its vendor, type, name, id or "
        "P:D numbers, such as nvidia or 0:1. `clpolicy devices` lists them",
    )
    command.add_argument(
        "--count",
        type=_count,
        metavar="N|all",
        help="take the N best devices, or with `all` the best one and every other of the same "
        "type and rule",
    )


def _count(text: str) -> int | str:
    """Read the value of ``--count``, which is a number or the word ``all``."""
    if text.lower() == "all":
        return "all"
    # The length is limited first, because `int` raises for a text of thousands of digits.
    is_short_number = text.isascii() and text.isdigit() and len(text) <= len(str(_MOST_DEVICES))
    if is_short_number and 1 <= int(text) <= _MOST_DEVICES:
        return int(text)
    raise argparse.ArgumentTypeError(f"{quote(text)} is neither a number of devices nor `all`")


def _seconds(text: str) -> float:
    """Read the value of ``--timeout``, which is a number of seconds or a time with units."""
    with suppress(ValueError):
        return float(text)

    from pytimeparse2 import parse as parse_time

    seconds = parse_time(text)
    if not isinstance(seconds, int | float):
        raise argparse.ArgumentTypeError(f"{quote(text)} is not a time, such as 90s, 10m or 2h")
    return seconds
