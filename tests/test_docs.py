"""The manual and the examples, run as a reader would."""

import os
import re
import shlex
import sys
from pathlib import Path
from typing import get_args

import pytest

import clpolicy
from clpolicy.documents.findings import Code
from clpolicy.facts.table import FACTS
from tests.helpers import ROOT, need, python, run, slow, write

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(path.parent.name for path in ROOT.glob("examples/*/main.py"))
QUICK_PAGES = ("README.md", "policy.md", "python.md")
RUNNABLE = r"```(python|console)\n"


def blocks(text):
    for indent, language, body in re.findall(r"(?ms)^( *)```(\w+)\n(.*?)^\1```", text):
        yield language, re.sub(f"(?m)^{indent}", "", body)


@pytest.mark.parametrize(
    "page",
    [
        page if page.name in QUICK_PAGES else slow(page)
        for page in PAGES
        if re.search(RUNNABLE, page.read_text("utf-8"))
    ],
    ids=lambda page: page.name,
)
def test_a_pages_code_runs(page, folder):
    """A block whose first line is a comment with a file's name is saved as that file."""
    for language, body in blocks(page.read_text("utf-8")):
        if named := re.match(r"(?:#|//) (\S+\.\w+)\n", body):
            write(named[1], body)
        elif language == "python":
            python("-W", "error::UserWarning", "-c", body)
        elif language == "console":
            for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", body):
                need(*re.findall("clinfo", command))
                path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
                status = 1 if shlex.split(command)[1] == "diff" else 0
                result = run("sh", "-c", command, environ={"PATH": path}, status=status)
                for line in shown.splitlines():
                    assert line in result.stdout + result.stderr


def test_each_check_gives_the_output_shown(cli):
    sections = (ROOT / "docs/lint.md").read_text("utf-8").split("\n### ")[1:]
    write("kernels.cl", "")
    for section in sections:
        (_, text), (_, shown) = blocks(section)
        write("policy.yaml", text)
        assert cli("lint", "policy.yaml")[1].strip() == shown.strip()
        assert f"[{section.split()[0]}]" in shown
    assert len(sections) > 20


def test_the_manual_explains_exactly_the_declared_codes():
    introduction, *sections = (ROOT / "docs/lint.md").read_text("utf-8").split("\n### ")
    not_shown = re.findall(r"`([a-z-]+)`", introduction.partition("are not shown")[2])
    assert {section.split()[0] for section in sections} | set(not_shown) == set(get_args(Code))


def test_the_references_are_whole():
    rows = re.findall(
        r"(?m)^\| `(\w+)` \| (\w+) \| (.*) \|$", (ROOT / "docs/facts.md").read_text("utf-8")
    )
    assert [row[:2] for row in rows] == [(fact.name, fact.kind.value) for fact in FACTS.values()]
    assert all(meaning.startswith(FACTS[name].meaning) for name, _, meaning in rows)
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    assert [name for name in clpolicy.__all__ if not re.search(rf"[`#] ?{name}\b", manual)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("example", [n if n == "quickstart" else slow(n) for n in EXAMPLES])
def test_an_example_runs(example):
    assert python("-W", "error::UserWarning", ROOT / "examples" / example / "main.py").stdout


def test_a_site_overrides_the_example_librarys_default():
    library = ROOT / "examples/library"
    environ = {"CLPOLICY_IMAGING_FILE": str(library / "site.yaml")}
    assert "site-cpu" in python(library / "main.py", environ=environ).stdout


def test_the_examples_policies_are_clean(cli):
    assert cli("lint", "--strict", *(p for p in ROOT.glob("examples/*") if p.name != "variants"))[
        :2
    ] == (0, "")


def test_the_examples_test_files_pass_and_cover_every_rule(cli):
    status, output, _ = cli("test", "--coverage", ROOT / "examples")
    assert (status, "every rule won at least once" in output) == (0, True)
