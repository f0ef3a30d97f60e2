"""Word the diagnosis of a missing GPU for which no fault can be shown.

A *card* is one GPU as the kernel shows it. A driver's *chain* is the list of tests that `chains.py`
makes to find why that OpenCL driver does not list a card. `chains.py` comes here if the card has no
chain, or if every test of the chain passes. An *inquiry* is the card together with one such driver,
and its *place* is the distribution and the sandbox in which the program runs.

Such a diagnosis never guesses a cause. Its evidence says what was tested and what the drivers
printed. Its fix offers the well-known cures of the symptom, as things to try.
"""

from __future__ import annotations

from ..machines.missing_gpu import Cause
from ..text import series, shorten
from . import advice
from .cards import UNBOUND, WSL_DRIVER, Card
from .inquiry import Diagnosis, Inquiry
from .installing import dotted
from .known_drivers import INTEL, NVIDIA, RUSTICL, mesa_driver_for
from .shadows import try_without
from .system import System

_MAX_PRINTED_CHARACTERS = 500


def with_no_chain(system: System, card: Card) -> Diagnosis:
    """Diagnose a card for which we know no OpenCL driver, and so have nothing to test."""
    evidence = "the kernel shows this GPU"
    if card.kernel_driver == UNBOUND:
        evidence += ", with no kernel driver bound to it"
    elif card.kernel_driver:
        evidence += f", with the kernel driver {card.kernel_driver}"
    evidence += ". clpolicy knows no OpenCL driver for it, so it could not tell what is missing"

    fix = "ask the maker of the GPU or of the computer whether it has an OpenCL driver"
    return Diagnosis(Cause.UNKNOWN, evidence + what_was_printed(system), fix)


def with_a_whole_chain(inquiry: Inquiry) -> Diagnosis:
    """Diagnose a card that is missing though it passes every test for the inquiry's driver."""
    evidence = f"nothing was found to be wrong: {'; '.join(_what_was_tested(inquiry))}"
    registration = inquiry.registration_in_use
    if registration and registration.failure:
        evidence += f". The driver {registration.failure.text}"
    evidence += what_was_printed(inquiry.system)

    return Diagnosis(Cause.UNKNOWN, evidence, "; or ".join(_things_to_try(inquiry)))


def what_was_printed(system: System) -> str:
    """Return a sentence to append to some evidence. It is empty if the drivers printed nothing."""
    on_one_line = " ".join(system.printed.split())
    if not on_one_line:
        return ""
    return f". The drivers printed: {shorten(on_one_line, _MAX_PRINTED_CHARACTERS)}"


def _what_was_tested(inquiry: Inquiry) -> list[str]:
    """Return a clause for each thing that was found to be in order."""
    clauses = []
    kernel_driver = inquiry.card.kernel_driver
    if kernel_driver:
        clauses.append(f"its kernel driver is {kernel_driver}")

    # A *node* is a file in /dev. WSL has none of those that a driver shares among its cards.
    paths: list[str] = []
    if kernel_driver != WSL_DRIVER:
        paths += inquiry.driver.shared_nodes
    if inquiry.own_node:
        paths.append(inquiry.own_node.path)
    if paths:
        clauses.append(f"{series(paths)} can be opened")

    registration = inquiry.registration_in_use
    if registration:
        clauses.append(f"its OpenCL driver {registration.name} is installed")
    clauses.append("no environment variable that clpolicy knows hides it")
    return clauses


def _things_to_try(inquiry: Inquiry) -> list[str]:
    place = inquiry.place
    library = inquiry.library
    suggestions = []
    # LD_LIBRARY_PATH may give the driver other libraries than the system's. A snap or a Flatpak is
    # *sealed*, so its user could not change that.
    if library and library.shadowing and not place.is_sealed:
        suggestions.append(try_without(library.shadowing))
    if inquiry.card.kernel_driver == WSL_DRIVER:
        suggestions.append("try a newer graphics driver on Windows, and restart WSL")
    suggestions.append(_usual_cure(inquiry))

    dmesg = advice.DMESG.fill_in(place.host)
    suggestions.append(place.on_the_host(f"look in {dmesg} for what the kernel says of the card"))
    return suggestions


def _usual_cure(inquiry: Inquiry) -> str:
    """Return what most often helps when the inquiry's driver lists nothing for no clear reason."""
    place = inquiry.place
    driver = inquiry.driver
    if driver is NVIDIA and inquiry.system.kernel.has("nvidia_uvm"):
        reload = advice.RELOAD_MODULE.fill_in(place.host, module="nvidia_uvm")
        return place.on_the_host(f"try {reload}, which often helps after a suspend")

    # In a snap or a Flatpak, a newer driver can come only with a newer release of the program.
    newer = f"a newer release of {driver.name}"
    if place.is_sealed:
        newer = f"a newer release of the program, which may have {newer}"

    if driver is INTEL:
        return f"try {newer}, since an old one may fail on a newer kernel"
    mesa_driver = mesa_driver_for(inquiry.card)
    if driver is RUSTICL and mesa_driver:
        return f"try {newer}: this GPU needs at least Mesa {dotted(mesa_driver.first_release)}"
    return f"check that this release of {driver.name} serves it"
