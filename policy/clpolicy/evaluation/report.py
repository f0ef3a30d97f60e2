"""What a bug report needs: the machine, the outcome, and the versions involved."""

from __future__ import annotations

import os
import platform
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from .. import __version__
from ..facts.table import Facts
from ..language.conditions import tests_in
from ..language.model import Policy, policy_conditions, variants_in
from ..machines.hardware import hardware_of
from ..machines.machine import Machine, machine_data, replay_data
from ..text import to_json
from .placement import Changes
from .summaries import explanation_data

if TYPE_CHECKING:
    from .plan import Plan


_SYSTEM_FOLDERS = (
    "etc|usr|lib|lib64|sys|dev|proc|opt/rocm[-.0-9]*"  # whose paths tell which driver it is
)
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def report(plan: Plan) -> str:
    """Return a machine file on which the policy chooses as it did, with more keys for a reader."""
    machine = _replayable(plan)
    versions = {
        "clpolicy": __version__,
        "pyopencl": _version_of_pyopencl(),
        "python": platform.python_version(),
        "system": platform.platform(),
    }
    shown = _with_needed_uuids_only(machine, plan)
    uuids = {d.uuid for d in machine.whole if d.uuid} - {d.uuid for d in shown.whole}
    uuids.update(_UUID.findall(" ".join(machine.notes)))  # A site may name another host's card.
    private = _private_text(_users_folders(plan.policy), uuids)
    prose = {
        "problems": machine.problems,
        "missing": [gpu.data() for gpu in machine.missing],
        "replay": replay_data(shown),
        "versions": versions,
        "policy": [Path(source).name for source in plan.policy.sources],
        "plan": explanation_data(plan, with_settings=False),  # They are the program's own data.
    }
    cleaned = {key: _without_private_text(value, private) for key, value in prose.items()}
    return to_json(machine_data(shown) | cleaned)


def _version_of_pyopencl() -> str | None:
    """A frozen program has the module and no metadata, and a command may have only the metadata."""
    with suppress(KeyError, AttributeError):
        return str(sys.modules["pyopencl"].VERSION_TEXT)
    with suppress(metadata.PackageNotFoundError):
        return metadata.version("pyopencl")
    return None


def _users_folders(policy: Policy) -> list[Path]:
    """Return the folders that are known to be private. Unlike others, they may hold spaces."""
    folders = [Path(source).parent for source in policy.sources]
    folders += [folder.absolute() for folder in folders]
    folders += [file.parent for variant in variants_in(policy) for file in variant.files]
    home = os.path.expanduser("~")  # noqa: PTH111  (which never raises)
    return [*folders, Path(home), Path(sys.prefix)]


def _with_needed_uuids_only(machine: Machine, plan: Plan) -> Machine:
    """Keep the UUIDs that the policy or an override names. Other devices match as they did."""
    tests = [t for c in policy_conditions(plan.policy) for t in tests_in(c) if t.fact == "uuid"]
    overrides = " ".join(plan.notes).lower().replace("-", "")

    def is_needed(device: Facts) -> bool:
        is_named = any(test.holds(device) for test in tests)
        return is_named or not device.uuid or device.uuid.replace("-", "") in overrides

    devices = [d if is_needed(d) else replace(d, uuid=None) for d in machine.devices]
    if hardware_of([replace(d, hardware="") for d in devices]) != [d.hardware for d in devices]:
        # Only the UUIDs showed which views are one card, so a replay must not derive that again.
        devices = [
            replace(d, derived=tuple(name for name in d.derived if name != "hardware"))
            for d in devices
        ]
    hidden = [d if is_needed(d) else replace(d, uuid=None) for d in machine.hidden]
    return replace(machine, devices=tuple(devices), hidden=tuple(hidden))


def _private_text(folders: Iterable[Path], uuids: Iterable[str]) -> re.Pattern[str]:
    """Match these UUIDs, these folders, and the folders of any path that is not the system's."""
    own = {str(folder) for folder in folders if folder != folder.parent}
    own -= {name for name in own if re.fullmatch(r"/usr(/local)?|/etc(/.*)?", name)}
    known = "".join(f"{re.escape(name)}|" for name in sorted(own, key=len, reverse=True))
    # A path starts with a known folder, or with a first name below the root or a drive.
    start = rf"(?<![\w./\\-])(?:{known}(?!/(?:{_SYSTEM_FOLDERS})/)(?:/|[A-Za-z]:\\)[^\s/\\]+)"
    before_a_name = rf"{start}(?:[/\\][^\s/\\]+)*(?=[/\\])"
    whole = (rf"{re.escape(name)}(?![\w/\\.-])" for name in own if Path(name).is_absolute())
    return re.compile("|".join([*whole, before_a_name, *map(re.escape, uuids)]))


def _without_private_text(data: object, private: re.Pattern[str]) -> object:
    if isinstance(data, Mapping):
        return {key: _without_private_text(value, private) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_without_private_text(value, private) for value in data]
    return private.sub("...", str(data)) if isinstance(data, str | Path) else data


def _replayable(plan: Plan) -> Machine:
    """Return the machine with the devices marked that roles were kept from.

    One that no role is using is plainly unavailable. Any other is so only to those roles.
    """
    machine = plan.machine
    kept_from = Changes(excluded=plan.excluded).excluding(plan.passed_over).excluded
    machine = replace(machine, state=machine.state._replace(excluded=kept_from))
    used = {chosen.facts.id for role in plan.values() for chosen in role.chosen}
    reasons = {id: why for ids in plan.excluded.values() for id, why in ids.items()}
    known = used | machine.state.unavailable.keys()
    return machine.without({id: why for id, why in reasons.items() if id not in known})
