"""Read a *machine file*: clpolicy's own description of a computer, in YAML or JSON.

``clpolicy devices --format json`` writes such files, and people type them. A *report* is a machine
file that a process has written for a bug report. It also has the keys ``plan``, which says what the
process chose, and ``replay``, which holds all that decided the choice beside the devices' facts.

``loading`` calls this reader for a file, and ``verification`` for a machine inside a test file.
Both pass a tree of `Node`. Asking a node for a key that it lacks gives an empty node, and the
schema reports values of the wrong shape. So the code here can read on without checks of its own.
"""

from __future__ import annotations

import re

from ..documents.findings import Finding
from ..documents.nodes import Node
from ..documents.schema import check_shape, combine
from ..facts.reader import read_facts
from ..facts.synonyms import suggest_fact
from ..facts.table import FACTS, Facts
from ..facts.values import FLAGS
from ..text import quote
from .deriving import complete
from .machine import HostState, ListedPlatform, Machine, RecordedPlan
from .missing_gpu import Cause, MissingGpu

MOST_DEVICES = 1024
TOO_MANY_DEVICES = f"more than the limit of {MOST_DEVICES:,} devices"
# A device may have these keys too, though they are not facts that a policy can test.
_KEYS_BESIDE_FACTS = ("hardware", "platform_index", "derived", "former_ids")
_MOST_UNKNOWN_KEYS = 100


def read_machine_file(root: Node) -> tuple[Machine | None, list[Finding]]:
    """Return the machine that a parsed file describes, and the file's errors and warnings.

    The machine is None if there is any error.
    """
    device_nodes = [node for node in root["devices"].each() if node.is_mapping]
    if len(device_nodes) > MOST_DEVICES:
        return None, [root["devices"].at.error("limit", TOO_MANY_DEVICES)]

    replay = root["replay"]
    errors: list[Finding] = []
    devices = [_read_device(node, errors) for node in device_nodes]
    # `clpolicy run` may have hidden devices from a report's process. A `deny` can still name one.
    hidden = [_read_device(node, errors) for node in replay["hidden"].each()[:MOST_DEVICES]]

    given_ids: set[str] = set()
    for node, device in zip(device_nodes, devices, strict=True):
        if device.id and device.id in given_ids:
            message = f"another device has the id {quote(device.id)}"
            errors.append(node["id"].at.error("duplicate-name", message))
        given_ids.add(device.id)

    errors = combine(errors, check_shape(root, "machine"))
    findings = errors + _warn_of_unknown_facts(device_nodes)
    if errors:
        return None, findings

    completed = complete(devices)  # This derives the facts that are not given, such as `id`.
    machine = Machine(
        completed,
        problems=_texts(root["problems"]),
        listing=_read_listing(replay, {device.id for device in completed}),
        state=_read_state(replay),
        missing=_read_missing_gpus(root),
        recorded=_read_plan(root["plan"]),
        hidden=tuple(device for device in hidden if device.id and device.id not in given_ids),
    )
    return machine, findings


def _read_device(node: Node, errors: list[Finding]) -> Facts:
    """Return a device with only the facts that are given. Mistakes are added to ``errors``."""
    platform_index = node["platform_index"].value
    if not isinstance(platform_index, int):
        platform_index = None
    return Facts(
        **read_facts(node, errors),
        hardware=node["hardware"].text or "",
        platform_index=platform_index,
        derived=_texts(node["derived"]),
    )


def _warn_of_unknown_facts(device_nodes: list[Node]) -> list[Finding]:
    """Return one warning for each unknown key, at the first device that has it.

    These are no errors, so that the file of a newer release loads.
    """
    # Going backwards lets the first device that has a key replace the later ones.
    first_nodes = {}
    for node in reversed(device_nodes):
        for key in node.keys:
            if key not in FACTS:
                first_nodes[key] = node

    warnings = []
    for key, node in list(first_nodes.items())[:_MOST_UNKNOWN_KEYS]:
        if key not in _KEYS_BESIDE_FACTS:
            message = f"the unknown fact {quote(key)} is skipped"
            warnings.append(node.key_at(key).warning("unknown-fact", message, suggest_fact(key)))
    return warnings


def _read_missing_gpus(root: Node) -> tuple[MissingGpu, ...]:
    """Read the GPUs that the system shows and OpenCL does not list."""
    # A report has two more fields for each GPU, in a list of the same order under `replay`.
    replay_nodes = iter(root["replay"]["missing"].each())

    gpus = []
    for node in root["missing"].each():
        replay = next(replay_nodes, Node(None, node.at))
        integrated = replay["integrated"].value
        if not isinstance(integrated, bool):
            integrated = None

        # The schema lets a typed word have any case, and other separators than the hyphen.
        typed_cause = (node["cause"].text or "").strip().lower()
        pci = node["pci"].text
        gpu = MissingGpu(
            pci=pci and pci.lower(),
            vendor=(node["vendor"].text or "").lower(),
            name=node["name"].text or "",
            cause=Cause(re.sub("[_/ ]", "-", typed_cause)),
            evidence=node["evidence"].text or "",
            fix=node["fix"].text or "",
            used=FLAGS.get((node["used"].text or "").lower(), False),
            integrated=integrated,
            denied=replay["denied"].value is True,
        )
        gpus.append(gpu)
    return tuple(gpus)


def _read_plan(plan: Node) -> RecordedPlan | None:
    """Read what a report's process had chosen. Return None if the file does not say."""
    if not plan["roles"].is_mapping:
        return None

    roles = {}
    for name, role in plan["roles"].items():
        chosen = []
        for device in role["devices"].each():
            chosen.append((device["id"].text or "", device["rule"].text or ""))
        roles[name] = tuple(chosen)
    return RecordedPlan(roles, _texts(plan["overrides"]))


def _read_listing(replay: Node, known_ids: set[str]) -> tuple[ListedPlatform, ...] | None:
    """Read the order in which pyopencl listed the devices. Return None if the file does not say."""
    if "platforms" not in replay:
        return None

    platforms = []
    for platform in replay["platforms"].each():
        ids = []
        for id in _texts(platform["devices"]):
            # A device that the file lacks keeps its place, so that later ones keep their numbers.
            ids.append(id if id in known_ids else "")
        platforms.append(ListedPlatform(platform["name"].text or "", tuple(ids)))
    return tuple(platforms)


def _read_state(replay: Node) -> HostState:
    """Read what a report's process knew beside the facts, such as failures and others' leases."""
    return HostState(
        unavailable=_reasons_by_id(replay["unavailable"]),
        excluded={role: _reasons_by_id(node) for role, node in replay["excluded"].items()},
        site_facts={id: list(_texts(names)) for id, names in replay["site_facts"].items()},
        leased=_texts(replay["leased"]),
        users=_counts_by_id(replay["users"]),
        pool=_counts_by_id(replay["pool"]),
    )


def _texts(node: Node) -> tuple[str, ...]:
    return tuple(item.text or "" for item in node.each())


def _reasons_by_id(node: Node) -> dict[str, str]:
    return {id: reason.text or "" for id, reason in node.items()}


def _counts_by_id(node: Node) -> dict[str, float]:
    counts: dict[str, float] = {}
    for id, count in node.items():
        if isinstance(count.value, int | float):
            counts[id] = count.value
    return counts
