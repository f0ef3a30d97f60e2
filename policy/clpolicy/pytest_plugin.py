"""The fixture `role_binding`, which runs a test on each candidate device of a role.

pytest loads this for every suite, so nothing else is imported until a test asks for the fixture.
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
    from .runtime.drivers.records import Runtime

_RUNTIME: pytest.StashKey[Runtime] = pytest.StashKey()
_WHY_NONE: pytest.StashKey[str] = pytest.StashKey()


class _Choice(NamedTuple):
    policy: Policy
    role: str
    device: str | None
    why_none: str = ""
    needs_several: bool = False  # devices, as the policy has the role
    is_broken: bool = False  # the policy is at fault, and not the machine


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("clpolicy").addoption(
        "--clpolicy-require-device",
        action="store_true",
        help="fail, in place of skipping, a test whose role has no device",
    )
    parser.addini("clpolicy_file", "the policy, from the root folder", default=None)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "clpolicy(role, policy=None): the role whose devices `role_binding` runs on"
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("clpolicy")
    if marker and "role_binding" in metafunc.fixturenames:
        choices = _choices(metafunc.config, *marker.args, **marker.kwargs)
        ids = [choice.device or "no-device" for choice in choices]
        metafunc.parametrize("role_binding", choices, ids=ids, indirect=True)


def pytest_runtest_call(item: pytest.Item) -> None:
    """Here and not in the fixture, where pytest would count it as an error."""
    if _WHY_NONE in item.stash:
        pytest.fail(item.stash[_WHY_NONE], pytrace=False)


@pytest.fixture
def role_binding(request: pytest.FixtureRequest) -> Iterator[Binding | None]:
    """The role of the test's `clpolicy` marker, bound to each of its candidates in turn."""
    from .evaluation.no_device import NoDeviceError
    from .language.loading import role_variable
    from .runtime.api import bind_roles
    from .runtime.environment import SETTINGS

    if not hasattr(request, "param"):
        pytest.fail('`role_binding` needs a marker: @pytest.mark.clpolicy("ROLE")', pytrace=False)
    choice: _Choice = request.param
    if choice.device is None:
        _do_without_a_device(request, choice.why_none, choice.is_broken)
        yield None
        return
    # The variables that choose devices have had their say, in the list of candidates.
    environ = {n: os.environ[n] for n in SETTINGS if n in os.environ}
    try:
        roles = bind_roles(choice.policy, environ=environ, pins={choice.role: choice.device})
    except NoDeviceError as error:  # it has failed the health check, or one of the policy's
        _do_without_a_device(request, str(error))
        yield None
        return
    with roles, pytest.MonkeyPatch.context() as patch:
        # A library that binds this policy for itself must get the same device.
        if not choice.needs_several:
            patch.setenv(role_variable(choice.policy, choice.role), choice.device)
        yield roles[choice.role]


def _do_without_a_device(request: pytest.FixtureRequest, why: str, must_fail: bool = False) -> None:
    if not must_fail and not request.config.getoption("clpolicy_require_device"):
        pytest.skip(why)
    request.node.stash[_WHY_NONE] = why


def _choices(config: pytest.Config, role: str, policy: Source | None = None) -> list[_Choice]:
    from .documents.disk import DISK
    from .evaluation.variable_checks import variables_read_by
    from .evaluation.variants import expected_variants
    from .language.layers import require_role
    from .language.loading import DEFAULT_FILE, default_policy_in, policy_in_force
    from .language.rewriting import role_alone
    from .runtime.choosing.loop import new_chooser
    from .runtime.choosing.observation import request_for
    from .runtime.choosing.situation import with_sites
    from .runtime.choosing.without_binding import broken_checks
    from .runtime.drivers.probe import probe
    from .runtime.environment import read_environment
    from .runtime.observing.observer import Observer

    named = policy or config.getini("clpolicy_file") or default_policy_in(config.rootpath)
    whole = policy_in_force(named or DEFAULT_FILE, os.environ, config.rootpath)
    require_role(whole, role)
    alone = role_alone(whole, role)
    environment = read_environment()
    if _RUNTIME not in config.stash:
        config.stash[_RUNTIME] = probe(environment)
    request = request_for(alone, environment)._replace(
        folder=config.rootpath, foreign=list(variables_read_by(whole)), is_building=True
    )
    policies = with_sites(alone, request, DISK)
    chooser = new_chooser(request, policies, config.stash[_RUNTIME], Observer(environment))
    if broken := broken_checks(chooser, role):
        return [_Choice(alone, role, None, "\n".join(broken), is_broken=True)]
    chooser.begin(ignores_leases=True)  # A test waits for a leased device when its turn comes.
    plan = chooser.outcome_as_known().plan
    devices = [candidate.facts for candidate in plan[role].candidates]
    ids = sorted(d.id for d in devices if all(expected_variants(plan.policy, role, d).values()))
    choices = [_Choice(alone, role, id, needs_several=whole.roles[role].devices > 1) for id in ids]
    return choices or [_Choice(alone, role, None, plan.explain())]
