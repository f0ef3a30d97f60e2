"""Mock drivers with faults, beside Intel's real runtime."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from clpolicy.runtime.store import Store
from tests.drivers import build
from tests.helpers import eventually, in_child, python, slow, unwrapped, write

BIND = """
environ = dict(os.environ)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    roles = clpolicy.bind_roles({"version": 1, "roles": {"a": {}}})
changed = {name for name, _ in environ.items() ^ os.environ.items()} - {"PYOPENCL_HOME"}
children = open(f"/proc/self/task/{os.getpid()}/children").read()
import pyopencl
print()
print(json.dumps({
    "device": roles["a"].facts.name,
    "type": roles["a"].facts.type,
    "warnings": " ".join(str(w.message) for w in caught),
    "explanation": roles.explain(),
    "problems": roles.plan.machine.problems,
    "platforms": [platform.version for platform in pyopencl.get_platforms()],
    "pid": os.getpid(),
    "left": [*changed, *children.split()],
}))
"""
IMPATIENT = {"CLPOLICY_DRIVER_TIMEOUT": "2"}
STAGES = {
    "LOADING": "loading",
    "LISTING": "listing devices",
    "QUERY": "answering queries",
    "CONTEXT": "making a context",
}


def bind(drivers, before="", **environ):
    result = in_child(before + "\n" + BIND, **drivers.environ | environ)
    assert not result["left"]
    return result


def is_real(result):
    return result["type"] == ["cpu"]


@pytest.mark.parametrize(
    ("stage", "fault", "word"),
    [
        ("LOADING", "CRASH", "crashed"),
        *(slow(stage, "CRASH", "crashed") for stage in ("LISTING", "QUERY", "CONTEXT")),
        ("CONTEXT", "ERROR", "failed"),
        *(slow(stage, "ERROR", "failed") for stage in ("LOADING", "LISTING", "QUERY")),
        slow("LOADING", "EXIT", "called exit(0)"),
        slow("CONTEXT", "EXIT", "called exit(0)"),
        slow("LISTING", "HANG", "hung for 2 s"),
        slow("QUERY", "GARBLE", "not UTF-8"),
    ],
)
def test_a_role_falls_through_with_a_warning(drivers, stage, fault, word):
    icd = drivers.add("bad", stage, fault)
    result = bind(drivers, **IMPATIENT)
    assert is_real(result)
    for text in (result["warnings"], result["explanation"], *result["problems"]):
        parts = str(icd), f"while {STAGES[stage]}", word
        assert all(part in unwrapped(text) for part in parts), text
    assert not list(Path(drivers.environ["TMPDIR"]).iterdir())


@pytest.mark.parametrize("stage", ["LOADING", "QUERY"])
@pytest.mark.slow
def test_a_driver_that_only_prints_is_used(drivers, stage):
    drivers.add("noisy", stage, "PRINT")
    code = "import clpolicy; print('\\n', clpolicy.bind_roles({'version': 1, 'roles': {'a': {}}}))"
    output = python("-W", "error", "-c", code, environ=drivers.environ, errors="replace").stdout
    assert "<Roles a: 'Mock GPU'>" in output


@pytest.mark.slow
def test_only_intels_driver_may_blame_the_memory_for_finding_no_hardware(drivers):
    drivers.add("another", fault="IDLE")
    assert (
        "error -6" in python("-m", "clpolicy", "doctor", environ=drivers.environ, status=1).stdout
    )


@pytest.mark.slow
def test_a_driver_that_finds_no_hardware_is_healthy(drivers):
    drivers.add("libigdrcl_legacy1", fault="IDLE")
    guard = "-W", "error::UserWarning", "-c", "import clpolicy; clpolicy.guard_drivers()"
    for command in (guard, ("-m", "clpolicy", "run", "--", "true"), ("-m", "clpolicy", "doctor")):
        assert python(*command, environ=drivers.environ).stderr == ""

    drivers.add("working")
    result = bind(drivers)
    assert (result["device"], result["warnings"], result["problems"]) == ("Mock GPU", "", [])
    # The verdict of an error would last a minute, and a child would then load the drivers again.
    drivers.loads()
    later = bind(drivers, "import time; now = time.time; time.time = lambda: now() + 600")
    assert drivers.loads() == {later["pid"]}


def test_drivers_that_clash_are_caught(drivers):
    icds = [drivers.add(name, fault="CLASH") for name in ("one", "two")]
    result = bind(drivers)
    (problem,) = result["problems"]
    assert all(part in problem for part in ("when loaded with", *map(str, icds)))
    assert (result["device"], len(result["platforms"])) == ("Mock GPU", 3)


@pytest.mark.parametrize("stage", ["CONTEXT", slow("QUEUE")])
def test_without_isolation_a_failing_device_is_struck_off(drivers, stage):
    drivers.add("bad", stage, "ERROR")
    result = bind(drivers, CLPOLICY_ISOLATION="off")
    assert is_real(result)
    assert f"will not be used for role `a`: making a {stage.lower()} failed" in result["warnings"]
    assert "not isolated: CLPOLICY_ISOLATION=off" in result["explanation"]


@pytest.mark.parametrize(
    ("before", "note"),
    [
        ("import pyopencl; pyopencl.get_platforms()", "already called OpenCL"),
        slow("sys.frozen = True", "frozen program"),
        slow("sys.executable = sys.base_exec_prefix = '/usr/bin/blender'", "embedded"),
        ("sys.executable = '/no/such/python'", "no child process could be started"),
    ],
)
def test_where_isolation_is_impossible_binding_works_and_says_so(drivers, before, note):
    drivers.add("good")
    result = bind(drivers, before)
    assert (result["device"], drivers.loads()) == ("Mock GPU", {result["pid"]})
    assert note in result["explanation"]


def test_beside_the_extra_intel_cpu_a_healthy_machine_needs_one_survey(drivers):
    drivers.add("good")
    bind(drivers)
    assert len(drivers.loads()) == 2  # the survey, and the program itself


@pytest.mark.slow
def test_a_slow_driver_is_tried_alone_too_and_then_counts_as_healthy(drivers):
    drivers.add("slow", "CONTEXT", "SLOW")
    first = bind(drivers)
    assert (first["device"], first["warnings"]) == ("Mock GPU", "")
    assert len(drivers.loads()) == 3  # the two surveys, and the program itself
    assert {bind(drivers)["pid"]} == drivers.loads()


@pytest.mark.slow
def test_merely_importing_pyopencl_leaves_isolation_possible(drivers):
    drivers.add("bad", fault="CRASH")
    assert is_real(bind(drivers, "import pyopencl"))


@pytest.mark.parametrize(
    "form", ["folder", *map(slow, ["icd", "bare icd", "library", "filenames", "twice"])]
)
def test_drivers_are_found_as_the_loader_finds_them(drivers, form):
    icd, library = drivers.add("good"), str(drivers.folder / "good.so")
    environ = (
        drivers.environ
        | {
            "folder": {},
            "icd": {"OCL_ICD_VENDORS": str(icd)},
            "bare icd": {"OCL_ICD_VENDORS": icd.name, "OPENCL_VENDOR_PATH": str(icd.parent)},
            "library": {"OCL_ICD_VENDORS": library},
            "filenames": {"OCL_ICD_VENDORS": str(drivers.folder), "OCL_ICD_FILENAMES": library},
            "twice": {"OCL_ICD_FILENAMES": library},
        }[form]
    )
    listing = "import pyopencl; print(json.dumps([p.version for p in pyopencl.get_platforms()]))"
    usual = in_child(listing, **environ)

    drivers.add("bad", fault="CRASH").unlink()
    files = filter(None, [str(drivers.folder / "bad.so"), environ.get("OCL_ICD_FILENAMES")])
    result = bind(drivers, **environ | {"OCL_ICD_FILENAMES": ":".join(files)})
    found = [version for version in result["platforms"] if not version.endswith("LINUX")]  # Intel's
    assert (found, len(result["problems"])) == (usual, 1)
    assert result["explanation"].count("Mock GPU") == 1


@pytest.mark.slow
def test_real_platforms_keep_their_order_when_a_driver_is_left_out(drivers):
    environ = drivers.add_system("pocl", "mesa", "rusticl")
    usual = bind(drivers, **environ, CLPOLICY_ISOLATION="0")["platforms"]
    drivers.add("bad", fault="CRASH")
    steered = bind(drivers, **environ, OCL_ICD_FILENAMES=str(drivers.folder / "bad.so"))
    assert (steered["platforms"], len(usual)) == (usual, 5)


def test_a_healthy_verdict_is_kept_until_the_driver_changes(drivers):
    drivers.add("driver")
    bind(drivers)
    assert len(drivers.loads()) > 1
    assert {bind(drivers)["pid"]} == drivers.loads()
    drivers.add("driver", fault="CRASH")
    assert is_real(bind(drivers))


@pytest.mark.slow
def test_a_driver_that_breaks_under_a_good_verdict_kills_only_one_start(drivers):
    drivers.add("driver", fault="CLASH")
    assert bind(drivers)["device"] == "Mock GPU"
    broken = drivers.environ | {"MOCK_IS_LOADED": "1"}
    python(
        "-c", "import json, os, warnings, clpolicy" + BIND, environ=broken, status=-signal.SIGABRT
    )
    assert is_real(bind(drivers, **broken))


@pytest.mark.slow
def test_a_bad_verdict_is_kept_until_it_expires_or_there_is_more_patience(drivers):
    drivers.add("bad", fault="HANG")
    impatient = {"CLPOLICY_DRIVER_TIMEOUT": "1"}
    bind(drivers, **impatient)
    assert drivers.loads()
    assert "hung" in bind(drivers, **impatient)["warnings"]
    assert not drivers.loads()
    bind(drivers, **IMPATIENT)
    assert drivers.loads()
    bind(drivers, "import time; now = time.time; time.time = lambda: now() + 4000", **impatient)
    assert drivers.loads()


@pytest.mark.slow
def test_the_store_survives_damage_and_being_unwritable(drivers):
    drivers.add("bad", fault="CRASH")
    bind(drivers)
    records = list(Path(drivers.environ["CLPOLICY_CACHE_DIR"]).glob("*/*.json"))
    for damage in (
        lambda b: b[: len(b) // 2],
        lambda b: b.replace(b"false", b"true"),
        lambda b: b"[]",
    ):
        for record in records:
            record.write_bytes(damage(record.read_bytes()))
        assert is_real(bind(drivers))
    assert is_real(bind(drivers, CLPOLICY_CACHE_DIR="/proc/none"))


def test_a_writer_killed_in_mid_write_leaves_the_old_record(tmp_path):
    code = """if True:
        import os, pathlib
        from clpolicy.runtime.store import Store
        remember = Store(os.environ["CLPOLICY_CACHE_DIR"]).remember
        remember("folder", "key", "old")
        def die(path, *_, **__):
            path.write_bytes(b"{")
            os.kill(os.getpid(), 9)
        pathlib.Path.write_text = die
        remember("folder", "key", "new")
    """
    python("-c", code, environ={"CLPOLICY_CACHE_DIR": str(tmp_path)}, status=-9)
    assert Store(str(tmp_path)).recall("folder", "key") == "old"


@pytest.mark.slow
def test_thirty_two_processes_start_at_once(drivers):
    drivers.add("bad", fault="CRASH")
    command = [sys.executable, "-c", "import json, os, warnings, clpolicy\n" + BIND]
    environ = os.environ | drivers.environ
    children = [subprocess.Popen(command, env=environ, stdout=subprocess.PIPE) for _ in range(32)]
    results = [json.loads(child.communicate()[0]) for child in children]
    assert all(is_real(result) and len(result["problems"]) == 1 for result in results)


@pytest.mark.parametrize("ending", [slow(signal.SIGINT), signal.SIGKILL])
def test_a_hung_child_does_not_outlive_its_parent(drivers, ending):
    drivers.add("bad", fault="HANG")
    code = "import signal, clpolicy; signal.signal(2, signal.default_int_handler)"
    code += "; clpolicy.probe_machine()"
    parent = subprocess.Popen([sys.executable, "-c", code], env=os.environ | drivers.environ)
    (child, *_) = eventually(drivers.loads)
    parent.send_signal(ending)
    parent.wait()

    def is_gone():
        try:
            return ") Z " in Path(f"/proc/{child}/stat").read_text()
        except OSError:
            return True

    assert eventually(is_gone)


def test_probing_sees_addresses_leaves_forking_safe_and_never_keeps_devices(drivers):
    drivers.add("good")
    code = """
        mock, *others = clpolicy.probe_machine().devices
        if (pid := os.fork()) == 0:
            roles = clpolicy.bind_roles({"version": 1, "roles": {"a": {}}}, pins={"a": "cpu"})
            roles["a"].queue.finish()
            os._exit(7)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        print(json.dumps([mock.pci, mock.uuid, mock.global_memory, len(others), status]))
    """
    facts = ["0002:65:00.1", "ab000000-0000-0000-0000-0000000000cd", None]
    assert in_child(code, **drivers.environ) == [*facts, 1, 7]
    assert in_child(code, **drivers.environ | {"POCL_DEVICES": "basic basic"}) == [*facts, 3, 7]


def test_binding_in_a_child_forked_after_binding_recommends_spawn():
    message = in_child("""
        source = {"version": 1, "roles": {"a": {}}}
        clpolicy.bind_roles(source)
        if os.fork() == 0:
            try:
                clpolicy.bind_roles(source)
            except clpolicy.PolicyError as error:
                print(json.dumps(str(error)), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert "spawn" in message


@pytest.mark.slow
def test_sixteen_threads_bind_at_once(drivers):
    drivers.add("bad", fault="CRASH")
    code = """
        from concurrent.futures import ThreadPoolExecutor
        bind = lambda _: clpolicy.bind_roles({"version": 1, "roles": {"a": {}}})["a"]
        found = list(ThreadPoolExecutor(16).map(bind, range(16)))
        print([len({b.context for b in found}), len({b.queue for b in found})])
    """
    assert in_child(code, **drivers.environ) == [1, 16]


@pytest.mark.slow
def test_two_thousand_binds_leak_nothing():
    before, after = in_child(
        """
        import gc
        def use():
            gc.collect()
            pages = int(open("/proc/self/statm").read().split()[1])
            return *(len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task")), pages * 4096
        uses = []
        for count in (20, 2000):
            for _ in range(count):
                clpolicy.bind_roles({"version": 1, "roles": {"a": {"queues": 2}}})
            uses.append(use())
        print(json.dumps(uses))
        """,
        POCL_DEVICES="pthread",
    )
    assert after[:2] == before[:2]
    assert after[2] - before[2] < 5e6


def test_with_no_driver_the_error_says_how_to_get_one(drivers):
    (drivers.folder / "empty.icd").touch()
    environ = drivers.environ | {"OCL_ICD_VENDORS": str(drivers.folder / "empty.icd")}
    errors = python(
        "-c", "import json, os, warnings, clpolicy" + BIND, environ=environ, status=1
    ).stderr
    assert "NoDeviceError" in errors
    assert "pyopencl[pocl]" in errors


@pytest.mark.slow
def test_a_driver_is_used_again_once_a_library_that_it_needs_is_repaired(drivers):
    source, library = drivers.folder / "needed.c", drivers.folder / "libneeded.so"
    build(write(source, "__attribute__((constructor)) void f(void) { __builtin_trap(); }"), library)
    options = "-DSTAGE=LOADING", "-DFAULT=NONE", "-Wl,--no-as-needed", library
    drivers.name("driver", build("mock_driver.c", drivers.folder / "driver.so", *options))
    assert is_real(bind(drivers))
    build(write(source, "int repaired;"), library)
    assert bind(drivers)["device"] == "Mock GPU"


@pytest.mark.health
@pytest.mark.slow
def test_a_driver_that_starts_to_hang_holds_only_the_first_start(host):
    code = "import json, os, warnings, clpolicy" + BIND
    environ = host.environ | IMPATIENT | {"CLPOLICY_DEVICES": "gpu"}
    python("-c", code, environ=environ)
    host.steps("context")
    environ |= {"TEST_FAULT": "0 context hang"}
    with subprocess.Popen([sys.executable, "-c", code], env=os.environ | environ) as first:
        try:
            assert eventually(lambda: host.steps("context"))
            assert in_child(BIND, **environ)["device"] == "Test GPU 1"
        finally:
            first.kill()


def test_binding_in_a_child_forked_after_plain_pyopencl_raises():
    message = in_child("""
        import pyopencl
        pyopencl.create_some_context(False)
        if os.fork() == 0:
            try:
                clpolicy.bind_roles({"version": 1, "roles": {"a": {}}})
            except clpolicy.PolicyError as error:
                print(json.dumps(str(error)), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert "spawn" in message


def test_arms_shared_virtual_memory_is_asked_for_below_opencl_2(drivers):
    drivers.add("mock")
    code = "print(json.dumps({d.name: d.svm for d in clpolicy.probe_machine().devices}))"
    assert in_child(code, **drivers.environ)["Mock GPU"] is True
