"""Write the files that follow from the code: all those beside this one, and a table of the manual.

The JSON Schemas and the table in docs/facts.md follow from the table of facts. The completion
scripts follow from the command's parser.

A `title` finishes the sentence "this must be ...", in editors and in clpolicy's own messages.
The schemas use no `anyOf`: keywords side by side each apply to their own type, and fail clearly.
"""

import json
import re
from pathlib import Path
from typing import Any

import shtab

from clpolicy.cli.arguments import parser
from clpolicy.facts.table import FACTS, Fact, Kind
from clpolicy.facts.values import FLAGS
from clpolicy.language.reader import MOST_CHECK_ITEMS, MOST_QUEUES, MOST_WEIGHT, SCORABLE
from clpolicy.machines.missing_gpu import Cause

Schema = dict[str, Any]
SCALARS = ["string", "number", "boolean"]


def any_case(*words: str) -> str:
    """A pattern for these words. JSON Schema has no flag that ignores case."""
    spelt = ("".join(f"[{c}{c.upper()}]" if c.isalpha() else "[-_/ ]" for c in w) for w in words)
    return f"^({'|'.join(spelt)})$"


def record(properties: Schema, *required: str, strict: tuple[str, ...] = ()) -> Schema:
    """An optional key may be left empty, unless it is a flag or `strict`: that could mean more."""
    properties = {
        key: value if key in required + strict or is_flag(value) else or_empty(value)
        for key, value in properties.items()
    }
    return exact_record(properties, *required)


def exact_record(properties: Schema, *required: str) -> Schema:
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return schema | ({"required": list(required)} if required else {})


def is_flag(schema: Schema) -> bool:
    return "pattern" in schema and "boolean" in schema["type"]


def listing(items: Schema, least: int = 0) -> Schema:
    return {"type": "array", "items": items} | ({"minItems": least} if least else {})


def named(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


def one_or_list(item: Schema, title: str, least: int = 1) -> Schema:
    either = {"title": title, "type": [*item["type"], "array"], "items": item, "minItems": least}
    return item | either


def or_empty(schema: Schema) -> Schema:
    if "$ref" in schema:
        return {"if": {"type": "null"}, "else": schema}
    kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    title = "a list" if kinds == ["array"] else "a mapping"
    return {"title": title} | schema | {"type": list(dict.fromkeys([*kinds, "null"]))}


def about(schema: Schema, description: str) -> Schema:
    return schema | {"description": description}


TEXT = {"title": "a text", "type": SCALARS}
PROSE = {"title": "a text", "type": ["string"]}
WORD = TEXT | {"minLength": 1}
FLAG = {"title": "true or false", "type": ["boolean", "string"], "pattern": any_case(*FLAGS)}
NAME = {
    "title": "a name: a letter, then letters, digits, `_` or `-`",
    "type": "string",
    "pattern": "^[A-Za-z][A-Za-z0-9_-]*$(?!\\n)",
}
NAMES = one_or_list(WORD, "a name or a list of names")
VERSION = {"title": "1, the only version that this release of clpolicy reads", "enum": [1, "1"]}
CONDITION = {"$ref": "#/definitions/condition"}
SETTINGS = about({"type": "object"}, "The program's own data. `{NAME}` in build options reads it.")
COMPARISON = r"\s*(==|!=|<=|>=|<|>)\s*[0-9.][^,]*"


def fact_test(fact: Fact) -> Schema:
    if fact.kind is Kind.FLAG:
        return FLAG
    if fact.is_ordered:
        pattern = f"^{COMPARISON}(,{COMPARISON})*$"
        if fact.name == "driver_version":  # which may be pasted whole, with words and commas
            pattern = r"^\s*(==|!=|<=|>=|<|>)\s*\S"
        title = 'a comparison, such as ">=8"'
        if fact.is_version:
            return one_or_list({"title": title, "type": ["string"], "pattern": pattern}, title)
        return {"title": title, "type": "string", "pattern": pattern}
    if fact.words:
        title = f"one of {', '.join(fact.words)}"
        word = {"title": title, "type": ["string"], "pattern": any_case(*fact.words)}
        return one_or_list(word | {"examples": list(fact.words)}, title)
    return one_or_list(WORD, "a text or a list of texts")


def fact_value(fact: Fact) -> Schema:
    value = one_or_list(TEXT, "a list", least=0) if fact.is_list else TEXT | {"title": "one value"}
    return about(value if fact.name in ("name", "type") else or_empty(value), fact.meaning)


DEFINITIONS = {
    "condition": exact_record(
        {name: about(fact_test(fact), fact.meaning) for name, fact in FACTS.items()}
        | {"passes": about(NAMES, "The device passes all of these `checks`.")}
        | {"any": listing(CONDITION, 1), "all": listing(CONDITION, 1), "not": CONDITION}
    )
}


def document(title: str, properties: Schema, *required: str) -> Schema:
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "description": title,
        **record({"$schema": TEXT, "version": VERSION} | properties, "version", *required),
        "patternProperties": {"^x-": {}},
    }


