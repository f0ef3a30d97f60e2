"""What the lease table's rows mean, and where its locks lie."""

import fcntl
import os
import struct
from itertools import combinations

import pytest

from clpolicy.evaluation.occupancy import Occupancy
from clpolicy.runtime.drivers import facts
from clpolicy.runtime.drivers.facts import lease_keys
from clpolicy.runtime.drivers.records import Host
from clpolicy.runtime.leases.devices import Standing, occupancy_of
from clpolicy.runtime.leases.jobs import _without_clpolicy_run
from clpolicy.runtime.leases.layout import (
    Claim,
    Note,
    ProcessId,
    Purpose,
    Topic,
    age_of_pulse,
    as_pulse,
    offsets_of,
    rival_keys,
    value_of,
)
from clpolicy.runtime.leases.table import Row, table_at
from clpolicy.runtime.opencl.devices import Device, Platform
from tests.helpers import gpu, machine_of

OTHER, TWIN, LAUNCHER = ProcessId(7, 0), ProcessId(7, 1), ProcessId(9, 0)
PARENT, RANK = ProcessId(10, 0), ProcessId(11, 0)
OURS = {"used_by_ancestors": ("a",)}
PROMISED = {
    "leased": {"a": "promised to process 7, which has waited for longer"},
    "promised": ("a",),
}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (Row(), {}),
        (Row(holders={OTHER, TWIN}), {"leased": {"a": "leased by process 7"}}),
        (
            Row(holders={OTHER, RANK}, eldest={OTHER}),
            {"leased": {"a": "leased by process 7"}, "held_by_ranks": ("a",)},
        ),
        (Row(holders={OTHER}, is_held_here=True), {}),
        (Row(holders={PARENT}, promised_to=OTHER), {"pool": {"a": 1}, **OURS}),
        (Row(holders={PARENT, OTHER}, is_held_here=True), {"pool": {"a": 1.5}, **OURS}),
        (Row(holders={PARENT}, on_parts={PARENT}), {"pool": {"a": 1}, **OURS}),
        (
            Row(holders={PARENT, OTHER}, on_parts={PARENT, OTHER}),
            {"leased": {"a": "leased by process 7 and 10"}},
        ),
        (Row(users={PARENT}), {"users": {"a": 1}, **OURS}),
        (Row(promised_to=OTHER, is_kept_for_a_set=True), {**PROMISED, "held_by_ranks": ("a",)}),
        (Row(promised_to=OTHER), PROMISED),
        (Row(promised_to=OTHER, is_held_here=True), {}),
        (Row(users={OTHER, TWIN}), {"users": {"a": 2}}),
        (Row(users={OTHER}, is_used_here=True), {"users": {"a": 0.5}}),
        (Row(users={LAUNCHER}), {"users": {"a": -0.5}}),
    ],
)
def test_a_row_as_this_process_sees_it(row, expected):
    standing = Standing([LAUNCHER.number], [PARENT.number], other_ranks=[RANK.number])
    assert occupancy_of({"a": row}, standing) == Occupancy(**expected)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("/opt/bin/python3 /opt/bin/clpolicy run --wait -- train -- x", "train -- x"),
        ("python -m clpolicy run -- train", "train"),
        ("mpiexec -n 4 clpolicy run -- train", None),
        ("python tool.py run -- x", None),
        ("run -- x", None),
    ],
)
def test_a_waiting_run_is_shown_as_its_command(line, expected):
    assert _without_clpolicy_run(line.split()) == (expected or line).split()


def test_a_lease_of_another_release_is_seen():
    """This is the byte that every release locks for process 1234 on a part of that card."""
    claim = Claim(Purpose.LEASE, "a part of 0000:f1:00.0", ProcessId(1234, 56).number)
    (offset,) = offsets_of(claim, "")
    assert offset == 603_140_127_154_372_664
    file = os.open("/run", os.O_RDONLY)
    fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi0q", fcntl.F_RDLCK, 0, offset, 1, 0))
    assert table_at(None).look(["0000:f1:00.0"]).holders == {ProcessId(1234, 56)}
    os.close(file)


@pytest.mark.parametrize("value", [0, 1, 2**20 - 1, 2**20, 2**38 - 1])
def test_a_note_carries_its_value(value):
    assert value_of(offsets_of(Note(Topic.TURN, 2**38 - 1, value), "")) == value


@pytest.mark.parametrize("now", [1.0, 65535.9, 65537.0, 1e7])
def test_a_pulse_has_its_age_though_the_count_wraps(now):
    assert age_of_pulse(as_pulse(now), now + 4) == 4


def excluding_pairs(keys):
    return [
        (a, b)
        for a, b in combinations(range(len(keys)), 2)
        if set(keys[a]) & set(rival_keys(keys[b]))
    ]


def test_parts_at_one_address_exclude_the_whole_and_not_each_other():
    """Each is seen by another process, as under MIG."""
    views = [
        gpu("part", pci="01:00.0", uuid="1" + "0" * 31),
        gpu("part", pci="01:00.0", uuid="2" + "0" * 31),
        gpu("whole", pci="01:00.0"),
        gpu("whole", pci="01:00.0", uuid="3" + "0" * 31, platform="rusticl"),
    ]
    keys = [lease_keys(machine_of(view).devices).popitem()[1] for view in views]
    assert excluding_pairs(keys) == [(0, 2), (0, 3), (1, 2), (1, 3), (2, 3)]


@pytest.mark.parametrize(
    ("known", "environ", "listed", "addresses"),
    [
        (["0001:02:00.0", "0002:02:00.0"], {}, 2, ["0001:02:00.0", "0002:02:00.0"]),
        (["0001:02:00.0", "0002:02:00.0"], {"ROCR_VISIBLE_DEVICES": "1"}, 1, ["0002:02:00.0"]),
        (["0001:02:00.0", "0002:02:00.0"], {"ROCR_VISIBLE_DEVICES": "GPU-ab"}, 1, [None]),
        ([], {}, 2, ["0000:02:00.0"] * 2),
    ],
)
def test_amds_cards_that_differ_only_in_their_domain(known, environ, listed, addresses):
    answers = {"NAME": "gfx942", "TYPE": "GPU", "TOPOLOGY_AMD": "02:00.0"}
    listing = [Platform(1, "AMD", "", (), (Device(0, 0, answers=answers),) * listed)]
    host = Host(amd_filters=list(environ.values()))
    ids = [found.id for found, _ in facts.identified(listing, host)]
    found = facts.identified(listing, host._replace(amd_addresses=known))
    assert [(f.id, f.pci) for f, _ in found] == list(zip(ids, addresses, strict=True))
    assert excluding_pairs([device.lease_keys for _, device in found]) == []
    assert addresses != [None] or list(found[0][1].lease_keys) == known
