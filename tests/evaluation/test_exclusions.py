"""What a `deny` or a `!` excludes stays excluded, or the user is told."""

import json
import random

import pytest

from clpolicy import PolicyError, PolicyWarning, evaluate, load_machine, load_policy
from clpolicy.evaluation.corrections import under_sites
from clpolicy.evaluation.report import report
from tests.helpers import cpu, gpu, machine_of, policy_of

UUID = "51a70304-0506-0708-090a-0b0c0d0e0f00"
ANY = policy_of("a:")
DEVICES = [
    gpu("Card A", id="a", vendor="amd", uuid=UUID, pci="01:00.0", driver_version="1", hardware="A"),
    gpu("Card B", id="b", vendor="amd", pci="02:00.0", driver_version="1", hardware="B"),
    gpu("Second", id="v", board="Board", vendor="amd", driver_version="2", hardware="A"),
    gpu("llvmpipe", id="e", hardware="host"),
    cpu("Xeon", id="c", hardware="host"),
    cpu("pthread", id="p", hardware="host"),
]
EVERY_NAMING_FACT = {"name": "Card A", "board": "Board", "uuid": UUID, "pci": "01:00.0", "id": "a"}
PLATFORMS = {"own": "ab", "other": "ve", "intel": "c", "pocl": "p"}
MACHINE = load_machine(
    {
        "version": 1,
        "devices": [
            device | {"platform": name}
            for name, ids in PLATFORMS.items()
            for device in DEVICES
            if device["id"] in ids
        ],
        "replay": {"platforms": [{"name": n, "devices": list(i)} for n, i in PLATFORMS.items()]},
    }
)


def excluded(policy=ANY, machine=MACHINE, **options):
    return "".join(r.facts.id for r in evaluate(policy, machine, **options)["a"].rejected)


def denying(match):
    return policy_of("a:", deny=[{"match": match}])


@pytest.mark.parametrize(
    ("match", "ids"),
    [
        *(({fact: v}, "av") for fact, v in (("name", "Card A"), ("board", "Board"), ("id", "v"))),
        ({"uuid": UUID, "type": "gpu"}, "av"),
        ({"pci": "01:00.0", "vendor": "amd"}, "av"),
        ({"name": "Second", "uuid": UUID}, "av"),
        (EVERY_NAMING_FACT | {"type": "gpu", "vendor": "amd"}, "av"),
        ({"name": "Card A", "vendor": "intel"}, ""),
        ({"name": "Card A", "driver_version": "==1"}, "a"),
        ({"name": "Card A", "platform": "own"}, "a"),
        ({"driver_version": "==2"}, "v"),
        ({"any": [{"name": "Card A"}, {"platform": "pocl"}]}, "apv"),
        ({"any": [{"name": "Card A", "platform": "own"}, {"name": "Card B"}]}, "ab"),
        ({"any": [{"name": "Card A"}, {"id": "b"}], "platform": "own"}, "ab"),
        ({"type": "cpu"}, "cp"),
        ({"name": "llvmpipe"}, "e"),
        ({"name": "Xeon"}, "cep"),
        ({"name": "Xeon", "type": "gpu"}, ""),
        ({"not": {"uuid": UUID}}, "bcepv"),
    ],
    ids=str,
)
def test_a_deny_a_sites_deny_and_a_removal_take_the_same_views(match, ids):
    assert excluded(denying(match)) == ids
    assert excluded(devices=f"!{json.dumps(match)}") == ids
    assert excluded(machine=under_sites([load_policy(denying(match))], MACHINE)) == ids


@pytest.mark.parametrize(
    ("selector", "ids"),
    {
        "!gpu:0": "av", "!0:0": "av", "!all:2": "av", "!1:0": "av", "!amd:1": "b", "!Second": "av",
        f"!{UUID}": "av", "!01:00.0": "av", "!a": "av", "!{driver_version: '==2'}:0": "av",
        "!Card A:*": "av", "!1:*": "ev", "!0:*": "ab", "!cpu": "cp", "!cpu:*": "cp",
        "!4:0": "", "!cpu:0": "cep", "!gpu:3": "e", "!all:0,1": "abv", "gpu,!gpu:0": "acpv",
    }.items(),
)  # fmt: skip
def test_a_term_after_a_mark_takes_the_card_if_it_names_one(selector, ids):
    assert excluded(environ={"CLPOLICY_DEVICES": selector}) == ids
    assert excluded(pins={"a": selector}) == excluded(require={"a": selector}) == ids


