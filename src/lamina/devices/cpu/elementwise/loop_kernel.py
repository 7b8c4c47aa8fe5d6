"""The kernel for a fused region of elementwise ops and reductions.

Its index space is cut in three: the kept dimensions, the reduced ones, and one that lies along the vectors. Each value
is computed in the outermost loop that it can be, and reductions that need earlier ones get a pass of their own:

    vectors run along a reduced dimension ("rows")        otherwise
        for kept:                                             for kept:
            for each pass:                                        for vectors:
                for reduced:                                          for each pass:
                    for vectors: ...                                      for reduced: ...
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Flag, auto
from typing import Literal as Choice
from typing import NamedTuple

from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import DivisionByZero, IndexOutOfRange
from lamina.core.primitives.region import Literal, Region, RegionStep
from lamina.devices.common import elements
from lamina.devices.common.accumulators import Accumulator
from lamina.devices.common.elements import Complex, Element
from lamina.devices.common.regions import stages
from lamina.devices.cpu.runtime.task import AHEAD_BYTES, Task
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.jit import kernel
from lamina.kernel.target import Target
from lamina.kernel.values import Value

# A failing kernel returns the offending value above the number of the step, plus one.
_STEP_BITS = 12


class Access(NamedTuple):
    """How the kernel reaches one operand."""

    source: Choice["memory", "number", "position"]
    # The stride along the vectors, or None for any.
    step: int | None
    varies_in_reduction: bool


class _Loop(Flag):
    NONE = 0
    KEPT = auto()
    REDUCED = auto()
    VECTORS = auto()


def _lanes(region: Region, accesses: tuple[Access, ...], rows: bool, vector_bits: int) -> int:
    """Reductions and polynomials are chains that wait on themselves, so two registers take turns at them.

    Gathers wait on nothing, and each of their lanes is more code to compile.
    """
    gathers = not rows and any(x.source == "memory" and x.step is None for x in accesses)
    is_chain = region.reductions or costly_steps(region)
    steps = [(*step.operand_dtypes, step.dtype) for step in region.steps]
    sizes = [dtype.itemsize for dtype in (*region.inputs, *map(region.dtype, region.outputs))]
    if all(x.step in (0, 1) for x in accesses) and max(sizes) < 4 and not any(x.source == "position" for x in accesses):
        # A register's worth of narrow elements goes at once.
        widest = max([dtype.itemsize for dtypes in steps for dtype in dtypes], default=1)
        return vector_bits // (8 if max(widest, *sizes) == 1 else 16)
    return vector_bits // 32 * (2 if is_chain and not gathers else 1)


def _complex_order(region: Region, accesses: tuple[Access, ...], lanes: int, target: Target) -> list[int]:
    """Which complex element each lane holds. If nothing else has lanes, it is the order that is cheapest to shuffle."""
    dtypes = *region.inputs, *map(region.dtype, region.outputs)
    kinds = {(dtype, access.step) for dtype, access in zip(dtypes, accesses) if access.step != 0}
    if region.finds_index or len(kinds) != 1 or (kind := kinds.pop())[1] != 1 or not kind[0].is_complex:
        return list(range(lanes))
    register, run = target.lanes(elements.STORED[kind[0]]) // 2, 16 // kind[0].itemsize
    return sorted(range(lanes), key=lambda n: (n // (2 * register), n % register // run))


def costly_steps(region: Region) -> list[int]:
    return [n for n, step in enumerate(region.steps, len(region.inputs)) if step.primitive.is_costly]


def failure(region: Region, message: str | None, status: int) -> Exception:
    step = region.steps[status % (1 << _STEP_BITS) - 1]
    if step.primitive is p.checked:
        return IndexOutOfRange((message or step.message).format(status >> _STEP_BITS))
    return DivisionByZero(f"{step.primitive.name}: integer division by zero")


class _Nest:
    """Emits the loops, and each value once in each loop body that needs it."""

    def __init__(self, k: Builder, region: Region, accesses: tuple[Access, ...], rows: bool, lanes: int = 0) -> None:
        self.k, self.region, self.accesses, self.rows = k, region, accesses, rows
        self.lanes, self.stages = lanes or _lanes(region, accesses, rows, k.target.vector_bits), stages(region)
        self.order = _complex_order(region, accesses, self.lanes, k.target)
        self.task = task = Task(k)
        self.words = [task.operand() for _ in accesses]
        self.kept, self.reduced = task.space(len(accesses)), task.space(len(accesses))
        self.length, self.steps = task.param(), task.params(len(accesses))
        self.scratch = task.scratch(ir.i64, 0)
        self.offsets: list[Value] = [k.constant(0)] * len(accesses)
        self.count: Value | None = None
        self.known: dict[int, Element] = {}
        self.loops = [self._operand_loops(access) for access in accesses[: len(region.inputs)]]
        for number, step in enumerate(region.steps, len(region.inputs)):
            loops = _Loop.NONE
            for operand in step.operands:
                loops |= _Loop.NONE if isinstance(operand, Literal) else self.loops[operand]
            of_result = _Loop.KEPT if rows else _Loop.KEPT | _Loop.VECTORS
            self.loops.append(of_result if number in region.reductions else loops)
        # Costly values that a pass keeps in scratch for the later ones, and where in a row's scratch this vector is.
        self.kept_for_later: dict[int, Value] = {}
        self.scratch_position: Value | None = None

    @staticmethod
    def _operand_loops(access: Access) -> _Loop:
        loops = _Loop.NONE if access.source == "number" else _Loop.KEPT
        return (
            loops
            | (_Loop.VECTORS if access.step != 0 else loops)
            | (_Loop.REDUCED if access.varies_in_reduction else loops)
        )

    # Values

    def _load(self, operand: int, dtype: DType) -> Element:
        access, word, offset = self.accesses[operand], self.words[operand], self.offsets[operand]
        type, lanes, count = elements.STORED[dtype], self.lanes, self.count
        if access.source == "number":
            return word.bits_as(type) if type is ir.f64 else word.to(type)
        step = self.steps[operand] if access.step is None else access.step
        if access.source == "position":
            return word + offset if access.step == 0 else word + offset + self.k.lane_numbers(lanes) * step
        if access.step == 0:
            lanes, count = 1, None
        if dtype.is_complex:
            pairs = word.as_pointer(type) + 2 * offset
            if access.step == 1:
                both = pairs.load(2 * lanes, None if count is None else 2 * count)
                return Complex(*[self.k.shuffle(both, both, [2 * n + part for n in self.order]) for part in (0, 1)])
            return Complex(*[(pairs + part).load(lanes, count, 2 * step) for part in (0, 1)])
        place = word.as_pointer(type) + offset
        return place.load(lanes, count, None if access.step in (0, 1) else step).to(elements.held(dtype))

    def _store(self, output: int, element: Element) -> None:
        operand, dtype = len(self.region.inputs) + output, self.region.dtype(self.region.outputs[output])
        access, type = self.accesses[operand], elements.STORED[dtype]
        lanes, count = (1, None) if access.step == 0 else (self.lanes, self.count)
        place = self.words[operand].as_pointer(type)
        if isinstance(element, Complex) and access.step == 1:
            order = [self.order.index(n) + part for n in range(lanes) for part in (0, lanes)]
            pairs = self.k.shuffle(element.real.spread(lanes), element.imag.spread(lanes), order)
            (place + 2 * self.offsets[operand]).store(pairs, None if count is None else 2 * count)
        elif isinstance(element, Complex):
            for part, value in enumerate(element):
                (place + 2 * self.offsets[operand] + part).store(value.spread(lanes), count, 2 * self.steps[operand])
        else:
            stride = None if access.step in (0, 1) else self.steps[operand]
            (place + self.offsets[operand]).store(element.to(type).spread(lanes), count, stride)

    def _active(self) -> Value | None:
        return None if self.count is None else self.k.constant(tuple(self.order), ir.i32) < self.count.to(ir.i32)

    def _check(self, number: int, step: RegionStep, first: Value, second: Value) -> None:
        k, active = self.k, self._active()
        is_bad = ~second if step.primitive is p.checked else second == 0
        if active is not None and is_bad.lanes > 1:
            is_bad &= active
        with k.when(k.any(is_bad)):
            limit = 1 << 62 - _STEP_BITS
            culprit = k.across(k.max, k.select(is_bad, k.max(k.min(first.to(ir.i64), limit), -limit), -limit))
            k.finish((culprit << _STEP_BITS) | (number - len(self.region.inputs) + 1))

    def _compute(self, number: int) -> Element:
        if number < len(self.region.inputs):
            return self._load(number, self.region.inputs[number])
        step = self.region.step(number)
        if number in self.kept_for_later and self.scratch_position is not None:
            return (self.kept_for_later[number].as_pointer(elements.held(step.dtype)) + self.scratch_position).load(
                self.lanes
            )
        operands = [elements.convert(self.value(x), dtype) for x, dtype in zip(step.operands, step.operand_dtypes)]
        if step.can_fail:
            self._check(number, step, *operands)  # type: ignore[arg-type]
        return elements.convert(elements.apply_step(step.primitive, *operands), step.dtype)

    def value(self, number: int | Literal) -> Element:
        if isinstance(number, Literal):
            return elements.literal(self.k, number.value)
        for needed in self._needed([number]):
            self.known[needed] = self._compute(needed)
        return self.known[number]

    def _needed(self, targets: Iterable[int | Literal], given: Container[int] = ()) -> list[int]:
        """What is yet to be computed for `targets`, in order, without looking behind what is `given`."""
        needed = {x for x in targets if not isinstance(x, Literal) and x not in self.known}
        pending = list(needed)
        while pending:
            number = pending.pop()
            if number >= len(self.region.inputs) and number not in self.kept_for_later and number not in given:
                fresh = (
                    {x for x in self.region.step(number).operands if not isinstance(x, Literal)}
                    - needed
                    - self.known.keys()
                )
                needed |= fresh
                pending += fresh
        return sorted(needed)

    def hoist(self, targets: Iterable[int | Literal], outside: _Loop) -> None:
        """Compute what `targets` need that can be computed before the loops in `outside` are entered."""
        stage = max([self.stages[number] for number in self.known], default=0)
        for number in self._needed(targets):
            if not self.loops[number] & outside and self.stages[number] <= stage:
                self.value(number)

    # Loops

    @contextmanager
    def _body(self, offsets: list[Value]) -> Iterator[None]:
        outer = self.known, self.offsets, self.count
        self.known, self.offsets = dict(self.known), [a + b for a, b in zip(self.offsets, offsets)]
        yield
        self.known, self.offsets, self.count = outer

    def _vectors(self, start: Value | int, length: Value) -> Iterator[Value]:
        for first, count in self.k.vectors(length, self.lanes):
            steps = [step if access.step is None else access.step for access, step in zip(self.accesses, self.steps)]
            with self._body([(first + start) * step for step in steps]):
                self.count = count
                yield first

    def _store_all(self, outputs: list[int]) -> None:
        values = [
            self.value(self.region.outputs[output]) for output in outputs
        ]  # first, as stores may overwrite inputs
        for output, value in zip(outputs, values):
            self._store(output, value)

    def _fetch_later_columns(self) -> None:
        """Going down columns, each row of each operand is a stream of its own: more than a processor follows."""
        dtypes = *self.region.inputs, *map(self.region.dtype, self.region.outputs)
        for access, word, offset, dtype in zip(self.accesses, self.words, self.offsets, dtypes):
            if access == ("memory", 1, True):
                (word.as_pointer(ir.u8) + (offset * dtype.itemsize + AHEAD_BYTES)).prefetch()

    def _pass(self, reductions: list[int], outputs: list[int], later: list[int | Literal]) -> None:
        k, steps = self.k, [self.region.step(number) for number in reductions]
        targets = [*[step.operands[0] for step in steps], *[self.region.outputs[output] for output in outputs]]
        self.hoist(targets, _Loop.REDUCED | (_Loop.VECTORS if self.rows else _Loop.NONE))
        accumulators = [Accumulator(k, step.primitive, step.operand_dtypes[0], self.lanes) for step in steps]
        padded_length, to_keep = (self.length + self.lanes - 1) & -self.lanes, {}
        if self.rows:
            for number in (
                set(self._needed(targets))
                & set(self._needed(later, self.region.reductions))
                & set(costly_steps(self.region)) - set(self.kept_for_later)
            ):
                if _Loop.VECTORS in self.loops[number] and not self.region.dtype(number).is_complex:
                    room = self.scratch + costly_steps(self.region).index(number) * self.reduced.count * padded_length
                    to_keep[number] = room.address

        def body(position: Value) -> None:
            for step, accumulator in zip(steps, accumulators):
                accumulator.update(self.value(step.operands[0]), position, self._active() if self.rows else None)
            self._store_all(outputs)

        for position, offsets in self.reduced.walk():
            with self._body(offsets):
                if not self.rows:
                    self._fetch_later_columns()
                    body(position)
                    continue
                self.hoist(targets, _Loop.VECTORS)
                for first in self._vectors(0, self.length):
                    self.scratch_position = position * padded_length + first
                    body(position * self.length + first + k.lane_numbers(self.lanes))
                    for number, address in to_keep.items():
                        value = self.value(number)
                        assert isinstance(value, Value)
                        (address.as_pointer(value.type) + self.scratch_position).store(value)
        self.kept_for_later |= to_keep
        for number, step, accumulator in zip(reductions, steps, accumulators):
            self.known[number] = elements.convert(accumulator.result(across_lanes=self.rows), step.dtype)

    def _passes(self) -> None:
        region, accesses = self.region, self.accesses[len(self.region.inputs) :]
        inner = [n for n, x in enumerate(accesses) if x.varies_in_reduction or (self.rows and x.step != 0)]
        reductions = [number for number in self._needed(region.outputs) if number in region.reductions]
        last = max(
            [*[self.stages[n] - 1 for n in reductions], *[self.stages[region.outputs[n]] for n in inner]], default=-1
        )
        for stage in range(last + 1):
            outputs = [n for n in inner if self.stages[region.outputs[n]] == stage]
            later: list[int | Literal] = [region.outputs[n] for n in inner if self.stages[region.outputs[n]] > stage]
            later += [region.step(n).operands[0] for n in reductions if self.stages[n] > stage + 1]
            self._pass([n for n in reductions if self.stages[n] == stage + 1], outputs, later)
        self.kept_for_later = {}
        self._store_all([n for n in range(len(accesses)) if n not in inner])

    def emit(self, rows: Sequence[Value], columns: Sequence[Value]) -> None:
        """The loops over a range of the kept positions, and unless they are reduced, a range along the vectors."""
        outputs, (start, stop) = self.region.outputs, columns
        self.hoist(outputs, _Loop.KEPT)
        for _, offsets in self.kept.walk(*rows):
            with self._body(offsets):
                if self.rows:
                    self._passes()
                    continue
                self.hoist(outputs, _Loop.VECTORS | _Loop.REDUCED)
                for _ in self._vectors(start, stop - start):
                    self._passes()
        self.task.done()


@kernel
def loop(k: Builder, region: Region, accesses: tuple[Access, ...], rows: bool, lanes: int) -> None:
    """Operands: the inputs, then the outputs. With `lanes` of 0, vectors are as wide as suits the target.

    Parameters: the kept space, the reduced space, the length along the vectors and each operand's stride there, and a
    chunk's rows and columns with the number of chunks across. In scratch, each costly step has 8 bytes for each
    element of a row, padded to whole vectors.
    """
    nest = _Nest(k, region, accesses, rows, lanes)
    task = nest.task
    rows_per_chunk, columns_per_chunk, blocks = task.params(3)
    kept = task.share(task.chunk // blocks, rows_per_chunk, nest.kept.count)
    nest.emit(kept, task.share(task.chunk % blocks, columns_per_chunk, nest.length))


@kernel
def epilogue(k: Builder, region: Region, accesses: tuple[Access, ...], in_sums: tuple[int, ...], width: int) -> None:
    """`loop` without reductions, for a product to call on a finished block.

    That passes last the address of its sums, which is that of the operands `in_sums`, and the block's rows and columns.
    If every block has the same few columns, their number is the `width`, which is otherwise 0.
    """
    nest, sums = _Nest(k, region, accesses, False), k.argument()
    nest.words = [sums if number in in_sums else word for number, word in enumerate(nest.words)]
    rows, (start, stop) = [k.argument(), k.argument()], [k.argument(), k.argument()]
    nest.emit(rows, [start, start + width if width else stop])
