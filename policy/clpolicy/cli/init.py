"""``clpolicy init``, which copies a policy that ships with clpolicy into a file of the user's."""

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

# Either name is a folder's default policy, and a folder that has both is refused. So a file of one
# name must not be written beside a file of the other.
_OTHER_SPELLING = {"policy.yaml": "policy.yml", "policy.yml": "policy.yaml"}


def run(options: Namespace) -> bool:
    """Write the policy, or with ``--list`` print what ships with clpolicy.

    Raises PolicyError if there is no shipped policy of that name, or if the file exists already or
    cannot be written.
    """
    templates = shipped_policies()
    if options.list:
        print("Policies, for `clpolicy init NAME`:", *_summaries(templates), sep="\n")
        print("\nMachines, for `--machine NAME`:", *_summaries(shipped_machines()), sep="\n")
        return True

    name = options.template.lower()
    if name not in templates:
        hint = did_you_mean(name, templates) or f"choose {series(templates, 'or')}"
        raise PolicyError(f"there is no shipped policy {quote(name)}; {hint}")

    content = templates[name].read_bytes()
    _refuse_to_overwrite(options.output)
    try:
        _write_new(options.output, content)
    except OSError as error:
        raise _cannot_write(options.output, error) from None

    path = printable(str(options.output))
    print(f"wrote {path}; see what it picks with `clpolicy explain {path}`", file=sys.stderr)
    return True


def _refuse_to_overwrite(path: Path) -> None:
    other_name = _OTHER_SPELLING.get(path.name, path.name)
    for existing in (path, path.parent / other_name):
        if os.path.lexists(existing):
            raise PolicyError(f"{existing} exists; name another file with --output")


def _write_new(path: Path, content: bytes) -> None:
    """Write a file that must not exist yet. If that fails, as on a full disk, leave none behind."""
    # The file is opened outside the `try`, so that only a file which we have made is deleted.
    file = path.open("xb")
    try:
        with file:
            file.write(content)
    except BaseException:
        path.unlink()
        raise


def _cannot_write(path: Path, error: OSError) -> PolicyError:
    if isinstance(error, FileNotFoundError) and not path.parent.is_dir():
        reason = f"there is no folder {path.parent}; make it, or name another file with --output"
    else:
        reason = (error.strerror or str(error)).lower()
    return PolicyError(f"cannot write {path}: {reason}")


def _summaries(files: Mapping[str, Traversable]) -> list[str]:
    """Return a line on each shipped file. A file's first line is a comment that sums it up."""
    rows = []
    for name, file in files.items():
        first_line = file.read_text("utf-8").partition("\n")[0]
        rows.append(["", name, first_line.removeprefix("# ")])  # The empty cell indents the line.
    return aligned(rows)
