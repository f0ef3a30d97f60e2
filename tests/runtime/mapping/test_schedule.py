"""The schedule alone, on simulated devices and a simulated clock."""

import heapq
import random
import threading

import pytest

from clpolicy.runtime.mapping.schedule import ChunkSizing, Schedule


class WouldWaitError(Exception):
    pass


class Simulated(threading.Condition):
    """Lets one thread play all lanes, and remembers whether sleepers were woken."""

    has_notified = False

    def wait(self, timeout=None):
        raise WouldWaitError

    def notify_all(self):
        self.has_notified = True


def simulate(rows, devices, seconds_for):
    """The time at which the last chunk ends, and all chunks."""
    schedule, now, running, chunks = Schedule(rows, devices), 0, [], []
    schedule._changed = condition = Simulated()
    awake, asleep = [n for n, device in enumerate(devices) for _ in range(device.lanes)], []
    while awake:
        for number in awake:
            try:
                if chunk := schedule.take(devices[number]):
                    seconds = seconds_for(number, chunk.stop - chunk.start)
                    heapq.heappush(running, (now + seconds, chunk.start, number, chunk, seconds))
            except WouldWaitError:
                asleep.append(number)
        awake = []
        if running:
            now, _, number, chunk, seconds = heapq.heappop(running)
            schedule.done(devices[number], chunk, seconds)
            chunks.append(chunk)
            awake = [number]
            if condition.has_notified:
                awake, asleep, condition.has_notified = awake + asleep, [], False
    return now, chunks


@pytest.mark.parametrize("speeds", [(1, 1), (3, 1), (1, 50), (1, 2, 7), (300, 1)])
def test_devices_end_together(speeds):
    devices = [
        ChunkSizing(1, 2**20, worthwhile_rows=2**12, min_rows=64, first_rows=64) for _ in speeds
    ]
    end, _ = simulate(2**20, devices, lambda number, rows: rows * 1e-6 / speeds[number])
    assert end < 1.03 * 2**20 * 1e-6 / sum(speeds)


def test_however_speeds_change_every_row_is_done_once_and_no_lane_sleeps_forever():
    rng = random.Random(0)
    for _ in range(300):
        rows, size = rng.randint(1, 3000), rng.choice([1, 16])
        devices = [
            ChunkSizing(rng.choice([1, 1, 3]), 64, is_cpu=n == 0, min_rows=size, first_rows=size)
            for n in range(rng.randint(1, 3))
        ]
        devices[0].grows_alone = rng.random() < 0.5
        _, chunks = simulate(rows, devices, lambda _, n: n * rng.choice([1e-4, 1e-3, 0.1]))
        assert sorted(row for chunk in chunks for row in range(rows)[chunk]) == list(range(rows))
