"""The programs of one binding: for each, the first variant that the device can really use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from textwrap import indent
from typing import NamedTuple

from policy.errors import BuildError, NoVariantError, PolicyError, warn
from policy.evaluation.variants import Form, obstacles
from policy.language.model import Variant
from policy.runtime.programs.building import Built, Target, build, form
from policy.text import did_you_mean, printable, quote


class Loaded(NamedTuple):
    built: Built
    path: Path


class Library:
    def __init__(
        self,
        programs: Mapping[str, Sequence[Variant]],
        listed: Sequence[str],
        target: Target,
        settings: Mapping[str, object],
    ) -> None:
        """Builds the listed programs now, and any other when it is asked for."""
        self._programs, self._target, self._settings = programs, target, settings
        self.listed = {name: self._load(name, {}) for name in listed}
        self._others: dict[tuple[str, str], Loaded] = {}
        self._homes: dict[str, Built] = {}
        for built, _ in reversed(self.listed.values()):  # of two with one name, the first wins
            self._homes.update(dict.fromkeys(built.names, built))

    def home_of(self, kernel: str) -> Built:
        try:
            return self._homes[kernel]
        except KeyError:
            hint = did_you_mean(kernel, self._homes) if self.listed else "it lists no `programs`"
            message = f"the role has no kernel {quote(kernel)}"
            raise PolicyError(f"{message}; {hint}" if hint else message) from None

    def program(self, name: str, defines: Mapping[str, object]) -> Built:
        if name in self.listed and not defines:
            return self.listed[name].built
        if name not in self._programs:
            hint = did_you_mean(name, self._programs)
            raise PolicyError(f"there is no program {quote(name)}" + (f"; {hint}" if hint else ""))
        key = name, repr(sorted(defines.items()))
        if key not in self._others:
            self._others[key] = self._load(name, dict(sorted(defines.items())))
        return self._others[key].built

    def _load(self, name: str, defines: Mapping[str, object]) -> Loaded:
        device = self._target.facts
        subject = printable(f"program {quote(name)} on {device.name} ({device.id})")
        skipped, failed = [], list[str]()
        for variant in self._programs[name]:
            reasons = obstacles(variant, device)
            if defines and form(variant) is not Form.SOURCE:
                reasons = ["`defines` needs a source variant"]
            if reasons:
                skipped.append(f"{variant.files[0].name}: {'; '.join(reasons)}")
                continue
            try:
                built = build(variant, self._target, self._settings, defines)
            except BuildError as error:
                failed.append(f"{variant.files[0].name}: {error}")
                continue
            if failed:
                warn(f"{subject} falls back to {variant.files[0].name}:\n{_listed(failed)}")
            return Loaded(built, variant.files[0])
        kind = BuildError if failed else NoVariantError
        raise kind(f"{subject} has no usable variant:\n{_listed(skipped + failed)}")


def _listed(logs: list[str]) -> str:
    return indent("\n".join(map(printable, "\n".join(logs).expandtabs().splitlines())), "  ")
