"""Support for PyInstaller, which packs a program and a Python of its own into a *frozen* program.

PyInstaller finds this folder through an entry point in ``pyproject.toml``. The folder holds:

* ``hook-clpolicy.py``, which runs at build time, and tells PyInstaller what to pack;
* ``before_the_program.py``, which is packed too, and runs at each start of the frozen program.
"""

from pathlib import Path


def get_hook_dirs() -> list[str]:
    """Return the folders in which PyInstaller is to look for our hook."""
    return [str(Path(__file__).parent)]
