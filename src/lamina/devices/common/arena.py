"""Packing a program's temporary buffers into one allocation."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Mapping, Sequence
from itertools import accumulate
from operator import itemgetter

from lamina.core.memory.pool import ALIGNMENT

# An arena of this size is worth a second try at packing it.
_LARGE_BYTES = 16 << 20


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
    """An offset for each buffer, and the arena's size. `uses` lists the buffers that each step touches."""
    rounded = {buffer: -(-size // ALIGNMENT) * ALIGNMENT for buffer, size in sizes.items()}
    plan = _in_order(rounded, uses)
    return plan if plan[1] < _LARGE_BYTES else min(plan, _from_the_peak(rounded, uses), key=itemgetter(1))


def _last_steps(uses: Sequence[Sequence[int]]) -> dict[int, int]:
    return {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}


def _in_order(sizes: Mapping[int, int], uses: Sequence[Sequence[int]]) -> tuple[dict[int, int], int]:
    """A buffer takes the tightest gap that is free from its first step to its last."""
    last_step = _last_steps(uses)
    offsets: dict[int, int] = {}
    gaps, total = _Gaps(), 0
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer not in offsets:
                offsets[buffer] = gaps.take(sizes[buffer])
        total = max(total, gaps.top)
        for buffer in set(buffers):
            if last_step[buffer] == step:
                gaps.free(offsets[buffer], offsets[buffer] + sizes[buffer])
    return offsets, total


def _from_the_peak(sizes: Mapping[int, int], uses: Sequence[Sequence[int]]) -> tuple[dict[int, int], int]:
    """Pack what the fullest step needs without gaps, and go on from there both forwards and backwards."""
    last, from_end = _last_steps(uses), _last_steps(uses[::-1])
    first, changes = {buffer: len(uses) - 1 - step for buffer, step in from_end.items()}, [0] * (len(uses) + 1)
    for buffer in last:
        changes[first[buffer]] += sizes[buffer]
        changes[last[buffer] + 1] -= sizes[buffer]
    peak, _ = max(enumerate(accumulate(changes)), key=itemgetter(1))
    live = [buffer for buffer in last if first[buffer] <= peak <= last[buffer]]
    (later, size), (earlier, other) = (_in_order(sizes, [live, *x]) for x in (uses[peak + 1 :], uses[:peak][::-1]))
    return earlier | later, max(size, other)
