"""What users stored with a release must open in every later one. The samples never change."""

import json
from pathlib import Path

import numpy as np
import pytest

from clpolicy import evaluate, load_machine, load_policy
from clpolicy.evaluation.corrections import under_sites
from clpolicy.language.site import load_site
from clpolicy.language.snapshots import with_snapshots
from clpolicy.machines.machine import machine_data
from clpolicy.runtime.binding.tunings import TuneCall
from clpolicy.runtime.store import Store
from tests.helpers import gpu, machine_of, measured, policy_of

V1 = Path(__file__).with_name("v1")


def test_policies_machines_and_tests(cli):
    status, output, _ = cli("test", V1 / "tests.yaml", V1 / "inline-tests.yaml")
    assert (status, output.splitlines()[-1]) == (0, "5 passed, 0 failed")


def test_a_written_machine_loads_whole():
    stored = json.loads((V1 / "machine.json").read_text())
    loaded = json.loads(json.dumps(machine_data(load_machine(V1 / "machine.json"))))
    assert loaded["problems"] == stored["problems"]
    for before, now in zip(stored["devices"], loaded["devices"], strict=True):
        assert {key: now[key] for key in before} == before


def test_ids_are_those_of_the_first_release():
    """Twins that differ only in facts which came later are still told apart by number."""
    twins = [gpu("A", platform="p", ecc=ecc, sub_group_size=32) for ecc in (True, False)]
    cards = [gpu("B", platform="p", global_memory=size, pci_id="0x56a0") for size in (1, 2)]
    assert [device.id for device in machine_of(*twins, *cards).devices] == [
        "gpu-1ba26d",
        "gpu-1ba26d-2",
        "gpu-3111f3",
        "gpu-162b1b",
    ]


def test_ids_and_measurements_are_found_again():
    device = measured(load_machine(V1 / "machine.yaml").devices[0], Store(str(V1)))
    assert (device.measured_gflops, device.measured_bandwidth, device.measured_host_bandwidth) == (
        3,
        2,
        1,
    )


MESA_NAMES = {
    "gfx1151, LLVM 20.1.8": "gpu-bac437",
    "gfx1151, ACO": "gpu-27144e",
    "strix_halo, ACO": "gpu-264a41",
    "strix_halo, LLVM 21.1": "gpu-089b39",
}


@pytest.mark.parametrize("now", MESA_NAMES)
def test_an_id_outlives_mesas_change_of_compiler_and_of_a_chips_name(now):
    name = f"AMD Radeon 8060S Graphics (radeonsi, {now}, DRM 3.64, 6.17)"
    machine = machine_of(gpu(name, platform="rusticl"))
    for stored in MESA_NAMES.values():
        assert evaluate(policy_of("a:"), machine, pins={"a": stored}).ok
        assert not evaluate(policy_of("a:", deny=[{"match": {"id": stored}}]), machine).ok


def test_a_tuning_is_found_again():
    policy = load_policy(V1 / "tuned/policy.yaml")
    candidates = evaluate(policy, load_machine(V1 / "machine.yaml"))["compute"].candidates
    combinations = [{"tile": tile, "type": np.float32, "mode": "a"} for tile in (8, 16)]
    call = TuneCall(with_snapshots(policy), "compute", (1024, "rows"), combinations)
    best, _ = call.stored_timings(candidates, Store(str(V1)))
    assert best == (candidates[1].facts.id, 1, 0.002)


def test_a_sites_file_denies_and_corrects():
    machine = under_sites([load_site(V1 / "site.yaml")], load_machine(V1 / "machine.yaml"))
    tesla, apu, _ = machine.devices
    assert (tesla.available, apu.global_memory) == (False, 8 * 2**30)
