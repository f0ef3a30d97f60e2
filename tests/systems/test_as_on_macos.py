"""A loader that cannot be told anything and whose drivers are not known, as on macOS."""

import pytest

from tests.helpers import python, slow, unwrapped

PRELUDE = """
from clpolicy.runtime.system import icd
icd.INTELS_CPU_DRIVER = "none"
icd.registered_drivers = lambda environ: []
import sys, clpolicy, clpolicy.cli
"""


@pytest.mark.parametrize(
    ("fault", "told"), [("CRASH", "crashed"), slow("HANG", "hung for 2 s while loading")]
)
def test_a_fault_of_the_one_driver_is_an_error_and_no_crash(drivers, fault, told):
    drivers.add("bad", "LOADING", fault)
    environ = drivers.environ | {"CLPOLICY_DRIVER_TIMEOUT": "2"}
    bind = python("-c", f"{PRELUDE}clpolicy.bind_roles('fastest-gpu')", environ=environ, status=1)
    assert told in unwrapped(bind.stderr.partition("NoDeviceError")[2])
    doctor = f"{PRELUDE}sys.exit(clpolicy.cli.main(['doctor']))"
    assert told in python("-c", doctor, environ=environ, status=1).stdout


def test_a_healthy_loader_is_used_as_it_is(host):
    code = f"{PRELUDE}print(clpolicy.bind_roles('fastest-gpu')['compute'].indices)"
    result = python("-W", "error", "-c", code, environ=host.environ)
    assert result.stdout == "(0, 0)\n"
