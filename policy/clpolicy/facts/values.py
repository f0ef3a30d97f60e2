"""Read the values of facts from text, and format them for display.

A *fact* is one property of a device, and its *kind* says what its value looks like: a flag, a
number, a size, a version and so on. The same functions read a driver's answer, a machine file and
the bound in a policy's test. So a value has one spelling wherever it comes from, and values can be
compared directly:

    >>> from clpolicy.facts.table import FACTS
    >>> read_value(FACTS["global_memory"], ["1.5 KiB"])
    1536
    >>> format_value(FACTS["global_memory"], 1536)
    '1.5 KiB'

Each ``read_`` function raises `BadValueError` for a text that it cannot read. The error does not
know where the text stands. The caller adds the position, and so makes a *finding*, which is a
mistake at a place in a file. A finding's *help* tells the user what to write instead.
"""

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

# The words that may be written for a flag, in lower case.
FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

# The ways in which people write "all but" inside a value. A condition has `not:` for that purpose,
# so this pattern is used only to recognise the mistake.
NEGATION = (
    r"(?i)!=?|<>|\u2260|^[-~]|\b(?:any\w* |all )?(?:not?|non|except|excluding|but|without)\b-?"
    r"|\bother than\b"
)

_BYTES_IN_UNIT = {
    "": 1,
    "b": 1,
    "byte": 1,
    "bytes": 1,
    "kb": 1000,
    "kib": 1024,
    "mb": 1000**2,
    "mib": 1024**2,
    "gb": 1000**3,
    "gib": 1024**3,
    "tb": 1000**4,
    "tib": 1024**4,
}

# Windows, macOS and Debian have names of their own for these architectures.
_ARCHITECTURES = {"amd64": "x86_64", "x64": "x86_64", "x86-64": "x86_64", "arm64": "aarch64"}

# The help for each word that people try as a `type`. The real types are listed for those who write
# OpenCL's constant, such as `CL_DEVICE_TYPE_GPU`.
_HELP_FOR_TYPE = {
    **dict.fromkeys(("igpu", "integrated", "apu"), "write type: gpu, integrated: true"),
    **dict.fromkeys(("dgpu", "discrete", "dedicated"), "write type: gpu, integrated: false"),
    **dict.fromkeys(("all", "any", "default"), "for any type, leave the test out"),
    **{word: f"write type: {word}" for word in DEVICE_TYPES},
    **dict.fromkeys(("fpga", "npu", "tpu", "dsp"), "write type: accelerator"),
}

# Some drivers put words before their version. The first group of each pattern is the version.
_VERSIONS_AFTER_WORDS = (
    r"\bCompiler [A-Z]+\.?0*([0-9]+(?:\.[0-9]+)+)",  # OpenCL 3.0 QUALCOMM ... Compiler E031.41.03
    r"^OpenCL [0-9.]+ [Vv]([0-9]+\.[0-9]\S*)",  # Vivante: OpenCL 1.2 V6.2.4.p1.150331
    r"^(?!OpenCL\b)[A-Za-z]+ ?([0-9]+\.[0-9]\S*)",  # Oclgrind 21.10; r5.0.63503
    r"^[RrVv]([0-9]+)$",  # R535, as NVIDIA names a branch
)

# A number with no sign, such as `8`, `1.5`, `.5` or `1e9`. Its length is limited, so that it always
# fits into a float.
_AMOUNT = r"([0-9]{1,24}(?:\.[0-9]{0,24})?|\.[0-9]{1,24})(e[-+]?[0-9]{1,2})?"
# The groups are the domain, which may be left out, the bus, the device and the function.
_PCI_ADDRESS = r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([0-9a-f]{1,2})\.([0-7])"
_NEEDS_NO_QUOTES = r"\w[\w .()/+-]*"


class BadValueError(ValueError):
    """A text is not a valid value. The attributes are those of the finding that will report it.

    ``message`` says what is wrong, ``help`` says what to write, and ``code`` is the finding's code.
    """

    def __init__(self, message: str, help: str | None = None, code: Code = "invalid-value") -> None:
        super().__init__(message)
        self.message = message
        self.help = help
        self.code = code


