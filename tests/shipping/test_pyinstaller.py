"""An application that PyInstaller has frozen, beside broken drivers, on Linux and on Windows."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.helpers import ROOT, python, run, unwrapped, write

pytestmark = [pytest.mark.slow, pytest.mark.health, pytest.mark.xdist_group("pyinstaller")]
IS_WINDOWS = sys.platform == "win32"
FORMS = ["one-file", "folder/one-folder", *["folder/windowed"] * IS_WINDOWS]
POLICY = "squares:policy.yaml"


def freeze(spec, folder):
    # On Windows, conda's Python keeps its DLLs there, and activating it puts them on the PATH.
    path = os.pathsep.join([str(Path(sys.prefix, "Library/bin")), os.environ["PATH"]])
    python("-m", "PyInstaller", "--log-level=WARN", spec, cwd=folder, environ={"PATH": path})


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frozen")
    spec = Path(__file__).with_name("application") / "application.spec"
    freeze(spec, folder)
    return folder / "dist"


class LinuxDrivers:
    """The tests' own healthy driver, in a folder to which a test can add others."""

    def __init__(self, installation):
        self._installation = installation
        self._healthy = installation.add_computing()
        self.environ = installation.environ | {"POCL_DEVICES": "pthread"}

    def add_broken(self):
        self._installation.add("crashing", "LOADING", "CRASH")
        self._installation.add_wrong("wrong")
        self._installation.name("uninstalled", "libgone.so")

    def remove_all(self):
        self._healthy.unlink()


class WindowsDrivers:
    """Intel's driver and the mocks of `.ci/wine`, in the registry."""

    KEY = r"SOFTWARE\Khronos\OpenCL\Vendors"

    def __init__(self, folder):
        self._mocks = Path(os.environ["TESTS_WINDOWS_MOCKS"]).resolve()
        intels = Path(sys.prefix, "Library/bin/intelocl64.dll")
        self._register(intels)
        self.environ = {"CLPOLICY_CACHE_DIR": str(folder / "cache"), "TMP": str(folder / "TMPDIR")}
        self.environ["PATH"] = f"{intels.parent};{os.environ['PATH']}"
        (folder / "TMPDIR").mkdir()

    def add_broken(self):
        for name in ("LOADING-CRASH", "wrong", "gone"):
            self._register(self._mocks / f"{name}.dll")

    def remove_all(self):
        import winreg

        with suppress(FileNotFoundError):
            winreg.DeleteKey(winreg.HKEY_LOCAL_MACHINE, self.KEY)

    def _register(self, library):
        import winreg

        with winreg.CreateKey(winreg.HKEY_LOCAL_MACHINE, self.KEY) as key:
            winreg.SetValueEx(key, str(library), 0, winreg.REG_DWORD, 0)


@pytest.fixture
def installed(request, folder):
    if not IS_WINDOWS:
        yield LinuxDrivers(request.getfixturevalue("drivers"))
        return
    if not os.environ.get("TESTS_WINDOWS_MOCKS"):
        pytest.skip("it changes the registry")
    drivers = WindowsDrivers(folder)
    yield drivers
    drivers.remove_all()


@pytest.fixture
def start(built, installed, folder):
    def start_application(form, *arguments, status=0):
        environ = installed.environ | {"APPLICATION_LOG": str(folder / "starts")}
        return run(built / form, *arguments, environ=environ, status=status, input="")

    return start_application


@pytest.mark.parametrize("form", FORMS)
def test_it_survives_broken_drivers_and_remembers_them(start, installed, folder, form):
    installed.add_broken()
    first, second = (json.loads(start(form, POLICY).stdout) for _ in range(2))

    for result in (first, second):
        assert (result["values"], "Mock" in result["device"]) == ([0, 1, 4, 9], False)
        assert "crashed" in result["warnings"]
        assert "gave a wrong answer" in result["warnings"]
        assert "cannot be found" in result["warnings"]
    assert (first["children"] > 3, second["children"]) == (True, 0)
    assert (folder / "starts").read_text().split() == ["hook", "main"] * 2
    assert list((folder / "TMPDIR").glob("_MEI*")) == []


