"""Find the files and the settings that a policy's programs need, and that are not there.

A program has one or more *variants*. Each is a source or a binary for the devices that meet its
``match``, and has ``options`` for the compiler. In the options, ``{tile}`` stands for one of the
role's *settings*, and ``{facts.name}`` for a fact of the device. A role gets its settings from the
*rule* that chose its device. A *quirk* adds settings for the devices that meet its own ``match``,
under whichever rule.

A *check* is a kernel with which a policy tries a device. It is written like a variant.

Lint calls `check_programs`. Nothing is compiled, so no driver is needed.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..documents.disk import DISK
from ..documents.findings import Finding
from ..language.conditions import Not
from ..language.forms import HEAD_SIZE, Form, form_of
from ..language.model import FACT_IN_OPTIONS, SETTING_IN_OPTIONS, Policy, Role, Rule, Variant
from ..text import quote
from ..typos import did_you_mean
from .headers import check_headers
from .logic import is_impossible

# This matches `{facts.NAME}`, and near misses such as `{fact.NAME}` and `{ device.NAME }`.
_MEANT_AS_A_FACT = re.compile(r"\{ ?(?i:facts?|device)\.([\w-]+) ?\}")


def check_programs(policy: Policy) -> Iterator[Finding]:
    """Yield the findings on every variant of every program, and on the kernel of every check."""
    for name, variants in policy.programs.items():
        roles = [role for role in policy.roles.values() if _uses(role, name)]
        for variant in variants:
            yield from _check_variant(variant)
            for role in roles:
                # A role that extends another may get the setting from the policy under it.
                if not role.extends:
                    yield from _check_settings(variant, role)

    for check in policy.checks.values():
        yield from _check_variant(check.kernel)
        for setting in _settings_in_options(check.kernel):
            message = f"a check belongs to no role, so there is no setting {quote(setting)}"
            yield check.kernel.options_at.error("unknown-setting", message)


def _uses(role: Role, program_name: str) -> bool:
    return any(program.name == program_name for program in role.programs)


def _settings_in_options(variant: Variant) -> list[str]:
    return SETTING_IN_OPTIONS.findall(" ".join(variant.options))


def _check_variant(variant: Variant) -> Iterator[Finding]:
    """Yield what is wrong with a variant, whichever role uses it."""
    if variant.source is None:  # Otherwise the source stands in the policy, and has no file.
        yield from _check_files(variant)
    yield from check_headers(variant)
    yield from _check_facts_in_options(variant)


def _check_files(variant: Variant) -> Iterator[Finding]:
    is_joined = len(variant.files) > 1  # Several files are compiled as one source.
    for file in variant.files:
        if not os.path.isfile(file):  # noqa: PTH113  (which never raises)
            suggestion = did_you_mean(file.name, _files_beside(file))
            help = suggestion or "paths start at the policy's folder"
            yield variant.at.error("missing-file", f"there is no file {quote(file.name)}", help)
        elif is_joined and form_of(file, DISK.read_head(file, HEAD_SIZE)) is not Form.SOURCE:
            message = f"only sources can be joined, and {quote(file.name)} is not a source"
            help = "list it as an item of its own under the program"
            yield variant.at.error("invalid-value", message, help)


def _files_beside(file: Path) -> list[str]:
    """Return the names of the files in the same folder, or none if that cannot be listed."""
    if "\0" in str(file):  # This is the one case in which `os.walk` would raise.
        return []
    for _folder, _subfolders, names in os.walk(file.parent):
        return names
    return []


def _check_facts_in_options(variant: Variant) -> Iterator[Finding]:
    """Warn of braces that were meant to insert a fact, but are not in the form that does so."""
    for match in _MEANT_AS_A_FACT.finditer(" ".join(variant.options)):
        typed = match[0]
        if not FACT_IN_OPTIONS.fullmatch(typed):
            meant = "{facts." + match[1] + "}"
            message = f"{quote(typed)} reaches the compiler as it stands"
            yield variant.options_at.warning("misspelt", message, f"write {quote(meant)}")


def _check_settings(variant: Variant, role: Role) -> Iterator[Finding]:
    """Yield an error for each setting that the variant's options use, and the role may lack."""
    for setting in _settings_in_options(variant):
        rule = _first_rule_without(setting, variant, role)
        if rule is not None:
            where = f"role {quote(role.name)} under rule {quote(rule.name)}"
            message = f"{where} has no setting {quote(setting)}"
            help = did_you_mean(setting, rule.settings) or "give the role a default in `settings`"
            yield variant.options_at.error("unknown-setting", message, help)


def _first_rule_without(setting: str, variant: Variant, role: Role) -> Rule | None:
    """Return a rule under which some device would build the variant, and lack the setting.

    Returns None if there is no such rule. A rule may do without the setting if none of its devices
    uses this variant, or if a quirk gives the setting to all that do.
    """
    no_quirk_gives_it = [Not(quirk.match) for quirk in role.quirks if setting in quirk.settings]
    for rule in role.rules:
        if setting in rule.settings:
            continue
        if not is_impossible(role.require, rule.match, variant.match, *no_quirk_gives_it):
            return rule
    return None
