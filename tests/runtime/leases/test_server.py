"""`run --wait` and `status` on a host that behaves as servers do."""

import os
import signal
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.helpers import python, run, slow, write
from tests.runtime.leases.serving import CLPOLICY, as_root, states, status


def holding(jobs, *options, **more):
    job = jobs("--wait", *options, **more)
    assert job.stdout.readline().strip(), job.stderr.read()
    return job


def waiting(jobs, *options, **more):
    job = jobs("--wait", *options, **more)
    said = job.stderr.readline()
    assert "waiting for Test GPU" in said
    return job, said


@pytest.mark.slow
def test_status_shows_holders_and_the_queue_and_a_waiter_says_what_it_waits_for(jobs, host):
    holder = holding(jobs, "--count", "2")
    first, said = waiting(jobs, command=("sh", "-c", "echo \x1b[2J" + "x" * 200))
    second, later = waiting(jobs)
    assert (f"process {holder.pid} (" in said, "1 waiting job" in later) == (True, True)
    host.steps("context")
    found = status(host)
    assert [piece["state"] for piece in found["hardware"]] == ["leased", "leased", "free"]
    (job,) = found["hardware"][1]["holders"]
    assert (job["pid"], job["user"]) == (holder.pid, psutil.Process().username())
    assert (job["command"].startswith("sh -c 'trap"), 1 < job["seconds"] < 300) == (True, True)
    assert [job["pid"] for job in found["waiting"]] == [first.pid, second.pid]
    text = run(*CLPOLICY, "status", environ=host.environ | {"CLPOLICY_CACHE_DIR": "fresh"}).stdout
    assert ("\x1b" in text, max(map(len, text.splitlines())), host.steps("context")) == (
        False,
        100,
        [],
    )
    holder.stdin.close()
    assert "starting on Test GPU" in first.stderr.readline()


@pytest.mark.slow
def test_a_stopped_waiter_is_passed_over_and_a_pair_is_not_overtaken(jobs, host):
    holder = holding(jobs)
    pair, _ = waiting(jobs, "--count", "2")
    single, _ = waiting(jobs)  # though a card is free
    pair.send_signal(signal.SIGSTOP)
    assert single.stdout.readline().strip()
    pair.send_signal(signal.SIGCONT)
    holder.stdin.close(), single.stdin.close()
    assert pair.stdout.readline().count(",") == 1


@pytest.mark.parametrize("sent", [signal.SIGTERM, slow(signal.SIGKILL)])
def test_a_lease_lasts_as_long_as_its_job_whatever_its_helper_is_sent(jobs, host, sent):
    job = holding(jobs, TEST_JOB=str(host.folder))
    for process in psutil.process_iter(["environ"]):
        is_ours = (process.info["environ"] or {}).get("TEST_JOB") == str(host.folder)
        if is_ours and (process.pid != job.pid or sent == signal.SIGTERM):
            process.send_signal(sent)
    assert states(host)[0] == "leased"
    job.stdin.close(), job.wait()
    assert states(host)[0] == "free"


@pytest.mark.slow
def test_a_job_in_namespaces_of_its_own_shares_the_leases_and_can_be_process_1(jobs, host):
    as_root()
    inside = host.folder / "inside"
    inside.mkdir()
    script = f'mount --bind {host.folder}/leases {inside} && mount -t tmpfs none /run && exec "$@"'
    container = "unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-c", script, "sh"
    code = "import os; os.closerange(3, 999); print(1, flush=True); input(); os.wait()"
    job = holding(
        jobs, before=container, command=(sys.executable, "-c", code), CLPOLICY_LEASE_DIR=str(inside)
    )
    (host.folder / "leases").rmdir()
    (holder,) = status(host)["hardware"][0]["holders"]
    assert [holder[key] for key in ("pid", "user", "command")] == [None] * 3
    assert "No child processes" in job.communicate("\n")[1]
    assert (job.returncode, states(host)[0]) == (1, "free")


@pytest.mark.slow
def test_two_accounts_share_the_hosts_leases_from_closed_homes(jobs, host):
    as_root()
    reading = "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"  # this Python
    with tempfile.TemporaryDirectory() as shared:
        Path(shared).chmod(0o1777)
        host.environ |= {"HOME": "/nonexistent", "TMPDIR": shared, "CLPOLICY_LEASE_DIR": ""}
        host.environ |= {"CLPOLICY_CACHE_DIR": "", "TEST_LOG": os.devnull}
        first, second = (
            (
                "setpriv",
                f"--reuid={uid}",
                f"--regid={uid}",
                "--clear-groups",
                *reading,
                "env",
                f"POCL_CACHE_DIR={shared}/{uid}",
            )
            for uid in (1, 65534)
        )
        holder = holding(jobs, "--count", "2", before=first)
        waiter, said = waiting(jobs, before=second)
        assert f"process {holder.pid} (daemon: sh" in said
        assert [job["user"] for job in status(host, *first)["waiting"]] == ["nobody"]
        holder.stdin.close()
        assert waiter.stdout.readline().strip()


@pytest.mark.slow
def test_the_sites_lease_is_for_run_alone(jobs, host):
    site = {"CLPOLICY_SITE": str(write("site.yaml", "{version: 1, lease: skip}"))}
    held = {jobs(**site).stdout.readline() for _ in range(3)}
    assert (len(held), states(host)) == (3, ["leased", "leased", "in use"])
    code = "import clpolicy; print(clpolicy.bind_roles('fastest-gpu')['compute'].facts.name)"
    assert python("-c", code, environ=host.environ | site).stdout == "Test GPU 0\n"


def test_a_job_with_no_lease_takes_the_free_one_of_equal_cards_unless_it_is_spread(jobs, host):
    write("tie.yaml", "{version: 1, roles: {a: {require: {type: gpu}, prefer: []}}}")
    write("spread.yaml", "{version: 1, layer: true, roles: {a: {extend: true, spread: true}}}")
    held = jobs("tie.yaml", "--wait").stdout.readline()
    assert jobs("tie.yaml").stdout.readline() != held
    assert jobs("tie.yaml", "spread.yaml").stdout.readline() == held


@pytest.mark.health
@pytest.mark.slow
@pytest.mark.parametrize("command", ["doctor", "bench", "explain", "tune"])
def test_nothing_of_ours_touches_a_card_that_another_has_leased(jobs, host, command):
    holding(jobs, CLPOLICY_CACHE_DIR=str(host.folder / "other"))
    host.steps("context")
    tune = """if True:
        import clpolicy
        role = {"prefer": [{"least": "clock_mhz"}], "require": {"type": "gpu"}}
        policy = {"version": 1, "roles": {"a": role}}
        clpolicy.bind_roles(policy).tune("a", lambda role: None)
    """
    words = {"tune": (sys.executable, "-c", tune), "bench": (*CLPOLICY, "bench", "GPU 0")}
    result = run(*words.get(command, (*CLPOLICY, command)), environ=host.environ, status=None)
    assert "leased by process" in result.stdout + result.stderr
    assert 0 not in {device for _, device in host.steps("context")}
