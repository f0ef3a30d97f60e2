"""Find pyopencl's loader, predict which drivers it will load, and make it load fewer.

The *loader* is the library through which a program reaches OpenCL. At the first call it loads every
installed driver, and after that no driver can be added or removed. On Linux a driver is registered
by an *.icd file*, whose first line names the driver's library. A loader reads these files from a
folder that is built into it, and these variables change what it loads:

* ``OCL_ICD_VENDORS`` names another folder, or a single driver.
* ``OPENCL_VENDOR_PATH`` replaces the built-in folder.
* ``OCL_ICD_FILENAMES`` lists more libraries.
* ``PYOPENCL_HOME`` leads the loader in pyopencl's wheel to the PoCL of ``pyopencl[pocl]``.
  Importing pyopencl overwrites this variable.
* ``OPENCL_LAYERS`` and ``OPENCL_LAYER_PATH`` name *OpenCL layers*, which are libraries that stand
  between the program and the drivers. They have nothing to do with a policy's layers.

Loaders differ in which of the variables they read, and in their built-in folder. So `conventions`
looks both up in the loader's own file. The resulting list of drivers is still a guess, which
`drivers/vetting.py` compares with what the loader really loads in a child process.

To keep a broken driver out, we *steer* the loader: we point its variables at a folder of our own,
whose .icd files name only the drivers that work. The loaders of Windows and macOS take their
drivers from the system, and cannot be steered. There we load the working drivers directly instead.

A *frozen* program is one that PyInstaller has packed with a Python of its own. The *standalone*
`clpolicy` is such a program, and has no pyopencl. It takes the system's loader, as the commands
that it runs do. It also brings a spare loader, for a system that has none or only a very old one.

Every start imports this module, so all of this stays in one file.
"""

import os
import site
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib.machinery import PathFinder
from importlib.util import find_spec
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import NamedTuple

from ...delivery import is_frozen
from ...documents.looks import current_folder
from ...errors import PolicyError
from ..store import Store, hash_of_text, in_a_lasting_folder
from ..system.icd import INTELS_CPU_DRIVER, loader_beside, registered_drivers, systems_loader
from .capi import THE_LOADER, Api, PlatformSource

Variables = Mapping[str, str | None]
"""Changes to an environment. A value of None takes the variable out."""

NAMING_VARIABLES = ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "OPENCL_VENDOR_PATH")
"""The variables by which a user tells a loader which drivers to load."""

RUN_VARIABLE = "CLPOLICY_RUN"
"""The variable in which `clpolicy run` and `clpolicy env` hand their choice down to a command."""

HIDING_LIBRARY = "libclpolicy-hiding.so"
"""The driver of our own with which `clpolicy run` hides devices. Its source is `run/hiding.c`."""

_SYSTEM_FOLDER = "/etc/OpenCL/vendors"
_NIXOS_FOLDER = "/run/opengl-driver/etc/OpenCL/vendors"
# This module's own folder exists, and holds no file that would register a driver or a layer.
_FOLDER_OF_NO_DRIVER = f"{Path(__file__).parent}/"
_SPARE_LOADERS = Path(__file__).with_name("spare")  # standalone/clpolicy.spec puts a loader there.
_LONGEST_PATH = 4096


class Driver(NamedTuple):
    """An OpenCL driver, as a loader is told of it."""

    # This is what registers the driver: an .icd file, or a key of Windows's registry. If a variable
    # names the library, or clpolicy has added the driver, it is the library itself.
    file: str
    library: str  # This is a path, or a bare name for the dynamic linker to look up.

    def __str__(self) -> str:
        if self.file == self.library:
            return self.file
        return f"{self.file} ({self.library})"


class Conventions(NamedTuple):
    """How pyopencl's loader finds its drivers."""

    variables: list[str]  # These are the variables that the loader reads.
    folder: str  # This is the folder of .icd files that is built into the loader.
    # conda's loader also reads subfolders. So it follows the link to the system's drivers that the
    # package `ocl-icd-system` puts in its folder.
    is_condas: bool
    # A loader that reads .icd files can be steered to a folder of our own. A loader that takes its
    # drivers from the system cannot be told to leave any out, and is bypassed once one is broken.
    is_steerable: bool = True


