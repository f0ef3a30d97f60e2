"""Decide which device takes which rows in `Binding.map`, so that all devices finish together.

A *chunk* is a run of rows of the caller's arrays. A *lane* is a thread that handles one chunk at a
time on one device, and a device has several. The lanes of `run.py` pull their chunks from one
`Schedule`, and tell it how long each took. `sizing.py` sets the bounds for each device beforehand.

>>> device = ChunkSizing(lanes=1, max_rows=8, first_rows=2)
>>> schedule = Schedule(100, [device])
>>> schedule.take(device)
slice(0, 2, None)
>>> schedule.done(device, slice(0, 2), seconds=0.001)
>>> schedule.take(device)
slice(2, 10, None)

Nothing is known of a device's speed until it has done a chunk. So beside other devices, it starts
with a tiny chunk, and its chunks grow. As the rows run out the chunks shrink again, since whoever
holds the last large chunk keeps all others waiting.

* A device's *rate* is the number of rows that all its lanes do in a second, judged by its last
  chunk.
* A chunk is *in hand* from when a lane takes it until the lane has finished it.
* A CPU device is special, because the lanes of other devices need its cores too. It *hinders* a GPU
  if it is so slow that it takes more from the GPU's lanes than it adds.

The schedule knows nothing of OpenCL or of the clock, so tests can run it on simulated devices.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

FAR_SLOWER = 8
"""A device that is slower than another by more than this factor adds next to nothing."""

# A chunk is at most this many times as large as the device's last.
_MAX_GROWTH = 4

# Ctrl-C waits for the chunks in hand, so none should take longer than this.
_MAX_CHUNK_SECONDS = 0.5

# A CPU does not join a far faster device if the remaining rows would take less than this.
_SHORT_CALL_SECONDS = 0.25

# The time of a shorter chunk measures the cost of a launch, and not the speed of the device.
_MEASURABLE_SECONDS = 0.002

# Near the end, chunks shrink until about this many of them would make up the whole call.
_LAST_CHUNKS_PER_CALL = 64


def power_of_two_below(number: float) -> int:
    """Round down to a power of two, but not below 1.

    Chunks have such sizes because CPU drivers compile a kernel again for each size of launch.

    >>> [power_of_two_below(number) for number in (0, 1, 7.9, 8, 1000)]
    [1, 1, 4, 8, 512]
    """
    exponent = max(int(number).bit_length() - 1, 0)
    return 1 << exponent


@dataclass
class ChunkSizing:
    """How many rows one device takes at a time, and how fast it has been with them.

    `sizing.py` sets the first group of fields before the call begins. The schedule keeps the second
    group up to date, under its lock.
    """

    lanes: int
    # The lanes' buffers hold no more rows than this.
    max_rows: int
    is_cpu: bool = False
    # For a device that does most of the work, fewer rows than this are not worth a launch.
    worthwhile_rows: int = 1
    # Chunks get no smaller than this. Even a very slow device is soon done with so few rows.
    min_rows: int = 1
    # The size of the device's chunks until its rate is known.
    first_rows: int = 1
    # The device's estimated speed is far above that of all others, so it starts with large chunks.
    is_far_ahead: bool = False
    # The device's lanes copy its chunks through pinned memory, which takes the host's cores.
    is_staging: bool = False
    # The device waits this long before it looks whether the call is long enough to join.
    delay_seconds: float = 0.0
    # A chunk that is larger than all before it must run by itself, or PoCL 4 and 5 may abort.
    grows_alone: bool = False

    # The sizes of the chunks in hand.
    in_hand: list[int] = field(default_factory=list)
    # The size of the largest chunk that the device has finished.
    largest_rows: int = 0
    has_failed: bool = False
    # The size and the time of the last chunk that the device has finished.
    last_rows: int = 0
    last_seconds: float = 0.0
    # How many of the device's latest chunks, without a break, have shown that it hinders a GPU.
    slow_chunks: int = 0

    @property
    def rate(self) -> float:
        """The device's rows per second, or 0 before its first chunk and after a failure."""
        if not self.last_seconds or self.has_failed:
            return 0
        return self.lanes * self.last_rows / self.last_seconds

    def can_start(self, size: int) -> bool:
        """Return True if a chunk of ``size`` rows may run beside the chunks that are in hand."""
        if not self.grows_alone or not self.in_hand:
            return True
        # Neither the new chunk nor one in hand may be the largest so far.
        return max(size, *self.in_hand) <= self.largest_rows

    def within_bounds(self, size: int) -> int:
        """Return ``size``, moved within the device's bounds and cut short enough for Ctrl-C."""
        rate = self.rate
        if rate:
            rows_in_time = rate / self.lanes * _MAX_CHUNK_SECONDS
            size = min(size, power_of_two_below(rows_in_time))
        return min(max(size, self.min_rows), self.max_rows)


