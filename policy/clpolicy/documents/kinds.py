"""Telling clpolicy's files apart from each other and from other YAML, even with a typo in them."""

from __future__ import annotations

import re
import stat
import textwrap
from collections.abc import KeysView
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from ..typos import nearest
from .files import MACHINE_LIMITS, POLICY_LIMITS, decoded
from .folders import contents_of
from .nodes import Node
from .parser import parse


class FileKind(Enum):
    """What a file is meant to be. Its value names it in a message."""

    POLICY = "a policy"
    TESTS = "a test file"
    MACHINE = "a machine file"
    CLINFO = "the output of clinfo"
    OTHER = "another file"


# The top keys that give each kind away.
_TOP_KEYS = {
    "roles": FileKind.POLICY,
    "layer": FileKind.POLICY,
    "deny": FileKind.POLICY,
    "corrections": FileKind.POLICY,
    "tests": FileKind.TESTS,
    "devices": FileKind.MACHINE,
}
_ROLE_KEYS = {"rules", "require", "prefer", "queues", "programs", "apart_from", "count", "lease"}
_COMMON_FACTS = {"vendor", "board", "uuid", "pci", "platform", "driver_version", "name", "type"}
_CASE_KEYS = {"machine", "expect"}
_SIGNS_IN_DAMAGED_FILES = {
    FileKind.POLICY: {"match", "require", "prefer", "apart_from"},
    FileKind.TESTS: {"machine"},
    FileKind.MACHINE: {"compute_units"},
}
_OUR_VERSION = re.compile(r"""(?i)\bversion["']? *: *["']?1\b(?!\.)""")
_CLINFO = re.compile(
    r"(?m)^[ \t>`]*(Number of (platforms|devices)|#PLATFORMS|Device (Name|Type|#[0-9]+))\b"
    r'|"CL_PLATFORM_NAME"'
)
_SUFFIXES = (".yaml", ".yml", ".json")
_MOST_DOCUMENTS = 1000
_SKIPPED_FOLDERS = ("node_modules", "site-packages", "__pycache__")


class Found(NamedTuple):
    """The files of a folder, and a note on each that was passed over though it might be ours."""

    files: list[Path]
    notes: list[str]


def kind_of_file(path: Path) -> FileKind:
    """Judge a file by its content, and by its name where it is too damaged for that.

    A pipe can be read only once, so it counts as another file.
    """
    named = _kind_by_name(path)
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return FileKind.OTHER
        text = _both_ends_of(path)
    except (OSError, ValueError):
        return named
    kind = kind_of(text)
    if kind is FileKind.OTHER and named is not FileKind.OTHER and not _is_another_tools(text):
        return named
    return kind


def kind_of(text: str) -> FileKind:
    is_flow = re.match(r"""\s*\{\s*["']?[\w$]""", text) is not None
    keys = _top_keys(text, is_flow)
    if "version" in keys and keys & {"roles", "layer"} and not is_flow:
        return FileKind.POLICY
    if _CLINFO.search(text):
        return FileKind.CLINFO
    root, _ = parse(text, "", POLICY_LIMITS)
    if root is not None:
        return _kind_of_tree(root)
    inner_keys = _top_keys(text, is_flow=True)
    for key in keys:
        if kind := _TOP_KEYS.get(key):
            has_version = "version" in keys and (not is_flow or _OUR_VERSION.search(text))
            if has_version or inner_keys & _SIGNS_IN_DAMAGED_FILES[kind]:
                return kind
    return FileKind.OTHER


def files_in(folder: Path, *kinds: FileKind, follows_links: bool = False) -> Found:
    """Find the files of these kinds, in this folder and below it."""
    contents = contents_of(folder, _SKIPPED_FOLDERS, follows_links)
    found = Found([], [f"{path} is skipped: {reason}" for path, reason in contents.closed])
    for path in contents.files:
        if not any(suffix.lower() in _SUFFIXES for suffix in path.suffixes):
            continue
        kind = kind_of_file(path)
        if kind in kinds and path.suffix.lower() not in _SUFFIXES:
            found.notes.append(f"{path} is skipped, since its name ends in {path.suffix}")
        elif kind in kinds:
            found.files.append(path)
        elif kind is FileKind.OTHER and _kind_by_name(path) in kinds:
            found.notes.append(f"{path} is skipped as another tool's: it has none of our keys")
    return found


