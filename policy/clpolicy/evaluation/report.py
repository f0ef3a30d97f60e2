"""Write the JSON for a bug report: the machine, the plan, and the versions involved.

The *plan* says which devices a policy has given to each role, and why. `Roles.report`,
`NoDeviceError.report` and ``clpolicy explain --format report`` return the JSON. A report has two
aims, which pull against each other:

* It must *replay*: loaded as a machine, it must make the policy choose as it did for the user. So
  it holds all that decided the choice, such as the devices that had failed or were leased.
* It must be safe to post in public. So it holds none of the user's folders, none of the program's
  settings, and only those UUIDs that a replay needs.
"""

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
from ..language.model import Policy, policy_tests, variants_in
from ..machines.hardware import hardware_of
from ..machines.machine import Machine, machine_data, replay_data
from ..text import to_json
from .placement import Changes
from .summaries import explanation_data

if TYPE_CHECKING:
    from .plan import Plan


# Paths in these folders are kept, since they are not private and they tell which driver is meant.
_SYSTEM_FOLDERS = "etc|usr|lib|lib64|sys|dev|proc|opt/rocm[-.0-9]*"
# Python or a policy may lie in one of these, and that does not make the folder private.
_SHARED_FOLDER = r"/usr(/local)?|/etc(/.*)?"
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def report(plan: Plan) -> str:
    """Return a machine file on which the policy chooses as it did, with more keys for a reader."""
    machine = _replayable(plan)
    shown = _with_needed_uuids_only(machine, plan)

    private_uuids = _uuids_of(machine) - _uuids_of(shown)
    # A note may quote the UUID of another host's card from a site's file.
    private_uuids.update(_UUID.findall(" ".join(machine.notes)))
    private = _private_text(_users_folders(plan.policy), private_uuids)

    # These keys hold free text, in which a path or a UUID may stand anywhere.
    texts = {
        "problems": machine.problems,
        "missing": [gpu.data() for gpu in machine.missing],
        "replay": replay_data(shown),
        "versions": _versions(),
        "policy": [Path(source).name for source in plan.policy.sources],
        "plan": explanation_data(plan, with_settings=False),  # Settings are the program's own data.
    }
    data = machine_data(shown)
    for key, value in texts.items():
        data[key] = _without_private_text(value, private)
    return to_json(data)


def _replayable(plan: Plan) -> Machine:
    """Return the plan's machine, with a mark on each device that some role could not have.

    A device that has failed or is leased, and that no role is using, becomes plainly unavailable.
    Any other device is excluded only for the roles that were kept from it.
    """
    kept_from = Changes(excluded=plan.excluded).excluding(plan.passed_over).excluded
    machine = replace(plan.machine, state=plan.machine.state._replace(excluded=kept_from))

    used_ids: set[str] = set()
    for role in plan.values():
        used_ids.update(chosen.facts.id for chosen in role.chosen)

    newly_unavailable = {}
    for reasons in plan.excluded.values():
        for id, reason in reasons.items():
            if id not in used_ids and id not in machine.state.unavailable:
                newly_unavailable[id] = reason
    return machine.without(newly_unavailable)


def _versions() -> dict[str, str | None]:
    return {
        "clpolicy": __version__,
        "pyopencl": _version_of_pyopencl(),
        "python": platform.python_version(),
        "system": platform.platform(),
    }


def _version_of_pyopencl() -> str | None:
    """Return pyopencl's version without importing it, or None if it is not installed."""
    # A frozen program has the module and no metadata. A command may have only the metadata.
    with suppress(KeyError, AttributeError):
        return str(sys.modules["pyopencl"].VERSION_TEXT)
    with suppress(metadata.PackageNotFoundError):
        return metadata.version("pyopencl")
    return None


def _uuids_of(machine: Machine) -> set[str]:
    return {device.uuid for device in machine.whole if device.uuid}


