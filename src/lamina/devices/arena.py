"""Packing a program's temporary buffers into one allocation."""

from __future__ import annotations

from bisect import insort
from collections.abc import Mapping, Sequence

from lamina.core.pool import ALIGNMENT


def plan_memory(sizes: Mapping[int, int], uses: Sequence[Sequence[int]]) -> tuple[dict[int, int], int]:
    """An offset for each buffer, and the arena's size. `uses` lists the buffers that each step touches.

    A buffer takes the tightest gap that is free from its first step to its last.
    """
    last_step = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    offsets: dict[int, int] = {}
    live: list[tuple[int, int, int]] = []  # (start, end, last step), by address
    total = 0
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer in offsets:
                continue
            live = [entry for entry in live if entry[2] >= step]
            size = -(-sizes[buffer] // ALIGNMENT) * ALIGNMENT
            ends = [0, *[end for _, end, _ in live]]
            gaps = [(start - end, end) for end, (start, _, _) in zip(ends, live) if start - end >= size]
            offsets[buffer] = offset = min(gaps)[1] if gaps else ends[-1]
            insort(live, (offset, offset + size, last_step[buffer]))
            total = max(total, offset + size)
    return offsets, total
