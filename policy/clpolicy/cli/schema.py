"""``clpolicy schema``, which prints the JSON Schema of one kind of file, for an editor to use."""

from __future__ import annotations

from argparse import Namespace

from ..documents.schema import schema_text


def run(options: Namespace) -> bool:
    """Print the schema of the kind that the options name. Return True, for success."""
    print(schema_text(options.kind), end="")
    return True
