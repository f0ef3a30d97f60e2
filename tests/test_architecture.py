import ast
import runpy

import pytest

import clpolicy
from tests.helpers import ROOT, in_child

LAYERS = [
    {"aliasing", "errors", "text"},
    {"documents"},
    {"facts"},
    {"language", "machines"},
    {"evaluation"},
    {"verification", "runtime"},
    {"cli", "dask", "pytest_plugin", "__init__", "__main__"},
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}


def imports(node):
    """Also those inside functions, but not those for type checking."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


@pytest.mark.parametrize(
    "part",
    sorted(
        p.stem for p in ROOT.glob("policy/*") if p.suffix != ".typed" and p.stem != "__pycache__"
    ),
)
def test_imports_point_one_way(part):
    for path in [*ROOT.glob(f"policy/{part}.py"), *ROOT.glob(f"policy/{part}/**/*.py")]:
        for name in imports(ast.parse(path.read_text("utf-8"))):
            package, target, *_ = [*name.split("."), None]
            assert part == "runtime" or package not in ("pyopencl", "numpy", "ctypes"), path
            if package == "policy" and target != part and part != "__main__":
                assert LEVELS.get(target, LEVELS["runtime"]) < LEVELS[part], (path, name)


def test_importing_the_package_loads_nothing_and_every_public_name_exists():
    loaded = in_child("print(json.dumps(list(sys.modules)))")
    assert [name for name in loaded if name.startswith(("clpolicy.", "yaml", "pyopencl"))] == []
    assert [getattr(clpolicy, name).__name__ for name in clpolicy.__all__] == clpolicy.__all__


def test_the_schemas_follow_from_the_table_of_facts():
    for name, text in runpy.run_path(ROOT / "schemas/generate.py")["texts"]().items():
        assert (ROOT / f"schemas/{name}.json").read_text("utf-8") == text