class LoaderSettings(NamedTuple):
    """What a loader is to load. With the defaults, it loads whatever it finds by itself.

    To apply the settings, set their `variables` before the first call of OpenCL, and then list the
    platforms of their `source`.
    """

    # Only these drivers are to be loaded, in this order. None leaves the choice to the loader.
    libraries: tuple[str, ...] | None = None
    with_layers: bool = True  # If this is false, the loader is to load no OpenCL layer.
    # Unless this is true, the loader ocl-icd puts the platform with the most GPUs first.
    keeps_order: bool = False
    # These drivers are loaded directly, beside a loader that cannot be told of them.
    added: tuple[str, ...] = ()

    @property
    def source(self) -> PlatformSource:
        """Where the platforms come from, once the variables are set."""
        if conventions().is_steerable:
            return THE_LOADER
        if self.libraries is None:
            return PlatformSource(direct=self.added)
        return PlatformSource(asks_the_loader=False, direct=self.libraries)

    def variables(self, store: Store, for_a_job: bool = False) -> dict[str, str | None]:
        """Return the changes to the environment that make a loader follow these settings.

        This may write a folder of .icd files. ``for_a_job`` says that a user's command will need
        that folder for as long as it runs, so the folder should not lie in the cache.

        Raises `PolicyError` if no folder can be written, and the loader can be told no other way.
        """
        # A child process does not import pyopencl, so it needs the value that the import would set.
        changes: dict[str, str | None] = {"PYOPENCL_HOME": None}
        if has_pyopencl():
            changes["PYOPENCL_HOME"] = str(pyopencl_folder())

        if self.libraries is not None and conventions().is_steerable:
            changes = _variables_naming_only(self.libraries, store, for_a_job)
        if not self.with_layers:
            changes["OPENCL_LAYERS"] = None
            changes["OPENCL_LAYER_PATH"] = _FOLDER_OF_NO_DRIVER
        if self.keeps_order:
            changes["OCL_ICD_PLATFORM_SORT"] = "none"
        return changes

    def variables_for_commands(self, store: Store) -> dict[str, str | None]:
        """Return `variables` in a form that holds for any program, in any current folder."""
        settings = self
        if self.libraries:
            settings = self._replace(libraries=tuple(map(from_any_folder, self.libraries)))

        changes = settings.variables(store, for_a_job=True)
        del changes["PYOPENCL_HOME"]  # A program that uses pyopencl sets this variable itself.
        return changes


LOADER_DEFAULT = LoaderSettings()
"""The settings that leave the loader to itself."""


def loading_only(drivers: Sequence[Driver]) -> LoaderSettings:
    """Return the settings under which a loader loads these drivers and no others."""
    return LoaderSettings(tuple(driver.library for driver in drivers))


def from_any_folder(library: str) -> str:
    """Return a name for the library that does not depend on the current folder.

    A relative path is made absolute. A bare name stays, since the dynamic linker looks it up.
    """
    if "/" in library:
        return str(Path(library).absolute())
    return library


# Changing the environment.


def changed(environ: Mapping[str, str], changes: Variables) -> dict[str, str]:
    """Return a copy of ``environ`` with the changes made.

    >>> changed({"A": "1", "B": "2"}, {"A": None, "C": "3"})
    {'B': '2', 'C': '3'}
    """
    merged = {**environ, **changes}
    return {name: value for name, value in merged.items() if value is not None}


def set_variables(changes: Variables) -> None:
    """Change this process's environment."""
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def variables_set(changes: Variables) -> Iterator[None]:
    """Change this process's environment until the block ends."""
    before = {name: os.environ.get(name) for name in changes}
    try:
        set_variables(changes)
        yield
    finally:
        set_variables(before)


# Finding the loader. None of this imports pyopencl, which is slow.


def has_pyopencl() -> bool:
    """Return True if pyopencl is installed. The standalone `clpolicy` is built without it."""
    return _find_pyopencl() is not None


def pyopencl_folder() -> Path:
    """Return the folder of the package pyopencl. Raises `PolicyError` if it is not installed."""
    folder = _find_pyopencl()
    if folder is None:
        raise PolicyError("pyopencl is not installed")
    return folder


@cache
def _find_pyopencl() -> Path | None:
    package = find_spec("pyopencl")
    if package is None or package.origin is None:
        return None
    return Path(package.origin).parent


