"""Tell whether an administrator has put a file or a folder in its place.

A *site's file* applies to every user of a computer, and on Windows it lies in ProgramData. Any user
may create files there, and could so steer the programs of all the others. Therefore the site's file
and its folder are read only if an administrator owns them.
"""

from __future__ import annotations

import ctypes
import sys
from contextlib import ExitStack
from ctypes import byref, c_void_p, c_wchar_p
from pathlib import Path

assert sys.platform == "win32"

from .api import call, dll, handle_from

# Windows names each account and group by a *security identifier*. These three are the same on every
# computer.
_ADMINISTRATORS = (
    "S-1-5-32-544",  # the group Administrators
    "S-1-5-18",  # SYSTEM
    "S-1-5-80-956008885-3418522649-1831038044-1853292631-2271478464",  # TrustedInstaller
)

# The arguments of CreateFile.
_READ_CONTROL = 0x20000  # This is the right to read who owns a file.
_SHARE_ALL = 7
_OPEN_EXISTING = 3
_OPENS_FOLDERS_TOO = 0x02000000  # FILE_FLAG_BACKUP_SEMANTICS
_OPENS_THE_LINK_ITSELF = 0x00200000  # FILE_FLAG_OPEN_REPARSE_POINT
_FOLLOWS_A_LINK = 0

# The arguments of GetSecurityInfo.
_SE_FILE_OBJECT = 1
_OWNER_SECURITY_INFORMATION = 1


def why_not_an_administrators(path: str) -> str | None:
    """Return None if an administrator has put ``path`` there, or else the reason to distrust it.

    The reason is worded to follow the path in a sentence, as in "PATH is a hard link".
    """
    try:
        # Anyone can make a junction, which is a link, to an administrator's folder. So the owner of
        # a link counts as well as the owner of its target.
        for flags in (_OPENS_THE_LINK_ITSELF, _FOLLOWS_A_LINK):
            if _owner(path, flags) not in _ADMINISTRATORS:
                return "is not owned by Administrators, SYSTEM or TrustedInstaller"

        # A hard link has the owner of its file, whoever has made the link.
        if Path(path).is_file() and Path(path).stat().st_nlink > 1:
            return "is a hard link, whose maker cannot be told"
    except OSError as error:
        return f"has an owner that cannot be read ({error.strerror})"
    return None


def _owner(path: str, flags: int) -> str | None:
    """Return the security identifier of the owner, or None if the file has no owner.

    ``flags`` say whether to follow a link. Raises OSError if the owner cannot be read.
    """
    with ExitStack() as stack:
        file = handle_from(
            "kernel32",
            "CreateFileW",
            path,
            _READ_CONTROL,
            _SHARE_ALL,
            None,
            _OPEN_EXISTING,
            flags | _OPENS_FOLDERS_TOO,
            None,
        )
        stack.callback(call, "kernel32", "CloseHandle", file)

        # Windows allocates the descriptor, and `owner` points into it. So the descriptor is freed
        # only at the end of the block.
        owner = c_void_p()
        descriptor = c_void_p()
        error_code = dll("advapi32").GetSecurityInfo(
            file,
            _SE_FILE_OBJECT,
            _OWNER_SECURITY_INFORMATION,
            byref(owner),
            None,  # The group and the two lists of rights are not wanted.
            None,
            None,
            byref(descriptor),
        )
        if error_code:
            raise ctypes.WinError(error_code)
        stack.callback(dll("kernel32").LocalFree, descriptor)
        if not owner:
            return None

        identifier = c_wchar_p()
        call("advapi32", "ConvertSidToStringSidW", owner, byref(identifier))
        stack.callback(dll("kernel32").LocalFree, identifier)
        return identifier.value
