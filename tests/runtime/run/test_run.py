"""`run`, `env` and `guard_drivers`, on a host with two GPUs, a CPU and a driver that crashes."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from hatch_build import OPTIONS
from tests.drivers import HERE, build
from tests.helpers import ROOT, in_child, need, python, run, slow, write

CLPOLICY = sys.executable, "-m", "clpolicy"
POLICY = """
    version: 1
    roles:
      second: {require: {name: GPU 1}}
      both: {count: 2, require: {type: gpu}, prefer: [{least: clock_mhz}]}
      cpu: {require: {type: cpu}}
      none: {optional: true, require: {type: accelerator}}
"""
SEEN = "import pyopencl as cl; print([d.name for p in cl.get_platforms() for d in p.get_devices()])"


@pytest.fixture
def environ(host, drivers, folder):
    write("policy.yaml", POLICY)
    drivers.add_computing()
    drivers.add("crashing", "LISTING", "CRASH")
    return host.environ | {"OCL_ICD_VENDORS": drivers.environ["OCL_ICD_VENDORS"]}


@pytest.fixture
def quiet(host, folder):
    """The same devices, with no broken driver to warn of."""
    write("policy.yaml", POLICY)
    return host.environ


@pytest.fixture(scope="module")
def cannot_hide(tmp_path_factory):
    """The variables under which clpolicy lacks the hiding driver, as if built with no compiler."""
    copy = tmp_path_factory.mktemp("pure")
    for name in ("policy", "policies", "schemas"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("*.so"))
    return {"PYTHONPATH": str(copy / "policy")}


def steered(environ, role, *command, **options):
    return run(*CLPOLICY, "run", "--role", role, "--", *command, environ=environ, **options)


def test_a_c_program_sees_the_roles_devices_however_it_asks(environ):
    need("gcc", Path("/usr/include/CL/cl.h"))
    run("gcc", HERE / "asking_program.c", "-o", "asking", "-lOpenCL", "-pthread")
    run("./asking", environ=environ, status=-signal.SIGSEGV)
    result = steered(environ, "both", "./asking")
    both, best = "Test GPU 1, Test GPU 0", "Test GPU 1"
    assert dict(line.split(": ") for line in result.stdout.splitlines()) == {
        "platforms, by thread": "1" * 8,
        **dict.fromkeys(["all", "gpu", "no platform", "context of all"], both),
        **dict.fromkeys(["default", "short array", "context of the default"], best),
        **dict.fromkeys(["cpu", "context of cpus"], "-1"),
        **dict.fromkeys(["no room", "no outputs"], "-30"),
        "no such type": "-31",
        "count": "2",
    }
    assert "crashing.icd" in result.stderr


@pytest.mark.parametrize("sanitizer", ["address,undefined", slow("thread")])
def test_the_hiding_driver_has_no_warning_and_no_finding_of_a_sanitizer(quiet, folder, sanitizer):
    need("gcc", "setarch", Path("/usr/include/CL/cl.h"))
    options = "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror", "-g"
    options += f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"
    source = ROOT / "policy/clpolicy/runtime/run/hiding.c"
    library = build(source, folder / "hiding.so", *OPTIONS, *options)
    mock = build("mock_driver.c", folder / "mock.so", "-DSTAGE=LOADING", "-DFAULT=NONE")
    run("gcc", HERE / "own_loader.c", "-o", "loader", "-pthread", "-ldl", *options[-3:])
    variables = json.loads(
        run(
            *CLPOLICY,
            "env",
            "fastest-gpu",
            "--format=json",
            environ=quiet | {"OCL_ICD_VENDORS": str(mock)},
        ).stdout
    )
    shown, drivers = variables["CLPOLICY_VISIBLE"], variables["CLPOLICY_DRIVERS"]
    cases = [
        (shown, drivers, "1 1 1"),
        (
            f",x,{shown[:-1]}7,{shown},{shown}.,",
            f"::gone.so:libm.so.6:{drivers}:{drivers}",
            "1 2 1",
        ),
        (",".join(["0.0"] * 5000), drivers, "0"),
        ("", "", "0"),
    ]
    for visible, names, expected in cases:
        environ = {"CLPOLICY_VISIBLE": visible, "CLPOLICY_DRIVERS": names}
        assert run("setarch", "-R", "./loader", library, environ=environ).stdout.strip() == expected


def test_python_sees_each_chosen_device_once_and_none_of_its_wheels_own(quiet, drivers):
    drivers.add("mock")
    assert steered(quiet, "second", sys.executable, "-c", SEEN).stdout == "['Test GPU 1']\n"
    mocked = quiet | {"OCL_ICD_VENDORS": drivers.environ["OCL_ICD_VENDORS"]}
    result = run(*CLPOLICY, "run", "fastest-gpu", "--", sys.executable, "-c", SEEN, environ=mocked)
    assert result.stdout == "['Mock GPU']\n"


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["rusticl", "Clover", "Intel", "Portable"])
def test_real_drivers_are_shown_alone_and_compute(drivers, platform):
    code = f"{SEEN}; import pyopencl.array as a; context = cl.create_some_context(False)"
    code += "; q = cl.CommandQueue(context)"
    code += "; print(q.device.platform.name, (a.zeros(q, 2, 'f') + 1).get())"
    command = (
        "run",
        "--device",
        f"platform: {platform}",
        "--",
        sys.executable,
        "-W",
        "ignore",
        "-c",
        code,
    )
    seen, computed = run(
        *CLPOLICY, *command, environ=drivers.add_system("pocl", "rusticl", "mesa")
    ).stdout.splitlines()
    assert (len(eval(seen)), computed.startswith(platform), "[1. 1.]" in computed) == (
        1,
        True,
        True,
    )


@pytest.mark.slow
def test_clinfo_lists_one_device(environ):
    need("clinfo")
    platform, device = steered(environ, "second", "clinfo", "-l").stdout.splitlines()
    assert (platform[:11], device[-21:]) == ("Platform #0", "Device #0: Test GPU 1")


@pytest.mark.slow
def test_silx_computes_on_the_chosen_device_and_sees_no_other(environ, host):
    code = """if True:
        import numpy
        from silx.opencl import ocl
        from silx.opencl.convolution import Convolution
        image = numpy.ones((8, 8), "f4")
        total = Convolution(image.shape, numpy.ones(3, "f4"))(image).sum()
        print([d.name for p in ocl.platforms for d in p.devices], total)
    """
    assert steered(environ, "second", sys.executable, "-c", code).stdout == "['Test GPU 1'] 576.0\n"
    assert host.steps("launch")[-1][1] == 1


def test_pyopencl_ctx_names_the_devices_and_binding_ignores_it(quiet):
    code = """if True:
        import clpolicy, pyopencl
        print([device.name for device in pyopencl.create_some_context(False).devices])
        role = {"rules": [{"match": {"name": "GPU 0"}}, {"match": {}}]}
        roles = clpolicy.bind_roles({"version": 1, "roles": {"a": role}})
        print(roles["a"].indices, "PYOPENCL_CTX" in roles.explain())
    """
    result = steered(quiet, "both", sys.executable, "-c", code)
    assert (result.stdout, result.stderr) == ("['Test GPU 1', 'Test GPU 0']\n(0, 1) False\n", "")


@pytest.mark.parametrize("can_hide", [True, slow(False)])
@pytest.mark.health
@pytest.mark.slow
def test_inside_the_choice_only_narrows_and_names_keep_their_meaning(
    host, folder, cannot_hide, can_hide
):
    """The three devices are twins, which only their order tells apart."""
    write("policy.yaml", "{version: 1, roles: {compute: {count: 2, require: {not: {id: X}}}, b: }}")
    environ = host.environ | {"POCL_TEST_GPUS": "0"} | ({} if can_hide else cannot_hide)
    listed = json.loads(run(*CLPOLICY, "devices", "--format=json", environ=environ).stdout)
    first, *others = listed["indices"]
    write("policy.yaml", Path("policy.yaml").read_text().replace("X", first))
    code = """if True:
        import clpolicy, numpy
        role = clpolicy.bind_roles({"version": 1, "roles": {"b": {}}})["b"]
        (role.take(numpy.ones(4)) * 2).get()
        print(role.facts.id, *(device.id for device in clpolicy.probe_machine().devices))
    """
    environ |= {"CLPOLICY_ROLE_B": "0:2"}
    result = steered(environ, "compute", sys.executable, "-c", code)
    assert result.stdout.split() == [others[1], *others]
    assert host.steps("launch")[-1][1] == 2
    assert ("may stay visible" in result.stderr) != can_hide
    inner = *CLPOLICY, "run", "--role=b", "--", sys.executable, "-c", code
    assert steered(environ, "compute", *inner).stdout.split() == [others[1]] * 2
    steered(environ, "compute", "env", f"CLPOLICY_ROLE_B={first}", *inner, status=125)


@pytest.mark.health
@pytest.mark.slow
def test_a_job_outlives_the_cache_and_a_damaged_driver_is_replaced(quiet, open_folder):
    environ = quiet | {"OPENCL_LAYERS": "", "XDG_STATE_HOME": str(open_folder)}
    script = 'rm -r "$CLPOLICY_CACHE_DIR"; "$0" -c "$1"; cat "$OCL_ICD_VENDORS"/*.icd'
    seen, library = steered(
        environ, "second", "sh", "-c", script, sys.executable, SEEN
    ).stdout.split("]")
    assert seen == "['Test GPU 1'"
    Path(library.strip()).write_bytes(b"\x7fELF")
    assert steered(environ, "second", sys.executable, "-c", SEEN).stdout == "['Test GPU 1']\n"


def test_if_it_cannot_hide_a_denied_device_stops_the_command_and_another_warns(quiet, cannot_hide):
    environ = quiet | cannot_hide
    assert "Test GPU 0 and" in steered(environ, "second", "true").stderr
    write("site.yaml", "{version: 1, deny: [{match: {name: GPU 0}}]}")
    environ |= {"CLPOLICY_SITE": "site.yaml"}
    result = run(*CLPOLICY, "run", "fastest-gpu", "--", "echo", "ran", environ=environ, status=125)
    assert (result.stdout, "cannot be hidden" in result.stderr) == ("", True)
    script = f'eval "$({sys.executable} -m clpolicy env fastest-gpu)"; echo ran'
    assert run("sh", "-ec", script, environ=environ, status=1).stdout == ""


@pytest.mark.slow
def test_if_it_cannot_hide_a_name_in_a_denial_keeps_its_meaning(quiet, cannot_hide):
    environ = quiet | cannot_hide
    environ |= {"POCL_DEVICES": "pthread " * 11, "POCL_TEST_GPUS": "11"}
    deny = "[match: {name: GPU 10, not: {name: GPU 1}}]"
    write("policy.yaml", f"{{version: 1, deny: {deny}, roles: {{a: }}}}")
    assert "cannot be hidden" in run(*CLPOLICY, "env", environ=environ, status=2).stderr


@pytest.mark.slow
def test_the_loaders_default_platform_is_dropped_with_the_old_numbers(quiet):
    command = "run", "fastest-gpu", "--", "sh", "-c", 'echo "${OCL_ICD_DEFAULT_PLATFORM-unset}"'
    result = run(*CLPOLICY, *command, environ=quiet | {"OCL_ICD_DEFAULT_PLATFORM": "1"})
    assert result.stdout == "unset\n"


def test_a_card_that_gives_no_context_is_passed_over(quiet):
    command = "run", "fastest-gpu", "--", sys.executable, "-c", SEEN
    run(*CLPOLICY, *command, environ=quiet)
    result = run(*CLPOLICY, *command, environ=quiet | {"TEST_FAULT": "0 context busy"})
    assert (result.stdout, "busy or full" in result.stderr) == ("['Test GPU 1']\n", True)


@pytest.mark.slow
def test_the_options_work_with_no_policy_or_beside_another_tools(host, folder):
    write("policy.yaml", "apiVersion: v1\nkind: NetworkPolicy")
    options, environ = ("--device", "gpu", "--count", "all"), host.environ
    environ |= {"CLPOLICY_ROLE_COMPUTE": "cpu"}  # which the option beats
    result = run(
        *CLPOLICY,
        "run",
        *options,
        "--wait",
        "--timeout",
        "2h",
        "--",
        sys.executable,
        "-c",
        SEEN,
        environ=environ,
    )
    assert result.stdout == "['Test GPU 0', 'Test GPU 1']\n"
    explained = json.loads(
        run(*CLPOLICY, "explain", *options, "--format=json", environ=environ).stdout
    )
    assert len(explained["roles"]["compute"]["devices"]) == 2


def test_cuda_is_told_of_nvidias_devices_only(quiet, folder):
    assert "CUDA_VISIBLE" not in steered(quiet, "second", "env").stdout
    write("site.yaml", "{version: 1, corrections: [{match: {type: gpu}, set: {vendor: nvidia}}]}")
    for role, value in (("second", "GPU-ab000000-0000-0000-0000-000000000002"), ("cpu", "")):
        result = steered(
            quiet | {"CLPOLICY_SITE": "site.yaml"}, role, "printenv", "CUDA_VISIBLE_DEVICES"
        )
        assert result.stdout == f"{value}\n"


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ("Second", "NVIDIA Second"),
        slow("First", "NVIDIA First"),
        slow("Second,First", "NVIDIA First,NVIDIA Second"),
        slow("Mock", "Mock GPU"),
    ],
)
@pytest.mark.parametrize("depth", [1, slow(2)])
def test_if_it_cannot_hide_pyopencl_still_takes_the_chosen_cards(
    drivers, cannot_hide, choice, expected, depth
):
    """CUDA_VISIBLE_DEVICES renumbers NVIDIA's cards. Inside another `run`, no driver is dropped."""
    drivers.name("nvidia", build("two_cards.c", drivers.folder / "nvidia.so"))
    drivers.add("mock")
    outer = *CLPOLICY, "run", "fastest-gpu", "--device=Second,First,Mock", "--count=all", "--"
    inner = *CLPOLICY, "run", "fastest-gpu", f"--device={choice}", "--count=all", "--"
    code = "import pyopencl; print(*sorted(d.name for d in pyopencl.choose_devices()), sep=',')"
    command = [*outer * (depth - 1), *inner, sys.executable, "-c", code]
    assert run(*command, environ=drivers.environ | cannot_hide, input="").stdout == f"{expected}\n"


