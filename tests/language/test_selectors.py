import random

import pytest

from clpolicy import PolicyError, evaluate, load_machine
from tests.helpers import cpu, gpu, machine_of, policy_of

MESA = "AMD Radeon RX 6800 (radeonsi, navi21, LLVM 15.0.6)"
DEVICES = [
    gpu("NVIDIA GeForce GTX 1080", id="a"),
    gpu("NVIDIA A100", id="b"),
    cpu("Xeon, Gold @ 2.10GHz", id="c", vendor="intel"),
    gpu(MESA, id="d"),
]
PLATFORMS = [{"name": "p", "devices": list(ids)} for ids in ("ab", "c", "d")]
MACHINE = load_machine({"version": 1, "devices": DEVICES, "replay": {"platforms": PLATFORMS}})


def ids(selector, machine=MACHINE):
    return "".join(device.id for device in machine.select(selector))


@pytest.mark.parametrize(
    ("selector", "expected"),
    {
        "gpu:2": "d", "nvidia:*": "ab",
        " NVIDIA : 1 ": "b", "all:2": "c", "cpu:1": "", "amd:0": "d", "apple:0": "",
        "0:*": "ab", "7:*": "", "all": "abcd", "ALL:3,0": "da", "0:1,0": "ba", "0:0,2:0": "ad",
        "cpu,nvidia": "cab", "cpu, amd,": "cd", "!cpu": "abd", "!0:0,1": "cd", "0:*,!1080": "b",
        "*,!cpu": "abd", "!gpu:9": "abcd", "1080": "a", "100": "b", "10": "", "108": "",
        MESA: "d", "radeonsi, navi21": "d", "Xeon, Gold": "c", "!Xeon, Gold": "abd",
        f"cpu,{MESA}": "cd", "vendor: nvidia, name: A100": "b", "!vendor:nvidia, name:A100": "acd",
        "cpu,{vendor: nvidia, name: A100}": "cb", "all: [{type: cpu}]": "c", "name:1080": "a",
    }.items(),
)  # fmt: skip
def test_what_a_text_names(selector, expected):
    assert ids(selector) == expected


def test_lists_and_objects():
    plan = evaluate(policy_of("x: {}"), MACHINE, pins={"x": "cpu"})
    assert ids([MACHINE.devices[3], plan["x"].chosen[0], {"name": "A100"}]) == "dcb"
    assert ids(("gpu", "!gpu:0,1")) == "d"


def test_a_machine_file_counts_in_its_own_order_and_has_no_platforms():
    machine = machine_of(*reversed(DEVICES))
    assert ids("gpu:0,2", machine) == "da"
    with pytest.raises(PolicyError, match=r"(?s)live machine.*all:3 gpu:2 nvidia:1 +a +NVIDIA"):
        machine.select("0:*")


@pytest.mark.parametrize(
    ("selector", "told"),
    [("1", "all:1 gpu:1 nvidia:1 0:1"), ("1,3", "one number"), ([1], "one number"), ("!", "`!cpu`"),
     ("!nvida", "mean `nvidia`"), ("type:gpu,!amd", "in braces"),
     ("cpu,off", "stands alone"), ([], "from 1"), (" , ", "this names no device; give"),
     (True, "this names no device; give"), ([["cpu"]], "this names no device; give"),
     ("a," * 5000, "at most")],
    ids=lambda value: str(value)[:20],
)  # fmt: skip
def test_a_mistake_shows_what_to_type(selector, told):
    with pytest.raises(PolicyError, match=told):
        MACHINE.select(selector)


def test_any_list_is_its_terms_in_order_less_those_taken_away():
    rng = random.Random(1)
    terms = {"gpu": "abd", "gpu:1": "b", "1:0": "c", "0:*": "ab", "all": "abcd", "amd": "d"}
    terms |= {"{name: GTX, type: gpu}": "a", "A100": "b", "intel:3": ""}
    for _ in range(300):
        drawn = [(rng.random() < 0.3, term) for term in rng.sample(list(terms), rng.randint(1, 4))]
        wanted = [terms[term] for removes, term in drawn if not removes] or ["abcd"]
        removed = "".join(terms[term] for removes, term in drawn if removes)
        expected = "".join(id for id in dict.fromkeys("".join(wanted)) if id not in removed)
        drawn.sort(key=lambda pair: pair[0])  # In one text, a plain term cannot follow a `!` term.
        texts = ["!" * removes + term for removes, term in drawn]
        assert (
            ids(texts)
            == ids(
                rng.choice([",", " , "])
                .join(texts)
                .upper()
                .replace("NAME", "name")
                .replace("TYPE", "type")
            )
            == expected
        ), texts


def test_any_text_gives_devices_or_a_policy_error():
    rng, outcomes = random.Random(2), set()
    pieces = [*"01,:!*{}[]( \0\ud800", "gpu", "all", "off", "type", "nvidia", "==", "9" * 30]
    for _ in range(2000):
        try:
            outcomes.add(bool(MACHINE.select("".join(rng.choices(pieces, k=rng.randint(1, 6))))))
        except PolicyError:
            outcomes.add(None)
    assert outcomes == {True, False, None}
