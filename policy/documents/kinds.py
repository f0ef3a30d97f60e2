"""Telling clpolicy's files apart from each other and from other YAML, even with a typo in them."""

from __future__ import annotations

import json
import os
import re
import textwrap
from collections.abc import Iterator, KeysView
from enum import Enum
from pathlib import Path

from ..text import nearest
from .files import POLICY_LIMITS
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
_CASE_KEYS = {"machine", "expect"}
_CLINFO = re.compile(
    r"(?m)^[ \t>`]*(Number of (platforms|devices)|#PLATFORMS|Device (Name|Type|#[0-9]+))\b"
    r'|"CL_PLATFORM_NAME"'
)
_SKIPPED_FOLDERS = ("node_modules", "site-packages", "__pycache__")


def kind_of_file(path: Path) -> FileKind:
    """Judge a file by its start. A pipe can be read only once, so it counts as another file."""
    try:
        if not path.is_file():
            return FileKind.OTHER
        with path.open("rb") as file:
            data = file.read(POLICY_LIMITS.size)
    except OSError:
        return FileKind.OTHER
    return kind_of(data.decode(json.detect_encoding(data), "replace").replace("\r", "\n"))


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
    keys_in_order = (key for key in keys if key in _TOP_KEYS and "version" in keys)
    return _TOP_KEYS.get(next(keys_in_order, ""), FileKind.OTHER)


def files_in(folder: Path, *kinds: FileKind) -> Iterator[Path]:
    """Yield the YAML files of these kinds, in this folder and below it."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(f for f in folders if f[0] != "." and f not in _SKIPPED_FOLDERS)
        for path in (Path(parent, name) for name in sorted(files)):
            if path.suffix.lower() in (".yaml", ".yml") and kind_of_file(path) in kinds:
                yield path


def _top_keys(text: str, is_flow: bool) -> KeysView[str]:
    """Return the keys that start a line, without parsing; in flow style, every key."""
    pattern = r"""\b(\w{1,9})["']? *:""" if is_flow else r"""(?m)^["']?(\w{1,9})["']? *:"""
    return dict.fromkeys(re.findall(pattern, textwrap.dedent(text).lower())).keys()


def _kind_of_tree(root: Node) -> FileKind:
    """Two of three signs make a file ours: our version, our top key, and our keys in its items."""
    version = nearest("version", root.keys, cutoff=0.75)
    has_version = version is not None and root[version].text == "1"
    for ours, kind in _TOP_KEYS.items():
        if (key := nearest(ours, root.keys, cutoff=0.7)) is None:
            continue
        value, is_exact = root[key], key.lower() == ours
        if ours in ("deny", "corrections") and not any("match" in item for item in value.each()):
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