def test_a_command_with_a_temporary_folder_of_its_own_sees_the_device(quiet, folder):
    need("unshare")
    Path("temporary").mkdir()
    script = 'mount -t tmpfs none "$TMPDIR" && exec "$@"'
    sandbox = "unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"
    environ = quiet | {"TMPDIR": str(folder / "temporary")}
    result = steered(environ, "second", *sandbox, sys.executable, "-c", SEEN)
    assert result.stdout == "['Test GPU 1']\n"


def test_streams_arguments_and_the_status_are_the_commands_own(quiet):
    words = ["a b", "'\"$HOME", "--", "--role", ""]
    script = 'cat; printf "[%s]" "$@"; echo oops >&2; exit 42'
    result = steered(quiet, "cpu", "sh", "-c", script, "sh", *words, input="in", status=42)
    assert (result.stdout, result.stderr) == ("in" + "".join(f"[{w}]" for w in words), "oops\n")
    steered(quiet, "cpu", "sh", "-c", "kill -PIPE $$", status=-signal.SIGPIPE)


def test_a_signal_reaches_the_command(quiet):
    command = [*CLPOLICY, "run", "--", "sh", "-c", "trap 'exit 7' TERM; echo $$; read _"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | quiet, **pipes) as child:
        assert int(child.stdout.readline()) == child.pid
        child.terminate()
        assert child.wait() == 7


