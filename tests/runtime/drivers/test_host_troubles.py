"""A verdict blames only the device, and no trouble of the host lets a broken driver in."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.drivers import build
from tests.helpers import eventually, in_child, python, run, slow, write

pytestmark = pytest.mark.health
BIND = """
import signal, clpolicy
signal.signal(signal.SIGTERM, lambda *_: None)
roles = clpolicy.bind_roles("fastest-gpu")
print(roles["compute"].facts.name, "skipped" in roles.explain(), "not isolated" in roles.explain())
"""
HEALTHY = "Test GPU 0 False False\n"


@pytest.mark.parametrize("sent", [signal.SIGTERM, slow(signal.SIGSTOP)])
def test_a_signal_to_every_process_of_a_job_is_no_fault(host, sent):
    environ = os.environ | host.environ | {"CLPOLICY_DRIVER_TIMEOUT": "3"}
    with subprocess.Popen([sys.executable, "-c", BIND], env=environ, stdout=-1, text=True) as job:
        top = psutil.Process(job.pid)
        everyone = [
            top,
            *eventually(lambda: top.children(recursive=True)[1:] and top.children(True)),
        ]
        for number in (sent, signal.SIGCONT):
            for process in everyone:
                subprocess.run(["kill", f"-{number:d}", str(process.pid)], capture_output=True)
            time.sleep(4 if number == signal.SIGSTOP else 0)
        assert job.stdout.read() == HEALTHY


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["-n 7", "-n 11", "-d 100000", "-v 450000"])
def test_a_low_limit_leaves_no_verdict_and_lets_no_broken_driver_in(host, drivers, limit):
    drivers.add_computing()
    drivers.add("crashing", "LOADING", "CRASH")
    environ = host.environ | {"OCL_ICD_VENDORS": drivers.environ["OCL_ICD_VENDORS"]}
    command = sys.executable, "-m", "clpolicy", "explain"
    limited = run(
        "sh", "-c", f'ulimit {limit}; exec "$@"', "sh", *command, environ=environ, status=None
    )
    assert limited.returncode >= 0
    assert python("-c", BIND, environ=environ).stdout == HEALTHY


def test_after_ctrl_c_while_the_drivers_load_the_next_call_starts_clean(host):
    code = """
        from clpolicy.runtime.opencl.capi import Api
        def interrupted(*arguments):
            Api.platforms = real
            real(*arguments)
            raise KeyboardInterrupt
        real, Api.platforms = Api.platforms, interrupted
        try:
            clpolicy.bind_roles("fastest-gpu")
        except KeyboardInterrupt:
            print(json.dumps(clpolicy.bind_roles("fastest-gpu").plan.machine.notes))
    """
    assert in_child(code, **host.environ) == []


def test_an_installed_layer_that_crashes_is_named_and_no_driver_is_blamed(drivers, folder):
    drivers.add("mock")
    source = write(
        "crash.c", "__attribute__((constructor)) static void f(void) { __builtin_trap(); }"
    )
    write("layers/bad.lay", f"{build(source.absolute(), folder / 'layer.so')}\n")
    environ = drivers.environ | {"OPENCL_LAYER_PATH": str(folder / "layers")}
    result = python("-m", "clpolicy", "explain", "--format=json", environ=environ)
    (problem,) = json.loads(result.stdout)["problems"]
    assert ("bad.lay" in problem, "Mock GPU" in result.stdout) == (True, True)


@pytest.mark.slow
def test_no_queue_for_lack_of_the_hosts_memory_is_a_broken_driver_and_not_a_busy_one(drivers):
    drivers.add("mock", "QUEUE", "ERROR")
    output = python(
        "-m", "clpolicy", "doctor", environ=drivers.environ | {"MOCK_ERROR": "-6"}, status=1
    ).stdout
    assert ("gives no queue" in output, "busy" in output) == (True, False)


@pytest.mark.slow
def test_a_deleted_current_folder_does_not_stop_a_bind(drivers, folder):
    drivers.name("bare name", "libnothing.so")
    code = f"""
        os.mkdir({str(folder / "gone")!r}); os.chdir({str(folder / "gone")!r}); os.rmdir("../gone")
        print(json.dumps(list(clpolicy.bind_roles("fastest-gpu"))))
    """
    assert in_child(code, **drivers.environ) == ["compute"]


def test_a_process_that_is_forked_during_a_trial_does_not_keep_its_lock(folder):
    code = """
        from pathlib import Path
        from clpolicy.runtime.system.file_locks import is_locked, locked
        reader, writer = os.pipe()
        with locked(Path("lock")):
            if not os.fork():
                os.close(writer)
                os.read(reader, 1)
                os._exit(0)
            during = is_locked(Path("lock"))
        print(json.dumps([during, is_locked(Path("lock"))]))
    """
    assert in_child(code) == [True, False]
