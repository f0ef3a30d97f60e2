"""The chain of things that must hold for each driver to list a card, and walking it."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ..machines.missing_gpu import Cause
from . import kernel, loading, nodes, serving, unknown, wsl
from .android import diagnose_on_android
from .cards import WSL_DRIVER, Card
from .case import Diagnosis, Inquiry
from .runtimes import INTEL, MALI, NVIDIA, ROCM, RUSTICL, runtimes_for
from .system import System
from .windows import diagnose_on_windows

Link = Callable[[Inquiry], Diagnosis | None]
"""Returns None unless it can show that it is broken."""

_CHAINS: dict[str, tuple[Link, ...]] = {
    NVIDIA.name: (
        serving.nvidia_has_a_driver_for_the_board,
        nodes.share_of_the_cards,
        serving.nvidia_serves_the_chip,
        kernel.kernel_driver,
        nodes.compute_capability_of_the_container,
        nodes.device_nodes,
        loading.installed,
        loading.registered,
        loading.loads,
        serving.nvidia_versions_agree,
        nodes.unified_memory_module,  # late, since a library that works would have loaded it
        serving.no_variable_hides_it,
    ),
    ROCM.name: (
        nodes.share_of_the_cards,
        kernel.kernel_driver,
        nodes.device_nodes,
        loading.installed,
        loading.registered,
        loading.loads,
        serving.no_variable_hides_it,
        serving.rocm_serves_the_chip,
    ),
    INTEL.name: (
        nodes.share_of_the_cards,
        kernel.kernel_driver,
        nodes.device_nodes,
        serving.intel_has_a_driver_for_the_chip,
        loading.installed,
        loading.registered,
        loading.loads,
        serving.no_variable_hides_it,
        serving.intel_serves_the_chip,
    ),
    RUSTICL.name: (
        nodes.share_of_the_cards,
        kernel.kernel_driver,
        nodes.device_nodes,
        serving.intel_has_a_driver_for_the_chip,
        loading.installed,
        loading.registered,
        loading.loads,
        serving.rusticl_is_enabled,
    ),
    MALI.name: (
        nodes.share_of_the_cards,
        kernel.kernel_driver,
        nodes.device_nodes,
        loading.installed,
        loading.registered,
        loading.loads,
    ),
}
_UNDER_WSL: tuple[Link, ...] = (
    wsl.nvidia_has_no_driver_for_it,
    wsl.way_to_windows,
    wsl.is_intels,
    loading.switched_on,
    loading.installed,
    loading.registered,
    loading.loads,
    serving.no_variable_hides_it,
)
# Where one driver ends so, another that is installed may be nearer to working.
_DEAD_ENDS = (Cause.WRONG_KERNEL_DRIVER, Cause.UNSUPPORTED)


def diagnose(system: System, card: Card, listed: int = 0) -> Diagnosis:
    """Return the first broken link. `listed` counts the cards of this maker that OpenCL lists."""
    if system.is_windows:
        return diagnose_on_windows(system, card, listed)
    if system.place.is_android:
        return diagnose_on_android(system)
    if card.kernel_driver == WSL_DRIVER:
        return _first_broken_link(Inquiry(system, card, INTEL, listed), _UNDER_WSL)
    cases = [Inquiry(system, card, runtime, listed) for runtime in runtimes_for(card)]
    if not cases:
        return unknown.with_no_chain(system, card)

    present = [case for case in cases if case.is_present] or [_best_to_install(cases)]
    found = []
    for case in present:
        # A driver that is off on purpose needs no advice, whatever else it lacks.
        found.append(_first_broken_link(case, (loading.switched_on, *_CHAINS[case.runtime.name])))
    for diagnosis in found:
        if diagnosis.cause not in _DEAD_ENDS and not diagnosis.is_switched_off:
            return diagnosis
    return next((diagnosis for diagnosis in found if diagnosis.is_switched_off), found[0])


def _best_to_install(cases: list[Inquiry]) -> Inquiry:
    """Return the maker's own driver, unless only Mesa's can serve this card."""
    own, other = cases[0], cases[-1]
    is_ruled_out = own.card.kernel_driver not in own.runtime.kernel_drivers or (
        own.runtime is ROCM and serving.rocm_serves_the_chip(own)
    )
    return other if is_ruled_out and own.card.kernel_driver in other.runtime.kernel_drivers else own


def _first_broken_link(case: Inquiry, chain: Iterable[Link]) -> Diagnosis:
    for link in chain:
        if diagnosis := link(case):
            return diagnosis
    return unknown.with_a_whole_chain(case)