@pytest.mark.parametrize(
    ("arguments", "status"),
    [("-- no-such-program", 127), ("-- ./policy.yaml", 126), ("--role none -- true", 125),
     ("--role typo -- true", 125), ("missing.yaml -- true", 125), ("true", 125),
     ("--bad -- true", 125), ("--count 0 -- true", 125), ("--timeout soon -- true", 125),
     ("--timeout -1 -- true", 125)],
)  # fmt: skip
@pytest.mark.slow
def test_the_status_where_the_command_does_not_start(quiet, arguments, status):
    result = run(*CLPOLICY, "run", *arguments.split(), environ=quiet, status=status)
    assert ("error" in result.stderr, "Traceback" in result.stderr) == (True, False)


def test_with_no_policy_the_one_that_init_writes_is_used(host, folder):
    result = run(*CLPOLICY, "run", "--", sys.executable, "-c", SEEN, environ=host.environ)
    assert result.stdout == "['Test GPU 0']\n"


@pytest.mark.slow
def test_env_steers_a_shell_and_undoes_it_whatever_the_paths_hold(quiet, folder):
    environ = quiet | {"CLPOLICY_CACHE_DIR": str(folder / 'it\'s $(a) "b"'), "PYOPENCL_CTX": "0"}
    environ |= {"PY": sys.executable, "SEEN": SEEN}
    script = """
        env | sort > before
        eval "$($PY -m clpolicy env --role both)"; eval "$($PY -m clpolicy env fastest-gpu)"
        $PY -c "$SEEN"
        eval "$($PY -m clpolicy env --unset)"; env | sort | diff before -
    """
    assert run("sh", "-ec", script, environ=environ).stdout == "['Test GPU 0']\n"
    variables = json.loads(run(*CLPOLICY, "env", "--format=json", environ=environ).stdout)
    assert python("-c", SEEN, environ=environ | variables).stdout == "['Test GPU 1']\n"


