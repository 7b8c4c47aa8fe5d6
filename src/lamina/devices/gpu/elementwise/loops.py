"""Fused elementwise ops and reductions.

Without a reduction, a thread takes one element. With one, a *team* of threads takes a row: each reduces its share, and
they join their results through shared memory. Reductions that need earlier ones get a pass of their own. When the rows
are too few to fill the GPU they are cut into parts, and each pass is a launch that leaves its partial results in
memory. The cut depends on sizes alone, so results repeat bit for bit.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lamina.core import dtypes
from lamina.core.graphs.schedule import Place
from lamina.core.layout import Shape
from lamina.core.primitives.region import Region
from lamina.devices.common import elements
from lamina.devices.common.accumulators import Accumulator
from lamina.devices.common.elements import Element
from lamina.devices.common.regions import stages
from lamina.devices.common.spaces import Dim, ceil_div, coalesce, count, dims_of
from lamina.devices.gpu.elementwise.evaluation import Evaluation, errors_of, needed_for
from lamina.devices.gpu.runtime.arguments import THREADS, Check, Operand, Space, computed, divided, item, offsets
from lamina.devices.gpu.runtime.program import GpuProgram
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.values import Pointer, Value

# This many groups fill a large GPU.
BUSY_GROUPS = 512
# A thread reduces at least the first of these if it can, and at most the second.
_LEAST_SHARE, _MOST_SHARE = 16, 2048
# An accumulator has at most two parts, of at most eight bytes.
_STATE_WORDS = 2


def walk(dims: Sequence[Dim], operands: int) -> list[Dim]:
    """The fewest dimensions that a kernel can take for these: at least one."""
    return coalesce(dims) or [Dim(1, (0,) * operands)]


class Lines(NamedTuple):
    """Some tensors as lines along one dimension, with each tensor's stride along them."""

    space: Any
    length: Any
    steps: Any


def lines_of(places: Sequence[Place], dim: int, shape: Shape) -> Lines:
    dims = [Dim(*each) for each in zip(shape, zip(*[place.spec.strides for place in places]))]
    return Lines(walk([*dims[:dim], *dims[dim + 1 :]], len(places)), *dims[dim])


def _elementwise(k: Builder, size: Value, region: Region, operands: list[Operand], space: Space, check: Check) -> None:
    Evaluation(k, region, operands, offsets(space, item(k, size)), check).store(range(len(region.outputs)))


class _Teams(NamedTuple):
    """How threads share `rows` rows of `length`. A team's members are `spacing` threads apart."""

    rows: Any
    length: Any
    members: Any
    spacing: Any
    parts: Any
    # How many of the parts this launch has groups for.
    launched: Any


@dataclass(frozen=True)
class _Passes:
    region: Region
    # For each output, whether it has an element for every position, and not one for each row.
    is_inner: tuple[bool, ...]
    has_teams: bool
    # If rows are cut into parts: the one pass that this launch makes.
    only: int | None = None

    def reductions(self, stage: int) -> list[int]:
        needed, known = needed_for(self.region, self.region.outputs), stages(self.region)
        return [n for n in self.region.reductions if n in needed and known[n] == stage + 1]

    def outputs(self, stage: int) -> list[int]:
        known = stages(self.region)
        return [n for n, number in enumerate(self.region.outputs) if self.is_inner[n] and known[number] == stage]

    @property
    def last(self) -> int:
        """The stage at which every reduction is known."""
        known = stages(self.region)
        return max([known[number] for number in self.region.outputs])


class Team:
    """Threads that join their accumulators. Every thread of the group must take part."""

    def __init__(self, thread: Value, member: Value, members: Value | int, spacing: Value | int) -> None:
        self.thread, self.member, self.members, self.spacing = thread, member, members, spacing
        self._arrays: dict[tuple[int, ir.Type], Pointer] = {}

    def join(self, accumulator: Accumulator) -> None:
        """Leave the whole team's result with each member."""
        k, state = self.thread.k, accumulator.state
        for key in [(n, part.type) for n, part in enumerate(state) if (n, part.type) not in self._arrays]:
            self._arrays[key] = k.shared(key[1], THREADS)
        pairs = [(self._arrays[n, part.type], part) for n, part in enumerate(state)]
        half = k.var(self.members)
        with k.forever():
            with k.when(self.member < half):
                for array, part in pairs:
                    array[self.thread] = part
            k.barrier()
            half >>= 1
            k.break_if(half == 0)
            with k.when(self.member < half):
                accumulator.merge([array[self.thread + half * self.spacing] for array, _ in pairs])
        for array, part in pairs:
            part.set(array[self.thread - self.member * self.spacing])
        k.barrier()


