"""Fill settings and facts into a variant's build options, so that no value becomes an option.

A *variant* is one form of a policy's program. Its ``options`` are a list of *words*, which can
hold *placeholders*. ``{NAME}`` stands for one of the role's settings, and ``{facts.NAME}`` for a
fact about the device. The caller of `Binding.program` can add *defines*, which are further macros.
`sources.py` and `building.py` call `build_options` to put all of these together.

OpenCL takes the options as one string. Drivers split that at spaces, and each has its own idea of
quoting. So a word is *unsafe* if it holds a space, a quote or a backslash, and it never reaches the
driver as it is:

* An unsafe macro after ``-D`` moves to the *preamble*, which is put before the program's source.
* An unsafe folder after ``-I`` is replaced by a safe name for that folder.
* Any other unsafe word is an error.

>>> from clpolicy.facts.table import Facts
>>> settings = {"tile": 8, "type": "unsigned int"}
>>> options = build_options(["-DTILE={tile}", "-DT={type}"], Facts(name="a GPU"), settings, {})
>>> options.words
('-DTILE=8',)
>>> options.preamble.splitlines()
['#undef T', '#define T unsigned int']
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import BuildError
from ...facts.table import Facts
from ...language.includes import included_folders, option_words
from ...language.model import FACT_IN_OPTIONS, SETTING_IN_OPTIONS
from ...text import printable, quote
from ..system.folders import as_one_word

_UNSAFE = re.compile(r"""[\s"'\\\x00]""")

# An `-I` with its folder, which may be in quotes, and with the space before it.
_FOLDER_OPTION = re.compile(r'(?:^| )-I ?("[^"]*"|\S+)')

# The first group is the name of a setting, and the second is the name of a fact.
_PLACEHOLDER = re.compile(f"{SETTING_IN_OPTIONS.pattern}|{FACT_IN_OPTIONS.pattern}")

# These types have no form as a macro's value.
_TYPES_NOT_IN_C = (type(None), list, tuple, set, Mapping, bytes, complex)

# NumPy's letters for the kinds of scalar. Flags count among the integers.
_NUMPY_INTEGER_KINDS = "biu"
_NUMPY_FLOAT_KIND = "f"
_NUMPY_TEXT_KIND = "U"
_NUMPY_KINDS_IN_C = _NUMPY_INTEGER_KINDS + _NUMPY_FLOAT_KIND + _NUMPY_TEXT_KIND

# The patterns below are left to `re` to compile on first use, since most builds need none of them.

# What must be escaped in a C string: a quote or a backslash, the second character of `//` or `/*`,
# which start comments, and the second character of `??`, which starts a trigraph.
_TO_ESCAPE_IN_C = r"""["'\\]|(?<=/)[/*]|(?<=\?)\?"""

# A macro's name, perhaps with parameters, as in `MAX(a, b)`.
_MACRO_NAME = r"[A-Za-z_]\w*(\([\w, .]*\))?"

# What would let a value reach beyond its own `#define` line: a line break or a NUL, a backslash at
# its end, or the start of a block comment.
_LEAVES_ITS_LINE = r"[\n\r\x00]|\\\s*$|/\*"


class Options(NamedTuple):
    """What a compiler is given beside the code."""

    # The options, with their placeholders filled. Each is safe to join to the others with spaces.
    words: tuple[str, ...]
    # `#define` lines for the defines, and for the values that the options cannot carry.
    preamble: str
    # The folders after `-I`, by their real names. In `words`, a folder may have a safe name.
    folders: Sequence[Path]


def build_options(
    template: Sequence[str],
    device: Facts,
    settings: Mapping[str, object],
    defines: Mapping[str, object],
) -> Options:
    """Fill the placeholders in the words of ``template``, and add ``defines`` to the preamble.

    Raises `BuildError` if a setting is not set or a fact is unknown, or if a value cannot reach the
    compiler safely.
    """

    def value_for(placeholder: re.Match[str]) -> str:
        setting = placeholder[1]
        if setting is None:
            return _fact_as_c(placeholder[2], device)
        if setting not in settings:
            raise BuildError(f"the options need the setting {quote(setting)}, which is not set")
        return _as_c(setting, settings[setting])

    words: list[str] = []
    definitions = []
    # For a word that names a folder, `flag` is the `-I` that is joined to it, or else is empty.
    for typed, (flag, folder) in zip(template, option_words(template), strict=True):
        word = _PLACEHOLDER.sub(value_for, typed)
        if word.startswith("-") and not typed.startswith("-"):
            raise BuildError(f"the value in {quote(typed)} would be read as an option")

        if not _UNSAFE.search(word):
            words.append(word)
        elif folder is not None:
            # The folder gets a word of its own, which `_safe_word` replaces below.
            if flag:
                words.append(flag)
            words.append(word.removeprefix(flag))
        elif words and words[-1] == "-D":
            words.pop()
            name, _, value = word.partition("=")
            definitions.append(_definition(name, value))
        elif word.startswith("-D"):
            name, _, value = word.removeprefix("-D").partition("=")
            definitions.append(_definition(name, value))
        else:
            raise BuildError(f"the option {quote(word)} holds a space, a quote or a backslash")

    for name, defined in defines.items():
        definitions.append(_definition(name, _as_c(name, defined)))

    safe_words = tuple(map(_safe_word, words))
    return Options(safe_words, "".join(definitions), included_folders(words))


