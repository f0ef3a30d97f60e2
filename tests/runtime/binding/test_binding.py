"""On a real driver that shows three devices."""

import dataclasses
import json
import threading

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

from clpolicy import NoDeviceError, PolicyError, PolicyWarning, bind_roles, evaluate, load_machine
from tests.helpers import in_child, policy_of, write

APART = policy_of("{a: {}, b: {apart_from: a}}")
PLACEMENTS = ["{same_device_as: a, context: c}", "{apart_from: a, context: c}", "{apart_from: a}"]
X = np.arange(24, dtype=np.float32)


def test_queues_have_their_options_and_each_role_its_own():
    roles = bind_roles(
        policy_of("{a: {queues: {x: {profiling: true}, y: {out_of_order: yes}}}, b: {queues: 2}}")
    )
    a, b, bits = roles["a"], roles["b"], cl.command_queue_properties
    assert a.queue is a.queues["x"] is a.queues[0]
    assert [q.properties for q in a.queues.values()] == [
        bits.PROFILING_ENABLE,
        bits.OUT_OF_ORDER_EXEC_MODE_ENABLE,
    ]
    assert list(b.queues) == [0, 1]
    assert len({queue.int_ptr for role in (a, b) for queue in role.queues.values()}) == 4


def test_a_device_has_one_context_of_its_own_across_calls():
    first, again = bind_roles(APART), bind_roles(policy_of("other: {count: all}"))
    assert [m.context.devices for m in again["other"].members] == [
        [m.device] for m in again["other"].members
    ]
    assert first["a"].context == again["other"].context != first["b"].context


def test_a_named_context_spans_its_roles_and_no_others():
    roles = bind_roles(policy_of("{a: {context: c}, b: {context: c, apart_from: a}, c: {}}"))
    assert roles["a"].context == roles["b"].context != roles["c"].context
    assert set(roles["a"].context.devices) == {roles["a"].device, roles["b"].device}
    assert roles["a"].device == roles["c"].device


def test_the_mapping_and_its_bindings_are_read_only():
    roles = bind_roles(
        policy_of("{a: {settings: {tile: 1}}, none: {optional: true, require: {type: gpu}}}")
    )
    assert (list(roles), roles.get("none"), roles.plan["none"].chosen) == (["a"], None, ())
    with pytest.raises(TypeError):
        roles["a"].settings["tile"] = 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        roles["a"].queue = None


def test_no_device_gives_every_devices_reasons():
    with pytest.raises(NoDeviceError) as caught:
        bind_roles(policy_of("a: {require: {type: gpu}}"))
    assert str(caught.value).count("type is cpu, needs gpu") == 3


def test_leaving_the_block_finishes_the_queues():
    with bind_roles(APART) as roles:
        gate = cl.UserEvent(roles["b"].context)
        marker = cl.enqueue_marker(roles["b"].queue, wait_for=[gate])
        threading.Timer(0.1, gate.set_status, [cl.command_execution_status.COMPLETE]).start()
    assert marker.command_execution_status == cl.command_execution_status.COMPLETE


@pytest.mark.parametrize("text", ["0:2", "portable:1,2", ":pthread"])
def test_pyopencl_ctx_names_what_it_names_to_pyopencl(text):
    members = bind_roles(policy_of("a: {count: all}"), environ={"PYOPENCL_CTX": text})["a"].members
    assert [member.device for member in members] == cl.choose_devices(False, text.split(":"))


def test_pyopencl_ctx_of_a_platform_alone_leaves_its_devices_to_the_policy():
    policy, environ = policy_of("a: {spread: true}"), {"PYOPENCL_CTX": "0"}
    ranks = [bind_roles(policy, environ=environ, local_rank=rank)["a"] for rank in range(3)]
    assert len({binding.device for binding in ranks}) == 3


def test_pyopencl_ctx_that_no_role_can_take_warns():
    first = bind_roles(APART)["a"].facts.id
    with pytest.warns(PolicyWarning, match="PYOPENCL_CTX names .* no role can take"):
        bind_roles(policy_of({"a": {"require": {"id": first}}}), environ={"PYOPENCL_CTX": "0:2"})


def test_pyopencl_ctx_that_names_nothing_warns():
    with pytest.warns(PolicyWarning, match="PYOPENCL_CTX=0:9 names no device"):
        assert bind_roles(APART, environ={"PYOPENCL_CTX": "0:9"})


