"""A server on which not everyone takes a lease: two equal cards, and real processes."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.helpers import ROOT, eventually, in_child, need, policy_of, python, run, write
from tests.runtime.leases.serving import CLPOLICY, as_root, states, status

# It prints the last digit of each of its cards' UUIDs, which is the card's number plus one.
SHOW = "sh", "-c", 'echo "cards $(echo "$CUDA_VISIBLE_DEVICES" | grep -o ".,\\|.$" | tr -d ",\\n")"'
STAY = *SHOW[:2], f"{SHOW[2]}; read _"
# Inside a container, an id that NVML gives is not trusted, as the mock opens no device.
IS_OUTSIDE_A_CONTAINER = Path("/proc/self/ns/pid").stat().st_ino == 0xEFFFFFFC
WAITING = policy_of("a: {rules: [{match: {type: gpu}, lease: wait}, {match: {}}]}")


@pytest.fixture(autouse=True)
def server(host):
    host.as_a_server()


def cards_of(job):
    """Return the numbers of the cards on which a job has started. The CPU has none."""
    line = job.stdout.readline()
    assert line.startswith("cards"), job.stderr.read()
    return [int(digit) - 1 for digit in line.removeprefix("cards").strip()]


def queued(jobs, *options, **more):
    job = jobs(*options, command=STAY, **more)
    said = job.stderr.readline()
    assert "waiting for" in said
    return job, said


def refusal(host, *options, **environ):
    """Return the first line of the error with which `run` fails."""
    result = run(
        *CLPOLICY, "run", *options, "--", "true", environ=host.environ | environ, status=125
    )
    return next(line for line in result.stderr.splitlines() if line.startswith("error: "))


@pytest.mark.slow
def test_a_job_keeps_off_a_filled_card_and_waits_for_its_memory(jobs, host):
    host.fill(0, 15)
    assert cards_of(jobs("--wait", command=STAY)) == [1]
    waiter, said = queued(jobs, "--wait")
    assert "a program that has no lease" in said
    loads = host.nvml_loads()
    time.sleep(1.5)
    assert (waiter.poll(), host.nvml_loads()) == (None, loads)
    host.fill(0, 8)
    assert cards_of(waiter) == [0]


@pytest.mark.slow
def test_explain_says_that_a_program_would_wait_only_while_no_card_is_free(host, folder):
    write("policy.yaml", json.dumps(WAITING))
    host.fill(0, 15)
    assert "would wait" not in run(*CLPOLICY, "explain", environ=host.environ).stderr
    host.fill(1, 15)
    assert "would wait" in run(*CLPOLICY, "explain", environ=host.environ, status=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("checks_health", ["on", "off"])
@pytest.mark.parametrize("obstacle", ["used", "busy"])
def test_a_queue_outwaits_a_card_that_is_full_when_its_lease_ends(
    jobs, host, obstacle, checks_health
):
    host.environ |= {"POCL_TEST_GPUS": "1", "CLPOLICY_HEALTH_CHECK": checks_health}
    holder = jobs("--wait", command=STAY)
    assert cards_of(holder) == [0]
    first, second = (queued(jobs, "--wait")[0] for _ in range(2))
    sign = write(host.folder / f"0.{obstacle}", "15")
    holder.kill()
    time.sleep(6)  # This is longer than a card is given to change hands.
    assert eventually(lambda: len(status(host)["waiting"]) == 2)
    sign.unlink()
    assert cards_of(first) == [0]
    first.stdin.close()
    assert cards_of(second) == [0]


@pytest.mark.slow
def test_a_bind_waits_for_a_card_that_refuses_a_context_and_says_so_at_its_timeout(host):
    for card in "01":
        write(host.folder / f"{card}.busy", "")
    code = f"""
        try:
            clpolicy.bind_roles({WAITING}, timeout=0.5)
        except clpolicy.NoDeviceError as error:
            print(json.dumps(str(error).splitlines()[0]))
    """
    first_line = in_child(code, **host.environ)
    assert first_line.startswith("The wait timed out: Test GPU 0 (gpu-")
    assert first_line.endswith("are busy: no context can be made there.")


def test_only_a_bind_that_leases_reads_memory_and_its_own_cards_are_never_occupied(host):
    host.fill(0, 15)
    code = f"""
        from pathlib import Path
        folder = Path(os.environ["TEST_SERVER"])
        def bound(policy, **options):
            with clpolicy.bind_roles(policy, timeout=0, **options) as roles:
                return [roles["a"].facts.name[-1], (folder / "loads").read_text() != ""]
        seen = [bound({policy_of("a:")}, devices="cpu"), bound({WAITING})]
        (folder / "1.used").write_text("15")
        seen.append(bound({WAITING}))
        (folder / "0.used").write_text(f"15 {{os.getpid()}}")
        print(json.dumps([*seen, bound({WAITING})]))
    """
    plain, leasing, with_a_context, by_cuda = in_child(code, **host.environ)
    assert (plain[1], leasing, with_a_context[0]) == (False, ["1", True], "1")
    assert by_cuda[0] == ("0" if IS_OUTSIDE_A_CONTAINER else "1")


def test_plain_jobs_spread_over_equal_cards_and_status_names_them(jobs, host):
    started = [jobs(command=STAY) for _ in range(4)]
    places = [cards_of(job) for job in started]
    assert sorted(places) == [[0], [0], [1], [1]]
    found = status(host)["hardware"]
    assert [piece["state"] for piece in found] == ["in use", "in use", "free"]
    for card in (0, 1):
        expected = {job.pid for job, place in zip(started, places, strict=True) if place == [card]}
        assert {job["pid"] for job in found[card]["jobs"]} == expected


@pytest.mark.slow
def test_a_plain_job_says_that_its_card_is_taken_and_leaves_no_trace(jobs, host):
    host.fill(1, 9)
    holder = jobs("--wait", command=STAY)
    assert cards_of(holder) == [0]
    for device, why in [("gpu:0", f"leased by process {holder.pid}"), ("gpu:1", "occupied")]:
        result = run(*CLPOLICY, "run", "--device", device, "--", "true", environ=host.environ)
        assert f"which is {why}" in result.stderr
    host.fill(1, 0)
    assert run(*CLPOLICY, "run", "--", "true", environ=host.environ).stderr == ""
    assert eventually(lambda: states(host) == ["leased", "free", "free"])


@pytest.mark.slow
def test_a_plain_job_starts_where_the_table_of_leases_is_unusable(host):
    environ = host.environ | {"CLPOLICY_LEASE_DIR": "/dev/null/leases"}
    result = run(*CLPOLICY, "run", "--", *SHOW, environ=environ)
    assert (result.stdout, "will not see this one" in result.stderr) == ("cards 1\n", True)
    assert "cannot be used" in refusal(host, "--wait", **environ)


@pytest.mark.slow
def test_a_timeout_needs_a_wait_and_the_sites_lease_is_not_for_env(jobs, host):
    site = {"CLPOLICY_SITE": str(write("site.yaml", "{version: 1, lease: wait}"))}
    assert "add --wait" in refusal(host, "--timeout", "1")
    holder = jobs("--count", "2", "--timeout", "1", command=STAY, **site)
    assert cards_of(holder) == [0, 1]
    line = refusal(host, "--timeout", "0", **site)
    assert line.startswith("error: The wait timed out: Test GPU 0 (gpu-")
    assert line.endswith(f"are leased by process {holder.pid}.")
    shown = run(*CLPOLICY, "env", "--count", "all", "--format=json", environ=host.environ | site)
    assert (json.loads(shown.stdout)["CUDA_VISIBLE_DEVICES"].count(","), shown.stderr) == (1, "")


@pytest.mark.slow
def test_status_shows_memory_processes_denials_and_wishes(jobs, host):
    host.environ |= {"POCL_TEST_GPUS": "3", "POCL_DEVICES": "pthread " * 3 + "pthread"}
    site = "{version: 1, deny: [{match: {pci: '03:00.0'}, reason: it overheats}]}"
    host.environ["CLPOLICY_SITE"] = str(write("site.yaml", site))
    host.fill(0, 15, os.getpid())
    host.fill(1, 1, 2**22 - 1)  # No process here has this id.
    waiter, _ = queued(jobs, "--wait", "--count", "2")
    found = status(host)
    first, second, third, _ = found["hardware"]
    assert [(piece["pci"], piece["state"]) for piece in (first, second, third)] == [
        ("0000:01:00.0", "in use"),
        ("0000:02:00.0", "free"),
        ("0000:03:00.0", "denied"),
    ]
    assert first["memory"] == {"used": 15 * 2**30, "total": 16 * 2**30}
    named = [(process["pid"], process["memory"]) for process in first["processes"]]
    assert (named, second["processes"]) == (
        [(os.getpid(), 15 * 2**30)] * IS_OUTSIDE_A_CONTAINER,
        [],
    )
    ((pid, wants),) = ((job["pid"], job["wants"]) for job in found["waiting"])
    assert (pid, wants) == (waiter.pid, {"ids": first["ids"] + second["ids"], "count": 2})
    text = run(*CLPOLICY, "status", environ=host.environ).stdout
    for shown in ("15.0 of 16.0 GiB", "it overheats", f"wants {first['ids'][0]} and"):
        assert shown in " ".join(text.split())
    assert "busy" not in text.splitlines()[0]


@pytest.mark.slow
def test_the_manual_shows_the_whole_output_of_status(jobs, host, folder):
    for name in ("solve", "render", "ensemble", "quick", "train.py"):
        write(name, "#!/bin/bash\necho cards; exec -a ./$(basename $0) cat").chmod(0o755)
    page = (ROOT / "docs/administration.md").read_text("utf-8")
    host.environ |= {"POCL_TEST_GPUS": "5", "POCL_DEVICES": "pthread " * 4 + "pthread"}
    host.environ["TEST_GPU_NAME"] = "NVIDIA T4"
    host.environ["CLPOLICY_SITE"] = str(
        write("site.yaml", re.search(r"(?s)```yaml\n(.*?)```", page)[1])
    )
    with subprocess.Popen("./train.py", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as train:
        host.fill(0, 6), host.fill(1, 14, train.pid), host.fill(2, 1)
        write("plain.yaml", "{version: 1, roles: {a: {lease: 'off'}}}")
        cards_of(jobs(command=["./solve"]))
        cards_of(jobs("plain.yaml", command=["./render"]))
        for name, cards, count in (("ensemble", "gpu:0,gpu:4", "2"), ("quick", "gpu:4", "1")):
            waiter = jobs("--device", cards, "--count", count, command=[f"./{name}"])
            assert "waiting for" in waiter.stderr.readline()
        shown = run(*CLPOLICY, "status", environ=host.environ).stdout
    shown = shown.replace(str(folder), "/etc/xdg/clpolicy")

    def without_what_varies(text):
        text = re.sub(r"(?m)^ +\S+ +[0-9]+ +[0-9hms ]+s  ", "", text)
        return (text if IS_OUTSIDE_A_CONTAINER else re.sub(".*train.*", "", text)).split()

    in_the_page = re.search(r"(?s)\$ clpolicy status\n(.*?)```", page)[1]
    assert without_what_varies(shown) == without_what_varies(in_the_page)


@pytest.mark.slow
def test_nvml_in_a_container_names_no_process_that_only_has_the_same_id(host):
    as_root()
    host.fill(0, 15, 1)
    first, *_ = status(host, "unshare", "--pid", "--fork", "--mount-proc")["hardware"]
    assert (first["state"], first["processes"]) == ("in use", [])


def workers(count, *before):
    """Return a command that starts so many `run --wait`, and ends at a line of input."""
    worker = shlex.join(
        [*before, *CLPOLICY, "run", "--wait", "--", *STAY[:2], f"{SHOW[2]}; sleep 60"]
    )
    return "sh", "-c", f"{worker} & " * count + "read _"


@pytest.mark.parametrize("clears_the_environment", [False, True])
@pytest.mark.slow
def test_workers_share_out_their_ancestors_cards_and_keep_them(jobs, host, clears_the_environment):
    as_it_was = [f"{name}={value}" for name, value in (os.environ | host.environ).items()]
    before = ("env", "-i", *as_it_was) if clears_the_environment else ()
    family = jobs("--wait", "--count", "2", command=workers(3, *before))
    try:
        assert sorted(cards_of(family) for _ in range(3)) == [[0], [0], [1]]
        holders = [[job["pid"] for job in piece["holders"]] for piece in status(host)["hardware"]]
        assert holders == [[family.pid], [family.pid], []]
        family.stdin.close(), family.wait()
        assert states(host) == ["leased", "leased", "free"]
    finally:
        os.killpg(family.pid, signal.SIGKILL)


@pytest.mark.slow
def test_a_spawned_worker_takes_its_parents_card_though_that_is_full_and_another_is_free(
    host, folder
):
    program = f"""
        import multiprocessing, os, pathlib, clpolicy
        def card(_):
            return clpolicy.bind_roles({WAITING})["a"].facts.name
        if __name__ == "__main__":
            with clpolicy.bind_roles({WAITING}, devices="gpu:1"):
                pathlib.Path(os.environ["TEST_SERVER"], "1.used").write_text("15")
                with multiprocessing.get_context("spawn").Pool(2) as pool:
                    print(*pool.map(card, range(2)))
    """
    assert (
        python(write("main.py", program), environ=host.environ).stdout == "Test GPU 1 Test GPU 1\n"
    )


@pytest.mark.slow
def test_a_real_launch_fails_with_the_command_that_makes_it_work(host, folder):
    need("mpiexec")
    environ = host.environ | {"OMPI_MCA_rmaps_base_oversubscribe": "1"}
    environ |= {"OMPI_MCA_oob_tcp_if_include": "lo"}
    environ |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    environ["CLPOLICY_SITE"] = str(write("site.yaml", "{version: 1, lease: wait}"))
    write("policy.yaml", "{version: 1, roles: {a: {require: {type: gpu}, spread: true}}}")
    barrier = "touch $0$OMPI_COMM_WORLD_RANK; until [ $(ls $0? | wc -l) = 3 ]; do sleep 0.1; done"
    launch = "mpiexec", "-n", 3, *CLPOLICY, "run", "--", "sh", "-c", f"{barrier}; {SHOW[2]}"
    failed = run(*launch, "first", environ=environ, status=125)
    assert "`clpolicy run --wait --count 2 --` in front of the launcher" in failed.stderr
    ended = run(
        *CLPOLICY,
        "run",
        "fastest-gpu",
        "--wait",
        "--count",
        2,
        "--",
        *launch,
        "second",
        environ=environ,
    )
    assert sorted(ended.stdout.splitlines()) == ["cards 1", "cards 1", "cards 2"]


@pytest.mark.slow
def test_a_rank_still_waits_for_a_job_that_is_no_rank(jobs, host):
    ranks = [{"MPI_LOCALRANKID": str(rank), "MPI_LOCALNRANKS": "2"} for rank in range(2)]
    other = jobs("--wait", command=STAY)
    assert [cards_of(other), cards_of(jobs("--wait", command=STAY, **ranks[0]))] == [[0], [1]]
    second, _ = queued(jobs, "--wait", **ranks[1])
    other.stdin.close()
    assert cards_of(second) == [0]


@pytest.mark.slow
def test_a_rank_does_not_queue_behind_a_job_that_needs_another_ranks_card(jobs, host):
    ranks = [{"MPI_LOCALRANKID": str(rank), "MPI_LOCALNRANKS": "2"} for rank in range(2)]
    assert cards_of(jobs("--wait", command=STAY, **ranks[0])) == [0]
    queued(jobs, "--wait", "--count", "2")
    assert "in front of the launcher" in refusal(host, "--wait", "--timeout", "30", **ranks[1])


@pytest.mark.slow
def test_a_job_does_not_wait_for_the_memory_of_an_ancestor_that_has_no_lease(host):
    inner = shlex.join([*CLPOLICY, "run", "--wait", "--timeout", "0", "--", *SHOW])
    script = f'echo 15 > "$TEST_SERVER/0.used"; {inner}'
    assert (
        run(*CLPOLICY, "run", "--", "sh", "-c", script, environ=host.environ).stdout == "cards 1\n"
    )


@pytest.mark.slow
def test_a_waiter_obeys_the_sites_file_of_the_present(jobs, host):
    site = write("site.yaml", "version: 1")
    host.environ["CLPOLICY_SITE"] = str(site)
    holders = [jobs("--wait", "--device", f"gpu:{card}", command=STAY) for card in (0, 1)]
    assert [cards_of(holder) for holder in holders] == [[0], [1]]
    waiter, _ = queued(jobs, "--wait")
    site.write_text("{version: 1, deny: [")
    time.sleep(6)  # It looks at least every five seconds, and must outlive the slip.
    shown = run(*CLPOLICY, "status", environ=host.environ, status=2)
    assert (str(waiter.pid) in shown.stdout, "not valid YAML" in shown.stderr) == (True, True)
    site.write_text("{version: 1, deny: [match: {pci: '01:00.0'}]}")
    holders[0].stdin.close()
    only_the_second = status(host)["hardware"][1]["ids"]
    assert eventually(lambda: status(host)["waiting"][0]["wants"]["ids"] == only_the_second)
    holders[1].stdin.close()
    assert cards_of(waiter) == [1]

    late, _ = queued(jobs, "--wait")
    site.write_text("{version: 1, deny: [")
    waiter.stdin.close()
    assert (late.wait(), "not valid YAML" in late.stderr.read()) == (125, True)


@pytest.mark.health
@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "is_touched"),
    [
        ((*CLPOLICY, "run", "--", "true"), False),
        ((*CLPOLICY, "devices"), False),
        ((sys.executable, "-c", "import clpolicy; clpolicy.bind_roles('fastest-gpu')"), False),
        ((*CLPOLICY, "doctor"), True),
    ],
)
def test_only_doctor_makes_a_context_on_a_card_that_the_site_denies(
    host, folder, command, is_touched
):
    write("clpolicy/site.yml", "{version: 1, deny: [match: {name: GPU 0}]}")
    environ = host.environ | {"XDG_CONFIG_HOME": str(folder)}
    run(*command, environ=environ)
    touched = {device for _, device in host.steps("context")}
    assert (0 in touched, 1 in touched) == (is_touched, True)
    run(*CLPOLICY, "devices", environ=environ)
    assert host.steps("context") == []  # The verdict serves, though it has spared a card.


@pytest.mark.slow
def test_a_job_that_asked_to_wait_is_told_when_it_shares_the_cpu(jobs, host):
    second = *CLPOLICY, "run", "--wait", "--device", "cpu", "--", "true"
    assert run(*second, environ=host.environ).stderr == ""
    assert cards_of(jobs("--wait", "--device", "cpu", command=STAY)) == []
    assert "--wait never reserves the CPU" in run(*second, environ=host.environ).stderr
