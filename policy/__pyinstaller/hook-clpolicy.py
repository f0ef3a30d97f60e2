"""PyInstaller's hook. The package loads its modules by path, so they are shipped as files."""

import ast
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_OPTIONAL = ("dask.py", "pytest_plugin.py")


def _absolute_imports(path: Path) -> list[str]:
    nodes = list(ast.walk(ast.parse(path.read_bytes())))
    plain = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return plain + [n.module or "" for n in nodes if isinstance(n, ast.ImportFrom) and not n.level]


_sources = [path for path in _PACKAGE.rglob("*.py") if path.parent != Path(__file__).parent]
_data = [_PACKAGE / name for name in ("schemas", "policies")]

datas = [
    (str(path), str(path.parent.relative_to(_PACKAGE.parent)))
    for path in (*_sources, *_PACKAGE.rglob("*.c"))
]
# In a checkout, these folders lie beside the package.
datas += [(str(p if p.is_dir() else _PACKAGE.parent / p.name), f"policy/{p.name}") for p in _data]
hiddenimports = sorted(
    {name for path in _sources if path.name not in _OPTIONAL for name in _absolute_imports(path)}
)
