"""PyInstaller's hook. It names the modules that load on first use, and the shipped files."""

from PyInstaller.utils.hooks import collect_data_files, collect_submodules

from clpolicy.documents.files import shipped

_OPTIONAL = ("clpolicy.dask", "clpolicy.pytest_plugin", "clpolicy.__")

hiddenimports = collect_submodules("clpolicy", lambda name: not name.startswith(_OPTIONAL))
datas = collect_data_files("clpolicy", includes=["**/*.c"])
datas += [(str(shipped(name)), f"clpolicy/{name}") for name in ("schemas", "policies")]
