"""A role's queues on one device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyopencl as cl

from ...language.model import Queue


class Queues(Mapping[str | int, cl.CommandQueue]):
    """A role's queues, by name and by position. Unnamed ones have their positions as keys."""

    def __init__(self, context: cl.Context, device: cl.Device, wanted: Sequence[Queue]) -> None:
        self._in_order = [cl.CommandQueue(context, device, _properties(queue)) for queue in wanted]
        self._by_key: dict[str | int, cl.CommandQueue] = {
            position if queue.name == str(position) else queue.name: self._in_order[position]
            for position, queue in enumerate(wanted)
        }

    def finish(self) -> None:
        """Wait until every queue has done its work."""
        for queue in self._in_order:
            queue.finish()

    def __getitem__(self, key: str | int) -> cl.CommandQueue:
        if isinstance(key, int) and -len(self) <= key < len(self):
            return self._in_order[key]
        return self._by_key[key]

    def __iter__(self) -> Iterator[str | int]:
        return iter(self._by_key)

    def __len__(self) -> int:
        return len(self._in_order)

    def __repr__(self) -> str:
        return f"<Queues {', '.join(map(str, self))}>"


def _properties(queue: Queue) -> Any:
    bits = cl.command_queue_properties
    return (
        queue.profiling * bits.PROFILING_ENABLE
        | queue.out_of_order * bits.OUT_OF_ORDER_EXEC_MODE_ENABLE
    )
