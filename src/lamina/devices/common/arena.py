"""Packing a program's temporary buffers into one allocation."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Mapping, Sequence

from lamina.core.memory.pool import ALIGNMENT


class _Gaps:
    """The free stretches below `top`, from where on everything is free. None touches another, or the top."""

    def __init__(self) -> None:
        self.top = 0
        self._by_size: list[tuple[int, int]] = []  # (size, start)
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}

    def take(self, size: int) -> int:
        """The start of the tightest gap that is large enough, or else the top."""
        if (tightest := bisect_left(self._by_size, (size, 0))) == len(self._by_size):
            self.top += size
            return self.top - size
        start, end = self._remove(self._by_size[tightest][1])
        self.free(start + size, end)
        return start

    def free(self, start: int, end: int) -> None:
        if start == end:
            return
        if start in self._starts:
            start, _ = self._remove(self._starts[start])
        if end in self._ends:
            _, end = self._remove(end)
        if end == self.top:
            self.top = start
        else:
            insort(self._by_size, (end - start, start))
            self._ends[start], self._starts[end] = end, start

    def _remove(self, start: int) -> tuple[int, int]:
        end = self._ends.pop(start)
        del self._starts[end], self._by_size[bisect_left(self._by_size, (end - start, start))]
        return start, end


def plan_memory(sizes: Mapping[int, int], uses: Sequence[Sequence[int]]) -> tuple[dict[int, int], int]:
    """An offset for each buffer, and the arena's size. `uses` lists the buffers that each step touches.

    A buffer takes the tightest gap that is free from its first step to its last.
    """
    last_step = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    rounded = {buffer: -(-sizes[buffer] // ALIGNMENT) * ALIGNMENT for buffer in last_step}
    offsets: dict[int, int] = {}
    gaps, total = _Gaps(), 0
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer not in offsets:
                offsets[buffer] = gaps.take(rounded[buffer])
        total = max(total, gaps.top)
        for buffer in set(buffers):
            if last_step[buffer] == step:
                gaps.free(offsets[buffer], offsets[buffer] + rounded[buffer])
    return offsets, total
