"""`clpolicy schema`."""

from __future__ import annotations

from argparse import Namespace

from ..documents.schema import schema_text


def run(options: Namespace) -> bool:
    print(schema_text(options.kind), end="")
    return True
