"""What the lease table's rows mean, and where its locks lie."""

import fcntl
import os
import struct

import pytest

from clpolicy.runtime.leases.holder import occupancy_of
from clpolicy.runtime.leases.table import Holder, Row, table_at

OTHER, TWIN, LAUNCHER = Holder(7, 0), Holder(7, 1), Holder(9, 0)


@pytest.mark.parametrize(
    ("row", "leased", "users", "holds_a_lease"),
    [
        (Row(), None, None, False),
        (Row(holders={OTHER, TWIN}), "leased by process 7", None, False),
        (Row(holders={OTHER}, is_held_here=True), None, None, False),
        (Row(holders={LAUNCHER}, is_promised=True), None, None, True),
        (Row(is_promised=True), "promised to a process that is waiting for a lease", None, False),
        (Row(is_promised=True, is_held_here=True), None, None, False),
        (Row(users={OTHER, TWIN}), None, 2, False),
        (Row(users={OTHER}, is_used_here=True), None, 0.5, False),
        (Row(users={LAUNCHER}), None, -0.5, False),
    ],
)
def test_a_row_as_this_process_sees_it(row, leased, users, holds_a_lease):
    found = occupancy_of({"a": row}, [LAUNCHER.pid], False)
    assert (found.leased.get("a"), found.users.get("a")) == (leased, users)
    assert found.holds_a_lease == holds_a_lease


def test_a_lease_of_an_earlier_release_is_seen(tmp_path):
    """This is the byte that every release locks for process 1234 on that card."""
    file = os.open(tmp_path, os.O_RDONLY)
    offset = 736_439_918 * 2**32 + (1234 << 8 | 56)
    fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi0q", fcntl.F_RDLCK, 0, offset, 1, 0))
    assert table_at(tmp_path).look(["0000:01:00.0"]).holders == {Holder(1234, 56)}
    os.close(file)
