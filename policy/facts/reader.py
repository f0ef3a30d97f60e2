"""Facts as a file gives them: a machine's device, or what a correction sets."""

from __future__ import annotations

import re
from typing import Any

from ..documents.findings import Finding
from ..documents.nodes import Node
from .table import FACTS, Fact
from .values import BadValueError, read_value
from .vendors import vendor_in


def read_facts(mapping: Node, findings: list[Finding]) -> dict[str, Any]:
    """The values of the keys that are facts. Null stands for unknown."""
    values = {}
    for name, node in mapping.items():
        if name in FACTS:
            try:
                values[name] = None if node.value is None else _read(FACTS[name], node)
            except BadValueError as error:
                findings.append(node.at.error(error.code, error.message, error.help))
    return values


def _read(fact: Fact, node: Node) -> Any:
    texts = [item.text for item in node.each() if item.text is not None]
    if len(texts) < len(node.each()) or (node.is_list and not fact.is_list):
        expected = "a value or a list of values" if fact.is_list else "one value"
        raise BadValueError(f"`{fact.name}` takes {expected}")
    # People copy these from clinfo as they stand there.
    if fact.name in ("opencl_version", "platform_version", "opencl_c_version"):
        texts = [re.sub(r"(?i)^OpenCL (C )?", "", text) for text in texts]
    elif fact.name == "spirv_version":
        texts = [re.sub(r"(?i)SPIR-V[_ ]", "", text) for text in texts]
    elif fact.name == "vendor":
        texts = [vendor_in(text) or text for text in texts]
    value = read_value(fact, texts)
    if fact.name in ("name", "type") and not value:
        raise BadValueError(f"`{fact.name}` must not be empty")
    return value
