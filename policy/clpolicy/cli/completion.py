"""`clpolicy completion`. `schemas/generate.py` writes the scripts from the command's parser."""

from __future__ import annotations

from argparse import Namespace

from ..documents.files import shipped


def run(options: Namespace) -> bool:
    script = shipped("schemas") / f"completion.{options.shell}"
    print(script.read_text("utf-8"))
    return True
