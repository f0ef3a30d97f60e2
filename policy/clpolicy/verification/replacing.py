"""What a layer does to the roles of the policy under it."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from ..documents.findings import Finding, InvalidPolicyError
from ..language.layers import merge
from ..language.model import Policy, Role
from ..text import quote, series
from ..typos import nearest
from .near_names import check_over
from .reachability import check_reachability

# These keep the time in step with the number of files, and not with policies times layers.
_MOST_BASES = 16
_ANALYSES_A_FILE = 2


class _Bases:
    """The policies that layers may be meant for, by folder and by the name of a role."""

    def __init__(self, policies: Mapping[Path, Policy], named: Container[Path]) -> None:
        self._named = named
        self._by_role = defaultdict[Path | None, dict[str, list[Policy]]](dict)
        self._by_folder = defaultdict[Path | None, list[Policy]](list)
        bases = [(path, policy) for path, policy in policies.items() if not policy.layer]
        for path, base in sorted(bases, key=lambda pair: len(pair[0].absolute().parts)):
            places: list[Path | None] = [*path.absolute().parents]
            for place in [*places, None] if path in named else places:
                self._by_folder[place].append(base)
                for role in base.roles:
                    self._by_role[place].setdefault(role, []).append(base)

    def below(self, layer: Path) -> list[Policy]:
        """Return the policies in or below the layer's folder, the nearest first."""
        return self._by_folder[layer.absolute().parent]

    def having(self, role: str, layer: Path, or_like: bool = False) -> Iterator[Policy]:
        """Yield the layer's bases that have this role, the nearest first."""
        places = [None] * (layer in self._named) + [layer.absolute().parent]
        tables = [self._by_role[place] for place in places]
        if or_like and not any(role in table for table in tables):
            role = nearest(role, chain(*tables)) or role
        return chain.from_iterable(table.get(role, ()) for table in tables)


def check_layers(
    policies: Mapping[Path, Policy], named: Container[Path]
) -> dict[Path, list[Finding]]:
    """Return what each layer among these files does wrong over the policies among them."""
    bases, found = _Bases(policies, named), {}
    spare = _ANALYSES_A_FILE * len(policies)
    named_before: list[Policy] = []
    for path, layer in policies.items():
        # Any policy can be laid over another, so one that is named after another may be a layer.
        near_bases = named_before[-_MOST_BASES:] if path in named else []
        near_bases += bases.below(path)[:_MOST_BASES] if layer.layer else []
        named_before += [layer] if path in named else []
        findings = list(check_over(layer, ChainMap(*(base.roles for base in near_bases))))
        found[path] = findings
        if not layer.layer:
            continue
        likely = []
        for name, role in layer.roles.items():
            if role.extends:
                likely.append(bases.having(name, path, or_like=True))
                continue
            for base in islice(bases.having(name, path), _MOST_BASES):
                findings += check_replacing(base.roles[name], role, base.sources[0])
        mistakes, tried = _check_extending(islice(chain(*likely), spare + _ANALYSES_A_FILE), layer)
        spare -= max(tried - _ANALYSES_A_FILE, 0)
        found[path] = findings + mistakes
    return found


def check_replacing(old: Role, new: Role, source: str) -> Iterator[Finding]:
    """Note a role that replaces another, and so drops what the program relies on."""
    if not new.extends and (keys := _dropped(old, new)):
        message = f"this replaces the role in {source}, and loses its {series(map(quote, keys))}"
        yield new.at.note("replaced-role", message, "add `extend: true` to keep the rest")


def _check_extending(bases: Iterable[Policy], layer: Policy) -> tuple[list[Finding], int]:
    """Return what is wrong with a layer over every one of these bases, and how many were tried.

    These are warnings at most, since its real base may be none of them.
    """
    own, first, tried = set(check_reachability(layer)), list[Finding](), 0
    for base in bases:
        tried += 1
        if not (found := [finding for finding in _over(base, layer) if finding not in own]):
            return [], tried
        first = first or [
            replace(f, severity="warning", message=f"over {base.sources[0]}, {f.message}")
            for f in found
        ]
    return first, tried


def _over(base: Policy, layer: Policy) -> list[Finding]:
    try:
        findings = list(check_reachability(merge([base, layer])))
    except InvalidPolicyError as error:
        findings = list(error.findings)
    return [f for f in findings if f.path in layer.sources and f.severity != "note"]


def _dropped(old: Role, new: Role) -> list[str]:
    is_dropped = {
        "queues": "queues" in old.given
        and {q.name for q in old.queues} - {q.name for q in new.queues},
        "programs": {p.name for p in old.programs} - {p.name for p in new.programs},
        "settings": any(_shared_settings(old) - rule.settings.keys() for rule in new.rules),
    }
    return [key for key, dropped in is_dropped.items() if dropped]


def _shared_settings(role: Role) -> set[str]:
    """Return the settings that a program gets under every rule."""
    return set.intersection(*(set(rule.settings) for rule in role.rules))
