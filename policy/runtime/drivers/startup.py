"""Starting OpenCL in this process, once, on the drivers that are safe."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from ...errors import PolicyError
from ...text import printable
from .capi import Api
from .isolation import Isolation, NoChildError
from .loader import (
    STEERING_VARIABLES,
    Driver,
    installed_drivers,
    is_loaded,
    loader_library,
    steering,
)
from .vetting import Vetted, Vetting
from .watch import has_a_start_died, watched_start

ALREADY_CALLED = "the program had already called OpenCL"


class Started(NamedTuple):
    pid: int
    drivers: tuple[Driver, ...] | None  # None: whichever the loader found
    environ: Mapping[str, str]  # drivers read theirs once, as they load
    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


_lock = threading.RLock()
_started: Started | None = None


def _new_lock() -> None:
    global _lock
    _lock = threading.RLock()  # the thread that held the old one does not exist in a forked child


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)


def started_here() -> Started | None:
    return _started if _started and _started.pid == os.getpid() else None


def started() -> Started:
    refuse_if_forked()
    assert _started is not None
    return _started


def refuse_if_forked() -> None:
    if _started and not started_here():
        raise PolicyError(
            "this process was forked after OpenCL had started, and drivers hang in such a child; "
            "use multiprocessing.get_context('spawn'), or bind only after forking"
        )


def problems_of(vetted: Vetted) -> tuple[str, ...]:
    return tuple(
        printable(
            f"the driver {driver} {fault}" + ("" if driver in vetted.safe else "; it is not used")
        )
        for driver, fault in vetted.faults.items()
    )


@contextmanager
def starting(isolation: Isolation) -> Iterator[None]:
    """Children try the drivers while the block runs. After it, OpenCL has started."""
    global _started
    refuse_if_forked()
    with _lock, ExitStack() as children:
        if _started:
            yield
            return
        obstacle, vetting = isolation.obstacle, None
        drivers = [] if obstacle else installed_drivers()
        if "pyopencl" in sys.modules and any(map(is_loaded, drivers)):
            obstacle = ALREADY_CALLED
        try:
            if not obstacle:
                renew = has_a_start_died()
                vetting = children.enter_context(Vetting(drivers, isolation.timeout, renew=renew))
        except NoChildError as error:
            obstacle = str(error)
        yield
        import pyopencl  # noqa: F401  (it tells the loader where the wheel's driver is)

        try:
            if vetting:
                vetted = vetting.finish()
                with watched_start():
                    _load(None if list(vetted.safe) == drivers else vetted.safe)
                _started = Started(os.getpid(), vetted.safe, dict(os.environ), problems_of(vetted))
                return
        except (NoChildError, OSError) as error:
            obstacle = str(error)
        notes = (f"drivers were not isolated: {obstacle}",)
        _started = Started(os.getpid(), None, dict(os.environ), notes=notes)
        _load(None)


def _load(only: Sequence[Driver] | None) -> None:
    """The loader reads its variables at the first call, and never again."""
    api = Api(loader_library())
    if only is None:
        api.platforms()
        return
    import tempfile

    with tempfile.TemporaryDirectory(prefix="clpolicy-") as folder:
        before = dict(os.environ)
        _set_steering_variables(steering(only, Path(folder), before))
        try:
            api.platforms()
        finally:
            _set_steering_variables(before)


def _set_steering_variables(environ: Mapping[str, str]) -> None:
    for name in STEERING_VARIABLES:
        if name in environ:
            os.environ[name] = environ[name]
        else:
            os.environ.pop(name, None)