def _reduce(
    k: Builder,
    passes: _Passes,
    operands: list[Operand],
    kept: Space,
    reduced: Space,
    teams: _Teams,
    partials: Operand,
    check: Check,
) -> None:
    region, (group, thread) = passes.region, k.workgroup(THREADS)
    block, part = divided(group, teams.launched)
    rest, beside = divided(thread, teams.spacing)
    above, member = divided(rest, teams.members)
    row = block * (THREADS // teams.members) + above * teams.spacing + beside
    # A team without a row still meets the barriers, and its loops are empty.
    is_real, row = row < teams.rows, k.min(row, teams.rows - 1)
    team, start = Team(thread, member, teams.members, teams.spacing), offsets(kept, row)
    share = (teams.length + teams.parts - 1) // teams.parts
    known: dict[int, Element] = {}

    def saved(number: int, accumulator: Accumulator, part: Value) -> list[Pointer]:
        first = ((region.reductions.index(number) * teams.parts + part) * teams.rows + row) * _STATE_WORDS
        return [(partials.pointer + first + n).cast(each.type) for n, each in enumerate(accumulator.state)]

    for stage in range(passes.last + 1 if passes.only is None else passes.only + 1):
        steps = {number: region.step(number) for number in passes.reductions(stage)}
        accumulators = {
            n: Accumulator(k, step.primitive, computed(k.target, step.operand_dtypes[0]), 1)
            for n, step in steps.items()
        }
        if passes.only not in (None, stage):
            for each in k.loop(member, k.select(is_real, teams.parts, 0), teams.members):
                for number, accumulator in accumulators.items():
                    accumulator.merge([pointer.load() for pointer in saved(number, accumulator, each)])
        elif steps or passes.outputs(stage):
            stop = k.select(is_real, k.min((part + 1) * share, teams.length), 0)
            for position in k.loop(part * share + member, stop, teams.members):
                here = Evaluation(k, region, operands, offsets(reduced, position, start), check, known)
                for number, accumulator in accumulators.items():
                    accumulator.update(here.value(steps[number].operands[0]), position, None)
                here.store(passes.outputs(stage))
        for number, accumulator in accumulators.items():
            if passes.has_teams:
                team.join(accumulator)
            dtype = computed(k.target, steps[number].dtype)
            known[number] = elements.convert(accumulator.result(across_lanes=False), dtype)
            if passes.only == stage:
                with k.when(is_real & (member == 0)):
                    for pointer, value in zip(saved(number, accumulator, part), accumulator.state):
                        pointer.store(value)
    if passes.only in (None, passes.last):
        with k.when(is_real & (member == 0) & (part == 0)):
            outer = [n for n, is_inner in enumerate(passes.is_inner) if not is_inner]
            Evaluation(k, region, operands, start, check, known).store(outer)


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def _teams(rows: int, length: int, runs_along_rows: bool) -> _Teams:
    """Neighbouring threads read neighbouring elements: as one team if those are in one row, and else as several."""
    members = min(_power_of_two(ceil_div(length, _LEAST_SHARE)), THREADS)
    if runs_along_rows:
        members = min(members * 2, THREADS) if members > 1 else 1
    elif rows >= BUSY_GROUPS * THREADS // 4 and length <= _MOST_SHARE:
        members = 1
    else:
        members = min(members, THREADS // min(_power_of_two(rows), 32))
    share, blocks = ceil_div(length, members), ceil_div(rows * members, THREADS)
    parts = max(min(BUSY_GROUPS // blocks, share // (2 * _LEAST_SHARE)), ceil_div(share, _MOST_SHARE), 1)
    return _Teams(rows, length, members, 1 if runs_along_rows else THREADS // members, parts, parts)


def reduce_over(
    program: GpuProgram,
    region: Region,
    places: Sequence[Place],
    kept: Sequence[Dim],
    reduced: Sequence[Dim],
    is_inner: Sequence[bool],
    leader: int,
) -> None:
    """Launch a region with reductions. Threads follow operand number `leader` through memory."""
    if not count(kept):
        return
    kept, reduced = walk(kept, len(places)), walk(reduced, len(places))
    steps = [abs(dims[-1].strides[leader]) or 1 << 62 for dims in (reduced, kept)]
    teams = _teams(count(kept), count(reduced), steps[0] <= steps[1])
    passes = _Passes(region, tuple(is_inner), teams.members > 1)
    blocks = ceil_div(teams.rows * teams.members, THREADS)
    check = program.check(errors_of(region), places[len(region.inputs) :])
    if teams.parts == 1:
        return program.launch(_reduce, blocks, passes, places, kept, reduced, teams, None, check)
    partials = program.temporary(dtypes.int64, (len(region.reductions), teams.parts, teams.rows, _STATE_WORDS))
    for stage in range(passes.last + 1):
        launched = teams.parts if stage < passes.last or passes.outputs(stage) else 1
        one = _Passes(region, passes.is_inner, passes.has_teams, stage), places, kept, reduced
        program.launch(_reduce, blocks * launched, *one, teams._replace(launched=launched), partials, check)


def run_region(
    program: GpuProgram, region: Region, inputs: Sequence[Place], outputs: Sequence[Place], shape: Shape, axes: Shape
) -> None:
    places = [*inputs, *outputs]
    dims, leader = dims_of(places, shape), len(inputs)
    if region.reductions and inputs:
        leader = max(range(len(inputs)), key=lambda n: (inputs[n].buffer >= 0, inputs[n].spec.nbytes))
    order = sorted(range(len(shape)), key=lambda axis: -(abs(dims[axis].strides[leader]) or 1 << 62))
    kept = [dims[axis] for axis in order if axis not in axes]
    if not region.reductions and not axes:
        space, check = walk(kept, len(places)), program.check(errors_of(region), outputs)
        return program.for_each(_elementwise, count(space), region, places, space, check)
    finds_index = any(region.step(number).primitive.name.startswith("arg") for number in region.reductions)
    reduced = [dims[axis] for axis in (axes if finds_index else order) if axis in axes]
    shapes = [((1,) * len(shape) + x.spec.shape)[len(x.spec.shape) :] for x in outputs]
    is_inner = [any(each[axis] != 1 for axis in axes) for each in shapes]
    reduce_over(program, region, places, kept, reduced, is_inner, leader)
