"""Trying a binary in a child process first: a damaged one crashes or hangs real drivers."""

from __future__ import annotations

import hashlib
from pathlib import Path

from ...errors import BuildError, warn
from ..cache import digest
from ..drivers.isolation import Isolation, NoChildError
from ..drivers.startup import started
from ..probe import Handle
from ..verdicts import Verdict, keep, recall

_TELLING = ("PLATFORM_NAME", "PLATFORM_VERSION", "NAME", "DRIVER_VERSION")


def screen(code: bytes, is_spirv: bool, options: str, handle: Handle, isolation: Isolation) -> None:
    """Raises `BuildError` if the device's driver cannot load this, or dies of it."""
    if isolation.obstacle:
        return
    device = {query: handle.answers[query] for query in _TELLING if query in handle.answers}
    key = digest("program", hashlib.sha256(code).hexdigest(), is_spirv, options, device)
    verdict = recall(key, isolation.timeout)
    if verdict is None:
        job = {"is_spirv": is_spirv, "options": options, "device": device}
        try:
            verdict = _try_in_child(key, code, job, isolation.timeout)
        except (NoChildError, OSError) as error:
            warn(f"a binary is loaded without a trial in a child process: {error}")
    if verdict and verdict.fault:
        raise BuildError(f"the driver {verdict.fault}")


def _try_in_child(key: str, code: bytes, job: dict[str, object], timeout: float) -> Verdict:
    import tempfile

    from ..drivers.trial import Trial

    with tempfile.TemporaryDirectory(prefix="clpolicy-") as folder:
        copy = Path(folder, "program")  # the original may change under us
        copy.write_bytes(code)
        drivers, environ = started().drivers, started().environ
        with Trial(drivers, timeout, environ, program=job | {"path": str(copy)}) as trial:
            result = trial.result()
    if result.stage != "loading the program":
        raise NoChildError("the child did not find the device")
    keep(key, result.verdict, result.files)
    return result.verdict
