"""The records of what is known about the drivers at each point of a program's start.

1. `Installation` is what is installed. *Vetting* takes it, and tries the drivers in child processes
   to find those that are safe to load.
2. `WorkingDrivers` is vetting's decision: how OpenCL is to be started.
3. `Runtime` adds the devices that those drivers list. All code that uses a device is given it.
4. `ObservedMachine` is the part of the runtime on which the choice of a device may depend.

The first and the last are *observations*: the input of a pure function that decides. A decision is
stored under a hash of its observation, so that a *warm start* can look the decision up. So these
two records must hold all that the decision depends on, and nothing that changes at every start.

A *verdict* is the stored result of trying drivers or a device in a child. It holds only under the
same *drivers' setting*, which is a hash of the host, the loader and the variables that drivers
read.

Every start imports this module, so the records stand apart from the code that decides on them.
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
"""The one query of OpenCL's whose answer changes all the time. An observation leaves it out."""

# `clpolicy run` sets these variables, and they only hide or reorder devices. They are left out of
# the setting for a single device, so that a verdict on the device holds inside `run` and outside.
_HIDING_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "CLPOLICY_DRIVERS",
    "OCL_ICD_PLATFORM_SORT",
)

# Each of these variables selects some of AMD's cards, from those that the one before has left.
_AMD_FILTER_VARIABLES = ("ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")


class Host(NamedTuple):
    """What only the system can tell about the devices. `facts.py` adds it to their answers."""

    os: str | None = None
    architecture: str = ""
    last_level_cache: int | None = None  # This is the size of the CPU's largest cache, in bytes.
    # These are the PCI addresses of the cards that the kernel offers to ROCm, in ROCm's order.
    amd_addresses: Sequence[str] = ()
    amd_filters: Sequence[str] = ()  # These are the values of the variables that hide some of them.


class Installation(NamedTuple):
    """The drivers and OpenCL layers that the loader would find, and all that vetting rests on."""

    installed: Sequence[Driver]
    # These are installed by `pip install clpolicy[intel-cpu]`. No loader finds them by itself.
    embedded: Sequence[Driver]
    layers: Sequence[str]  # These are the files and the variable that name OpenCL layers.
    layer_stamps: Sequence[object]  # Each stamp changes whenever its layer's file does.
    loader: str  # This is the library through which OpenCL is called.
    is_steerable: bool  # This is true if the loader can be told which drivers to load.
    is_named_by_the_user: bool  # A variable names the drivers, so clpolicy adds none for a GPU.
    may_make_contexts: bool  # If this is false, vetting only lists the devices.
    setting: str  # This is the drivers' setting.
    host: Host

    @property
    def expected(self) -> tuple[Driver, ...]:
        """The drivers that should be loaded if none is left out."""
        return (*self.installed, *self.embedded)

    def loading_all(self, unexpected: Sequence[Driver] = ()) -> LoaderSettings:
        """Return the settings that leave no driver out, and add the embedded ones.

        To add a driver to a steerable loader, we must name all of the others too. ``unexpected``
        are the drivers that the loader was seen to load beside the installed ones.
        """
        if self.embedded and self.is_steerable:
            return loading_only([*self.installed, *unexpected, *self.embedded])
        return LoaderSettings(added=tuple(driver.library for driver in self.embedded))


class WorkingDrivers(NamedTuple):
    """How OpenCL is to be started, and what vetting has found wrong on the way."""

    settings: LoaderSettings = LOADER_DEFAULT
    # These drivers are known to load. There are none if vetting could not be done.
    drivers: tuple[Driver, ...] = ()
    problems: tuple["Problem", ...] = ()
    # A process leaves a crash marker with this key on disk while it loads and lists the drivers.
    # If the process dies there, the next one finds the marker and vets the drivers again.
    marker_key: str = "unvetted"
    why_not_isolated: str | None = None  # This is set if broken drivers could not be kept out.

    # Vetting also tries a driver that is not registered, if it might bring a missing GPU back.
    added: tuple[Driver, ...] = ()  # These passed, and are among the ``drivers``.
    not_added: tuple["Problem", ...] = ()  # These are the problems of those that failed.

    printed: str = ""  # The drivers printed this during vetting. It may explain a missing GPU.


