"""Tell clpolicy's files apart from each other, and from the YAML files of other tools.

``clpolicy lint`` and ``clpolicy test`` use this to pick our files out of a folder. The loaders use
it to say, for example, that a file which was given as a policy is really a machine file.

    >>> kind_of("{version: 1, roles: {compute: {}}}").value
    'a policy'
    >>> kind_of("{version: 3, services: {web: {}}}").value
    'another file'

Two errors are possible. If we take another tool's file for ours, lint fails on a file that is fine.
If we take a file of ours for another tool's because of a mistake in it, lint skips the very file
that needs it. So no single key decides. A file is judged by several *signs*, of which one may be
missing or misspelt:

* It has ``version: 1``.
* It has the *top key* of a kind, such as ``roles`` for a policy, at its top level.
* The items under that key have keys of ours, such as ``require`` in a role.

A file is *damaged* if it does not parse as YAML. Its keys are then picked out of its text by
regular expressions, and its name counts too.
"""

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
    """What a file is meant to be. A member's value names the kind in a message."""

    # A *layer*, which changes another policy, and an administrator's ``site.yaml`` count too.
    POLICY = "a policy"
    TESTS = "a test file"
    MACHINE = "a machine file"
    CLINFO = "the output of clinfo"
    OTHER = "another file"


# The top keys that give each kind away. They are tried in this order.
_TOP_KEYS = {
    "roles": FileKind.POLICY,
    "layer": FileKind.POLICY,
    "deny": FileKind.POLICY,
    "corrections": FileKind.POLICY,
    "tests": FileKind.TESTS,
    "devices": FileKind.MACHINE,
}
# These keys of ours stand at the top level too, but do not tell one kind from another.
_OTHER_TOP_KEYS = {"policy", "programs", "checks", "routes"}
# Our files may have these at the top level, but so may the files of many other tools.
_COMMON_TOP_KEYS = {"name", "description", "$schema"}

# The keys that mark an item as ours: in a role, in the `match` of a denial, and in a test.
_ROLE_KEYS = {"rules", "require", "prefer", "queues", "programs", "apart_from", "count", "lease"}
_COMMON_FACTS = {"vendor", "board", "uuid", "pci", "platform", "driver_version", "name", "type"}
_CASE_KEYS = {"machine", "expect"}

# In a damaged file, one of these keys at any depth confirms the kind that a top key suggests.
_SIGNS_IN_DAMAGED_FILES = {
    FileKind.POLICY: {"match", "require", "prefer", "apart_from"},
    FileKind.TESTS: {"machine"},
    FileKind.MACHINE: {"compute_units"},
}

_OUR_VERSION = re.compile(r"""(?i)\bversion["']? *: *["']?1\b(?!\.)""")
# This finds clinfo's output in its text forms, even if quoted in a mail or Markdown, and as JSON.
_CLINFO = re.compile(
    r"(?m)^[ \t>`]*(Number of (platforms|devices)|#PLATFORMS|Device (Name|Type|#[0-9]+))\b"
    r'|"CL_PLATFORM_NAME"'
)
# In YAML's *flow style*, of which JSON is a case, a mapping stands in braces. Its keys need not
# start a line, so the top keys cannot be told from the others without parsing.
_FLOW_STYLE = r"""\s*\{\s*["']?[\w$]"""
# The longest key that these two need to find is `compute_units`, which has 13 characters.
_ANY_KEY = r"""\b(\w{1,13})["']? *:"""
_KEY_AT_LINE_START = r"""(?m)^["']?(\w{1,13})["']? *:"""
_DOCUMENT_START = r"(?m)^---(?=\s|$)"

_SIGNS_NEEDED = 2
_SUFFIXES = (".yaml", ".yml", ".json")
_MOST_DOCUMENTS = 1000
_SKIPPED_FOLDERS = ("node_modules", "site-packages", "__pycache__")


