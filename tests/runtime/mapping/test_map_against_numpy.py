"""`map` must give what NumPy gives, over types, layouts, kinds of memory and kinds of work."""

import random
import sys
import threading
import time
from contextlib import ExitStack
from functools import partial
from itertools import product

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

from clpolicy import PolicyError, bind_roles
from clpolicy.runtime.mapping.locking import is_locked
from tests.helpers import in_child, policy_of, slow

C_TYPES = {"i2": "short", "i4": "int", "u1": "uchar", "f4": "float", "f8": "double"}


def bound(count="all", unified=False, **keys):
    corrections = [{"match": {}, "set": {"unified_memory": unified, "vendor": "nvidia"}}]
    role = {"count": count, "programs": list(keys.get("programs", ()))}
    return bind_roles(policy_of({"a": role}, corrections=corrections, **keys))["a"]


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def some_array(rng, role, shape, dtype):
    """Return an array of this shape, and the larger one of which it may be a view."""
    make = rng.choice([np.empty, role.empty])
    dtype = rng.choice(["=", "=", ">"]) + dtype
    step, skipped = rng.choice([1, 1, 2, -1]), rng.choice([0, 0, 3])
    whole = make((shape[0] * abs(step) + skipped, *shape[1:]), dtype)
    if rng.random() < 0.2:
        whole = np.asfortranarray(whole)
    whole[...] = np.arange(whole.size).reshape(whole.shape) % 50
    return whole[skipped:][::step], whole


# For each kernel, its statement, and what it makes of the two chunks as they start.
KERNELS = {
    "all": ("b[i] = a[i] * 2 + 1", lambda a, b: a * 2 + 1),
    "some": ("if (a[i] > 20) b[i] = 7", lambda a, b: np.where(a > 20, 7, b)),
    "adding": ("b[i] += a[i]", lambda a, b: b + a),
    "scratching": ("a[i] *= 2; b[i] = a[i] + 1", lambda a, b: a * 2 + 1),
}
SOURCE = "".join(
    f"kernel void {name}_{c}(global {c} *a, global {c} *b) {{ int i = get_global_id(0); {code}; }}"
    for name, (code, _) in KERNELS.items()
    for c in C_TYPES.values()
)


def some_work(rng, kernel):
    """Return a `work` that launches the kernel on one of the queues, and may return its event."""
    is_on_the_lane, returns = rng.random() < 0.7, rng.random() < 0.5

    def work(lane, a, b):
        queue = lane.queue if is_on_the_lane else lane.member.queue
        name = f"{kernel}_{C_TYPES[a.dtype.str[1:]]}"
        event = lane.kernel(name)(queue, (a.size,), (1,), a.data, b.data)
        return event if returns else None

    return work


def arithmetic(lane, a, b):
    a *= 2
    b[:] = a + 1


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("unified", [True, False], ids=["shared", "copying"])
def test_random_jobs(count, unified, frequent_switches):
    rng = random.Random(2 * count + unified)
    role = bound(count, unified, programs={"p": [{"source": SOURCE}]})
    for _ in range(60):
        kernel, dtype = rng.choice(list(KERNELS)), rng.choice(list(C_TYPES))
        work = arithmetic if (kernel, dtype) == ("scratching", "i4") else some_work(rng, kernel)
        shape = rng.choice([(1,), (37,), (640,), (33, 4), (20, 3, 2)])
        (a, _), (b, whole) = (some_array(rng, role, shape, dtype) for _ in "ab")
        source = b if rng.random() < 0.3 else a
        expected = KERNELS[kernel][1](source, b if source is b else np.zeros_like(b))
        before = a.copy(), b.copy(), whole.copy()
        with ExitStack() as stack:
            for _ in range(rng.choice([0, 0, 1, 2])):
                stack.enter_context(role.page_locked(*rng.sample([a, b, whole, whole[1:]], 2)))
            role.map(work, [source], [b], chunk_rows=rng.choice([None, 16]))
        np.testing.assert_array_equal(b, expected)
        np.testing.assert_array_equal(a, before[0])
        b[...] = before[1]
        np.testing.assert_array_equal(whole, before[2])  # nothing beside the view was written


