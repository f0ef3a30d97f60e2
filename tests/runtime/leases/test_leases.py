"""Real processes that share two GPUs and a CPU."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pytest

from clpolicy import evaluate, load_machine
from tests.drivers import build_computing_driver
from tests.helpers import ROOT, eventually, in_child, policy_of, python, run, unwrapped, write

RULES = [{"match": {"type": "gpu"}}, {"match": {"type": "cpu"}}]
SKIP, WAIT = ({"a": {"lease": lease, "rules": RULES}} for lease in ("skip", "wait"))
FIRST = {"lease": "wait", "require": {"name": "GPU 0"}}
SECOND = {"lease": "wait", "require": {"name": "GPU 1"}}
SERVER = """
import gc, json, os, signal, sys, time, clpolicy
signal.signal(signal.SIGINT, signal.default_int_handler)
kept = []
def bind(roles, **options):
    kept.append(clpolicy.bind_roles({"version": 1, "roles": roles}, **options))
    facts = [member.facts for binding in kept[-1].values() for member in binding.members]
    return ["cpu" if "cpu" in device.type else device.name[-1] for device in facts]
for line in sys.stdin:
    try:
        answer = eval(line)
    except (clpolicy.PolicyError, KeyboardInterrupt) as error:
        answer = f"{type(error).__name__}: {error}"
    print(json.dumps(answer, default=str), flush=True)