@cache
def loader_library() -> str:
    """Return the library to open for the functions of pyopencl's own loader.

    That is usually pyopencl's extension module. The module is linked to the loader, so a function
    that is looked up in it is found in the loader. Raises `PolicyError` if there is no loader.
    """
    if not has_pyopencl():
        return _loader_without_pyopencl()

    library = loader_beside(pyopencl_folder())
    if library:
        return library

    # Ask the imported module first, because a frozen program has no folder to search.
    if "pyopencl._cl" in sys.modules:
        return str(sys.modules["pyopencl._cl"].__file__)

    extension = PathFinder.find_spec("_cl", [str(pyopencl_folder())])
    if extension is None or extension.origin is None:
        raise PolicyError("pyopencl is not installed")
    return extension.origin


def _loader_without_pyopencl() -> str:
    """Return the system's loader or the spare one. Raises `PolicyError` if there is neither."""
    systems = systems_loader()
    spares = list(_SPARE_LOADERS.glob("*"))

    # A loader from before OpenCL 2.1 lacks functions that we call, and a driver would get the blame
    # for that. So such a loader is taken only if there is no spare.
    if systems and (not spares or Api(systems).has("clCreateProgramWithIL")):
        return systems
    if not spares:
        raise PolicyError("neither pyopencl nor an OpenCL loader is installed")
    return str(spares[0])


@cache
def conventions() -> Conventions:
    """Find out how the loader finds its drivers, by searching the loader's file for texts.

    If that file cannot be read, the loader is taken to read every variable and the usual folder.
    """
    # `registered_drivers` gives None on a system that uses .icd files.
    is_told_by_the_system = registered_drivers({}) is not None
    if is_told_by_the_system:
        return Conventions([], _SYSTEM_FOLDER, is_condas=False, is_steerable=False)

    possible_variables = [*NAMING_VARIABLES, "PYOPENCL_HOME"]
    try:
        loader = Path(Api(loader_library()).library_of_loader() or "")
        # The texts lie near the start of a file that can have a megabyte. So the file is mapped,
        # and not read.
        with loader.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as content:
            variables = [name for name in possible_variables if content.find(name.encode()) >= 0]
            folder = _built_in_folder(content)
    except (OSError, ValueError):
        return Conventions(possible_variables, _SYSTEM_FOLDER, is_condas=False)

    # conda's loader has the folder PREFIX/etc/OpenCL/vendors, and conda keeps PREFIX/conda-meta.
    is_condas = Path(folder, "../../../conda-meta").is_dir()
    return Conventions(variables, folder, is_condas)


def _built_in_folder(loader: mmap) -> str:
    """Return the folder of .icd files that a loader's file names, or else the usual folder."""
    inside = loader.find(b"/OpenCL/vendors")
    if inside < 0:
        return _SYSTEM_FOLDER

    # The path is a C string, so it reaches from one zero byte to the next.
    start = loader.rfind(b"\0", 0, inside) + 1
    end = loader.find(b"\0", inside)
    path = loader[start:end]
    if not path.startswith(b"/"):
        return _SYSTEM_FOLDER
    return os.fsdecode(path)


# Predicting what the loader will load.


def installed_drivers(environ: Mapping[str, str]) -> list[Driver]:
    """Return the drivers that the loader will load under these variables, in the loader's order.

    A driver that is registered twice is in the list twice.
    """
    registered = registered_drivers(environ)
    if registered is not None:
        return [Driver(file, library) for file, library in registered]

    loader = conventions()
    heeded = {name: environ.get(name, "") for name in loader.variables}
    libraries = heeded.get("OCL_ICD_FILENAMES", "").split(":")
    drivers = [Driver(library, library) for library in libraries if library]

    default_folder = Path(heeded.get("OPENCL_VENDOR_PATH") or loader.folder)
    vendors = heeded.get("OCL_ICD_VENDORS", "")
    if _names_one_driver(vendors):
        return drivers + _the_one_driver(vendors, default_folder)

    drivers += _drivers_in(Path(vendors or default_folder), with_subfolders=loader.is_condas)
    if "PYOPENCL_HOME" in heeded:  # Only the loader in pyopencl's wheel knows this variable.
        drivers += wheel_drivers()
    return drivers


def wheel_drivers() -> list[Driver]:
    """Return the drivers of ``pyopencl[pocl]``, by absolute paths that any loader can open."""
    if not has_pyopencl():
        return []

    folder = pyopencl_folder() / ".libs"
    drivers = []
    for driver in _drivers_in(folder, with_subfolders=False):
        library = folder / driver.library
        # PyInstaller bundles the .icd file without its library. That is no fault of this machine,
        # so such a driver is left out, and is not reported as broken.
        if library.exists() or not is_frozen():
            drivers.append(driver._replace(library=str(library)))
    return drivers


