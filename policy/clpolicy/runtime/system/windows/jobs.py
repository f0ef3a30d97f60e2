"""JobObject objects, by which a tree of processes ends with the process that holds the job."""

from __future__ import annotations

import ctypes
import sys
import weakref
from contextlib import suppress
from ctypes import c_size_t, c_uint32, c_uint64

assert sys.platform == "win32"

from .api import call, dll, handle_from

_EXTENDED_LIMIT_INFORMATION, _KILL_ON_JOB_CLOSE = 9, 0x2000
_BREAKAWAY_OK = 0x800  # or a process that asks to leave the job could not be started
_SET_QUOTA_AND_TERMINATE = 0x0101
_SUSPEND_AND_RESUME = 0x0800


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are used."""

    _fields_ = (
        ("times", c_uint64 * 2),
        ("flags", c_uint32),
        ("working_set", c_size_t * 2),
        ("processes", c_uint32),
        ("affinity", c_size_t),
        ("classes", c_uint32 * 2),
        ("transfers", c_uint64 * 6),
        ("memory", c_size_t * 4),
    )


class JobObject:
    """A process, with all that it starts from now on. Raises `OSError` if it cannot be made."""

    def __init__(self, pid: int) -> None:
        self._handle = handle_from("kernel32", "CreateJobObjectW", None, None)
        weakref.finalize(self, call, "kernel32", "CloseHandle", self._handle).atexit = False
        self._set_flags(_KILL_ON_JOB_CLOSE)
        process = handle_from("kernel32", "OpenProcess", _SET_QUOTA_AND_TERMINATE, False, pid)
        try:
            call("kernel32", "AssignProcessToJobObject", self._handle, process)
        finally:
            call("kernel32", "CloseHandle", process)

    def kill(self) -> None:
        with suppress(OSError):
            call("kernel32", "TerminateJobObject", self._handle, 1)

    def let_go(self) -> None:
        """Let its processes outlive this one."""
        self._set_flags(0)

    def _set_flags(self, flags: int) -> None:
        limits = _Limits(flags=flags | _BREAKAWAY_OK)
        arguments = _EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits)
        call("kernel32", "SetInformationJobObject", self._handle, *arguments)


def resume(pid: int) -> None:
    """Let a process run that was started suspended. Raises `OSError`."""
    process = handle_from("kernel32", "OpenProcess", _SUSPEND_AND_RESUME, False, pid)
    try:
        # kernel32 can resume only a thread, and `subprocess` has closed the thread's handle.
        if status := dll("ntdll").NtResumeProcess(process):
            raise ctypes.WinError(dll("ntdll").RtlNtStatusToDosError(status))
    finally:
        call("kernel32", "CloseHandle", process)