def test_variables_are_read_unless_environ_is_given(folder, monkeypatch):
    write("policy.yaml", "{version: 1, roles: {default: }}")
    monkeypatch.setenv("CLPOLICY_FILE", str(write("user.yaml", "{version: 1, roles: {user: }}")))
    assert list(bind_roles()) == list(bind_roles("policy.yaml")) == ["default", "user"]
    assert list(bind_roles(environ={})) == ["default"]


def test_a_remembered_policy_is_the_policy_in_the_file(folder):
    text = "version: 1\nroles: {a: {settings: {x: [1.0, %s, {2: 'no'}]}, apart_from: %s}}"
    for number in (1, 1, 2):
        write("policy.yaml", text.replace(", apart_from: %s", "") % number)
        assert bind_roles()["a"].settings == {"x": [1.0, number, {2: "no"}]}
    write("policy.yaml", text % (1, "b"))
    for _ in range(2):
        with pytest.raises(PolicyError, match=r"policy.yaml:2:61: .*no role `b`"):
            bind_roles()


def test_the_applications_context_bounds_the_choice():
    devices = cl.get_platforms()[0].get_devices()[1:]
    context = cl.Context(devices)
    roles = bind_roles(policy_of("{a: {count: all}, b: {context: c}}"), context=context)
    assert [member.device for member in roles["a"].members] == devices
    assert {binding.queue.context for binding in (*roles["a"].members, roles["b"])} == {context}


def test_a_report_is_a_machine_file_that_replays_the_plan(tmp_path):
    roles = bind_roles(APART)
    machine = load_machine(write(tmp_path / "report.json", roles.report()))
    assert evaluate(APART, machine).roles == roles.plan.roles


@pytest.mark.slow
@pytest.mark.health
def test_one_cpu_under_several_real_drivers(drivers):
    code = """
        import numpy
        both = {"a": {}, "b": {"optional": True, "apart_from": "a"}}
        roles = clpolicy.bind_roles({"version": 1, "roles": both})
        found = {}
        for candidate in roles.plan["a"].candidates:
            try:
                role = roles.switch("a", candidate.facts.id)
            except clpolicy.NoDeviceError as error:
                assert "too old for this CPU" in str(error)
                continue
            result = numpy.int32([0])
            role.map(lambda _, a, b: b.set(a.get()), [numpy.int32([7])], [result])
            found[role.facts.id] = [role.facts.emulated, result.item(), "b" in roles]
        print(json.dumps(list(found.values())))
    """
    found = in_child(code, **drivers.add_system("pocl", "mesa", "rusticl"))
    assert found[-2:] == [[True, 7, False]] * 2
    assert found[:-2] in ([[False, 7, False]] * count for count in (2, 3))  # by the wheel's PoCL


@pytest.mark.parametrize(
    "view",
    [lambda a: a, lambda a: a[5:9], lambda a: a[::3], lambda a: a[::-2], lambda a: a[:0],
     lambda a: a.reshape(4, 6).T, lambda a: a.reshape(4, 6)[1:, 2:4]],
)  # fmt: skip
@pytest.mark.parametrize("second", PLACEMENTS)
@pytest.mark.parametrize("is_pooled", [False, True])
def test_take_carries_any_view_to_another_role(view, second, is_pooled):
    roles = bind_roles(policy_of(f"{{a: {{context: c}}, b: {second}}}"))
    here = cl_array.to_device(roles["a"].queue, X, roles["a"].allocator if is_pooled else None)
    there = roles["b"].take(view(here))
    here.fill(0)
    assert there.queue is roles["b"].queue
    np.testing.assert_array_equal(there.get(), view(X))


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a[5:9], lambda a: a[::3]])
def test_take_copies_an_array_that_is_already_on_the_role(view):
    role = bind_roles(APART)["a"]
    here = role.take(X)
    copy = role.take(view(here))
    np.testing.assert_array_equal(copy.get(), view(X))
    copy += 1
    np.testing.assert_array_equal(here.get(), X)


