import random

import pytest
import yaml

from clpolicy import evaluate
from clpolicy.documents.kinds import FileKind, files_in
from clpolicy.verification.lint import lint_file
from tests.helpers import machine_of, policy_of, slow, write


@pytest.fixture
def codes(tmp_path):
    def of(roles, notes=False, **keys):
        path = tmp_path / "p.yaml"
        path.write_text(yaml.safe_dump(policy_of(roles, **keys), sort_keys=False))
        return [f.code for f in lint_file(path).findings if notes or f.severity != "note"]

    return of


def with_rules(*matches):
    return "a: {rules: [" + ", ".join(f"{{match: {{{match}}}}}" for match in matches) + "]}"


@pytest.mark.parametrize(
    "matches",
    [
        ("", "type: gpu"),
        ("type: [gpu, cpu]", "type: cpu, fp64: true"),
        ('global_memory: ">=1 GB"', 'global_memory: ">=1 GiB"'),
        ('compute_units: ">7"', 'compute_units: ">=7.5"'),
        ('compute_units: "<8"', 'compute_units: ">=8"', 'compute_units: "!=3"'),
        ('driver_version: "==535"', 'driver_version: ">=535.1, <535.9"'),
        ('opencl_c_version: ">=1.2"', 'opencl_c_version: "==2.0"'),
        ("extensions: cl_khr_fp16", "extensions: [cl_khr_fp64, cl_khr_fp16]"),
        ("name: RTX", 'name: ["rtx 40*", "==NVIDIA RTX A2"]'),
        ("fp64: true", "not: {fp64: true}", "type: cpu"),
        ("any: [{svm: true}, {fp16: true}]", "all: [{fp16: true}]"),
        ("pci: '65:00.0'", "pci: '0000:65:00.0'"),
    ],
)
def test_the_last_rule_is_shadowed(codes, matches):
    assert codes(with_rules(*matches)) == ["shadowed-rule"]


@pytest.mark.parametrize(
    "matches",
    [
        ("type: gpu", ""),
        ('global_memory: ">=1 GiB"', 'global_memory: ">=1 GB"'),
        ("fp64: true", "fp64: false", ""),  # it may be unknown
        ('gflops: ">=8"', 'gflops: ">7"'),
        ('driver_version: ">535"', 'driver_version: ">535.0"'),
        ('opencl_c_version: "==1.2"', 'opencl_c_version: ">=3.0"'),
        ("name: RTX 40", "name: RTX*40"),
        ("board: RX", "name: RX"),
        ('all: [{name: "==gfx1100"}, {name: "==Radeon"}]',),  # one of them is the board
    ],
)
def test_every_rule_can_be_reached(codes, matches):
    assert codes(with_rules(*matches)) == []


def test_a_rule_with_apart_from_shadows_only_what_avoids_the_same_roles(codes):
    roles = "{x: {}, a: {rules: [{apart_from: x}, {match: {type: gpu}%s}]}}"
    assert codes(roles % "") == []
    assert codes(roles % ", apart_from: x") == ["shadowed-rule"]


@pytest.mark.parametrize(
    ("roles", "expected"),
    [
        ('a: {require: {compute_units: ">7, <8"}}', ["dead-role"]),
        ("a: {require: {available: false}}", ["dead-role"]),
        ("{a: {}, b: {same_device_as: a, apart_from: a}}", ["unsatisfiable"]),
        (
            "{a: {}, b: {same_device_as: a}, c: {same_device_as: a, apart_from: b}}",
            ["unsatisfiable"],
        ),
        (
            "{a: , b: {same_device_as: a, optional: true}, c: {same_device_as: a, apart_from: b}}",
            [],
        ),
        (
            "{a: {require: {vendor: amd}}, b: {same_device_as: a, require: {vendor: arm}}}",
            ["unsatisfiable"],
        ),
        ("{a: {}, b: {same_device_as: a, rules: [{apart_from: a}, {}]}}", ["dead-rule"]),
        ("a: {count: 2, require: {id: x}}", ["unsatisfiable"]),
        ("{a: {require: {id: x}}, b: {require: {id: x}, exclusive: true}}", ["unsatisfiable"]),
        (
            "{a: {context: c, require: {platform: ==p}}, b: {context: c, require: {platform: q}}}",
            ["unsatisfiable"],
        ),
        (
            "{a: {context: c, require: {vendor: amd}}, b: {context: c, require: {vendor: intel}}}",
            [],
        ),
        ("a: {require: {vendor: nvida}}", ["misspelt"]),
        ("a: {require: {extensions: [cl_khr_fp46, cl_khr_fp8]}}", ["misspelt"]),
        ("a: {require: {global_memory: '>=8', name: RTX|GTX}}", ["taken-literally"] * 2),
        ("a: {prefer: [{match: {gflops: '>2, <1'}}]}", ["dead-condition"]),
        ("a: {require: {extensions: fp64}}", ["misspelt"]),
        ("a: {require: {opencl_c_features: __opencl_c_image}}", ["misspelt"]),
    ],
)
def test_findings(codes, roles, expected):
    assert codes(roles) == expected


@pytest.mark.parametrize(
    "roles",
    [
        'a: {require: {type: cpu, compute_units: ">=2", last_level_cache: ">=512 KiB"}}',
        "a: {require: {vendor: amd}, prefer: [{most: compute_units}]}",
        'a: {require: {opencl_version: ">=2.0", svm: true, global_memory: ">=3.5 GiB"}}',
        'a: {require: {opencl_version: ">=3.0"}}',
        "a: {optional: true, require: {type: gpu}, queues: {x: {}, y: {out_of_order: true}}}",
    ],
)
def test_sound_policies_get_no_notes(codes, roles):
    assert codes(roles, notes=True) == []