def _with_needed_uuids_only(machine: Machine, plan: Plan) -> Machine:
    """Remove each UUID that neither the policy nor an override names.

    A test of an unknown fact is false. So a device whose UUID is removed fails the tests of
    ``uuid`` in a replay, just as it did with its UUID.
    """
    tests = [test for test in policy_tests(plan.policy) if test.fact == "uuid"]
    # The plan's notes quote each override, such as `--device`, as its user gave it.
    overrides = " ".join(plan.notes).lower().replace("-", "")

    def cleaned(device: Facts) -> Facts:
        if not device.uuid or device.uuid.replace("-", "") in overrides:
            return device
        if any(test.holds(device) for test in tests):
            return device
        return replace(device, uuid=None)

    devices = list(map(cleaned, machine.devices))
    if not _derives_the_same_hardware(devices):
        # Only the UUIDs showed which devices are one card, so a replay must take `hardware` as
        # given, and not derive it again.
        devices = list(map(_with_hardware_as_given, devices))
    return replace(machine, devices=tuple(devices), hidden=tuple(map(cleaned, machine.hidden)))


def _derives_the_same_hardware(devices: list[Facts]) -> bool:
    """Return True if the devices' other facts still lead to the ``hardware`` that they have."""
    derived_anew = hardware_of([replace(device, hardware="") for device in devices])
    return derived_anew == [device.hardware for device in devices]


def _with_hardware_as_given(device: Facts) -> Facts:
    derived = tuple(fact for fact in device.derived if fact != "hardware")
    return replace(device, derived=derived)


def _users_folders(policy: Policy) -> list[Path]:
    """Return the folders that are known to be private.

    `_private_text` guesses where any other path ends, by the first space. These folders it matches
    whole, so their names may hold spaces.
    """
    folders = [Path(source).parent for source in policy.sources]
    folders += [folder.absolute() for folder in folders]
    for variant in variants_in(policy):
        folders += [file.parent for file in variant.files]
    home = os.path.expanduser("~")  # noqa: PTH111  (Unlike `Path.home`, this never raises.)
    return [*folders, Path(home), Path(sys.prefix)]


def _private_text(folders: Iterable[Path], uuids: Iterable[str]) -> re.Pattern[str]:
    """Match these UUIDs, these folders, and the folders of any path that is not the system's.

    The name of a path's file is not matched, since a reader needs that.

    >>> private = _private_text(folders=[], uuids=[])
    >>> private.sub("...", "/home/ann/work/blur.cl needs /usr/lib/libOpenCL.so")
    '.../blur.cl needs /usr/lib/libOpenCL.so'
    """
    names = set()
    for folder in folders:
        is_a_root = folder == folder.parent
        if not is_a_root and not re.fullmatch(_SHARED_FOLDER, str(folder)):
            names.add(str(folder))

    # A known folder may stand alone, with no more of a path after it.
    patterns = []
    for name in names:
        if Path(name).is_absolute():
            patterns.append(rf"{re.escape(name)}(?![\w/\\.-])")

    # A path starts with a known folder, of which the longest is tried first. Or else it starts
    # with a first name below the root or a drive.
    starts = [re.escape(name) for name in sorted(names, key=len, reverse=True)]
    starts.append(rf"(?!/(?:{_SYSTEM_FOLDERS})/)(?:/|[A-Za-z]:\\)[^\s/\\]+")
    not_inside_a_path = r"(?<![\w./\\-])"
    up_to_the_last_slash = r"(?:[/\\][^\s/\\]+)*(?=[/\\])"
    patterns.append(f"{not_inside_a_path}(?:{'|'.join(starts)}){up_to_the_last_slash}")

    patterns += map(re.escape, uuids)
    return re.compile("|".join(patterns))


def _without_private_text(data: object, private: re.Pattern[str]) -> object:
    """Return a copy of JSON-like data, with "..." for all that ``private`` matches in a value."""
    if isinstance(data, Mapping):
        return {key: _without_private_text(value, private) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_without_private_text(value, private) for value in data]
    if isinstance(data, str | Path):
        return private.sub("...", str(data))
    return data
