import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest

from clpolicy import BuildError, InvalidPolicyError, PolicyError, PolicyWarning, bind_roles
from tests.helpers import ROOT, SYSTEM_DRIVERS, in_child, need, policy_of, python, slow, write

SOURCE = "kernel void put(global int *a) { a[0] = VALUE; }"


def bound(*variants, **role):
    variants = [v if isinstance(v, dict) else {"file": v} for v in variants]
    return bind_roles(policy_of({"a": {"programs": ["p"], **role}}, programs={"p": variants}))


def value(role, program=None):
    cell = role.take(np.zeros(1, np.int32))
    kernel = cl.Kernel(program, "put") if program else role.kernel("put")
    kernel(role.queue, (1,), None, cell.data)
    return cell.get().item()


@pytest.fixture(autouse=True)
def sources(folder):
    write("open.cl", SOURCE)
    write("seven.cl", SOURCE.replace("VALUE", "7"))


@pytest.mark.parametrize(
    ("setting", "expected"), [(12, 12), (True, 1), ("sizeof(unsigned short)", 2), ("'a'", 97)]
)
@pytest.mark.parametrize("options", ["-D VALUE={v}", "-DVALUE={v} -cl-mad-enable"])
def test_settings_reach_the_compiler(setting, expected, options):
    assert (
        value(bound({"file": "open.cl", "options": options}, settings={"v": setting})["a"])
        == expected
    )


@pytest.mark.filterwarnings("ignore::clpolicy.PolicyWarning")
@pytest.mark.parametrize(
    ("options", "setting"),
    [
        ("-D OTHER={v}", "1 -D VALUE=2"),
        ("-D OTHER={v}", "1\n#define VALUE 2"),
        ("{v}", "-DVALUE=2"),
        ("-I{v}", ". -DVALUE=2"),
    ],
)
@pytest.mark.slow
def test_a_setting_cannot_become_an_option(options, setting):
    with pytest.raises(BuildError):
        bound({"file": "open.cl", "options": options}, settings={"v": setting})


def test_defines_lie_over_options_and_each_program_is_built_once():
    variant = {"file": "open.cl", "options": "-D VALUE=1"}
    role = bound(variant)["a"]
    special = role.program("p", defines={"VALUE": 2})
    assert (value(role), value(role, special)) == (1, 2)
    again = bound(variant)["a"]
    assert again.program("p") is role.program("p")
    assert again.program("p", defines={"VALUE": 2}) is special


def test_headers_beside_the_file_are_found_and_their_edits_seen_on_reload():
    write("a b/k.cl", f'\ufeff#include "sub/outer.h"\n{SOURCE}')
    write("a b/sub/outer.h", '#include "inner.h"')
    write("a b/sub/inner.h", "#define VALUE 1")
    roles = bound("a b/k.cl")
    write("a b/sub/inner.h", "#define VALUE 2")
    assert value(roles["a"]) == 1
    roles.reload()
    assert value(roles["a"]) == 2


def test_an_include_path_starts_at_the_policys_folder():
    write("sub/include/value.h", "#define VALUE 5")
    write("sub/k.cl", f"#include <value.h>\n{SOURCE}")
    programs = "{p: [{file: k.cl, options: -I include}]}"
    write("sub/p.yaml", f"{{version: 1, programs: {programs}, roles: {{a: {{programs: p}}}}}}")
    assert value(bind_roles("sub/p.yaml")["a"]) == 5


SHADOWED = {
    "in quotes": ('#include "config.h"', ""),
    "in brackets": ("#include <config.h>", ""),
    "by a header": ('#include "sub/outer.h"', ""),
    "by a header, in brackets": ('#include "other/angled.h"', ""),
    "with a folder": ('#include "deep/value.h"', ""),
    "by a macro": ('#define H "config.h"\n#include H', ""),
    "by a macro in brackets": ("#include H", "-D H=<config.h>"),
    "put together": ("#define T(x) #x\n#define TEXT(x) T(x)\n#include TEXT(H.h)", "-D H=config"),
}


def shadowed_policy(case):
    """Write an application, and another project's headers into the current folder."""
    include, options = SHADOWED[case]
    write("my app/k.cl", f"{include}\n{SOURCE}")
    write("my app/sub/outer.h", '#include "config.h"')
    write("my app/other/angled.h", "#include <config.h>")
    write("my app/other/config.h", "#define VALUE 3")  # Brackets do not look beside the header.
    for name in ("config.h", "deep/value.h"):
        write(f"my app/include/{name}", "#define VALUE 1")
        write(name, "#define VALUE 2")
    variant = {"file": "k.cl", "options": f"-I include {options}"}
    policy = policy_of("a: {programs: p}", programs={"p": [variant]})
    return write("my app/policy.yaml", json.dumps(policy))