def embedded_drivers(installed: list[Driver], environ: Mapping[str, str]) -> list[Driver]:
    """Return the driver that ``pip install clpolicy[intel-cpu]`` brings, which no loader finds.

    The list is empty if that driver is not there, or if it is among the ``installed`` ones.

    Like the wheel's PoCL, the driver is also left out where ``OCL_ICD_VENDORS`` names a single
    driver. And it is left out under `clpolicy run`, where it is among the installed drivers if
    `run` has chosen it.
    """
    is_narrowed = _names_one_driver(environ.get("OCL_ICD_VENDORS", "")) or environ.get(RUN_VARIABLE)
    if is_narrowed and conventions().is_steerable:
        return []

    library = _intels_cpu_driver()
    if library is None:
        return []

    # The current folder may have been deleted, and `realpath` would then raise for a relative path.
    here = current_folder()
    installed_files = {os.path.realpath(Path(here, driver.library)) for driver in installed}
    if os.path.realpath(library) in installed_files:
        return []
    return [Driver(str(library), str(library))]


def _intels_cpu_driver() -> Path | None:
    """Look for the library of the extra ``intel-cpu`` wherever pip may have put it."""
    users_prefix = site.USER_BASE if site.ENABLE_USER_SITE else None
    for prefix in (sys.prefix, f"{sys.prefix}/local", users_prefix, sys.base_prefix):
        if not prefix:
            continue
        library = Path(prefix, INTELS_CPU_DRIVER)
        if library.is_file():
            return library
    return None


def installed_layers(environ: Mapping[str, str]) -> list[str]:
    """Return what makes a loader load an OpenCL layer: the variable's setting, and .lay files."""
    sources = []
    if environ.get("OPENCL_LAYERS"):
        sources.append(f"OPENCL_LAYERS={environ['OPENCL_LAYERS']}")

    usual_folder = Path(conventions().folder).with_name("layers")
    with suppress(OSError):
        files = Path(environ.get("OPENCL_LAYER_PATH") or usual_folder).iterdir()
        sources += sorted(str(file) for file in files if file.suffix == ".lay")
    return sources


def _names_one_driver(vendors: str) -> bool:
    """Return True if this value of ``OCL_ICD_VENDORS`` names a driver, and not a folder."""
    return bool(vendors) and not os.path.isdir(vendors)  # noqa: PTH112  (which never raises)


def _the_one_driver(vendors: str, default_folder: Path) -> list[Driver]:
    """Return the driver that ``OCL_ICD_VENDORS`` names, as a library or as an .icd file."""
    if not vendors.endswith(".icd"):
        return [Driver(vendors, vendors)]

    # A file's bare name is looked for in the default folder first.
    if "/" not in vendors:
        drivers = _driver_named_by(default_folder / vendors)
        if drivers:
            return drivers
    return _driver_named_by(Path(vendors))


def _drivers_in(folder: Path, with_subfolders: bool) -> list[Driver]:
    """Return the drivers of a folder's .icd files. They are unsorted, as a loader takes them."""
    drivers = []
    with suppress(OSError):
        for entry in folder.iterdir():
            if entry.suffix == ".icd":
                drivers += _driver_named_by(entry)
            elif with_subfolders:
                drivers += _drivers_in(entry, with_subfolders=False)
    return drivers


def _driver_named_by(icd_file: Path) -> list[Driver]:
    """Return a list of the file's one driver, or an empty list if it is empty or unreadable."""
    with suppress(OSError), icd_file.open("rb") as file:
        # Like the loader, drop the line feed and nothing else. A space or a carriage return makes
        # the loader miss the library, so it must make us miss the library too.
        line = file.readline(_LONGEST_PATH).removesuffix(b"\n")
        library = line.partition(b"\0")[0]
        if library:
            return [Driver(str(icd_file), os.fsdecode(library))]
    return []


# Gathering evidence for the diagnosis of a GPU that OpenCL does not list.


