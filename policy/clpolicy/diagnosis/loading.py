"""Test that an OpenCL driver is switched on, installed and registered, and that it can be loaded.

The *loader* is the library libOpenCL, which loads the drivers for a program. It finds only those
that have a *registration*: a one-line .icd file in the loader's folder, or a variable, that names
the driver's library. A computer can have several loaders, such as the system's and conda's. A
registration is *heeded* if this program's loader reads it. A driver is *added* if clpolicy tries
it though no heeded registration names it.

The first four functions are *links*: tests that `chains.py` makes in order, to find why OpenCL
does not list a GPU. A link is named after what must hold. It takes an `Inquiry`, which is that
GPU and one OpenCL driver, and returns None unless it can show a fault.

A diagnosis has *evidence* and a *fix*. The fix depends on the *place*, which is the distribution
and the sandbox that this process runs in. The user cannot change the files of a package such as a
Flatpak or a snap, so there `unless_packaged` replaces a fix by the advice to ask the publisher.
"""

from __future__ import annotations

from posixpath import basename, dirname

from ..machines.missing_gpu import Cause
from ..text import series
from . import advice
from .inquiry import Diagnosis, Inquiry
from .installing import fix_for_no_driver, install, reinstall
from .known_drivers import NIXOS_VENDORS, NVIDIA, SYSTEM_VENDORS
from .places import NIXOS, Sandbox
from .shadows import fix_for_an_old_library, is_on_the_library_path, try_without
from .system import Failure, Registration, SharedLibrary
from .unknown import what_was_printed

# Each of these makes a loader read another folder in place of its own.
_FOLDER_VARIABLES = ("OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH")
# An editor may leave these around the name in an .icd file. The first is a byte-order mark.
_STRAY_CHARACTERS = "\ufeff \t\r"


def is_switched_on(inquiry: Inquiry) -> Diagnosis | None:
    """Diagnose an installed driver that someone has switched off, and that must not be added.

    An administrator does that by renaming or emptying the .icd file, or by renaming the library.
    """
    libraries = inquiry.libraries
    if not libraries:
        return None

    disabled = inquiry.disabled_file
    if disabled and disabled.name:
        sign = f"OpenCL does not read {disabled.file}"
        fix = f"put that file in {inquiry.system.loader_folder}, under a name that ends in .icd"
    elif disabled:
        sign = f"{disabled.file} is empty"
        fix = f"replace that file by one that holds the line {libraries[0].path}"
    elif _was_library_renamed(inquiry):
        sign = f"its library was renamed to {libraries[0].path}"
        fix = "give that file its own name again"
    else:
        return None

    evidence = f"{inquiry.driver.name} is switched off: {sign}"
    fix = inquiry.place.unless_packaged(f"if it is to be used, {fix}")
    return Diagnosis(Cause.HIDDEN, evidence, fix, is_switched_off=True)


def is_installed(inquiry: Inquiry) -> Diagnosis | None:
    """Diagnose a driver that is not installed. Any trace of the driver is left to later links."""
    if _may_be_installed(inquiry):
        return None

    driver = inquiry.driver
    place = inquiry.place
    evidence = f"{driver.name} is not installed"
    if place.sandbox and place.is_sealed:
        evidence += f" in this {place.sandbox.value}, which cannot use the host's"
    elif place.distribution == NIXOS:
        evidence = f"{driver.name} is not among the system's drivers in {NIXOS_VENDORS}"

    # If a file of this driver exists all the same, that file is for another architecture.
    for library in inquiry.system.libraries:
        if driver.is_library(library.path):
            evidence += (
                f"; {library.path} is built for {library.architecture}, and this program is not"
            )
            break
    return Diagnosis(Cause.NO_OPENCL_DRIVER, evidence, fix_for_no_driver(inquiry))


