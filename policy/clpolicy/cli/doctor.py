"""`clpolicy doctor`."""

from __future__ import annotations

import sys
from argparse import Namespace

from ..evaluation.explanation import NO_DRIVER
from ..runtime.drivers.doctor import DriverHealth, examine
from ..runtime.environment import read_environment
from ..text import Paint, printable, to_json
from .output import paint_for


def run(options: Namespace) -> bool:
    drivers = examine(read_environment())
    has_devices = any(driver.devices for driver in drivers)
    is_healthy = has_devices and not any(driver.problem for driver in drivers)
    if options.format == "json":
        print(to_json({"ok": is_healthy, "drivers": list(map(_data, drivers))}))
    elif drivers:
        print("\n\n".join(_described(driver, paint_for(sys.stdout)) for driver in drivers))
    if not has_devices:
        print(NO_DRIVER.rpartition("\n")[0], file=sys.stderr)
    return is_healthy


def _data(health: DriverHealth) -> dict[str, object]:
    devices = [
        {"name": device.name, "platform": device.platform_name, "kernel": kernel}
        for device, kernel in health.devices
    ]
    fault = health.problem.description if health.problem else None
    found = {"loads": health.loads, "devices": devices, "fault": fault, "mend": health.fix}
    return health.driver._asdict() | found


def _described(health: DriverHealth, paint: Paint) -> str:
    state = paint("FAULT", "error") if health.problem else paint("ok", "good")
    lines = [f"library  {health.driver.library}: {'loads' if health.loads else 'does not load'}"]
    for device, kernel in health.devices:
        lines.append(f"device   {device.name} on {device.platform_name}: test kernel {kernel}")
    if health.problem:
        lines.append(f"fault    {health.problem.description}")
    elif not health.devices:
        lines.append("device   none")
    if health.fix:
        lines.append(f"fix      {health.fix}")
    heading = f"{paint(printable(health.driver.file), 'heading')}: {state}"
    return "\n  ".join([heading, *map(printable, lines)])
