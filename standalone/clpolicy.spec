# Builds the standalone `clpolicy`, a folder with every command that needs no Python to run:
#
#     pip install . pyinstaller
#     pyinstaller standalone/clpolicy.spec
#
# It is a folder, and not one file, because such a file stays as the parent of a command that `run`
# starts. Signals would then not reach the command, and each start would unpack it anew.

import subprocess
import sys
from pathlib import Path

from clpolicy.runtime.opencl.capi import Api
from clpolicy.runtime.opencl.loader import HIDING_LIBRARY, loader_library

# Only a program that binds needs these. The commands call OpenCL through ctypes.
FOR_BINDING = ["numpy", "pyopencl"]

# A library in the folder hides the system's own from every driver, and may be too old for one. So
# the modules that would bring a library along are left out. No command uses them.
WITH_LIBRARIES = [
    *("ssl", "_ssl", "_hashlib", "bz2", "_bz2", "lzma", "_lzma", "_zstd", "pyexpat", "_uuid"),
    *("readline", "curses", "_curses", "sqlite3", "tkinter"),
]
# Every system that has a driver has these too, in a release that suits the driver.
THE_SYSTEMS_OWN = ("libgcc_s.so", "libstdc++.so")

# Our dependencies can use these where they happen to be installed.
OPTIONAL = [
    *("IPython", "ipywidgets", "matplotlib", "pandas", "dask", "distributed", "keras", "rich"),
    *("requests", "setuptools", "pkg_resources", "pytest", "unittest", "pydoc", "asyncio"),
    *("multiprocessing", "xml", "xmlrpc", "idna", "dateutil", "_pydecimal", "ftplib", "tarfile"),
]

# No command needs these files. pyopencl's metadata would even mislead, because a report would take
# from it the version of a pyopencl that is not in the folder.
UNUSED_FILES = (
    *("pyopencl", "jsonschema/benchmarks/"),
    *(f"clpolicy/runtime/{name}/" for name in ("binding", "mapping")),
)

# pyopencl's loader serves as the spare one, for a system that has none. macOS always has one.
spare_loader = []
if sys.platform != "darwin":
    loader = Api(loader_library()).library_of_loader()
    spare_loader = [(loader, "clpolicy/runtime/opencl/spare")]

# The modules that `run` imports lie in plain files. In the compressed archive with the others, they
# would make it start more slowly than the installed one.
LISTING = "import sys, clpolicy.cli.run, clpolicy.runtime.run.launching; print(*sys.modules)"
imported = subprocess.check_output([sys.executable, "-c", LISTING], text=True).split()

analysis = Analysis(
    [str(Path(SPECPATH, "main.py"))],
    binaries=spare_loader,
    excludes=FOR_BINDING + WITH_LIBRARIES + OPTIONAL,
    module_collection_mode=dict.fromkeys(imported, "pyc"),
)

# PyInstaller's own run-time hooks patch modules such as `inspect`. No command needs that, and the
# hooks' imports would slow each start.
scripts = [each for each in analysis.scripts if not each[0].startswith("pyi_rth_")]

libraries = []
for name, source, kind in analysis.binaries:
    # The hiding driver counts as data, so that it is not stripped. `run` names its copy's folder by
    # the content, so a command then gets the same variables as under an installed clpolicy.
    if not name.startswith(THE_SYSTEMS_OWN):
        libraries.append((name, source, "DATA" if name.endswith(HIDING_LIBRARY) else kind))

files = [each for each in analysis.datas if not Path(each[0]).as_posix().startswith(UNUSED_FILES)]

# Stripping is safe only on Linux, where some builds of Python carry 20 MB of symbols.
options = {"name": "clpolicy", "strip": sys.platform == "linux", "upx": False}
executable = EXE(PYZ(analysis.pure), scripts, exclude_binaries=True, **options)
COLLECT(executable, libraries, files, **options)