def is_registered(inquiry: Inquiry) -> Diagnosis | None:
    """Diagnose an installed driver of which this program's loader is not told."""
    if inquiry.added or _has_a_heeded_registration(inquiry):
        return None

    for registration in inquiry.registrations:
        if registration.name is None:
            file = registration.file
            evidence = f"you may not read {file}, so OpenCL passes over the driver that it names"
            return Diagnosis(Cause.PERMISSION, evidence, _make_readable(inquiry, file))

    unheeded = inquiry.unheeded_registration
    for variable in _FOLDER_VARIABLES:
        if unheeded and inquiry.system.variables.get(variable):
            return _diagnose_replaced_folder(inquiry, variable, unheeded)
    return diagnose_unregistered(inquiry)


def can_be_loaded(inquiry: Inquiry) -> Diagnosis | None:
    """Diagnose a registered library that is absent, unreadable or unfit, or that failed to load."""
    registration = inquiry.registration_in_use
    if registration is None or registration.name is None:
        return None
    name = registration.name
    library = registration.library
    failure = registration.failure

    if name != name.strip(_STRAY_CHARACTERS):
        evidence = f"{registration.file} holds a space, a byte-order mark or a Windows line end"
        fix = "leave only the library's name in that file"
        fix = inquiry.place.unless_packaged(fix, registration.file)
        return Diagnosis(Cause.DRIVER_NOT_LOADED, evidence, fix)

    if library and not library.is_readable:
        fix = _make_readable(inquiry, library.path)
        return Diagnosis(Cause.PERMISSION, f"you may not read {library.path}", fix)

    if library and library.architecture:
        subject = _as_subject(registration)
        evidence = f"{subject} is built for {library.architecture}, and this program is not"
        fix = f"install {inquiry.driver.name} for this program's architecture"
        fix = inquiry.place.unless_packaged(fix, library.path)
        return Diagnosis(Cause.DRIVER_NOT_LOADED, evidence, fix)

    if not library:
        # The linker may search more folders than we do. So we believe that a library with a bare
        # name is absent only if trying the driver has shown that too.
        is_absent = failure.absent_library == name if failure else "/" in name
        if is_absent:
            return _diagnose_absent_library(inquiry, registration)

    if failure and failure.is_in_loading:
        return _diagnose_failure(inquiry, registration, failure)
    return None


def diagnose_unregistered(inquiry: Inquiry) -> Diagnosis:
    """Diagnose a driver that is installed, but is registered only for other loaders or not at all.

    Where it is safe, the diagnosis *offers* the driver's library in its field ``unregistered``, so
    that clpolicy can add it. The driver must have either a library or an unheeded registration.
    """
    folder = inquiry.system.loader_folder

    unheeded = inquiry.unheeded_registration
    if unheeded:
        evidence = f"this Python's OpenCL reads only {folder}, and not {unheeded.file}"
        fix = _have_the_loader_read(inquiry, dirname(unheeded.file))
        diagnosis = Diagnosis(Cause.NOT_REGISTERED, evidence, fix, unregistered=unheeded.name)
        return _withdraw_offer_if_unsafe(inquiry, diagnosis, unheeded.library)

    # Take the first library that has its real name, rather than a renamed copy.
    library = min(inquiry.libraries, key=lambda file: not inquiry.driver.is_real_name(file.path))
    evidence = f"{library.path} is installed, but no file in {folder} tells OpenCL of it"
    fix = _register(inquiry, library)
    diagnosis = Diagnosis(Cause.NOT_REGISTERED, evidence, fix, unregistered=library.path)
    return _withdraw_offer_if_unsafe(inquiry, diagnosis, library)


def _was_library_renamed(inquiry: Inquiry) -> bool:
    """Return True if no file of the driver has its real name, and none is registered either."""
    libraries = inquiry.libraries
    has_its_real_name = any(inquiry.driver.is_real_name(library.path) for library in libraries)
    has_a_registration = any(entry.library in libraries for entry in inquiry.registrations)
    return not has_its_real_name and not has_a_registration


