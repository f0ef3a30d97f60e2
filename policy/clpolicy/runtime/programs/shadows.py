"""Keeping files in the current folder from being built in place of a policy's headers.

Compilers look for a header in the current folder before the folders after `-I`, and no option of
OpenCL turns that off. Changing the folder for the build would disturb the program's other threads.

A header's name is *shadowed* if it leads to another file from the current folder than from the
policy's folders. Only one place comes before the current folder: for `#include "NAME"`, the folder
of the file that holds the line. So where a name is shadowed, the program is built from a temporary
copy of its files, in which:

* each folder has a *signpost* of that name, which is a file that includes the right header;
* `<NAME>` is written as `"NAME.signpost"`, a second signpost that no real file can replace;
* the program's own text lies in such a folder too.

That holds however the name is spelt, even if a macro puts it together.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ...errors import BuildError
from ...facts.table import Facts
from ...language.includes import whole_path
from ...language.model import Variant
from ...text import quote
from ..store import digest, replacing
from .copies import as_it_was_read, copied_elsewhere
from .sources import ProgramSource, content_of, source_of

_Shadowed = Mapping[str, Path]
"""Each shadowed name, with the policy's header that it should lead to."""


def source_to_build(
    variant: Variant, device: Facts, settings: Mapping[str, object], defines: Mapping[str, object]
) -> ProgramSource:
    """Return what a compiler must be given to build the variant as the bind has read it.

    Raises `BuildError` if a file or a setting is missing, or if a copy cannot be written.
    """
    variant = as_it_was_read(variant)
    source = source_of(variant, device, settings, defines)
    shadowed = _shadowed_names(source)
    if not shadowed:
        return source

    try:
        copy = _copy_with_signposts(variant, source.headers, shadowed)
        copied = source_of(copy, device, settings, defines)
        text = _in_quotes(copied.text.encode(), shadowed)
        path = _folder_of_the_text(copy) / f"{digest(text)}.cl"
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(text)
    except OSError as error:
        name = quote(min(shadowed))
        message = f"the current folder has another {name}, and no copy can be built: {error}"
        raise BuildError(message) from None
    return source._replace(text=f'#include "{path.as_posix()}"\n', words=copied.words)


def _shadowed_names(source: ProgramSource) -> _Shadowed:
    """Return the names of the source's headers that lead to other files from the current folder.

    An `#include` can name a header by its path from any of the source's folders, so all are tried.
    """
    meant: dict[str, Path] = {}
    for folder in source.folders:
        for header in source.headers:
            with suppress(ValueError):  # On Windows, no name leads to another drive.
                name = Path(os.path.relpath(header, folder)).as_posix()
                meant.setdefault(name, folder / name)
    shadowed = {}
    for name, header in meant.items():
        with suppress(OSError):
            if Path(name).is_file() and not header.samefile(name):
                shadowed[name] = whole_path(header)
    return shadowed


def _copy_with_signposts(
    variant: Variant, headers: Mapping[Path, bytes], shadowed: _Shadowed
) -> Variant:
    """Return a copy of the variant in which no shadowed name is sought in the current folder."""
    files: dict[Path, bytes] = {}
    for includer in dict.fromkeys([_folder_of_the_text(variant), *(h.parent for h in headers)]):
        for name, header in shadowed.items():
            for signpost in (
                whole_path(includer / name),
                whole_path(includer / f"{name}.signpost"),
            ):
                way = Path(os.path.relpath(header, signpost.parent)).as_posix()
                files[signpost] = b'#include "%b"\n' % os.fsencode(way)
    # A real file replaces a signpost of its name, since `"NAME"` leads to it without the copy too.
    for header, content in headers.items():
        files[header] = _in_quotes(content, shadowed)
    for file in variant.files if variant.source is None else ():
        files.setdefault(file, content_of(variant, file))

    options = [os.fsdecode(_in_quotes(os.fsencode(word), shadowed)) for word in variant.options]
    return copied_elsewhere(variant._replace(options=tuple(options)), files)


def _folder_of_the_text(variant: Variant) -> Path:
    """Return a folder with no real header, since one beside the text would come before `-I`."""
    return variant.files[0].parent / ".clpolicy"


def _in_quotes(text: bytes, names: Iterable[str]) -> bytes:
    """Return the text with each `<NAME>` of these names written as `"NAME.signpost"`."""
    for name in map(os.fsencode, names):
        text = text.replace(b"<%b>" % name, b'"%b.signpost"' % name)
    return text
