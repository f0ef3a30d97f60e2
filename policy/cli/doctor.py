"""`clpolicy doctor`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace

from ..evaluation.explanation import NO_DRIVER
from ..runtime.isolation.settings import isolation_in
from ..runtime.live.doctor import DriverHealth, examine
from ..text import Paint, printable, to_json
from .output import paint_for


def run(options: Namespace) -> bool:
    drivers = examine(isolation_in(os.environ).timeout)
    has_devices = any(driver.devices for driver in drivers)
    is_healthy = has_devices and not any(driver.fault for driver in drivers)
    if options.format == "json":
        print(to_json({"ok": is_healthy, "drivers": list(map(_data, drivers))}))
    elif drivers:
        print("\n\n".join(_described(driver, paint_for(sys.stdout)) for driver in drivers))
    if not has_devices:
        print(NO_DRIVER.rpartition("\n")[0], file=sys.stderr)
    return is_healthy


def _data(driver: DriverHealth) -> dict[str, object]:
    data = driver._asdict() | {"devices": [device._asdict() for device in driver.devices]}
    data["mend"] = data.pop("fix")  # the released name of the key
    return data


def _described(driver: DriverHealth, paint: Paint) -> str:
    state = paint("FAULT", "error") if driver.fault else paint("ok", "good")
    lines = [f"library  {driver.library}: {'loads' if driver.loads else 'does not load'}"]
    lines += [f"device   {d.name} on {d.platform}: test kernel {d.kernel}" for d in driver.devices]
    if driver.fault:
        lines.append(f"fault    {driver.fault}")
    elif not driver.devices:
        lines.append("device   none")
    if driver.fix:
        lines.append(f"fix      {driver.fix}")
    heading = f"{paint(printable(driver.file), 'heading')}: {state}"
    return "\n  ".join([heading, *map(printable, lines)])
