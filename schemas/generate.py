"""Write the files that follow from the code: all those beside this one, and a table of the manual.

Run it as ``python schemas/generate.py`` after a change to this file, to the table of facts, or to
the command line. A test fails if the files are not current. It writes:

* a JSON Schema for each kind of file: policies, sites' files, machine files and test files;
* the scripts that complete our commands in bash and zsh, from the command's parser;
* the table in ``docs/facts.md``. A *fact* is a property of a device that a policy can test.

Editors use the schemas, and so does clpolicy itself, in ``documents/schema.py``. That module words
its messages from them, which is why they follow two rules:

* A ``title`` finishes the sentence "this must be ...".
* There is no ``anyOf``, whose error would only say that none of the alternatives fits. A value that
  may have several types lists them all, with the keywords for each side by side. That works because
  a keyword applies only to its own type: ``pattern`` to a text, ``items`` to a list, and so on.

Schemas are plain dicts, and ``a | b`` is ``a`` with the keywords of ``b`` added or replaced.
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


# Building blocks.


def any_case(*words: str) -> str:
    """Return a pattern that matches each of these words in any case.

    JSON Schema has no flag that ignores case, so each letter is spelt out, as in ``[aA][lL][lL]``.
    A separator inside a word matches any of the usual separators.
    """
    alternatives = []
    for word in words:
        pattern = ""
        for character in word:
            pattern += f"[{character}{character.upper()}]" if character.isalpha() else "[-_/ ]"
        alternatives.append(pattern)
    return f"^({'|'.join(alternatives)})$"


def record(properties: Schema, *required: str, never_empty: tuple[str, ...] = ()) -> Schema:
    """Return the schema of a mapping with these keys, in which an optional key may be left empty.

    An empty key, such as ``help:`` with nothing after it, counts as absent. That is not allowed for
    a flag or for a key in ``never_empty``, since its author may well have meant something by it.
    """
    relaxed = {}
    for key, schema in properties.items():
        if key in required or key in never_empty or is_flag(schema):
            relaxed[key] = schema
        else:
            relaxed[key] = or_empty(schema)
    return exact_record(relaxed, *required)


def exact_record(properties: Schema, *required: str) -> Schema:
    """Return the schema of a mapping with only these keys, whose schemas stay as given."""
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    if required:
        schema["required"] = list(required)
    return schema


def is_flag(schema: Schema) -> bool:
    """Return True for `FLAG`, and for the schemas that add other words to it."""
    return "pattern" in schema and "boolean" in schema["type"]


def list_of(item: Schema, least: int = 0) -> Schema:
    """Return the schema of a list with at least ``least`` such items."""
    schema = {"type": "array", "items": item}
    if least:
        schema["minItems"] = least
    return schema


def mapping_of(value: Schema) -> Schema:
    """Return the schema of a mapping from names of the user's choice to such values."""
    return {"type": "object", "additionalProperties": value}


def one_or_list(item: Schema, title: str, least: int = 1) -> Schema:
    """Return the schema of one such item, or a list of them. The item's ``type`` must be a list."""
    either = {"title": title, "type": [*item["type"], "array"], "items": item, "minItems": least}
    return item | either


def or_empty(schema: Schema) -> Schema:
    """Return a schema that also allows null, which is what YAML makes of a key with no value."""
    if "$ref" in schema:  # Draft 7 ignores every keyword that stands beside a reference.
        return {"if": {"type": "null"}, "else": schema}

    types = schema["type"]
    if not isinstance(types, list):
        types = [types]
    # Messages can word a single type by themselves. With null added, the schema needs a title.
    default_title = "a list" if types == ["array"] else "a mapping"
    if "null" not in types:
        types = [*types, "null"]
    return {"title": default_title} | schema | {"type": types}


def about(schema: Schema, description: str) -> Schema:
    """Return the schema with a description, which editors show as help for its key."""
    return schema | {"description": description}


# YAML reads an unquoted `4090` as a number. Our readers take the text as it was typed, so where a
# text is wanted, every scalar will do.
TEXT = {"title": "a text", "type": ["string", "number", "boolean"]}
WORD = TEXT | {"minLength": 1}
PROSE = {"title": "a text", "type": ["string"]}  # This is for sentences that a user will read.

