"""`clpolicy schema`."""

from __future__ import annotations

from argparse import Namespace

from ..documents.schema import schema_path


def run(options: Namespace) -> bool:
    print(schema_path(options.kind).read_text("utf-8"), end="")
    return True
