"""Hold the programs of one role on one device: the variant that each gets, and its kernels.

A *program* is a named piece of OpenCL code in a policy. It has one or more *variants*, each of them
source, SPIR-V or a binary. A role *lists* the programs that it needs under its key ``programs``.

A *role* is a use that an application has for devices. `binding/resources.py` makes a `Library` for
each role and device. `Binding.kernel`, `Binding.program` and `Lane.kernel` look their results up in
that library.

A device gets the first variant that passes three tests, and any earlier variant is passed over:

1. The device meets the variant's ``match``. That was tested when the device was chosen, and the
   reasons for a failure are handed in as a *mismatch*.
2. The variant's file suits what the device advertises, such as its version of SPIR-V.
3. The variant builds. Only a failure of this test is worth a warning.
"""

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
    """Turn the plain data that was kept with the choice of devices into variants that can be built.

    Each variant gets a *head*, which is the first bytes of its file, and a *snapshot*, which is the
    content of its files and headers. Both come from ``disk``, which shows the files as they were
    when the devices were chosen.

    ``listed`` holds the names of the programs that any role lists. The variants have no ``match``,
    because choosing the devices has already tested those conditions.
    """
    programs: dict[str, list[Variant]] = {}
    for name, variants in decided.items():
        programs[name] = []
        for files, options, source in variants:
            variant = Variant(tuple(map(Path, files)), options=tuple(options), source=source)
            variant = with_head(variant, disk)
            variant = with_snapshot(variant, name in listed, disk)
            programs[name].append(variant)
    return programs


class Library:
    """The policy's programs, as built for one ``target`` device with one role's ``settings``.

    The ``listed`` programs are built at once, so the constructor raises `BuildError` if one of them
    has no usable variant. Any other program is built when it is first asked for.

    ``mismatches`` holds, for each variant of each program, the reasons why the device fails the
    variant's ``match``. A variant that the device matches has no reasons.
    """

    def __init__(
        self,
        programs: Programs,
        mismatches: Mapping[str, Sequence[Sequence[str]]],
        listed: Sequence[str],
        target: Target,
        settings: Mapping[str, object],
    ) -> None:
        self._programs = programs
        self._mismatches = mismatches
        self._target = target
        self._settings = settings

        # The path of the variant that each listed program got, by the program's name.
        self.paths: dict[str, Path] = {}
        # All programs that have been built, under their `_cache_key`.
        self._built: dict[tuple[str, str], BuiltProgram] = {}
        # The listed program that holds each kernel, by the kernel's name.
        self._by_kernel: dict[str, BuiltProgram] = {}

        for name in listed:
            built, path = self._build_first_usable(name, {})
            self.paths[name] = path
            self._built[_cache_key(name, {})] = built
            # The right side of `|` wins, so a kernel stays with the first program that has it.
            self._by_kernel = dict.fromkeys(built.kernel_names, built) | self._by_kernel

    def program_with(self, kernel: str) -> BuiltProgram:
        """Return the first listed program that has ``kernel``. Raises `PolicyError` if none has."""
        try:
            return self._by_kernel[kernel]
        except KeyError:
            message = f"the role has no kernel {quote(kernel)}"
            if not self.paths:
                raise PolicyError(f"{message}; it lists no `programs`") from None
            raise PolicyError(_with_hint(message, did_you_mean(kernel, self._by_kernel))) from None

    def program(self, name: str, defines: Mapping[str, object]) -> BuiltProgram:
        """Return the program ``name`` with the macros ``defines``. The first call builds it.

        Raises `PolicyError` if the policy has no such program, and `BuildError` if the program has
        no usable variant.
        """
        if name not in self._programs:
            hint = did_you_mean(name, self._programs)
            raise PolicyError(_with_hint(f"there is no program {quote(name)}", hint))

        # The same macros in another order should not cause another build.
        defines = dict(sorted(defines.items()))
        key = _cache_key(name, defines)
        if key not in self._built:
            built, _ = self._build_first_usable(name, defines)
            self._built[key] = built
        return self._built[key]

    def build_helper(self, source: str) -> cl.Program | None:
        """Build a program of clpolicy's own, or return None if the device's compiler cannot.

        A role that has only binaries gets None too. The health check, which tries each device in a
        child process, has not tried the compiler for such a role. A broken compiler could therefore
        end this process.
        """
        matching_by_program = []
        for name in self.paths:
            matching = [variant for variant, mismatch in self._variants(name) if not mismatch]
            matching_by_program.append(matching)

        facts = self._target.facts
        if facts.compiler_available is False or takes_only_binaries(matching_by_program, facts):
            return None

        helper = Variant((Path(INLINE_FILE),), source=source)
        try:
            return build(helper, self._target, settings={}, defines={}).program
        except BuildError:
            return None

    def _variants(self, name: str) -> Iterator[tuple[Variant, Sequence[str]]]:
        """Yield each variant of a program, with the reasons why the device fails its ``match``."""
        for variant, mismatch in zip(self._programs[name], self._mismatches[name], strict=True):
            # The application may have written the variant's file since the devices were chosen.
            yield with_late_head(variant), mismatch

    def _build_first_usable(
        self, name: str, defines: Mapping[str, object]
    ) -> tuple[BuiltProgram, Path]:
        """Build the first variant of a program that works. Return it with the path of its file.

        Warns if an earlier variant has failed to build. If none works, raises `BuildError` with the
        reason for each. That error is a `NoVariantError` if no variant was even meant for the
        device, so that nothing was built.
        """
        device = self._target.facts
        subject = printable(f"program {quote(name)} on {device.name} ({device.id})")

        # One entry for each variant that was not tried, and one for each whose build has failed.
        skipped: list[str] = []
        failed: list[str] = []
        for variant, mismatch in self._variants(name):
            path = variant.files[0]
            reasons = mismatch or obstacles(variant, device)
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
                warn(f"{subject} falls back to {path.name}:\n{_indented(failed)}")
            return built, path

        message = f"{subject} has no usable variant:\n{_indented(skipped + failed)}"
        if failed:
            raise BuildError(message)
        raise NoVariantError(message)


def _cache_key(name: str, defines: Mapping[str, object]) -> tuple[str, str]:
    """Return a key that is equal for two requests only if the compiler would get the same."""
    # What a value becomes in C depends on its type and its text. The values themselves would not do
    # as a key, because Python takes 1 and 1.0 for equal.
    macros = [(macro, type(value), str(value)) for macro, value in defines.items()]
    return name, ascii(macros)


def _with_hint(message: str, hint: str | None) -> str:
    if hint:
        return f"{message}; {hint}"
    return message


def _indented(entries: list[str]) -> str:
    return indented_log("\n".join(entries))
