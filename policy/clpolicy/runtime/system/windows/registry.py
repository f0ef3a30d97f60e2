"""List the display adapters, and the OpenCL drivers that Windows's registry names.

A *display adapter* is a graphics card as Device Manager shows it, whether or not it has an OpenCL
driver. The search for GPUs that OpenCL does not list starts from these.

A *loader* is the library through which programs reach OpenCL's drivers. On Windows it finds them in
the registry. `registered_drivers` looks in the same places, so that each driver can be tried alone.

Devices are read through SetupAPI, the system's interface to what Device Manager knows. In this
module a *device* is one of those, and not an OpenCL device.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import suppress
from ctypes import byref, c_uint32
from ctypes.wintypes import HANDLE
from functools import cache
from itertools import count
from typing import NamedTuple

assert sys.platform == "win32"

import winreg

from .api import call, dll, handle_from

# Two keys below HKEY_LOCAL_MACHINE. The first lists drivers for the whole computer. Each device
# that has a driver has its own key below the second.
_VENDORS_KEY = r"SOFTWARE\Khronos\OpenCL\Vendors"
_CLASSES_KEY = r"SYSTEM\CurrentControlSet\Control\Class"

# A GPU's OpenCL driver is named in the key of its adapter, or in that of a software component which
# belongs to the adapter. These are the GUIDs of the two classes of devices.
_DISPLAY_CLASS = "4d36e968-e325-11ce-bfc1-08002be10318"
_SOFTWARE_COMPONENT_CLASS = "5c4c3332-344d-483c-8739-259e934c9cc8"
# The value in such a key that names the DLL. A 32-bit process needs another DLL than a 64-bit one.
_DRIVER_VALUE = "OpenCLDriverName" if sys.maxsize > 2**32 else "OpenCLDriverNameWow"

# The flags of SetupDiGetClassDevs.
_DIGCF_PRESENT = 0x2
_DIGCF_ALLCLASSES = 0x4

# The properties of a device. Their names in SetupAPI's header start with SPDRP_.
_DESCRIPTION = 0x0
_HARDWARE_IDS = 0x1
_COMPATIBLE_IDS = 0x2
_SERVICE = 0x4
_DRIVER_KEY = 0x9
_BUS_NUMBER = 0x15
_ADDRESS = 0x1C
_LARGEST_PROPERTY = 4096  # In bytes.

_DN_HAS_PROBLEM = 0x400  # A flag in a device's status.
_DISPLAY_CLASS_CODE = "CC_03"  # This stands in the ids of a device of PCI's class 03, for displays.


class Adapter(NamedTuple):
    """A display adapter on the PCI bus. What Windows does not tell is None."""

    hardware_id: str  # This holds the PCI ids, as in PCI\VEN_10DE&DEV_2504&...
    name: str | None
    pci: str | None  # Its address, as in 0000:01:00.0.
    service: str | None  # The name of its kernel driver.
    problem: int | None  # Device Manager's error code, or None if the adapter has no problem.


@cache
def display_adapters() -> list[Adapter]:
    """Return the display adapters that are plugged in. The list is read once for each process."""
    adapters = []
    # Go by PCI's class code, which an adapter has even if no driver is installed for it.
    for device in _present_devices(class_guid=None):
        all_ids = device.raw(_HARDWARE_IDS) + device.raw(_COMPATIBLE_IDS)
        if _DISPLAY_CLASS_CODE not in all_ids.decode("utf-16-le", "replace"):
            continue

        adapter = Adapter(
            hardware_id=(device.text(_HARDWARE_IDS) or "").upper(),
            name=device.text(_DESCRIPTION),
            pci=device.pci(),
            service=device.text(_SERVICE),
            problem=device.problem(),
        )
        adapters.append(adapter)
    return adapters


@cache
def registered_drivers() -> list[tuple[str, str]]:
    """Return each OpenCL driver as a pair of the registry key that names it, and its DLL.

    A DLL that several keys name is returned once. The key of an adapter that has been taken out of
    the computer does not count. The list is read once for each process.
    """
    by_library: dict[str, tuple[str, str]] = {}

    def add(key: str, library: str) -> None:
        by_library.setdefault(library.lower(), (rf"HKLM\{key}", library))

    for class_guid in (_DISPLAY_CLASS, _SOFTWARE_COMPONENT_CLASS):
        for device in _present_devices(class_guid):
            key = rf"{_CLASSES_KEY}\{device.text(_DRIVER_KEY)}"
            library = _driver_named_in(key)
            if library:
                add(key, library)

    # In this key, each value has a DLL as its name. Its data is 0 unless the driver is disabled.
    for library, is_disabled in _values_of(_VENDORS_KEY).items():
        if is_disabled == 0:
            add(_VENDORS_KEY, library)
    return list(by_library.values())


def _driver_named_in(key: str) -> str | None:
    """Return the OpenCL driver that a device's key names, or None if it names none."""
    value = _values_of(key).get(_DRIVER_VALUE)
    if isinstance(value, list) and value:  # Of a value with several texts, only the first counts.
        value = value[0]
    return value if isinstance(value, str) else None


