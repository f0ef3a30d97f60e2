"""`allocator` reuses memory only while that cannot give a wrong number."""

import gc

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

from clpolicy import bind_roles
from tests.helpers import policy_of

COPY = {"p": [{"source": "kernel void k(global const int *a, global int *b) { *b = *a; }"}]}


@pytest.fixture
def bind(request):
    """Binds roles in a context that no other test has a queue in."""

    def bind(**roles):
        context = {"context": f"c{abs(hash(request.node.nodeid))}", "programs": "p"}
        roles = {name: context | keys for name, keys in roles.items()}
        return bind_roles(policy_of(roles, programs=COPY))

    return bind


def is_pooling(allocator):
    return not isinstance(allocator(64), cl.Buffer)


def computed_frames(role, run, upload, allocator):
    """Upload the frames 1, 2 and 3 while the kernels that read them are held back."""
    results = [role.take(np.zeros(1, np.int32)) for _ in range(3)]
    gate = cl.UserEvent(role.context)
    cl.enqueue_barrier(run, wait_for=[gate])
    for number, result in enumerate(results, start=1):
        frame = cl_array.to_device(upload, np.full(1, number, np.int32), allocator=allocator)
        role.kernel("k")(run, (1,), None, frame.data, result.data)
    gate.set_status(cl.command_execution_status.COMPLETE)
    run.finish()
    return [result.get().item() for result in results]


def test_one_queue_in_order_reuses_its_blocks(bind):
    pool = bind(a={})["a"].allocator
    first, second = (pool(64).int_ptr for _ in range(2))
    assert first == second
    assert (pool.held_blocks, pool.active_blocks) == (1, 0)


def test_frames_stay_apart_on_two_queues_of_one_role(bind):
    role = bind(a={"queues": {"run": {}, "upload": {}}})["a"]
    assert computed_frames(role, *role.queues.values(), role.allocator) == [1, 2, 3]


def test_frames_stay_apart_on_two_roles_of_one_device(bind):
    run, upload = bind(a={}, b={"same_device_as": "a"}).values()
    assert computed_frames(run, run.queue, upload.queue, upload.allocator) == [1, 2, 3]


def test_frames_stay_apart_on_a_queue_that_was_bound_after_the_pool_was_used(bind):
    upload = bind(a={})["a"]
    pool = upload.allocator
    assert is_pooling(pool)
    queue = bind(a={})["a"].queue
    gc.collect()  # The second queue counts although its role is gone.
    assert computed_frames(upload, queue, upload.queue, pool) == [1, 2, 3]


def test_a_role_in_the_context_of_another_counts(bind):
    first = bind(a={})["a"]
    second = bind_roles(policy_of("a:"), context=first.context)["a"]
    assert (is_pooling(first.allocator), is_pooling(second.allocator)) == (False, False)


def test_a_queue_out_of_order_gets_plain_buffers(bind):
    role = bind(a={"queues": {"run": {"out_of_order": True}}})["a"]
    assert not is_pooling(role.allocator)
    assert cl_array.zeros(role.queue, 0, np.int32, allocator=role.allocator).size == 0


def test_pooling_resumes_once_the_other_queue_and_all_that_it_may_have_used_are_gone(bind):
    pool = bind(a={})["a"].allocator
    block = pool(64)
    bind(a={})
    gc.collect()
    assert not is_pooling(pool)
    del block
    assert is_pooling(pool)


def test_lanes_count_as_queues_while_map_runs(bind):
    role, in_work = bind(a={})["a"], []
    table = role.allocator(64)
    role.map(lambda *_: in_work.append(is_pooling(role.allocator)), [np.ones(4)])
    assert (in_work, is_pooling(role.allocator), table.size >= 64) == ([False], True, True)