def role() -> Schema:
    apart_from = about(NAMES, "Not on the hardware of these earlier roles.")
    lease = about(
        FLAG | {"title": "`skip`, `wait` or `off`", "not": {"const": True}},
        "Holds the hardware against other processes' leases.",
    ) | {"pattern": any_case("skip", "wait", "off", "no", "false")}
    spread = FLAG | {
        "title": "true, false or `least-used`",
        "pattern": any_case(*FLAGS, "least-used"),
    }
    rule = record(
        {
            "name": WORD,
            "description": TEXT,
            "match": CONDITION,
            "settings": SETTINGS,
            "apart_from": apart_from,
            "lease": lease,
            "warn": about(PROSE, "A warning for when the role is bound under this rule."),
        }
    )
    quirk = record({"match": CONDITION, "settings": SETTINGS, "reason": TEXT}, "match", "settings")
    fact = {"title": "a fact", "type": ["string"], "pattern": f"^({'|'.join(FACTS)})$"}
    facts = one_or_list(fact | {"examples": list(FACTS)}, "a fact or a list of facts", least=0)
    scorable = {"title": "a fact that is a number, a size or a version", "enum": SCORABLE}
    weight = {"type": "number", "minimum": -MOST_WEIGHT, "maximum": MOST_WEIGHT}
    preference = record(
        {
            "most": scorable,
            "least": scorable,
            "match": CONDITION,
            "weight": {"title": f"a number within {MOST_WEIGHT:,} of zero"} | weight,
        },
        strict=("most", "least", "match"),
    )
    queues = {
        "title": f"a number from 1 to {MOST_QUEUES}, or that many names with options",
        "type": ["integer", "object"],
        "minimum": 1,
        "maximum": MOST_QUEUES,
        "minProperties": 1,
        "maxProperties": MOST_QUEUES,
        "additionalProperties": or_empty(record({"profiling": FLAG, "out_of_order": FLAG})),
    }
    count = {
        "title": "a whole number from 1 to 65,536, or `all`",
        "type": ["integer", "string"],
        "minimum": 1,
        "maximum": 65536,
        "pattern": any_case("all"),
    }
    return record(
        {
            "description": TEXT,
            "require": CONDITION,
            "help": about(PROSE, "What to tell a user for whom the role has no device."),
            "rules": about(listing(rule, 1), "An earlier rule beats any score under a later one."),
            "prefer": about(listing(preference), "Scores the devices under one rule."),
            "queues": queues,
            "programs": one_or_list(WORD, "a name or a list of names", least=0),
            "settings": SETTINGS,
            "quirks": about(listing(quirk), "Each that matches lays its settings over the rule's."),
            "same": about(facts, "All of the role's devices agree in these facts."),
            "mixed": about(FLAG, "`count: all` adds every candidate, not only peers."),
            "optional": about(FLAG, "May stay unplaced."),
            "count": count,
            "exclusive": about(FLAG, "No other role uses its hardware."),
            "spread": about(spread, "Each process of a host takes another of the best devices."),
            "lease": lease,
            "extend": about(FLAG, "Changes only these keys of the role that it is laid over."),
            "apart_from": apart_from,
            "same_device_as": about(WORD, "That earlier role's very device."),
            "context": about(WORD, "Roles with one name here share one context."),
        }
    )


def site() -> Schema:
    keys = ("version", "layer", "deny", "corrections")
    whole = policy()
    properties = {key: whole["properties"][key] for key in keys}
    lease = role()["properties"]["lease"]
    properties["lease"] = about(lease, "The default of `clpolicy run`, on all but the CPU.")
    about_it = {"$schema": whole["$schema"], "description": "A site's file, for clpolicy"}
    return about_it | exact_record(properties, "version") | {"definitions": DEFINITIONS}