def test_guard_drivers_protects_the_process_and_its_children(environ):
    code = f"""
        import subprocess
        with warnings.catch_warnings(record=True) as caught:
            clpolicy.guard_drivers()
        child = subprocess.run([sys.executable, "-c", {SEEN!r}], capture_output=True, text=True)
        import pyopencl
        names = [platform.name for platform in pyopencl.get_platforms()]
        print(json.dumps([[str(w.message) for w in caught], child.stdout, names]))
    """
    python("-c", SEEN, environ=environ, status=-signal.SIGSEGV)
    (warning,), seen, platforms = in_child(code, **environ)
    assert ("crashing.icd" in warning, "Test GPU 1" in seen) == (True, True)
    assert "Mock" not in platforms


@pytest.mark.health
@pytest.mark.slow
def test_a_card_that_has_wedged_since_its_verdict_is_passed_over(quiet):
    write("policy.yaml", "{version: 1, roles: {a: {require: {type: gpu}}}}")
    job = sys.executable, "-c", "import clpolicy; print(clpolicy.bind_roles()['a'].facts.name)"
    assert steered(quiet, "a", *job).stdout == "Test GPU 0\n"
    wedged = quiet | {"TEST_FAULT": "0 context crash"}
    assert steered(wedged, "a", *job).stdout == "Test GPU 1\n"


