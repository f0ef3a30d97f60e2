"""`clpolicy doctor`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace

from ..evaluation.explanation import NO_DRIVER
from ..runtime.drivers.doctor import Health, examine
from ..runtime.drivers.isolation import isolation_in
from ..text import Paint, printable, to_json
from .output import paint_for


def run(options: Namespace) -> bool:
    drivers = list(examine(isolation_in(os.environ).timeout))
    has_devices = any(driver.devices for driver in drivers)
    is_healthy = has_devices and not any(driver.fault for driver in drivers)
    if options.format == "json":
        entries = [d._asdict() | {"devices": [dev._asdict() for dev in d.devices]} for d in drivers]
        print(to_json({"ok": is_healthy, "drivers": entries}))
    elif drivers:
        print("\n\n".join(_described(driver, paint_for(sys.stdout)) for driver in drivers))
    if not has_devices:
        print(NO_DRIVER.rpartition("\n")[0], file=sys.stderr)
    return is_healthy


def _described(driver: Health, paint: Paint) -> str:
    state = paint("FAULT", "error") if driver.fault else paint("ok", "good")
    lines = [f"library  {driver.library}: {'loads' if driver.loads else 'does not load'}"]
    lines += [f"device   {d.name} on {d.platform}: test kernel {d.kernel}" for d in driver.devices]
    if driver.fault:
        lines.append(f"fault    {driver.fault}")
    elif not driver.devices:
        lines.append("device   none")
    if driver.mend:
        lines.append(f"mend     {driver.mend}")
    heading = f"{paint(printable(driver.file), 'heading')}: {state}"
    return "\n  ".join([heading, *map(printable, lines)])
