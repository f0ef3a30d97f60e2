import json
import pickle
import textwrap

import pytest

from clpolicy import InvalidMachineError, PolicyWarning, load_machine
from clpolicy.machines.loading import shipped_machines
from tests.helpers import write


@pytest.mark.parametrize("name", shipped_machines())
def test_a_written_machine_reads_back_the_same_even_out_of_a_bug_report(cli, name):
    _, written, _ = cli("devices", "--machine", name, "--format", "json")
    pasted = f"Hello: it fails.\n\n```json\n{textwrap.indent(written, '> ')}```\nThanks!\n"
    machine = load_machine(name)
    assert load_machine(write("m.json", written)) == machine
    assert load_machine(write("pasted.txt", pasted)) == machine
    assert pickle.loads(pickle.dumps(machine)) == machine


def test_written_json_has_plain_values_and_no_unknown_facts(cli):
    typed = '{name: "é😀\\x7f", type: GPU, opencl_version: 1.10, cache_size: 1 kib}'
    write("m.yaml", f"version: 1\ndevices: [{typed}]")
    _, written, _ = cli("devices", "--machine", "m.yaml", "--format", "json")
    (device,) = json.loads(written)["devices"]
    assert (device["type"], device["opencl_version"], device["cache_size"]) == (
        ["gpu"],
        "1.10",
        1024,
    )
    assert "clock_mhz" not in device
    assert {"gflops", "id", "hardware"} <= set(device["derived"])
    assert load_machine(write("m.json", written)).devices[0].name == "é😀\x7f"


def test_an_unknown_fact_warns_and_is_skipped(folder):
    write("m.yaml", "version: 1\ndevices:\n- {name: x, type: gpu, compute_unit: [4]}")
    with pytest.warns(PolicyWarning, match=r"m.yaml:3:24: .*did you mean `compute_units`"):
        assert load_machine("m.yaml").devices[0].compute_units is None


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        ("[{name: x, typ: gpu}]", "needs `type`"),
        ("[{name: x, type: []}]", "must not be empty"),
        ("[{name: x, type: gpu, compute_units: 1.5}]", "whole number"),
        ("[{name: x, type: gpu, gflops: .nan}]", "not a number"),
        ("[{name: x, type: gpu, id: a}, {name: y, type: gpu, id: A}]", "another device has the id"),
        (f"[&d {{name: x, type: gpu}}{', *d' * 1024}]", "limit of 1,024 devices"),
    ],
    ids=range(6),
)
def test_mistakes(folder, devices, message):
    with pytest.raises(InvalidMachineError, match=rf"m.yaml:2:\d+: .*{message}"):
        load_machine(write("m.yaml", f"version: 1\ndevices: {devices}"))


def test_a_file_goes_before_the_shipped_machine_of_its_name(folder):
    write("apu", "version: 1\ndevices: []")
    assert load_machine("apu").devices == ()
    with pytest.raises(InvalidMachineError, match="did you mean `gpu-server`"):
        load_machine("gpu_server")