def random_cards(rng):
    """Return the views of some cards, and for each view the number of its card."""
    devices, cards = [], []
    for card in range(rng.randint(1, 4)):
        vendor = rng.choice(["amd", "intel"])
        for platform in rng.sample("pqr", rng.randint(1, 3)):
            view = gpu(f"Model{card}{platform}", rng.randint(1, 9), platform=platform)
            view |= {"vendor": vendor, "hardware": f"card-{card}"}
            optional = {"pci": f"0{card}:00.0", "uuid": f"{card}{ord(platform):031}"}
            optional["board"] = f"Board{card}{platform}"
            devices.append(view | {f: v for f, v in optional.items() if rng.random() < 0.5})
            cards.append(card)
    return devices, cards


def test_no_view_of_a_card_that_an_exclusion_names_is_ever_chosen():
    rng = random.Random(0)
    for _ in range(150):
        devices, cards = random_cards(rng)
        machine = machine_of(*devices)
        index = rng.randrange(len(devices))
        named = machine.devices[index]
        fact = rng.choice([f for f in ("name", "board", "uuid", "pci", "id") if getattr(named, f)])
        narrowing = rng.choice([{}, {"type": "gpu"}, {"vendor": named.vendor}])
        match = {fact: getattr(named, fact)} | narrowing
        term = rng.choice([json.dumps(match), getattr(named, fact), f"gpu:{index}", f"all:{index}"])

        policy = policy_of({"a": {"count": "all", "mixed": True}}, name="app")
        options = rng.choice(
            [
                {"policy": policy | {"deny": [{"match": match}]}},
                {"machine": under_sites([load_policy(denying(match))], machine)},
                {"devices": f"!{term}"},
                {"devices": ["gpu", f"!{term}"], "prefer": {"a": "gpu:0"}},
                {"pins": {"a": f"all,!{term}"}},
                {"require": {"a": f"!{term}"}},
                {"environ": {rng.choice(["CLPOLICY_DEVICES", "CLPOLICY_APP_DEVICES"]): f"!{term}"}},
            ]
        )
        plan = evaluate(**{"policy": policy, "machine": machine} | options)
        chosen = [candidate.facts.hardware for candidate in plan["a"].chosen]
        others = {f"card-{card}" for card in cards if card != cards[index]}
        assert sorted(chosen) == sorted(others), (devices, options)


def test_a_deny_of_a_hidden_view_holds_and_a_report_replays_that():
    hidden = [{"id": "a", "hardware": "A", "name": "Card A", "type": "gpu", "uuid": UUID}]
    visible = gpu("Second", id="v", hardware="A", derived=["hardware"])
    machine = load_machine({"version": 1, "devices": [visible], "replay": {"hidden": hidden}})
    correcting = {"corrections": [{"match": {}, "set": {"ecc": True}}]}
    for policy in (denying({"name": "Card A"}), denying({"uuid": UUID}) | correcting):
        text = report(evaluate(policy, machine))
        assert excluded(policy, machine) == excluded(policy, load_machine(json.loads(text))) == "v"
        assert (UUID in text) == ("corrections" in policy)
    assert excluded(machine=machine, devices="!Card A") == "v"


@pytest.mark.parametrize(
    ("selector", "told"),
    {
        "!gpu:0-1": "write `!gpu:0,1`", "!gpu0": "write `!gpu:0`", "gpu 1": "write `gpu:1`",
        "!gpu:0 to 2": "write `!gpu:0,1,2`", "!gpu:0:1": "write `!gpu:0,1`",
        "!gpu:first": "as in `!gpu:0`", "!cpu !nvidia": "write `!cpu,!nvidia`",
        "!cpu;!amd": "write `!cpu,!amd`", "gpu !amd": "write `gpu,!amd`$",
        "!Xeon !Card": "write `!Xeon,!Card`", "Xeon;Card": "write `Xeon,Card`",
        "not cpu": "write `!cpu`", "'!cpu'": "write `!cpu`", "!type=cpu": "write `!{type: cpu}`",
        "amd gpu": "write `{vendor: amd, type: gpu}`, or .* `amd,gpu`",
        "^amd": "write `!amd`", "gpu -amd": "write `gpu,!amd`", "all but cpu": "write `all,!cpu`",
        "gpu and not amd or intel": "write `gpu,!amd,!intel`", "gpu-1": "write `gpu:1`",
        "vendor!=amd": "write `!{vendor: amd}`", "\uff01Card": "write `!Card`",
        "!gpu>0": "only the numbers", "gpu:-1": "only the numbers", "!0,1": "name one of these",
        "!Card|Xeon": r"write `!{name: \[Card, Xeon]}`",
        "!cpu,amd": "write `!cpu,!amd` .* or `amd,!cpu`", "gpu,!amd,cpu": "`gpu,cpu,!amd`",
        "-1": "name one of these", "!0.1": "name one of these", "!0:0-1": "name one of these",
        "nvdia": "did you mean `nvidia`", "!nvidea": "did you mean `nvidia`",
        "!gpus:0": "did you mean `gpu`", "!Card ?": 'name: "Card \\*"',
    }.items(),
)  # fmt: skip
def test_a_malformed_selector_is_an_error_that_shows_what_to_type(selector, told):
    with pytest.raises(PolicyError, match=told):
        evaluate(policy_of("a: {optional: true}"), MACHINE, devices=selector)


