"""Check what a layer does to the roles of the policy under it.

A *layer* is a file that is laid over a policy, its *base*, to change that policy for one user or
one site. A layer's role with ``extend: true`` adds to the base's role of the same name. Without
that key it *replaces* the base's role, and so drops the queues, programs and settings on which the
application may rely.

A layer does not name its base. So lint guesses the likely bases among the files that it was given:

* the policies in or below the layer's folder;
* if the layer was *named* on the command line, and not just found in a folder, also the other
  policies that were named.

The real base may be none of those, so nothing here is reported as an error. A test file does say
which layers go over which policy, and its reader calls `check_replacing` directly.
"""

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

# These limits keep the time in step with the number of files, and not with policies times layers.
_MOST_BASES = 16
# To merge a layer with a base and analyse the result is slow. Each layer gets this many merges of
# its own. Each file also adds this many to a reserve, on which any layer may draw.
_MERGES_PER_FILE = 2


class _Bases:
    """An index of the policies that layers may be meant for.

    A policy is filed under each folder above it, however far. A policy that was named on the
    command line is also filed under None. Every list has the policies of the nearest folder first.
    """

    def __init__(self, policies: Mapping[Path, Policy], named: Container[Path]) -> None:
        self._named = named
        self._by_folder = defaultdict[Path | None, list[Policy]](list)
        self._by_folder_and_role = defaultdict[Path | None, dict[str, list[Policy]]](dict)

        for path in sorted(policies, key=lambda path: len(path.absolute().parts)):
            base = policies[path]
            if base.layer:
                continue
            folders: list[Path | None] = list(path.absolute().parents)
            if path in named:
                folders.append(None)

            for folder in folders:
                self._by_folder[folder].append(base)
                for role in base.roles:
                    self._by_folder_and_role[folder].setdefault(role, []).append(base)

    def below(self, layer: Path) -> list[Policy]:
        """Return the policies in or below the layer's folder, the nearest first."""
        return self._by_folder[layer.absolute().parent]

    def having(self, role: str, layer: Path, or_similar: bool = False) -> Iterator[Policy]:
        """Yield the layer's likely bases that have this role, the named and the nearest first.

        With ``or_similar``, the role of the most similar name stands in if no base has this one.
        That finds the base of a layer which has mistyped the name.
        """
        tables = []
        if layer in self._named:
            tables.append(self._by_folder_and_role[None])
        tables.append(self._by_folder_and_role[layer.absolute().parent])

        if or_similar and not any(role in table for table in tables):
            known_roles = chain.from_iterable(tables)
            role = nearest(role, known_roles) or role
        return chain.from_iterable(table.get(role, ()) for table in tables)


def check_layers(
    policies: Mapping[Path, Policy], named: Container[Path]
) -> dict[Path, list[Finding]]:
    """Return for every file what it would do wrong as a layer over its likely bases.

    ``policies`` are all valid files of one run of lint, in the order of the command line. ``named``
    are the paths that stood on that line themselves.
    """
    bases = _Bases(policies, named)
    named_earlier: list[Policy] = []
    spare_merges = _MERGES_PER_FILE * len(policies)
    findings_by_path = {}

    for path, policy in policies.items():
        # Any policy can be laid over another. So a file that is named after another may be meant as
        # a layer, even if it is not marked as one.
        underneath = []
        if path in named:
            underneath += named_earlier[-_MOST_BASES:]
            named_earlier.append(policy)
        if policy.layer:
            underneath += bases.below(path)[:_MOST_BASES]

        # Warn of names that are nearly those of a role or a setting underneath.
        roles_underneath = ChainMap(*[base.roles for base in underneath])
        findings = list(check_over(policy, roles_underneath))

        if policy.layer:
            findings += _check_replaced_roles(policy, path, bases)

            allowed_merges = _MERGES_PER_FILE + spare_merges
            extended = islice(_extended_bases(policy, path, bases), allowed_merges)
            mistakes, merges = _check_extending(extended, policy)
            findings += mistakes
            spare_merges -= max(merges - _MERGES_PER_FILE, 0)
        findings_by_path[path] = findings
    return findings_by_path


def check_replacing(old: Role, new: Role, source: str) -> Iterator[Finding]:
    """Yield a note if ``new`` replaces ``old``, and drops what the application may rely on.

    ``source`` names the file of ``old``, for the message.
    """
    if new.extends:
        return
    keys = _dropped_keys(old, new)
    if keys:
        message = f"this replaces the role in {source}, and loses its {series(map(quote, keys))}"
        yield new.at.note("replaced-role", message, "add `extend: true` to keep the rest")


def _check_replaced_roles(layer: Policy, path: Path, bases: _Bases) -> Iterator[Finding]:
    for name, role in layer.roles.items():
        if not role.extends:
            for base in islice(bases.having(name, path), _MOST_BASES):
                yield from check_replacing(base.roles[name], role, base.sources[0])


def _extended_bases(layer: Policy, path: Path, bases: _Bases) -> Iterator[Policy]:
    """Yield the likely bases of each role that the layer extends."""
    for name, role in layer.roles.items():
        if role.extends:
            yield from bases.having(name, path, or_similar=True)


def _check_extending(bases: Iterable[Policy], layer: Policy) -> tuple[list[Finding], int]:
    """Merge the layer with one base after another, until it fits one.

    Returns the findings, and the number of bases that were tried. There are no findings if the
    layer fits any base, since that may be its real one. Otherwise they are those over the first
    base, as warnings.
    """
    # What is wrong with the layer alone has been reported already.
    own_findings = set(check_reachability(layer))
    warnings: list[Finding] = []
    tried = 0
    for base in bases:
        tried += 1
        found = [finding for finding in _findings_over(base, layer) if finding not in own_findings]
        if not found:
            return [], tried

        if not warnings:
            for finding in found:
                message = f"over {base.sources[0]}, {finding.message}"
                warnings.append(replace(finding, severity="warning", message=message))
    return warnings, tried


def _findings_over(base: Policy, layer: Policy) -> list[Finding]:
    """Return the errors and warnings that stand in the layer's file once it lies over the base."""
    try:
        findings = list(check_reachability(merge([base, layer])))
    except InvalidPolicyError as error:
        findings = list(error.findings)

    in_the_layer = [finding for finding in findings if finding.path in layer.sources]
    return [finding for finding in in_the_layer if finding.severity != "note"]


def _dropped_keys(old: Role, new: Role) -> list[str]:
    """Return the keys under which ``old`` has something that ``new`` lacks."""
    dropped = []

    # A role that lists no queues has a default one, which does not count. `given` tells, since it
    # holds the keys that the role's file has written.
    old_queues = {queue.name for queue in old.queues}
    new_queues = {queue.name for queue in new.queues}
    if "queues" in old.given and old_queues - new_queues:
        dropped.append("queues")

    old_programs = {program.name for program in old.programs}
    new_programs = {program.name for program in new.programs}
    if old_programs - new_programs:
        dropped.append("programs")

    # An application can rely only on the settings that it got under every rule.
    sure_settings = set.intersection(*[set(rule.settings) for rule in old.rules])
    if any(sure_settings - rule.settings.keys() for rule in new.rules):
        dropped.append("settings")
    return dropped
