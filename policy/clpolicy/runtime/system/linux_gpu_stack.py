"""Read from Linux all that stands between its GPUs and OpenCL, into one plain `System`.

This is the back end of `gpu_stack.py` for every system but Windows. The folder `diagnosis/` then
works out from that value why OpenCL does not list a GPU.

This module itself reads the *nodes*, which are the GPUs' files in /dev, and the OpenCL drivers'
libraries. It gets the rest from `linux_cards.py`, `linux_kernel.py` and `place.py`. It loads no
library and changes nothing, and any file that it reads may be absent or odd.
"""

from __future__ import annotations

import errno
import os
import re
import stat
import sys
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

assert sys.platform != "win32"

from ...diagnosis.known_drivers import (
    INTEL,
    NVIDIA,
    ON_ANDROID,
    ROCM,
    UVM_NODE,
    KnownDriver,
    drivers_for_card,
)
from ...diagnosis.places import Place, Sandbox
from ...diagnosis.system import Access, DeviceNode, SharedLibrary, System
from .libraries import file_of, foreign_architecture, linker_folders, shadowing_copies
from .linux_cards import read_cards, with_its_name
from .linux_kernel import read_kernel
from .place import read_place
from .root import Root, content_of

# Linux follows at most this many symbolic links in one path.
_MAX_LINKS = 40