@pytest.mark.parametrize(
    "case", [c if c.startswith(("by a h", "put")) else slow(c) for c in SHADOWED]
)
def test_the_policys_header_wins_over_one_in_the_current_folder(case):
    assert value(bind_roles(shadowed_policy(case))["a"]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("case", ["in quotes", "by a header, in brackets", "put together"])
def test_the_policys_header_wins_on_every_driver(case, drivers):
    code = """
        import numpy
        values = {}
        for facts in clpolicy.probe_machine().devices:
            role = clpolicy.bind_roles(os.environ["POLICY"], pins={"a": facts.id})["a"]
            cell = role.take(numpy.zeros(1, "i4"))
            role.kernel("put")(role.queue, (1,), None, cell.data)
            values[facts.platform] = cell.get().item()
        print(json.dumps(values))
    """
    environ = drivers.add_system("pocl", "mesa", "rusticl")
    values = in_child(code, **environ, POLICY=str(shadowed_policy(case)))
    assert len(values) >= 3
    assert set(values.values()) == {1}


def test_the_policys_header_wins_in_a_check_and_in_source_that_the_policy_holds():
    write("include/config.h", "#define VALUE 1")
    write("config.h", "#define VALUE 2")
    write("app/empty.h", "")
    kernel = {"source": f'#include "config.h"\n{SOURCE}', "options": "-I ../include"}
    role = "a: {programs: p, require: {passes: c}}"
    policy = policy_of(role, programs={"p": [kernel]}, checks={"c": kernel})
    assert value(bind_roles(write("app/policy.yaml", json.dumps(policy)))["a"]) == 1


def test_a_header_that_two_paths_lead_to_is_one_file_beside_a_namesake_in_the_current_folder():
    write("app/include/config.h", "#pragma once\nenum { VALUE = 1 };")
    Path("app/link").symlink_to("include")
    write("config.h", "#define VALUE 2")
    write("app/k.cl", f'#include "config.h"\n#include "link/config.h"\n{SOURCE}')
    assert value(bound({"file": "app/k.cl", "options": "-I app/include"})["a"]) == 1


def test_a_header_that_only_the_current_folder_has_is_still_found():
    write("config.h", "#define VALUE 2")
    assert value(bound(write("app/k.cl", f'#include "config.h"\n{SOURCE}'))["a"]) == 2


def test_a_failover_does_not_take_an_edited_header_from_the_current_folder():
    write("config.h", "#define VALUE 1")
    write("sub/outer.h", "#include <config.h>")
    roles = bound(write("k.cl", f'#include "sub/outer.h"\n{SOURCE}'))
    write("config.h", "#define VALUE 2")
    assert value(roles.fail("a")) == 1


@pytest.mark.parametrize(
    ("name", "content"),
    [("k.bin", None), ("k.spv", None), ("k.ptx", None), ("k.out", b"poclbin\0"),
     ("k.cl", b".version 7.0\n.target sm_80")],
)  # fmt: skip
def test_a_compiled_variant_cannot_take_a_setting(name, content, cli):
    if content:
        Path(name).write_bytes(content)
    variants = [{"file": file, "options": "-D VALUE={value}"} for file in (name, "open.cl")]
    policy = policy_of("a: {programs: p, settings: {value: 3}}", programs={"p": variants})
    path = write("policy.yaml", json.dumps(policy))
    with pytest.raises(InvalidPolicyError, match=f"`{name}` is already compiled"):
        bind_roles(path)
    status, output, _ = cli("lint", path)
    assert (status, "take `{value}` out" in output) == (1, True)


def test_a_file_that_turns_out_compiled_after_the_bind_cannot_take_a_setting():
    programs = {"p": [{"file": "late.out", "options": "-D VALUE={value}"}]}
    role = bind_roles(policy_of("a: {settings: {value: 3}}", programs=programs))["a"]
    Path("late.out").write_bytes(b"poclbin\0")
    with pytest.raises(BuildError, match="cannot take a setting"):
        role.program("p")


def test_each_thread_keeps_a_kernel_of_its_own():
    role = bound("seven.cl")["a"]
    with ThreadPoolExecutor(1) as pool:
        assert (
            role.kernel("put") is role.kernel("put") is not pool.submit(role.kernel, "put").result()
        )
    with pytest.raises(PolicyError, match="did you mean `put`"):
        role.kernel("putt")


def test_a_typo_is_a_build_error_with_the_log_even_on_an_optional_role():
    with pytest.warns(PolicyWarning, match="will not be used"), pytest.raises(BuildError) as caught:
        bound({"file": ["seven.cl", write("typo.cl", "\nvoid f() { oops; }")]}, optional=True)
    assert "undeclared identifier 'oops'" in str(caught.value)


@pytest.mark.slow
def test_an_uncaught_build_error_ends_the_program_cleanly(drivers):
    write("policy.yaml", "{version: 1, programs: {p: [file: open.cl]}, roles: {a: {programs: p}}}")
    code = "import clpolicy; clpolicy.bind_roles()"
    assert "BuildError" in python("-c", code, environ=drivers.add_system("pocl"), status=1).stderr


def test_a_device_that_cannot_build_is_struck_off_for_the_next():
    first, second, _ = (c.facts.id for c in bound("seven.cl").plan["a"].candidates)
    with pytest.warns(PolicyWarning, match=f"{first}. will not be used"):
        role = bound(
            {"file": "open.cl", "match": {"id": first}},
            {"file": "seven.cl", "match": {"id": second}},
        )["a"]
    assert (role.facts.id, value(role)) == (second, 7)


def test_an_optional_role_that_no_variant_is_meant_for_stays_unplaced():
    with pytest.warns(PolicyWarning, match="PTX is for NVIDIA"):
        assert "a" not in bound(write("k.ptx", ""), optional=True)


def test_a_binary_is_used_and_a_damaged_one_is_passed_over():
    binary = bound("seven.cl")["a"].program("p").get_info(cl.program_info.BINARIES)[0]
    fallback = {"file": "open.cl", "options": "-D VALUE=1"}
    Path("k.bin").write_bytes(binary)
    role = bound("k.bin", fallback)["a"]
    assert (role.variants["p"].name, value(role)) == ("k.bin", 7)
    assert value(role, role.program("p", defines={"VALUE": 3})) == 3

    for damaged in (binary[:60], b"poclbin" + bytes(200), b""):
        Path("k.bin").write_bytes(damaged)
        with pytest.warns(PolicyWarning, match="falls back to open.cl"):
            roles = bound("k.bin", fallback)
        assert value(roles["a"]) == 1
        assert "program p: open.cl" in roles.explain()


@pytest.mark.slow
def test_a_verdict_on_a_binary_is_kept(folder):
    Path("k.bin").write_bytes(
        bound("seven.cl")["a"].program("p").get_info(cl.program_info.BINARIES)[0][:60]
    )
    code = """
        children = []
        sys.addaudithook(lambda event, _: event == "subprocess.Popen" and children.append(1))
        programs = {"p": [{"file": "k.bin"}, {"file": "seven.cl"}]}
        clpolicy.bind_roles({"version": 1, "programs": programs, "roles": {"a": {"programs": "p"}}})
        print(len(children))
    """
    assert [in_child(code, CLPOLICY_CACHE_DIR=str(folder)) for _ in range(2)] == [3, 0]


@pytest.mark.slow
def test_spirv_where_it_is_taken_and_source_elsewhere_even_when_it_is_damaged(folder):
    need("clang-15", "llvm-spirv-15", SYSTEM_DRIVERS / "mesa.icd")
    example = shutil.copytree(ROOT / "examples/variants", folder / "example")
    mesa = (SYSTEM_DRIVERS / "mesa.icd").read_text().strip()
    environ = {"OCL_ICD_FILENAMES": mesa, "LP_CL": "1", "POCL_DEVICES": "pthread"}
    environ |= {"OCL_ICD_VENDORS": os.environ["OCL_ICD_VENDORS"].replace(".icd", ".so")}
    environ |= {"CLPOLICY_DRIVER_TIMEOUT": "2"}
    python(example / "make_binaries.py")
    lines = python(example / "main.py", environ=environ).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["scramble.cl", "scramble.spv"]

    spirv = example / "scramble.spv"
    spirv.write_bytes(spirv.read_bytes()[:100])
    result = python(example / "main.py", environ=environ, status=None)
    assert result.returncode >= 0  # no signal, whether or not Clover then manages the source
    assert "scramble.spv: the driver" in result.stderr


@pytest.mark.slow
def test_a_broken_cache_of_pyopencl_does_not_stop_a_build(drivers):
    code = """
        programs = {"p": [{"file": "seven.cl"}]}
        role = {"programs": "p", "require": {"platform": "rusticl"}}
        roles = clpolicy.bind_roles({"version": 1, "programs": programs, "roles": {"a": role}})
        print(json.dumps(roles["a"].variants["p"].name))
    """
    environ = drivers.add_system("rusticl") | {
        "XDG_CACHE_HOME": str(write("a-file", "").absolute())
    }
    assert in_child(code, **environ) == "seven.cl"


@pytest.mark.parametrize(
    ("given", "expected"),
    [(np.True_, 1), (np.False_, 0), (np.array(True), 1), (np.int8(-3), -3), (np.uint64(9), 9),
     (np.float32(2), 2), (np.str_("4"), 4)],
)  # fmt: skip
@pytest.mark.slow
def test_a_numpy_scalar_reaches_the_compiler_as_its_value(given, expected):
    role = bound({"file": "open.cl", "options": "-D VALUE=7"})["a"]
    assert value(role, role.program("p", defines={"VALUE": given})) == expected


@pytest.mark.parametrize("given", [np.bytes_(b"a"), np.complex64(1), np.timedelta64(1), np.ones(1)])
@pytest.mark.slow
def test_a_value_that_c_lacks_is_refused(given):
    with pytest.raises(BuildError, match="must be a number"):
        bound("seven.cl")["a"].program("p", defines={"OTHER": given})


@pytest.mark.parametrize(
    "include",
    ['#define H "sub/v.h"\n#include H', '/* sizes */ #include "sub/v.h"', '#inc\\\nlude "sub/v.h"',
     "#define TEXT(x) #x\n#include TEXT(sub/v.h)", '# /* odd */ include "sub/v.h"'],
)  # fmt: skip
@pytest.mark.slow
def test_reload_sees_a_header_however_it_is_included(include):
    write("sub/v.h", "#define VALUE 1")
    roles = bound(write("k.cl", f"{include}\n{SOURCE}"))
    write("sub/v.h", "#define VALUE 2")
    roles.reload()
    assert value(roles["a"]) == 2


@pytest.mark.slow
def test_a_kernel_can_be_made_with_no_writable_home(folder):
    code = """
        policy = {"version": 1, "programs": {"p": [{"file": "seven.cl"}]}}
        role = clpolicy.bind_roles(policy | {"roles": {"a": {"programs": "p"}}})["a"]
        print(json.dumps(role.kernel("put").function_name))
    """
    homeless = {"HOME": "/dev/null/home", "XDG_CACHE_HOME": "", "CLPOLICY_CACHE_DIR": ""}
    assert in_child(code, **homeless, POCL_CACHE_DIR=str(folder)) == "put"
    assert "POCL_CACHE_DIR" in python("-m", "clpolicy", "doctor", environ=homeless, status=1).stdout


CHANGES = {
    "source edited": lambda: write("app/k.cl", SOURCE.replace("VALUE", "2")),
    "header edited": lambda: write("app/sub/inner.h", "#define VALUE 2"),
    "header in a folder of -I edited": lambda: write("app/inc-a/far.h", "#undef VALUE\n#error"),
    "all deleted": lambda: shutil.rmtree("app"),
}


@pytest.mark.parametrize("change", [c if c == "header edited" else slow(c) for c in CHANGES])
def test_a_failover_builds_the_text_that_the_bind_has_read(change):
    write("app/k.cl", f'#include "sub/outer.h"\n#include <far.h>\n{SOURCE}')
    write("app/sub/outer.h", '#include "inner.h"')
    write("app/sub/inner.h", "#define VALUE 1")
    write("app/inc-a/far.h", "")
    roles = bound({"file": "app/k.cl", "options": "-I app/inc-{kind}"}, settings={"kind": "a"})
    CHANGES[change]()
    assert value(roles.fail("a")) == value(roles.switch("a", "0:2")) == 1
    assert value(roles["a"], roles["a"].program("p", defines={"OTHER": 1})) == 1


def test_a_program_that_no_role_lists_may_be_written_after_the_bind():
    role = bind_roles(policy_of("a:", programs={"p": [{"file": "late.cl"}]}))["a"]
    write("late.cl", SOURCE.replace("VALUE", "3"))
    assert value(role, role.program("p")) == 3


def test_spirv_goes_through_the_extensions_call_before_opencl_2_1():
    Path("k.spv").write_bytes(b"\x03\x02\x23\x07\x00\x00\x01\x00" + bytes(12))
    code = """
        policy = {"version": 1, "programs": {"p": [{"file": "k.spv"}]}}
        policy["corrections"] = [{"match": {}, "set": {"spirv_version": ["1.0"]}}]
        role = clpolicy.bind_roles(policy | {"roles": {"a": {"programs": "p"}}})["a"]
        print(json.dumps(role.kernel("from_il").function_name))
    """
    assert in_child(code, POCL_TEST_OLD="1") == "from_il"


def test_of_several_files_the_missing_one_is_blamed():
    with pytest.warns(PolicyWarning), pytest.raises(BuildError, match=r"gone\.cl: cannot read"):
        bound({"file": ["seven.cl", "gone.cl"]})
