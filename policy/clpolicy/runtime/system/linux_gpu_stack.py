"""Reading from Linux all that stands between its GPUs and OpenCL. Any file may be absent or odd.

This module reads the cards' files in /dev and the drivers' libraries, and gathers the rest.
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

from ...diagnosis.places import Place, Sandbox
from ...diagnosis.runtimes import (
    INTEL,
    NVIDIA,
    ON_ANDROID,
    ROCM,
    UVM_NODE,
    KnownDriver,
    runtimes_for,
)
from ...diagnosis.system import Access, DeviceNode, SharedLibrary, System
from .libraries import file_of, foreign_architecture, linker_folders, shadowing_copies
from .linux_cards import read_cards, with_its_name
from .linux_kernel import read_kernel
from .place import read_place
from .root import Root, content_of

_MOST_LINKS = 41  # Linux follows 40 in one path.


class GpuStack:
    """Reads the files below a root folder. Paths in its results are as seen from that root."""

    def __init__(self, environ: Mapping[str, str], root: str = "/") -> None:
        self._environ, self._root = environ, Root(root)
        self._top = Path(root)
        self._cards = read_cards(root)

    @cached_property
    def _linker_folders(self) -> list[Path]:
        return linker_folders(self._environ, self._root.folder)

    def system(self) -> System:
        """Return all but what the loader is told."""
        place = read_place(self._environ, self._root)
        runtimes = list(dict.fromkeys(r for card in self._cards for r in runtimes_for(card)))
        if place.is_android:
            runtimes = list(ON_ANDROID)
        libraries = [file for runtime in runtimes for file in self._libraries(runtime, place)]
        lacks_nvidias = NVIDIA in runtimes and not any(NVIDIA.is_library(f.path) for f in libraries)
        return System(
            cards=tuple(with_its_name(card, self._root) for card in self._cards),
            kernel=read_kernel(self._root, wants_nvidias_package=lacks_nvidias),
            nodes={node.path: node for node in self._nodes(runtimes)},
            libraries=tuple(libraries),
            variables=self._environ,
            place=place,
            has_windows_libraries=self._has_windows_libraries(),
        )

    def library(self, name: str) -> SharedLibrary | None:
        """Return the file that an .icd file means by this name."""
        file = file_of(name, self._linker_folders, self._root.folder)
        return self._described(file) if file else None

    def _has_windows_libraries(self) -> bool:
        """NVIDIA's toolkit puts them among a container's own libraries."""
        folders = [self._root.file("/usr/lib/wsl/lib"), *self._linker_folders]
        return file_of("libdxcore.so", folders) is not None

    def _nodes(self, runtimes: Iterable[KnownDriver]) -> Iterator[DeviceNode]:
        paths = [UVM_NODE, *(card.node for card in self._cards if card.node)]
        for runtime in runtimes:
            paths += [*runtime.shared_nodes, *self._root.glob(runtime.own_nodes)]
        for path in dict.fromkeys(paths):
            file = self._root.file(path)
            try:
                status = file.stat()
            except PermissionError:  # Its folder is closed.
                yield DeviceNode(path, Access.FORBIDDEN, 0)
            except OSError:
                continue
            else:
                yield _node(path, _access(file), status)

    def _libraries(self, runtime: KnownDriver, place: Place) -> Iterator[SharedLibrary]:
        # Android's library has the name of any loader, so only its folder tells it.
        folders = [] if place.is_android else list(map(self._root.path_of, self._linker_folders))
        tops = ["/"]
        if place.sandbox is Sandbox.SNAP and place.package_folder:
            tops.append(place.package_folder)
        for top in tops:
            for wildcard in runtime.folders:
                folders += reversed(self._root.glob(wildcard, inside=top))  # the newest first

        seen = set()
        for folder in dict.fromkeys(folders):
            paths = self._root.glob(runtime.library.lstrip("*"), inside=folder)
            files = sorted(map(self._root.file, paths), key=_transience)
            files.sort(key=lambda file: not runtime.is_real_name(file.name))
            for file in files:
                if (real := os.path.realpath(file)) not in seen and os.path.isfile(real):  # noqa: PTH113
                    seen.add(real)
                    yield self._described(file)

    def _described(self, file: Path) -> SharedLibrary:
        copies = shadowing_copies(file, self._environ, self._root.folder)
        return SharedLibrary(
            self._root.path_of(file),
            str(foreign_architecture(file) or "") or None,
            _version(file),
            is_readable=os.access(file, os.R_OK),
            is_on_linker_path=file.parent in self._linker_folders,
            open_to_others=self._open_to_others(file),
            shadowing=tuple(map(self._root.path_of, copies)),
        )

    def _open_to_others(self, file: Path) -> str | None:
        """Return the first place on the way to a library that another user could change."""
        # In a user namespace, root's files may have another number. `/` is one of them.
        trusted = {0, os.geteuid(), self._top.stat().st_uid}
        for path in _links_to(file):
            for place in (path, *path.parents):
                # A sticky folder protects what is in it, as in /nix/store. That is not enough for
                # the library's own folder, since a library may load others that lie beside it.
                may_be_sticky = place not in (path, path.parent)
                if self._top in place.parents and _can_others_write(place, trusted, may_be_sticky):
                    return self._root.path_of(place)
        return None


def _version(library: Path) -> str | None:
    """Return the release of a driver, where its file tells."""
    real, found = os.path.realpath(library), None
    if NVIDIA.is_library(library.name):
        found = re.search(r"\.so\.([0-9]+\.[0-9.]+)$", real)
    elif ROCM.is_library(library.name):
        found = re.search(r"/(?:rocm|core)-([0-9]+\.[0-9.]+)/", real)
    elif INTEL.is_library(library.name):  # Only the library itself knows its release.
        # The pattern starts with a plain character, which makes the search fast.
        content = content_of(library)
        at = re.search(rb"\.(?<=\0[12][0-9]\.)[0-5][0-9]\.[0-9]{5,6}(?=[.\0])", content)
        return content[at.start() - 2 : at.end()].decode() if at else None
    return found[1] if found else None


def _transience(library: Path) -> tuple[bool, int]:
    """A link such as `.so.1` outlasts an update, and unlike a bare `.so` is always installed."""
    return not re.search(r"\.so\.[0-9]$", library.name), len(library.name)


def _links_to(file: Path) -> Iterator[Path]:
    """Yield a path, and then each path that it becomes as its links are followed one by one."""
    for _ in range(_MOST_LINKS):
        yield file
        from_the_top = (*reversed(file.parents), file)
        try:
            link = next(place for place in from_the_top if place.is_symlink())
            file = link.parent / link.readlink() / file.relative_to(link)
        except (StopIteration, OSError):
            return


def _can_others_write(place: Path, trusted: Container[int], may_be_sticky: bool) -> bool:
    try:
        status = place.lstat()
    except OSError:  # Nothing can be vouched for.
        return True
    if status.st_uid not in trusted:
        return True
    if stat.S_ISLNK(status.st_mode) or (may_be_sticky and status.st_mode & stat.S_ISVTX):
        return False
    return bool(status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def _access(file: Path) -> Access:
    """Ask first, and open only what will be refused: opening wakes a card that is asleep."""
    try:
        if not os.access(file, os.R_OK | os.W_OK):
            os.close(os.open(file, os.O_RDWR | os.O_NONBLOCK))
    except PermissionError as error:
        return Access.WITHHELD if error.errno == errno.EPERM else Access.FORBIDDEN
    except OSError:
        pass
    return Access.OPEN


def _node(path: str, access: Access, status: os.stat_result) -> DeviceNode:
    import grp
    import pwd

    gid = status.st_gid
    is_member = gid in (os.getegid(), *os.getgroups())
    node = DeviceNode(path, access, stat.S_IMODE(status.st_mode), gid, is_member=is_member)
    with suppress(KeyError):  # in a container, either may have no name
        group = grp.getgrgid(gid)
        node = node._replace(group=group.gr_name)
        return node._replace(will_be_member=pwd.getpwuid(os.geteuid()).pw_name in group.gr_mem)
    return node
