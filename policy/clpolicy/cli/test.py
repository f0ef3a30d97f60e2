"""`clpolicy test`."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from textwrap import indent

from ..documents.findings import Finding
from ..documents.kinds import FileKind, kind_of_file
from ..errors import PolicyError
from ..evaluation.explanation import explanation
from ..text import printable, quote, to_json
from ..verification.cases import load_test_file
from ..verification.testing import CaseResult, Uncovered, never_won, run_case, unchecked
from .inputs import files_of
from .output import annotation, complain, paint_for


def run(options: Namespace) -> bool:
    results = [run_case(case) for file in _files(options.files) for case in load_test_file(file)]
    failed = [result for result in results if result.failures]
    uncovered = never_won(results) if options.coverage else []
    for note in unchecked(results):
        complain("note", printable(note))
    if options.format == "json":
        data: dict[str, object] = {"tests": list(map(_data, results))}
        if options.coverage:
            data["never_won"] = [
                {"role": role, "rule": rule, "path": at.path, "line": at.line}
                for role, rule, at in uncovered
            ]
        print(to_json(data))
        return not failed

    if options.format == "github":
        for finding in [*map(_failure, failed), *map(_gap, uncovered)]:
            print(annotation(finding))
    else:
        _print_text(results)
        for finding in map(_gap, uncovered):
            print(f"{finding.place}: {finding.message}")
    if options.coverage and not uncovered:
        print("every rule won at least once")
    print(f"{len(results) - len(failed)} passed, {len(failed)} failed")
    return not failed


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if path.is_dir():
            if not (found := files_of(path, FileKind.TESTS, follows_links=True)):
                raise PolicyError(printable(f"there is no test file in {path}"))
            yield from found
        elif (kind := kind_of_file(path)) in (FileKind.TESTS, FileKind.OTHER):
            yield path
        else:
            raise PolicyError(printable(f"{path} is {kind.value}, not a test file"))


def _print_text(results: list[CaseResult]) -> None:
    paint = paint_for(sys.stdout)
    for result in results:
        name = printable(result.case.name)
        if not result.failures:
            print(f"{paint('ok', 'good')}    {name}")
            continue
        print(f"{paint('FAIL', 'error')}  {name} ({_failure(result).place})")
        why = [*map(printable, result.failures), ""]
        if result.failing_plan is not None:
            why += ["On the first of these machines:"] * result.case.is_fleet
            why += [explanation(result.failing_plan, paint), ""]
        print(indent("\n".join(why), "      "))


def _failure(result: CaseResult) -> Finding:
    return result.case.at.error("test-failed", "\n".join([result.case.name, *result.failures]))


def _gap(gap: Uncovered) -> Finding:
    return gap.at.note("never-won", f"rule {quote(gap.rule)} of role {quote(gap.role)} never won")


def _data(result: CaseResult) -> dict[str, object]:
    case = result.case
    place = {"name": case.name, "path": case.at.path, "line": case.at.line}
    return place | {"passed": not result.failures, "failures": result.failures}
