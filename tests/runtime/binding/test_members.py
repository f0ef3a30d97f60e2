"""A role whose members differ in their contexts and in their settings."""

import copy
import json
import pickle

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

from clpolicy import PolicyError, bind_roles
from tests.helpers import in_child, policy_of

SPREAD = "kernel void k(global const int *t, global int *b) { b[get_global_id(0)] = t[0]; }"
SETTINGS = {"per": 4, "tile": 8, "shape": {"rows": 1, "columns": 2, 3: [4]}}


def bound(quirk=(), **keys):
    """Return a role of two devices. The quirk's settings hold on the second."""
    second = bind_roles(policy_of("a: {count: 2}"))["a"].members[1].facts.id
    quirks = [{"match": {"id": second}, "settings": dict(quirk)}]
    role = {"count": 2, "programs": "p", "settings": SETTINGS, "quirks": quirks, **keys}
    return bind_roles(policy_of({"a": role}, programs={"p": [{"source": SPREAD}]}))["a"]


READINGS = {
    "index": lambda settings: settings["per"],
    "get": lambda settings: settings.get("per", 4),
    "dict": dict,
    "keywords": lambda settings: dict(**settings),
    "union": lambda settings: settings | {},
    "format": "{per}".format_map,
    "items": lambda settings: list(settings.items()),
    "values": lambda settings: list(settings.values()),
    "method copy": lambda settings: settings.copy(),
    "copy": copy.copy,
    "deep copy": copy.deepcopy,
    "json": json.dumps,
    "pickle": pickle.dumps,
}


@pytest.mark.parametrize("reading", READINGS)
def test_a_setting_on_which_members_differ_cannot_be_read_from_the_role(reading):
    with pytest.raises(PolicyError, match=r"`per`.*`lane\.member\.settings`"):
        READINGS[reading](bound({"per": 1}).settings)


def test_the_other_settings_can_be_read_and_each_member_has_its_own():
    role = bound({"per": 1, "shape": {3: [4], "columns": 2, "rows": 1}})
    settings = role.settings
    assert (settings["tile"], settings["shape"]["rows"], settings.get("none")) == (8, 1, None)
    assert ("per" in settings, "none" in settings, list(settings)) == (True, False, list(SETTINGS))
    assert [member.settings["per"] for member in role.members] == [4, 1]
    assert bound({"per": 4}).settings == SETTINGS


@pytest.mark.parametrize("quirk", [{"extra": 1}, {"per": 4.0}, {"shape": {"rows": 1}}])
def test_members_differ_in_a_setting_that_one_lacks_or_has_in_another_type(quirk):
    with pytest.raises(PolicyError, match="differ in the setting"):
        bound(quirk).settings.get(*quirk)


def test_whether_a_setting_is_there_cannot_be_asked_where_members_differ_in_that():
    with pytest.raises(PolicyError, match="differ in the setting"):
        assert "extra" in bound({"extra": 1}).settings


def by_call(kernel, queue, table, target):
    kernel(queue, target.shape, (1,), table.data, target.data)


def by_set_args(kernel, queue, table, target):
    kernel.set_args(table.data, target.data)
    cl.enqueue_nd_range_kernel(queue, kernel, target.shape, (1,))


def by_set_arg(kernel, queue, table, target):
    kernel.set_arg(0, table.data)
    kernel.set_arg(1, target.data)
    cl.enqueue_nd_range_kernel(queue, kernel, target.shape, (1,))


LAUNCHES = [by_call, by_set_args, by_set_arg]
REFUSAL = r"a buffer of another context.*`lane\.member\.take\(array\)`"


@pytest.mark.parametrize("launch", LAUNCHES)
@pytest.mark.parametrize("is_pooled", [False, True])
def test_a_members_kernel_refuses_a_buffer_of_another_context(launch, is_pooled):
    first, second = bound().members
    allocator = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(first.queue)) if is_pooled else None
    table = cl_array.to_device(first.queue, np.full(1, 3, np.int32), allocator)
    target = second.take(np.zeros(4, np.int32))
    with pytest.raises(PolicyError, match=REFUSAL):
        launch(second.kernel("k"), second.queue, table, target)
    launch(second.kernel("k"), second.queue, second.take(table), target)
    assert list(target.get()) == [3] * 4


@pytest.mark.parametrize("launch", LAUNCHES)
def test_any_kernel_in_work_refuses_a_buffer_of_another_context(launch):
    first, second = bound().members
    table, result = first.take(np.full(1, 3, np.int32)), np.zeros(4, np.int32)
    kernel = cl.Kernel(second.program("p"), "k")
    with pytest.raises(PolicyError, match=REFUSAL):
        second.map(lambda lane, chunk: launch(kernel, lane.queue, table, chunk), [], [result])


def test_arithmetic_in_work_refuses_an_array_of_another_context():
    first, second = bound().members
    table = first.take(np.ones(4, np.int32))
    with pytest.raises(PolicyError, match=REFUSAL):
        second.map(lambda _, a, b: a * table, [np.ones(4, np.int32)], [np.zeros(4, np.int32)])


def test_the_work_of_tune_refuses_a_buffer_that_stayed_on_the_first_device():
    roles = bind_roles(policy_of("a: {programs: p}", programs={"p": [{"source": SPREAD}]}))
    table = roles["a"].take(np.ones(1, np.int32))

    def work(binding):
        by_call(binding.kernel("k"), binding.queue, table, binding.take(np.zeros(1, np.int32)))

    with pytest.raises(PolicyError, match=REFUSAL):
        roles.tune("a", work)


def test_the_applications_own_context_counts_as_another():
    code = f"""
        import numpy, pyopencl
        policy = {policy_of("a: {programs: p}", programs={"p": [{"source": SPREAD}]})}
        ours = clpolicy.bind_roles(policy)["a"]
        theirs = clpolicy.bind_roles(policy, context=pyopencl.Context([ours.device]))["a"]
        try:
            ours.kernel("k").set_arg(0, theirs.take(numpy.ones(1, "i4")).data)
        except clpolicy.PolicyError as error:
            print(json.dumps(str(error)))
    """
    assert "a buffer of another context" in in_child(code)


def test_members_of_one_named_context_share_their_buffers():
    role = bound(context="both")
    table, result = role.take(np.full(1, 3, np.int32)), np.zeros(4, np.int32)
    second = role.members[1]
    second.map(lambda lane, b: by_call(lane.kernel("k"), lane.queue, table, b), [], [result])
    assert list(result) == [3] * 4
