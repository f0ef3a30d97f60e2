"""Diagnose one missing card, by testing in order all that an OpenCL driver needs to list it.

`comparing.py` calls `diagnose` for each *card* (a GPU as the kernel shows it) that OpenCL does not
list.

* An *inquiry* is that card together with one OpenCL driver that might list it.
* A *link* is a function that tests one requirement, and is named after what must hold. It returns
  a `Diagnosis` if it can show that the requirement is not met, and then we call the link *broken*.
  It returns None if the requirement is met, and also if it cannot tell.
* A driver's *chain* is the list of its links, roughly from the hardware upwards.

Only the first broken link is reported. So a link may assume that those before it are not broken.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ..machines.missing_gpu import Cause
from . import device_nodes, kernel, loading, serving, unknown, wsl
from .android import diagnose_on_android
from .cards import WSL_DRIVER, Card
from .inquiry import Diagnosis, Inquiry
from .known_drivers import INTEL, MALI, NVIDIA, ROCM, RUSTICL, drivers_for_card
from .system import System
from .windows import diagnose_on_windows

_Link = Callable[[Inquiry], Diagnosis | None]

# Each chain starts by asking whether the driver was switched off on purpose, because such a driver
# needs no advice, whatever else it lacks.
_CHAINS: dict[str, tuple[_Link, ...]] = {
    NVIDIA.name: (
        loading.is_switched_on,
        serving.nvidia_has_a_driver_for_the_board,
        device_nodes.card_is_granted,
        # NVIDIA's kernel module does not take a chip that it cannot run. `right_driver_is_bound`
        # would report only that the card has no kernel driver, so this link comes first to say why.
        serving.nvidia_serves_the_chip,
        kernel.right_driver_is_bound,
        device_nodes.container_may_compute,
        device_nodes.can_be_opened,
        loading.is_installed,
        loading.is_registered,
        loading.can_be_loaded,
        serving.nvidia_versions_agree,
        # This tests the kernel module nvidia_uvm. It comes late, because a library that works loads
        # that module for itself. So the module is also absent after any of the faults above.
        device_nodes.unified_memory_is_usable,
        serving.no_variable_hides_the_card,
    ),
    ROCM.name: (
        loading.is_switched_on,
        device_nodes.card_is_granted,
        kernel.right_driver_is_bound,
        device_nodes.can_be_opened,
        loading.is_installed,
        loading.is_registered,
        loading.can_be_loaded,
        serving.no_variable_hides_the_card,
        serving.rocm_serves_the_chip,
    ),
    INTEL.name: (
        loading.is_switched_on,
        device_nodes.card_is_granted,
        kernel.right_driver_is_bound,
        device_nodes.can_be_opened,
        serving.intel_has_a_driver_for_the_chip,
        loading.is_installed,
        loading.is_registered,
        loading.can_be_loaded,
        serving.no_variable_hides_the_card,
        serving.intel_serves_the_chip,
    ),
    RUSTICL.name: (
        loading.is_switched_on,
        device_nodes.card_is_granted,
        kernel.right_driver_is_bound,
        device_nodes.can_be_opened,
        serving.intel_has_a_driver_for_the_chip,
        loading.is_installed,
        loading.is_registered,
        loading.can_be_loaded,
        serving.rusticl_is_enabled,
    ),
    MALI.name: (
        loading.is_switched_on,
        device_nodes.card_is_granted,
        kernel.right_driver_is_bound,
        device_nodes.can_be_opened,
        loading.is_installed,
        loading.is_registered,
        loading.can_be_loaded,
    ),
}
# Under WSL 2, a card of any maker has this chain. The only OpenCL driver known there is Intel's.
_CHAIN_UNDER_WSL: tuple[_Link, ...] = (
    wsl.card_is_not_nvidias,
    wsl.windows_is_reachable,
    wsl.card_may_be_intels,
    loading.is_switched_on,
    loading.is_installed,
    loading.is_registered,
    loading.can_be_loaded,
    serving.no_variable_hides_the_card,
)
# These causes say that a driver does not suit the card. Another installed driver may be nearer to
# working, and its diagnosis is then the more useful one.
_DEAD_ENDS = (Cause.WRONG_KERNEL_DRIVER, Cause.UNSUPPORTED)


def diagnose(system: System, card: Card, listed_count: int = 0) -> Diagnosis:
    """Say why OpenCL does not list ``card``. If nothing shows why, the cause is `Cause.UNKNOWN`.

    ``listed_count`` is the number of cards of the same maker that OpenCL does list.
    """
    if system.is_windows:
        return diagnose_on_windows(system, card, listed_count)
    if system.place.is_android:
        return diagnose_on_android(system)
    if card.kernel_driver == WSL_DRIVER:
        return _first_broken_link(Inquiry(system, card, INTEL, listed_count), _CHAIN_UNDER_WSL)

    inquiries = [Inquiry(system, card, driver, listed_count) for driver in drivers_for_card(card)]
    if not inquiries:
        return unknown.with_no_chain(system, card)

    # Some cards have two drivers: the maker's own and Mesa's rusticl. Test those that the user has.
    relevant = [inquiry for inquiry in inquiries if inquiry.is_present]
    if not relevant:
        relevant = [_best_to_install(inquiries)]

    diagnoses = []
    for inquiry in relevant:
        diagnoses.append(_first_broken_link(inquiry, _CHAINS[inquiry.driver.name]))
    return _most_useful(diagnoses)


def _best_to_install(inquiries: list[Inquiry]) -> Inquiry:
    """Choose the maker's own driver, unless only Mesa's can serve this card.

    The maker's driver is the first of ``inquiries``, and Mesa's is the last. With only one
    inquiry, there is no choice.
    """
    makers = inquiries[0]
    mesas = inquiries[-1]
    kernel_driver = makers.card.kernel_driver

    # Each OpenCL driver works only on top of certain kernel drivers.
    if kernel_driver not in mesas.driver.kernel_drivers:
        return makers
    if kernel_driver not in makers.driver.kernel_drivers:
        return mesas
    # A link returns a diagnosis if it is broken, so this holds if ROCm does not support the chip.
    if makers.driver is ROCM and serving.rocm_serves_the_chip(makers) is not None:
        return mesas
    return makers


def _first_broken_link(inquiry: Inquiry, chain: Iterable[_Link]) -> Diagnosis:
    for link in chain:
        diagnosis = link(inquiry)
        if diagnosis:
            return diagnosis
    return unknown.with_a_whole_chain(inquiry)


def _most_useful(diagnoses: list[Diagnosis]) -> Diagnosis:
    """Choose among the diagnoses of one card under its several drivers.

    The best is that of a driver that can be made to work, and the next best is that of a driver
    that only has to be switched on again.
    """
    for diagnosis in diagnoses:
        if diagnosis.cause not in _DEAD_ENDS and not diagnosis.is_switched_off:
            return diagnosis
    for diagnosis in diagnoses:
        if diagnosis.is_switched_off:
            return diagnosis
    return diagnoses[0]
