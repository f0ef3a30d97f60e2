"""What `work` may do with its outputs: return their values, but not compute with the old ones."""

import operator

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

from clpolicy import PolicyError, bind_roles
from tests.helpers import policy_of

A = np.arange(1, 49, dtype=np.int32).reshape(12, 2, 2)


@pytest.fixture(scope="module", params=[True, False], ids=["shared", "discrete"])
def role(request):
    corrections = [{"match": {}, "set": {"unified_memory": request.param}}]
    return bind_roles(policy_of("a:", corrections=corrections))["a"]


def elsewhere(lane, array):
    """Return a copy of the array in another context."""
    return bind_roles(policy_of("a: {context: elsewhere}"))["a"].take(array)


RETURNED = {
    "computed": (lambda lane, a, b: a * 2, A * 2),
    "the input": (lambda lane, a, b: a, A),
    "the output": (lambda lane, a, b: b.fill(7), np.full_like(A, 7)),
    "a view of the output": (lambda lane, a, b: b.fill(7)[:], np.full_like(A, 7)),
    "in a tuple": (lambda lane, a, b: (a * 2,), A * 2),
    "beside an event": (lambda lane, a, b: (cl.enqueue_marker(lane.queue), [a * 2]), A * 2),
    "NumPy's": (lambda lane, a, b: a.get() * 2, A * 2),
    "NumPy's, turned": (lambda lane, a, b: a.get()[:, ::-1].astype(">f8"), A[:, ::-1]),
    "another type": (lambda lane, a, b: a.astype(np.int16), A),
    "turned": (lambda lane, a, b: a.transpose((0, 2, 1)), A.transpose(0, 2, 1)),
    "with an offset": (lambda lane, a, b: cl_array.concatenate([a, a * 2])[len(a) :], A * 2),
    "on the role's queue": (lambda lane, a, b: lane.member.take(a) * 2, A * 2),
    "in another context": (lambda lane, a, b: elsewhere(lane, a), A),
    "no array": (lambda lane, a, b: b.fill(7).get().sum(), np.full_like(A, 7)),
}


@pytest.mark.parametrize("case", RETURNED)
def test_a_returned_array_is_stored(role, case):
    work, expected = RETURNED[case]
    result = np.full_like(A, 9)
    role.map(work, [A], [result], chunk_rows=6)
    np.testing.assert_array_equal(result, expected)


def test_several_returned_arrays_are_stored_though_they_are_the_outputs_swapped(role):
    first, second = A.copy(), -A
    role.map(lambda lane, a, b, *_: (b, a), [first, second], [first, second], chunk_rows=5)
    np.testing.assert_array_equal([first, second], [-A, A])


def yielding(lane, a, b):
    yield a


@pytest.mark.parametrize(
    ("work", "outputs", "message"),
    [
        (lambda lane, a, b: a[1:], 1, r"shape \(11, 2, 2\) for outputs\[0\]"),
        (lambda lane, a, b: a.ravel(), 1, r"whose chunk has the shape \(12, 2, 2\)"),
        (lambda lane, a, b: np.array(1), 1, r"shape \(\)"),
        (lambda lane, a: a, 0, "returned 1 array, and `map` was given 0 outputs"),
        (lambda lane, a, b, c: a, 2, "returned 1 array, and `map` was given 2 outputs"),
        (lambda lane, a, b: (a, a), 1, "returned 2 arrays"),
        (lambda lane, a, b: {"b": a}, 1, "the dict that"),
        (lambda lane, a, b: a.data, 1, "the Buffer that"),
        (lambda lane, a, b: np.ma.masked_less(a.get(), 3), 1, "the MaskedArray that"),
        (lambda lane, a, b: np.zeros(a.shape, "i4, i4"), 1, "for an output of int32"),
        (yielding, 1, "the generator that"),
        (lambda lane, a, b: a.get().tolist(), 1, "the int that"),
    ],
    ids=range(12),
)
def test_what_cannot_be_stored_is_an_error_and_changes_nothing(role, work, outputs, message):
    results = [np.full_like(A, 9) for _ in range(outputs)]
    with pytest.raises(PolicyError, match=message):
        role.map(work, [A], results, chunk_rows=12)
    assert all((result == 9).all() for result in results)