def icd_files(environ: Mapping[str, str]) -> dict[str, str | None]:
    """Return the library of each .icd file that any loader on this machine would read, by path.

    A file or a folder that this user may not read is there too, with None for its library.
    """
    folders = (
        environ.get("OCL_ICD_VENDORS", ""),
        environ.get("OPENCL_VENDOR_PATH", ""),
        conventions().folder,
        _SYSTEM_FOLDER,
        _NIXOS_FOLDER,
    )
    libraries: dict[str, str | None] = {}
    for folder in dict.fromkeys(folders):
        if not folder:
            continue
        try:
            files = sorted(file for file in Path(folder).iterdir() if file.suffix == ".icd")
        except PermissionError:
            libraries[folder] = None
            continue
        except OSError:
            continue

        for file in files:
            for driver in _driver_named_by(file):
                libraries[driver.file] = driver.library
            if os.access(file, os.F_OK) and not os.access(file, os.R_OK):
                libraries[str(file)] = None
    return libraries


def disabled_icd_files() -> dict[str, str]:
    """Return the files in the loaders' folders that register nothing, each with its first line.

    Such a file was renamed, moved to a subfolder, emptied or linked to /dev/null.
    """
    first_lines = {}
    for name in dict.fromkeys((conventions().folder, _SYSTEM_FOLDER)):
        folder = Path(name)
        with suppress(OSError):
            for file in sorted([*folder.glob("*"), *folder.glob("*/*")]):
                is_in_a_subfolder = file.parent != folder
                # A linked subfolder is how conda's loader reaches the system's files.
                if is_in_a_subfolder and file.parent.is_symlink():
                    continue
                is_readable_file = file.is_file() and os.access(file, os.R_OK)
                if not is_readable_file and os.path.realpath(file) != os.devnull:
                    continue

                drivers = _driver_named_by(file)
                line = drivers[0].library.strip() if drivers else ""
                if not line or file.suffix != ".icd" or is_in_a_subfolder:
                    first_lines[str(file)] = line
    return first_lines


# Steering the loader.


def _variables_naming_only(
    libraries: Sequence[str], store: Store, for_a_job: bool
) -> dict[str, str | None]:
    """Write a folder of .icd files for these libraries, and return the variables that lead to it.

    If no folder can be written, the libraries are listed in ``OCL_ICD_FILENAMES``. Raises
    `PolicyError` if the loader does not read that variable.
    """
    # A library may lie in the temporary folder into which a frozen program unpacks itself at each
    # start. The store's usual hash, `cache_key`, ignores that folder's name, so it will not do. Two
    # starts would share a folder of .icd files, and each would overwrite the other's paths.
    name = f"vendors-{hash_of_text(ascii(libraries))}"
    write_files = partial(_write_icd_files, libraries)

    filenames = ""
    try:
        # Khronos's loader may need the slash at the end.
        folder = f"{in_a_lasting_folder(name, write_files, store, for_a_job)}/"
    except OSError as error:
        if libraries and "OCL_ICD_FILENAMES" not in conventions().variables:
            raise PolicyError(f"OpenCL cannot be told which drivers to load: {error}") from error
        folder = _FOLDER_OF_NO_DRIVER
        filenames = ":".join(libraries)

    return {
        "OCL_ICD_VENDORS": folder,
        # Left as it is, this variable would add the wheel's PoCL to the folder's drivers.
        "PYOPENCL_HOME": folder,
        # An empty value corrupts ocl-icd's heap, so the variable must be unset instead.
        "OCL_ICD_FILENAMES": filenames or None,
    }


def _write_icd_files(libraries: Sequence[str], folder: Path) -> Path:
    """Fill ``folder`` so that a loader takes these libraries from it, in this order. Return it."""
    names = {f"{number:04}.icd" for number in range(len(libraries))}
    mode = folder.stat().st_mode & 0o644  # Whoever may read the folder may read the files.
    for name in names:
        os.close(os.open(folder / name, os.O_CREAT | os.O_RDONLY, mode))

    # A loader takes the files in the order in which the file system lists them, and that decides
    # the order of equal platforms. So the libraries are dealt out in that order, whatever the files
    # are named. Each file is written in place, because replacing it could change the order.
    files = [file for file in folder.iterdir() if file.name in names]
    for file, library in zip(files, libraries, strict=True):
        line = os.fsencode(library) + b"\n"
        if file.read_bytes() != line:
            with file.open("r+b") as stream:
                stream.write(line)
                stream.truncate()
            file.chmod(mode)
    return folder
