"""The programs of one binding, and which of them holds each kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ...errors import PolicyError
from ...language.model import Variant
from ...text import did_you_mean, quote
from .target import Target

if TYPE_CHECKING:
    from .building import BuiltProgram
    from .choosing import LoadedVariant


class Library:
    """Builds a role's listed programs at once, and any other when it is asked for."""

    def __init__(
        self,
        programs: Mapping[str, Sequence[Variant]],
        listed: Sequence[str],
        target: Target,
        settings: Mapping[str, object],
    ) -> None:
        self._programs, self.target, self._settings = programs, target, settings
        self.listed = {name: self._load(name, {}) for name in listed}
        self._others: dict[tuple[str, str], LoadedVariant] = {}
        self._by_kernel: dict[str, BuiltProgram] = {}
        for built, _ in reversed(self.listed.values()):  # of two with one name, the first wins
            self._by_kernel.update(dict.fromkeys(built.names, built))

    def program_with(self, kernel: str) -> BuiltProgram:
        try:
            return self._by_kernel[kernel]
        except KeyError:
            hint = (
                did_you_mean(kernel, self._by_kernel) if self.listed else "it lists no `programs`"
            )
            message = f"the role has no kernel {quote(kernel)}"
            raise PolicyError(f"{message}; {hint}" if hint else message) from None

    def program(self, name: str, defines: Mapping[str, object]) -> BuiltProgram:
        if name in self.listed and not defines:
            return self.listed[name].built
        if name not in self._programs:
            hint = did_you_mean(name, self._programs)
            raise PolicyError(f"there is no program {quote(name)}" + (f"; {hint}" if hint else ""))
        key = name, ascii([(macro, type(v), str(v)) for macro, v in sorted(defines.items())])
        if key not in self._others:
            self._others[key] = self._load(name, dict(sorted(defines.items())))
        return self._others[key].built

    def _load(self, name: str, defines: Mapping[str, object]) -> LoadedVariant:
        from .choosing import first_usable  # many roles have no program

        return first_usable(name, self._programs[name], self.target, self._settings, defines)
