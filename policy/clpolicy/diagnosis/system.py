"""All that a computer shows of its GPUs and their drivers, as one plain value."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from ..frozen import EMPTY
from .cards import Card
from .places import Place
from .runtimes import SYSTEM_VENDORS


class Access(Enum):
    """What comes of opening a file in /dev."""

    OPEN = auto()
    FORBIDDEN = auto()  # EACCES: by its mode, or by a security module
    WITHHELD = auto()  # EPERM: by a device cgroup, as schedulers and containers set up


class DeviceNode(NamedTuple):
    """A file in /dev, and this user's standing with its group."""

    path: str
    access: Access = Access.OPEN
    mode: int = 0o666
    gid: int = 0
    group: str | None = None  # None if the group has no name here
    is_member: bool = False  # this process
    will_be_member: bool = False  # at the next login


class SharedLibrary(NamedTuple):
    """A driver's file."""

    path: str
    architecture: str | None = None  # only if it is not this program's
    version: str | None = None
    is_readable: bool = True
    is_on_linker_path: bool = False
    open_to_others: str | None = None  # the file or a folder of it, if other users can change that
    # The libraries that it needs of which LD_LIBRARY_PATH puts a copy before the system's own.
    shadowing: tuple[str, ...] = ()


class DisabledFile(NamedTuple):
    """A file in a loader's folder that registers nothing: it was renamed, or made empty."""

    file: str
    name: str  # of the library that it would register; empty if the file is


class Failure(NamedTuple):
    """What went wrong when a driver was tried."""

    text: str  # words that follow the driver's name
    is_in_loading: bool  # the library is unusable; else it only returned an error
    absent_library: str | None = None  # itself, or one that it needs
    old_library: str | None = None  # the path of one that is older than it needs


class Registration(NamedTuple):
    """An .icd file, or a variable, that names a driver's library."""

    file: str
    name: str | None  # of the library; None if the file cannot be read
    library: SharedLibrary | None = None  # None if there is no such file
    is_heeded: bool = True  # by the loader in use
    failure: Failure | None = None


class Blacklisting(NamedTuple):
    """What keeps a kernel module from loading at boot."""

    where: str  # a file of modprobe's, or "the kernel's command line"
    line: str


class Kernel(NamedTuple):
    """The kernel's side of all cards."""

    modules: Mapping[str, str] | None = None  # the loaded ones, with versions; None if unknown
    blacklisted: Mapping[str, Blacklisting] = EMPTY  # by module
    is_locked_down: bool = False  # so that it loads only signed modules
    is_nvidias_open: bool | None = None  # which of NVIDIA's two modules runs, if that is known
    is_nvidias_for_servers: bool = False  # Ubuntu has a second set of packages, named `-server`.

    def has(self, module: str) -> bool:
        return module in (self.modules or ())

    @property
    def nvidia_version(self) -> str:
        """The version of NVIDIA's module that runs; empty if none does, or it is not known."""
        return (self.modules or {}).get("nvidia", "")


class System(NamedTuple):
    """The cards, and each thing that must be right for OpenCL to list them."""

    cards: tuple[Card, ...] = ()
    kernel: Kernel = Kernel()
    nodes: Mapping[str, DeviceNode] = EMPTY  # those that exist, by path
    libraries: tuple[SharedLibrary, ...] = ()  # the GPUs' OpenCL drivers that are on disk
    registrations: tuple[Registration, ...] = ()
    disabled: tuple[DisabledFile, ...] = ()
    added: tuple[Registration, ...] = ()  # the unregistered drivers that clpolicy has tried
    loader_folder: str = SYSTEM_VENDORS
    is_conda_loader: bool = False
    variables: Mapping[str, str] = EMPTY
    place: Place = Place()
    has_windows_libraries: bool = False  # those through which WSL 2 reaches its cards
    is_under_run: bool = False
    is_windows: bool = False
    printed: str = ""  # by the drivers, as they listed their devices
