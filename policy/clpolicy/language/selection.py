"""Find the devices that a selector names on one machine.

A *selector* is a user's short way to name devices, such as ``gpu,!nvidia:0``. `selectors` has
parsed it into *terms*. Here each term becomes a condition on a device's facts, and the whole
selector becomes a `Selection`. A term with no ``!`` before it is *plain*. A selector names the
devices of any plain term, less the devices of the terms after ``!``:

    >>> from clpolicy.language.selectors import parse_selector
    >>> devices = [
    ...     Facts(id="a", hardware="a", name="Iris Xe", type=("gpu",)),
    ...     Facts(id="b", hardware="b", name="RTX 4060", type=("gpu",)),
    ... ]
    >>> selection = resolve(parse_selector("gpu,!iris", "--device"), Listing(devices))
    >>> [device.name for device in selection.among(devices)]
    ['RTX 4060']

The evaluator resolves the selectors in arguments and variables this way, and so does
`Machine.select`. Three more words are used here:

* A term is *idle* if it names no device on the machine.
* A *view* is a card as one driver shows it. One card can be listed as several views.
* A *slip* is a term that can be read as a piece of a name, and was not meant as one, such as
  ``gpu0``. `selector_slips` recognises those.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..delivery import command
from ..errors import PolicyError
from ..facts.table import Facts
from ..text import aligned, normalised, printable, quote
from . import selector_slips
from .conditions import ALWAYS, AllOf, AnyOf, Condition, NameTest, Not, is_one_of
from .exclusions import excluded_views
from .names import resolve_names
from .patterns import text_pattern
from .selectors import Digit, Indices, Nth, Off, ParsedSelector, Split, Term, Word, mistake


class Listing(NamedTuple):
    """A machine's devices as programs count them, with denied devices and every view of a card.

    The numbers in a selector count these devices, so that they do not depend on any policy.
    """

    devices: Sequence[Facts]
    # For each platform, the ids of its devices. An id is empty where the platform lists a device
    # that is not among `devices`. The field is None for a machine that a file describes, unless
    # clpolicy has written that file for a bug report.
    platforms: Sequence[Sequence[str]] | None = None
    # The devices that `clpolicy run` has hidden from this process. They have no number, but they
    # still decide what a name means.
    hidden: Sequence[Facts] = ()

    @property
    def whole_machine(self) -> list[Facts]:
        """All devices, with the hidden ones."""
        return [*self.devices, *self.hidden]

    def counted(self, condition: Condition) -> list[str]:
        """Return the ids of the devices that meet a condition, in the order that numbers count."""
        if self.platforms is None:
            in_order = [device.id for device in self.devices]
        else:
            in_order = []
            for ids in self.platforms:
                in_order += ids

        # `all:N` also counts the listed devices that have an empty id.
        if condition == ALWAYS:
            return in_order
        matching = {device.id for device in self.devices if condition.holds(device)}
        return [id for id in in_order if id in matching]

    def with_forms(self, message: str) -> str:
        """Return the message, and under it each device with the selectors that name that device."""
        if not self.devices:
            return printable(f"{message}; this machine has no devices")

        groups = self._numbered_groups()
        rows = []
        for device in self.devices:
            selectors = []
            for group, ids in groups.items():
                if device.id in ids:
                    selectors.append(f"{group}:{ids.index(device.id)}")
            rows.append([" ".join(selectors), device.id, device.name])

        heading = printable(f"{message}; name one of these, by any word before its name:")
        return "\n  ".join([heading, *aligned(rows)])

    def _numbered_groups(self) -> dict[str, list[str]]:
        """Map each word that a number can follow, such as ``gpu``, to the ids that it counts."""
        types: list[str] = []
        vendors = []
        for device in self.devices:
            types += device.type
            if device.vendor:
                vendors.append(device.vendor)

        groups = {"all": self.counted(ALWAYS)}
        for device_type in dict.fromkeys(types):
            groups[device_type] = self.counted(is_one_of("type", device_type))
        for vendor in dict.fromkeys(vendors):
            groups[vendor] = self.counted(is_one_of("vendor", vendor))
        for platform, ids in enumerate(self.platforms or ()):
            groups[str(platform)] = list(ids)
        return groups


class Selection(NamedTuple):
    """A selector, resolved on one machine."""

    condition: Condition  # holds for exactly the devices that the selector names
    origin: str  # where and how the user gave the selector, for explanations
    # The condition of each plain term. Their order is the user's order of preference.
    order: tuple[Condition, ...] = ()
    idle: tuple[str, ...] = ()  # the texts of the plain terms that name no device
    has_numbers: bool = False  # Some plain term counts devices, as `gpu:1` and `0:1` do.
    # A term after `!` may name no device too. If that term is a bare piece of a name, it may be
    # mistyped, and so it gets one of the `warnings`. Any other, such as `!amd`, is only listed in
    # `idle_removals`, for the explanation.
    idle_removals: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    is_off: bool = False  # The selector is `off`, so its role is to stay without a device.

    def place_of(self, device: Facts) -> int:
        """Return the position of the first plain term that names the device, or 0 if none does."""
        for place, condition in enumerate(self.order):
            if condition.holds(device):
                return place
        return 0

    def among(self, devices: Sequence[Facts]) -> list[Facts]:
        """Return those of ``devices`` that the selector names, in the order of its terms."""
        return sorted(filter(self.condition.holds, devices), key=self.place_of)


class _WholeSelector(AllOf):
    """The condition of a selector that has several terms, a ``!`` or a number.

    Its parts test things that the user never typed, such as ids. Their failures would make no sense
    in an explanation, so this condition gives one plain reason in their place.
    """

    def failures(self, device: Facts) -> list[str]:
        if self.holds(device):
            return []
        return ["does not name this device"]


@dataclass(frozen=True, repr=False)
class _WholeNumber(NameTest):
    """A test for digits in a name, which must not be part of a longer number or of a version."""

    digits: str = ""

    def texts_of(self, device: Facts) -> list[str]:
        texts = []
        for text in super().texts_of(device):
            numbers = re.findall(r"[0-9]+(?:\.[0-9]+)*", text)
            if self.digits in numbers:
                texts.append(text)
        return texts


class _Resolved(NamedTuple):
    """What one term names."""

    condition: Condition
    is_numbered: bool = False  # The term counts devices, as `gpu:1` and `0:*` do.
    is_unknown_name: bool = False  # The term is a bare piece of a name that no device has.


def resolve(selector: ParsedSelector, listing: Listing, may_be_stale: bool = False) -> Selection:
    """Return what a selector names on the machine that ``listing`` describes.

    Raises `PolicyError` for a term that is wrong on this machine. A term that merely names no
    device is no error here; the result lists it, and the caller decides.

    ``may_be_stale`` is for a choice that a program has saved. Such a choice can hold the name of a
    card that is gone, so a name that matches nothing is not taken for a slip.
    """
    resolver = _Resolver(selector.origin, listing, may_be_stale)
    wanted: list[Condition] = []
    removed: list[Condition] = []
    idle = []
    idle_removals = []
    warnings = []
    has_numbers = False

    for term in resolver.split(selector.terms):
        resolved = resolver.resolve(term)
        is_idle = not any(map(resolved.condition.holds, listing.devices))
        if term.removes:
            removed.append(_with_other_views(term, resolved.condition, listing))
            if resolved.is_unknown_name:
                warnings.append(_takes_nothing_away(selector.origin, term))
            elif is_idle:
                idle_removals.append(term.as_typed)
        else:
            wanted.append(resolved.condition)
            if resolved.is_numbered:
                has_numbers = True
            if is_idle:
                idle.append(term.text)

    return Selection(
        condition=_combined(wanted, removed, has_numbers),
        origin=selector.origin,
        order=tuple(wanted),
        idle=tuple(idle),
        has_numbers=has_numbers,
        idle_removals=tuple(idle_removals),
        warnings=tuple(warnings),
    )


def _combined(wanted: list[Condition], removed: list[Condition], has_numbers: bool) -> Condition:
    """Return the condition that holds for any of ``wanted``, and for none of ``removed``."""
    # A single plain term keeps its own condition, which can say why a device fails it.
    if len(wanted) == 1 and not removed and not has_numbers:
        return wanted[0]

    # With no plain term, the `!` terms take their devices away from all devices.
    parts: list[Condition] = [AnyOf(tuple(wanted)) if wanted else ALWAYS]
    parts += map(Not, removed)
    return _WholeSelector(tuple(parts))


def _with_other_views(term: Term, condition: Condition, listing: Listing) -> Condition:
    """Widen the condition of a term after ``!`` to every view of its cards, if it names cards."""
    # `P:*` has become a list of ids, which looks like naming cards. But it names a driver.
    if isinstance(term.form, Indices) and term.form.device is None:
        return condition

    views = excluded_views(condition, listing.whole_machine)
    if not views:
        return condition
    return AnyOf((condition, is_one_of("id", *views)))


def _takes_nothing_away(origin: str, term: Term) -> str:
    """Return the warning for a term after ``!`` that is a name which no device has."""
    typed = quote(term.as_typed)
    warning = f"in {origin}, {typed} takes nothing away, since no device has such a name"
    # The user of a frozen program may have no command of clpolicy to run.
    if command():
        warning += f"; `{command()} devices` lists the names"
    return printable(warning)


class _Resolver:
    """Turns the terms of one selector into conditions. Its methods raise `PolicyError`."""

    def __init__(self, origin: str, listing: Listing, may_be_stale: bool) -> None:
        self._origin = origin
        self._listing = listing
        self._devices = listing.whole_machine
        self._may_be_stale = may_be_stale

    def split(self, terms: Sequence[Term]) -> Iterator[Term]:
        """Yield the terms, with each text that has commas as either one name or several terms."""
        for term in terms:
            if not isinstance(term.form, Split):
                yield term
                continue

            # A text with no letter is always a list, even if it happens to stand in some name.
            name = term.text.removeprefix("!").strip()
            has_a_letter = re.search(r"[^\W0-9]", name)
            if has_a_letter and self._is_in_a_name(name):
                yield Term(Word(name), name, removes=name != term.text)
            else:
                self._refuse(selector_slips.plain_term_after_a_removal(term.form.terms))
                yield from term.form.terms

    def resolve(self, term: Term) -> _Resolved:
        """Return what one term names, with no regard to its ``!``."""
        match term.form:
            case Off():
                # Where `off` is allowed, the caller has dealt with it and does not come here.
                raise mistake(
                    self._origin, "`off` stands alone, and only leaves out a role that is optional"
                )
            case Digit():  # A bare `1` could mean a platform, a GPU or any device.
                raise self._error_with_devices(
                    "programs disagree on whether one number counts platforms, GPUs or all devices"
                )
            case Indices(platform, device):
                ids = self._ids_at(platform, device)
                return _Resolved(is_one_of("id", *ids), is_numbered=True)
            case Nth(among, number):
                return self._resolve_nth(term, among, number)
            case Word() | Split():
                return self._resolve_word(term)
            case condition:
                return _Resolved(resolve_names(condition, self._devices))

    def _ids_at(self, platform: int, device: int | None) -> Sequence[str]:
        """Return the ids that ``P:D``, device D of platform P, names. ``P:*`` names all of P's.

        A number that is too large names none.
        """
        platforms = self._listing.platforms
        if platforms is None:
            raise self._error_with_devices(
                "`P:D` counts the platforms of the live machine, and a machine file has none"
            )

        if platform >= len(platforms):
            return ()
        if device is None:
            return platforms[platform]
        return platforms[platform][device : device + 1]

    def _resolve_nth(self, term: Term, among: Term, number: int | None) -> _Resolved:
        """Resolve a term such as ``gpu:1``. ``among`` and ``number`` are its two halves."""
        # Some texts only look numbered. `id 10:20` may be a piece of a name, and `gpu:0:1` is a
        # slip. Both are taken whole as a word, which finds the name or refuses the slip.
        is_malformed = ":" in among.text and selector_slips.malformed(term)
        if isinstance(among.form, Word) and (is_malformed or self._is_in_a_name(term.text)):
            return self._resolve_word(term)

        # The first half gets the term's `!`, so that an error's advice keeps that `!`.
        resolved = self.resolve(among._replace(removes=term.removes))
        if number is not None:
            ids = self._listing.counted(resolved.condition)[number : number + 1]
            resolved = resolved._replace(condition=is_one_of("id", *ids))
        return resolved._replace(is_numbered=True)

    def _resolve_word(self, term: Term) -> _Resolved:
        """Resolve a text as a vendor on this machine, else as an id, else as a piece of a name."""
        word = term.text.lower()
        if any(device.vendor == word for device in self._devices):
            return _Resolved(is_one_of("vendor", word))
        if any(word == device.id or word in device.former_ids for device in self._devices):
            return _Resolved(is_one_of("id", word))

        problem = selector_slips.stray_numbers(term)
        if problem:
            raise self._error_with_devices(problem)

        test = resolve_names(_name_test(term.text), self._devices)
        assert isinstance(test, NameTest)
        is_unknown = not any(map(test.holds, self._devices))

        # A text that some device has as whole words is a real name, however odd it looks.
        if not test.whole_words and not self._may_be_stale:
            self._refuse(selector_slips.malformed(term))
        if is_unknown and not self._may_be_stale:
            self._refuse(selector_slips.mistyped(term))
        return _Resolved(test, is_unknown_name=is_unknown)

    def _is_in_a_name(self, text: str) -> bool:
        return any(map(_name_test(text).holds, self._devices))

    def _refuse(self, problem: str | None) -> None:
        """Raise the message that a function of `selector_slips` has returned, unless it is None."""
        if problem:
            raise mistake(self._origin, problem)

    def _error_with_devices(self, problem: str) -> PolicyError:
        """Return an error that also lists the devices, and how to name each of them."""
        return PolicyError(self._listing.with_forms(f"{self._origin}: {problem}"))


def _name_test(text: str) -> NameTest:
    """Return the test for a piece of a name. Digits alone match only a whole number."""
    patterns = (text_pattern(text),)
    plain_text = normalised(text)
    if plain_text.isdigit():
        return _WholeNumber("name", patterns, quote(text), digits=plain_text)
    return NameTest("name", patterns, quote(text))