# A flag may also be a word such as `yes`, which YAML 1.2 reads as a text.
FLAG = {"title": "true or false", "type": ["boolean", "string"], "pattern": any_case(*FLAGS)}
WHOLE_NUMBER = {"title": "a whole number", "type": "integer", "minimum": 0}
NAME = {
    "title": "a name: a letter, then letters, digits, `_` or `-`",
    "type": "string",
    # In Python, `$` also matches before a line end that ends the text. The last part forbids that.
    "pattern": "^[A-Za-z][A-Za-z0-9_-]*$(?!\\n)",
}
NAMES = one_or_list(WORD, "a name or a list of names")
VERSION = {"title": "1, the only version that this release of clpolicy reads", "enum": [1, "1"]}
SETTINGS = about({"type": "object"}, "The program's own data. `{NAME}` in build options reads it.")

# Conditions can hold other conditions, so they are defined once, in `definitions`, and referred to.
CONDITION = {"$ref": "#/definitions/condition"}


def document(title: str, properties: Schema, *required: str) -> Schema:
    """Return the schema of a whole file, which has a ``version`` beside these keys.

    A file may also have keys of its user's own that start with ``x-``, for example to hold anchors.
    """
    all_properties = {"$schema": TEXT, "version": VERSION} | properties
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "description": title,
        **record(all_properties, "version", *required),
        "patternProperties": {"^x-": {}},
    }


# Facts, and conditions on them.

OPERATOR = r"\s*(==|!=|<=|>=|<|>)\s*"
COMPARISON = OPERATOR + "[0-9.][^,]*"


def fact_test(fact: Fact) -> Schema:
    """Return the schema of what a condition may ask of this fact, such as ``">=8"`` or ``gpu``."""
    if fact.kind is Kind.FLAG:
        return FLAG

    if fact.is_ordered:
        title = 'a comparison, such as ">=8"'
        pattern = f"^{COMPARISON}(,{COMPARISON})*$"
        if fact.name == "driver_version":
            # A driver's version may be pasted whole, with its words and its commas.
            pattern = rf"^{OPERATOR}\S"
        if fact.is_version:
            return one_or_list({"title": title, "type": ["string"], "pattern": pattern}, title)
        return {"title": title, "type": "string", "pattern": pattern}

    if fact.words:
        title = f"one of {', '.join(fact.words)}"
        word = {
            "title": title,
            "type": ["string"],
            "pattern": any_case(*fact.words),
            # Editors offer these words, which they cannot get out of the pattern.
            "examples": list(fact.words),
        }
        return one_or_list(word, title)
    return one_or_list(WORD, "a text or a list of texts")


def fact_value(fact: Fact) -> Schema:
    """Return the schema of this fact's value, as a machine file or a correction states it."""
    value = TEXT | {"title": "one value"}
    if fact.is_list:
        value = one_or_list(TEXT, "a list", least=0)

    # An empty value says that the fact is unknown. Every device has a name and a type, though.
    if fact.name not in ("name", "type"):
        value = or_empty(value)
    return about(value, fact.meaning)


def definitions() -> Schema:
    """Return what `CONDITION` refers to, for each kind of file that can hold a condition."""
    keys = {name: about(fact_test(fact), fact.meaning) for name, fact in FACTS.items()}
    keys["passes"] = about(NAMES, "The device passes all of these `checks`.")
    keys["any"] = list_of(CONDITION, least=1)
    keys["all"] = list_of(CONDITION, least=1)
    keys["not"] = CONDITION
    return {"condition": exact_record(keys)}


# Policies and sites' files.

APART_FROM = about(NAMES, "Not on the hardware of these earlier roles.")

# `lease: false` is the same as `off`. `true` is refused, since it could mean `skip` or `wait`.
LEASE = FLAG | {
    "title": "`skip`, `wait` or `off`",
    "pattern": any_case("skip", "wait", "off", "no", "false"),
    "not": {"const": True},
    "description": "Reserves the device. If it is taken, `skip` tries the next and `wait` queues.",
}


def rule() -> Schema:
    """Return the schema of one item of a role's ``rules``."""
    return record(
        {
            "name": WORD,
            "description": TEXT,
            "match": CONDITION,
            "settings": SETTINGS,
            "apart_from": APART_FROM,
            "lease": LEASE,
            "warn": about(PROSE, "A warning for when the role is bound under this rule."),
        }
    )


def preference() -> Schema:
    """Return the schema of one item of a role's ``prefer``."""
    scorable_fact = {"title": "a fact that is a number, a size or a version", "enum": SCORABLE}
    weight = {
        "title": f"a number within {MOST_WEIGHT:,} of zero",
        "type": "number",
        "minimum": -MOST_WEIGHT,
        "maximum": MOST_WEIGHT,
    }
    return record(
        {"most": scorable_fact, "least": scorable_fact, "match": CONDITION, "weight": weight},
        never_empty=("most", "least", "match"),
    )


