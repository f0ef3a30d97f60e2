"""Asking drivers about their devices. Answers are worded as `clinfo --raw` words them."""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from .capi import Api, DriverError


def _text(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="replace")


def _strict_text(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode()


def _integer(raw: bytes) -> int:
    return int.from_bytes(raw[:8], sys.byteorder)


def _number(raw: bytes) -> str:
    return str(_integer(raw))


def _any_bit(mask: int) -> Callable[[bytes], str]:
    return lambda raw: "1" if _integer(raw) & mask else "0"


def _types(raw: bytes) -> str:
    bits = {"CPU": 2, "GPU": 4, "ACCELERATOR": 8, "CUSTOM": 16}
    return " ".join(name for name, bit in bits.items() if _integer(raw) & bit)


def _cache_type(raw: bytes) -> str:
    return {0: "NONE", 1: "READ_ONLY", 2: "READ_WRITE"}.get(_integer(raw), "")


def _names_with_versions(raw: bytes) -> str:
    pairs = struct.iter_unpack("=I64s", raw)
    return " ".join(f"{_text(name)}:{version:#x}" for version, name in pairs)


def _khr_address(raw: bytes) -> str:
    return "{:04x}:{:02x}:{:02x}.{:x}".format(*struct.unpack("=4I", raw))


def _amd_address(raw: bytes) -> str:
    kind, *address = struct.unpack("=I17x3B", raw)
    return "{:02x}:{:02x}.{:x}".format(*address) if kind == 1 else ""


class _Query(NamedTuple):
    code: int
    word: Callable[[bytes], str]
    since: str | None = None  # with `extension`: some drivers crash on what they do not advertise
    extension: str | None = None


_NVIDIA, _AMD = "cl_nv_device_attribute_query", "cl_amd_device_attribute_query"

# pyopencl itself reads these, and raises if it cannot.
_ESSENTIAL_OF_PLATFORM = {
    "PLATFORM_NAME": _Query(0x0902, _strict_text),
    "PLATFORM_VERSION": _Query(0x0901, _strict_text),
}
_ESSENTIAL_OF_DEVICE = {"NAME": _Query(0x102B, _strict_text), "TYPE": _Query(0x1000, _types)}

_OF_PLATFORM = {"PLATFORM_EXTENSIONS": _Query(0x0904, _text)}
_OF_DEVICE = {
    "VERSION": _Query(0x102F, _text),
    "EXTENSIONS": _Query(0x1030, _text),
    "VENDOR": _Query(0x102C, _text),
    "DRIVER_VERSION": _Query(0x102D, _text),
    "OPENCL_C_VERSION": _Query(0x103D, _text),
    "AVAILABLE": _Query(0x1027, _any_bit(-1)),
    "COMPILER_AVAILABLE": _Query(0x1028, _any_bit(-1)),
    "IMAGE_SUPPORT": _Query(0x1016, _any_bit(-1)),
    "HOST_UNIFIED_MEMORY": _Query(0x1035, _any_bit(-1)),
    "QUEUE_PROPERTIES": _Query(0x102A, _any_bit(1)),
    "MAX_COMPUTE_UNITS": _Query(0x1002, _number),
    "MAX_CLOCK_FREQUENCY": _Query(0x100C, _number),
    "MAX_WORK_GROUP_SIZE": _Query(0x1004, _number),
    "NATIVE_VECTOR_WIDTH_FLOAT": _Query(0x103A, _number),
    "GLOBAL_MEM_SIZE": _Query(0x101F, _number),
    "MAX_MEM_ALLOC_SIZE": _Query(0x1010, _number),
    "LOCAL_MEM_SIZE": _Query(0x1023, _number),
    "GLOBAL_MEM_CACHE_TYPE": _Query(0x101C, _cache_type),
    "GLOBAL_MEM_CACHE_SIZE": _Query(0x101E, _number),
    "GLOBAL_MEM_CACHELINE_SIZE": _Query(0x101D, _number),
    "SVM_CAPABILITIES": _Query(0x1053, _any_bit(-1), "2.0"),
    "IL_VERSION": _Query(0x105B, _text, "2.1", "cl_khr_il_program"),
    "OPENCL_C_ALL_VERSIONS": _Query(0x1066, _names_with_versions, "3.0"),
    "OPENCL_C_FEATURES": _Query(0x106F, _names_with_versions, "3.0"),
    "UUID_KHR": _Query(0x106A, bytes.hex, extension="cl_khr_device_uuid"),
    "PCI_BUS_INFO_KHR": _Query(0x410F, _khr_address, extension="cl_khr_pci_bus_info"),
    "COMPUTE_CAPABILITY_MAJOR_NV": _Query(0x4000, _number, extension=_NVIDIA),
    "COMPUTE_CAPABILITY_MINOR_NV": _Query(0x4001, _number, extension=_NVIDIA),
    "PCI_BUS_ID_NV": _Query(0x4008, _number, extension=_NVIDIA),
    "PCI_SLOT_ID_NV": _Query(0x4009, _number, extension=_NVIDIA),
    "PCI_DOMAIN_ID_NV": _Query(0x400A, _number, extension=_NVIDIA),
    "TOPOLOGY_AMD": _Query(0x4037, _amd_address, extension=_AMD),
    "BOARD_NAME_AMD": _Query(0x4038, _text, extension=_AMD),
}


class Listed(NamedTuple):
    """One entry of the loader's list of platforms."""

    handle: int
    answers: dict[str, str]
    devices: list[tuple[int, dict[str, str]]]


class Progress:
    """Hears what a survey is about to do, and what goes wrong."""

    def __init__(self) -> None:
        self.current = ""
        self.errors: list[str] = []

    def stage(self, stage: str) -> None:
        self.current = stage

    def error(self, error: object) -> None:
        self.errors.append(f"failed while {self.current}: {error}")


def survey(api: Api, platform: int, progress: Progress, more: tuple[int, ...] = ()) -> Listed:
    """A platform's devices, and `more` that it does not list, less those that cannot answer."""
    listed = Listed(platform, {}, [])
    try:
        progress.stage("answering queries")
        listed.answers.update(
            _ask(api, "clGetPlatformInfo", platform, _ESSENTIAL_OF_PLATFORM, _OF_PLATFORM)
        )
        progress.stage("listing devices")
        devices = dict.fromkeys([*api.devices(platform), *more])
    except DriverError as error:
        progress.error(error)
        return listed
    for device in devices:
        progress.stage("answering queries")
        try:
            answers = _ask(api, "clGetDeviceInfo", device, _ESSENTIAL_OF_DEVICE, _OF_DEVICE)
            listed.devices.append((device, answers))
        except DriverError as error:
            progress.error(error)
    return listed


def _ask(
    api: Api, function: str, handle: int, essential: dict[str, _Query], others: dict[str, _Query]
) -> dict[str, str]:
    answers = {}
    for name, query in essential.items():
        try:
            answers[name] = query.word(api.info(function, handle, query.code))
        except UnicodeDecodeError:
            raise DriverError(f"its {name.lower().replace('_', ' ')} is not UTF-8") from None
    for name, query in others.items():
        if _is_advertised(query, answers):
            with suppress(DriverError, struct.error):
                answers[name] = query.word(api.info(function, handle, query.code))
    return answers


def _is_advertised(query: _Query, answers: dict[str, str]) -> bool:
    if query.since and answers.get("VERSION", "").removeprefix("OpenCL ") >= query.since:
        return True
    if query.extension:
        return query.extension in answers.get("EXTENSIONS", "").split()
    return not query.since
