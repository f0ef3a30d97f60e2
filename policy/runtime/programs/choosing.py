"""The first variant of a program that a device can really use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from textwrap import indent
from typing import NamedTuple

from ...errors import BuildError, NoVariantError, warn
from ...evaluation.variants import Form, form_of_variant, obstacles
from ...language.model import Variant
from ...text import printable, quote
from .building import BuiltProgram, build
from .target import Target


class LoadedVariant(NamedTuple):
    """The variant of a program that a device got."""

    built: BuiltProgram
    path: Path


def first_usable(
    name: str,
    variants: Sequence[Variant],
    target: Target,
    settings: Mapping[str, object],
    defines: Mapping[str, object],
) -> LoadedVariant:
    """Build the first variant that works. Raises `BuildError` with every variant's reason."""
    device = target.facts
    subject = printable(f"program {quote(name)} on {device.name} ({device.id})")
    skipped, failed = [], list[str]()
    for variant in variants:
        reasons = obstacles(variant, device)
        if defines and form_of_variant(variant) is not Form.SOURCE:
            reasons = ["`defines` needs a source variant"]
        if reasons:
            skipped.append(f"{variant.files[0].name}: {'; '.join(reasons)}")
            continue
        try:
            built = build(variant, target, settings, defines)
        except BuildError as error:
            failed.append(f"{variant.files[0].name}: {error}")
            continue
        if failed:
            warn(f"{subject} falls back to {variant.files[0].name}:\n{_listed(failed)}")
        return LoadedVariant(built, variant.files[0])
    kind = BuildError if failed else NoVariantError
    raise kind(f"{subject} has no usable variant:\n{_listed(skipped + failed)}")


def _listed(logs: list[str]) -> str:
    return indent("\n".join(map(printable, "\n".join(logs).expandtabs().splitlines())), "  ")