def role() -> Schema:
    """Return the schema of one of a policy's ``roles``."""
    queues = {
        "title": f"a number from 1 to {MOST_QUEUES}, or that many names with options",
        "type": ["integer", "object"],
        "minimum": 1,
        "maximum": MOST_QUEUES,
        "minProperties": 1,
        "maxProperties": MOST_QUEUES,
        "additionalProperties": or_empty(record({"profiling": FLAG, "out_of_order": FLAG})),
    }
    quirk = record({"match": CONDITION, "settings": SETTINGS, "reason": TEXT}, "match", "settings")
    fact = {
        "title": "a fact",
        "type": ["string"],
        "pattern": f"^({'|'.join(FACTS)})$",
        "examples": list(FACTS),
    }
    facts = one_or_list(fact, "a fact or a list of facts", least=0)
    count = {
        "title": "a whole number from 1 to 65,536, or `all`",
        "type": ["integer", "string"],
        "minimum": 1,
        "maximum": 65536,
        "pattern": any_case("all"),
    }
    spread = FLAG | {
        "title": "true, false or `least-used`",
        "pattern": any_case(*FLAGS, "least-used"),
    }
    rules = list_of(rule(), least=1)

    return record(
        {
            "description": TEXT,
            "require": CONDITION,
            "help": about(PROSE, "What to tell a user for whom the role has no device."),
            "rules": about(rules, "An earlier rule beats any score under a later one."),
            "prefer": about(list_of(preference()), "Scores the devices under one rule."),
            "queues": queues,
            "programs": one_or_list(WORD, "a name or a list of names", least=0),
            "settings": SETTINGS,
            "quirks": about(list_of(quirk), "Each that matches lays its settings over the rule's."),
            "same": about(facts, "All of the role's devices agree in these facts."),
            "mixed": about(FLAG, "`count: all` takes devices of any type and rule."),
            "optional": about(FLAG, "The role may be left with no device."),
            "count": count,
            "exclusive": about(FLAG, "No other role uses its hardware."),
            "spread": about(spread, "Each process of a host takes another of the best devices."),
            "lease": LEASE,
            "extend": about(FLAG, "Changes only these keys of the role that it is laid over."),
            "apart_from": APART_FROM,
            "same_device_as": about(WORD, "That earlier role's very device."),
            "context": about(WORD, "Roles with one name here share one context."),
        }
    )


def policy() -> Schema:
    """Return the schema of a policy, or of a *layer*, which is laid over a policy to change it."""
    denial = record({"match": CONDITION, "reason": TEXT}, "match")
    correctable_facts = {name: fact_value(fact) for name, fact in FACTS.items() if name != "id"}
    correction = record(
        {"match": CONDITION, "set": exact_record(correctable_facts)}, "match", "set"
    )

    # A program's variant and a check both give their OpenCL code with these keys.
    code = {
        "file": one_or_list(WORD, "a path or a list of paths"),
        "source": about(WORD, "The code itself."),
        "options": TEXT,
    }
    variant = record(code | {"match": CONDITION})
    global_size = {
        "title": f"a whole number from 1 to {MOST_CHECK_ITEMS:,}",
        "type": "integer",
        "minimum": 1,
        "maximum": MOST_CHECK_ITEMS,
    }
    c_int = {"title": "an int", "type": "integer", "minimum": -(2**31), "maximum": 2**31 - 1}
    check = record(code | {"description": TEXT, "global_size": global_size, "expect": c_int})

    properties = {
        "name": about(NAME, "Gives a library's policy environment variables of its own."),
        "description": TEXT,
        "layer": about(FLAG, "This file is only laid over another policy."),
        "deny": list_of(denial),
        "corrections": list_of(correction),
        "checks": mapping_of(check) | {"propertyNames": NAME},
        "programs": mapping_of(list_of(variant, least=1)),
        "roles": mapping_of(or_empty(role())) | {"propertyNames": NAME},
        "routes": mapping_of(NAMES),
    }
    # Of the values that `FLAG` allows, this takes `true` and the texts that mean it.
    is_true = {"not": {"const": False}, "pattern": any_case("true", "yes", "on")}
    return document("A clpolicy policy", properties) | {
        # Only a layer may do without roles.
        "if": {"required": ["layer"], "properties": {"layer": is_true}},
        "else": {"required": ["roles"], "properties": {"roles": {"type": "object"}}},
        "definitions": definitions(),
    }


def site() -> Schema:
    """Return the schema of a site's file, in which an administrator sets rules for a computer."""
    of_a_policy = policy()
    shared_keys = ("version", "layer", "deny", "corrections")
    properties = {key: of_a_policy["properties"][key] for key in shared_keys}
    properties["lease"] = about(LEASE, "The default of `clpolicy run`, on all but the CPU.")
    return {
        "$schema": of_a_policy["$schema"],
        "description": "A site's file, for clpolicy",
        **exact_record(properties, "version"),
        "definitions": definitions(),
    }