def _values_of(key: str) -> dict[str, object]:
    """Return the values of a key below HKEY_LOCAL_MACHINE, or none if the key cannot be opened."""
    values = {}
    # `EnumValue` raises OSError for the index after the last value, and that ends the loop.
    with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key) as opened:
        for index in count():
            name, value, _type = winreg.EnumValue(opened, index)
            values[name] = value
    return values


class _DeviceData(ctypes.Structure):
    """SP_DEVINFO_DATA, by which SetupAPI names one device of a set."""

    _fields_ = (
        ("size", c_uint32),
        ("class_guid", c_uint32 * 4),
        ("instance", c_uint32),
        ("reserved", ctypes.c_size_t),
    )


class _Device(NamedTuple):
    """One device of a set.

    It must be used inside the loop over `_present_devices`, which destroys the set when it ends.
    """

    device_set: HANDLE
    data: _DeviceData

    def raw(self, property: int) -> bytes:
        """Return the bytes of a property, or no bytes if it is absent or cannot be read."""
        buffer = ctypes.create_string_buffer(_LARGEST_PROPERTY)
        size = c_uint32()
        try:
            call(
                "setupapi",
                "SetupDiGetDeviceRegistryPropertyW",
                self.device_set,
                byref(self.data),
                property,
                None,
                buffer,
                len(buffer),
                byref(size),
            )
        except OSError:
            return b""
        return buffer.raw[: size.value]

    def text(self, property: int) -> str | None:
        """Return a property's text, or the first of its several texts, or None if it has none."""
        texts = self.raw(property).decode("utf-16-le", "replace")
        first, _, _ = texts.partition("\0")
        return first or None

    def pci(self) -> str | None:
        """Return the device's PCI address in Linux's form, or None if Windows does not tell it."""
        raw_bus = self.raw(_BUS_NUMBER)
        raw_address = self.raw(_ADDRESS)
        if not raw_bus or not raw_address:
            return None

        # The bus number has the PCI domain above its lowest byte. The address has the slot in its
        # upper 16 bits, and the function in its lowest three.
        domain, bus = divmod(int.from_bytes(raw_bus, "little"), 256)
        address = int.from_bytes(raw_address, "little")
        slot = address >> 16
        function = address & 0b111
        return f"{domain:04x}:{bus:02x}:{slot:02x}.{function}"

    def problem(self) -> int | None:
        """Return Device Manager's error code for the device, or None if it reports no problem."""
        status = c_uint32()
        code = c_uint32()
        dll("cfgmgr32").CM_Get_DevNode_Status(byref(status), byref(code), self.data.instance, 0)
        if status.value & _DN_HAS_PROBLEM:
            return code.value
        return None


def _present_devices(class_guid: str | None) -> Iterator[_Device]:
    """Yield the devices of a class that are plugged in, or with None all those on the PCI bus.

    Yields nothing if Windows cannot list them.
    """
    from uuid import UUID

    if class_guid:
        guid = UUID(class_guid).bytes_le
        bus = None
        flags = _DIGCF_PRESENT
    else:
        guid = None
        bus = "PCI"
        flags = _DIGCF_PRESENT | _DIGCF_ALLCLASSES

    # SetupDiEnumDeviceInfo fails for the index after the last device, and that ends the loop.
    with suppress(OSError):
        device_set = handle_from("setupapi", "SetupDiGetClassDevsW", guid, bus, None, flags)
        try:
            for index in count():
                data = _DeviceData(size=ctypes.sizeof(_DeviceData))
                call("setupapi", "SetupDiEnumDeviceInfo", device_set, index, byref(data))
                yield _Device(device_set, data)
        finally:
            call("setupapi", "SetupDiDestroyDeviceInfoList", device_set)
