"""The links between a driver's file and OpenCL's loader: installed, registered, and loadable."""

from __future__ import annotations

from posixpath import basename, dirname

from ..machines.missing_gpu import Cause
from ..text import series
from . import advised
from .case import Diagnosis, Inquiry
from .installing import install, install_a_runtime, reinstall
from .places import NIXOS, Sandbox
from .runtimes import NIXOS_VENDORS, NVIDIA, SYSTEM_VENDORS
from .shadows import fix_for_an_old_library, is_on_the_library_path, try_without
from .system import Failure, Registration, SharedLibrary
from .unknown import what_was_printed

_REPLACING_VARIABLES = ("OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH")


def switched_on(case: Inquiry) -> Diagnosis | None:
    """Find a driver that someone has switched off, which clpolicy must not add again."""
    if not case.libraries:
        return None
    is_registered = any(entry.library in case.libraries for entry in case.registrations)
    has_its_name = any(case.runtime.is_real_name(library.path) for library in case.libraries)
    if disabled := case.disabled:
        if disabled.name:
            sign = f"OpenCL does not read {disabled.file}"
            fix = f"put that file in {case.system.loader_folder}, under a name that ends in .icd"
        else:
            sign = f"{disabled.file} is empty"
            fix = f"replace that file by one that holds the line {case.libraries[0].path}"
    elif not has_its_name and not is_registered:
        sign = f"its library was renamed to {case.libraries[0].path}"
        fix = "give that file its own name again"
    else:
        return None
    evidence = f"{case.runtime.name} is switched off: {sign}"
    fix = case.place.unless_packaged(f"if it is to be used, {fix}")
    return Diagnosis(Cause.HIDDEN, evidence, fix, is_switched_off=True)


def installed(case: Inquiry) -> Diagnosis | None:
    """A registration that names a file, even a useless one, is for a later link to judge."""
    entries = [entry for entry in case.registrations if entry.name]
    if case.libraries or case.added or any(entry.library for entry in entries):
        return None
    if any(entry.name is None for entry in case.registrations):
        return None
    if entries and not (case.runtime is NVIDIA and case.place.sandbox is Sandbox.CONTAINER):
        return None
    evidence = f"{case.runtime.name} is not installed"
    if case.place.sandbox and case.place.is_sealed:
        evidence += f" in this {case.place.sandbox.value}, which cannot use the host's"
    elif case.place.distribution == NIXOS:
        evidence = f"{case.runtime.name} is not among the system's drivers in {NIXOS_VENDORS}"
    for file in case.system.libraries:
        if case.runtime.is_library(file.path):
            evidence += f"; {file.path} is built for {file.architecture}, and this program is not"
            break
    return Diagnosis(Cause.NO_OPENCL_DRIVER, evidence, install_a_runtime(case))


def registered(case: Inquiry) -> Diagnosis | None:
    """A loader finds only the drivers that the .icd files of its folder name."""
    system, entries = case.system, case.registrations
    heeded = [entry for entry in entries if entry.is_heeded and entry.name]
    is_for_others = heeded and heeded[0].library and heeded[0].library.architecture
    if case.added or (heeded and not (is_for_others and case.libraries)):
        return None
    if closed := next((entry for entry in entries if entry.name is None), None):
        return Diagnosis(
            Cause.PERMISSION,
            f"you may not read {closed.file}, so OpenCL passes over the driver that it names",
            _make_readable(case, closed.file),
        )
    elsewhere = next((entry for entry in entries if not entry.is_heeded), None)
    variable = next((name for name in _REPLACING_VARIABLES if system.variables.get(name)), None)
    if elsewhere and variable:
        value = system.variables[variable]
        evidence = f"{variable}={value} keeps OpenCL from reading {elsewhere.file}"
        ask_the_publisher = case.place.ask_the_publisher(value)
        # A variable that leads into the package was set by its launcher, and not to hide a card.
        if ask_the_publisher and case.place.is_in_the_package(value):
            return Diagnosis(Cause.NOT_REGISTERED, evidence, ask_the_publisher)
        unset = advised.UNSET.typed(case.place, name=variable)
        fix = f"run {unset}, and take it out of the script that sets it"
        return Diagnosis(Cause.HIDDEN, evidence, fix)
    return not_registered(case, elsewhere)


def _make_readable(case: Inquiry, path: str) -> str:
    command = advised.MAKE_READABLE.typed(case.place, path=path)
    return case.place.unless_packaged(f"run {command}", path)


def not_registered(case: Inquiry, elsewhere: Registration | None) -> Diagnosis:
    """Diagnose a driver that is installed. ``elsewhere`` registers it for other loaders only."""
    place, folder = case.place, case.system.loader_folder
    if elsewhere:
        evidence = f"this Python's OpenCL reads only {folder}, and not {elsewhere.file}"
        other = dirname(elsewhere.file)
        if case.system.is_conda_loader and other == SYSTEM_VENDORS:
            command = advised.CONDA_SYSTEM_DRIVERS.typed(place)
            fix = place.unless_packaged(f"run {command}", folder)
        else:
            command = advised.EXPORT.typed(place, name="OCL_ICD_VENDORS", value=other)
            fix = f"have it read that folder instead, with {command}"
        diagnosis = Diagnosis(Cause.NOT_REGISTERED, evidence, fix, elsewhere.name)
        return _unless_others_can_write(case, diagnosis, elsewhere.library)
    library = min(case.libraries, key=lambda file: not case.runtime.is_real_name(file.path))
    evidence = f"{library.path} is installed, but no file in {folder} tells OpenCL of it"
    diagnosis = Diagnosis(Cause.NOT_REGISTERED, evidence, _register(case, library), library.path)
    return _unless_others_can_write(case, diagnosis, library)


