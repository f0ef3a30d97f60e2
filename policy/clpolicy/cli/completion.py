"""``clpolicy completion``, which prints a script that completes our commands in a shell.

The scripts ship with the package. ``schemas/generate.py`` writes them from the command's parser.
"""

from __future__ import annotations

from argparse import Namespace

from ..documents.files import shipped


def run(options: Namespace) -> bool:
    """Print the script for the shell that the options name."""
    script = shipped("schemas") / f"completion.{options.shell}"
    print(script.read_text("utf-8"))
    return True
