"""The programs of one binding: the variant that each gets, and which of them holds each kernel."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pyopencl as cl

from ...documents.disk import Disk
from ...errors import BuildError, NoVariantError, PolicyError, warn
from ...evaluation.variants import obstacles, takes_only_binaries
from ...language.forms import Form, form_of_variant, with_head
from ...language.model import INLINE_FILE, Variant
from ...language.snapshots import with_snapshot
from ...text import indented_log, printable, quote
from ...typos import did_you_mean
from .building import BuiltProgram, Target, build
from .copies import with_late_head

if TYPE_CHECKING:
    from ..choosing.decision import VariantData

Programs = Mapping[str, Sequence[Variant]]
"""The variants of each of a policy's programs, by the program's name."""


def programs_as_observed(
    decided: Mapping[str, Sequence[VariantData]], listed: Container[str], disk: Disk
) -> Programs:
    """Return a decision's programs, with their files as the disk shows them.

    The variants have no conditions, because the decision has already tested those.
    """
    programs: dict[str, list[Variant]] = {name: [] for name in decided}
    for name, variants in decided.items():
        for files, options, source in variants:
            variant = Variant(tuple(map(Path, files)), options=tuple(options), source=source)
            programs[name].append(with_snapshot(with_head(variant, disk), name in listed, disk))
    return programs


class Library:
    """Builds a role's listed programs at once, and any other when it is asked for.

    ``mismatches`` holds, for each variant of each program, why the device fails its `match`.
    """

    def __init__(
        self,
        programs: Programs,
        mismatches: Mapping[str, Sequence[Sequence[str]]],
        listed: Sequence[str],
        target: Target,
        settings: Mapping[str, object],
    ) -> None:
        self._programs, self._target, self._settings = programs, target, settings
        self._mismatches = mismatches
        self.paths: dict[str, Path] = {}  # of the variant that each listed program got
        self._built: dict[tuple[str, str], BuiltProgram] = {}  # by name and defines
        self._by_kernel: dict[str, BuiltProgram] = {}
        for name in listed:
            built, self.paths[name] = self._first_usable(name, {})
            self._built[_key(name, {})] = built
            self._by_kernel = dict.fromkeys(built.names, built) | self._by_kernel  # the first wins

    def program_with(self, kernel: str) -> BuiltProgram:
        try:
            return self._by_kernel[kernel]
        except KeyError:
            hint = did_you_mean(kernel, self._by_kernel) if self.paths else "it lists no `programs`"
            message = f"the role has no kernel {quote(kernel)}"
            raise PolicyError(f"{message}; {hint}" if hint else message) from None

    def program(self, name: str, defines: Mapping[str, object]) -> BuiltProgram:
        if name not in self._programs:
            hint = did_you_mean(name, self._programs)
            raise PolicyError(f"there is no program {quote(name)}" + (f"; {hint}" if hint else ""))
        defines = dict(sorted(defines.items()))
        if (key := _key(name, defines)) not in self._built:
            self._built[key], _ = self._first_usable(name, defines)
        return self._built[key]

    def helper(self, source: str) -> cl.Program | None:
        """Build a program of clpolicy's own, or return None if the device's compiler cannot.

        A role that has only binaries gets None too. The health check has not tried the compiler
        for such a role, and a broken compiler can end the process.
        """
        facts = self._target.facts
        listed = [
            [v for v, mismatch in self._variants(name) if not mismatch] for name in self.paths
        ]
        if facts.compiler_available is False or takes_only_binaries(listed, facts):
            return None
        try:
            return build(Variant((Path(INLINE_FILE),), source=source), self._target, {}, {}).program
        except BuildError:
            return None

    def _variants(self, name: str) -> Iterator[tuple[Variant, Sequence[str]]]:
        """Yield each variant of a program, with the reasons why the device fails its `match`."""
        for variant, mismatch in zip(self._programs[name], self._mismatches[name], strict=True):
            yield with_late_head(variant), mismatch

    def _first_usable(self, name: str, defines: Mapping[str, object]) -> tuple[BuiltProgram, Path]:
        """Build the first variant that works. Raises `BuildError` with every variant's reason."""
        device = self._target.facts
        subject = printable(f"program {quote(name)} on {device.name} ({device.id})")
        skipped, failed = [], list[str]()
        for variant, mismatch in self._variants(name):
            path, reasons = variant.files[0], mismatch or obstacles(variant, device)
            if defines and form_of_variant(variant) is not Form.SOURCE:
                reasons = ["`defines` needs a source variant"]
            if reasons:
                skipped.append(f"{path.name}: {'; '.join(reasons)}")
                continue
            try:
                built = build(variant, self._target, self._settings, defines)
            except BuildError as error:
                failed.append(f"{path.name}: {error}")
                continue
            if failed:
                warn(f"{subject} falls back to {path.name}:\n{_listed(failed)}")
            return built, path
        kind = BuildError if failed else NoVariantError
        raise kind(f"{subject} has no usable variant:\n{_listed(skipped + failed)}")


def _key(name: str, defines: Mapping[str, object]) -> tuple[str, str]:
    """A value reaches the compiler by its type and its text."""
    return name, ascii([(macro, type(value), str(value)) for macro, value in defines.items()])


def _listed(logs: list[str]) -> str:
    return indented_log("\n".join(logs))
