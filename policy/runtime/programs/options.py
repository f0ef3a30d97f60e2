"""Settings and defines on their way to a compiler. A value never becomes an option of its own."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...errors import BuildError
from ...language.model import SETTING_IN_OPTIONS
from ...text import quote

# Drivers split their options at spaces, and each has its own idea of quoting.
_UNSAFE = re.compile(r"""[\s"'\\\x00]""")


_NOT_IN_C = (
    *(type(None), list, tuple, set, Mapping, bytes, complex),
    *(np.ndarray, np.void, np.complexfloating, np.datetime64, np.timedelta64),
)


class Options(NamedTuple):
    """What a compiler is given beside the code."""

    words: tuple[str, ...]
    preamble: str  # `#define` lines, for the values that a command line cannot carry


def build_options(
    template: Sequence[str], settings: Mapping[str, object], defines: Mapping[str, object]
) -> Options:
    def setting(match: re.Match[str]) -> str:
        if match[1] not in settings:
            raise BuildError(f"the options need the setting {quote(match[1])}, which is not set")
        return _as_c(match[1], settings[match[1]])

    words: list[str] = []
    lines = []
    for typed in template:
        word = SETTING_IN_OPTIONS.sub(setting, typed)
        previous = words[-1] if words else ""
        if word.startswith("-") and not typed.startswith("-"):
            raise BuildError(f"the setting in {quote(typed)} would be read as an option")
        if not _UNSAFE.search(word):
            words.append(word)
        elif "-D" in (previous, word[:2]):
            name, _, value = (word if words and previous == "-D" else word[2:]).partition("=")
            lines.append(_definition(name, value))
            words = words[:-1] if previous == "-D" else words
        else:
            raise BuildError(f"the option {quote(word)} holds a space, a quote or a backslash")
    lines += [_definition(name, _as_c(name, value)) for name, value in defines.items()]
    return Options(tuple(words), "".join(lines))


def include_options(folders: Iterable[Path]) -> tuple[str, ...]:
    paths = dict.fromkeys(folder.as_posix() for folder in folders)
    return tuple(word for path in paths if not _UNSAFE.search(path) for word in ("-I", path))


def included_folders(words: Sequence[str]) -> list[Path]:
    return [Path(path) for path in re.findall(r"(?:^| )-I ?(\S+)", " ".join(words))]


def _as_c(name: str, value: object) -> str:
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if isinstance(value, _NOT_IN_C):
        raise BuildError(f"{quote(name)} must be a number, a flag or a text to reach a compiler")
    if isinstance(value, int | np.integer | np.bool_):
        return str(int(value))
    if isinstance(value, float | np.floating) and not np.isfinite(value):
        return "NAN" if np.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    return str(value)


def _definition(name: str, value: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*(\([\w, .]*\))?", str(name), re.ASCII):
        raise BuildError(f"{quote(str(name))} is not the name of a macro")
    if re.search(r"[\n\r\x00]|\\\s*$|/\*", value):
        raise BuildError(f"the value of {quote(name)} must be one line, with no comment")
    return f"#undef {name.partition('(')[0]}\n#define {name} {value}\n"