class Runtime(NamedTuple):
    """What the runtime works with: the variables, the drivers, and the devices that they list."""

    environment: Environment
    working: WorkingDrivers
    listing: Sequence[Platform]
    # If this is false, a child has listed the devices, and their handles are of no use here.
    is_listed_here: bool = False
    faults: Sequence[Fault] = ()  # The drivers returned these errors while this process listed.
    # If the application has passed in a context, these are the keys of that context's devices.
    visible: Sequence[str] | None = None

    def device(self, key: str) -> Device:
        """Return the device with this key, which must be in the listing."""
        return next(device for device in devices_in(self.listing) if device.key == key)

    def with_handles(self, named: Device) -> Device:
        """Give a device of an `ObservedMachine` back its handles and all of its answers."""
        listed = self.device(named.key)
        return named._replace(
            answers=listed.answers, platform_handle=listed.platform_handle, handle=listed.handle
        )


class ObservedMachine(NamedTuple):
    """The machine as a choice may see it. It holds nothing that differs from start to start."""

    host: Host

    # These four are as in `Runtime`, but the listing has no real handles and no free memory.
    working: WorkingDrivers
    listing: Sequence[Platform]
    faults: Sequence[Fault]
    visible: Sequence[str] | None

    outer: OuterChoice | None  # An enclosing `clpolicy run` or `env` has chosen these devices.
    cache_folder: str  # The stored measurements lie in this folder.
    trial_setting: str  # This is the drivers' setting in the keys of verdicts on single devices.
    why_no_health_check: str | None  # This is None if the health check is to be run.


def observe_installation(environment: Environment) -> Installation:
    """Look at what is installed. This loads no driver."""
    environ = environment.real
    installed = installed_drivers(environ)
    layers = installed_layers(environ)
    return Installation(
        installed=installed,
        embedded=embedded_drivers(installed, environ),
        layers=layers,
        layer_stamps=[stamp(layer) for layer in layers],
        loader=loader_library(),
        is_steerable=conventions().is_steerable,
        is_named_by_the_user=any(environ.get(name) for name in NAMING_VARIABLES),
        may_make_contexts=environment.may_make_contexts,
        setting=drivers_setting(environ),
        host=observe_host(environment),
    )


def observe_host(environment: Environment) -> Host:
    """Ask the system what the drivers do not tell about their devices."""
    environ = environment.of_the_drivers
    system, architecture = system_and_architecture()
    return Host(
        os=system,
        architecture=architecture,
        last_level_cache=last_level_cache(),
        amd_addresses=amd_addresses(),
        amd_filters=[environ.get(name, "") for name in _AMD_FILTER_VARIABLES],
    )


def observe_machine(runtime: Runtime) -> ObservedMachine:
    """Return what a choice may depend on, of the runtime and of the host."""
    environment = runtime.environment
    outer = environment.outer
    if outer:
        # These fields can differ from one `run` to the next, and the choice does not read them.
        outer = outer._replace(pyopencl_ctx=None, lease_holders=(), before={})

    return ObservedMachine(
        host=observe_host(environment),
        working=runtime.working,
        listing=_without_what_changes(runtime.listing),
        faults=runtime.faults,
        visible=runtime.visible,
        outer=outer,
        cache_folder=str(environment.store.folder),
        trial_setting=trial_setting(environment),
        why_no_health_check=environment.why_no_health_check,
    )


def trial_setting(environment: Environment) -> str:
    """Return the drivers' setting for verdicts on single devices.

    It leaves out the variables that only hide devices, since those do not change how a device does.
    """
    variables = dict(environment.of_the_drivers)
    for name in _HIDING_VARIABLES:
        variables.pop(name, None)

    # CLPOLICY_VISIBLE only hides devices too, but it cannot always be left out. `twin` counts the
    # identical devices before a device. If `run` hides those, the device gets the key of the first,
    # and only this variable keeps the two from sharing a verdict.
    if environment.outer and not any(device.twin for device in environment.outer.devices):
        variables.pop("CLPOLICY_VISIBLE", None)
    return drivers_setting(variables)


def _without_what_changes(listing: Sequence[Platform]) -> list[Platform]:
    """Return the listing without the devices' free memory, and without the real handles.

    A platform's handle is replaced by the index of its first entry in the list. So a platform that
    is listed twice can still be recognized.
    """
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
