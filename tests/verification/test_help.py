import json

import pytest

from tests.helpers import write


def lint(cli, text):
    write("policy.yaml", f"version: 1\n{text}")
    return json.loads(cli("lint", "policy.yaml", "--format", "json")[1])


@pytest.mark.parametrize(
    ("role", "help"),
    [
        ("require: {memory: '>1 GiB'}", "`global_memory`"),
        ("require: {version: '>1'}", "`opencl_version`"),
        ("require: {device_type: gpu}", "`type`"),
        ("require: {double_precision: true}", "`fp64`"),
        ("require: {igpu: true}", "`integrated`"),
        ("require: {CL_DEVICE_GLOBAL_MEM_SIZE: '>1 GiB'}", "`global_memory`"),
        ("require: {min_compute_units: 4}", "`compute_units`"),
        ("require: {type: igpu}", "integrated: true"),
        ("require: {gpu: true}", "type: gpu"),
        ("prefer: [{max: gflops}]", "`most`"),
        ("prefer: [{most: vram}]", "`global_memory`"),
        ("rules: [{vendor: amd}]", "inside `match`"),
        ("fp64: true", "inside `require`"),
        ("require: {type: cpu, cache_size: '>1 MiB'}", "`last_level_cache`"),
        ("prefer: [{most: cache_size}]", "`last_level_cache`"),
        ("rules: [{match: {type: gpu, unified_memory: true}}, {}]", "`integrated: true`"),
        ("prefer: [{match: {unified_memory: true}}]", "`integrated: true`"),
    ],
)
def test_the_help_knows_what_people_mean(cli, role, help):
    (finding,) = lint(cli, f"roles: {{a: {{{role}}}}}")
    assert help in finding["help"]


def test_a_file_with_only_deny_is_meant_as_a_layer(cli):
    assert "layer: true" in lint(cli, "deny: [{match: {vendor: amd}}]")[0]["help"]


@pytest.mark.parametrize(
    ("source", "severities"),
    [
        ('#include "gone.h"', ["error"]),
        ('#include "guarded.h"', ["error"]),
        ('#if X\n#include "guarded.h"\n#endif\n#include "guarded.h"', ["error"]),
        ('#include "guarded.h"\n#if X\n#include "guarded.h"\n#endif', ["error"]),
        ('#if X\n#include "guarded.h"\n#include "guarded.h"\n#endif', ["note"]),
        ("#ifdef __CUDACC__\n#include <cuda.h>\n#endif", ["note"]),
        ('/* \n#include "gone.h"\n */ // #include "gone.h"', []),
        ('#include "far.h"\n#include <pyopencl-complex.h>\n#include "k.cl"', []),
    ],
)
def test_a_missing_header_is_found(cli, source, severities):
    write("k.cl", source)
    write("guarded.h", '#ifndef G\n#define G\n#include "gone.h"\n#endif')
    write("inc/far.h", "")
    findings = lint(
        cli, "programs: {p: [{file: k.cl, options: -I inc}]}\nroles: {a: {programs: p}}"
    )
    assert [finding["severity"] for finding in findings] == severities


RULES = "rules: [{match: {type: gpu}}, {match: {type: cpu}}]"


@pytest.mark.parametrize(
    ("guess", "form"),
    [
        ("prefer: [gpu, cpu]", RULES),
        ("rules: [gpu, cpu]", RULES),
        ("prefer: nvidia", "rules: [{match: {vendor: nvidia}}, {match: {}}]"),
        ("prefer: [dgpu, any]", "rules: [{match: {type: gpu, integrated: false}}, {match: {}}]"),
        ("prefer: fastest", "prefer: [{most: gflops}]"),
        ("prefer: {type: gpu}", "prefer: [{match: {type: gpu}}]"),
        ("prefer: {least: gflops}", "prefer: [{least: gflops}]"),
        ("fallback: cpu", RULES),
        ("require: {type: gpu}, fallback: cpu", RULES),
        ("exclude: {vendor: intel}", "require: {not: {vendor: intel}}"),
        ("avoid: [cpu, Iris]", "require: {not: {any: [{type: cpu}, {name: Iris}]}}"),
        ("deny: [match: {ecc: true}]", "require: {not: {ecc: true}}"),
        ("include: [gpu, fp64]", "require: {all: [{type: gpu}, {fp64: true}]}"),
        ("include: [gpu, cpu]", "require: {any: [{type: gpu}, {type: cpu}]}"),
        ("discrete: true", "require: {type: gpu, integrated: false}"),
        ("vram: '>2 GiB'", 'require: {global_memory: ">2 GiB"}'),
        ("required: false", "optional: true"),
        ("shared: false", "exclusive: true"),
    ],
)
def test_a_guess_in_a_role_gets_a_form_that_is_accepted(cli, guess, form):
    assert form in lint(cli, f"roles: {{a: {{{guess}}}}}")[0]["help"]
    assert [f for f in lint(cli, f"roles: {{a: {{{form}}}}}") if f["severity"] != "note"] == []