def policy() -> Schema:
    settable = exact_record(
        {name: fact_value(fact) for name, fact in FACTS.items() if name != "id"}
    )
    correction = record({"match": CONDITION, "set": settable}, "match", "set")
    files = one_or_list(WORD, "a path or a list of paths")
    code = {"file": files, "source": about(WORD, "The code itself."), "options": TEXT}
    variant = record(code | {"match": CONDITION})
    items = {
        "title": f"a whole number from 1 to {MOST_CHECK_ITEMS:,}",
        "type": "integer",
        "minimum": 1,
        "maximum": MOST_CHECK_ITEMS,
    }
    value = {"title": "an int", "type": "integer", "minimum": -(2**31), "maximum": 2**31 - 1}
    check = record(code | {"description": TEXT, "global_size": items, "expect": value})
    properties = {
        "name": about(NAME, "Gives a library's policy environment variables of its own."),
        "description": TEXT,
        "layer": about(FLAG, "This file is only laid over another policy."),
        "deny": listing(record({"match": CONDITION, "reason": TEXT}, "match")),
        "corrections": listing(correction),
        "checks": named(check) | {"propertyNames": NAME},
        "programs": named(listing(variant, 1)),
        "roles": named(or_empty(role())) | {"propertyNames": NAME},
        "routes": named(NAMES),
    }
    is_true = {"not": {"const": False}, "pattern": any_case("true", "yes", "on")}
    return document("A clpolicy policy", properties) | {
        "if": {"required": ["layer"], "properties": {"layer": is_true}},
        "else": {"required": ["roles"], "properties": {"roles": {"type": "object"}}},
        "definitions": DEFINITIONS,
    }


def machine() -> Schema:
    index = {"title": "a whole number", "type": "integer", "minimum": 0}
    extras = {"hardware": WORD, "platform_index": index, "derived": listing(TEXT)}
    device = record({name: fact_value(f) for name, f in FACTS.items()} | extras, "name", "type")
    # Other keys are let through, so that a newer release's file still loads.
    lenient = {"additionalProperties": True}
    properties = {"description": TEXT, "devices": listing(device | lenient)}
    properties["problems"] = about(listing(TEXT), "Texts about drivers that failed.")
    cause = {"title": "a cause, such as `permission`", "type": "string"}
    cause["pattern"] = any_case(*Cause)
    gpu = dict.fromkeys(("pci", "vendor", "name", "evidence", "fix"), TEXT)
    gpu = record(gpu | {"cause": cause, "used": FLAG}, "vendor", "name", "cause") | lenient
    properties["missing"] = about(listing(gpu), "The GPUs that OpenCL does not list.")
    properties["replay"] = about({"type": "object"}, "What else decided a report's choice.")
    return document("A machine, for clpolicy", properties, "devices") | lenient


def test() -> Schema:
    inline = {"title": "a path, or the thing itself as a mapping", "type": ["string", "object"]}
    layers = one_or_list(inline, "a path, a policy, or a list of them")
    machines = one_or_list(inline, "a path, a folder, a wildcard, a machine, or a list of them")
    count = {"title": "a whole number", "type": "integer", "minimum": 0}
    one = {"title": "a selector", "type": ["string", "integer", "object"]}
    one |= {"if": {"type": "object"}, "then": CONDITION}
    selector = one_or_list(one, "a selector")
    outcome = record(
        {
            "rule": WORD,
            "device": selector,
            "count": count,
            "settings": SETTINGS,
            "lease": {
                "title": "`skip`, `wait` or `off`",
                "type": "string",
                "pattern": any_case("skip", "wait", "off"),
            },
        },
        strict=("rule", "device", "count", "lease"),
    )
    expect = named(or_empty(outcome)) | {
        "title": "`no_device`, or a mapping of roles",
        "type": ["object", "string"],
        "pattern": "^no_device$",
        "minProperties": 1,
    }
    case = {"name": WORD, "description": TEXT, "policy": layers, "machine": machines}
    case |= {"environ": named(TEXT), "expect": expect, "devices": selector}
    case |= dict.fromkeys(("pins", "prefer"), named(selector))
    tests = listing(record(case, "name", "machine", "expect"), 1)
    properties = {"description": TEXT, "policy": layers, "tests": tests}
    return document("Tests of a clpolicy policy", properties, "tests") | {
        "definitions": DEFINITIONS
    }


def texts() -> dict[str, str]:
    """Return the content of each file that belongs beside this one, by its name."""
    files = {}
    for make in (policy, machine, test, site):
        files[f"{make.__name__}.json"] = json.dumps(make(), indent=1) + "\n"
    for shell in ("bash", "zsh"):
        files[f"completion.{shell}"] = shtab.complete(parser(), shell)
    return files


def with_table_of_facts(page: str) -> str:
    def row(fact: Fact) -> str:
        words = f": {', '.join(fact.words)}" if fact.words else ""
        return f"| `{fact.name}` | {fact.kind.value} | {fact.meaning}{words} |\n"

    rows = map(row, FACTS.values())
    table = "| Fact | Kind | Meaning |\n|---|---|---|\n" + "".join(rows)
    return re.sub(r"\| Fact \| Kind .*\n(\|.*\n)*", lambda _: table, page)


if __name__ == "__main__":
    page = Path(__file__).parents[1] / "docs/facts.md"
    page.write_text(with_table_of_facts(page.read_text("utf-8")), encoding="utf-8")
    for name, text in texts().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
