"""The command line's grammar."""

from __future__ import annotations

import argparse
from pathlib import Path

_MACHINE = "a machine file, clinfo's output, - for standard input, or a shipped machine's name"


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version  # slow to import

        print("clpolicy", version("clpolicy"))
        parser.exit()


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="clpolicy",
        description="Choose OpenCL devices with a YAML policy.",
        epilog="Exit status: 0 fine, 1 the answer is no, 2 it could not be asked.",
    )
    top.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *formats: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if formats:
            sub.add_argument("--format", choices=("text", *formats), default="text")
        return sub

    init = command("init", "start from a shipped policy")
    init.add_argument("template", nargs="?", default="fastest-gpu", help="default: %(default)s")
    init.add_argument(
        "-o", "--output", type=Path, default="policy.yaml", help="default: %(default)s"
    )
    init.add_argument("--list", action="store_true", help="list the shipped policies and machines")

    lint = command("lint", "check policies, machine files and test files", "json", "github")
    lint.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="default: this folder")
    lint.add_argument("--strict", action="store_true", help="fail on warnings too")

    explain = command("explain", "show who gets what, and why each other device lost", "json")
    explain.add_argument("policies", nargs="*", metavar="POLICY", help="later ones are layers")
    explain.add_argument("--machine", metavar="FILE", help=_MACHINE)

    devices = command("devices", "show the facts; as JSON, write a machine file", "json")
    devices.add_argument("--machine", metavar="FILE", help=_MACHINE)

    test = command("test", "run test files", "json", "github")
    test.add_argument("files", nargs="+", type=Path, metavar="PATH", help="files or folders")
    test.add_argument("--coverage", action="store_true", help="name the rules that never won")

    diff = command("diff", "show the machines on which two policies differ", "json", "markdown")
    diff.add_argument("old", metavar="OLD")
    diff.add_argument("new", metavar="NEW")
    diff.add_argument(
        "--machine",
        nargs="+",
        action="extend",
        required=True,
        metavar="PATH",
        help="files or folders",
    )

    schema = command("schema", "print a JSON Schema")
    schema.add_argument("kind", nargs="?", choices=("policy", "machine", "test"), default="policy")

    command("doctor", "try each installed driver", "json")
    bench = command("bench", "measure the devices, and store the figures", "json")
    bench.add_argument("selector", nargs="?", default="{}", help="default: every device")
    return top