def test_the_command_keeps_the_locale_that_it_was_given(quiet):
    environ = quiet | {"LANG": "C", "LC_ALL": "", "LC_CTYPE": "C"}
    assert steered(environ, "cpu", "printenv", "LC_CTYPE").stdout == "C\n"


@pytest.mark.health
def test_the_guard_names_a_device_that_it_cannot_keep_out(quiet):
    environ = quiet | {"TEST_FAULT": "0 context crash"}
    result = python("-c", "import clpolicy; clpolicy.guard_drivers()", environ=environ)
    assert "so avoid Test GPU 0" in result.stderr


@pytest.mark.slow
def test_a_variable_that_nearly_names_a_role_may_be_the_commands(quiet):
    code = "import clpolicy; print(*clpolicy.bind_roles({'version': 1, 'roles': {'cpus': {}}}))"
    for role in ("CPUS", "CPU"):  # the command's own, and that of the policy of `run`
        environ = quiet | {f"CLPOLICY_ROLE_{role}": "cpu"}
        result = steered(environ, "cpu", sys.executable, "-c", code)
        assert (result.stdout, "names no role" in result.stderr) == ("cpus\n", True)


@pytest.mark.parametrize("pin", ["gpu:1", "0:1,0", "!gpu:0,!cpu"])
@pytest.mark.slow
def test_an_inherited_number_or_list_keeps_its_meaning(quiet, pin):
    write("policy.yaml", "{version: 1, roles: {a: }}")
    job = sys.executable, "-c", "import clpolicy; print(clpolicy.bind_roles()['a'].facts.name)"
    assert steered(quiet | {"CLPOLICY_ROLE_A": pin}, "a", *job).stdout == "Test GPU 1\n"


def test_an_inherited_term_of_several_devices_still_leaves_their_order_to_the_policy(quiet):
    write("policy.yaml", "{version: 1, roles: {a: {count: 2, prefer: [{match: {name: GPU 1}}]}}}")
    job = sys.executable, "-c", "import clpolicy; print(clpolicy.bind_roles()['a'].facts.name)"
    assert steered(quiet | {"CLPOLICY_ROLE_A": "gpu,cpu"}, "a", *job).stdout == "Test GPU 1\n"


BOUND = "import clpolicy; print(clpolicy.bind_roles('fastest-gpu')['compute'].facts.name)"


@pytest.mark.parametrize("variable", ["CLPOLICY_DEVICES=!GPU 1", slow("CLPOLICY_DEVICES=!gpu:1")])
def test_an_inherited_selector_keeps_its_meaning_where_its_device_is_hidden(quiet, variable):
    """Beside `Test GPU 1`, the name `GPU 1` does not mean `Test GPU 10`."""
    environ = quiet | {"POCL_TEST_GPUS": "11", "POCL_DEVICES": "pthread " * 11}
    environ.update([variable.split("=")])
    outer = *CLPOLICY, "run", "fastest-gpu", "--device", "GPU 10", "--"
    result = run(*outer, sys.executable, "-W", "error", "-c", BOUND, environ=environ)
    assert (result.stdout, result.stderr) == ("Test GPU 10\n", "")


def test_a_variable_with_no_name_is_not_handed_on(quiet):
    need("env")
    result = run("env", "=x", *CLPOLICY, "run", "--", "env", environ=quiet)
    assert ("CLPOLICY_RUN=" in result.stdout, "\n=x" in result.stdout) == (True, False)
