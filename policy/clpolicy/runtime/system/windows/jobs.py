"""Make a process, and all that it starts, end when this process ends.

Windows does that with a *job object*, which is a group of processes that the kernel keeps. Whatever
a member starts becomes a member too. Our job objects kill their members when their handle is
closed, which the system does however this process ends. They have nothing to do with the users'
jobs that ``clpolicy status`` shows.

A job object holds each child process in which drivers are tried, and the command of
``clpolicy run``.
"""

from __future__ import annotations

import ctypes
import sys
import weakref
from contextlib import suppress
from ctypes import c_size_t, c_uint32, c_uint64

assert sys.platform == "win32"

from .api import call, dll, handle_from

# This number tells SetInformationJobObject that it is given the structure `_Limits`.
_EXTENDED_LIMIT_INFORMATION = 9

# The flags in that structure, whose full names start with JOB_OBJECT_LIMIT_.
_KILL_ON_JOB_CLOSE = 0x2000
_BREAKAWAY_OK = 0x800

# The rights that OpenProcess is asked for.
_PROCESS_TERMINATE = 0x0001
_PROCESS_SET_QUOTA = 0x0100
_PROCESS_SUSPEND_RESUME = 0x0800

_STATUS_WHEN_KILLED = 1


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION. Only ``flags`` is used, and the rest keeps its size."""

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
    """A group that holds the process ``pid``, and all that ``pid`` starts from now on.

    The members are killed when this object is garbage collected, or when our own process ends,
    unless `let_go` was called first. Raises OSError if the group cannot be made.
    """

    def __init__(self, pid: int) -> None:
        self._handle = handle_from("kernel32", "CreateJobObjectW", None, None)
        finalizer = weakref.finalize(self, call, "kernel32", "CloseHandle", self._handle)
        finalizer.atexit = False  # At exit, closing the handle is left to the system.
        self._set_flags(_KILL_ON_JOB_CLOSE)

        rights = _PROCESS_SET_QUOTA | _PROCESS_TERMINATE  # Joining a job object needs both.
        process = handle_from("kernel32", "OpenProcess", rights, False, pid)
        try:
            call("kernel32", "AssignProcessToJobObject", self._handle, process)
        finally:
            call("kernel32", "CloseHandle", process)

    def kill(self) -> None:
        """Kill every member now. Never raises."""
        with suppress(OSError):
            call("kernel32", "TerminateJobObject", self._handle, _STATUS_WHEN_KILLED)

    def let_go(self) -> None:
        """Let the members outlive this object and our own process."""
        self._set_flags(0)

    def _set_flags(self, flags: int) -> None:
        # Without `_BREAKAWAY_OK`, a member could not start a process that asks to leave the group.
        limits = _Limits(flags=flags | _BREAKAWAY_OK)
        call(
            "kernel32",
            "SetInformationJobObject",
            self._handle,
            _EXTENDED_LIMIT_INFORMATION,
            ctypes.byref(limits),
            ctypes.sizeof(limits),
        )


def resume(pid: int) -> None:
    """Let a process run that was started suspended. Raises OSError if that fails.

    The command of ``clpolicy run`` is suspended so that it starts nothing outside its job object.
    """
    process = handle_from("kernel32", "OpenProcess", _PROCESS_SUSPEND_RESUME, False, pid)
    try:
        # kernel32 can resume only a thread, and `subprocess` has closed the thread's handle. So we
        # call ntdll, whose functions return a status that is 0 for success.
        status = dll("ntdll").NtResumeProcess(process)
        if status:
            raise ctypes.WinError(dll("ntdll").RtlNtStatusToDosError(status))
    finally:
        call("kernel32", "CloseHandle", process)
