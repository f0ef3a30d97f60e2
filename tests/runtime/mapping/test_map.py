"""A correction that denies unified memory sends a CPU down the path of a discrete card."""

import json
import os
import signal
import threading
import time
import tracemalloc

import numpy as np
import pyopencl as cl
import pytest

from clpolicy import PolicyError, PolicyWarning, bind_roles
from tests.helpers import policy_of, write


def bound(count="all", **facts):
    corrections = [{"match": {}, "set": facts}]
    return bind_roles(policy_of({"a": {"count": count}}, corrections=corrections))["a"]


@pytest.fixture(params=[True, False], ids=["shared", "discrete"])
def role(request):
    return bound(unified_memory=request.param)


def copy(lane, source, target):
    if source.size:
        cl.enqueue_copy(lane.queue, target.data, source.data, byte_count=source.nbytes)


def numbers(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


LAYOUTS = {
    "plain": lambda: numbers(1001),
    "three axes": lambda: numbers(33, 2, 5),
    "Fortran": lambda: np.asfortranarray(numbers(40, 7)),
    "strided": lambda: numbers(90, 6)[::-3, 1::2],
    "misaligned": lambda: np.frombuffer(bytearray(b"\0" + numbers(50).tobytes()), "f4", offset=1),
    "big-endian": lambda: numbers(50).astype(">f4"),
    "records": lambda: np.array([(n, n) for n in range(20)], "i1, f8"),
    "dates": lambda: np.arange(20).astype("datetime64[s]"),
    "one row": lambda: numbers(1, 3),
    "no rows": lambda: numbers(0, 3),
    "empty rows": lambda: numbers(5, 0),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("chunk_rows", [None, 7])
@pytest.mark.slow
def test_any_layout_in_and_out(role, layout, chunk_rows):
    source, target = LAYOUTS[layout](), LAYOUTS[layout]()
    middle = np.zeros(source.shape, source.dtype.newbyteorder("="))
    source.flags.writeable, target[...] = False, middle
    role.map(copy, [source], [middle], chunk_rows=chunk_rows)
    role.map(copy, [middle], [target], chunk_rows=chunk_rows)
    np.testing.assert_array_equal(middle, source)
    np.testing.assert_array_equal(target, source)


def test_kernels_pinned_arrays_and_every_row_exactly_once(folder):
    write(
        "k.cl",
        "kernel void sum(global float *a, global float *b, global float *c)"
        "{ int i = get_global_id(0); c[i] = a[i] + b[i]; }",
    )
    corrections = [{"match": {}, "set": {"unified_memory": False}}]
    programs = {"p": [{"file": "k.cl"}]}
    role = bind_roles(
        policy_of("a: {count: all, programs: p}", programs=programs, corrections=corrections)
    )["a"]
    a, b, c = numbers(4096), role.empty(4096, "f4"), role.empty((4096,), np.float32)
    b[:], seen, progress = 1, np.zeros(4096, int), []

    def work(lane, *chunks):
        seen[lane.rows] += 1
        lane.kernel("sum")(lane.queue, chunks[0].shape, None, *(chunk.data for chunk in chunks))

    role.map(work, [a, b], [c], chunk_rows=256, progress=lambda *step: progress.append(step))
    np.testing.assert_array_equal(c, a + 1)
    assert (seen == 1).all()
    assert progress == [(done, 4096) for done in range(256, 4097, 256)]


def test_every_chunk_is_aligned_as_a_buffer_is():
    role, addresses = bound(1), []

    def work(lane, *chunks):
        addresses.extend(chunk.data.get_host_array((1,), "u1").ctypes.data for chunk in chunks)

    role.map(work, [numbers(102)[1:]], [numbers(101)], chunk_rows=7)
    assert {address % (role.device.mem_base_addr_align // 8) for address in addresses} == {0}


def test_fields_that_are_arrays_reach_the_device_in_its_byte_order():
    seen = []
    records = np.array([([1, 2],)], [("a", ">i4", (2,))])
    bound(1).map(lambda _, chunk: seen.extend(chunk.get().view(np.int32)), [records])
    assert seen == [1, 2]


def test_an_array_that_is_both_input_and_output_is_one_chunk(role):
    def work(lane, source, target):
        assert source is target
        target += 1

    values = numbers(512)
    role.map(work, [values], [values], chunk_rows=128)
    np.testing.assert_array_equal(values, numbers(512) + 1)


def test_an_array_in_place_is_updated_once_though_a_device_fails(role):
    values, met = numbers(300), threading.Event()

    def work(lane, source, target):
        target += 1
        if lane.member is role.members[0]:
            met.set()
            raise cl.MemoryError("out of resources")
        met.wait(30)

    with pytest.warns(PolicyWarning, match="its rows went to the other devices"):
        role.map(work, [values], [values], chunk_rows=10)
    np.testing.assert_array_equal(values, numbers(300) + 1)


def test_an_array_in_place_is_updated_once_though_a_device_fails_at_its_last_call(monkeypatch):
    role, values, met = bound(2, unified_memory=True), numbers(300), threading.Event()
    release, failing = cl.MemoryMap.release, role.members[0].context

    def release_or_fail(mapping, queue):
        if queue.context == failing:
            met.set()
            raise cl.MemoryError("out of resources")
        met.wait(30)
        release(mapping, queue)

    monkeypatch.setattr(cl.MemoryMap, "release", release_or_fail)
    with pytest.warns(PolicyWarning, match="its rows went to the other devices"):
        role.map(lambda lane, chunk, same: chunk + 1, [values], [values], chunk_rows=10)
    np.testing.assert_array_equal(values, numbers(300) + 1)


def test_map_starts_after_what_is_pending_on_any_of_the_roles_queues():
    role = bind_roles(policy_of("a: {count: 3, context: c, queues: 2}"))["a"]
    table, result = role.take(np.zeros(1, np.float32)), np.zeros(30, np.float32)
    gate = cl.UserEvent(role.context)
    cl.enqueue_fill_buffer(role.queues[1], table.data, np.float32(2), 0, 4, wait_for=[gate])
    threading.Timer(0.1, gate.set_status, [cl.command_execution_status.COMPLETE]).start()

    def work(lane, chunk):
        time.sleep(0.001)  # so that every device takes some
        cl.enqueue_copy(lane.queue, chunk.data, table.data, byte_count=4)

    role.map(work, outputs=[result], chunk_rows=1)
    assert (result == 2).all()


def test_a_chunk_is_fetched_after_what_work_put_on_the_roles_queue(role):
    def work(lane, source, target):
        gate = cl.UserEvent(lane.member.context)
        queue, size = lane.member.queue, source.nbytes
        cl.enqueue_copy(queue, target.data, source.data, byte_count=size, wait_for=[gate])
        threading.Timer(0.02, gate.set_status, [cl.command_execution_status.COMPLETE]).start()

    result = np.zeros(64, np.float32)
    role.map(work, [numbers(64)], [result], chunk_rows=32)
    np.testing.assert_array_equal(result, numbers(64))


SOME = numbers(10, 2)
OVERLAPPING_ROWS = np.lib.stride_tricks.as_strided(numbers(11), (10, 2), (4, 4))


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ([SOME], [numbers(9)], r"inputs\[0\] has 10, outputs\[0\] has 9"),
        ([SOME], [np.broadcast_to(SOME.copy(), SOME.shape)], "read-only"),
        ([SOME[1:]], [SOME[:-1]], "overlaps"),
        ([SOME[::-1]], [SOME], "overlaps"),
        ([], [SOME, SOME], "overlaps"),
        ([], [OVERLAPPING_ROWS], "overlap each other"),
        ([SOME.astype(object)], [], "Python objects"),
        ([np.ma.masked_less(SOME, 3)], [], "MaskedArray"),
        ([[1, 2]], [], "not list"),
        ([np.array(1)], [], "no axis"),
        (SOME, [], "lists of arrays"),
        ([], [], "at least one"),
    ],
    ids=range(12),
)
def test_arrays_that_cannot_work_give_a_clear_error(inputs, outputs, message):
    with pytest.raises(PolicyError, match=message):
        bound().map(copy, inputs, outputs)


def test_columns_of_one_array_do_not_overlap(role):
    table = numbers(100, 2)
    role.map(copy, [table[:, 0]], [table[:, 1]])
    np.testing.assert_array_equal(table[:, 1], numbers(100, 2)[:, 0])


def test_memory_stays_bounded_for_arrays_larger_than_the_device():
    role = bound(1, unified_memory=False, global_memory="4 MiB", max_allocation="1 MiB")
    source, target, buffers = numbers(2**23)[::2], np.empty(2**22, np.float32), {}

    def work(lane, *chunks):
        buffers.update({chunk.data.int_ptr: chunk.data.size for chunk in chunks})
        copy(lane, *chunks)

    role.map(work, [source[:1]], [target[:1]])  # imports
    tracemalloc.start()
    role.map(work, [source], [target])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(target, source)
    assert max(peak, sum(buffers.values())) < 2**21
    with pytest.raises(PolicyError, match="cannot allocate a chunk"):
        role.map(copy, [source], [target], chunk_rows=2**20)


def test_a_slow_device_takes_few_rows():
    role, taken = bound(2), {}
    slow, fast = (member.facts.id for member in role.members)

    def work(lane, chunk):
        name = lane.member.facts.id
        taken[name] = taken.get(name, 0) + len(chunk)
        time.sleep(len(chunk) * (2e-4 if name == slow else 2e-6))

    role.map(work, [numbers(2**17)])
    assert 0 < taken[slow] < taken[fast] / 10


@pytest.mark.parametrize(("version", "may_overlap"), [("5.0", False), ("6.0", True)])
def test_on_pocl_5_a_chunk_runs_alone_if_it_is_the_largest_so_far(version, may_overlap):
    role, lock = bound(2, driver_version=version), threading.Lock()
    running, largest = {member: [] for member in role.members}, dict.fromkeys(role.members, 0)
    overlaps = []

    def work(lane, chunk):
        sizes = running[lane.member]
        with lock:
            sizes.append(len(chunk))
            if len(sizes) > 1:
                overlaps.append(max(sizes) > largest[lane.member])
        time.sleep(0.01)
        with lock:
            sizes.remove(len(chunk))
            largest[lane.member] = max(largest[lane.member], len(chunk))

    role.map(work, [numbers(2**22)])
    assert (bool(overlaps), any(overlaps)) == (True, may_overlap)


def test_a_failed_devices_rows_go_to_the_others(role):
    source, target, met = numbers(300), np.zeros(300, np.float32), threading.Event()

    def work(lane, *chunks):
        if lane.member is role.members[0]:
            met.set()
            raise cl.MemoryError("out of resources")
        met.wait(30)
        copy(lane, *chunks)

    with pytest.warns(PolicyWarning, match="its rows went to the other devices"):
        role.map(work, [source], [target], chunk_rows=10)
    np.testing.assert_array_equal(target, source)
    with pytest.raises(cl.MemoryError):
        role.members[0].map(work, [source], [target])


@pytest.mark.parametrize("error", [ZeroDivisionError, cl.LogicError, KeyboardInterrupt])
def test_an_exception_or_ctrl_c_stops_the_lanes_and_comes_out(role, error):
    calls, threads = [], set(threading.enumerate())

    def work(lane, chunk):
        calls.append(lane.rows.start)
        if lane.rows.start == 5 and error is KeyboardInterrupt:
            os.kill(os.getpid(), signal.SIGINT)
        elif lane.rows.start == 5:
            raise error("mine")
        time.sleep(0.01)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(error):
        role.map(work, [numbers(100_000)], chunk_rows=1)
    signal.signal(signal.SIGINT, handler)
    assert len(calls) < 10_000
    assert set(threading.enumerate()) <= threads


def test_the_timeline_has_every_step_of_every_chunk(tmp_path):
    role, path = bound(1, unified_memory=False), tmp_path / "trace.json"
    role.map(copy, [numbers(4000)], [numbers(4000)], chunk_rows=1000, timeline=path)
    spans = [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]
    for first in range(0, 4000, 1000):
        steps = sorted((e["ts"], e["name"]) for e in spans if e["args"]["rows"][0] == first)
        assert {name for _, name in steps} == {"stage", "upload", "work", "download", "unstage"}
        assert (steps[0][1], steps[-1][1]) == ("stage", "unstage")
