"""PyInstaller's hook for the package's other name. A user's own `policy.py` needs nothing."""

from pathlib import Path
from typing import Any


def hook(api: Any) -> None:
    if api.__path__ and Path(api.__path__[0], "aliasing.py").exists():
        api.add_imports("clpolicy")
