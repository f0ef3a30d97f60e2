"""What a call of `bind_roles` asked for, kept so that `reload` can ask again."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from policy.documents.findings import Finding
from policy.documents.nodes import Node
from policy.documents.schema import check_shape, schema_text
from policy.language.loading import Source, policy_in_force
from policy.language.model import Policy
from policy.runtime.cache import digest
from policy.runtime.verdicts import Verdict, keep, recall


class Request(NamedTuple):
    source: Source | None
    environ: Mapping[str, str]
    pins: Mapping[str, str]
    local_rank: int | None
    folder: Path  # where relative paths start, even after the program has changed folder

    def read(self) -> Policy:
        folder = Path() if self.folder == Path.cwd() else self.folder
        return policy_in_force(self.source, self.environ, folder, _check_shape_once)


def _check_shape_once(root: Node, schema: str) -> list[Finding]:
    """Importing jsonschema takes a fifth of a program's start, so remember what passed it."""
    key = digest("shape", schema_text(schema), root.plain())
    if recall(key):
        return []
    findings = check_shape(root, schema)
    if not findings:
        keep(key, Verdict())
    return findings
