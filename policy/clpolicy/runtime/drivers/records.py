"""What is known of the drivers at each stage of a start. Every start imports this module.

1. `Installation` is what is installed. Vetting decides on it.
2. `WorkingDrivers` is that decision: how OpenCL is to be started.
3. `Runtime` adds the devices that those drivers list. All code that uses a device gets it.
4. `ObservedMachine` is the part of that on which the choice of a device may depend.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..environment import Environment, OuterChoice
from ..observing.verdicts import drivers_setting
from ..opencl.devices import Device, Platform, devices_in
from ..opencl.faults import Fault
from ..opencl.loader import (
    LOADER_DEFAULT,
    NAMING_VARIABLES,
    Driver,
    LoaderSettings,
    conventions,
    embedded_drivers,
    installed_drivers,
    installed_layers,
    loader_library,
    loading_only,
)
from ..store import stamp
from ..system.gpus import amd_addresses
from ..system.host import last_level_cache, system_and_architecture

if TYPE_CHECKING:
    from .problems import Problem

FREE_MEMORY_QUERY = "GLOBAL_FREE_MEMORY_AMD"

# These only hide devices, so a verdict on a device holds inside `run` and outside it.
_HIDING_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "CLPOLICY_DRIVERS",
    "OCL_ICD_PLATFORM_SORT",
)


class Host(NamedTuple):
    """What the system adds to the drivers' answers, to make facts of them."""

    os: str | None = None
    architecture: str = ""
    last_level_cache: int | None = None
    amd_addresses: Sequence[str] = ()  # of the cards that the kernel offers to ROCm, in its order
    amd_filters: Sequence[str] = ()  # the values of the variables that hide some of those


class Installation(NamedTuple):
    """The drivers and layers that a loader would find, and all that their verdicts rest on."""

    installed: Sequence[Driver]
    embedded: Sequence[Driver]  # These come with an extra, and no loader finds them by itself.
    layers: Sequence[str]
    layer_stamps: Sequence[object]
    loader: str
    is_steerable: bool  # See `Conventions`.
    is_named_by_the_user: bool  # A variable names the drivers, so clpolicy adds none.
    may_make_contexts: bool
    setting: str  # See `verdicts.py`.
    host: Host

    @property
    def expected(self) -> tuple[Driver, ...]:
        return (*self.installed, *self.embedded)

    def loading_all(self, unexpected: Sequence[Driver] = ()) -> LoaderSettings:
        """Return the settings that leave no driver out, and add the embedded ones."""
        if self.embedded and self.is_steerable:
            return loading_only([*self.installed, *unexpected, *self.embedded])
        return LoaderSettings(added=tuple(driver.library for driver in self.embedded))


class WorkingDrivers(NamedTuple):
    """How OpenCL is to be started, and what was found wrong on the way."""

    settings: LoaderSettings = LOADER_DEFAULT
    drivers: tuple[Driver, ...] = ()  # those that are known to load; none without isolation
    problems: tuple["Problem", ...] = ()
    marker_key: str = "unvetted"  # of the crash marker for loading and listing
    why_not_isolated: str | None = None
    added: tuple[Driver, ...] = ()  # those of the drivers that are not registered
    not_added: tuple["Problem", ...] = ()  # of unregistered ones that were tried too
    printed: str = ""  # by the drivers, as they listed their devices


class Runtime(NamedTuple):
    """What the runtime works with: the variables, the drivers, and the devices that they list."""

    environment: Environment
    working: WorkingDrivers
    listing: Sequence[Platform]
    is_listed_here: bool = False  # If a child has listed the devices, their handles are of no use.
    faults: Sequence[Fault] = ()  # of listing in this process
    visible: Sequence[str] | None = None  # the keys of the devices of an application's own context

    def device(self, key: str) -> Device:
        return next(device for device in devices_in(self.listing) if device.key == key)

    def with_handles(self, named: Device) -> Device:
        """Return a device of an `ObservedMachine` with all that the observation has left out."""
        listed = self.device(named.key)
        return named._replace(
            answers=listed.answers, platform_handle=listed.platform_handle, handle=listed.handle
        )


class ObservedMachine(NamedTuple):
    """The machine as a choice may see it. It holds nothing that differs from start to start."""

    host: Host
    working: WorkingDrivers
    listing: Sequence[Platform]
    faults: Sequence[Fault]
    visible: Sequence[str] | None
    outer: OuterChoice | None
    cache_folder: str
    trial_setting: str  # the drivers' setting in the keys of verdicts on single devices
    why_no_health_check: str | None


def observe_installation(environment: Environment) -> Installation:
    environ = environment.real
    installed = installed_drivers(environ)
    layers = installed_layers(environ)
    return Installation(
        installed=installed,
        embedded=embedded_drivers(installed, environ),
        layers=layers,
        layer_stamps=list(map(stamp, layers)),
        loader=loader_library(),
        is_steerable=conventions().is_steerable,
        is_named_by_the_user=any(map(environ.get, NAMING_VARIABLES)),
        may_make_contexts=environment.may_make_contexts,
        setting=drivers_setting(environ),
        host=observe_host(environment),
    )


def observe_host(environment: Environment) -> Host:
    environ = environment.of_the_drivers
    filters = [environ.get(name, "") for name in ("ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")]
    return Host(*system_and_architecture(), last_level_cache(), amd_addresses(), filters)


def observe_machine(runtime: Runtime) -> ObservedMachine:
    environment = runtime.environment
    outer = environment.outer
    return ObservedMachine(
        host=observe_host(environment),
        working=runtime.working,
        listing=_without_what_changes(runtime.listing),
        faults=runtime.faults,
        visible=runtime.visible,
        outer=outer and outer._replace(pyopencl_ctx=None, lease_holders=(), before={}),
        cache_folder=str(environment.store.folder),
        trial_setting=trial_setting(environment),
        why_no_health_check=environment.why_no_health_check,
    )


def trial_setting(environment: Environment) -> str:
    """Return the drivers' setting, less the variables that only hide devices."""
    variables = dict(environment.of_the_drivers)
    for name in _HIDING_VARIABLES:
        variables.pop(name, None)
    # Hiding the first of two identical devices renames the second, so there this variable stays.
    if environment.outer and not any(device.twin for device in environment.outer.devices):
        variables.pop("CLPOLICY_VISIBLE", None)
    return drivers_setting(variables)


def _without_what_changes(listing: Sequence[Platform]) -> list[Platform]:
    """Drop the devices' handles and free memory, and number the platforms in place of theirs."""
    handles = [platform.handle for platform in listing]
    platforms = []
    for platform in listing:
        number = handles.index(platform.handle)
        devices = []
        for device in platform.devices:
            answers = dict(device.answers)
            answers.pop(FREE_MEMORY_QUERY, None)
            devices.append(device._replace(answers=answers, platform_handle=number, handle=0))
        platforms.append(platform._replace(handle=number, devices=tuple(devices)))
    return platforms