def _may_be_installed(inquiry: Inquiry) -> bool:
    """Return True if the driver has a file, or a registration that a later link should judge."""
    if inquiry.libraries or inquiry.added:
        return True

    # NVIDIA's library comes into a container from the host. So there, a registration whose library
    # is absent does not show that the driver was ever installed.
    comes_from_the_host = inquiry.driver is NVIDIA and inquiry.place.sandbox is Sandbox.CONTAINER
    for registration in inquiry.registrations:
        is_unreadable = registration.name is None
        if is_unreadable:
            return True
        if registration.name and (registration.library or not comes_from_the_host):
            return True
    return False


def _has_a_heeded_registration(inquiry: Inquiry) -> bool:
    """Return True if the loader is told of the driver.

    A registration of a library for another architecture does not count if a suitable library is
    installed too, because the fault is then that the suitable one is not registered.
    """
    for registration in inquiry.registrations:
        if registration.is_heeded and registration.name:
            is_foreign = registration.library and registration.library.architecture
            return not (is_foreign and inquiry.libraries)
    return False


def _diagnose_replaced_folder(inquiry: Inquiry, variable: str, unheeded: Registration) -> Diagnosis:
    """Diagnose a driver whose registration is not read, because ``variable`` leads elsewhere."""
    place = inquiry.place
    value = inquiry.system.variables[variable]
    evidence = f"{variable}={value} keeps OpenCL from reading {unheeded.file}"

    # A variable that leads into the program's snap or AppImage was set by that package's launcher.
    # Nobody meant to hide the card, so this is a fault of the package.
    publishers_fix = place.ask_the_publisher(value)
    if publishers_fix and place.is_in_the_package(value):
        return Diagnosis(Cause.NOT_REGISTERED, evidence, publishers_fix)

    unset = advice.UNSET.fill_in(place, name=variable)
    fix = f"run {unset}, and take it out of the script that sets it"
    return Diagnosis(Cause.HIDDEN, evidence, fix)


def _make_readable(inquiry: Inquiry, path: str) -> str:
    command = advice.MAKE_READABLE.fill_in(inquiry.place, path=path)
    return inquiry.place.unless_packaged(f"run {command}", path)


def _have_the_loader_read(inquiry: Inquiry, other_folder: str) -> str:
    """Return the fix that makes this program's loader read the .icd files of ``other_folder``."""
    place = inquiry.place
    if inquiry.system.is_conda_loader and other_folder == SYSTEM_VENDORS:
        command = advice.CONDA_SYSTEM_DRIVERS.fill_in(place)
        return place.unless_packaged(f"run {command}", inquiry.system.loader_folder)

    command = advice.EXPORT.fill_in(place, name="OCL_ICD_VENDORS", value=other_folder)
    return f"have it read that folder instead, with {command}"


def _register(inquiry: Inquiry, library: SharedLibrary) -> str:
    """Return the fix that registers ``library`` for this program's loader."""
    place = inquiry.place
    if place.sandbox is Sandbox.FLATPAK:
        application = inquiry.system.variables.get("FLATPAK_ID", "APPLICATION")
        command = advice.FLATPAK_WITH.fill_in(
            place, name="OCL_ICD_FILENAMES", value=library.path, app=application
        )
        return f"the Flatpak's publisher should register it; until then, start it with {command}"
    if place.distribution == NIXOS:
        return install(inquiry)

    # A folder in the user's own environment needs no sudo, so word the commands as for root.
    folder = inquiry.system.loader_folder
    if folder not in (SYSTEM_VENDORS, NIXOS_VENDORS):
        place = place._replace(is_root=True)

    name = basename(library.path) if library.is_on_linker_path else library.path
    make_folder = advice.MAKE_FOLDER.fill_in(place, path=folder)
    write_file = advice.WRITE_LINE.fill_in(place, line=name, path=f"{folder}/{inquiry.driver.icd}")
    return place.unless_packaged(f"register it with {make_folder} and {write_file}", folder)


