"""Lowering elementwise ops and reductions: which dimension the vectors take, and how the work is cut."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import repeat
from typing import NamedTuple

from lamina.base.bounded_cache import memoized
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.graphs.extent import computed
from lamina.core.graphs.schedule import POSITIONS, Place, following
from lamina.core.layout import Shape
from lamina.core.primitives.region import Literal, Region
from lamina.devices.common import regions
from lamina.devices.common.spaces import Dim, ceil_div, coalesce, count, dims_of, round_up
from lamina.devices.cpu.elementwise import loop_kernel
from lamina.devices.cpu.elementwise.loop_kernel import Access
from lamina.devices.cpu.elementwise.transpose import try_transposing
from lamina.devices.cpu.lines import lanes_for
from lamina.devices.cpu.runtime.program import CHUNK_WORK, CpuProgram, items_per_chunk
from lamina.devices.cpu.runtime.task import space
from lamina.kernel.target import host_target
from lamina.kernel.values import SHUFFLED_STRIDES

# A dimension shorter than this leaves too many lanes idle to be worth its unit stride.
_SHORT = 6
# So many rows of so few elements get a kernel whose vectors are no wider than they need be.
_NARROW, _MANY_ROWS = 8, 1024
# Reading with a large stride, a chunk is this many columns wide, so that the lines it touches stay in cache.
_STRIDED_COLUMNS = 32
# Summing down columns, this many rows are read side by side; more would defeat the prefetcher.
_ROWS_AT_ONCE = 16
# A reduction's parts leave no more results than this, or than its largest operand has elements.
_PARTIAL_RESULTS = 1 << 18


class _Traits(NamedTuple):
    cost: int
    scratch_values: int
    finds_index: bool
    can_fail: bool
    stages: list[int]
    only_copies: bool


@memoized
def _traits(region: Region) -> _Traits:
    costly, stages = len(loop_kernel.costly_steps(region)), regions.stages(region)
    can_fail = any(step.can_fail for step in region.steps)
    is_one_step = len(region.inputs) == len(region.steps) == len(region.outputs) == 1
    only_copies = (
        is_one_step and region.steps[0].primitive in (p.convert, p.fill) and region.dtype(0) is region.dtype(1)
    )
    cost = 1 + len(region.steps) // 8 + 2 * costly
    return _Traits(cost, costly if region.reductions else 0, region.finds_index, can_fail, stages, only_copies)


_shared = lru_cache(Access)


def access(place: Place, step: int, varies_in_reduction: bool = False) -> Access:
    if place.spec.is_number and not place.spec.dtype.is_complex:
        return _shared("number", 0, False)
    if place.buffer == POSITIONS:
        return _shared("position", step if step in (0, 1) else None, varies_in_reduction)
    return _shared("memory", next((x for x in (0, 1, *SHUFFLED_STRIDES) if x == step), None), varies_in_reduction)


def _distance(dim: Dim, leader: int, inputs: int) -> int:
    """The leading operand's stride. Where that one is broadcast, the shortest among the first `inputs`."""
    return abs(dim.strides[leader]) or min([abs(step) for step in dim.strides[:inputs] if step], default=1 << 62)


def run_region(
    program: CpuProgram,
    region: Region,
    inputs: Sequence[Place],
    outputs: Sequence[Place],
    shape: Shape,
    axes: tuple[int, ...] = (),
    message: str | None = None,
) -> None:
    """Launch a region over `shape`, reducing `axes`. `message` replaces that of a `checked` step."""
    places, traits = [*inputs, *outputs], _traits(region)
    dims = dims_of(places, shape)
    # A reduction follows its largest input through memory, and an elementwise op its result.
    leader = len(inputs)
    if axes:
        sizes = [(place.buffer >= 0, place.spec.nbytes) for place in inputs]
        leader = sizes.index(max(sizes)) if sizes else 0
    order: Sequence[int] = range(len(shape))
    if not (places[leader].spec.is_row_major and places[leader].spec.shape == shape):
        order = sorted(order, key=lambda axis: -_distance(dims[axis], leader, len(inputs) if axes else 0))
    kept = coalesce([dims[axis] for axis in order if axis not in axes])
    if not count(kept) or (traits.only_copies and try_transposing(program, inputs[0], outputs[0], kept)):
        return
    reduced = coalesce([dims[axis] for axis in (axes if traits.finds_index else order) if axis in axes]) if axes else []
    loops = _Loops(program, region, places, kept, reduced, leader, message)
    if not reduced:
        loops.launch(False)
    elif not loops.part_size():
        loops.launch(loops.vectors_are_reduced())
    elif not loops.can_split() and not traits.finds_index:
        _run_in_stages(program, region, inputs, outputs, shape, axes)
    else:
        loops.run()


