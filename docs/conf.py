"""Sphinx's settings, which build this folder as a site.

The pages are plain Markdown, so that they read well in the repository too. `adapt_page` adds what
only the site needs: the navigation, and the examples and the changelog, which lie outside this
folder.
"""

import re
from pathlib import Path

from sphinx.application import Sphinx

import clpolicy

project = "clpolicy"
release = clpolicy.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc"]

# lint.md shows YAML that is broken on purpose, which cannot be highlighted.
suppress_warnings = ["misc.highlighting_failure"]

myst_heading_anchors = 4  # Headings then get the anchors that GitHub gives them.
default_role = "code"  # In a docstring, `name` is then shown as code.
smartquotes = False  # It would turn the `--` of an option into a dash.

autodoc_member_order = "bysource"
autodoc_typehints = "none"  # Many types are private aliases, so the docstrings describe them.

html_theme = "furo"
html_title = f"clpolicy {release}"
html_show_copyright = False
html_show_sourcelink = False

ROOT = Path(__file__).parents[1]

# A section runs from a heading below the page's title to the next such heading.
SECTION = re.compile(r"^##+ (?P<heading>.*?)$.*?(?=^##|\Z)", re.MULTILINE | re.DOTALL)

LANGUAGE_BY_SUFFIX = {
    ".c": "c",
    ".cl": "c",
    ".h": "c",
    ".py": "python",
    ".sh": "sh",
    ".toml": "toml",
    ".yaml": "yaml",
}


def setup(app: Sphinx) -> None:
    app.connect("source-read", adapt_page)


def adapt_page(app: Sphinx, page: str, source: list[str]) -> None:
    """Change a page's text for the site. Sphinx passes the text as the one item of ``source``."""
    text = source[0]
    if page == "index":
        text = SECTION.sub(with_navigation, text)
    elif page == "examples":
        text = SECTION.sub(with_listings, text)
    elif page == "changelog":
        changelog = ROOT / "CHANGELOG.md"
        app.env.note_dependency(str(changelog))
        text = changelog.read_text("utf-8").replace("](docs/", "](")

    # On the site, a link to an example's folder leads to that example's listings.
    source[0] = re.sub(r"\]\(\.\./examples/(\w+)\)", r"](examples.md#\1)", text)


def with_navigation(section: re.Match[str]) -> str:
    """Return a section of index.md, with a group for the sidebar that has the section's links."""
    pages = re.findall(r"\]\(([\w-]+)\.(?:md|rst)\)", section[0])
    if not pages:
        return section[0]

    lines = ["```{toctree}", f":caption: {section['heading']}", ":hidden:", *pages, "```"]
    return section[0] + "\n".join(lines) + "\n\n"


def with_listings(section: re.Match[str]) -> str:
    """Return a section of examples.md, followed by the files of the example that it names."""
    folder = ROOT / "examples" / section["heading"]
    lines = []
    for path in sorted(folder.rglob("*")):
        if path.suffix in LANGUAGE_BY_SUFFIX:
            name = path.relative_to(ROOT).as_posix()
            lines.append(f"```{{literalinclude}} ../{name}")
            lines.append(f":caption: '`{name}`'")
            lines.append(f":language: {LANGUAGE_BY_SUFFIX[path.suffix]}")
            lines.append("```")
    return section[0] + "\n".join(lines) + "\n\n"