def _withdraw_offer_if_unsafe(
    inquiry: Inquiry, diagnosis: Diagnosis, library: SharedLibrary | None
) -> Diagnosis:
    """Return ``diagnosis``, but without its offer to add ``library`` if others can change that.

    Loading such a library would let another user run code as this user.
    """
    if not library or not library.open_to_others:
        return diagnosis

    path = library.open_to_others
    fix = f"check that the driver is genuine, and let only root write {path}. Then {diagnosis.fix}"
    return Diagnosis(
        diagnosis.cause,
        f"{diagnosis.evidence}. clpolicy does not add it, because other users can change {path}",
        inquiry.place.unless_packaged(fix, path),
    )


def _as_subject(registration: Registration) -> str:
    """Name a registered library, and its .icd file if it has one, as the subject of a sentence."""
    if registration.file == registration.name:
        return registration.file
    return f"{registration.name}, which {registration.file} names,"


def _diagnose_absent_library(inquiry: Inquiry, registration: Registration) -> Diagnosis:
    """Diagnose a registration whose library does not exist. Another copy may be installed."""
    place = inquiry.place
    evidence = f"{_as_subject(registration)} cannot be found"

    if inquiry.libraries:
        installed = inquiry.libraries[0].path
        evidence += f", though there is {installed}"
        is_named_by_a_variable = registration.file == registration.name
        if is_named_by_a_variable:
            fix = f"name {installed} in its place"
        elif place.distribution == NIXOS:
            fix = install(inquiry)
        else:
            command = advice.WRITE_LINE.fill_in(place, line=installed, path=registration.file)
            fix = f"name the installed one, with {command}"
    else:
        fix = fix_for_no_driver(inquiry)

    fix = place.unless_packaged(fix, registration.file)
    return Diagnosis(Cause.DRIVER_NOT_LOADED, evidence, fix)


def _diagnose_failure(inquiry: Inquiry, registration: Registration, failure: Failure) -> Diagnosis:
    """Diagnose a driver that was tried, and proved to be unusable."""
    place = inquiry.place
    variables = inquiry.system.variables
    library = inquiry.library

    subject = _as_subject(registration)
    if failure.absent_library:
        evidence = f"{subject} needs {failure.absent_library}, which cannot be found"
    else:
        evidence = f"{subject} {failure.text}"

    if _is_nix_on_another_system(inquiry) and (failure.absent_library or failure.old_library):
        fix = (
            "this program is from Nix, and does not get this system's libraries: give it a "
            "driver from Nix too, or use a Python and a pyopencl that are not from Nix"
        )
    elif failure.old_library:
        if is_on_the_library_path(failure.old_library, variables):
            evidence += ". LD_LIBRARY_PATH puts that copy first"
        fix = fix_for_an_old_library(failure.old_library, variables, place)
    elif failure.absent_library:
        fix = _supply_a_dependency(inquiry, failure.absent_library)
    else:
        # The failure does not tell its reason, so give every hint that there is.
        evidence += what_was_printed(inquiry.system)
        fix = reinstall(inquiry)
        if library and library.shadowing and not place.is_sealed:
            evidence += f". LD_LIBRARY_PATH gives it {series(library.shadowing)}"
            fix = f"{try_without(library.shadowing)}. If it still fails, {fix}"
    return Diagnosis(Cause.DRIVER_NOT_LOADED, evidence, fix)


def _supply_a_dependency(inquiry: Inquiry, dependency: str) -> str:
    """Return the fix for a driver that needs a library which does not exist."""
    if inquiry.place.distribution == NIXOS:
        fix = f"use the driver from Nixpkgs, which finds its {dependency}"
    else:
        fix = f"install the package that provides {dependency}"
    drivers_path = inquiry.library.path if inquiry.library else ""
    return inquiry.place.unless_packaged(fix, drivers_path)


def _is_nix_on_another_system(inquiry: Inquiry) -> bool:
    """Return True if the loader is from Nix, as its folder shows, but the system is not NixOS."""
    return inquiry.system.loader_folder == NIXOS_VENDORS and inquiry.place.distribution != NIXOS
