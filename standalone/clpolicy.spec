# Builds the standalone `clpolicy`, a folder with every command that needs no Python to run:
#
#     pip install . pyinstaller
#     pyinstaller standalone/clpolicy.spec
#
# It is a folder, and not one file, because such a file stays as the parent of a command that `run`
# starts. Signals would then not reach the command, and each start would unpack the file anew.
#
# PyInstaller runs this file as Python, and defines `Analysis`, `PYZ`, `EXE`, `COLLECT` and
# `SPECPATH` for it. Each of its lists of files holds tuples of a name, a source and a kind.

import subprocess
import sys
from pathlib import Path

from clpolicy.runtime.opencl.capi import Api
from clpolicy.runtime.opencl.loader import HIDING_LIBRARY, loader_library

# Only a Python program that calls `bind_roles` needs these. The commands use OpenCL through ctypes.
FOR_BINDING = ["numpy", "pyopencl"]

# A library in the folder hides the system's own from every driver, and may be too old for one. So
# the modules that would bring a library along are left out. No command uses them.
WITH_LIBRARIES = [
    *("ssl", "_ssl", "_hashlib", "bz2", "_bz2", "lzma", "_lzma", "_zstd", "pyexpat", "_uuid"),
    *("readline", "curses", "_curses", "sqlite3", "tkinter"),
]
# Every system that has a driver has these libraries too, in a release that suits the driver.
THE_SYSTEMS_OWN = ("libgcc_s.so", "libstdc++.so")

# Our dependencies import these if they happen to be installed, and work without them.
OPTIONAL = [
    *("IPython", "ipywidgets", "matplotlib", "pandas", "dask", "distributed", "keras", "rich"),
    *("requests", "setuptools", "pkg_resources", "pytest", "unittest", "pydoc", "asyncio"),
    *("multiprocessing", "xml", "xmlrpc", "idna", "dateutil", "_pydecimal", "ftplib", "tarfile"),
]

# No command needs these files. pyopencl's metadata would even mislead, because a report would take
# from it the version of a pyopencl that is not in the folder.
UNUSED_FILES = (
    "pyopencl",
    "jsonschema/benchmarks/",
    "clpolicy/runtime/binding/",
    "clpolicy/runtime/mapping/",
)

# A loader is the library through which programs reach OpenCL's drivers. The folder gets a copy of
# pyopencl's loader, as a spare for a system that has none. macOS always has one.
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
scripts = []
for name, source, kind in analysis.scripts:
    if not name.startswith("pyi_rth_"):
        scripts.append((name, source, kind))

libraries = []
for name, source, kind in analysis.binaries:
    if name.startswith(THE_SYSTEMS_OWN):
        continue
    # The driver with which `run` hides devices is marked as data, so that it is not stripped. `run`
    # copies it to a folder that is named after its content. Since the content stays the same, a
    # command gets the same variables as under an installed clpolicy.
    if name.endswith(HIDING_LIBRARY):
        kind = "DATA"
    libraries.append((name, source, kind))

files = []
for name, source, kind in analysis.datas:
    if not Path(name).as_posix().startswith(UNUSED_FILES):
        files.append((name, source, kind))

# Stripping is safe only on Linux, where some builds of Python carry 20 MB of symbols.
options = {"name": "clpolicy", "strip": sys.platform == "linux", "upx": False}
executable = EXE(PYZ(analysis.pure), scripts, exclude_binaries=True, **options)
COLLECT(executable, libraries, files, **options)