@pytest.mark.parametrize("second", PLACEMENTS)
@pytest.mark.parametrize("queue", [0, 1])
def test_take_gives_the_values_as_of_the_call(second, queue):
    roles = bind_roles(policy_of(f"{{a: {{context: c, queues: 2}}, b: {second}}}"))
    here = roles["a"].take(X)
    gate = cl.UserEvent(roles["a"].context)
    cl.enqueue_fill_buffer(
        roles["a"].queues[queue], here.data, np.float32(5), 0, here.nbytes, wait_for=[gate]
    )
    threading.Timer(0.1, gate.set_status, [cl.command_execution_status.COMPLETE]).start()
    there = roles["b"].take(here)
    here.fill(6).finish()
    assert (there.get() == 5).all()


def test_pyopencl_arrays_and_reikna_work_on_a_bound_queue():
    from reikna.cluda import ocl_api
    from reikna.fft import FFT

    queue = bind_roles(policy_of("a:"))["a"].queue
    signal = np.arange(16, dtype=np.complex64)
    there = cl_array.to_device(queue, signal) * 2
    FFT(signal).compile(ocl_api().Thread(queue))(there, there)
    np.testing.assert_allclose(there.get(), np.fft.fft(2 * signal), atol=1e-3)


def test_acquire_holds_hardware_against_every_role():
    roles = bind_roles(policy_of("{two: {count: 2}, one: {}}"))
    with roles["one"].acquire() as held, roles["two"].acquire() as other:
        assert other.device != held.device
        with roles["two"].acquire(wait=False) as none:
            assert none is None
        with roles["two"].acquire(timeout=0.01) as none:
            assert none is None
        with pytest.raises(PolicyError, match="forever"), roles["one"].acquire():
            pass
    with roles["one"].acquire(wait=False) as free:
        assert free is roles["one"]


def test_acquire_never_gives_one_device_to_two_threads():
    role, busy, seen = bind_roles(policy_of("a: {count: all}"))["a"], set(), []

    def task():
        for _ in range(20):
            with role.acquire() as member:
                seen.append((member.facts.id, member.facts.id in busy))
                busy.add(member.facts.id)
                threading.Event().wait(0.001)
                busy.remove(member.facts.id)

    threads = [threading.Thread(target=task) for _ in range(8)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert len(seen) == 160
    assert set(seen) == {(member.facts.id, False) for member in role.members}


def test_acquire_serves_threads_in_turn():
    role, order = bind_roles(policy_of("a:"))["a"], []

    def wait():
        with role.acquire():
            order.append("waiter")

    waiter = threading.Thread(target=wait)
    with role.acquire():
        waiter.start()
        waiter.join(0.3)
    with role.acquire():
        order.append("holder")
    assert order == ["waiter", "holder"]


def test_a_bind_logs_each_role_warns_by_rule_and_explains_when_asked(caplog, capsys):
    policy = policy_of("a: {rules: [{name: last, warn: slow}]}\nb: {}\nc: {require: {type: gpu}}")
    environ = {"CLPOLICY_ROLE_B": "cpu", "CLPOLICY_VERBOSE": "1"}
    with caplog.at_level("INFO", "clpolicy"), pytest.warns(PolicyWarning, match="^slow$"):
        roles = bind_roles(policy, environ=environ, only=["a", "b"])
        roles.switch("a", "cpu")
    a, b, c, moved = caplog.messages
    assert (
        a.endswith("by rule last"),
        b.endswith("CLPOLICY_ROLE_B=cpu says which device b must take"),
    ) == (True, True)
    assert (
        c.startswith("c: no device"),
        "the choice `cpu` says which device a must take" in moved,
        list(roles),
    ) == (
        True,
        True,
        ["a", "b"],
    )
    assert "by rule last" in capsys.readouterr().err


def test_a_failed_bind_has_a_report_that_replays():
    policy = policy_of("a: {require: {type: accelerator}}")
    with pytest.raises(NoDeviceError) as caught:
        bind_roles(policy)
    replayed = evaluate(policy, load_machine(json.loads(caught.value.report())))
    assert (replayed.ok, len(replayed["a"].rejected)) == (False, 3)


def test_an_absent_role_is_a_key_error_that_names_the_others():
    roles = bind_roles(APART)
    with pytest.raises(KeyError, match=r"no role `c` .*`a` and `b`") as caught:
        roles["c"]
    assert (caught.value.args[0], "c" in roles, roles.get("c")) == ("c", False, None)