# Machine files and test files.


def machine() -> Schema:
    """Return the schema of a machine file, which describes the devices of one computer."""
    # Unknown keys are let through, so that a file which a newer release has written still loads.
    lenient = {"additionalProperties": True}

    device_keys = {name: fact_value(fact) for name, fact in FACTS.items()}
    device_keys |= {"hardware": WORD, "platform_index": WHOLE_NUMBER, "derived": list_of(TEXT)}
    device = record(device_keys, "name", "type") | lenient

    cause = {
        "title": "a cause, such as `permission`",
        "type": "string",
        "pattern": any_case(*Cause),
    }
    gpu_keys = dict.fromkeys(("pci", "vendor", "name", "evidence", "fix"), TEXT)
    gpu_keys |= {"cause": cause, "used": FLAG}
    missing_gpu = record(gpu_keys, "vendor", "name", "cause") | lenient

    properties = {
        "description": TEXT,
        "devices": list_of(device),
        "problems": about(list_of(TEXT), "Texts about drivers that failed."),
        "missing": about(list_of(missing_gpu), "The GPUs that OpenCL does not list."),
        "replay": about({"type": "object"}, "What else decided a report's choice."),
    }
    return document("A machine, for clpolicy", properties, "devices") | lenient


def test() -> Schema:
    """Return the schema of a test file, which says what a policy must choose on some machines."""
    inline = {"title": "a path, or the thing itself as a mapping", "type": ["string", "object"]}
    layers = one_or_list(inline, "a path, a policy, or a list of them")
    machines = one_or_list(inline, "a path, a folder, a wildcard, a machine, or a list of them")

    # A *selector* names devices: by a text such as `nvidia`, by a number, or by a condition.
    one_selector = {
        "title": "a selector",
        "type": ["string", "integer", "object"],
        "if": {"type": "object"},
        "then": CONDITION,
    }
    selector = one_or_list(one_selector, "a selector")

    lease = {
        "title": "`skip`, `wait` or `off`",
        "type": "string",
        "pattern": any_case("skip", "wait", "off"),
    }
    expected_of_a_role = record(
        {
            "rule": WORD,
            "device": selector,
            "count": WHOLE_NUMBER,
            "settings": SETTINGS,
            "lease": lease,
        },
        never_empty=("rule", "device", "count", "lease"),
    )
    expect = mapping_of(or_empty(expected_of_a_role)) | {
        "title": "`no_device`, or a mapping of roles",
        "type": ["object", "string"],
        "pattern": "^no_device$",
        "minProperties": 1,
    }

    case_keys = {
        "name": WORD,
        "description": TEXT,
        "policy": layers,
        "machine": machines,
        "environ": mapping_of(TEXT),
        "expect": expect,
        "devices": selector,
        "pins": mapping_of(selector),
        "prefer": mapping_of(selector),
    }
    case = record(case_keys, "name", "machine", "expect")
    properties = {"description": TEXT, "policy": layers, "tests": list_of(case, least=1)}
    schema = document("Tests of a clpolicy policy", properties, "tests")
    return schema | {"definitions": definitions()}


# Writing the files.


def texts() -> dict[str, str]:
    """Return the content of each file that belongs beside this one, by its name."""
    schemas = {"policy": policy(), "machine": machine(), "test": test(), "site": site()}
    files = {}
    for name, schema in schemas.items():
        files[f"{name}.json"] = json.dumps(schema, indent=1) + "\n"
    for shell in ("bash", "zsh"):
        files[f"completion.{shell}"] = shtab.complete(parser(), shell)
    return files


def with_table_of_facts(page: str) -> str:
    """Return a page of the manual with its table of facts written anew."""
    table = "| Fact | Kind | Meaning |\n|---|---|---|\n"
    for fact in FACTS.values():
        meaning = fact.meaning
        if fact.words:
            meaning += f": {', '.join(fact.words)}"
        table += f"| `{fact.name}` | {fact.kind.value} | {meaning} |\n"

    # The replacement is a function, so that no backslash in the table is read as an escape.
    return re.sub(r"\| Fact \| Kind .*\n(\|.*\n)*", lambda _: table, page)


if __name__ == "__main__":
    page = Path(__file__).parents[1] / "docs/facts.md"
    page.write_text(with_table_of_facts(page.read_text("utf-8")), encoding="utf-8")
    for name, text in texts().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