def on_a_slice(lane, a, total):
    total[:1] += a[:1]


def through_views(lane, a, total):
    flat = total.reshape(-1).view(np.uint32).with_queue(lane.queue)
    flat += 1


def after_a_look_at_its_shape(lane, a, total):
    total += cl_array.zeros_like(total) + len(total) * total.size


def by_itself(lane, a, total):
    total += a * total + 2 * total


def spelt_out(lane, a, total):
    total[:] = total + a


def into_the_input(lane, a, total):
    a += total


def with_a_table(lane, a, total):
    return cl_array.zeros(lane.queue, a.shape, a.dtype) - total


def in_place(name):
    def work(lane, a, total):
        getattr(operator, name)(total, 2)

    return pytest.param(work, id=name)


@pytest.mark.parametrize(
    "work",
    [
        *map(in_place, ["iadd", "isub", "imul", "itruediv", "ipow", "iand", "ior", "ixor"]),
        *(on_a_slice, through_views, after_a_look_at_its_shape, by_itself),
        *(spelt_out, into_the_input, with_a_table),
        pytest.param(lambda lane, a, total: total * 2, id="returned"),
        pytest.param(lambda lane, a, total: total.astype("f4") * 2, id="returned, converted"),
        pytest.param(lambda lane, a, total: a + total, id="returned, from the right"),
    ],
)
@pytest.mark.parametrize("held", [0, 9])
def test_computing_with_a_pure_output_is_refused_and_changes_nothing(role, work, held):
    total = role.empty(A.shape, A.dtype)
    total[...] = held
    with pytest.raises(PolicyError, match=r"outputs\[0\].*as an input too.*`total\.fill\(0\)`"):
        role.map(work, [A], [total], chunk_rows=6)
    assert (total == held).all()


def test_each_chunk_and_each_output_is_judged_by_itself(role):
    def work(lane, a, b, c):
        b.fill(0)
        if lane.rows.start < 11:
            c.fill(0)
        c += a

    with pytest.raises(PolicyError, match=r"outputs\[1\]"):
        role.map(work, [A], [A.copy(), A.copy()], chunk_rows=1)


FIRST_WRITES = {
    "fill": lambda lane, a, b: b.fill(0),
    "assignment": lambda lane, a, b: b.__setitem__(slice(None), a - a),
    "through a view": lambda lane, a, b: b.ravel().fill(0),
    "an empty slice": lambda lane, a, b: b.__setitem__(slice(0), a[:0]),
    "set": lambda lane, a, b: b.set(np.zeros(b.shape, b.dtype)),
    "its buffer": lambda lane, a, b: cl.enqueue_copy(lane.queue, b.data, np.zeros(1, np.int32)),
}


@pytest.mark.parametrize("first", FIRST_WRITES)
def test_arithmetic_in_place_is_allowed_after_a_write(role, first):
    def work(lane, a, total):
        FIRST_WRITES[first](lane, a, total)
        total += a
        total[:] = a - (2 - total)
        return total

    total = np.full_like(A, 9)
    role.map(work, [A], [total], chunk_rows=6)
    np.testing.assert_array_equal(total, 2 * A - 2)


def test_a_power_in_place_changes_the_chunk(role):
    def work(lane, a, same, b):
        b[:] = a
        b **= 3
        a **= 2

    squares, cubes = A.astype("f4"), np.empty(A.shape, "f4")
    role.map(work, [squares], [squares, cubes], chunk_rows=6)
    np.testing.assert_allclose([squares, cubes], [A**2, A**3], rtol=1e-5)


def test_a_chunk_computes_as_any_array_does_on_either_side(role):
    def work(lane, a, b):
        table = cl_array.zeros(lane.queue, a.shape, a.dtype) + 3
        return (table - a) * (table / a) + 2**a / a**table + (table**a - 1 / a)

    values, result = np.linspace(1, 2, 12, dtype="f4"), np.empty(12, "f4")
    role.map(work, [values], [result], chunk_rows=12)
    expected = (3 - values) * (3 / values) + 2**values / values**3 + (3**values - 1 / values)
    np.testing.assert_allclose(result, expected, rtol=1e-5)