@pytest.mark.parametrize(
    ("guess", "form"),
    [
        ("discrete: true", "type: gpu, integrated: false"),
        ("is_discrete: no", "type: gpu, integrated: true"),
        ("unavailable: true", "available: false"),
        ("gpu: false", "not: {type: gpu}"),
        ("nvidia: true", "write vendor: nvidia"),
        ("compute_units: '>8', <64", 'in quotes: ">=8, <64"'),
        ("exclude: cpu", "not: {type: cpu}"),
        ("type:gpu", "type: gpu"),
        ("type: '!cpu'", "not: {type: cpu}"),
        ("type: gpu or cpu", "type: [gpu, cpu]"),
        ("vendor: nvidia, amd", "vendor: [nvidia, amd]"),
        ("vendor: Advanced Micro Devices, Inc.", 'vendor: "Advanced Micro Devices, Inc."'),
    ],
)
def test_a_guess_in_a_condition_gets_a_form_that_keeps_its_meaning(cli, guess, form):
    (finding,) = lint(cli, f"roles: {{a: {{require: {{{guess}}}}}}}")
    assert finding["help"].endswith(form)


@pytest.mark.parametrize(
    ("text", "form"),
    [
        ("roles:\n  a:\n    require:\n      type:gpu", "type: gpu"),
        ("roles:\n  a:\n    require:\n      type:gpu\n      fp64: true", "type: gpu"),
        ("roles:\n  a:\n    type:gpu", "a: {require: {type: gpu}}"),
        ("roles: {a: {require: cl_khr_fp64}}", "{extensions: cl_khr_fp64}"),
        ("roles: {a: {rules: [{match: {}}], fallback: cpu}}", "- {match: {type: cpu}}"),
        ("roles: {a: {rules: [{except: amd}]}}", "match: {not: {vendor: amd}}"),
        ("roles: {a: {require: {fp64: true}, exclude: amd}}", "`require`: not: {vendor: amd}"),
        ("roles: {a: {quirks: [{match: {}, settings: {}, skip: amd}]}}", "not: {vendor: amd}"),
        ("roles: {a: }\ndeny: [{match: {}, except: amd}]", "`match`: not: {vendor: amd}"),
        ("roles: {a: }\ndeny: [{match: {}, block: amd}]", "write match: {vendor: amd}"),
        ("roles: {a: }\ndeny: [{match: {}, vendor: amd}]", "match: {vendor: amd}"),
        ("roles: {a: }\ncorrections: [{match: {}, set: {}, ecc: true}]", "match: {ecc: true}"),
        ("roles: {a: }\nprograms: {p: [{source: k, type: [gpu, cpu]}]}", "{type: [gpu, cpu]}"),
        ("roles: {a: }\nrequire: {type: gpu}", "roles: {compute: {require: ...}}"),
        ("roles: {a: {require: {fp64: true}, else: cpu}}", "cpu}}] in place of `require`"),
        ("roles: {a: }\nexclude: [intel]", "deny: [{match: {vendor: intel}}]"),
        ("roles: {a: }\ndeny: [nvidia]", "deny: [{match: {vendor: nvidia}}]"),
        ("roles: {a: }\ndeny: {vendor: amd}", "deny: [{match: {vendor: amd}}]"),
        ("roles: {a: }\nfallback: cpu", RULES),
        ("roles: {a: {rules: [{warn: No GPU, so slow}]}}", "put all of `warn` in quotes"),
        ("roles: {a: {help: Sorry, no}}", "put all of `help` in quotes"),
        ("roles: {a: }\ndeny: [{match: {}, reason: old, slow}]", "put all of `reason` in quotes"),
        ("roles: {a: {kernel: k.cl}}", "write programs: [main] here"),
        ("roles: {a: }\nprograms: {p: k.cl}", "write p: [{file: k.cl}]"),
        ("roles: {a: }\nprograms: {p: {source: k}}", "write p: [{source: k}]"),
        ("roles: {a: {typ\u0435: gpu}}", "this one is not: 'typ\\u0435'"),
        ("roles: {a: }\ncorrections: [{match: {}, set: {discrete: true}}]", "integrated: false"),
        (
            "policy: fastest-gpu\ntests: [{name: n, machine: apu, expect: {a: {vendor: nvidia}}}]",
            "a: {device: {vendor: nvidia}}",
        ),
        (
            "policy: fastest-gpu\ntests: [{name: n, machine: apu, expect: {a: nvidia}}]",
            "a: {device: nvidia}",
        ),
    ],
)
def test_other_guesses_get_the_right_form(cli, text, form):
    (finding,) = lint(cli, text)
    assert finding["help"].endswith(form)


@pytest.mark.parametrize(
    ("vendor", "helps"),
    [
        ("Intel Iris", ["write vendor: intel, or for one model name: Intel Iris"]),
        ("NVIDIA A100", ["write vendor: nvidia, or for one model name: NVIDIA A100"]),
        ("'Advanced Micro Devices, Inc. [AMD/ATI]'", []),
        ("GenuineIntel", []),
    ],
)
def test_lint_warns_of_a_model_in_a_vendor(cli, vendor, helps):
    findings = lint(cli, f"roles: {{a: }}\ndeny: [{{match: {{vendor: {vendor}}}}}]")
    assert [finding["help"] for finding in findings] == helps


def test_a_bare_word_in_a_test_may_be_meant_as_a_rule(cli):
    tests = "policy: fastest-gpu\ntests: [{name: n, machine: apu, expect: {a: discrete}}]"
    assert "a: {rule: discrete}" in lint(cli, tests)[0]["help"]
