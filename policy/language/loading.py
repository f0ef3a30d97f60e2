"""From a path, a mapping or a list of them to one `Policy`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..documents.files import POLICY_LIMITS, read_text
from ..documents.findings import Finding, InvalidPolicyError, Position, UnreadableError, errors_in
from ..documents.nodes import Node, from_data
from ..documents.trees import Tree, tree_of
from .model import Policy, variable_form
from .reader import read_policy
from .references import check_references

_Unread = str | os.PathLike[str] | Mapping[str, Any]
_Trees = Callable[[str | Node, str], Tree]
Layer = _Unread | Policy
Source = Layer | Sequence[Layer]

DEFAULT_FILE = "policy.yaml"


def load_policy(source: Source) -> Policy:
    """Read a path, a mapping or a `Policy`; or a list of them, each laid over those before.

    Raises `InvalidPolicyError` with every mistake. Needs no driver.
    """
    return _load(source, Path(), tree_of)


def policy_in_force(
    source: Source | None,
    environ: Mapping[str, str],
    folder: Path = Path(),
    trees: _Trees = tree_of,
) -> Policy:
    """The policy that a program names, with the user's `CLPOLICY_FILE` laid over it."""
    environ = {name: value for name, value in environ.items() if value.strip()}
    named_by_user = environ.get("CLPOLICY_FILE")
    if source is None and not named_by_user and not (folder / DEFAULT_FILE).exists():
        at, help = Position(str(folder / DEFAULT_FILE)), "name a policy, or run `clpolicy init`"
        raise InvalidPolicyError([at.error("unreadable", "there is no such file", help)])
    policy = _load((named_by_user or DEFAULT_FILE) if source is None else source, folder, trees)
    variable = variable_prefix(policy) + "FILE"
    if environ.get(variable) and (source is not None or policy.name):
        # The name decides which variables are read, so the user's layer cannot give one.
        policy = merge([policy, replace(_load(environ[variable], folder, trees), name=None)])
    return checked(policy) if policy.layer else policy


def variable_prefix(policy: Policy) -> str:
    return f"CLPOLICY_{variable_form(policy.name)}_" if policy.name else "CLPOLICY_"


def _layers_of(source: Source) -> list[Layer]:
    return [source] if isinstance(source, str) or not isinstance(source, Sequence) else list(source)


def merge(layers: Sequence[Policy]) -> Policy:
    """One policy of several. The first name counts: a layer cannot rename a library's variables."""
    merged = Policy(
        name=next((layer.name for layer in layers if layer.name), None),
        roles={name: role for layer in layers for name, role in layer.roles.items()},
        deny=tuple(denial for layer in layers for denial in layer.deny),
        corrections=tuple(fix for layer in layers for fix in layer.corrections),
        programs={name: item for layer in layers for name, item in layer.programs.items()},
        routes={name: route for layer in layers for name, route in layer.routes.items()},
        layer=all(layer.layer for layer in layers),
        sources=tuple(source for layer in layers for source in layer.sources),
    )
    return merged if merged.layer else checked(merged)


def checked(policy: Policy) -> Policy:
    if errors := errors_in(check_references(policy)):
        raise InvalidPolicyError(errors)
    return policy


def _load(source: Source, folder: Path, trees: _Trees) -> Policy:
    policies: list[Policy] = []
    errors: list[Finding] = []
    for layer in _layers_of(source):
        try:
            policies.append(layer if isinstance(layer, Policy) else _read(layer, folder, trees))
        except UnreadableError as error:
            errors.append(error.finding)
        except InvalidPolicyError as error:
            errors += error.findings
    if not policies and not errors:
        errors.append(Position("<list>").error("invalid-value", "the list of policies is empty"))
    if errors:
        raise InvalidPolicyError(errors)
    return policies[0] if len(policies) == 1 else merge(policies)


def _read(layer: _Unread, folder: Path, trees: _Trees) -> Policy:
    content: str | Node
    if isinstance(layer, Mapping):
        name, content = "<mapping>", from_data(layer, "<mapping>", POLICY_LIMITS)
    else:
        path = folder / layer
        name, content, folder = str(path), read_text(path, POLICY_LIMITS.size), path.parent
    policy, findings = read_policy(trees(content, name), name, folder.absolute())
    if findings:
        raise InvalidPolicyError(errors_in(findings))
    return policy
