"""Who takes which rows. Lanes pull chunks, sized so that all devices finish together."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

_GROWTH = 4  # from one chunk to the next, until a device's speed is known
_TELLING_SECONDS = 0.002  # a shorter chunk measures the launch, not the device
_NOT_WORTH_THE_HOST = 8  # a CPU this much slower costs the device that it feeds more than it adds


def power_of_two_below(number: float) -> int:
    """Few distinct sizes: CPU drivers compile a kernel again for each work-group size."""
    return 1 << max(int(number).bit_length() - 1, 0)


@dataclass
class Appetite:
    """A device, to the schedule."""

    lanes: int
    least: int
    most: int
    is_host: bool = False
    has_failed: bool = False
    chunks: int = 0  # the rest is about the last of these
    rows: int = 0
    seconds: float = 0.0

    @property
    def rate(self) -> float:
        return self.lanes * self.rows / self.seconds if self.seconds and not self.has_failed else 0


class Schedule:
    def __init__(self, rows: int, devices: Sequence[Appetite]) -> None:
        self._devices = devices
        self._changed = threading.Condition()
        self._waiting = deque([range(rows)])
        self._unfinished = rows
        self.error: BaseException | None = None

    def take(self, device: Appetite) -> slice | None:
        """The next chunk, or None at the end. A lane with none for now waits for returns."""
        with self._changed:
            while self._unfinished and not device.has_failed and self.error is None:
                if self._waiting and (size := self._size_for(device)):
                    rows = self._waiting.popleft()
                    if rows[size:]:
                        self._waiting.appendleft(rows[size:])
                    return slice(rows.start, rows[:size].stop)
                self._changed.wait()
            return None

    def done(self, device: Appetite, rows: slice, seconds: float) -> None:
        with self._changed:
            device.chunks += 1
            device.rows, device.seconds = rows.stop - rows.start, seconds
            self._unfinished -= device.rows
            if self._waiting or not self._unfinished:
                self._changed.notify_all()

    def give_back(self, device: Appetite, rows: slice, error: BaseException) -> None:
        """The device has failed. If it was the last, so has the job."""
        with self._changed:
            device.has_failed = True
            if rows.stop > rows.start:
                self._waiting.appendleft(range(rows.start, rows.stop))
            if all(other.has_failed for other in self._devices):
                self.stop(error)
            self._changed.notify_all()

    def stop(self, error: BaseException) -> None:
        with self._changed:
            if self.error is None:
                self.error = error
            self._changed.notify_all()

    def _size_for(self, device: Appetite) -> int:
        working = [other for other in self._devices if not other.has_failed]
        if len(working) == 1:
            return device.most
        if not device.rate:
            return device.least
        fastest = max(working, key=lambda other: other.rate)
        remaining = sum(map(len, self._waiting))
        # What one of its lanes can do in the time that all devices need for the rest.
        share = remaining * device.rate / device.lanes / sum(other.rate for other in working)
        if device is not fastest and (share < device.least / 2 or _only_hinders(device, fastest)):
            return 0
        size = power_of_two_below(min(share / 2, device.rows * _GROWTH))
        return min(max(size, device.least), device.most)


def _only_hinders(device: Appetite, fastest: Appetite) -> bool:
    is_measured = device.chunks > 1 and device.seconds > _TELLING_SECONDS  # the first one compiles
    is_slow = device.rate * _NOT_WORTH_THE_HOST < fastest.rate
    return device.is_host and not fastest.is_host and is_measured and is_slow
