"""The pytest fixture ``role_binding``, which runs a test once on each device that a role can use.

A *role* is one of the uses that a policy names for a device, and its *candidates* are the devices
that qualify for it. A test names its role with a marker::

    @pytest.mark.clpolicy("compute")
    def test_doubling(role_binding):
        queue = role_binding.queue

While pytest collects such a test, `pytest_generate_tests` lists the candidates and makes one case
for each. When a case runs, the fixture binds the role with a *pin*, which forces it onto that
device.

pytest loads this module for every suite wherever clpolicy is installed. So it imports nothing else
of clpolicy until a test asks for the fixture.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import pytest

if TYPE_CHECKING:
    from .language.loading import Source
    from .language.model import Policy
    from .runtime.binding.binding import Binding
    from .runtime.choosing.loop import Chooser
    from .runtime.drivers.records import Runtime

# On the config: the drivers and their devices, which are listed once for the whole session.
_RUNTIME: pytest.StashKey[Runtime] = pytest.StashKey()
# On a test: the reason for which it must fail instead of running.
_FAILURE: pytest.StashKey[str] = pytest.StashKey()


class _Case(NamedTuple):
    """One run of a test, which is the parameter of the fixture."""

    policy: Policy  # This holds only the role under test, reduced to one device.
    role: str
    device_id: str | None  # If the role has no device, there is a single case with None here.
    why_no_device: str = ""
    needs_several: bool = False  # The original policy gives the role more than one device.
    is_policy_broken: bool = False  # There is no device by the policy's fault, not the machine's.


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add our option to pytest's command line, and our key to its ini file."""
    parser.getgroup("clpolicy").addoption(
        "--clpolicy-require-device",
        action="store_true",
        help="fail, in place of skipping, a test whose role has no device",
    )
    parser.addini("clpolicy_file", "the policy's file, relative to the root folder", default=None)