class Found(NamedTuple):
    """The result of `files_in`."""

    files: list[Path]
    notes: list[str]  # One for each file or folder that is skipped though it might hold ours.


def files_in(folder: Path, *kinds: FileKind, follows_links: bool = False) -> Found:
    """Find the files of these kinds, in this folder and below it."""
    contents = contents_of(folder, _SKIPPED_FOLDERS, follows_links)
    files = []
    notes = [f"{path} is skipped: {reason}" for path, reason in contents.closed]

    for path in contents.files:
        # Every suffix counts here, so that a file such as `policy.yaml.bak` gets a note.
        if not any(suffix.lower() in _SUFFIXES for suffix in path.suffixes):
            continue

        kind = kind_of_file(path)
        if kind in kinds and path.suffix.lower() not in _SUFFIXES:
            notes.append(f"{path} is skipped, since its name ends in {path.suffix}")
        elif kind in kinds:
            files.append(path)
        elif kind is FileKind.OTHER and _kind_by_name(path) in kinds:
            notes.append(f"{path} is skipped as another tool's: it has none of our keys")
    return Found(files, notes)


def kind_of_file(path: Path) -> FileKind:
    """Judge a file by its content, or else by its name. Never raises.

    The name decides if the file cannot be read, or if its content is neither clearly ours nor
    clearly another tool's. A pipe counts as `FileKind.OTHER`, because it can be read only once.
    """
    by_name = _kind_by_name(path)
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return FileKind.OTHER
        text = _both_ends_of(path)
    except (OSError, ValueError):
        return by_name

    by_content = kind_of(text)
    if by_content is not FileKind.OTHER:
        return by_content
    if by_name is FileKind.OTHER or _is_another_tools(text):
        return FileKind.OTHER
    return by_name


def kind_of(text: str) -> FileKind:
    """Judge a text by its content alone. Returns `FileKind.OTHER` if it has too few signs."""
    is_flow_style = re.match(_FLOW_STYLE, text) is not None
    top_keys = _keys_in(text, at_any_depth=is_flow_style)

    # The usual policy has two signs in plain sight, and is told without parsing. Any version will
    # do here, so that lint reports a wrong one.
    if "version" in top_keys and top_keys & {"roles", "layer"} and not is_flow_style:
        return FileKind.POLICY
    if _CLINFO.search(text):
        return FileKind.CLINFO

    root, _findings = parse(text, "", POLICY_LIMITS)
    if root is None:
        return _kind_of_damaged_text(text, top_keys, is_flow_style)
    return _kind_of_tree(root)


def _kind_by_name(path: Path) -> FileKind:
    """Return the kind that a name such as ``policy.yaml`` or ``gpu-tests.yml`` suggests."""
    if path.suffix.lower() not in _SUFFIXES:
        return FileKind.OTHER
    stem = path.stem.lower()
    if stem == "policy":
        return FileKind.POLICY
    if stem.endswith("tests"):
        return FileKind.TESTS
    return FileKind.OTHER


