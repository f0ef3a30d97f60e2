"""What the environment and the caller say on top of a policy."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..errors import PolicyError
from ..language.conditions import Condition
from ..language.loading import variable_prefix
from ..language.model import Policy, variable_form
from ..language.selectors import read_selector
from ..machines.machine import Machine
from ..text import did_you_mean, quote

_RANK_VARIABLES = (
    "CLPOLICY_LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "LOCAL_RANK",
    "SLURM_LOCALID",
)


class Selection(NamedTuple):
    condition: Condition
    origin: str  # as the user gave it, for explanations


class Overrides(NamedTuple):
    pins: dict[str, Selection]
    visible: Selection | None
    favoured: frozenset[str]  # the ids that PYOPENCL_CTX names
    local_rank: int
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


def read_overrides(
    policy: Policy,
    machine: Machine,
    environ: Mapping[str, str],
    pins: Mapping[str, str],
    local_rank: int | None,
) -> Overrides:
    variables = {name: value for name, value in environ.items() if value.strip()}
    notes, warnings = [], []
    prefix = variable_prefix(policy)
    if file := variables.get(f"{prefix}FILE"):
        notes.append(f"{prefix}FILE={file} is in force")

    for role in pins:
        require_role(policy, role)
    wanted = {role: (text, f"pins={{{role!r}: {text!r}}}") for role, text in pins.items()}
    roles = {f"{prefix}ROLE_{variable_form(role)}": role for role in policy.roles}
    for name, value in variables.items():
        if name in roles:
            wanted[roles[name]] = (value, f"{name}={value}")
        elif name.startswith(f"{prefix}ROLE_"):
            hint = did_you_mean(name, roles)
            warnings.append(f"{name} names no role of the policy" + (f"; {hint}" if hint else ""))

    visible = None
    if text := variables.get("CLPOLICY_DEVICES"):
        visible = select(text, f"CLPOLICY_DEVICES={text}", machine)
        notes.append(f"{visible.origin} hides all other devices")

    favoured = frozenset[str]()
    if machine.listing is not None and (text := variables.get("PYOPENCL_CTX")):
        if favoured := _named_to_pyopencl(text, machine):
            notes.append(f"PYOPENCL_CTX={text} puts {', '.join(sorted(favoured))} first")
        else:
            warnings.append(f"PYOPENCL_CTX={text} names no device, and is ignored")

    rank = 0
    if any(role.spread for role in policy.roles.values()):
        rank, origin = _local_rank(variables, local_rank)
        notes += [f"the local rank is {rank}, from {origin}"] if origin else []
    selections = {role: select(*pin, machine) for role, pin in wanted.items() if pin[0]}
    return Overrides(selections, visible, favoured, rank, tuple(notes), tuple(warnings))


def select(selector: str, origin: str, machine: Machine) -> Selection:
    if not isinstance(selector, str) or not selector.strip():
        raise PolicyError(f"{origin}: a selector is a text, such as 'gpu' or 'vendor: amd'")
    return Selection(read_selector(selector, origin, machine.devices), origin)


def require_role(policy: Policy, name: str) -> None:
    if name not in policy.roles:
        hint = did_you_mean(str(name), policy.roles) or f"the roles are {', '.join(policy.roles)}"
        raise PolicyError(f"the policy has no role {quote(str(name))}; {hint}")


def _local_rank(variables: Mapping[str, str], given: int | None) -> tuple[int, str | None]:
    texts = {"local_rank=": str(given)} if given is not None else {}
    texts |= {name: variables[name].strip() for name in _RANK_VARIABLES if name in variables}
    origin, text = next(iter(texts.items()), (None, "0"))
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise PolicyError(f"{origin} must be a whole number from 0, not {quote(text)}")
    return int(text), origin


def _named_to_pyopencl(text: str, machine: Machine) -> frozenset[str]:
    """As `pyopencl.choose_devices` reads it: PLATFORM[:DEVICE,...], by number or piece of name."""
    platforms = machine.listing or ()
    platform_choice, _, device_choices = text.partition(":")
    found = _choices(platform_choice, [platform.name for platform in platforms])
    if not found:
        return frozenset()
    # Of several platforms that match, pyopencl takes the last; of several devices, the first.
    ids = platforms[found[-1]].device_ids
    names = {device.id: device.name for device in machine.devices}
    chosen = [_choices(choice, [names[id] for id in ids]) for choice in device_choices.split(",")]
    return frozenset(ids[indices[0]] for indices in chosen) if all(chosen) else frozenset()


def _choices(choice: str, names: list[str]) -> list[int]:
    by_number = [index for index in range(len(names)) if str(index) == (choice.strip() or "0")]
    return by_number or [i for i, name in enumerate(names) if choice.lower() in name.lower()]
