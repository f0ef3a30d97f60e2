"""Machine files: those that `clpolicy devices` writes, and those that people type."""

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
_BESIDE_FACTS = ("hardware", "platform_index", "derived", "former_ids")
_MOST_WARNINGS = 100


def read_machine_file(root: Node) -> tuple[Machine | None, list[Finding]]:
    nodes = [node for node in root["devices"].each() if node.is_mapping]
    if len(nodes) > MOST_DEVICES:
        return None, [root["devices"].at.error("limit", TOO_MANY_DEVICES)]
    mistakes: list[Finding] = []
    devices = [_device(node, mistakes) for node in nodes]
    hidden = [_device(node, mistakes) for node in root["replay"]["hidden"].each()[:MOST_DEVICES]]
    seen: set[str] = set()
    for node, device in zip(nodes, devices, strict=True):
        if device.id and device.id in seen:
            message = f"another device has the id {quote(device.id)}"
            mistakes.append(node["id"].at.error("duplicate-name", message))
        seen.add(device.id)
    mistakes = combine(mistakes, check_shape(root, "machine"))
    findings = mistakes + _unknown_facts(nodes)
    if mistakes:
        return None, findings
    problems = tuple(problem.text or "" for problem in root["problems"].each())
    devices = list(complete(devices))
    replay = root["replay"]
    listing = _listing(replay, {device.id for device in devices})
    machine = Machine(
        tuple(devices),
        problems,
        listing=listing,
        state=_state(replay),
        missing=_missing(root),
        recorded=_recorded(root["plan"]),
        hidden=tuple(device for device in hidden if device.id and device.id not in seen),
    )
    return machine, findings


def _recorded(plan: Node) -> RecordedPlan | None:
    if not plan["roles"].is_mapping:
        return None
    roles = {
        name: tuple((d["id"].text or "", d["rule"].text or "") for d in role["devices"].each())
        for name, role in plan["roles"].items()
    }
    return RecordedPlan(roles, tuple(note.text or "" for note in plan["overrides"].each()))


def _missing(root: Node) -> tuple[MissingGpu, ...]:
    gpus, replays = [], iter(root["replay"]["missing"].each())
    for node in root["missing"].each():
        replay = next(replays, Node(None, node.at))
        integrated = replay["integrated"].value
        gpu = MissingGpu(
            pci=node["pci"].text and node["pci"].text.lower(),
            vendor=(node["vendor"].text or "").lower(),
            name=node["name"].text or "",
            cause=Cause(re.sub("[_/ ]", "-", (node["cause"].text or "").strip().lower())),
            evidence=node["evidence"].text or "",
            fix=node["fix"].text or "",
            used=FLAGS.get((node["used"].text or "").lower(), False),
            integrated=integrated if isinstance(integrated, bool) else None,
            denied=replay["denied"].value is True,
        )
        gpus.append(gpu)
    return tuple(gpus)


def _listing(replay: Node, ids: set[str]) -> tuple[ListedPlatform, ...] | None:
    if "platforms" not in replay:
        return None
    return tuple(
        ListedPlatform(
            platform["name"].text or "",
            tuple(str(id.text) if id.text in ids else "" for id in platform["devices"].each()),
        )
        for platform in replay["platforms"].each()
    )


def _state(replay: Node) -> HostState:
    def reasons(node: Node) -> dict[str, str]:
        return {id: reason.text or "" for id, reason in node.items()}

    def counts(node: Node) -> dict[str, float]:
        return {id: n.value for id, n in node.items() if isinstance(n.value, int | float)}

    return HostState(
        unavailable=reasons(replay["unavailable"]),
        excluded={role: reasons(node) for role, node in replay["excluded"].items()},
        site_facts={
            id: [name.text or "" for name in names.each()]
            for id, names in replay["site_facts"].items()
        },
        leased=tuple(id.text or "" for id in replay["leased"].each()),
        users=counts(replay["users"]),
        pool=counts(replay["pool"]),
    )


def _device(node: Node, findings: list[Finding]) -> Facts:
    index = node["platform_index"].value
    return Facts(
        **read_facts(node, findings),
        hardware=node["hardware"].text or "",
        platform_index=index if isinstance(index, int) else None,
        derived=tuple(name.text or "" for name in node["derived"].each()),
    )


def _unknown_facts(devices: list[Node]) -> list[Finding]:
    unknown = {key: node for node in reversed(devices) for key in node.keys if key not in FACTS}
    return [
        node.key_at(key).warning(
            "unknown-fact", f"the unknown fact {quote(key)} is skipped", suggest_fact(key)
        )
        for key, node in list(unknown.items())[:_MOST_WARNINGS]
        if key not in _BESIDE_FACTS
    ]