def test_a_comment_silences_only_its_code_and_never_an_error(tmp_path):
    text = """
        version: 1
        roles:
          a: {require: {type: gpu, vendor: nvida}}  # clpolicy: ignore[misspelt, other]
          b: {require: {available: false}}  # clpolicy: ignore[dead-role]
          c:
            require:
              extensions:
                - cl_khr_fp64
                - cl_khr_fp46  # clpolicy: ignore[misspelt]
    """
    findings = lint_file(write(tmp_path / "p.yaml", text)).findings
    assert [finding.code for finding in findings] == ["no-fallback", "dead-role"]


def test_in_a_folder_only_policies_are_taken(tmp_path):
    policies = {
        "a.yaml": "version: 1\nroles: {}",
        "deep/B.YML": '{"version": 1, "layer": true}',
        "broken.yaml": "version: 1\nroles: [",
        "typo.yaml": "version: 1\nrole: {a: }",
        "unversioned.yaml": "roles: {a: {require: {type: gpu}}}",
        "verison.yaml": "verison: 1\nroles: {a: {}}",
        "broken-flow.yaml": '{"version": 1, "roles": {',
    }
    others = {
        "compose.yaml": "version: 3\nservices:\n  roles: {}",
        "logging.yaml": "version: 1\nroot: {level: INFO}\nrules: {a: b}",
        "ansible.yaml": "roles: [{name: web}]",
        "template.yaml": "{{ broken",
        ".hidden/p.yaml": policies["a.yaml"],
        "policy.txt": policies["a.yaml"],
    }
    for name, text in (policies | others).items():
        write(tmp_path / name, text)
    assert set(files_in(tmp_path, FileKind.POLICY).files) == {tmp_path / name for name in policies}


TESTS = {
    "type": ["gpu", "cpu", ["gpu", "cpu"]],
    "fp64": [True, False],
    "name": ["a", "ab", "a*b", "==ab", "==b*", ["b", "c"]],
    "platform": ["a", "==ab", "==b"],
    "compute_units": [">1", ">=2", "<3", "==2", "!=2", ">1.5, <=3"],
    "gflops": [">1", "<2", ">=2"],
    "driver_version": ["==1", ">1", ">1.0", "<=1.1", "!=1.1"],
    "opencl_c_version": ["==1.2", ">=2", ">1"],
    "extensions": ["cl_khr_icd", "cl_khr_fp16", ["cl_khr_icd", "cl_khr_fp16"]],
}
VALUES = {
    "type": ["gpu", "cpu", "custom", ["gpu", "cpu"]],
    "fp64": [True, False, None],
    "name": ["a", "b", "ab", "ba", "axb", "c", "x"],
    "board": [None, None, "ab", "b"],
    "platform": [None, "a", "ab", "b"],
    "compute_units": [None, 1, 2, 3, 4],
    "gflops": [1, 1.5, 2],
    "driver_version": [None, "0.9", "1", "1.0.5", "1.1", "1.2", "2"],
    "opencl_c_version": [None, ["1.2"], ["1.2", "2.0"], ["3.0"]],
    "extensions": [None, [], ["cl_khr_icd"], ["cl_khr_fp16"], ["cl_khr_icd", "cl_khr_fp16"]],
}


def random_condition(rng, facts, depth=2):
    condition = {fact: rng.choice(TESTS[fact]) for fact in rng.sample(facts, rng.randint(1, 2))}
    if depth and rng.random() < 0.4:
        parts = [random_condition(rng, facts, depth - 1) for _ in range(2)]
        return rng.choice([{"not": parts[0]}, {"any": parts}, condition | {"not": parts[0]}])
    return condition


@pytest.mark.parametrize("seed", [0, *map(slow, range(1, 4))])
def test_no_device_reaches_a_rule_that_is_called_dead(tmp_path, seed):
    rng, path, called_dead = random.Random(seed), tmp_path / "p.yaml", 0
    machine = machine_of(*({f: rng.choice(v) for f, v in VALUES.items()} for _ in range(250)))
    for _ in range(60):
        facts = rng.sample(list(TESTS), 3)
        rules = [{"name": f"r{n}", "match": random_condition(rng, facts)} for n in range(5)]
        role = {"require": rng.choice([{}, random_condition(rng, facts)]), "rules": rules}
        deny = [{"match": random_condition(rng, facts)}] * rng.randint(0, 1)
        path.write_text(yaml.safe_dump(policy_of({"a": role}, deny=deny)))
        findings = lint_file(path).findings
        dead = {
            f.message.split("`")[1] for f in findings if f.code in ("dead-rule", "shadowed-rule")
        }
        reached = {candidate.rule for candidate in evaluate(path, machine)["a"].candidates}
        assert not dead & reached, path.read_text()
        assert not (reached and any(f.code == "dead-role" for f in findings)), path.read_text()
        called_dead += len(dead)
    assert called_dead > 30


@pytest.mark.linux
def test_headers_that_include_each_other_through_links_are_no_endless_work(codes, tmp_path):
    for name in ("lib", "lib2"):
        (tmp_path / name).symlink_to(".")
    write(tmp_path / "a.h", '#pragma once\n#include "lib/b.h"\n#include "lib2/b.h"\n')
    write(tmp_path / "b.h", '#pragma once\n#include "lib/a.h"\n#include "absent.h"\n')
    programs = {"p": [{"source": '#include "a.h"'}]}
    assert set(codes("a: {programs: p}", programs=programs)) == {"missing-file"}