@pytest.mark.parametrize("form", FORMS[:2])
def test_on_a_healthy_machine_it_is_quiet_and_its_second_start_is_warm(start, form):
    """The extras' drivers are installed where it was built, and must leave no trace."""
    first, second = (json.loads(start(form, POLICY).stdout) for _ in range(2))
    assert (first["warnings"], first["is_warm"]) == ("", False)
    # One child surveys the drivers, and one checks the device. A third tries the driver alone if it
    # is silent for a second, as Intel's can be under Wine.
    assert first["children"] in ((2, 3) if IS_WINDOWS else (2,))
    assert (second["warnings"], second["is_warm"], second["children"]) == ("", True, 0)
    assert second["values"] == [0, 1, 4, 9]


def test_an_update_of_the_executable_renews_the_verdicts(start, built):
    start("one-file", POLICY)
    os.utime(built / "one-file.exe" if IS_WINDOWS else built / "one-file")
    assert json.loads(start("one-file", POLICY).stdout)["is_warm"] is False


def test_doctor_tries_each_driver(start, installed):
    installed.add_broken()
    report = json.loads(start(FORMS[1], "doctor", "--format=json", status=1).stdout)
    kernels = [device["kernel"] for driver in report["drivers"] for device in driver["devices"]]
    faults = [driver["fault"] for driver in report["drivers"] if driver["fault"]]
    assert (sorted(kernels), len(faults)) == (["correct", "failed"], 3)


@pytest.mark.parametrize(
    ("policy", "advice"),
    [
        ("squares:other.yaml", "--collect-data squares"),
        ("another:policy.yaml", "--collect-data another"),
        ("squares:lacking.yaml", "--collect-data squares"),
        ("{bundle}/squares/other.yaml", "--collect-data squares"),
        ("{bundle}/policy.yaml", "--add-data"),
    ],
)
def test_a_file_that_was_not_bundled_names_the_option_that_bundles_it(start, policy, advice):
    assert advice in unwrapped(start(FORMS[1], policy, status=1).stderr)


def test_a_customers_own_missing_file_is_not_blamed_on_the_build(start):
    assert "PyInstaller" not in start(FORMS[1], "mine.yaml", status=1).stderr


def test_a_customer_with_no_driver_is_not_sent_to_pip_or_to_our_command(start, installed):
    installed.remove_all()
    error = unwrapped(start(FORMS[1], POLICY, status=1).stderr)
    assert "Install your GPU maker's driver" in error
    assert [word for word in ("pip", "clpolicy", "extra", "conda") if word in error] == []


@pytest.mark.skipif(not IS_WINDOWS, reason="test_standalone.py has far more for Linux")
def test_the_standalone_command_works_on_windows(installed, folder):
    freeze(ROOT / "standalone/clpolicy.spec", folder)
    standalone = folder / "dist/clpolicy/clpolicy.exe"
    assert "test kernel correct" in run(standalone, "doctor", environ=installed.environ).stdout
    variables = run(standalone, "run", "--", "cmd", "/c", "set", environ=installed.environ).stdout
    assert ("PYOPENCL_CTX=0:0" in variables, "_PYI_" in variables) == (True, False)


@pytest.mark.skipif(IS_WINDOWS, reason="the extra `cpu` is for Linux")
def test_the_extra_cpu_works_where_the_author_bundles_all_of_pyopencl(drivers, folder):
    """No kernel is built for real, since this PoCL does not know the newest CPUs."""
    script = write("listing.py", "import clpolicy; print(len(clpolicy.probe_machine().devices))")
    python("-m", "PyInstaller", "--log-level=WARN", "--collect-all=pyopencl", script)
    result = run("dist/listing/listing", environ=drivers.environ | {"POCL_DEVICES": "pthread"})
    assert (result.stdout, result.stderr) == ("1\n", "")
    assert list(folder.glob("dist/listing/_internal/pocl_binary_distribution/**/pocl_types.h"))
