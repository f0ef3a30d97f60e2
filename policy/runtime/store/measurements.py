"""What `clpolicy bench` stored, for each device and driver version."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...errors import warn
from ...facts.table import FACTS, Facts
from ...machines.ids import stored_id
from ...text import printable
from .records import digest, read_record, record_path, write_record

FORMAT_VERSION = 1
MEASURED = [name for name in FACTS if name.startswith("measured_")]


def store(device: Facts, values: Mapping[str, float]) -> Path:
    path = _path(device)
    about = {"id": device.id, "name": device.name, "driver_version": device.driver_version}
    write_record(path, {"version": FORMAT_VERSION, **about, **values})
    return path


def with_measurements(device: Facts) -> Facts:
    path = _path(device)
    if not os.access(path, os.F_OK):
        path = record_path("measurements", _model(device))  # as the first release named it
    try:
        record = read_record(path)
        return device if record is None else replace(device, **_values(record))
    except ValueError as error:
        warn(printable(f"{path} is ignored: {error}; `clpolicy bench` writes it again"))
        return device


def measurement_key(device: Facts) -> str:
    """Name a device and its driver. Hosts that share a home can have unlike devices of one id."""
    facts: list[object] = [device.compute_units, device.vector_width, device.board, device.uuid]
    if "cpu" not in device.type and not device.emulated:  # a CPU's change from moment to moment
        facts += [device.clock_mhz, round((device.global_memory or 0) / 2**30)]
    return f"{_model(device)}-{digest(facts)[:12]}"


def _model(device: Facts) -> str:
    # A version that was found behind words was not known when the first records were named.
    version = None if "driver_version" in device.derived else device.driver_version
    return f"{stored_id(device)}-{digest(version, device.version_text)[:12]}"


def _path(device: Facts) -> Path:
    return record_path("measurements", measurement_key(device))


def _values(record: dict[str, Any]) -> dict[str, Any]:
    if record.get("version") != FORMAT_VERSION:
        raise ValueError(f"its format is not version {FORMAT_VERSION}")
    for name in MEASURED:
        if type(record.get(name)) not in (int, float) or not 0 <= record[name] < math.inf:
            raise ValueError(f"`{name}` is not a number")
    return {name: record[name] for name in MEASURED}