def read_value(fact: Fact, texts: Sequence[str]) -> Any:
    """Return the value that ``texts`` give a fact, or None if they leave the fact unknown.

    A fact that is a list is read from all of the texts, and becomes a tuple in a fixed order with
    no repeats. Any other fact is read from the first text.

    >>> from clpolicy.facts.table import FACTS
    >>> read_value(FACTS["opencl_c_version"], ["3.0-c 3.0-b 1.2 3.0-a 3.0 1.2"])
    ('1.2', '3.0', '3.0-a', '3.0-b', '3.0-c')
    """
    if fact.kind is Kind.TOKENS:
        return tuple(sorted(set(split_tokens(texts))))
    if fact.kind is Kind.VERSIONS:
        # `3.0` and `3.0-beta` have the same version. Their text keeps them in a fixed order.
        versions = set(split_tokens(texts))
        return tuple(sorted(versions, key=lambda text: (leading_version(text), text)))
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
            return _read_number_of(fact, text)
        case Kind.WORD:
            return read_word(fact, text) or None
        case Kind.IDENTITY:
            return read_identity(fact.name, text) or None
    return text or None  # A text and a version are kept as they are written.


def read_flag(text: str) -> bool:
    """Return the truth value of a word such as ``true`` or ``off``, in any case."""
    if text.lower() not in FLAGS:
        raise BadValueError(f"{quote(text)} is neither true nor false")
    return FLAGS[text.lower()]


def read_number(text: str) -> float:
    """Return the number in a text that has no sign and no unit. Digits alone give an int."""
    if not re.fullmatch(_AMOUNT, text.lower()):
        raise BadValueError(f"{quote(text)} is not a number", "write it like 8 or 1.5, no unit")
    return int(text) if text.isdigit() else float(text)


def _read_number_of(fact: Fact, text: str) -> float | None:
    """Return the value of a fact that is a number, or None if the number stands for unknown."""
    number = read_number(text)
    is_whole = number == int(number)
    if fact.whole and not is_whole:
        raise BadValueError(f"`{fact.name}` is a whole number, not {quote(text)}")

    # Some drivers report a clock rate of 0 or 1 MHz, which no real device has.
    if fact.name == "clock_mhz" and number <= 1:
        return None
    return int(number) if is_whole else number


def read_size(text: str) -> int:
    """Return the number of bytes in a size. A number with no unit counts bytes.

    >>> read_size("2 KiB"), read_size("2kb"), read_size("2")
    (2048, 2000, 2)
    """
    match = re.fullmatch(rf"(?P<amount>{_AMOUNT})\s*(?P<unit>[a-z]*)", text.lower())
    if not match:
        raise BadValueError(f"{quote(text)} is not a size", "write it like 512 MiB or 3.5 GB")

    amount = match["amount"]
    unit = match["unit"]
    if unit not in _BYTES_IN_UNIT:
        # A unit such as `G` or `gigs` could have either base, so the help offers both.
        prefix = unit[0].upper() if unit[0] in "kmgt" else "G"
        help = f"write {amount} {prefix}iB (1024-based) or {amount} {prefix}B (1000-based)"
        raise BadValueError(f"{quote(text)} has no known unit", help)
    return round(read_number(amount) * _BYTES_IN_UNIT[unit])


@lru_cache(maxsize=4096)
def leading_version(text: str) -> Version:
    """Return the dotted integers that a text starts with, or an empty tuple if there are none.

    >>> leading_version("535.104.05-beta")
    (535, 104, 5)
    """
    match = re.match(r"[0-9]{1,18}(?:\.[0-9]{1,18}){0,7}", text)
    if not match:
        return ()
    return tuple(map(int, match[0].split(".")))


def version_after_words(text: str) -> str | None:
    """Return the version in a driver's text that starts with words, or None if none is found.

    >>> version_after_words("Oclgrind 21.10")
    '21.10'
    """
    for pattern in _VERSIONS_AFTER_WORDS:
        found = re.search(pattern, text)
        if found:
            return found[1]
    return None


def to_depth(version: Version, depth: int) -> Version:
    """Return the version with exactly ``depth`` numbers, by cutting it short or adding zeros.

    >>> to_depth((535, 104, 5), 1), to_depth((3,), 2)
    ((535,), (3, 0))
    """
    padded = version + (0,) * depth
    return padded[:depth]


def read_word(fact: Fact, text: str) -> str:
    """Return the one spelling of a word, whether it comes from a test or from a machine.

    Any word is accepted for ``vendor`` and ``host_arch``, because no list of those is complete.
    For the other facts, the word must be one of the fact's ``words``.
    """
    word = text.lower()
    if fact.name == "vendor":
        return vendor_in(text) or word
    if fact.name == "host_arch":
        return _ARCHITECTURES.get(word, word)

    word = re.sub(r"[-/ ]", "_", word)  # as in `Read/Write`
    if word not in fact.words:
        raise BadValueError(f"{quote(text)} is not a known `{fact.name}`", _word_help(fact, word))
    return word


