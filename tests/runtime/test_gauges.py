"""`free_memory` and `utilization`, from files laid out as amdgpu's are."""

from clpolicy.evaluation.evaluator import Evaluator
from clpolicy.evaluation.leasing import Occupancy

from clpolicy import evaluate, load_policy
from tests.helpers import cpu, gpu, in_child, machine_of, policy_of, write

CODE = """
    from pathlib import Path
    from clpolicy.runtime.live import gauges
    gauges._PCI_DEVICES = Path(os.environ["SYSFS"])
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
    outcome = Evaluator(load_policy(policy), machine, {}).run(occupancy=Occupancy({card: "leased"}))
    assert (outcome.plan.ok, outcome.awaited) == (False, {card})


def test_a_busy_card_counts_as_leased_for_a_moment_after_each_lease(host):
    write(host.folder / "0000:01:00.0" / "gpu_busy_percent", "100\n")
    code = """
        import time
        from pathlib import Path
        from clpolicy.evaluation.leasing import Occupancy
        from clpolicy.runtime.live import gauges
        gauges._PCI_DEVICES = Path(os.environ["SYSFS"])
        role = {"lease": "skip", "require": {"utilization": ">=0"}}
        roles = clpolicy.bind_roles({"version": 1, "roles": {"a": role}})
        chooser, card, seen = roles._now.result.chooser, roles["a"].facts.id, []
        for _ in range(2):
            for pause, leased in ((0, {card: "leased"}), (0, {}), (1.1, {})):
                time.sleep(pause)
                chooser._occupancy = chooser._settled(Occupancy(leased))
                seen.append(card in chooser._occupancy.leased)
        print(json.dumps(seen))
    """
    assert in_child(code, **host.environ, SYSFS=str(host.folder)) == [True, True, False] * 2