def _safe_word(word: str) -> str:
    """Return ``word`` if it is safe. Otherwise it must be a folder, and gets a safe name.

    That name is a link in the temporary folder, or the path in quotes where drivers read those.
    Raises `BuildError` if no link can be made.
    """
    if not _UNSAFE.search(word):
        return word

    try:
        return as_one_word(Path(word).absolute())
    except (OSError, ValueError) as error:
        message = f"the folder {quote(word)} holds a space, a quote or a backslash, and {error}"
        raise BuildError(message) from None


def include_options(folders: Iterable[Path]) -> tuple[str, ...]:
    """Return an ``-I`` option for each of ``folders``, but for any that can get no safe name.

    >>> include_options([Path("kernels"), Path("common"), Path("kernels")])
    ('-I', 'kernels', '-I', 'common')
    """
    words: list[str] = []
    for folder in dict.fromkeys(folders):
        # The build can do without the option, because `sources.py` also names the headers beside a
        # file by their whole paths.
        with suppress(BuildError):
            words.extend(["-I", _safe_word(folder.as_posix())])
    return tuple(words)


def without_folders(words: Sequence[str]) -> str:
    """Return a text that stands for the options, wherever their folders lie.

    Stored tunings are found by this very text, so it must stay as it is, odd spaces included.

    >>> without_folders(["-I", "/opt/kernels", "-DTILE=8"])
    ' -DTILE=8'
    """
    return _FOLDER_OPTION.sub("", " ".join(words))


def _fact_as_c(name: str, device: Facts) -> str:
    """Return a fact about the device as C. Raises `BuildError` if the fact is unknown.

    A text comes from the driver, and can hold anything. It is escaped so that it stays one value,
    also between the quotes of a C string. A list becomes its items, with spaces between them.
    """
    value = getattr(device, name)
    if value is None:
        raise BuildError(f"the options need the fact {quote(name)}, which is unknown here")

    if isinstance(value, tuple):
        value = " ".join(value)
    if isinstance(value, str):
        return re.sub(_TO_ESCAPE_IN_C, _octal_escape, printable(value))
    return _as_c(name, value)


def _octal_escape(character: re.Match[str]) -> str:
    return f"\\{ord(character[0]):03o}"


def _as_c(name: str, value: Any) -> str:
    """Return a number, a flag or a text as C. Raises `BuildError`, with ``name``, for other values.

    >>> [_as_c("X", value) for value in (True, 2.5, float("-inf"), "uint")]
    ['1', '2.5', '-INFINITY', 'uint']
    """
    # NumPy's values are known by their attributes, because NumPy is slow to import. A value that is
    # not NumPy's has no kind, and passes as a text does.
    dtype = getattr(value, "dtype", None)
    kind = getattr(dtype, "kind", _NUMPY_TEXT_KIND)
    is_array = isinstance(getattr(value, "size", None), int) and bool(getattr(value, "ndim", 0))
    if isinstance(value, _TYPES_NOT_IN_C) or is_array or kind not in _NUMPY_KINDS_IN_C:
        raise BuildError(f"{quote(name)} must be a number, a flag or a text to reach a compiler")

    if isinstance(value, int) or kind in _NUMPY_INTEGER_KINDS:
        return str(int(value))

    is_float = isinstance(value, float) or kind == _NUMPY_FLOAT_KIND
    if not is_float or math.isfinite(value):
        return str(value)
    if math.isnan(value):
        return "NAN"
    return "INFINITY" if value > 0 else "-INFINITY"


def _definition(name: str, value: str) -> str:
    """Return the preamble's lines that define a macro, in place of any earlier definition.

    Raises `BuildError` if the name is not that of a macro, or if the value is not one line.
    """
    if not re.fullmatch(_MACRO_NAME, str(name), re.ASCII):
        raise BuildError(f"{quote(str(name))} is not the name of a macro")
    if re.search(_LEAVES_ITS_LINE, value):
        raise BuildError(f"the value of {quote(name)} must be one line, with no comment")

    name_without_parameters = name.partition("(")[0]
    return f"#undef {name_without_parameters}\n#define {name} {value}\n"