def _word_help(fact: Fact, word: str) -> str:
    """Return what to write in place of a word that the fact does not have."""
    if fact.name == "type":
        help = _HELP_FOR_TYPE.get(word.removeprefix("cl_device_type_"))
        if help:
            return help

    # The word may be a phrase made of valid words, such as `not_cpu` or `gpu_or_cpu`.
    valid_words = [part for part in re.findall("[a-z]+", word) if part in fact.words]
    if valid_words and re.search(NEGATION, word.replace("_", " ")):
        return f"write not: {{{fact.name}: {list_or_one(valid_words)}}}"
    if len(valid_words) > 1:
        return f"write {fact.name}: {list_or_one(valid_words)}"

    return did_you_mean(word, fact.words) or f"use {series(fact.words, 'or')}"


def read_identity(name: str, text: str) -> str:
    """Return the standard spelling of an identity, which is a value that names a device or a chip.

    ``name`` is the fact: ``pci``, ``pci_id``, ``uuid`` or ``id``.

    >>> read_identity("pci", "65:00.0"), read_identity("pci_id", "56A0")
    ('0000:65:00.0', '0x56a0')
    """
    if name == "pci":
        return _read_pci_address(text)
    if name == "pci_id":
        return _read_pci_id(text)
    if name == "uuid":
        return _read_uuid(text)
    return text.lower()


def _read_pci_address(text: str) -> str:
    match = re.fullmatch(_PCI_ADDRESS, text.lower())
    if not match:
        raise BadValueError(f"{quote(text)} is not a PCI address", "write it like 0000:65:00.0")
    domain, bus, device, function = match.groups(default="0")
    return format_pci(int(domain, 16), int(bus, 16), int(device, 16), int(function, 16))


def _read_pci_id(text: str) -> str:
    match = re.fullmatch(r"(?:0x)?([0-9a-f]{4})", text.lower())
    if not match:
        raise BadValueError(f"{quote(text)} is not a PCI device id", 'write it like "0x56a0"')
    return f"0x{match[1]}"


def _read_uuid(text: str) -> str:
    from uuid import UUID  # Start-up time counts, and few devices have a UUID.

    # nvidia-smi writes `GPU-` or `MIG-` before a UUID. The class `UUID` ignores the hyphen.
    digits = re.sub("^(gpu|mig)", "", text.lower())
    try:
        return str(UUID(digits))
    except ValueError:
        help = "a UUID has 32 hexadecimal digits"
        raise BadValueError(f"{quote(text)} is not a UUID", help) from None


def split_tokens(texts: Sequence[str]) -> list[str]:
    """Return the words in all of ``texts``. Both spaces and commas separate words."""
    return " ".join(texts).replace(",", " ").split()


def list_or_one(texts: Sequence[str]) -> str:
    """Return the YAML for one text or for a list of several, to be shown in a help.

    >>> print(list_or_one(["amd"]), list_or_one(["RTX *", "Iris"]))
    amd ["RTX *", Iris]
    """
    scalars = []
    for text in texts:
        if re.fullmatch(_NEEDS_NO_QUOTES, text):
            scalars.append(text)
        else:
            scalars.append(to_json(text))  # A string of JSON is valid in YAML too.

    if len(scalars) == 1:
        return scalars[0]
    return f"[{', '.join(scalars)}]"


def format_pci(domain: int, bus: int, device: int, function: int) -> str:
    """Return a PCI address in its standard spelling, such as ``0000:65:00.0``."""
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function:x}"


def format_size(size: float) -> str:
    """Return a number of bytes in the largest unit that fits, with up to two decimals.

    The size is rounded down, so that a size just under a policy's threshold never looks equal to
    that threshold.

    >>> format_size(4 * 2**30 - 1)
    '3.99 GiB'
    """
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >= 2**power:
            hundredths = math.floor(size / 2**power * 100)
            return f"{hundredths / 100:g} {unit}"
    return f"{size:g} B"


def format_value(fact: Fact, value: Any) -> str:
    """Return a fact's value as explanations and listings show it. None is shown as unknown."""
    if value is None:
        return "unknown"
    if fact.is_list:
        return ", ".join(value) or "none"
    if fact.kind is Kind.SIZE:
        return format_size(value)
    if fact.kind is Kind.NUMBER:
        return f"{value:.10g}"
    if fact.kind is Kind.FLAG:
        return str(value).lower()
    return str(value)
