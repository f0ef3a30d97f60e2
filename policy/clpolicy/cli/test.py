"""``clpolicy test``, which runs test files.

A *test file* holds *cases*. Each case names a policy and one or more machines, and says what the
policy's roles must get there. ``verification/testing.py`` runs the cases. This module collects the
files, and prints the results for a person, as JSON, or as annotations for GitHub Actions.

A rule *wins* when it gives its role a device. ``--coverage`` names the rules that have won in no
case, because the tests say nothing about those.
"""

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
    """Run the cases, and print their results. Return True if all have passed.

    Raises PolicyError if a path holds no test file, or if a test file is invalid.
    """
    results = []
    for file in _test_files(options.files):
        for case in load_test_file(file):
            results.append(run_case(case))

    failed = [result for result in results if result.failures]
    uncovered = never_won(results) if options.coverage else []
    # Tests that pass must not hide that they skipped a file, or that a machine lacked a fact.
    for note in unchecked(results):
        complain("note", printable(note))

    if options.format == "json":
        data: dict[str, object] = {"tests": list(map(_json_of_result, results))}
        if options.coverage:
            data["never_won"] = list(map(_json_of_uncovered, uncovered))
        print(to_json(data))
        return not failed

    if options.format == "github":
        _print_annotations(failed, uncovered)
    else:
        _print_text(results, uncovered)
    if options.coverage and not uncovered:
        print("every rule won at least once")
    print(f"{len(results) - len(failed)} passed, {len(failed)} failed")
    return not failed


def _test_files(paths: Sequence[Path]) -> Iterator[Path]:
    """Yield each file that is named, and the test files in each folder that is named."""
    for path in paths:
        if path.is_dir():
            files = files_of(path, FileKind.TESTS, follows_links=True)
            if not files:
                raise PolicyError(printable(f"there is no test file in {path}"))
            yield from files
            continue

        # A file of no known kind is tried anyway, because reading it will say what is wrong.
        kind = kind_of_file(path)
        if kind not in (FileKind.TESTS, FileKind.OTHER):
            raise PolicyError(printable(f"{path} is {kind.value}, not a test file"))
        yield path


def _print_text(results: Sequence[CaseResult], uncovered: Sequence[Uncovered]) -> None:
    paint = paint_for(sys.stdout)
    for result in results:
        name = printable(result.case.name)
        if not result.failures:
            print(f"{paint('ok', 'good')}    {name}")
            continue

        print(f"{paint('FAIL', 'error')}  {name} ({_finding_for_failure(result).place})")
        details = [*map(printable, result.failures), ""]
        if result.failing_plan is not None:
            if result.case.is_fleet:  # The case has several machines, and only one is explained.
                details.append("On the first of these machines:")
            details += [explanation(result.failing_plan, paint), ""]
        print(indent("\n".join(details), "      "))

    for rule in uncovered:
        finding = _finding_for_uncovered(rule)
        print(f"{finding.place}: {finding.message}")


def _print_annotations(failed: Sequence[CaseResult], uncovered: Sequence[Uncovered]) -> None:
    for result in failed:
        print(annotation(_finding_for_failure(result)))
    for rule in uncovered:
        print(annotation(_finding_for_uncovered(rule)))


def _finding_for_failure(result: CaseResult) -> Finding:
    message = "\n".join([result.case.name, *result.failures])
    return result.case.at.error("test-failed", message)


def _finding_for_uncovered(uncovered: Uncovered) -> Finding:
    message = f"rule {quote(uncovered.rule)} of role {quote(uncovered.role)} never won"
    return uncovered.at.note("never-won", message)


def _json_of_result(result: CaseResult) -> dict[str, object]:
    case = result.case
    return {
        "name": case.name,
        "path": case.at.path,
        "line": case.at.line,
        "passed": not result.failures,
        "failures": result.failures,
    }


def _json_of_uncovered(uncovered: Uncovered) -> dict[str, object]:
    at = uncovered.at
    return {"role": uncovered.role, "rule": uncovered.rule, "path": at.path, "line": at.line}
