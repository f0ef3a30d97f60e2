"""The records that describe a computer's GPUs and their drivers. `System` holds all the others.

`runtime/observing/gpu_stack.py` fills them in from the live computer, and the rest of this folder
reads nothing else. A test can therefore describe any computer as a plain value.

* A *card* is one GPU as the kernel shows it.
* A *device node* is a file in /dev through which a program talks to a card.
* The *loader* is the library libOpenCL, which finds and loads the OpenCL drivers.
* A *registration* names a driver's library to a loader. It is usually a one-line .icd file in the
  loader's folder. A computer can have several loaders, each with a folder of its own.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from ..frozen import EMPTY
from .cards import Card
from .known_drivers import SYSTEM_VENDORS
from .places import Place


class Access(Enum):
    """What happens when this process opens a device node. The members go from best to worst."""

    OPEN = auto()
    # EACCES: the file's mode or a security module refuses this user.
    FORBIDDEN = auto()
    # EPERM: a device cgroup refuses this process. Schedulers and containers set those up.
    WITHHELD = auto()


class DeviceNode(NamedTuple):
    """A file in /dev, with all that decides whether this user may open it."""

    path: str
    access: Access = Access.OPEN
    mode: int = 0o666
    # The number and the name of the file's group. In a container, a group may have no name.
    gid: int = 0
    group: str | None = None
    # Whether this process is in that group.
    is_member: bool = False
    # Whether the system lists this user in that group, which takes effect at the next login.
    will_be_member: bool = False


class SharedLibrary(NamedTuple):
    """The file of an OpenCL driver."""

    path: str
    # The library's architecture if it differs from this program's, and otherwise None.
    architecture: str | None = None
    # The release of the driver, where the file tells it.
    version: str | None = None
    is_readable: bool = True
    # Whether the dynamic linker searches the library's folder, so that its bare name is enough.
    is_on_linker_path: bool = False
    # The library itself or a folder on the way to it, if other users can change that.
    open_to_others: str | None = None
    # The files that LD_LIBRARY_PATH gives the library in place of the system's own copies.
    shadowing: tuple[str, ...] = ()


class DisabledFile(NamedTuple):
    """A file in a loader's folder that registers nothing, because it was renamed or emptied."""

    file: str
    # The library that the file would register. It is empty if the file is empty.
    name: str


class Failure(NamedTuple):
    """What went wrong when clpolicy tried a driver."""

    # Words that can follow the driver's name, such as "crashed (Aborted) while loading".
    text: str
    # True if the library is unusable, and False if the driver loaded and only returned an error.
    is_in_loading: bool
    # The name of a library that does not exist: the driver itself, or one that the driver needs.
    absent_library: str | None = None
    # The path of a library that is older than the driver needs.
    old_library: str | None = None


class Registration(NamedTuple):
    """An .icd file, or a variable, that names a driver's library."""

    # The .icd file. If a variable names the library, this repeats `name`.
    file: str
    # The library's name or path, as it is written. It is None if the .icd file cannot be read.
    name: str | None
    # The file that the name leads to, or None if there is no such file.
    library: SharedLibrary | None = None
    # Whether this program's loader reads the registration. If not, it is for another loader.
    is_heeded: bool = True
    # What went wrong when the driver was tried, if anything did.
    failure: Failure | None = None


class Blacklisting(NamedTuple):
    """A setting that keeps a kernel module from loading at boot."""

    # The path of one of modprobe's files, or the words "the kernel's command line".
    where: str
    # The setting itself, such as "blacklist nvidia".
    line: str


class Kernel(NamedTuple):
    """The state of the kernel modules that drive GPUs."""

    # The version of each loaded module, by its name. None means that the system does not tell.
    modules: Mapping[str, str] | None = None
    # What keeps each blacklisted module from loading, by the module's name.
    blacklisted: Mapping[str, Blacklisting] = EMPTY
    # Whether the kernel loads only signed modules, as under Secure Boot.
    is_locked_down: bool = False
    # NVIDIA has an open and a closed module. This is None unless it is known which of them runs.
    is_nvidias_open: bool | None = None
    # Whether NVIDIA's driver is from Ubuntu's second set of packages, whose names end in -server.
    is_nvidias_for_servers: bool = False

    def has(self, module: str) -> bool:
        """Return True if ``module`` is known to be loaded."""
        return module in (self.modules or ())

    @property
    def nvidia_version(self) -> str:
        """The version of NVIDIA's running module. It is empty if none is known to run."""
        return (self.modules or {}).get("nvidia", "")


class System(NamedTuple):
    """A computer's cards, and each thing that must be right for OpenCL to list them."""

    cards: tuple[Card, ...] = ()
    kernel: Kernel = Kernel()
    # The device nodes that exist, by path.
    nodes: Mapping[str, DeviceNode] = EMPTY
    # The OpenCL drivers for these cards that were found on disk, whether registered or not.
    libraries: tuple[SharedLibrary, ...] = ()
    # The registrations for this program's loader, and those for other loaders.
    registrations: tuple[Registration, ...] = ()
    disabled: tuple[DisabledFile, ...] = ()
    # The drivers that clpolicy has tried of its own accord, though they are not registered.
    added: tuple[Registration, ...] = ()
    # The folder in which this program's loader looks for .icd files.
    loader_folder: str = SYSTEM_VENDORS
    # Whether that loader is conda's, which reads only its own environment's folder.
    is_conda_loader: bool = False
    # The environment variables that the drivers see.
    variables: Mapping[str, str] = EMPTY
    # The distribution and the sandbox in which this process runs, on which the advice depends.
    place: Place = Place()
    # Whether the libraries exist through which WSL 2 reaches the cards of Windows.
    has_windows_libraries: bool = False
    # Whether `clpolicy run` or `clpolicy env` has chosen the devices of this process.
    is_under_run: bool = False
    is_windows: bool = False
    # What the drivers printed while they listed their devices.
    printed: str = ""
