"""The manual and the examples, run as a reader would."""

import doctest
import importlib
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import get_args

import pytest

import clpolicy
from clpolicy.documents.findings import Code
from clpolicy.facts.table import FACTS
from tests.helpers import ROOT, need, python, run, slow, write

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
EXAMPLES = sorted(path.parent.name for path in ROOT.glob("examples/*/main.py"))
QUICK_PAGES = ("README.md", "policy.md", "python.md")
RUNNABLE = r"```(python|console)\n"


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(text):
    for indent, language, body in re.findall(r"(?ms)^( *)```(\w+)\n(.*?)^\1```", text):
        yield language, re.sub(f"(?m)^{indent}", "", body)


@pytest.fixture
def home(monkeypatch):
    """A current folder with a short path, since the length of one decides where lines break."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.chdir(folder)
        yield Path(folder).resolve()
        monkeypatch.undo()


@pytest.fixture
def shell(home):
    """Runs a command on a host with one GPU, and returns its status and all that it shows."""
    (home / "examples").symlink_to(ROOT / "examples")
    site = home / ".site"  # where a page's `pip install` puts things
    write(".tools/pip", f'#!/bin/sh\nexec python -m pip "$@" --target {site}').chmod(0o755)
    paths = [home / ".tools", site / "bin", Path(sys.executable).parent, os.environ["PATH"]]
    environ = {
        "PATH": os.pathsep.join(map(str, paths)),
        "PYTHONPATH": str(site),
        "PYTHONUNBUFFERED": "1",
        "COLUMNS": "80",
        "POCL_DEVICES": "pthread pthread",
        "POCL_TEST_GPUS": "1",
        "POCL_MEMORY_LIMIT": "8",
        "TEST_GPU_NAME": "NVIDIA H100",
    }

    def run_command(*command):
        result = run(
            "sh", "-c", 'exec 2>&1; exec "$@"', "sh", *command, environ=environ, status=None
        )
        shown = result.stdout.replace(str(home), "/home/you")
        return result.returncode, re.sub(r" in [0-9.]+s\b", " in 1.00s", shown)

    return run_command


def session_of(typed, shell):
    """Run the commands of a console block, and return the block as it really looks."""
    session = ""
    for command in re.findall(r"(?m)^\$ (.*)", typed):
        need(*re.findall("clinfo", command))
        status, shown = shell("sh", "-c", command)
        if command.startswith("pip "):  # whose warnings are the host's own
            assert status == 0, shown
            shown = ""
        assert shown or status == 0, command
        assert not shown.startswith("usage:"), shown
        session += f"$ {command}\n{shown}"
    return session


@pytest.mark.parametrize(
    "page",
    [
        page if page.name in QUICK_PAGES else slow(page)
        for page in PAGES
        if re.search(RUNNABLE, page.read_text("utf-8"))
    ],
    ids=name_of,
)
def test_a_pages_code_runs_and_shows_what_the_page_shows(page, shell):
    """A block whose first line is a comment with a file's name is saved as that file.

    If that is one of the examples, it must be quoted from there. With UPDATE_DOCS=1, the real
    outputs are written into the page.
    """
    text = page.read_text("utf-8")
    for language, body in blocks(text):
        named = re.match(r"(?:#|//) (\S+\.\w+)\n", body)
        if named and named[1].startswith("examples/"):
            assert body[named.end() :] in Path(named[1]).read_text("utf-8")
        elif named:
            write(named[1], body)
        elif language == "python":
            status, shown = shell("python", "-W", "error::UserWarning", "-c", body)
            assert status == 0, shown
        elif language == "console" and os.environ.get("UPDATE_DOCS"):
            text = text.replace(f"\n{body}```", f"\n{session_of(body, shell)}```")
            page.write_text(text, "utf-8")
        elif language == "console":
            assert session_of(body, shell) == body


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
    not_shown = re.findall(r"(?m)^\| `([a-z-]+)`", introduction.partition("are not shown")[2])
    assert {section.split()[0] for section in sections} | set(not_shown) == set(get_args(Code))


def test_the_references_are_whole():
    rows = re.findall(
        r"(?m)^\| `(\w+)` \| (\w+) \| (.*) \|$", (ROOT / "docs/facts.md").read_text("utf-8")
    )
    assert [row[:2] for row in rows] == [(fact.name, fact.kind.value) for fact in FACTS.values()]
    assert all(meaning.startswith(FACTS[name].meaning) for name, _, meaning in rows)
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    assert [name for name in clpolicy.__all__ if not re.search(rf"[`#] ?{name}\b", manual)] == []


def test_the_api_reference_has_every_public_name():
    listed = re.findall(r"(?m)^\.\. auto\w+:: (\w+)", (DOCS / "api.rst").read_text("utf-8"))
    assert sorted(listed) == sorted([*clpolicy.__all__, "RolesPlugin", "worker_roles"])


def test_every_example_is_described():
    described = re.findall(r"(?m)^## (\w+)", (DOCS / "examples.md").read_text("utf-8"))
    assert sorted(described) == sorted(path.name for path in ROOT.glob("examples/*"))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("example", [n if n == "quickstart" else slow(n) for n in EXAMPLES])
def test_an_example_runs(example):
    filters = "-W", "error::UserWarning", "-W", "ignore:solving on the CPU"
    assert python(*filters, ROOT / "examples" / example / "main.py").stdout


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


def test_the_examples_in_docstrings_hold():
    package = Path(clpolicy.__file__).parent
    paths = [path for path in package.rglob("*.py") if ">>> " in path.read_text("utf-8")]
    assert paths
    for path in paths:
        parts = path.relative_to(package).with_suffix("").parts
        module = importlib.import_module(".".join(["clpolicy", *parts]))
        assert doctest.testmod(module).failed == 0, path