def _run_in_stages(
    program: CpuProgram,
    region: Region,
    inputs: Sequence[Place],
    outputs: Sequence[Place],
    shape: Shape,
    axes: tuple[int, ...],
) -> None:
    """Finish the reductions that wait for no other first, so that each pass can be cut into parts."""
    first = [number for number in region.reductions if _traits(region).stages[number] == 1]
    row = tuple([1 if axis in axes else size for axis, size in enumerate(shape)])
    known = dict(enumerate(inputs))
    results = [program.temporary(region.dtype(n), row, following(row, [x.spec for x in inputs])) for n in first]
    part, taken = region.part(first)
    run_region(program, part, [known[number] for number in taken], results, shape, axes)
    known |= zip(first, results)
    is_done = len(first) == len(region.reductions)
    for size in {x.spec.numel for x in outputs} if is_done else [None]:
        chosen = [(number, x) for number, x in zip(region.outputs, outputs) if size in (None, x.spec.numel)]
        part, taken = region.part([number for number, _ in chosen], first)
        space = (chosen[0][1].spec.shape, ()) if is_done else (shape, axes)
        run_region(program, part, [known[number] for number in taken], [x for _, x in chosen], *space)


class _Loops(NamedTuple):
    program: CpuProgram
    region: Region
    places: list[Place]
    kept: list[Dim]
    reduced: list[Dim]
    leader: int
    message: str | None

    def vectors_are_reduced(self) -> bool:
        if not self.reduced or not count(self.reduced):
            return False
        inputs = len(self.region.inputs)

        def merit(dims: list[Dim]) -> tuple[int, bool, int]:
            gathers = any(step not in (0, 1) for step in dims[-1].strides[:inputs])
            return min(dims[-1].size, _SHORT), not gathers, -_distance(dims[-1], self.leader, inputs)

        return not self.kept or merit(self.reduced) >= merit(self.kept)

    def part_size(self) -> int:
        """How much of the outermost reduced dimension to reduce at a time, or 0 for all of it.

        It depends on sizes alone, so threads cannot change a result.
        """
        total = count(self.reduced)
        if total < 4 * _ROWS_AT_ONCE:
            return 0
        inner = total // self.reduced[0].size
        if not self.vectors_are_reduced():
            step = ceil_div(max(_ROWS_AT_ONCE, CHUNK_WORK // 2 // self.kept[-1].size), inner)
            # Operands that broadcast against each other span a space far larger than any of them.
            room = max(_PARTIAL_RESULTS, *[place.spec.numel for place in self.places])
            step = max(step, ceil_div(self.reduced[0].size * count(self.kept), room))
        elif count(self.kept) < 16:
            step = round_up(ceil_div(2 * CHUNK_WORK, inner), 64 if inner == 1 else 1)
        else:
            return 0
        return step if self.reduced[0].size >= 2 * step else 0

    def run(self) -> None:
        if (step := self.part_size()) and self.can_split():
            return self._split(step, self.vectors_are_reduced())
        self.launch(self.vectors_are_reduced())

    def _is_inner(self, operand: int) -> bool:
        return any(dim.strides[operand] for dim in self.reduced)

    def can_split(self) -> bool:
        region, traits = self.region, _traits(self.region)
        inner = [number for n, number in enumerate(region.outputs, len(region.inputs)) if self._is_inner(n)]
        return not traits.finds_index and max(traits.stages) == 1 and not any(traits.stages[number] for number in inner)

    def _split(self, step: int, rows: bool) -> None:
        """Cut the outermost reduced dimension into parts of `step`, reduce each, and then reduce the parts."""
        region, (outer, *others), inputs = self.region, self.reduced, list(range(len(self.region.inputs)))
        outputs = range(len(inputs), len(self.places))
        inner, final = [n for n in outputs if self._is_inner(n)], [n for n in outputs if not self._is_inner(n)]
        first, second = _halves(region, tuple([n - len(inputs) for n in inner]))
        parts, width = ceil_div(outer.size, step), count(self.kept)
        partials = [self.program.temporary(first.dtype(number), (parts, width)) for number in region.reductions]

        def select(dim: Dim, before: list[int], partial_stride: int, after: list[int]) -> Dim:
            strides = [dim.strides[n] for n in before] + [partial_stride] * len(partials)
            return Dim(dim.size, (*strides, *[dim.strides[n] for n in after]))

        dense = layout.dense_strides(tuple([dim.size for dim in self.kept]))
        whole = outer.size // step
        for start, number, size in ((0, whole, step), (whole, 1, outer.size - whole * step)):
            if size:
                places = [_advanced(place, start * step * stride) for place, stride in zip(self.places, outer.strides)]
                places = [
                    *places[: len(inputs)],
                    *[_advanced(x, start * width) for x in partials],
                    *[places[n] for n in inner],
                ]
                kept = [select(Dim(number, tuple([step * stride for stride in outer.strides])), inputs, width, inner)]
                kept += [select(dim, inputs, stride, inner) for dim, stride in zip(self.kept, dense)]
                reduced = [select(dim, inputs, 0, inner) for dim in (Dim(size, outer.strides), *others)]
                self._replace(region=first, places=places, kept=kept, reduced=reduced).launch(rows)
        places = [*self.places[: len(inputs)], *partials, *[self.places[n] for n in final]]
        kept = [select(dim, inputs, stride, final) for dim, stride in zip(self.kept, dense)]
        reduced = [select(Dim(parts, (0,) * len(self.places)), inputs, width, final)]
        self._replace(region=second, places=places, kept=kept, reduced=reduced, leader=len(inputs)).run()

    def launch(self, rows: bool) -> None:
        region, traits, operands = self.region, _traits(self.region), len(self.places)
        kept, reduced = list(self.kept), list(self.reduced)
        if rows:
            along = reduced.pop()
        elif kept:
            long_enough = [n for n, dim in enumerate(kept) if dim.size >= (_SHORT // 2 if kept[-1].size < 3 else 0)]
            along = kept.pop(long_enough[-1] if long_enough else -1)
        else:
            along = Dim(1, (1,) * operands)
        varying: Iterable[bool] = map(any, zip(*[dim.strides for dim in reduced])) if reduced else repeat(False)
        if not (inner := count(reduced)):  # then no stride tells
            varying = [varies or 0 in place.spec.shape for varies, place in zip(varying, self.places)]
        accesses, outer = tuple(map(access, self.places, along.strides, varying)), count(kept)

        work_per_element, columns = traits.cost * (inner or 1), along.size
        if not rows:
            is_scattered = outer > 1 and any(x.step is None and x.source == "memory" for x in accesses)
            widest = items_per_chunk(along.size, work_per_element)
            widest = max(_STRIDED_COLUMNS, along.size >> 10) if is_scattered else round_up(widest, 64)
            columns = computed(min, columns, widest)
        rows_per_chunk, blocks = items_per_chunk(outer, columns * work_per_element), ceil_div(along.size, columns)
        rows_per_chunk = max(rows_per_chunk, outer * blocks >> 16)
        padded_row = inner * round_up(along.size, host_target().vector_bits // 8) if rows else 0
        spaces = space(kept, operands), space(reduced, operands)
        is_narrow = 1 < along.size <= _NARROW and outer * inner >= _MANY_ROWS
        self.program.launch(
            loop_kernel.loop(region, accesses, rows, lanes_for(along.size, _NARROW) if is_narrow else 0),
            self.places,
            [*spaces, along.size, *along.strides, rows_per_chunk, columns, blocks],
            chunks=ceil_div(outer, rows_per_chunk) * blocks,
            work=outer * along.size * work_per_element,
            scratch_bytes=8 * traits.scratch_values * padded_row,
            failure=partial(loop_kernel.failure, region, self.message) if traits.can_fail else None,
        )


def _advanced(place: Place, elements: int) -> Place:
    return place._replace(offset=place.offset + elements * place.spec.dtype.itemsize)


@memoized
def _halves(region: Region, inner: tuple[int, ...]) -> tuple[Region, Region]:
    """A region that gives partial results and the outputs numbered in `inner`, and one that finishes the job.

    The second takes the partial results after the region's own inputs.
    """
    reductions, inputs = region.reductions, len(region.inputs)
    widened = [
        step._replace(dtype=dtypes.widened(step.dtype)) if number in reductions else step
        for number, step in enumerate(region.steps, inputs)
    ]
    first = replace(region, steps=tuple(widened), outputs=(*reductions, *[region.outputs[n] for n in inner]))

    def moved(number: int | Literal) -> int | Literal:
        return number if isinstance(number, Literal) or number < inputs else number + len(reductions)

    steps = [
        step._replace(operands=(inputs + reductions.index(n),) if n in reductions else tuple(map(moved, step.operands)))
        for n, step in enumerate(region.steps, inputs)
    ]
    outputs = [
        number + len(reductions) * (number >= inputs) for n, number in enumerate(region.outputs) if n not in inner
    ]
    return first, Region((*region.inputs, *map(first.dtype, reductions)), tuple(steps), tuple(outputs))