# Each work-item does PER items, so a launch that is sized by another member's setting is wrong.
SCALING = """
kernel void scale(global const int *a, global const int *table, global int *b) {
    for (int i = get_global_id(0) * PER; i < (get_global_id(0) + 1) * PER; i++)
        b[i] = a[i] * *table;
}
"""


def role_of_unlike_members(rng, settings_differ, contexts_differ):
    """Return a role of three devices, whose settings, contexts and kinds of memory may differ."""
    quirks, corrections = [], []
    values = rng.sample([1, 2, 4], 3) if settings_differ else [rng.choice([1, 2, 4])] * 3
    for member, per in zip(bound().members, values, strict=True):
        match = {"id": member.facts.id}
        quirks.append({"match": match, "settings": {"per": per}})
        corrections.append({"match": match, "set": {"unified_memory": rng.random() < 0.5}})
    role = {"count": 3, "programs": "p", "quirks": quirks}
    if not contexts_differ:
        role["context"] = "unlike"
    programs = {"p": [{"source": SCALING, "options": "-D PER={per}"}]}
    return bind_roles(policy_of({"a": role}, programs=programs, corrections=corrections))["a"]


def scaling(role, table, reads_the_role, takes_the_table, returns):
    """Return a `work` that all members take part in, and that may make either of two mistakes."""
    arrived, everyone = set(), threading.Event()

    def work(lane, a, b):
        arrived.add(lane.member)
        if len(arrived) == len(role.members):
            everyone.set()
        everyone.wait(30)
        per = (role if reads_the_role else lane.member).settings["per"]
        here = lane.member.take(table) if takes_the_table else table
        target = cl_array.empty_like(a) if returns else b
        lane.kernel("scale")(lane.queue, (a.size // per,), (1,), a.data, here.data, target.data)
        return target if returns else None

    return work


@pytest.mark.parametrize("seed", [0, *map(slow, range(1, 6))])
@pytest.mark.parametrize("settings_differ", [False, True])
@pytest.mark.parametrize("contexts_differ", [False, True])
@pytest.mark.slow
def test_random_jobs_on_members_that_differ_are_right_or_refused(
    seed, settings_differ, contexts_differ, frequent_switches
):
    rng = random.Random(f"{seed} {settings_differ} {contexts_differ}")
    role = role_of_unlike_members(rng, settings_differ, contexts_differ)
    for reads_the_role, takes_the_table, returns in product([False, True], repeat=3):
        (a, _), (b, _) = (some_array(rng, role, (240, 4), "i4") for _ in "ab")
        factor = rng.randint(2, 9)
        table = rng.choice(role.members).take(np.full(1, factor, np.int32))
        work = scaling(role, table, reads_the_role, takes_the_table, returns)
        mapped = partial(role.map, work, [a], [b], chunk_rows=rng.choice([2, 4]))
        if reads_the_role and settings_differ:
            with pytest.raises(PolicyError, match=r"lane\.member\.settings"):
                mapped()
        elif contexts_differ and not takes_the_table:
            with pytest.raises(PolicyError, match=r"lane\.member\.take"):
                mapped()
        else:
            mapped()
            np.testing.assert_array_equal(b, a * factor)


@pytest.fixture
def many_cores(monkeypatch):
    """Makes every call large enough for copying by kernels, on a CPU of 16 compute units."""
    monkeypatch.setattr("clpolicy.runtime.system.host.processors", lambda: 16)
    monkeypatch.setattr("clpolicy.runtime.mapping.sizing._MIN_BYTES_FOR_KERNELS", 0)
    return [{"match": {}, "set": {"compute_units": 16}}]


def test_random_jobs_that_kernels_copy(many_cores, frequent_switches):
    rng = random.Random(0)
    policy = policy_of(
        "a: {count: 2, programs: p}", programs={"p": [{"source": SOURCE}]}, corrections=many_cores
    )
    role, by_kernels = bind_roles(policy)["a"], set()
    for _ in range(30):
        kernel, length = rng.choice(list(KERNELS)), rng.choice([1, 63, 65, 4099, 2**17 + 77, 2**19])
        # The arrays start at any byte, and the input cannot be written.
        memory = np.frombuffer(rng.randbytes(length + 200), np.uint8)
        a, whole = memory[rng.randrange(100) :][:length], memory.copy()
        start = rng.randrange(100)
        expected = whole.copy()
        expected[start : start + length] = KERNELS[kernel][1](a, np.zeros_like(a))
        launch = some_work(rng, kernel)

        def work(lane, *chunks, launch=launch):
            by_kernels.add(bool(lane.buffers.copy_kernels))
            return launch(lane, *chunks)

        chunk_rows = rng.choice([None, length // 9 + 1, length])
        role.map(work, [a], [whole[start : start + length]], chunk_rows=chunk_rows)
        np.testing.assert_array_equal(whole, expected)
    assert by_kernels == {True}


def test_a_role_that_has_only_binaries_builds_no_kernel_to_copy_with(many_cores, folder):
    built = bound(1, programs={"p": [{"source": PUT}]}).program("p")
    (folder / "put.bin").write_bytes(built.binaries[0])
    programs = {"p": [{"file": "put.bin"}]}
    role = bind_roles(policy_of("a: {programs: p}", programs=programs, corrections=many_cores))["a"]
    kernels = []
    role.map(lambda lane, a: kernels.append(lane.buffers.copy_kernels), [np.ones(8)])
    assert kernels == [{}]


@pytest.mark.slow
def test_kernels_and_stages_copy_rightly_on_every_driver(drivers):
    code = """
        import numpy
        from clpolicy.runtime.mapping import sizing
        warnings.simplefilter("error")
        sizing._MIN_CORES_FOR_KERNELS, right = 1, {}
        facts = {"type": "cpu", "emulated": False, "unified_memory": True}
        policy = {"version": 1, "roles": {"a": {}}, "corrections": [{"match": {}, "set": facts}]}

        def work(lane, a, b):
            half = len(a) // 2
            b[:half] = a[:half]
            written[lane.rows][:half] = True

        for device in clpolicy.probe_machine().devices:
            role = clpolicy.bind_roles(policy, pins={"a": device.id})["a"]
            for sizing._MIN_BYTES_FOR_KERNELS in (2**40, 0):
                a = numpy.frombuffer(os.urandom(2**20), "u1")[3:]
                b, written = numpy.full(2**20 + 2, 9, "u1")[5:], numpy.zeros(len(a), bool)
                role.map(work, [a], [b], chunk_rows=70_001)
                right[f"{device.platform} {len(right)}"] = bool((b == a * written).all())
        print(json.dumps(right))
    """
    right = in_child(code, **drivers.add_system("pocl", "mesa", "rusticl"))
    assert len(right) >= 6
    assert [name for name in right if not right[name]] == []


@pytest.mark.parametrize("second", ["{same_device_as: a}", "{apart_from: a}"])
def test_random_steps_with_take(second):
    rng, roles = random.Random(0), bind_roles(policy_of(f"{{a: {{}}, b: {second}}}"))
    expected = [np.arange(64, dtype=np.int32)]
    arrays = [roles["a"].take(expected[0])]
    for step in range(100):
        index, role = rng.randrange(len(arrays)), roles[rng.choice("ab")]
        if rng.random() < 0.6:
            arrays[index] += step
            expected[index] += step
        else:
            arrays.append(role.take(arrays[index]))
            expected.append(expected[index].copy())
    np.testing.assert_array_equal([array.get() for array in arrays], expected)


def test_threads_on_one_binding_share_pyopencls_kernels_safely(frequent_switches):
    role, wrong = bound(1), []

    def compute(number):
        values = role.take(np.full(64, number, np.int32))
        wrong.extend(n for n in range(300) if ((values * n).get() != number * n).any())

    threads = [threading.Thread(target=compute, args=[number]) for number in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert wrong == []


@pytest.mark.parametrize("unified", [True, False])
def test_a_view_of_some_fields_leaves_the_others_alone(unified):
    role = bound(1, unified)
    records = role.empty(100, [("x", "i1"), ("keep", "i1"), ("z", "i2")])
    records["keep"] = 7

    def work(lane, chunk):
        cl.enqueue_fill_buffer(lane.queue, chunk.data, np.int8(1), 0, chunk.nbytes)

    role.map(work, outputs=[records[["x", "z"]]])
    assert set(records.tolist()) == {(1, 7, 257)}


@pytest.mark.parametrize("way", ["returned", "in a list", "on the array"])
def test_an_event_that_ends_in_an_error_is_an_error(way):
    def work(lane, chunk):
        event = cl.UserEvent(lane.queue.context)
        event.set_status(-5)
        if way == "on the array":
            chunk.add_event(event)
        return {"returned": event, "in a list": [event]}.get(way)

    with pytest.raises(cl.RuntimeError, match="ended with the error -5"):
        bound(1).map(work, outputs=[np.empty(8)])


@pytest.mark.slow
def test_a_small_slow_job_is_cut_up_for_ctrl_c():
    sizes = []

    def work(lane, chunk):
        sizes.append(len(chunk))
        time.sleep(len(chunk) * 2e-5)

    bound(1, unified=True).map(work, outputs=[np.empty(2**16, np.float32)])
    assert max(sizes) < 2**15


def test_locks_cover_views_nest_and_end_with_their_block():
    role, array, other = bound(1), np.zeros(2**16), np.frombuffer(bytes(2**20), np.uint8)
    with role.page_locked(array[:40_000], array[30_000:], other):
        with role.page_locked(array[5:]):
            assert is_locked(array)
        assert (is_locked(array[7:9]), is_locked(other), is_locked(array.copy())) == (1, 1, 0)
    assert not is_locked(array)
    with bound(1, unified=True).page_locked(array):
        assert not is_locked(array)
    with pytest.raises(PolicyError, match="not list"), role.page_locked([1]):
        pass


def test_an_array_that_the_driver_refuses_is_left_unlocked():
    role = bound(1)
    huge = np.empty(role.facts.max_allocation + 1, np.uint8)
    with role.page_locked(huge):
        assert not is_locked(huge)


PUT = "kernel void put(global int *a, int value) { a[get_global_id(0)] = value; }"


def by_call(lane, chunk):
    lane.kernel("put")(lane.queue, chunk.shape, (1,), chunk.data, np.int32(1))


def by_hand(lane, chunk):
    lane.kernel("put").set_args(chunk.data, np.int32(1))
    cl.enqueue_nd_range_kernel(lane.queue, lane.kernel("put"), chunk.shape, (1,))


@pytest.mark.parametrize("work", [by_call, by_hand])
@pytest.mark.parametrize("unified", [True, False])
def test_a_failed_launch_fails_its_device_though_its_event_is_dropped(work, unified, monkeypatch):
    role, result = bound(2, unified, programs={"p": [{"source": PUT}]}), np.zeros(64, np.int32)
    monkeypatch.setenv("TEST_FAULT", f"{role.indices[1]} launch abort")
    with pytest.raises(cl.RuntimeError, match="ended with the error -5"):
        role.members[0].map(work, outputs=[result])


def test_lanes_can_share_a_kernel_whose_arguments_they_set_by_hand():
    role, result = bound(1, programs={"p": [{"source": PUT}]}), np.zeros(64, np.int32)
    kernel = role.kernel("put")

    def work(lane, chunk):
        kernel.set_arg(0, chunk.data)
        time.sleep(0.001)
        kernel.set_arg(1, np.int32(lane.rows.start))
        cl.enqueue_nd_range_kernel(lane.queue, kernel, chunk.shape, (1,))

    role.map(work, outputs=[result], chunk_rows=1)
    np.testing.assert_array_equal(result, np.arange(64))


@pytest.mark.parametrize("unified", [True, False])
def test_work_can_take_its_temporaries_from_the_roles_pool(unified):
    role, values = bound(1, unified), np.arange(2**21, dtype=np.int32)
    pool, result = role.allocator, np.empty_like(values)

    def work(lane, a, b):
        copy = cl_array.zeros(lane.queue, a.shape, a.dtype, allocator=pool)
        copy += a
        b[:] = copy + a

    role.map(work, [values], [result], chunk_rows=2**15)
    np.testing.assert_array_equal(result, 2 * values)
    assert pool.held_blocks == 0
