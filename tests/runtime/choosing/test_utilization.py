"""`free_memory` and `utilization`, from files laid out as amdgpu's are."""

from clpolicy import evaluate, load_policy
from clpolicy.evaluation.evaluator import Evaluator
from clpolicy.evaluation.occupancy import Occupancy
from clpolicy.runtime.choosing import utilization
from clpolicy.runtime.opencl.devices import Device
from clpolicy.runtime.system.usage import Usage
from tests.helpers import cpu, gpu, in_child, machine_of, policy_of, write

CODE = """
    from pathlib import Path
    from clpolicy.runtime.system import usage
    usage._PCI_DEVICES = Path(os.environ["SYSFS"])
    def bound(role):
        facts = clpolicy.bind_roles({"version": 1, "roles": {"a": role}})["a"].facts
        return [facts.name, facts.free_memory, facts.utilization]
    print(json.dumps([
        bound({"require": {"type": "gpu"}}),
        bound({"require": {"free_memory": ">=4 GiB"}}),
        bound({"require": {"type": "gpu"}, "prefer": [{"most": "utilization"}]}),
    ]))
"""


def test_gauges_are_read_only_if_the_policy_names_them(host):
    for card, (used, busy) in enumerate([(7, 90), (1, 5)], start=1):
        values = {"mem_info_vram_total": 2**33, "mem_info_vram_used": used * 2**30}
        for name, value in (values | {"gpu_busy_percent": busy}).items():
            write(host.folder / f"0000:0{card}:00.0" / name, f"{value}\n")
    environ = {"SYSFS": str(host.folder), "POCL_MEMORY_LIMIT": "1"}
    assert in_child(CODE, **host.environ, **environ) == [
        ["Test GPU 0", None, None],
        ["Test GPU 1", 7 * 2**30, 5],
        ["Test GPU 0", 2**30, 90],
    ]


def test_a_role_waits_for_a_card_that_its_holder_has_filled():
    machine = machine_of(gpu("card", global_memory="8 GiB", free_memory="1 GiB"), cpu())
    rules = [{"match": {"free_memory": ">=4 GiB"}}, {"match": {"type": "cpu"}}]
    policy, card = policy_of({"a": {"lease": "wait", "rules": rules}}), machine.devices[0].id
    assert evaluate(policy, machine)["a"].chosen[0].facts.name == "cpu"
    outcome = Evaluator(load_policy(policy), machine).run(occupancy=Occupancy({card: "leased"}))
    assert (outcome.plan.ok, outcome.awaited) == (False, {card})


def test_a_partition_does_not_get_its_whole_cards_figures(monkeypatch):
    machine = machine_of(gpu("gfx942", pci="03:00.0", global_memory="24 GiB"))
    monkeypatch.setattr(utilization, "usage_from_sysfs", lambda _: Usage(192 * 2**30, 2**37, 50))
    (device,) = utilization.with_utilization(machine, {machine.devices[0].id: Device(0, 0)}).devices
    assert (device.free_memory, device.utilization) == (None, None)