@pytest.mark.parametrize(
    "selector",
    ["GPU 1", "470/480", "470*", "*", "what?", "a; b", "Xeon, Gold", "id 10:20", "nvidi"],
)
def test_a_piece_of_a_name_that_is_there_is_no_slip(selector):
    machine = machine_of(gpu("NVIDIA Test GPU 1 [470/480] what? a; b Xeon, Gold id 10:20"))
    assert machine.select(selector) == list(machine.devices)


@pytest.mark.parametrize("saved", ["nvdia", "GPU 7", "==What?"])
def test_a_saved_choice_that_is_gone_stops_no_program(saved):
    assert evaluate(ANY, MACHINE, prefer={"a": saved}).ok


@pytest.mark.parametrize("selector", ["!Radeon", "!Arc", "!cuda:0", "gpu,!gpu-abcdef"])
def test_a_name_after_a_mark_that_no_device_has_warns(selector):
    for options in ({"devices": selector}, {"pins": {"a": selector}}, {"require": {"a": selector}}):
        with pytest.warns(PolicyWarning, match="takes nothing away"):
            assert evaluate(ANY, MACHINE, **options).ok


@pytest.mark.parametrize("selector", ["!{name: Radeon}", "!nvidia", "!gpu:9", "!09:00.0"])
def test_a_term_whose_meaning_is_clear_stays_quiet(selector):
    plan = evaluate(ANY, MACHINE, devices=selector)
    assert (plan.warnings, f"named by `{selector}`" in plan.notes[-1]) == ((), True)


CLOVER = gpu("Radeon RX 580", 9, platform="Clover", hardware="card")


@pytest.mark.parametrize(
    ("match", "others", "fact"),
    [
        ({"pci": "01:00.0"}, [], "pci"),
        ({"uuid": UUID, "vendor": "amd"}, [], "uuid"),
        ({"pci_id": "0x67df"}, [gpu("Arc", 1, pci_id="0x56a0")], "pci_id"),
        ({"pci_id": "0x56a0", "vendor": "intel"}, [], None),
        ({"pci": "01:00.0"}, [gpu("Arc", 1, pci="01:00.0")], None),
        (
            {"pci": "01:00.0"},
            [gpu("gfx803", 1, pci="02:00.0", platform="p", hardware="card")],
            None,
        ),
        ({"pci": "01:00.0"}, [gpu("chosen", 99, pci="02:00.0")], None),
        ({"pci": "01:00.0"}, [cpu("chosen", 99)], None),
    ],
)
def test_a_deny_by_an_identity_that_the_chosen_gpu_lacks_warns(match, others, fact):
    machine = machine_of(CLOVER | {"platform": "old"}, *others)
    under_the_site = under_sites([load_policy(denying(match))], machine)
    for policy, on in ((denying(match), machine), (ANY, under_the_site)):
        if fact:
            with pytest.warns(PolicyWarning, match=f"nothing reports its `{fact}`"):
                evaluate(policy, on)
        else:
            assert evaluate(policy, on).warnings == ()


def test_an_emulator_and_a_missing_gpu_leave_a_deny_by_address_quiet():
    policy = denying({"pci": "01:00.0"})
    assert evaluate(policy, machine_of(gpu("llvmpipe"))).warnings == ()
    missing = [{"pci": "0000:01:00.0", "vendor": "nvidia", "name": "RTX", "cause": "unknown"}]
    machine = load_machine({"version": 1, "devices": [CLOVER], "missing": missing})
    assert evaluate(policy, machine).warnings == ()


def test_a_sites_deny_of_a_card_that_is_not_there_is_noted_and_a_report_hides_its_uuid():
    absent = UUID.replace("51", "99")
    match = {"any": [{"pci": ["02:00.0", "20:00.0"]}, {"uuid": [UUID, absent]}, {"name": "z"}]}
    plan = evaluate(ANY, under_sites([load_policy(denying(match))], MACHINE))
    notes = [note for note in plan.machine.notes if "no device of this machine" in note]
    assert ["0000:20:00.0" in notes[0], absent in notes[1], len(notes)] == [True, True, 2]
    assert absent not in report(plan)