class GpuStack:
    """A reader of the GPUs, their nodes and their drivers.

    ``environ`` holds the variables that the drivers see. ``root`` is the folder that stands for /,
    and the paths in all results are as seen from there. Tests give another root.
    """

    def __init__(self, environ: Mapping[str, str], root: str = "/") -> None:
        self._environ = environ
        self._root = Root(root)
        self._cards = read_cards(root)

    @cached_property
    def _linker_folders(self) -> list[Path]:
        return linker_folders(self._environ, self._root.folder)

    def system(self) -> System:
        """Read the system. The caller must still fill in what concerns OpenCL's loader."""
        place = read_place(self._environ, self._root)
        drivers = self._drivers_to_look_for(place)
        libraries: list[SharedLibrary] = []
        for driver in drivers:
            libraries += self._libraries_of(driver, place)

        # A fix names the package of NVIDIA's library only if that library is absent.
        has_nvidias_library = any(NVIDIA.is_library(library.path) for library in libraries)
        wants_nvidias_package = NVIDIA in drivers and not has_nvidias_library
        return System(
            cards=tuple(with_its_name(card, self._root) for card in self._cards),
            kernel=read_kernel(self._root, wants_nvidias_package),
            nodes=self._nodes(drivers),
            libraries=tuple(libraries),
            variables=self._environ,
            place=place,
            has_windows_libraries=self._has_windows_libraries(),
        )

    def library(self, name: str) -> SharedLibrary | None:
        """Describe the library that an .icd file means by ``name``, or return None if absent."""
        file = file_of(name, self._linker_folders, self._root.folder)
        if file is None:
            return None
        return self._describe_library(file)

    def _drivers_to_look_for(self, place: Place) -> list[KnownDriver]:
        """Return each OpenCL driver that might list one of the cards, once."""
        if place.is_android:
            return list(ON_ANDROID)
        drivers: list[KnownDriver] = []
        for card in self._cards:
            drivers += drivers_for_card(card)
        return list(dict.fromkeys(drivers))

    def _has_windows_libraries(self) -> bool:
        """Return True if the library exists through which a driver reaches Windows from WSL 2."""
        # In a container, NVIDIA's toolkit puts that library among the container's own.
        folders = [self._root.file("/usr/lib/wsl/lib"), *self._linker_folders]
        return file_of("libdxcore.so", folders) is not None

    def _nodes(self, drivers: Iterable[KnownDriver]) -> dict[str, DeviceNode]:
        """Describe the nodes that the cards and ``drivers`` need and that exist, by path."""
        paths = [UVM_NODE]
        paths += [card.node for card in self._cards if card.node]
        for driver in drivers:
            paths += driver.shared_nodes
            paths += self._root.glob(driver.own_nodes)

        nodes = {}
        for path in dict.fromkeys(paths):
            node = _describe_node(path, self._root.file(path))
            if node:
                nodes[path] = node
        return nodes

    def _libraries_of(self, driver: KnownDriver, place: Place) -> Iterator[SharedLibrary]:
        """Yield each copy of a driver's library once, under the best of its names."""
        seen = set()
        for folder in self._folders_to_search(driver, place):
            # A search takes only the names that start as the maker's name does.
            paths = self._root.glob(driver.library.lstrip("*"), inside=folder)
            files = [self._root.file(path) for path in paths]
            files.sort(key=lambda file: _rank_of_name(file.name, driver))

            for file in files:
                real_file = os.path.realpath(file)
                if real_file not in seen and os.path.isfile(real_file):  # noqa: PTH113
                    seen.add(real_file)
                    yield self._describe_library(file)

    def _folders_to_search(self, driver: KnownDriver, place: Place) -> list[str]:
        """Return the folders that may hold a driver's library, with the linker's own first."""
        folders: list[str] = []
        # Android's driver has the same name as any loader, so only its folder tells what it is.
        if not place.is_android:
            folders += map(self._root.path_of, self._linker_folders)

        prefixes = ["/"]
        if place.sandbox is Sandbox.SNAP and place.package_folder:
            prefixes.append(place.package_folder)
        for prefix in prefixes:
            for wildcard in driver.folders:
                # Reversing puts the newest first, among folders such as /opt/rocm-6.1.2.
                folders += reversed(self._root.glob(wildcard, inside=prefix))
        return list(dict.fromkeys(folders))

    def _describe_library(self, file: Path) -> SharedLibrary:
        copies = shadowing_copies(file, self._environ, self._root.folder)
        architecture = foreign_architecture(file)
        return SharedLibrary(
            path=self._root.path_of(file),
            architecture=str(architecture) if architecture else None,
            version=_version_of(file),
            is_readable=os.access(file, os.R_OK),
            is_on_linker_path=file.parent in self._linker_folders,
            open_to_others=self._first_path_open_to_others(file),
            shadowing=tuple(map(self._root.path_of, copies)),
        )

    def _first_path_open_to_others(self, library: Path) -> str | None:
        """Return a file or a folder on the way to ``library`` that another user could change.

        Returns None if only root and this user can decide what the library's path leads to.
        clpolicy loads a driver that nobody has registered only in that case.
        """
        top = Path(self._root.folder)
        # In a user namespace, root's files may not show the owner 0. The owner of / tells which.
        trusted_users = {0, os.geteuid(), top.stat().st_uid}

        for file in _paths_through_links(library):
            for part in (file, *file.parents):
                if top not in part.parents:  # Only what lies below the root is tested.
                    continue
                # A sticky folder keeps others from replacing what is in it, as /nix/store does.
                # That is not enough for the library's own folder: others could still add a file
                # there, and a library may load files that lie beside it.
                sticky_is_enough = part not in (file, file.parent)
                if _can_others_write(part, trusted_users, sticky_is_enough):
                    return self._root.path_of(part)
        return None


# Libraries.


def _rank_of_name(name: str, driver: KnownDriver) -> tuple[bool, bool, int]:
    """Return a sort key that is least for the name under which a library is best registered.

    The maker's own name goes before that of a renamed file. Then comes a link such as ``.so.1``,
    because it outlasts an update, and unlike a bare ``.so`` is always installed.
    """
    is_renamed = not driver.is_real_name(name)
    is_stable_link = bool(re.search(r"\.so\.[0-9]$", name))
    return is_renamed, not is_stable_link, len(name)


def _version_of(library: Path) -> str | None:
    """Return the release of a driver, or None if its library does not tell."""
    real_path = os.path.realpath(library)
    if NVIDIA.is_library(library.name):
        # The version ends the file's name, as in libnvidia-opencl.so.580.95.05.
        match = re.search(r"\.so\.([0-9]+\.[0-9.]+)$", real_path)
    elif ROCM.is_library(library.name):
        # The version is in a folder's name, as in /opt/rocm-6.1.2/lib.
        match = re.search(r"/(?:rocm|core)-([0-9]+\.[0-9.]+)/", real_path)
    elif INTEL.is_library(library.name):
        return _version_inside_intels(library)
    else:
        return None
    return match[1] if match else None


