"""Settle what each device name in a policy means on one machine.

A test of ``name`` or ``board`` looks for a substring, so ``NVIDIA A10`` is also found in ``NVIDIA
A100``. But someone who has both cards means only the first. So if a name matches some device as
whole words, it does not name the other devices of that type that it matches only in part.

That depends on the machine. *Resolving* a name looks at the machine's devices, and writes the
outcome into the name's test:

    >>> from clpolicy.facts.table import Facts
    >>> a10, a100 = Facts(name="A10", type=("gpu",)), Facts(name="A100", type=("gpu",))
    >>> test = NameTest("name", ("*a10*",), "A10")
    >>> resolve_names(test, [a100]).holds(a100)
    True
    >>> resolve_names(test, [a10, a100]).holds(a100)
    False

The evaluator resolves all names before it ranks, so that a name has the same meaning in a rule, a
``deny``, a quirk, a correction and a selector. Callers pass every device of the machine, also the
devices that ``clpolicy run`` has hidden.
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
    """Return the condition with its names resolved on ``devices``, whatever they meant before."""
    return with_tests_changed(condition, partial(_resolved, devices=devices))


def with_names_resolved(policy: Policy, devices: Sequence[Facts]) -> Policy:
    """Return the policy with the names in all of its conditions resolved on ``devices``."""
    if not any(isinstance(test, NameTest) for test in policy_tests(policy)):
        return policy
    return with_conditions_changed(policy, partial(resolve_names, devices=devices))


def _resolved(test: FactTest, devices: Sequence[Facts]) -> FactTest:
    """Record in a test of a name for which types of device each pattern must match whole words."""
    if not isinstance(test, NameTest):
        return test

    whole_words = set()
    for device in devices:
        texts = test.texts_of(device)
        for pattern in test.terms:
            if any(matches_whole_words(pattern, text) for text in texts):
                for device_type in device.type:
                    whole_words.add((pattern, device_type))
    return replace(test, whole_words=frozenset(whole_words))