def pytest_configure(config: pytest.Config) -> None:
    """Register the marker, so that pytest does not take it for a misspelt one."""
    config.addinivalue_line(
        "markers", "clpolicy(role, policy=None): the role whose devices `role_binding` runs on"
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Make one case for each candidate, if the test has both the marker and the fixture."""
    marker = metafunc.definition.get_closest_marker("clpolicy")
    if marker and "role_binding" in metafunc.fixturenames:
        cases = _cases(metafunc.config, *marker.args, **marker.kwargs)
        ids = [case.device_id or "no-device" for case in cases]
        metafunc.parametrize("role_binding", cases, ids=ids, indirect=True)


def pytest_runtest_call(item: pytest.Item) -> None:
    """Fail a test that the fixture has marked to fail.

    The fixture cannot do that itself, because pytest counts a failure in a fixture as an error.
    """
    if _FAILURE in item.stash:
        pytest.fail(item.stash[_FAILURE], pytrace=False)


@pytest.fixture
def role_binding(request: pytest.FixtureRequest) -> Iterator[Binding | None]:
    """Bind the role of the test's ``clpolicy`` marker to each device that it can use, in turn.

    The test gets a ``clpolicy.Binding``. If the role has no device, the test is skipped, or with
    ``--clpolicy-require-device`` it fails.
    """
    from .evaluation.no_device import NoDeviceError
    from .language.loading import role_variable
    from .runtime.api import bind_roles
    from .runtime.environment import SETTINGS

    if not hasattr(request, "param"):
        pytest.fail('`role_binding` needs a marker: @pytest.mark.clpolicy("ROLE")', pytrace=False)
    case: _Case = request.param
    if case.device_id is None:
        _skip_or_fail(request, case.why_no_device, must_fail=case.is_policy_broken)
        yield None  # The test fails before its body can see this.
        return

    # The variables that choose devices were applied when the candidates were listed. So pass on
    # only those that are about this machine, such as the time that a driver is given.
    environ = {name: os.environ[name] for name in SETTINGS if name in os.environ}
    try:
        roles = bind_roles(case.policy, environ=environ, pins={case.role: case.device_id})
    except NoDeviceError as error:
        # The device has failed our health check, or one of the policy's own checks.
        _skip_or_fail(request, str(error))
        yield None
        return

    with roles, pytest.MonkeyPatch.context() as patch:
        # A library that binds this policy for itself during the test must get the same device, so
        # set the variable that pins the role. One device would not do for a role that needs more.
        if not case.needs_several:
            patch.setenv(role_variable(case.policy, case.role), case.device_id)
        yield roles[case.role]


def _skip_or_fail(request: pytest.FixtureRequest, reason: str, must_fail: bool = False) -> None:
    """Skip a test that has no device, or else mark it for `pytest_runtest_call` to fail."""
    if must_fail or request.config.getoption("clpolicy_require_device"):
        request.node.stash[_FAILURE] = reason
    else:
        pytest.skip(reason)


def _cases(config: pytest.Config, role: str, policy: Source | None = None) -> list[_Case]:
    """Return a case for each candidate of the role, or one case that says why there is none.

    ``role`` and ``policy`` are the arguments of the marker, so users depend on their names.
    """
    from .evaluation.variants import expected_variants
    from .language.layers import require_role
    from .language.loading import DEFAULT_FILE, default_policy_in, policy_in_force
    from .language.rewriting import role_alone
    from .runtime.choosing.without_binding import broken_checks

    source = policy or config.getini("clpolicy_file") or default_policy_in(config.rootpath)
    whole_policy = policy_in_force(source or DEFAULT_FILE, os.environ, config.rootpath)
    require_role(whole_policy, role)
    role_policy = role_alone(whole_policy, role)

    chooser = _chooser_for(config, role_policy, whole_policy)
    broken = broken_checks(chooser, role)
    if broken:
        return [_Case(role_policy, role, None, "\n".join(broken), is_policy_broken=True)]

    # A device that another process has leased still gets a case, which waits when its turn comes.
    chooser.begin(ignores_leases=True)
    plan = chooser.outcome_as_known().plan

    # A policy lists a program's sources and binaries as *variants*, each for some devices. A
    # candidate is of use only if each of the role's programs has a variant for it.
    device_ids = []
    for candidate in plan[role].candidates:
        variants = expected_variants(plan.policy, role, candidate.facts)
        if all(variants.values()):
            device_ids.append(candidate.facts.id)
    if not device_ids:
        return [_Case(role_policy, role, None, plan.explain())]

    needs_several = whole_policy.roles[role].devices > 1
    return [_Case(role_policy, role, id, needs_several=needs_several) for id in sorted(device_ids)]


def _chooser_for(config: pytest.Config, role_policy: Policy, whole_policy: Policy) -> Chooser:
    """Return the object that applies ``role_policy`` to this machine's devices."""
    from .documents.disk import DISK
    from .evaluation.variable_checks import variables_read_by
    from .runtime.choosing.loop import new_chooser
    from .runtime.choosing.observation import request_for
    from .runtime.choosing.situation import with_sites
    from .runtime.drivers.probe import probe
    from .runtime.environment import read_environment
    from .runtime.observing.observer import Observer

    environment = read_environment()
    if _RUNTIME not in config.stash:
        config.stash[_RUNTIME] = probe(environment)

    # A variable that pins one of the other roles is no mistake, though `role_policy` lacks that
    # role. Listing it as `foreign` keeps it from being reported. With `is_building`, the chooser
    # leaves the question of a program's variants to `_cases`.
    request = request_for(role_policy, environment)._replace(
        folder=config.rootpath, foreign=list(variables_read_by(whole_policy)), is_building=True
    )
    policies = with_sites(role_policy, request, DISK)  # This adds the administrator's rules.
    return new_chooser(request, policies, config.stash[_RUNTIME], Observer(environment))
