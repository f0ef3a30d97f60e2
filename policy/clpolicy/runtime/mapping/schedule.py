"""Who takes which rows. Lanes pull chunks, which are sized so that all devices finish together.

Nothing is known of a device's speed until it has done a chunk. So beside other devices, it starts
with a tiny one, and its chunks grow. As the job nears its end they shrink again, since whoever
holds the last large chunk keeps all others waiting.

* A device's *rate* is the rows that all its lanes do in a second, judged by its last chunk.
* A *host* device is a CPU. It is special because other devices' lanes need its cores too.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

FAR_SLOWER = 8
_GROWTH = 4  # A chunk is at most this many times the device's last.
_LONGEST_SECONDS = 0.5  # Ctrl-C waits for the chunks in hand, so none should take longer.
_SHORT_JOB_SECONDS = 0.25
_MEASURABLE_SECONDS = 0.002  # A shorter chunk measures the launch, and not the device.
_LAST_CHUNKS_IN_A_JOB = 64  # Near the end, chunks shrink until about so many would fill the job.


def power_of_two_below(number: float) -> int:
    """Round down to a power of two, since CPU drivers compile a kernel again for each size."""
    return 1 << max(int(number).bit_length() - 1, 0)


@dataclass
class ChunkSizing:
    """How many rows one device takes at a time, and how fast it has been with them."""

    lanes: int
    most: int  # This and the next three sizes are in rows.
    is_host: bool = False
    least: int = 1  # Fewer rows are not worth a launch, for a device that carries the job.
    probe: int = 1  # Even a very slow device is soon done with so few rows.
    first: int = 1  # It takes so many rows until its speed is known.
    is_far_ahead: bool = False  # Its estimated speed is far above all others', so it starts large.
    is_staging: bool = False  # Its chunks are copied through pinned memory.
    delay: float = 0.0  # It waits for these seconds to see whether the job is long enough to join.
    grows_alone: bool = False  # A chunk that is larger than all before it must run by itself.

    in_hand: list[int] = field(default_factory=list)  # These are the sizes of unfinished chunks.
    largest: int = 0  # This is the size of its largest finished chunk.
    has_failed: bool = False
    rows: int = 0  # This and the seconds are those of its last chunk.
    seconds: float = 0.0
    slow_chunks: int = 0  # This counts its latest chunks, in a row, that hindered another device.

    @property
    def rate(self) -> float:
        """The device's rate, or 0 before its first chunk and after a failure."""
        if not self.seconds or self.has_failed:
            return 0
        return self.lanes * self.rows / self.seconds

    def can_start(self, size: int) -> bool:
        """Return True if a chunk of this size may run beside those that are in hand."""
        if not self.grows_alone or not self.in_hand:
            return True
        return max(size, *self.in_hand) <= self.largest

    def fitted(self, size: int) -> int:
        """Return the size within this device's bounds, and short enough for Ctrl-C."""
        if rate := self.rate:
            size = min(size, power_of_two_below(rate / self.lanes * _LONGEST_SECONDS))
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
                if self._waiting:
                    size = min(self._size_for(device), len(self._waiting[0]))
                    if size and device.can_start(size):
                        return self._hand_out(device, size)
                elif len(self._devices) == 1:
                    break  # Only another device could bring rows back.
                self._changed.wait()
            return None

    def done(self, device: ChunkSizing, rows: slice, seconds: float) -> None:
        """Record that one of the device's lanes has finished these rows in this time."""
        with self._changed:
            device.rows, device.seconds = rows.stop - rows.start, seconds
            device.slow_chunks = device.slow_chunks + 1 if self._hinders(device) else 0
            device.in_hand.remove(device.rows)
            device.largest = max(device.largest, device.rows)
            self._unfinished -= device.rows
            # The fastest device always takes rows. If another one is now the fastest, its lanes
            # may have declined rows before, and must be woken. So must a lane that waits to run a
            # larger chunk by itself.
            if not self._unfinished or device.grows_alone or not self._is_fastest(device):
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
        """Hand out no more rows. Only the first error is kept."""
        with self._changed:
            if self.error is None:
                self.error = error
            self._changed.notify_all()

    def wait_until_over(self) -> None:
        with self._changed:
            self._changed.wait_for(self._is_over)

    def must_spare_the_host(self, device: ChunkSizing) -> bool:
        """Return True if the device's lanes should sleep while they wait, for a CPU device's sake.

        Drivers spin in a wait, which is quickest, but takes a core for each lane.
        """
        if device.is_host:
            return False
        hosts = [other for other in self._devices if other.is_host]
        if not device.rate:
            # A first chunk may turn out to be long, and a spin cannot be broken off.
            return bool(hosts)
        return any(host.seconds > _MEASURABLE_SECONDS and not host.slow_chunks for host in hosts)

    def _hand_out(self, device: ChunkSizing, size: int) -> slice:
        rows = self._waiting.popleft()
        if rows[size:]:
            self._waiting.appendleft(rows[size:])
        device.in_hand.append(size)
        return slice(rows.start, rows.start + size)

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
        """Return True for a CPU so slow that it takes more from a GPU's lanes than it adds."""
        if not device.is_host or device.seconds <= _MEASURABLE_SECONDS:
            return False
        fastest = max(self._devices, key=lambda other: other.rate)
        return not fastest.is_host and device.rate * FAR_SLOWER < fastest.rate

    def _size_for(self, device: ChunkSizing) -> int:
        """Return how many rows the device should take now, or 0 if it would hold up the others."""
        remaining = sum(map(len, self._waiting))
        rivals = [other for other in self._devices if other is not device and not other.has_failed]
        if not rivals:
            return self._size_alone(device, remaining)
        others = sum(rival.rate for rival in rivals)
        if device.is_far_ahead and (not device.rate or others * FAR_SLOWER < device.rate):
            return self._size_alone(device, remaining)
        if not device.rate:
            return device.first

        portion = device.rate / (device.rate + others)
        # One of its lanes can do this share in the time that all devices need for the rest.
        share = remaining * portion / device.lanes
        if not self._is_fastest(device) and (share < device.probe / 2 or device.slow_chunks > 1):
            return 0
        # Chunks stop shrinking where their launches would cost more than an uneven end. One factor
        # of `portion` turns rows into time. The other allows a slower device less of that time,
        # since it has less to add.
        worthwhile = min(device.least, self._rows * portion**2 / _LAST_CHUNKS_IN_A_JOB)
        # A slow chunk gets a second try at its size, since the first may have compiled the kernel.
        grown = device.rows * (1 if device.slow_chunks else _GROWTH)
        size = power_of_two_below(min(max(share, worthwhile), grown))
        return device.fitted(size)

    def _size_alone(self, device: ChunkSizing, remaining: int) -> int:
        if device.lanes == 1:
            return device.fitted(device.most) if device.rate else device.first
        # Nothing overlaps the last download, so keep it short.
        return device.fitted(max(power_of_two_below(remaining // 2), device.least))
