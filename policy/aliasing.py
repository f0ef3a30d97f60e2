"""The package's second name: `policy.X` is the very module `clpolicy.X`, and not a copy."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType


class _AliasImporter:
    def find_spec(self, name: str, _path: object, _target: object = None) -> ModuleSpec | None:
        # `python -m policy` needs the code of `__main__`, which holds no state.
        is_ours = (
            name.startswith("policy.") and sys.modules.get("policy") is sys.modules["clpolicy"]
        )
        if is_ours and name != "policy.__main__" and find_spec(f"cl{name}"):
            return ModuleSpec(name, self)  # type: ignore[arg-type]  # importlib.abc is slow to import
        return None

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(f"cl{module.__name__}")


def install_alias() -> None:
    """Make `policy` and its submodules stand for those of `clpolicy`."""
    sys.modules["policy"] = sys.modules["clpolicy"]
    sys.meta_path.insert(0, _AliasImporter())
