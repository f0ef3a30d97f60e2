"""Measure a device for `clpolicy bench`, store the figures, and read them back as facts.

A *measurement* is a fact that no driver reports, such as ``measured_gflops``. `measure` has a child
process run the benchmark in `benchmark.py`, and `store_measurements` writes the figures to the
cache folder, in one file for each device and driver version. At every later start, `live.py` adds
the stored figures to the device's facts through `with_measurements`.

The files' names and their format must stay readable by every later release.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ...delivery import command
from ...documents import looks
from ...errors import PolicyError, warn
from ...facts.table import Facts
from ...machines.ids import stored_id
from ...text import printable
from ..observing.observer import Answers, Question
from ..opencl.devices import Device
from ..opencl.faults import FaultKind, Stage
from ..store import Store, digest, record_in
from ..system.host import missing_link_tool
from .problems import Problem, fix_for_device
from .records import Runtime
from .tasks import Benchmark, TaskResult
from .trials import Trial, Trials

FORMAT_VERSION = 1

_ON_EVERY_DEVICE = ("measured_gflops", "measured_bandwidth", "measured_host_bandwidth")
MEASURED = (*_ON_EVERY_DEVICE, "measured_gflops_fp64")
"""The names of the measured facts, in the order in which they are measured."""

_VECTOR_WIDTHS = (16, 8, 4, 2, 1)
_WORK_ITEMS_PER_GPU_UNIT = 16384
_WORK_ITEMS_PER_OTHER_UNIT = 256
_MOST_COMPUTE_UNITS = 1024

_MIB = 2**20
_GIB = 2**30
_LARGEST_BUFFER = 512 * _MIB  # This is well past the size of any cache.
_BUFFER_OF_AN_EMULATOR = _MIB
_BUFFERS_IN_MEMORY = 8  # So many buffers must fit into the device's memory.
# These two are assumed where a device does not report its own limits.
_ASSUMED_MAX_ALLOCATION = 16 * _MIB
_ASSUMED_MEMORY = 128 * _MIB

_LARGEST_FILE = _MIB  # No more than this is read of a stored file.
_HASH_DIGITS = 12  # A file's name holds this many digits of each hash.


# Measuring.


def measure(
    facts: Facts, device: Device, runtime: Runtime, on_figure: Callable[[str], None]
) -> Mapping[str, float]:
    """Run the benchmark on a device, and return the measured facts by name.

    ``on_figure`` is called with the name of each fact as it becomes known.

    A driver may fail on vectors of the width that it advertises. So after a fault the benchmark is
    run again with narrower vectors. If only double precision fails at every width, this warns and
    returns the other facts. Raises `PolicyError`, with the reason, if those cannot be had either.
    """
    wanted = set(MEASURED if facts.fp64 else _ON_EVERY_DEVICE)
    widths = [width for width in _VECTOR_WIDTHS if width <= (facts.vector_width or 1)]

    reason = ""
    without_fp64 = None  # This keeps the first figures that lack only double precision.
    for width in widths:
        task = Benchmark(width, _work_items(facts), _buffer_size(facts), has_fp64=bool(facts.fp64))
        result = _run(task, device, runtime, on_figure)
        if wanted.issubset(result.figures):
            return result.figures
        if not without_fp64 and set(_ON_EVERY_DEVICE).issubset(result.figures):
            without_fp64 = result.figures

        fault = result.fault
        if not fault:
            raise PolicyError(result.why_untried)
        fix = fix_for_device(fault, device, missing_link_tool())
        reason = str(Problem(device, (fault,), fix))

        # The width cannot matter before a kernel is built, and another hang would cost a timeout.
        if fault.kind is FaultKind.HANG or fault.stage not in (Stage.BUILDING, Stage.MEASURING):
            break

    if not without_fp64:
        raise PolicyError(reason)
    warn(printable(f"double precision could not be measured on {facts.name}: {reason}"))
    return without_fp64


def _run(
    task: Benchmark, device: Device, runtime: Runtime, on_figure: Callable[[str], None]
) -> TaskResult:
    """Run the benchmark once: in a child, or in this process where there may be no child."""
    from .runner import run_here  # It is slow to import, and reading measurements does not need it.

    if runtime.environment.why_no_child:
        return run_here(task, device, on_figure)
    return Trials(runtime).start(Trial(device, task), on_figure).result()


def _work_items(device: Facts) -> int:
    """Return a global size that keeps all of the device's compute units at work."""
    units = min(device.compute_units or 1, _MOST_COMPUTE_UNITS)
    if "gpu" in device.type and not device.emulated:
        return units * _WORK_ITEMS_PER_GPU_UNIT
    return units * _WORK_ITEMS_PER_OTHER_UNIT