def _kind_by_name(path: Path) -> FileKind:
    stem = path.stem.lower() if path.suffix.lower() in _SUFFIXES else ""
    if stem == "policy":
        return FileKind.POLICY
    return FileKind.TESTS if stem.endswith("tests") else FileKind.OTHER


def _both_ends_of(path: Path) -> str:
    """Return a file's text; of one past every limit, the start and the end."""
    with path.open("rb") as file:
        data = file.read(MACHINE_LIMITS.size)
        if (size := path.stat().st_size) > len(data):
            file.seek(max(size - POLICY_LIMITS.size, len(data)) // 4 * 4)  # between characters
            data += file.read()
    return decoded(data, str(path), "replace")


def _is_another_tools(text: str) -> bool:
    """Whether the text parses, is not empty, and has none of our keys but `version`."""
    roots = []
    for document in re.split(r"(?m)^---(?=\s|$)", text, maxsplit=_MOST_DOCUMENTS):
        root, findings = parse(document, "", MACHINE_LIMITS)
        if root is None or any(finding.code != "tag" for finding in findings):
            return False
        if root.value not in (None, {}, []):
            roots.append(root)
    return bool(roots) and not any(map(_has_our_keys, roots))


def _has_our_keys(root: Node) -> bool:
    keys = {key.lower() for key in root.keys} - {"version"}
    # Many tools have these too, so they count only beside our version or with no foreign key.
    common = keys & {"name", "description", "$schema"}
    is_ours = common and (root["version"].text == "1" or common == keys)
    return bool(is_ours or keys & {*_TOP_KEYS, "policy", "programs", "checks", "routes"})


def _top_keys(text: str, is_flow: bool) -> KeysView[str]:
    """Return the keys that start a line, without parsing; in flow style, every key."""
    pattern = r"""\b(\w{1,13})["']? *:""" if is_flow else r"""(?m)^["']?(\w{1,13})["']? *:"""
    return dict.fromkeys(re.findall(pattern, textwrap.dedent(text).lower())).keys()


def _kind_of_tree(root: Node) -> FileKind:
    """Two of three signs make a file ours: our version, our top key, and our keys in its items."""
    version = nearest("version", root.keys, cutoff=0.75)
    has_version = version is not None and root[version].text == "1"
    for ours, kind in _TOP_KEYS.items():
        if (key := nearest(ours, root.keys, cutoff=0.7)) is None:
            continue
        value, is_exact = root[key], key.lower() == ours
        if ours in ("deny", "corrections"):
            matches = [item["match"] for item in value.each() if "match" in item]
            tests_a_fact = any(_COMMON_FACTS & match.keys.keys() for match in matches)
            if matches and has_version + is_exact + tests_a_fact >= 2:
                return kind
            continue
        is_named = kind is FileKind.POLICY
        items = [item for _, item in value.items()] if is_named else value.each()
        has_item_keys = any(_has_keys_of(kind, item) for item in items)
        is_bare = is_named and items and all(item.value in (None, {}) for item in items)
        if has_version + is_exact + bool(has_item_keys or is_bare) >= 2:
            return kind
    return FileKind.OTHER


def _has_keys_of(kind: FileKind, item: Node) -> bool:
    if kind is FileKind.MACHINE:
        types = {(word.text or "").lower() for word in item["type"].each()}
        return "name" in item and bool(types & {"gpu", "cpu"} or "compute_units" in item)
    return bool((_ROLE_KEYS if kind is FileKind.POLICY else _CASE_KEYS) & item.keys.keys())
