"""Programs whose files or settings are not there."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from ..documents.disk import DISK
from ..documents.findings import Finding
from ..language.conditions import Not
from ..language.forms import HEAD_SIZE, Form, form_of
from ..language.model import FACT_IN_OPTIONS, SETTING_IN_OPTIONS, Policy, Role, Variant
from ..text import quote
from ..typos import did_you_mean
from .headers import check_headers
from .logic import is_impossible

_MEANT_AS_A_FACT = re.compile(r"\{ ?(?i:facts?|device)\.([\w-]+) ?\}")


def check_programs(policy: Policy) -> Iterator[Finding]:
    for name, variants in policy.programs.items():
        users = [r for r in policy.roles.values() if any(p.name == name for p in r.programs)]
        for variant in variants:
            yield from (*_check_files(variant), *check_headers(variant), *_check_braces(variant))
            for role in users:
                yield from () if role.extends else _check_settings(variant, role)
    for check in policy.checks.values():
        kernel = check.kernel
        yield from (*_check_files(kernel), *check_headers(kernel), *_check_braces(kernel))
        for setting in SETTING_IN_OPTIONS.findall(" ".join(check.kernel.options)):
            message = f"a check belongs to no role, so there is no setting {quote(setting)}"
            yield check.kernel.options_at.error("unknown-setting", message)


def _check_files(variant: Variant) -> Iterator[Finding]:
    for file in variant.files if variant.source is None else ():
        if not os.path.isfile(file):  # noqa: PTH113  (which never raises)
            neighbours = (
                next(os.walk(file.parent), ("", [], []))[2] if "\0" not in str(file) else []
            )
            help = did_you_mean(file.name, neighbours) or "paths start at the policy's folder"
            yield variant.at.error("missing-file", f"there is no file {quote(file.name)}", help)
        elif (
            len(variant.files) > 1
            and form_of(file, DISK.read_head(file, HEAD_SIZE)) is not Form.SOURCE
        ):
            message = f"only sources can be joined, and {quote(file.name)} is none"
            yield variant.at.error("invalid-value", message, "make it a variant of its own")


def _check_braces(variant: Variant) -> Iterator[Finding]:
    for match in _MEANT_AS_A_FACT.finditer(" ".join(variant.options)):
        if not FACT_IN_OPTIONS.fullmatch(match[0]):
            message = f"{quote(match[0])} reaches the compiler as it stands"
            help = f"write {quote(f'{{facts.{match[1]}}}')}"
            yield variant.options_at.warning("misspelt", message, help)


def _check_settings(variant: Variant, role: Role) -> Iterator[Finding]:
    for setting in SETTING_IN_OPTIONS.findall(" ".join(variant.options)):
        without = [Not(quirk.match) for quirk in role.quirks if setting in quirk.settings]
        for rule in role.rules:
            if setting not in rule.settings and not is_impossible(
                role.require, rule.match, variant.match, *without
            ):
                where = f"role {quote(role.name)} under rule {quote(rule.name)}"
                help = (
                    did_you_mean(setting, rule.settings) or "give the role a default in `settings`"
                )
                message = f"{where} has no setting {quote(setting)}"
                yield variant.options_at.error("unknown-setting", message, help)
                break
