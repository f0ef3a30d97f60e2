from pathlib import Path

import pytest

from tests.helpers import need, run


class Installation:
    """A folder of drivers, with a cache and a temporary folder of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.environ = {"POCL_DEVICES": "pthread", "MOCK_LOG": str(folder / "log")}
        for variable in ("OCL_ICD_VENDORS", "CLPOLICY_CACHE_DIR", "TMPDIR"):
            (folder / variable).mkdir()
            self.environ[variable] = str(folder / variable)

    def add(self, name, stage="LOADING", fault="NONE"):
        need("gcc")
        library, source = self.folder / f"{name}.so", Path(__file__).with_name("mock_driver.c")
        options = "-shared", "-fPIC", "-Wl,-Bsymbolic", f"-DSTAGE={stage}", f"-DFAULT={fault}"
        run("gcc", *options, source, "-o", library)
        return self.name(name, library)

    def name(self, name, library):
        icd = self.folder / "OCL_ICD_VENDORS" / f"{name}.icd"
        icd.write_text(f"{library}\n")
        return icd

    def loads(self):
        """The processes that have loaded a mock since the last call."""
        log = self.folder / "log"
        pids = set(map(int, log.read_text().split())) if log.exists() else set()
        log.unlink(missing_ok=True)
        return pids


@pytest.fixture
def drivers(tmp_path):
    return Installation(tmp_path)