def _buffer_size(device: Facts) -> int:
    """Return the size of the buffers to copy: the largest power of two within the limits."""
    if device.emulated:
        return _BUFFER_OF_AN_EMULATOR

    max_allocation = device.max_allocation or _ASSUMED_MAX_ALLOCATION
    memory = device.global_memory or _ASSUMED_MEMORY
    limit = min(_LARGEST_BUFFER, max_allocation, memory // _BUFFERS_IN_MEMORY)
    return 1 << (limit.bit_length() - 1)


# Storing and reading.


def store_measurements(device: Facts, values: Mapping[str, float], store: Store) -> None:
    """Write a device's measured facts to its file, in place of any earlier ones."""
    # The id, the name and the driver's version are never read back. They are for people.
    record = {
        "version": FORMAT_VERSION,
        "id": device.id,
        "name": device.name,
        "driver_version": device.driver_version,
        **values,
    }
    store.write("measurements", measurement_key(device), record)


def measurement_questions(device: Facts, cache_folder: str) -> list[Question]:
    """Return the questions by which pure code asks an `Observer` for a device's stored files.

    Each question is for the content of one file. The file under `measurement_key` comes first. A
    cache may also hold a file under the shorter `_model_key`, which is still read but not written.
    """
    questions: list[Question] = []
    for key in (measurement_key(device), _model_key(device)):
        path = Store(cache_folder).path("measurements", key)
        questions.append((looks.content.__name__, str(path), _LARGEST_FILE))
    return questions


def with_measurements(
    device: Facts, cache_folder: str, answers: Answers
) -> tuple[Facts, list[str]]:
    """Return the device with its stored measurements, and a list of at most one warning.

    The device is returned unchanged if it has no file, or if its file is damaged. Only the latter
    gives a warning.
    """
    for question in measurement_questions(device, cache_folder):
        content = answers[question]
        if not isinstance(content, bytes):  # The file is not there, or cannot be read.
            continue

        try:
            return replace(device, **_measured_facts_in(record_in(content))), []
        except ValueError as error:
            _topic, path, _limit = question
            advice = f"`{command()} bench` writes it again" if command() else "delete it"
            return device, [printable(f"{path} is ignored: {error}; {advice}")]
    return device, []


def measurement_key(device: Facts) -> str:
    """Return the name under which figures are stored for this device under this driver.

    The id is not enough. Hosts that share a home folder can have unlike devices with the same id,
    so the key also holds a hash of the facts that tell such devices apart.
    """
    facts: list[object] = [device.compute_units, device.vector_width, device.board, device.uuid]
    # The clock and the memory that a CPU reports can change from one moment to the next.
    if "cpu" not in device.type and not device.emulated:
        memory_in_gib = round((device.global_memory or 0) / _GIB)
        facts += [device.clock_mhz, memory_in_gib]
    return f"{_model_key(device)}-{digest(facts)[:_HASH_DIGITS]}"


def _model_key(device: Facts) -> str:
    """Return the start of `measurement_key`: the id, and a hash of the driver's version."""
    # Some drivers put words before their version. clpolicy then picks the version out, and marks it
    # as `derived`. Stored files are named without such a version, so it must stay out of the hash.
    version = None if "driver_version" in device.derived else device.driver_version
    return f"{stored_id(device)}-{digest(version, device.version_text)[:_HASH_DIGITS]}"


def _measured_facts_in(record: dict[str, Any]) -> dict[str, Any]:
    """Return the measured facts in a file's record. Raises `ValueError` if it is damaged.

    >>> _measured_facts_in({"version": 1, "measured_gflops": "many"})
    Traceback (most recent call last):
    ValueError: `measured_gflops` is not a number
    """
    if record.get("version") != FORMAT_VERSION:
        raise ValueError(f"its format is not version {FORMAT_VERSION}")

    values = {}
    for name in MEASURED:
        if name not in record and name not in _ON_EVERY_DEVICE:
            continue
        # The test is of the exact type, because `isinstance` would take True for a number.
        if type(record.get(name)) not in (int, float) or not 0 <= record[name] < math.inf:
            raise ValueError(f"`{name}` is not a number")
        values[name] = record[name]
    return values
