"""A setting has the value that was typed, or the policy is refused."""

import json

import pytest

from clpolicy import InvalidPolicyError, evaluate
from tests.helpers import cpu, gpu, machine_of, policy_of, write

PLACES = [
    "settings: %s",
    "rules: [{settings: %s}]",
    "quirks: [{match: {}, settings: %s}]",
]


def settings_of(role):
    policy = write("policy.yaml", f"version: 1\nroles:\n  a:\n    {role}")
    return evaluate(policy, machine_of(cpu()))["a"].chosen[0].settings


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("typed", "help"),
    [
        ("{atomics: off}", "write true or false, or put it in quotes: atomics: false"),
        ("{exact: Yes}", "exact: true"),
        ("{a: {b: [1, NO]}}", "in quotes: false"),
        ("{tile:64}", "write tile: 64"),
        ("{a: {tile=64}}", "write tile: 64"),
        ("{atomics}", "atomics: true"),
        ("{factor: -1,5}", "write factor: -1.5, or for a list factor: [-1, 5]"),
        ("{steps: 1,000}", "write steps: 1000 or steps: 1.000"),
        ("{flags: -DA=1,B=2}", 'write flags: "-DA=1, B=2"'),
        ("{a: 1, tile\uff1a64}", "write tile: 64"),
        ("{a: {mode: x, y}}", 'write mode: "x, y", or for a list mode: [x, y]'),
        ("{mode: \u201cfast\u201d}", 'mode: "fast"'),
    ],
)
def test_a_slip_of_yaml_is_an_error_that_shows_the_line(folder, place, typed, help):
    with pytest.raises(InvalidPolicyError) as caught:
        settings_of(place % typed)
    (finding,) = caught.value.findings
    assert help in finding.help


@pytest.mark.parametrize(
    ("lines", "help"),
    [
        (["factor: 1,5"], "factor: 1.5"),
        (["atomics: Off,"], "write atomics: false,"),
        (["atomics: false# no"], "write atomics: false,"),
        (["tile: 64;"], "write tile: 64,"),
        (["tile:64"], "tile: 64"),
        (["a: 1", "tile:64"], "tile: 64"),
    ],
)
def test_slips_in_block_style(folder, lines, help):
    with pytest.raises(InvalidPolicyError, match=help):
        settings_of("\n      ".join(["settings:", *lines]))


@pytest.mark.parametrize(
    ("typed", "value"),
    [("'off'", "off"), ("!!str no", "no"), ("false", False), ("", None), ("null", None),
     ("offset", "offset"), ("'1,5'", "1,5"), ("{x, y}", {"x": None, "y": None}),
     ("{on: 1, 5: }", {"on": 1, 5: None}), ("'\u201cx\u201d'", "\u201cx\u201d"),
     ("5\u2033", "5\u2033"), ("{'a:b': 1}", {"a:b": 1})],
)  # fmt: skip
def test_what_was_typed_on_purpose_is_kept(folder, typed, value):
    assert settings_of(f"settings: {{a: {typed} }}") == {"a": value}
    assert settings_of(f"settings:\n      a: {typed}") == {"a": value}


def test_a_text_from_python_is_a_text():
    plan = evaluate(policy_of({"a": {"settings": {"mode": "off"}}}), machine_of(cpu()))
    assert plan["a"].chosen[0].settings == {"mode": "off"}


BASE = policy_of("""
    a:
      settings: {tile: 8}
      rules: [{match: {type: gpu}, settings: {tile: 32, unroll: 2}}]
      quirks: [{match: {name: odd}, settings: {tile: 1}}]
""")


@pytest.mark.parametrize(
    ("layers", "card", "expected"),
    [
        (["settings: {tile: 4}"], "card", {"tile": 4, "unroll": 2}),
        (["settings: {tile: 4}"], "odd", {"tile": 1, "unroll": 2}),
        (["settings: {tile: 4}", "settings: {unroll: 0}"], "card", {"tile": 4, "unroll": 0}),
        (["settings: {tile: 4}, rules: [settings: {tile: 5}]"], "card", {"tile": 5}),
        (["rules: [settings: {tile: 5}]", "settings: {tile: 6}"], "card", {"tile": 6}),
    ],
)
def test_a_layers_settings_lie_over_earlier_rules_and_under_quirks(layers, card, expected):
    layers = [policy_of(f"a: {{extend: true, {layer}}}") for layer in layers]
    assert evaluate([BASE, *layers], machine_of(gpu(card)))["a"].chosen[0].settings == expected


def warnings_of(cli, *files):
    findings = json.loads(cli("lint", "--format", "json", *files)[1])
    return [finding["help"] for finding in findings if finding["code"] == "misspelt"]


@pytest.mark.parametrize(
    ("role", "meant"),
    [
        ("settings: {tile: 8}, quirks: [{match: {}, settings: {tiles: 4}}]", ["tile"]),
        ("settings: {tile: 8}, rules: [settings: {Tile: 4}]", ["tile"]),
        ("rules: [settings: {mode: 1}], quirks: [{match: {}, settings: {mdoe: 4}}]", ["mode"]),
        ("settings: {tile: 8, tiles: 2}, rules: [settings: {tiles: 4}]", []),
        ("settings: {tile: 8}, rules: [settings: {tile: 4, tiles: 2}]", []),
        ("settings: {tile_x: 8, gain1: 1}, rules: [settings: {tile_y: 4, gain2: 2}]", []),
    ],
)
def test_lint_warns_of_a_key_that_nearly_is_the_roles(cli, role, meant):
    write("policy.yaml", f"version: 1\nroles: {{a: {{{role}}}}}")
    assert warnings_of(cli) == [f"did you mean `{key}`?" for key in meant]


@pytest.mark.parametrize(
    ("layer", "files", "meant"),
    [
        ("roles: {compute: {extend: true, settings: {tiles: 4}}}", [], ["tile"]),
        ("roles: {compute: {extend: true, settings: {tile: 4}}}", [], []),
        ("layer: true\nroles: {compte: }", [], ["compute"]),
        ("roles: {compte: }", ["policy.yaml", "mine.yaml"], ["compute"]),
        ("roles: {compte: }", [], []),  # Nothing says that this one is a layer.
        ("layer: true\nroles: {compute2: , preview: }", [], []),
        ("layer: true\nroles: {compute: {settings: {tile: 1}}, computer: }", [], []),
    ],
)
def test_lint_warns_of_a_layers_key_or_role_that_nearly_is_its_bases(cli, layer, files, meant):
    write("policy.yaml", "version: 1\nroles: {compute: {rules: [settings: {tile: 8}]}}")
    write("mine.yaml", f"version: 1\n{layer}")
    assert warnings_of(cli, *files) == [f"did you mean `{name}`?" for name in meant]