"""


class Job:
    """A process that evaluates the lines that it is sent."""

    def __init__(self, environ, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(
            [sys.executable, "-c", SERVER], env=environ, **pipes, **options
        )
        self.pid = self.process.pid

    def send(self, line):
        print(line, file=self.process.stdin, flush=True)

    def answer(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, line):
        self.send(line)
        return self.answer()

    def bind(self, roles, **options):
        return self.ask(f"bind({roles}, **{options})")

    def wait_for(self, roles):
        """Start a bind, and return once it is waiting."""
        self.send(f"bind({roles}, timeout=200)")
        assert eventually(self.has_marks)

    def has_marks(self):
        files = Path(f"/proc/{self.pid}/fdinfo").iterdir()
        try:
            lines = [line for file in files for line in file.read_text().splitlines()]
            return any("OFDLCK" in line and int(line.split()[-2]) >> 60 < 3 for line in lines)
        except OSError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def start(host):
    jobs = []

    def start(umask=-1, **environ):
        jobs.append(Job(os.environ | host.environ | environ, umask=umask))
        return jobs[-1]

    yield start
    for job in jobs:
        job.kill()


@pytest.mark.slow
def test_skip_falls_to_the_next_device_and_an_error_names_the_holders(start, host, folder):
    jobs = [start() for _ in range(4)]
    assert [job.bind(SKIP) for job in jobs[:3]] == [["0"], ["1"], ["cpu"]]
    write("policy.yaml", json.dumps(policy_of(SKIP)))
    texts = [
        jobs[3].bind(SKIP),
        python("-m", "clpolicy", "devices", "--all", environ=host.environ).stdout,
    ]
    texts += [python("-m", "clpolicy", "explain", environ=host.environ, status=1).stdout]
    assert all(f"by process {job.pid}" in unwrapped(text) for job in jobs[:3] for text in texts)
    assert jobs[3].bind({"a": {"rules": RULES}}) == ["0"]  # leases bind only those who ask
    report = load_machine(write("report.json", jobs[2].ask("kept[0].report()")))
    assert [device.available for device in report.devices] == [False, False, True]
    assert evaluate(policy_of(SKIP), report)["a"].chosen[0].facts.type == ("cpu",)


@pytest.mark.slow
def test_a_rule_can_go_without(start):
    roles = {"a": {"rules": [{"match": {"name": "GPU 0"}, "lease": "skip"}, RULES[1]]}}
    assert [start().bind(roles) for _ in range(3)] == [["0"], ["cpu"], ["cpu"]]


def test_waiters_take_peers_in_turn_and_never_fall(start):
    first, second, *waiters = (start() for _ in range(4))
    assert [first.bind(WAIT), second.bind(WAIT)] == [["0"], ["1"]]
    assert f"process {first.pid}" in waiters[0].bind(WAIT, timeout=0.1)
    assert waiters[0].bind({"a": WAIT["a"] | {"optional": True}}) == []
    for waiter in waiters:
        waiter.wait_for(WAIT)
    second.kill()
    assert waiters[0].answer() == ["1"]
    assert start().bind(SKIP) == ["cpu"]
    first.ask("kept[0].close()")
    assert waiters[1].answer() == ["0"]


@pytest.mark.slow
def test_count_all_adds_the_free_peers(start):
    start().bind({"a": FIRST})
    assert start().bind({"a": WAIT["a"] | {"count": "all"}}) == ["1"]


@pytest.mark.slow
def test_roles_wanted_in_opposite_orders_are_taken_all_at_once(start):
    holder, one, other = start(), start(), start()
    holder.bind({"a": FIRST})
    one.wait_for({"a": FIRST, "b": SECOND})
    other.wait_for({"a": SECOND, "b": FIRST})
    assert "promised" in holder.bind({"a": SECOND})  # so neither waiter holds half of its roles
    holder.kill()
    assert one.answer() == ["0", "1"]
    one.kill()
    assert other.answer() == ["1", "0"]


def test_a_process_that_holds_a_lease_never_waits(start):
    one, other = start(), start()
    one.bind({"a": FIRST})
    other.bind({"a": SECOND})
    assert "holds a lease, so it does not wait" in one.bind({"a": SECOND})


def test_when_a_lease_ends(start):
    holder, other = start(), start()

    def best_free():
        found = other.bind(SKIP)
        other.ask("kept[-1].close()")
        return found

    assert [holder.bind(SKIP), holder.bind(WAIT)] == [["0"], ["0"]]
    holder.ask("kept[0].close()")
    assert best_free() == ["1"]  # the other Roles still needs it
    holder.ask("kept[1].switch('a', 'GPU 1')")
    assert best_free() == ["0"]
    assert "NoDeviceError" in holder.ask("kept[1].switch('a', 'no such card')")
    holder.ask("kept[1].switch('a', None), kept.clear(), gc.collect()")
    assert best_free() == ["1"]


@pytest.mark.health
@pytest.mark.slow
def test_the_lease_on_a_broken_device_is_given_back_and_a_held_one_is_not_tried(start, host):
    assert start(TEST_FAULT="0 launch wrong", POCL_X="1").bind(SKIP) == ["1"]
    host.steps("launch")
    assert [start().bind(SKIP), start().bind(SKIP)] == [["0"], ["cpu"]]
    assert [device for _, device in host.steps("launch")] == [0, 2]


def test_a_forked_child_that_outlives_its_parent_holds_nothing(start):
    holder = start()
    holder.bind(SKIP)
    child = holder.ask("os.fork() or time.sleep(100)")
    holder.kill()
    try:
        assert start().bind({"a": FIRST}, timeout=10) == ["0"]
    finally:
        os.kill(child, signal.SIGKILL)


def test_ctrl_c_ends_a_wait_and_leaves_nothing(start):
    waiter = start()
    start().bind({"a": FIRST})
    waiter.wait_for({"a": FIRST})
    waiter.process.send_signal(signal.SIGINT)
    assert (waiter.answer(), waiter.has_marks()) == ("KeyboardInterrupt: ", False)


@pytest.mark.slow
def test_one_card_through_two_drivers(start, host):
    other_driver = build_computing_driver(host.folder, over_system_pocl=True)
    assert start().bind(SKIP) == ["0"]
    assert start(OCL_ICD_VENDORS=str(other_driver)).bind(SKIP) == ["1"]


@pytest.mark.slow
def test_links_garbage_and_deletion_change_nothing(start, host):
    leases, target = host.folder / "leases", write(host.folder / "target", "mine")
    (leases / "0000:01:00.0").symlink_to(target)
    (leases / "garbage").write_bytes(bytes(range(256)))
    assert start().bind(SKIP) == ["0"]
    shutil.rmtree(leases)
    assert (start().bind(SKIP), target.read_text()) == (["1"], "mine")


@pytest.mark.slow
def test_another_user_with_another_umask(start):
    with tempfile.TemporaryDirectory() as shared:
        Path(shared).chmod(0o755)
        environ = {"CLPOLICY_LEASE_DIR": f"{shared}/leases"}
        holder = start(umask=0o077, **environ)
        holder.bind(SKIP)
        code = """
            import hashlib  # The other user may not be able to read this Python.
            from pathlib import Path
            from clpolicy.runtime.leases.table import table_at
            if os.geteuid() == 0:
                os.setuid(54321)
            table = table_at(Path(os.environ["CLPOLICY_LEASE_DIR"]))
            (holder,) = table.look(["0000:01:00.0"]).holders
            print(holder.pid)
        """
        assert in_child(code, **environ) == holder.pid
        assert Path(shared, "leases").stat().st_mode & 0o7777 == 0o1777


@pytest.mark.slow
def test_the_folders_missing_parents_are_open_to_all_whatever_the_umask(start, host):
    leases = host.folder / "site/of/leases"
    assert start(umask=0o077, CLPOLICY_LEASE_DIR=str(leases)).bind(SKIP) == ["0"]
    modes = [folder.stat().st_mode & 0o7777 for folder in (leases, *list(leases.parents)[:2])]
    assert modes == [0o1777, 0o755, 0o755]


@pytest.mark.slow
def test_a_daemon_that_has_closed_all_descriptors_takes_a_real_lease(start, folder):
    daemon = start()
    daemon.bind(SKIP)
    daemon.ask("os.closerange(3, 1024), kept.extend(open(f'log{n}', 'w+') for n in range(12))")
    assert (daemon.bind(SKIP), start().bind(SKIP)) == (["0"], ["1"])
    daemon.ask("kept[0].close(), kept[-1].close()")
    assert daemon.ask("sum(log.write('x') + (log.flush() or 0) for log in kept[1:-1])") == 12


def test_an_unusable_folder_is_a_clear_error(start):
    assert "lease folder /dev/null/x cannot" in start(CLPOLICY_LEASE_DIR="/dev/null/x").bind(SKIP)


@pytest.mark.slow
def test_under_run_the_command_shares_the_lease_until_it_exits(start, host, folder):
    write("policy.yaml", json.dumps(policy_of({"a": FIRST, "unused": SECOND})))
    inner = f"import clpolicy; print(clpolicy.bind_roles({policy_of(WAIT)})['a'].facts.name)"
    script = 'sleep 20 >/dev/null & "$0" -c "$1"; read _'
    command = (
        sys.executable,
        "-m",
        "clpolicy",
        "run",
        "--",
        "sh",
        "-c",
        script,
        sys.executable,
        inner,
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | host.environ, **pipes) as shell:
        assert shell.stdout.readline() == b"Test GPU 0\n"
        late = run(*command[:4], "--timeout=0.1", "--", "true", environ=host.environ, status=125)
        assert f"process {shell.pid}" in late.stderr
        assert start().bind({"a": SECOND}, timeout=0) == ["1"]
    assert start().bind({"a": FIRST}, timeout=10) == ["0"]  # though `sleep` lives on


@pytest.mark.slow
def test_least_used_spreads_processes_that_start_together(start):
    roles, jobs = {"a": {"spread": "least-used", "rules": RULES}}, [start() for _ in range(6)]
    for job in jobs:
        job.send(f"bind({roles})")
    places = [job.answer() for job in jobs]
    assert sorted(places) == [["0"]] * 3 + [["1"]] * 3
    assert [job.bind(roles) for job in jobs] == places
    leaving = jobs[places.index(["1"])]
    report = load_machine(json.loads(leaving.ask("kept[-1].report()")))
    assert evaluate(policy_of(roles), report)["a"].chosen[0].facts.name == "Test GPU 1"
    leaving.kill()
    assert start().bind(roles) == ["1"]


@pytest.mark.parametrize("kind", ["pool", "executor"])
@pytest.mark.slow
def test_the_example_pool_spreads_evenly(host, kind):
    output = python(ROOT / "examples/pool/main.py", kind, environ=host.environ).stdout
    assert output.splitlines() == ["Test GPU 0: 2 workers", "Test GPU 1: 2 workers", "total 960"]


@pytest.mark.slow
def test_pytest_xdist_spreads_evenly(host, folder):
    write("policy.yaml", json.dumps(policy_of({"a": {"spread": "least-used", "rules": RULES}})))
    test = """
        import clpolicy, os, pathlib
        pathlib.Path(f"worker-{os.getpid()}").write_text(clpolicy.bind_roles()["a"].facts.name)
        def test_it(): pass
    """
    python("-m", "pytest", "-n", 4, write("test_it.py", test), environ=host.environ)
    assert Counter(p.read_text() for p in folder.glob("worker-*")) == {
        f"Test GPU {n}": 2 for n in "01"
    }


STRESS = """
import fcntl, os, sys, time, clpolicy
policy = {"version": 1, "roles": {"a": {"lease": "wait"}}}
for turn in range(10):
    with clpolicy.bind_roles(policy) as roles, open(roles["a"].facts.id, "w") as proof:
        fcntl.flock(proof, fcntl.LOCK_EX | fcntl.LOCK_NB)  # which raises beside a second holder
        open(f"began-{os.getpid()}", "w").close()
        time.sleep(0.02)
