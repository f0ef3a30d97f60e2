"""`clpolicy init`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import PolicyError
from ..language.loading import shipped_policies
from ..machines.loading import shipped_machines
from ..text import aligned, printable, quote, series
from ..typos import did_you_mean

if TYPE_CHECKING:
    from importlib.abc import Traversable


def run(options: Namespace) -> bool:
    templates = shipped_policies()
    if options.list:
        print("Policies, for `clpolicy init NAME`:", *_summaries(templates), sep="\n")
        print("\nMachines, for `--machine NAME`:", *_summaries(shipped_machines()), sep="\n")
        return True
    name = options.template.lower()
    if name not in templates:
        hint = did_you_mean(name, templates) or f"choose {series(templates, 'or')}"
        raise PolicyError(f"there is no shipped policy {quote(name)}; {hint}")
    _write_new(options.output, templates[name].read_bytes())
    path = printable(str(options.output))
    print(f"wrote {path}; see what it picks with `clpolicy explain {path}`", file=sys.stderr)
    return True


def _write_new(path: Path, content: bytes) -> None:
    """Write a file that must not exist yet, and leave none behind if the disk is full."""
    twin = {"policy.yaml": "policy.yml", "policy.yml": "policy.yaml"}.get(path.name, path.name)
    for taken in (path, path.parent / twin):
        if os.path.lexists(taken):
            raise PolicyError(f"{taken} exists; name another file with --output")
    file = path.open("xb")
    try:
        with file:
            file.write(content)
    except BaseException:
        path.unlink()
        raise


def _summaries(files: Mapping[str, Traversable]) -> list[str]:
    """Each file's first line is a comment that sums it up."""
    firsts = {name: path.read_text("utf-8").partition("\n")[0] for name, path in files.items()}
    return aligned([["", name, first.removeprefix("# ")] for name, first in firsts.items()])
