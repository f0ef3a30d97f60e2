"""The devices of one computer."""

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

FORMAT_VERSION = 1
HIDDEN_FACTS = ("id", "hardware", "name", "board", "type", "vendor", "emulated", "uuid", "pci")


class ListedPlatform(NamedTuple):
    """A platform as pyopencl lists it, which is what `PYOPENCL_CTX` counts in."""

    name: str
    device_ids: tuple[str, ...]  # empty for a device that is listed, but is not in the machine


ExcludedDevices = Mapping[str, Mapping[str, str]]
"""For some roles, the ids of the devices that they must not use, each with the reason."""


class HostState(NamedTuple):
    """What a process found out beside the facts. A report holds it, so that the report replays."""

    unavailable: Mapping[str, str] = EMPTY  # the reason, by id; no correction undoes it
    excluded: ExcludedDevices = EMPTY
    site_facts: Mapping[str, Sequence[str]] = EMPTY  # by id; no policy's correction changes these
    users: Mapping[str, float] = EMPTY  # by id: the other processes that are registered on it
    leased: Sequence[str] = ()  # the ids that other processes have leased or filled
    pool: Mapping[str, float] = EMPTY  # for each id that an ancestor has leased, how many share it


class RecordedPlan(NamedTuple):
    """What the process that wrote a report had chosen."""

    roles: Mapping[str, tuple[tuple[str, str], ...]]  # each device's id and rule
    overrides: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Machine:
    """The devices of one computer. Get it from `load_machine` or `probe_machine`."""

    devices: tuple[Facts, ...]
    problems: tuple[str, ...] = ()  # about drivers that failed
    notes: tuple[str, ...] = ()  # about how it was probed
    listing: tuple[ListedPlatform, ...] | None = None  # of the live machine, and of a report
    state: HostState = HostState()  # noqa: RUF009  (it is immutable)
    # By id, what to warn of if a role gets the device.
    cautions: Mapping[str, Sequence[str]] = field(default_factory=dict)
    missing: tuple[MissingGpu, ...] = ()  # the GPUs that OpenCL does not list
    recorded: RecordedPlan | None = None
    # The devices that an enclosing `run` or an application's context keeps from this process. Only
    # their `HIDDEN_FACTS` are known. No role can get one, but a name or a `deny` may mean one.
    hidden: tuple[Facts, ...] = ()

    @property
    def whole(self) -> tuple[Facts, ...]:
        """The devices, with the hidden ones."""
        return self.devices + self.hidden

    @property
    def indices_by_id(self) -> dict[str, str]:
        """Each device's selector `P:D`; of a platform that is listed twice, the first."""
        found: dict[str, str] = {}
        for platform, (_, ids) in enumerate(self.listing or ()):
            for device, id in enumerate(ids):
                found.setdefault(id, f"{platform}:{device}")
        found.pop("", None)
        return found

    @property
    def as_counted(self) -> Listing:
        """The devices as the numbers in a selector count them."""
        platforms = None if self.listing is None else [ids for _, ids in self.listing]
        return Listing(self.devices, platforms, self.hidden)

    def select(self, selector: Selector) -> list[Facts]:
        """Return the devices that a selector names, in the order of its terms."""
        parsed = parse_selector(selector, origin_of(selector))
        return resolve(parsed, self.as_counted).among(self.devices)

    def without(self, reasons: Mapping[str, str], roles: Iterable[str] | None = None) -> Machine:
        """Return the machine with these ids unavailable, to `roles` or else to all."""
        state, devices = self.state, self.devices
        if roles is None:
            state = state._replace(unavailable={**state.unavailable, **reasons})
            devices = tuple(replace(d, available=False) if d.id in reasons else d for d in devices)
        else:
            more = {role: {**state.excluded.get(role, {}), **reasons} for role in roles}
            state = state._replace(excluded={**state.excluded, **more})
        problems = (*self.problems, *self.problems_of(reasons))
        return replace(self, devices=devices, problems=problems, state=state)

    def problems_of(self, reasons: Mapping[str, str]) -> list[str]:
        """Word each device's reason as a sentence that names the device."""
        return [
            printable(f"{device.name} ({device.id}) is not used: {reasons[device.id]}")
            for device in self.devices
            if device.id in reasons
        ]

    def _repr_html_(self) -> str:
        header = ["id", "name", "type", "platform", "global_memory", "gflops", "available"]
        rows = [[format_value(FACTS[f], getattr(d, f)) for f in header] for d in self.devices]
        return html_table(header, rows, self.problems)

    def __repr__(self) -> str:
        names = ", ".join(repr(device.name) for device in self.devices)
        return f"<Machine with {counted(len(self.devices), 'device')}{names and ': '}{names}>"


def machine_data(machine: Machine) -> dict[str, Any]:
    """Return the content of a machine file."""
    keys = (*FACTS, "hardware", "platform_index", "derived")
    devices = [
        {key: value for key in keys if (value := getattr(device, key)) is not None}
        for device in machine.devices
    ]
    data = {"version": FORMAT_VERSION, "devices": devices, "problems": list(machine.problems)}
    return data | {"missing": [gpu.data() for gpu in machine.missing]}


def replay_data(machine: Machine) -> dict[str, Any]:
    """Return the key `replay` of a report: all that decided the choice and is not a fact."""
    data = machine.state._asdict()
    data["missing"] = [{"integrated": g.integrated, "denied": g.denied} for g in machine.missing]
    if machine.listing is not None:
        data["platforms"] = [{"name": name, "devices": ids} for name, ids in machine.listing]
    if machine.hidden:
        data["hidden"] = [hidden_data(device) for device in machine.hidden]
    return data


def hidden_data(device: Facts) -> dict[str, Any]:
    """Return what `run` hands on of a device that it hides, and what a report keeps of one."""
    return {fact: value for fact in HIDDEN_FACTS if (value := getattr(device, fact))}
