"""PyInstaller's hook, which it runs when it freezes a program that imports clpolicy.

By itself, PyInstaller packs only the modules that it finds in import statements. This hook adds the
modules that we import by name, our data files, and the script ``before_the_program.py``.
PyInstaller looks up ``hiddenimports``, ``datas`` and `hook` by these names.
"""

from pathlib import Path
from typing import Any

from PyInstaller.utils.hooks import collect_data_files, collect_submodules

from clpolicy.documents.files import shipped

# The first two would bring Dask and pytest along. The last stands for `__main__` and this folder.
_LEFT_OUT = ("clpolicy.dask", "clpolicy.pytest_plugin", "clpolicy.__")

hiddenimports = collect_submodules("clpolicy", lambda name: not name.startswith(_LEFT_OUT))

# The one shared library is the driver with which `clpolicy run` hides devices.
datas = collect_data_files("clpolicy", includes=["**/*.so"])
datas.append((str(shipped("schemas")), "clpolicy/schemas"))
datas.append((str(shipped("policies")), "clpolicy/policies"))


def hook(api: Any) -> None:
    """Make the changes that depend on the program which is being frozen."""
    _run_before_the_program(api.analysis)
    if _bundles_the_wheels_pocl(api.analysis):
        # That driver would list its device, but without these files it could build nothing.
        api.add_datas(collect_data_files("pocl_binary_distribution"))


def _bundles_the_wheels_pocl(analysis: Any) -> bool:
    """Return True if the program gets PoCL, the driver for the CPU that our extra ``cpu`` installs.

    That driver lies in pyopencl's folder, so an option such as ``--collect-all pyopencl`` takes it
    along.
    """
    binaries = getattr(analysis, "_input_binaries", ())
    data_files = getattr(analysis, "_input_datas", ())
    for name, _source, _kind in [*binaries, *data_files]:
        if Path(name).match("pyopencl/.libs/libpocl*"):
            return True
    return False


def _run_before_the_program(analysis: Any) -> None:
    """Make ``before_the_program.py`` the first of the scripts that run before the program.

    The script ends a child process that was started only to try drivers. PyInstaller's own way to
    add such a script, ``rthooks.dat``, gives no order. The scripts of Qt and matplotlib could then
    run in each child, which is slow and leaves a temporary folder behind.
    """
    script = Path(__file__).with_name("before_the_program.py")
    # This makes a new list, since a spec file may give its own list to several programs.
    analysis.custom_runtime_hooks = [str(script), *analysis.custom_runtime_hooks]
