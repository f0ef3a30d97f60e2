"""Settle what each name in a policy means on one machine.

A name is a substring, so `NVIDIA A10` is also found in `NVIDIA A100`. But someone who has both
cards means only the first. So where a name matches a device as whole words, it does not name the
other devices of that type that it matches only in part.

That depends on the machine, and *resolving* a name writes it into the name's test. The evaluator
resolves all names before it ranks, so a name has one meaning in a rule, a `deny`, a quirk, a
correction and a selector. Callers pass every device of the machine, with the hidden ones too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..facts.table import Facts
from .conditions import Condition, FactTest, NameTest, with_tests_changed
from .model import Policy, policy_tests, with_conditions_changed
from .patterns import matches_whole_words


def resolve_names(condition: Condition, devices: Sequence[Facts]) -> Condition:
    """Return the condition with its names resolved. An earlier resolution is forgotten."""
    return with_tests_changed(condition, partial(_resolved, devices=devices))


def with_names_resolved(policy: Policy, devices: Sequence[Facts]) -> Policy:
    """Return the policy with the names in all of its conditions resolved."""
    if not any(isinstance(test, NameTest) for test in policy_tests(policy)):
        return policy
    return with_conditions_changed(policy, partial(resolve_names, devices=devices))


def _resolved(test: FactTest, devices: Sequence[Facts]) -> FactTest:
    if not isinstance(test, NameTest):
        return test
    whole_words = set[tuple[str, str]]()
    for device in devices:
        texts = test.texts_of(device)
        for pattern in test.terms:
            if any(matches_whole_words(pattern, text) for text in texts):
                whole_words.update((pattern, type) for type in device.type)
    return replace(test, whole_words=frozenset(whole_words))