def _both_ends_of(path: Path) -> str:
    """Return a file's text. Of a file that is too large for any kind, return the start and the end.

    Such a file must still be recognised if it is ours, so that lint reports its size.
    """
    with path.open("rb") as file:
        data = file.read(MACHINE_LIMITS.size)
        size = path.stat().st_size
        if size > len(data):
            tail_start = max(size - POLICY_LIMITS.size, len(data))
            # Start at a multiple of four, so that the bytes of UTF-16 stay in their pairs.
            file.seek(tail_start // 4 * 4)
            data += file.read()
    return decoded(data, str(path), "replace")


def _keys_in(text: str, at_any_depth: bool) -> KeysView[str]:
    """Pick keys out of a text without parsing it, and return them in order and in lower case.

    Unless ``at_any_depth`` is set, these are only the keys that start a line.
    """
    pattern = _ANY_KEY if at_any_depth else _KEY_AT_LINE_START
    keys = re.findall(pattern, textwrap.dedent(text).lower())
    return dict.fromkeys(keys).keys()


def _kind_of_damaged_text(text: str, top_keys: KeysView[str], is_flow_style: bool) -> FileKind:
    """Return the kind of the first top key of ours that a second sign confirms."""
    has_version = "version" in top_keys
    if is_flow_style and not _OUR_VERSION.search(text):
        # In flow style `top_keys` holds every key, so this `version` could be that of anything.
        has_version = False

    all_keys = _keys_in(text, at_any_depth=True)
    for key in top_keys:
        kind = _TOP_KEYS.get(key)
        if kind and (has_version or all_keys & _SIGNS_IN_DAMAGED_FILES[kind]):
            return kind
    return FileKind.OTHER


def _kind_of_tree(root: Node) -> FileKind:
    """Return the first kind of which the tree shows two of the three signs.

    The items under a misspelt top key are looked at too, though that key is itself no sign.
    """
    # A cutoff is how alike a typed key must be, from 0 to 1, to count as a misspelling.
    version_key = nearest("version", root.keys, cutoff=0.75)
    has_version = version_key is not None and root[version_key].text == "1"

    for top_key, kind in _TOP_KEYS.items():
        typed_key = nearest(top_key, root.keys, cutoff=0.7)
        if typed_key is None:
            continue
        has_top_key = typed_key.lower() == top_key
        value = root[typed_key]

        if top_key in ("deny", "corrections"):
            # Every item of these two lists needs a `match`. A list with none is not ours.
            matches = [item["match"] for item in value.each() if "match" in item]
            if not matches:
                continue
            has_our_items = any(_COMMON_FACTS & match.keys.keys() for match in matches)
        else:
            has_our_items = _has_items_of(kind, value)

        if sum([has_version, has_top_key, has_our_items]) >= _SIGNS_NEEDED:
            return kind
    return FileKind.OTHER


def _has_items_of(kind: FileKind, value: Node) -> bool:
    """Return True if what stands under a top key looks like our devices, tests or roles."""
    if kind is FileKind.MACHINE:
        return any(map(_looks_like_a_device, value.each()))
    if kind is FileKind.TESTS:
        return any(_CASE_KEYS & case.keys.keys() for case in value.each())

    roles = [role for _name, role in value.items()]
    if any(_ROLE_KEYS & role.keys.keys() for role in roles):
        return True
    # A role needs no keys, so a mapping of names to nothing looks like ours too.
    return bool(roles) and all(role.value in (None, {}) for role in roles)


def _looks_like_a_device(item: Node) -> bool:
    if "name" not in item:
        return False
    if "compute_units" in item:
        return True
    types = {(word.text or "").lower() for word in item["type"].each()}
    return "gpu" in types or "cpu" in types


def _is_another_tools(text: str) -> bool:
    """Return True if the text parses, is not empty, and has none of our keys but ``version``.

    Other tools' files may hold several YAML documents, and tags of their own. Our parser refuses
    both, so the documents are parsed one by one, and findings about tags are overlooked.
    """
    roots = []
    for document in re.split(_DOCUMENT_START, text, maxsplit=_MOST_DOCUMENTS):
        root, findings = parse(document, "", MACHINE_LIMITS)
        if root is None or any(finding.code != "tag" for finding in findings):
            return False
        if root.value not in (None, {}, []):
            roots.append(root)
    return bool(roots) and not any(map(_has_our_keys, roots))


def _has_our_keys(root: Node) -> bool:
    keys = {key.lower() for key in root.keys} - {"version"}
    if keys & _TOP_KEYS.keys() or keys & _OTHER_TOP_KEYS:
        return True

    # The common keys count only beside our version, or in a file that has no other key.
    common_keys = keys & _COMMON_TOP_KEYS
    if not common_keys:
        return False
    return root["version"].text == "1" or common_keys == keys
