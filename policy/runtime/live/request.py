"""What a caller asked for, kept so that `reload` can ask again."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ...frozen import EMPTY
from ...language.loading import Source, policy_in_force
from ...language.model import Policy
from ..store.trees import remembered_tree


class Request(NamedTuple):
    """The arguments of `bind_roles`, or of a command that chooses as it does."""

    source: Source | None
    environ: Mapping[str, str]
    folder: Path  # where relative paths start, even after the program has changed folder
    pins: Mapping[str, str] = EMPTY
    local_rank: int | None = None

    def read_policy(self) -> Policy:
        folder = Path() if self.folder == current_folder() else self.folder
        return policy_in_force(self.source, self.environ, folder, remembered_tree)


def current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:  # it was deleted, which absolute paths do not mind
        return Path(os.devnull)
