"""Make safe folders for files that other programs must read, such as a loader or a compiler.

For example, `clpolicy run` writes .icd files, which tell OpenCL's loader in the user's *command*
which drivers to load. Such programs run what they find in the folder, so no other user may be able
to change it. Yet other users may have to read it, because a command of root's often goes on as
another user.

`store.py` tries the folders that this module offers, one after another. A *state folder* is the
first choice, since it lasts. A temporary folder is the second.

These folders are made only on POSIX systems. The private helpers still look at `sys.platform`, so
that mypy, when it checks for Windows, passes over the calls that Windows lacks.
"""

from __future__ import annotations

import os
import re
import stat
import sys
from contextlib import suppress
from pathlib import Path

import platformdirs

_ROOTS_OPEN_FOLDER = Path("/var/cache/clpolicy")
_READABLE_BY_ALL = 0o755
_PRIVATE = 0o700
_WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH
_LINK_NAME_LENGTH = 32


def state_folders() -> list[Path]:
    """Return the places for files that a running command needs, the best first. There may be none.

    The folders need not exist yet. They are not temporary folders, because a sandbox has its own
    temporary folders, and because a system tidies those while the command may still run.
    """
    if sys.platform == "win32":
        return []

    folders = []
    with suppress(RuntimeError, KeyError):  # The user has no home.
        folders.append(Path(platformdirs.user_state_dir("clpolicy")))
    # Root's home is usually closed to other users. See `is_closed_to_commands`.
    if os.geteuid() == 0:
        folders.append(_ROOTS_OPEN_FOLDER)
    return [folder for folder in folders if folder.is_absolute() and _fits_in_a_list(folder)]


def temporary_folders() -> list[Path]:
    """Return the places for files that may be gone after the next boot, the user's choice first."""
    names = (os.environ.get("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm")
    folders = []
    for name in dict.fromkeys(names):
        if name and _fits_in_a_list(Path(name)):
            folders.append(Path(name))
    return folders


def make_state_folder(folder: Path) -> Path:
    """Make one of the `state_folders` if it is absent, and return its path with links resolved.

    Raises `OSError` if the folder cannot be made, if another user could change it, or if a command
    might be unable to read it.
    """
    if sys.platform == "win32":
        raise OSError("such a folder needs a POSIX system")

    real = Path(os.path.realpath(folder))
    upwards = (real, *real.parents)
    existing = [path for path in upwards if path.exists()]
    innermost = existing[0]

    # Under `sudo`, the home may still be another user's. Nothing must be made or trusted there.
    if innermost.stat().st_uid != os.geteuid() or any(map(_can_another_user_write, existing)):
        raise PermissionError(f"{folder} is not this user's alone")
    if is_closed_to_commands(innermost):
        raise PermissionError(f"{folder} is closed to other users")

    for path in reversed(upwards):
        if path not in existing:
            path.mkdir(_READABLE_BY_ALL, exist_ok=True)

    # The umask may have closed the new folders. Open only our own, since those above it are shared
    # with other programs. If one of them stays closed, the test below notices that.
    if real not in existing:
        real.chmod(_READABLE_BY_ALL)
    if is_closed_to_commands(real):
        raise PermissionError(f"{folder} is closed to other users")
    return real


def make_own_folder(path: Path, mode: int = _READABLE_BY_ALL) -> Path:
    """Make a folder that only this user can write, or check the existing one, and return it.

    Its name is that of ``path`` with the user's id added, so that users who share a parent such as
    /tmp get one each. Raises `OSError` if it cannot be made, or if what exists there is not safe.
    """
    if sys.platform == "win32":
        raise OSError("such a folder needs a POSIX system")

    folder = path.with_name(f"{path.name}-{os.geteuid()}")
    folder.mkdir(mode, exist_ok=True)

    # Another user may have put a folder or a link under this name first.
    status = folder.lstat()
    is_our_folder = stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
    if not is_our_folder or status.st_mode & _WRITABLE_BY_OTHERS:
        raise PermissionError(f"others can write to {folder}")

    # The umask may have taken bits out of the mode.
    if stat.S_IMODE(status.st_mode) != mode:
        folder.chmod(mode)
    return folder


def is_closed_to_commands(folder: Path) -> bool:
    """Return True if a command that this user starts might be unable to enter ``folder``.

    That concerns only root, whose commands often go on as another user, as in a container.
    """
    if sys.platform == "win32":
        return False
    is_open_to_all = all(path.stat().st_mode & stat.S_IXOTH for path in (folder, *folder.parents))
    return os.geteuid() == 0 and not is_open_to_all


def as_one_word(folder: Path) -> str:
    """Return a word that stands for ``folder`` in a compiler's options, whatever its path holds.

    This is for a folder of headers whose path has spaces or quotes. PoCL knows no quoting, so on a
    POSIX system the word is the path of a link to the folder. Raises `OSError` if no temporary
    folder can hold that link.
    """
    import hashlib

    # The drivers for Windows all understand quotes, and a path there cannot hold any.
    if sys.platform == "win32":
        return f'"{folder.as_posix()}"'

    for parent in temporary_folders():
        is_one_word = re.fullmatch(r"[\w./-]+", str(parent))
        if not is_one_word:
            continue
        with suppress(OSError):
            links = make_own_folder(parent.absolute() / "clpolicy-includes", _PRIVATE)
            link = links / hashlib.sha256(os.fsencode(folder)).hexdigest()[:_LINK_NAME_LENGTH]
            with suppress(FileExistsError):
                link.symlink_to(folder)
                _remove_dead_links(links, keep=link)
            return str(link)
    raise OSError("no temporary folder can hold a link to it")


def _remove_dead_links(folder: Path, keep: Path) -> None:
    """Remove the links in ``folder`` whose target is gone, except for ``keep``.

    A frozen program of one file unpacks itself into a new folder at each start. Without this, each
    start would leave a link behind.
    """
    for link in folder.iterdir():
        with suppress(OSError):
            if link != keep and not link.exists():
                link.unlink()


def _fits_in_a_list(folder: Path) -> bool:
    """Return False for a path that would be split in a list of libraries, or in an .icd file."""
    path = str(folder)
    return ":" not in path and "\n" not in path


def _can_another_user_write(folder: Path) -> bool:
    """Return True if another user could replace what this user keeps below ``folder``.

    `linux_gpu_stack.py` has a stricter rule for a driver's library, which someone else installed.
    This rule is for the way to a folder that we make ourselves, usually in the user's home. So it
    accepts any sticky folder, since our files never lie directly in that. It also accepts write
    access for the user's private group, which a umask of 002 gives to the folders in a home.
    """
    if sys.platform == "win32":
        return True

    status = folder.stat()
    # In a user namespace, root's files may not show the owner 0. The owner of / tells which.
    if status.st_uid not in (0, os.geteuid(), Path("/").stat().st_uid):
        return True
    # In a sticky folder, such as /tmp, others can add entries but cannot replace ours.
    if status.st_mode & stat.S_ISVTX:
        return False
    if status.st_mode & stat.S_IWOTH:
        return True
    return bool(status.st_mode & stat.S_IWGRP) and not _is_this_users_own_group(status.st_gid)


def _is_this_users_own_group(gid: int) -> bool:
    """Return True for a group that has this user's name, and no other member.

    Many systems give each user such a group, and let that group write the user's files.
    """
    if sys.platform == "win32":
        return False
    import grp
    import pwd

    try:
        group = grp.getgrgid(gid)
        user = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # The group or the user has no name.
        return False
    return group.gr_name == user and set(group.gr_mem) <= {user}