def _version_inside_intels(library: Path) -> str | None:
    """Find the release of Intel's driver, which only a C string such as "24.39.31294" tells."""
    # A search is fast if its pattern starts with a plain character. So this pattern starts at the
    # first dot, and looks back from there for the two digits of the year.
    content = content_of(library)
    match = re.search(rb"\.(?<=\0[12][0-9]\.)[0-5][0-9]\.[0-9]{5,6}(?=[.\0])", content)
    if match is None:
        return None
    start_of_the_year = match.start() - 2
    return content[start_of_the_year : match.end()].decode()


def _paths_through_links(file: Path) -> Iterator[Path]:
    """Yield ``file``, and then each path that it becomes as its links are followed one by one."""
    for _ in range(_MAX_LINKS + 1):
        yield file
        try:
            link = _outermost_link(file)
            if link is None:
                return
            file = link.parent / link.readlink() / file.relative_to(link)
        except OSError:
            return


def _outermost_link(file: Path) -> Path | None:
    """Return the first part of a path, from the top down, that is a symbolic link, if any is."""
    for part in (*reversed(file.parents), file):
        if part.is_symlink():
            return part
    return None


def _can_others_write(path: Path, trusted_users: Container[int], sticky_is_enough: bool) -> bool:
    """Return True if a user who is not trusted could change this one file, folder or link.

    This is stricter than the rule in `folders.py`, which is for folders that we make ourselves in
    the user's home. A library was installed by someone else, and may load the files beside it. So
    here a sticky folder does not always count as safe, and no group is trusted. A refusal costs
    little, since the user can still register the driver, and `doctor` says how.
    """
    try:
        status = path.lstat()
    except OSError:  # What cannot be inspected cannot be trusted.
        return True
    if status.st_uid not in trusted_users:
        return True
    # A link's own mode means nothing. The caller tests the link's folder and its target.
    if stat.S_ISLNK(status.st_mode):
        return False
    if sticky_is_enough and status.st_mode & stat.S_ISVTX:
        return False
    return bool(status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


# Nodes.


def _describe_node(path: str, file: Path) -> DeviceNode | None:
    """Describe the node ``path``, which really lies at ``file``. Returns None if it is absent."""
    import grp
    import pwd

    try:
        status = file.stat()
    except PermissionError:  # The node's folder is closed to this user.
        return DeviceNode(path, Access.FORBIDDEN, mode=0)
    except OSError:
        return None

    group_name = None
    will_be_member = False
    with suppress(KeyError):  # In a container, the group or the user may have no name.
        group = grp.getgrgid(status.st_gid)
        group_name = group.gr_name
        will_be_member = pwd.getpwuid(os.geteuid()).pw_name in group.gr_mem

    return DeviceNode(
        path,
        access=_access_to(file),
        mode=stat.S_IMODE(status.st_mode),
        gid=status.st_gid,
        group=group_name,
        is_member=status.st_gid in (os.getegid(), *os.getgroups()),
        will_be_member=will_be_member,
    )


def _access_to(file: Path) -> Access:
    """Find out whether this process may open a node, and if not, what refuses it."""
    # Opening a node wakes a card that is asleep. So ask first, and open only a node that will be
    # refused, in order to learn the error's number.
    try:
        if not os.access(file, os.R_OK | os.W_OK):
            os.close(os.open(file, os.O_RDWR | os.O_NONBLOCK))
    except PermissionError as error:
        # A device cgroup refuses with EPERM. A file's mode and a security module give EACCES.
        if error.errno == errno.EPERM:
            return Access.WITHHELD
        return Access.FORBIDDEN
    except OSError:  # Any other error is no matter of permission.
        pass
    return Access.OPEN
