"""The limit on the size of a variant's files."""

import os

import pytest

from clpolicy.documents.files import MIB
from clpolicy.errors import BuildError
from clpolicy.language.model import Variant
from clpolicy.runtime.programs.sources import content_of


def test_a_binary_may_be_larger_than_a_source(tmp_path):
    source, binary = tmp_path / "large.cl", tmp_path / "large.bin"
    for file in source, binary:
        file.touch()
        os.truncate(file, 64 * MIB + 1)
    assert len(content_of(Variant((binary,)), binary)) == 64 * MIB + 1
    with pytest.raises(BuildError, match="64 MiB"):
        content_of(Variant((source,)), source)
