"""Facts' values, from text and to text."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ..documents.findings import Code
from ..text import quote, series, to_json
from ..typos import did_you_mean
from .table import DEVICE_TYPES, Fact, Kind
from .vendors import vendor_in

Version = tuple[int, ...]

FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_UNITS = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}
# Windows, macOS and Debian have names of their own for them.
_ARCHITECTURES = {"amd64": "x86_64", "x64": "x86_64", "x86-64": "x86_64", "arm64": "aarch64"}
_TYPES_AS_PEOPLE_SAY = {
    **dict.fromkeys(("igpu", "integrated", "apu"), "write type: gpu, integrated: true"),
    **dict.fromkeys(("dgpu", "discrete", "dedicated"), "write type: gpu, integrated: false"),
    **dict.fromkeys(("all", "any", "default"), "for any type, leave the test out"),
    **{word: f"write type: {word}" for word in DEVICE_TYPES},
    **dict.fromkeys(("fpga", "npu", "tpu", "dsp"), "write type: accelerator"),
}
# The ways in which people write "all but" inside a value, where a test has `not:` for that.
NEGATION = (
    r"(?i)!=?|<>|\u2260|^[-~]|\b(?:any\w* |all )?(?:not?|non|except|excluding|but|without)\b-?"
    r"|\bother than\b"
)
_NEEDS_NO_QUOTES = r"\w[\w .()/+-]*"
_VERSIONS_AFTER_WORDS = (
    r"\bCompiler [A-Z]+\.?0*([0-9]+(?:\.[0-9]+)+)",  # OpenCL 3.0 QUALCOMM ... Compiler E031.41.03
    r"^OpenCL [0-9.]+ [Vv]([0-9]+\.[0-9]\S*)",  # Vivante: OpenCL 1.2 V6.2.4.p1.150331
    r"^(?!OpenCL\b)[A-Za-z]+ ?([0-9]+\.[0-9]\S*)",  # Oclgrind 21.10; r5.0.63503
    r"^[RrVv]([0-9]+)$",  # R535, as NVIDIA names a branch
)
_AMOUNT = r"([0-9]{1,24}(?:\.[0-9]{0,24})?|\.[0-9]{1,24})(e[-+]?[0-9]{1,2})?"


class BadValueError(ValueError):
    def __init__(self, message: str, help: str | None = None, code: Code = "invalid-value") -> None:
        super().__init__(message)
        self.message, self.help, self.code = message, help, code


def read_flag(text: str) -> bool:
    if text.lower() not in FLAGS:
        raise BadValueError(f"{quote(text)} is neither true nor false")
    return FLAGS[text.lower()]


def read_number(text: str) -> float:
    if not re.fullmatch(_AMOUNT, text.lower()):
        raise BadValueError(f"{quote(text)} is not a number", "write it like 8 or 1.5, no unit")
    return int(text) if text.isdigit() else float(text)


def read_size(text: str) -> int:
    match = re.fullmatch(rf"(?P<amount>{_AMOUNT})\s*(?P<unit>[a-z]*)", text.lower())
    if not match:
        raise BadValueError(f"{quote(text)} is not a size", "write it like 512 MiB or 3.5 GB")
    amount, unit = match["amount"], match["unit"]
    if unit not in _UNITS:
        prefix = unit[0].upper() if unit[0] in "kmgt" else "G"
        help = f"write {amount} {prefix}iB (1024-based) or {amount} {prefix}B (1000-based)"
        raise BadValueError(f"{quote(text)} has no known unit", help)
    return round(read_number(amount) * _UNITS[unit])


@lru_cache(maxsize=4096)
def leading_version(text: str) -> Version:
    """The dotted integers that a text starts with: (535, 104, 5) for `535.104.05-beta`."""
    match = re.match(r"[0-9]{1,18}(?:\.[0-9]{1,18}){0,7}", text)
    return tuple(map(int, match[0].split("."))) if match else ()


def version_after_words(text: str) -> str | None:
    """Return the version in a driver's text that does not start with one."""
    for pattern in _VERSIONS_AFTER_WORDS:
        if found := re.search(pattern, text):
            return found[1]
    return None


def to_depth(version: Version, depth: int) -> Version:
    return (*version, *[0] * depth)[:depth]


