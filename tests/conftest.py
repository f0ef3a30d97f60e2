"""Every test sees the same drivers: the wheel's PoCL, with three devices.

The loader reads its variables once for each process, so tests of other drivers run in children.
"""

import os
import shutil
import tempfile

import pytest

pytest.register_assert_rewrite("tests.helpers")


def pytest_configure(config):
    folder = tempfile.mkdtemp(prefix="clpolicy-tests-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    chosen = ("CLPOLICY_", "OCL_ICD_", "PYOPENCL_", "POCL_", "RUSTICL_", "LP_CL")
    for name in list(os.environ):
        if name.startswith(chosen) and name != "CLPOLICY_CORPUS":
            del os.environ[name]
    os.environ.update(
        CLPOLICY_CACHE_DIR=folder, OCL_ICD_VENDORS=folder, POCL_DEVICES="pthread pthread pthread"
    )


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty current folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli(folder, capsys):
    """Runs the command in this process, and gives its status, output and errors."""
    from clpolicy.cli import main

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
