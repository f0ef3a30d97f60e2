"""Who takes which rows. Lanes pull chunks, sized so that all devices finish together."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

FAR_SLOWER = 8
_GROWTH = 4  # from one chunk to the next, until a device's speed is known
_LONGEST_SECONDS = 0.5  # of one chunk, which is how long Ctrl-C waits
_SHORT_JOB_SECONDS = 0.25
_MEASURABLE_SECONDS = 0.002  # a shorter chunk measures the launch, not the device


def power_of_two_below(number: float) -> int:
    """Round down to a power of two, since CPU drivers compile a kernel again for each size."""
    return 1 << max(int(number).bit_length() - 1, 0)


@dataclass
class ChunkSizing:
    """How many rows one device takes at a time, and how fast it has been with them."""

    lanes: int  # the threads that feed it
    most: int  # this and the next three sizes are in rows
    is_host: bool = False  # a CPU, whose cores the other devices' threads need too
    least: int = 1  # worth the launch, for a device that carries the job
    probe: int = 1  # so few that even a very slow device is soon done
    first: int = 1  # of its first chunk
    is_far_ahead: bool = False  # of all others, by its estimate; so it need not feel its way
    is_staging: bool = False  # its chunks are copied through pinned memory
    delay: float = 0.0  # seconds before it looks whether the job is long enough to join

    has_failed: bool = False
    rows: int = 0  # of the last chunk
    seconds: float = 0.0
    slow_chunks: int = 0  # in a row

    @property
    def rate(self) -> float:
        """Rows a second over all lanes, by the last chunk; 0 until there has been one."""
        return self.lanes * self.rows / self.seconds if self.seconds and not self.has_failed else 0

    def fitted(self, size: int) -> int:
        """Return the size within this device's bounds, and short enough for Ctrl-C."""
        if self.rate:
            size = min(size, power_of_two_below(self.rate / self.lanes * _LONGEST_SECONDS))
        return min(max(size, self.probe), self.most)


class Schedule:
    """Hands out the rows of one job to the lanes of its devices. All methods are thread-safe."""

    def __init__(self, rows: int, devices: Sequence[ChunkSizing]) -> None:
        self._devices = devices
        self._changed = threading.Condition()
        self._waiting = deque([range(rows)])
        self._rows = self._unfinished = rows
        self.error: BaseException | None = None

    def take(self, device: ChunkSizing) -> slice | None:
        """Return the next chunk, or None at the end. Waits while a failure may bring rows back."""
        with self._changed:
            if device.delay and not device.rows:
                self._wait_until_worthwhile(device)
            while not self._is_over() and not device.has_failed:
                if self._waiting and (size := self._size_for(device)):
                    rows = self._waiting.popleft()
                    if rows[size:]:
                        self._waiting.appendleft(rows[size:])
                    return slice(rows.start, rows[:size].stop)
                self._changed.wait()
            return None

    def done(self, device: ChunkSizing, rows: slice, seconds: float) -> None:
        with self._changed:
            device.rows, device.seconds = rows.stop - rows.start, seconds
            device.slow_chunks = device.slow_chunks + 1 if self._hinders(device) else 0
            self._unfinished -= device.rows
            # The fastest device always takes rows. If that is no longer this one, it may be asleep.
            if not self._unfinished or not self._is_fastest(device):
                self._changed.notify_all()

    def give_back(self, device: ChunkSizing, rows: slice, error: BaseException) -> None:
        """Take back the rows of a device that has failed. If it was the last, the job fails."""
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

    def wait_until_over(self) -> None:
        with self._changed:
            self._changed.wait_for(self._is_over)

    def is_host_working(self) -> bool:
        """Whether a CPU device carries a real part of the job, past its first small chunks."""
        return any(
            d.is_host and d.seconds > _MEASURABLE_SECONDS and not d.slow_chunks
            for d in self._devices
        )

    def _is_over(self) -> bool:
        return not self._unfinished or self.error is not None

    def _wait_until_worthwhile(self, host: ChunkSizing) -> None:
        """Keep a CPU out until the job proves long: finding its speed costs a few milliseconds."""

        def is_over_or_in_trouble() -> bool:
            return self._is_over() or any(device.has_failed for device in self._devices)

        while not self._changed.wait_for(is_over_or_in_trouble, host.delay):
            if self._unfinished > _SHORT_JOB_SECONDS * sum(d.rate for d in self._devices):
                return

    def _is_fastest(self, device: ChunkSizing) -> bool:
        return all(other.rate <= device.rate for other in self._devices)

    def _hinders(self, device: ChunkSizing) -> bool:
        """Whether this is a CPU so slow that it takes more from a GPU's threads than it adds."""
        fastest = max(self._devices, key=lambda other: other.rate)
        is_slow = device.seconds > _MEASURABLE_SECONDS and device.rate * FAR_SLOWER < fastest.rate
        return is_slow and device.is_host and not fastest.is_host

    def _size_for(self, device: ChunkSizing) -> int:
        remaining = sum(map(len, self._waiting))
        rivals = [other for other in self._devices if other is not device and not other.has_failed]
        if not rivals:
            return self._size_alone(device, remaining)
        others = sum(rival.rate for rival in rivals)
        if device.is_far_ahead and (not device.rate or others * FAR_SLOWER < device.rate):
            return self._size_alone(device, remaining)
        if not device.rate:
            return device.first

        # What one of its lanes can do in the time that all devices need for the rest.
        share = remaining * device.rate / device.lanes / (device.rate + others)
        is_fastest = self._is_fastest(device)
        if not is_fastest and (share < device.probe / 2 or device.slow_chunks > 1):
            return 0
        # A slow chunk gets a second try at its size: the first may have compiled the kernel.
        grown = device.rows * (1 if device.slow_chunks else _GROWTH)
        worthwhile = min(device.least, self._rows // 256) if is_fastest else 0
        size = power_of_two_below(min(max(share / 2, worthwhile), grown))
        return device.fitted(size)

    def _size_alone(self, device: ChunkSizing, remaining: int) -> int:
        if device.lanes == 1:
            return device.fitted(device.most) if device.rate else device.first
        # Nothing overlaps the last download, so keep it short.
        return device.fitted(max(power_of_two_below(remaining // 2), device.least))