def read_word(fact: Fact, text: str) -> str:
    """Return the one spelling of a word, whether it comes from a test or from a machine."""
    word = text.lower()
    if fact.name == "vendor":
        return vendor_in(text) or word
    if fact.name == "host_arch":
        return _ARCHITECTURES.get(word, word)
    word = re.sub(r"[-/ ]", "_", word)
    if word not in fact.words:
        raise BadValueError(f"{quote(text)} is not a known `{fact.name}`", _word_help(fact, word))
    return word


def _word_help(fact: Fact, word: str) -> str:
    if fact.name == "type":
        meaning = _TYPES_AS_PEOPLE_SAY.get(word.removeprefix("cl_device_type_"))
        if meaning:
            return meaning
    parts = re.findall("[a-z]+", word)
    named = [part for part in parts if part in fact.words]
    if named and re.search(NEGATION, word.replace("_", " ")):
        return f"write not: {{{fact.name}: {list_or_one(named)}}}"
    if len(named) > 1:
        return f"write {fact.name}: {list_or_one(named)}"
    return did_you_mean(word, fact.words) or f"use {series(fact.words, 'or')}"


def list_or_one(texts: Sequence[str]) -> str:
    """Return YAML for one text or a list of several, as a help shows it."""
    scalars = [text if re.fullmatch(_NEEDS_NO_QUOTES, text) else to_json(text) for text in texts]
    return scalars[0] if len(scalars) == 1 else f"[{', '.join(scalars)}]"


def read_identity(name: str, text: str) -> str:
    if name == "pci":
        hexes = r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([0-9a-f]{1,2})\.([0-7])"
        if not (match := re.fullmatch(hexes, text.lower())):
            raise BadValueError(f"{quote(text)} is not a PCI address", "write it like 0000:65:00.0")
        return format_pci(*(int(part or "0", 16) for part in match.groups()))
    if name == "pci_id":
        if not (digits4 := re.fullmatch(r"(?:0x)?([0-9a-f]{4})", text.lower())):
            raise BadValueError(f"{quote(text)} is not a PCI device id", 'write it like "0x56a0"')
        return f"0x{digits4[1]}"
    if name == "uuid":
        from uuid import UUID  # start-up time counts, and few devices have one

        try:
            return str(UUID(re.sub("^(gpu|mig)", "", text.lower())))  # as nvidia-smi writes it
        except ValueError:
            help = "a UUID has 32 hexadecimal digits"
            raise BadValueError(f"{quote(text)} is not a UUID", help) from None
    return text.lower()


def format_pci(domain: int, bus: int, device: int, function: int) -> str:
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function:x}"


def split_tokens(texts: Sequence[str]) -> list[str]:
    return " ".join(texts).replace(",", " ").split()


def read_value(fact: Fact, texts: Sequence[str]) -> Any:
    """A fact's value from its text, or from several for a list. None stands for unknown."""
    if fact.kind is Kind.TOKENS:
        return tuple(sorted(set(split_tokens(texts))))
    if fact.kind is Kind.VERSIONS:
        return tuple(sorted(set(split_tokens(texts)), key=leading_version))
    if fact.is_list:
        words = {read_word(fact, text) for text in split_tokens(texts)}
        return tuple(word for word in fact.words if word in words)

    text = texts[0].strip()
    match fact.kind:
        case Kind.FLAG:
            return read_flag(text)
        case Kind.SIZE:
            return read_size(text)
        case Kind.NUMBER:
            number = read_number(text)
            if fact.whole and number != int(number):
                raise BadValueError(f"`{fact.name}` is a whole number, not {quote(text)}")
            if fact.name == "clock_mhz" and number <= 1:
                return None
            return int(number) if number == int(number) else number
        case Kind.VERSION:
            return text or None
        case Kind.WORD:
            return read_word(fact, text) or None
        case Kind.IDENTITY:
            return read_identity(fact.name, text) or None
    return text or None


def format_size(size: float) -> str:
    """Rounded down, so that a size just under a threshold never looks equal to it."""
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >= 2**power:
            return f"{math.floor(size / 2**power * 100) / 100:g} {unit}"
    return f"{size:g} B"


def format_value(fact: Fact, value: Any) -> str:
    if value is None:
        return "unknown"
    if fact.is_list:
        return ", ".join(value) or "none"
    if fact.kind is Kind.SIZE:
        return format_size(value)
    if fact.kind is Kind.NUMBER:
        return f"{value:.10g}"
    return str(value).lower() if fact.kind is Kind.FLAG else str(value)
