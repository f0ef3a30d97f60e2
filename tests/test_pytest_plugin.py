import pytest

from tests.helpers import write

TESTS = """
    import pytest

    seen = set()

    @pytest.mark.clpolicy("compute")
    def test_each(role_binding):
        assert role_binding.settings["tile"] == 4 and role_binding.device not in seen
        seen.add(role_binding.device)

    @pytest.mark.clpolicy("gpu")
    def test_none(role_binding):
        pass
"""


@pytest.fixture
def suite(pytester):
    write("test_it.py", TESTS)
    roles = (
        "{gpu: {require: {type: gpu}}, compute: {count: all, apart_from: gpu, settings: {tile: 4}}}"
    )
    write("policy.yaml", f"version: 1\nroles: {roles}")
    return pytester


def test_a_test_runs_on_each_candidate_and_skips_with_the_reasons(suite):
    result = suite.runpytest_subprocess("-rs")
    result.assert_outcomes(passed=3, skipped=1)
    result.stdout.fnmatch_lines(["*type is cpu, needs gpu*"])


@pytest.mark.slow
def test_the_option_makes_a_missing_device_a_failure(suite):
    result = suite.runpytest_subprocess("--clpolicy-require-device")
    assert result.ret == 1
    result.assert_outcomes(passed=3, failed=1)


def test_other_suites_import_nothing_for_it(pytester):
    pytester.makepyfile("""
        import sys

        def test_it():
            ours = "clpolicy", "policy", "pyopencl"
            loaded = {name for name in sys.modules if name.startswith(ours)}
            assert loaded == {"clpolicy", "clpolicy.pytest_plugin"}
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


@pytest.mark.slow
def test_a_library_that_binds_for_itself_follows_the_fixture(pytester):
    write("policy.yaml", "{version: 1, name: library, roles: {compute: }}")
    pytester.makepyfile("""
        import clpolicy, pytest

        @pytest.mark.clpolicy("compute")
        def test_each(role_binding):
            assert clpolicy.bind_roles()["compute"].device == role_binding.device

        def test_afterwards():
            assert clpolicy.bind_roles()["compute"].rule == "rule-1"
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=4)


@pytest.mark.slow
def test_a_library_whose_role_needs_two_devices_still_binds(pytester):
    write("policy.yaml", "{version: 1, roles: {compute: {count: 2}}}")
    pytester.makepyfile("""
        import clpolicy, pytest

        @pytest.mark.clpolicy("compute")
        def test_each(role_binding):
            assert len(clpolicy.bind_roles()["compute"].members) == 2
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=3)


@pytest.mark.parametrize(
    ("check", "outcome"),
    [("{source: 'kernel void k(global int *ok) { *ok = 1 }'}", "failed"),
     ("{file: gone.cl}", "failed"),
     ("{source: 'kernel void k(global int *ok) {}'}", "skipped")],
)  # fmt: skip
@pytest.mark.slow
def test_a_broken_check_fails_where_a_failed_one_skips(pytester, check, outcome):
    write(
        "policy.yml",
        f"version: 1\nchecks: {{x: {check}}}\nroles: {{a: {{require: {{passes: x}}}}}}",
    )
    write("test_it.py", "import pytest\n@pytest.mark.clpolicy('a')\ndef test_it(role_binding): ...")
    assert set(pytester.runpytest_subprocess().parseoutcomes()) == {outcome}
