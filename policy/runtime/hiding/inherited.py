"""What `clpolicy run` or `env` tells the processes that it steers, in the variable CLPOLICY_RUN."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import NamedTuple

from ...errors import PolicyError
from ..opencl.loader import RUN_VARIABLE
from .tokens import Token

LAYER_FILE = "libclpolicy-layer.so"


class OuterDevice(NamedTuple):
    """A visible device's names outside. With its twins hidden, it would get other ones."""

    id: str
    hardware: str
    lease_keys: tuple[str, ...]


class Inherited(NamedTuple):
    """The choice that was made for this process."""

    devices: Mapping[Token, OuterDevice]
    pyopencl_ctx: str | None  # the value that was set, which binding ignores
    lease_holders: tuple[int, ...]  # the processes whose leases this one shares
    before: Mapping[str, str | None]  # the variables as they were, for `env --unset`
    obeyed: tuple[str, ...]  # the variables that were meant for the policy of `run`

    def as_text(self) -> str:
        devices = [[*token, *device] for token, device in self.devices.items()]
        return json.dumps(self._asdict() | {"devices": devices}, separators=(",", ":"))


def inherited() -> Inherited | None:
    """Read the real environment, which is the one that has steered the loader."""
    if not (text := os.environ.get(RUN_VARIABLE)):
        return None
    try:
        data = json.loads(text)
        devices = {
            Token(int(fingerprint), int(twin)): OuterDevice(str(id), str(hardware), tuple(keys))
            for fingerprint, twin, id, hardware, keys in data["devices"]
        }
        return Inherited(
            devices,
            data["pyopencl_ctx"],
            tuple(data["lease_holders"]),
            dict(data["before"]),
            tuple(data.get("obeyed", ())),
        )
    except (ValueError, KeyError, TypeError, RecursionError):
        raise PolicyError(f"{RUN_VARIABLE} was not set by `clpolicy run`; unset it") from None


def users_layers(environ: Mapping[str, str]) -> list[str]:
    paths = environ.get("OPENCL_LAYERS", "").split(":")
    return [path for path in paths if path and not path.endswith(LAYER_FILE)]


def without_hiding(environ: Mapping[str, str]) -> dict[str, str]:
    """Leave out what only hides devices, so that a verdict on one holds inside `run` and outside.

    Hiding the first of two identical devices renames the second, so there the variable stays.
    """
    variables = dict(environ) | {"OPENCL_LAYERS": ":".join(users_layers(environ))}
    variables.pop("CUDA_VISIBLE_DEVICES", None)
    if (outer := inherited()) and not any(token.twin for token in outer.devices):
        variables.pop("CLPOLICY_VISIBLE", None)
    return variables


def without_our_pyopencl_ctx(environ: Mapping[str, str]) -> dict[str, str]:
    variables = dict(environ)
    if (outer := inherited()) and variables.get("PYOPENCL_CTX") == outer.pyopencl_ctx:
        variables.pop("PYOPENCL_CTX", None)
    return variables
