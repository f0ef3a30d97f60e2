"""`map` must give what NumPy gives, over types, layouts, kinds of memory and kinds of work."""

import random
import sys
import threading
import time
from contextlib import ExitStack

import numpy as np
import pyopencl as cl
import pytest
from clpolicy.runtime.mapping.locking import is_locked

from clpolicy import PolicyError, bind_roles
from tests.helpers import policy_of, write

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


@pytest.mark.parametrize("seed", range(4))
def test_random_jobs(seed, folder, frequent_switches):
    kernel = "kernel void {0}_(global {0} *a, global {0} *b) {{ size_t i = get_global_id(0);"
    kernel += " b[i] = a[i] * 2 + 1; }}\n"
    write("k.cl", "".join(map(kernel.format, C_TYPES.values())))
    rng = random.Random(seed)
    role = bound(1 + seed // 2, bool(seed % 2), programs={"p": [{"file": "k.cl"}]})

    def raw(lane, a, b):
        name = C_TYPES[a.dtype.str[1:]] + "_"
        return lane.kernel(name)(lane.queue, (a.size,), (1,), a.data, b.data)

    def arithmetic(lane, a, b):
        b[:] = (a * 2 + 1).astype(b.dtype)

    for _ in range(25):
        work = rng.choice([raw, raw, arithmetic])
        dtype = rng.choice(list(C_TYPES)) if work is raw else "i4"
        shape = rng.choice([(1,), (37,), (640,), (33, 4), (20, 3, 2)])
        (a, _), (b, whole) = (some_array(rng, role, shape, dtype) for _ in "ab")
        source = b if rng.random() < 0.2 else a
        expected, before = source * 2 + 1, (b.copy(), whole.copy())
        with ExitStack() as stack:
            for _ in range(rng.choice([0, 0, 1, 2])):
                stack.enter_context(role.page_locked(*rng.sample([a, b, whole, whole[1:]], 2)))
            role.map(work, [source], [b], chunk_rows=rng.choice([None, 16]))
        np.testing.assert_array_equal(b, expected)
        b[...] = before[0]
        np.testing.assert_array_equal(whole, before[1])  # nothing beside the view was written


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