def _register(case: Inquiry, library: SharedLibrary) -> str:
    place, folder = case.place, case.system.loader_folder
    if place.sandbox is Sandbox.FLATPAK:
        application = case.system.variables.get("FLATPAK_ID", "APPLICATION")
        command = advised.FLATPAK_WITH.typed(
            place, name="OCL_ICD_FILENAMES", value=library.path, app=application
        )
        return f"the Flatpak's publisher should register it; until then, start it with {command}"
    if place.distribution == NIXOS:
        return install(case)
    if folder not in (SYSTEM_VENDORS, NIXOS_VENDORS):  # The user's own environment needs no sudo.
        place = place._replace(is_root=True)
    name = basename(library.path) if library.is_on_linker_path else library.path
    make = advised.MAKE_FOLDER.typed(place, path=folder)
    write = advised.WRITE_LINE.typed(place, line=name, path=f"{folder}/{case.runtime.icd}")
    return place.unless_packaged(f"register it with {make} and {write}", folder)


def _unless_others_can_write(
    case: Inquiry, diagnosis: Diagnosis, library: SharedLibrary | None
) -> Diagnosis:
    """Do not offer a library for adding if that would let another user run code as this one."""
    if not library or not library.open_to_others:
        return diagnosis
    path = library.open_to_others
    fix = f"check that the driver is genuine, and let only root write {path}. Then {diagnosis.fix}"
    return Diagnosis(
        diagnosis.cause,
        f"{diagnosis.evidence}. clpolicy does not add it, because other users can change {path}",
        case.place.unless_packaged(fix, path),
    )


def loads(case: Inquiry) -> Diagnosis | None:
    """The file that the loader is told of must exist, suit this program, and find what it needs."""
    if (entry := case.in_use) is None or entry.name is None:
        return None
    library, failure = entry.library, entry.failure
    subject = entry.name if entry.file == entry.name else f"{entry.name}, which {entry.file} names,"
    if entry.name != entry.name.strip("\ufeff \t\r"):
        evidence = f"{entry.file} holds a space, a byte-order mark or a Windows line end"
        fix = case.place.unless_packaged("leave only the library's name in that file", entry.file)
    elif library and not library.is_readable:
        fix = _make_readable(case, library.path)
        return Diagnosis(Cause.PERMISSION, f"you may not read {library.path}", fix)
    elif library and library.architecture:
        evidence = f"{subject} is built for {library.architecture}, and this program is not"
        fix = f"install {case.runtime.name} for this program's architecture"
        fix = case.place.unless_packaged(fix, library.path)
    elif not library and (not failure or failure.absent_library == entry.name):
        if not failure and "/" not in entry.name:  # The linker may know more places than we do.
            return None
        evidence, fix = _why_not_found(case, entry, subject)
    elif failure and failure.is_in_loading:
        evidence, fix = _why_it_failed(case, failure, subject)
    else:
        return None
    return Diagnosis(Cause.DRIVER_NOT_LOADED, evidence, fix)


def _why_not_found(case: Inquiry, entry: Registration, subject: str) -> tuple[str, str]:
    """Return the evidence and the fix."""
    place, evidence = case.place, f"{subject} cannot be found"
    if not case.libraries:
        return evidence, place.unless_packaged(install_a_runtime(case), entry.file)
    real = case.libraries[0].path
    if entry.file == entry.name:  # A variable names it.
        fix = f"name {real} in its place"
    elif place.distribution == NIXOS:
        fix = install(case)
    else:
        command = advised.WRITE_LINE.typed(place, line=real, path=entry.file)
        fix = f"name the installed one, with {command}"
    return f"{evidence}, though there is {real}", place.unless_packaged(fix, entry.file)


def _why_it_failed(case: Inquiry, failure: Failure, subject: str) -> tuple[str, str]:
    """Return the evidence and the fix, for a driver that was tried and is unusable."""
    place, variables = case.place, case.system.variables
    path = case.library.path if case.library else ""
    evidence = f"{subject} {failure.text}"
    if failure.absent_library:
        evidence = f"{subject} needs {failure.absent_library}, which cannot be found"

    if _is_nix_on_another_system(case) and (failure.absent_library or failure.old_library):
        return evidence, (
            "this program is from Nix, and does not get this system's libraries: give it a "
            "driver from Nix too, or use a Python and a pyopencl that are not from Nix"
        )
    if old := failure.old_library:
        if is_on_the_library_path(old, variables):
            evidence += ". LD_LIBRARY_PATH puts that copy first"
        return evidence, fix_for_an_old_library(old, variables, place)
    if failure.absent_library:
        fix = f"install the package that provides {failure.absent_library}"
        if place.distribution == NIXOS:
            fix = f"use the driver from Nixpkgs, which finds its {failure.absent_library}"
        return evidence, place.unless_packaged(fix, path)
    evidence += what_was_printed(case.system)
    copies = case.library.shadowing if case.library else ()
    if copies and not place.is_sealed:
        evidence += f". LD_LIBRARY_PATH gives it {series(copies)}"
        return evidence, f"{try_without(copies)}. If it still fails, {reinstall(case)}"
    return evidence, reinstall(case)


def _is_nix_on_another_system(case: Inquiry) -> bool:
    return case.system.loader_folder == NIXOS_VENDORS and case.place.distribution != NIXOS
