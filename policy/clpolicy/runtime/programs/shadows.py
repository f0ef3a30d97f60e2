"""Keep files in the current folder from being built in place of a policy's headers.

`building.py` and the policy's own checks get the text for the compiler from `source_to_build`. They
pass it a *variant*, which is one form of a program, with its files and options.

Compilers look for a header in the current folder before the folders after ``-I``, and no option of
OpenCL turns that off. Changing the folder for the build would disturb the program's other threads.

A header's name is *shadowed* if it leads to another file from the current folder than from the
policy's folders. Only one place comes before the current folder: for ``#include "NAME"``, the
folder of the file that holds the line. So where a name is shadowed, the program is built from a
temporary copy of its files, in which:

* Each folder has a *signpost* of that name, which is a file that includes the right header.
* ``<NAME>`` is written as ``"NAME.signpost"``, since a name in angle brackets is not sought beside
  the file. That is a second signpost, which no real file can replace.
* The program's own text lies in such a folder too, and the compiler gets one line that includes it.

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
from .copies import as_it_was_read, mirrored
from .sources import ProgramSource, content_of, source_of

_Shadowed = Mapping[str, Path]
"""Each shadowed name, with the policy's header that it should lead to."""


def source_to_build(
    variant: Variant, device: Facts, settings: Mapping[str, object], defines: Mapping[str, object]
) -> ProgramSource:
    """Return what a compiler must be given to build a source variant as the bind has read it.

    ``device`` and ``settings`` fill the placeholders in its options, and ``defines`` are further
    macros. Raises `BuildError` if a file or a setting is missing, or if a copy cannot be written.
    """
    variant = as_it_was_read(variant)
    source = source_of(variant, device, settings, defines)
    shadowed = _shadowed_names(source)
    if not shadowed:
        return source

    try:
        copy = _copy_with_signposts(variant, source.headers, shadowed)
        source_of_copy = source_of(copy, device, settings, defines)
        text = _pointed_at_signposts(source_of_copy.text.encode(), shadowed)

        # Builds with other settings share the copy, so the file is named after its content.
        text_path = _folder_of_the_text(copy) / f"{digest(text)}.cl"
        text_path.parent.mkdir(exist_ok=True)
        with replacing(text_path) as draft:
            draft.write_bytes(text)
    except OSError as error:
        raise BuildError(
            f"the current folder has another {quote(min(shadowed))}, which the compiler would take "
            "for the policy's header, and no copy can be built in a temporary folder: "
            f"{error.strerror or error}; start the program in another folder"
        ) from None

    return source._replace(text=f'#include "{text_path.as_posix()}"\n', words=source_of_copy.words)


def _shadowed_names(source: ProgramSource) -> _Shadowed:
    """Return the names of the source's headers that lead to other files from the current folder."""
    # An `#include` can name a header by its path from any of the source's folders, so all those
    # names are tried. If several folders have a name, the first folder wins, as for the compiler.
    header_by_name: dict[str, Path] = {}
    for folder in source.folders:
        for header in source.headers:
            with suppress(ValueError):  # On Windows, no relative name leads to another drive.
                name = Path(os.path.relpath(header, folder)).as_posix()
                header_by_name.setdefault(name, folder / name)

    shadowed = {}
    for name, header in header_by_name.items():
        with suppress(OSError):
            # As a path by itself, the name starts at the current folder.
            if Path(name).is_file() and not header.samefile(name):
                shadowed[name] = whole_path(header)
    return shadowed


def _copy_with_signposts(
    variant: Variant, headers: Mapping[Path, bytes], shadowed: _Shadowed
) -> Variant:
    """Return a copy of the variant in which no shadowed name is sought in the current folder.

    Raises `OSError` if the copy cannot be written.
    """
    # Signposts are needed in the folder of every file that can hold an `#include`.
    folders = [_folder_of_the_text(variant)]
    for header in headers:
        if header.parent not in folders:
            folders.append(header.parent)

    files: dict[Path, bytes] = {}
    for folder in folders:
        files.update(_signposts_in(folder, shadowed))

    # A real header replaces a signpost at its path. That is right, since `"NAME"` leads to that
    # header without the copy too.
    for header, content in headers.items():
        files[header] = _pointed_at_signposts(content, shadowed)
    if variant.source is None:
        for file in variant.files:
            files.setdefault(file, content_of(variant, file))

    # An option such as `-DHEADER=<NAME>` can name a header too.
    options = []
    for word in variant.options:
        pointed = _pointed_at_signposts(os.fsencode(word), shadowed)
        options.append(os.fsdecode(pointed))
    return mirrored(variant._replace(options=tuple(options)), files)


def _signposts_in(folder: Path, shadowed: _Shadowed) -> dict[Path, bytes]:
    """Return the path and the content of both signposts in ``folder``, for each shadowed name."""
    signposts = {}
    for name, header in shadowed.items():
        for file_name in (name, f"{name}.signpost"):
            signpost = whole_path(folder / file_name)
            # The path is relative so that it leads to the header's copy, wherever the copy is put.
            relative_path = Path(os.path.relpath(header, signpost.parent)).as_posix()
            signposts[signpost] = b'#include "%b"\n' % os.fsencode(relative_path)
    return signposts


def _folder_of_the_text(variant: Variant) -> Path:
    """Return the folder for the program's own text, which exists only in a copy.

    The folder must hold no real header. A header beside the text would be found before the folders
    after ``-I``, which does not happen when the text is given to the compiler directly.
    """
    return variant.files[0].parent / ".clpolicy"


def _pointed_at_signposts(text: bytes, names: Iterable[str]) -> bytes:
    """Return ``text`` with each ``<NAME>`` of these names written as ``"NAME.signpost"``.

    >>> _pointed_at_signposts(b"#include <tile.h>", ["tile.h"])
    b'#include "tile.h.signpost"'
    """
    for name in names:
        encoded = os.fsencode(name)
        text = text.replace(b"<%b>" % encoded, b'"%b.signpost"' % encoded)
    return text
