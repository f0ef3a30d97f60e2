"""`Machine`: the devices of one computer, and all else that a choice among them depends on.

A policy is evaluated on a `Machine`, whether that came from a file or from the live drivers. So
whatever the runtime learns while it chooses, such as a broken device or another process's lease,
is put into the `Machine`.

The functions at the end turn a `Machine` into the data of a *machine file*, which ``machine_file``
reads back. A *report* is a machine file that a process writes for a bug report. A report has the
further key ``replay``, so that the same policy makes the same choice on the developer's computer.

Other terms: a *role* is a use for a device that a policy names. A *selector* is a user's text that
names devices, such as ``gpu`` or ``0:1``. A *lease* reserves a card for one process. A *site's
file* holds an administrator's denials and corrections for every policy on the computer.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..facts.table import FACTS, Facts
from ..facts.values import format_value
from ..frozen import EMPTY
from ..language.selection import Listing, resolve
from ..language.selectors import Selector, origin_of, parse_selector
from ..text import counted, html_table, printable
from .missing_gpu import MissingGpu

FORMAT_VERSION = 1  # of machine files
# All that a process is told of a device that is hidden from it; see `Machine.hidden`.
HIDDEN_FACTS = ("id", "hardware", "name", "board", "type", "vendor", "emulated", "uuid", "pci")
_NOTEBOOK_COLUMNS = ("id", "name", "type", "platform", "global_memory", "gflops", "available")


class ListedPlatform(NamedTuple):
    """A platform as pyopencl lists it. The numbers in ``PYOPENCL_CTX`` count in that order."""

    name: str
    device_ids: tuple[str, ...]  # An id is empty if the listed device is not in the machine.


ExcludedDevices = Mapping[str, Mapping[str, str]]
"""For some roles, the ids of the devices that they must not use, each with the reason."""


class HostState(NamedTuple):
    """What a process found out beside the facts. A report holds it, so that the report replays.

    The names of the fields are keys of a report. Devices are named by their ids.
    """

    # The devices that no role can use, each with the reason. No correction undoes that.
    unavailable: Mapping[str, str] = EMPTY
    # The devices that only some roles cannot use.
    excluded: ExcludedDevices = EMPTY
    # The names of each device's facts that a site's file has set. No policy can correct those.
    site_facts: Mapping[str, Sequence[str]] = EMPTY
    # How many other processes are registered as using each device. A half is taken off for a device
    # that this process is already on, so that the device wins a tie.
    users: Mapping[str, float] = EMPTY
    # The devices that other processes have leased, or whose memory other processes have filled.
    leased: Sequence[str] = ()
    # The devices that an ancestor of this process has leased, and that its descendants may use.
    # Each comes with the number of processes in that family that hold the device.
    pool: Mapping[str, float] = EMPTY


class RecordedPlan(NamedTuple):
    """What the process that wrote a report had chosen. A replay says so if it chooses otherwise."""

    roles: Mapping[str, tuple[tuple[str, str], ...]]  # by role: each device's id and its rule
    overrides: tuple[str, ...]  # the notes on the variables and arguments that were in force


@dataclass(frozen=True, repr=False)
class Machine:
    """The OpenCL devices of one computer, as plain data on which a policy can be evaluated.

    Do not construct one. `load_machine` reads a machine from a file, and `probe_machine` describes
    the computer that you are on. Pass either to `evaluate`::

        machine = clpolicy.load_machine("hybrid-laptop")
        for device in machine.devices:
            print(device.id, device.name, device.global_memory)
        plan = clpolicy.evaluate("policy.yaml", machine)

    A machine cannot be changed. It can be pickled for another process of the same release, and
    shows as a table in a notebook.
    """

    #: The `Facts` of each device. A card that several drivers show is here once for each driver.
    devices: tuple[Facts, ...]
    #: A sentence on each driver or device that failed.
    problems: tuple[str, ...] = ()

    # Remarks for an explanation, such as how the machine was probed.
    notes: tuple[str, ...] = ()
    # The order in which pyopencl lists the devices. Only the live machine and a report have it.
    listing: tuple[ListedPlatform, ...] | None = None
    state: HostState = HostState()  # noqa: RUF009  (it is immutable)
    # By id, what to warn of if a role gets the device.
    cautions: Mapping[str, Sequence[str]] = field(default_factory=dict)

    #: The GPUs that the system shows and OpenCL does not list. Each has the attributes ``pci``,
    #: ``vendor`` and ``name``; a ``cause`` such as ``"no-opencl-driver"``, the ``evidence`` for it
    #: and a ``fix``; and ``used``, which is true if clpolicy reaches the GPU all the same, through
    #: a driver that other programs lack.
    missing: tuple[MissingGpu, ...] = ()

    # Only a report has a recorded plan.
    recorded: RecordedPlan | None = None
    # The devices that an enclosing `run` or an application's context keeps from this process. Only
    # their `HIDDEN_FACTS` are known. No role can get one, but a name or a `deny` may mean one.
    hidden: tuple[Facts, ...] = ()

    @property
    def whole(self) -> tuple[Facts, ...]:
        """The devices, with those that are hidden from this process."""
        return self.devices + self.hidden

    @property
    def indices_by_id(self) -> dict[str, str]:
        """Each device's selector of the form ``PLATFORM:DEVICE``, such as ``0:1``.

        A device whose platform is listed twice has its first place. The result is empty if the
        order of the platforms is not known.
        """
        indices: dict[str, str] = {}
        for platform_index, platform in enumerate(self.listing or ()):
            for device_index, id in enumerate(platform.device_ids):
                if id != "":
                    indices.setdefault(id, f"{platform_index}:{device_index}")
        return indices

    @property
    def as_counted(self) -> Listing:
        """The devices, in the form in which the numbers in a selector count them."""
        ids_by_platform = None
        if self.listing is not None:
            ids_by_platform = [platform.device_ids for platform in self.listing]
        return Listing(self.devices, ids_by_platform, self.hidden)

    def select(self, selector: Selector) -> list[Facts]:
        """Return the `Facts` of the devices that ``selector`` names.

        ``selector`` is anything that can pin a role, such as a type, a vendor, a part of a name, an
        id, or a list of these. The devices come in the order of the selector's terms::

            machine.select("nvidia")
            machine.select(["gpu", "cpu"])  # the GPUs, and then the CPUs

        The list is empty if no device matches. Raises `PolicyError` if the selector is not valid.
        """
        parsed = parse_selector(selector, origin_of(selector))
        return resolve(parsed, self.as_counted).among(self.devices)

    def without(self, reasons: Mapping[str, str], roles: Iterable[str] | None = None) -> Machine:
        """Return a copy in which some devices cannot be used, and `problems` says why.

        ``reasons`` holds the reason for each such device, by id. The devices are kept from the
        roles in ``roles``, or from all roles if that is None. They stay in `devices`, so that an
        explanation can name them.
        """
        devices = list(self.devices)
        if roles is None:
            state = self.state._replace(unavailable={**self.state.unavailable, **reasons})
            for index, device in enumerate(devices):
                if device.id in reasons:
                    devices[index] = replace(device, available=False)
        else:
            excluded = dict(self.state.excluded)
            for role in roles:
                excluded[role] = {**excluded.get(role, {}), **reasons}
            state = self.state._replace(excluded=excluded)

        problems = (*self.problems, *self.problems_of(reasons))
        return replace(self, devices=tuple(devices), problems=problems, state=state)

    def problems_of(self, reasons: Mapping[str, str]) -> list[str]:
        """Word each of ``reasons``, which are keyed by id, as a sentence that names the device."""
        problems = []
        for device in self.devices:
            if device.id in reasons:
                problem = f"{device.name} ({device.id}) is not used: {reasons[device.id]}"
                problems.append(printable(problem))
        return problems

    def _repr_html_(self) -> str:
        """Return the table that a notebook shows."""
        rows = []
        for device in self.devices:
            row = [format_value(FACTS[fact], getattr(device, fact)) for fact in _NOTEBOOK_COLUMNS]
            rows.append(row)
        return html_table(_NOTEBOOK_COLUMNS, rows, self.problems)

    def __repr__(self) -> str:
        summary = counted(len(self.devices), "device")
        if self.devices:
            summary += ": " + ", ".join(repr(device.name) for device in self.devices)
        return f"<Machine with {summary}>"


def machine_data(machine: Machine) -> dict[str, Any]:
    """Return the content of a machine file, ready to be written as JSON."""
    return {
        "version": FORMAT_VERSION,
        "devices": [_device_data(device) for device in machine.devices],
        "problems": list(machine.problems),
        "missing": [gpu.data() for gpu in machine.missing],
    }


def _device_data(device: Facts) -> dict[str, Any]:
    """Return a device as a machine file holds it. Unknown facts are left out."""
    data = {}
    for key in (*FACTS, "hardware", "platform_index", "derived"):
        value = getattr(device, key)
        if value is not None:
            data[key] = value
    return data


def replay_data(machine: Machine) -> dict[str, Any]:
    """Return the key ``replay`` of a report: all that decided the choice and is not a fact."""
    data = machine.state._asdict()

    # These items pair up by position with those under the report's own key `missing`.
    data["missing"] = []
    for gpu in machine.missing:
        data["missing"].append({"integrated": gpu.integrated, "denied": gpu.denied})

    if machine.listing is not None:
        data["platforms"] = [{"name": name, "devices": ids} for name, ids in machine.listing]
    if machine.hidden:
        data["hidden"] = [hidden_data(device) for device in machine.hidden]
    return data


def hidden_data(device: Facts) -> dict[str, Any]:
    """Return what ``run`` tells its command of a device that it hides. A report keeps the same."""
    data = {}
    for fact in HIDDEN_FACTS:
        value = getattr(device, fact)
        if value:
            data[fact] = value
    return data
