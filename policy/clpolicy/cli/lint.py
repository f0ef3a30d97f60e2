"""``clpolicy lint``, which finds mistakes in policies, machine files and test files.

``verification/lint.py`` does the checking. It reports each mistake as a *finding*, which has a
place in a file and is an error, a warning or a note. This module collects the files, and prints the
findings for a person, as JSON, or as annotations for GitHub Actions.
"""

from __future__ import annotations

import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..documents.findings import Finding, InvalidPolicyError, UnreadableError
from ..documents.kinds import FileKind
from ..documents.resources import unpacked_folder_of
from ..errors import PolicyError
from ..language.loading import locate_policy
from ..text import counted, printable, to_json
from ..verification.lint import lint_files
from .inputs import files_of
from .output import annotation, paint_for, with_excerpt

_KINDS = (FileKind.POLICY, FileKind.TESTS, FileKind.MACHINE)
_JSON_KEYS = ("path", "line", "column", "severity", "code", "message", "help")


def run(options: Namespace) -> bool:
    """Print the findings. Return False if there is an error, or under ``--strict`` a warning.

    Raises PolicyError if a path does not exist, or if there is no file to check.
    """
    named_paths = [_path_of(name) for name in options.paths or ["."]]
    files = _files_to_check(named_paths)

    paint = paint_for(sys.stdout)
    all_findings: list[Finding] = []
    for file, (findings, lines, _policy) in lint_files(files, set(named_paths)).items():
        all_findings += findings
        for finding in findings:
            if options.format == "text":
                # A finding may be about another file than this one, whose lines we do not have.
                excerpt_lines = lines if finding.path == str(file) else []
                print(with_excerpt(finding, excerpt_lines, paint), end="\n\n")
            elif options.format == "github":
                print(annotation(finding))

    counts = Counter(finding.severity for finding in all_findings)
    if options.format == "json":
        print(to_json(list(map(_json_of, all_findings))))
    else:
        summary = ", ".join(counted(number, severity) for severity, number in counts.items())
        print(f"{counted(len(files), 'file')} checked: {summary or 'no findings'}", file=sys.stderr)

    if options.strict and counts["warning"]:
        return False
    return not counts["error"]


def _path_of(name: str) -> Path:
    """Return the path that a name on the command line stands for. It may be ``PACKAGE:FILE``."""
    if ":" not in name:
        return Path(name)
    try:
        file = locate_policy(name, Path())
        if isinstance(file, Path):
            return file
        return unpacked_folder_of(file) / file.name  # The package lies in a zip.
    except UnreadableError as error:
        raise InvalidPolicyError([error.finding]) from None


def _files_to_check(paths: Sequence[Path]) -> list[Path]:
    """Return each file that is named, and our files in each folder that is named, only once."""
    missing = [str(path) for path in paths if not path.exists()]
    if missing:
        raise PolicyError(f"no such file or folder: {', '.join(missing)}")

    files = []
    for path in paths:
        if path.is_dir():
            files += files_of(path, *_KINDS)
        else:
            files.append(path)

    # Passing here would let a CI job with a wrong path stay green for ever.
    if not files:
        places = ", ".join(str(path.absolute()) for path in paths)
        raise PolicyError(printable(f"there is no policy, test file or machine file in {places}"))
    return list(dict.fromkeys(files))


def _json_of(finding: Finding) -> dict[str, object]:
    return {key: getattr(finding, key) for key in _JSON_KEYS}