class Schedule:
    """Hands out ``rows`` rows to the lanes of ``devices``. Any thread may call any method."""

    def __init__(self, rows: int, devices: Sequence[ChunkSizing]) -> None:
        self._devices = devices
        self._total_rows = rows
        # This guards all state, the devices' too. Lanes that have nothing to take wait on it.
        self._changed = threading.Condition()
        # The rows that no lane has taken. There are several ranges only after a device has failed.
        self._untaken = deque([range(rows)])
        # The number of rows that are untaken or in hand.
        self._unfinished_rows = rows
        # What has stopped the schedule early, if anything has.
        self.error: BaseException | None = None

    def take(self, device: ChunkSizing) -> slice | None:
        """Return the next chunk for one of the device's lanes, or None if that lane should end.

        If there is nothing for the device at present, this waits until there is, or until the call
        is over. Another device may yet fail and give rows back, or turn out to be the slower one.
        """
        with self._changed:
            if device.delay_seconds and not device.last_rows:
                self._wait_until_worthwhile(device)

            while not self._is_over() and not device.has_failed:
                if self._untaken:
                    size = min(self._size_for(device), len(self._untaken[0]))
                    if size and device.can_start(size):
                        return self._hand_out(device, size)
                elif len(self._devices) == 1:
                    break  # Only another device could give rows back.
                self._changed.wait()
            return None

    def done(self, device: ChunkSizing, rows: slice, seconds: float) -> None:
        """Record that one of the device's lanes has finished the chunk ``rows`` in ``seconds``."""
        size = rows.stop - rows.start
        with self._changed:
            device.last_rows = size
            device.last_seconds = seconds
            if self._hinders(device):
                device.slow_chunks += 1
            else:
                device.slow_chunks = 0

            device.in_hand.remove(size)
            device.largest_rows = max(device.largest_rows, size)
            self._unfinished_rows -= size

            # Wake the waiting threads only if one of them may have to act. The fastest device never
            # declines rows, so the call goes on as long as this device is the fastest. If another
            # one is now the fastest, its lanes may have declined rows before, and must be woken. So
            # must a lane that waits to run a larger chunk by itself, and everyone at the end.
            if not self._unfinished_rows or device.grows_alone or not self._is_fastest(device):
                self._changed.notify_all()

    def give_back(self, device: ChunkSizing, rows: slice, error: BaseException) -> None:
        """Take back ``rows``, which may be empty, from a device that has failed with ``error``.

        The device gets no more chunks. If it was the last device, the error stops the schedule.
        """
        with self._changed:
            device.has_failed = True
            if rows.stop > rows.start:
                self._untaken.appendleft(range(rows.start, rows.stop))
            if all(other.has_failed for other in self._devices):
                self.stop(error)
            self._changed.notify_all()

    def stop(self, error: BaseException) -> None:
        """Hand out no more rows, because of ``error``. Only the first error is kept."""
        with self._changed:
            if self.error is None:
                self.error = error
            self._changed.notify_all()

    def wait_until_over(self) -> None:
        """Wait until all rows are done, or until the schedule has been stopped."""
        with self._changed:
            self._changed.wait_for(self._is_over)

    def must_spare_the_cpu(self, device: ChunkSizing) -> bool:
        """Return True if the device's lanes should sleep while they wait, for a CPU device's sake.

        Drivers spin in a wait, which is quickest, but takes a core for each lane. This method takes
        no lock, since an answer that is out of date only costs a little time.
        """
        if device.is_cpu:
            return False

        cpus = [other for other in self._devices if other.is_cpu]
        if not device.rate:
            # A first chunk may turn out to be long, and a spin cannot be broken off.
            return bool(cpus)
        # Spare only a CPU that is doing real work, and that does not hinder this device.
        return any(cpu.last_seconds > _MEASURABLE_SECONDS and not cpu.slow_chunks for cpu in cpus)

    # The caller of any method below must hold the lock.

    def _hand_out(self, device: ChunkSizing, size: int) -> slice:
        """Give the device the first ``size`` rows of the first untaken range."""
        rows = self._untaken.popleft()
        rest = rows[size:]
        if rest:
            self._untaken.appendleft(rest)
        device.in_hand.append(size)
        return slice(rows.start, rows.start + size)

    def _is_over(self) -> bool:
        return not self._unfinished_rows or self.error is not None

    def _wait_until_worthwhile(self, cpu: ChunkSizing) -> None:
        """Keep a CPU out until the call proves long, or until another device has failed.

        Finding the CPU's rate costs a few milliseconds, which a short call would not win back.
        """

        def is_over_or_in_trouble() -> bool:
            return self._is_over() or any(device.has_failed for device in self._devices)

        while not self._changed.wait_for(is_over_or_in_trouble, cpu.delay_seconds):
            total_rate = sum(device.rate for device in self._devices)
            if self._unfinished_rows > _SHORT_CALL_SECONDS * total_rate:
                return

    def _is_fastest(self, device: ChunkSizing) -> bool:
        return all(other.rate <= device.rate for other in self._devices)

    def _hinders(self, device: ChunkSizing) -> bool:
        """Return True for a CPU whose last chunk shows it to be far slower than a GPU."""
        if not device.is_cpu or device.last_seconds <= _MEASURABLE_SECONDS:
            return False
        fastest = max(self._devices, key=lambda other: other.rate)
        return not fastest.is_cpu and device.rate * FAR_SLOWER < fastest.rate

    def _size_for(self, device: ChunkSizing) -> int:
        """Return how many rows the device should take now, or 0 if it would hold up the others."""
        remaining = sum(map(len, self._untaken))
        others = [other for other in self._devices if other is not device and not other.has_failed]
        if not others:
            return self._size_alone(device, remaining)

        # A device that was estimated to be far ahead acts as if it were alone, unless the measured
        # rates show the estimate to be wrong.
        others_rate = sum(other.rate for other in others)
        if device.is_far_ahead and (not device.rate or others_rate * FAR_SLOWER < device.rate):
            return self._size_alone(device, remaining)
        if not device.rate:
            return device.first_rows

        # The device should do this fraction of all rows. One of its lanes can do `share` rows in
        # the time that all devices together need for the remaining rows.
        fraction = device.rate / (device.rate + others_rate)
        share = remaining * fraction / device.lanes

        # A slower device drops out if even its smallest chunk would end well after all other work,
        # or if it has hindered a GPU twice in a row. The fastest device goes on, so someone does.
        if not self._is_fastest(device) and (share < device.min_rows / 2 or device.slow_chunks > 1):
            return 0

        # Chunks stop shrinking where their launches would cost more than an uneven end. One factor
        # of `fraction` scales the rows to the device's speed, so that the last chunks of all
        # devices would take the same time. The other factor allows a slower device less of that
        # time, since it has less to add.
        last_chunk = self._total_rows * fraction**2 / _LAST_CHUNKS_PER_CALL
        floor = min(device.worthwhile_rows, last_chunk)

        # A slow chunk gets a second try at its size, since the first may have compiled the kernel.
        growth = 1 if device.slow_chunks else _MAX_GROWTH
        ceiling = device.last_rows * growth

        size = power_of_two_below(min(max(share, floor), ceiling))
        return device.within_bounds(size)

    def _size_alone(self, device: ChunkSizing, remaining: int) -> int:
        """Return how many rows to take for a device that need not keep pace with any other."""
        if device.lanes == 1:
            # With one lane nothing overlaps, so large chunks are best. Only the first is kept
            # small, because its time is not known and Ctrl-C must wait for it.
            if not device.rate:
                return device.first_rows
            return device.within_bounds(device.max_rows)

        # Nothing overlaps the last download. To keep it short, take at most half of the rest.
        half = power_of_two_below(remaining // 2)
        return device.within_bounds(max(half, device.worthwhile_rows))