"""


@pytest.mark.slow
def test_thirty_two_processes_on_three_devices_while_some_are_killed(host, start, folder):
    environ, rng = os.environ | host.environ | {"POCL_TEST_GPUS": "3"}, random.Random(0)
    workers = [subprocess.Popen([sys.executable, "-c", STRESS], env=environ) for _ in range(32)]
    victims = rng.sample(workers, 8)
    for victim in victims:
        assert eventually(Path(f"began-{victim.pid}").exists)
        time.sleep(rng.random() / 10)
        victim.kill()
    statuses = {worker: worker.wait(timeout=200) for worker in workers}
    assert all(status == 0 or w in victims for w, status in statuses.items())
    assert set(statuses.values()) == {0, -signal.SIGKILL}
    assert start(POCL_TEST_GPUS="3").bind({"a": {"lease": "skip", "count": 3}}) == ["0", "1", "2"]


@pytest.mark.parametrize("refusals", [1, 21], ids=["for a moment", "for long"])
@pytest.mark.health
@pytest.mark.slow
def test_a_waiter_gets_a_card_that_is_still_busy_when_its_lease_ends(start, host, refusals):
    holders, waiter = [start(), start()], start(TEST_FAULT="0 context busy")
    assert [job.bind(WAIT) for job in holders] == [["0"], ["1"]]
    waiter.ask("signal.signal(signal.SIGALRM, lambda *_: os.environ.pop('TEST_FAULT'))")
    waiter.wait_for(WAIT)
    holders[0].kill()
    tries = []
    assert eventually(
        lambda: tries.extend(host.steps("context")) or tries.count((waiter.pid, 0)) >= refusals
    )
    os.kill(waiter.pid, signal.SIGALRM)
    assert waiter.answer() == ["0"]


@pytest.mark.health
@pytest.mark.slow
def test_trying_the_drivers_anew_makes_no_context_on_a_leased_card(start, host):
    assert start().bind(SKIP) == ["0"]
    host.steps("context")
    assert start(CUDA_CACHE_PATH="elsewhere").bind(SKIP) == ["1"]
    assert {device for _, device in host.steps("context")} == {1, 2}


@pytest.mark.slow
def test_run_does_not_wait_for_the_device_of_another_role(start, host, folder):
    assert start().bind({"a": FIRST}) == ["0"]
    roles = {"a": FIRST, "b": {"require": {"type": "cpu"}}, "c": {"same_device_as": "a"}}
    write("policy.yaml", json.dumps(policy_of(roles)))
    python("-m", "clpolicy", "run", "--role", "b", "--", "true", environ=host.environ)
    arguments = "run", "--role", "c", "--timeout", 0, "--", "true"
    assert (
        "timed out" in python("-m", "clpolicy", *arguments, environ=host.environ, status=125).stderr
    )


@pytest.mark.health
@pytest.mark.slow
def test_a_given_environ_names_the_lease_folder_also_for_trying_the_drivers(start, host):
    assert start().bind(SKIP) == ["0"]
    host.steps("context")
    job = start(CLPOLICY_LEASE_DIR=str(host.folder / "other"), CUDA_CACHE_PATH="elsewhere")
    assert job.bind(SKIP, environ={"CLPOLICY_LEASE_DIR": str(host.folder / "leases")}) == ["1"]
    assert {device for _, device in host.steps("context")} == {1, 2}


def test_tune_keeps_no_lease_on_a_card_that_has_lost(start):
    tuner = start()
    tuner.bind({"a": {"rules": [RULES[0] | {"lease": "skip"}, RULES[1]]}})
    work = "lambda binding: time.sleep(0.02 if 'gpu' in binding.facts.type else 0.002)"
    assert tuner.ask(f"kept[0].tune('a', {work}, again=True).facts.type") == ["cpu"]
    assert start().bind({"a": {"lease": "skip", "count": 2, "rules": RULES}}) == ["0", "1"]
