"""Gather and scatter, with a thread for each selected element. A bad index is reported, and touches no memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple
from typing import Literal as Choice

from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.determinism import determinism
from lamina.core.errors import IndexOutOfRange
from lamina.core.graphs.schedule import Call, Place
from lamina.core.layout import Shape
from lamina.core.primitive import Primitive
from lamina.core.primitives.indexing import out_of_range, selected_shape
from lamina.devices.common import elements
from lamina.devices.common.regions import copy
from lamina.devices.common.spaces import Dim, count
from lamina.devices.gpu.deterministic_sums import Spaces, add_in_order, depends_on_order
from lamina.devices.gpu.elementwise.loops import walk
from lamina.devices.gpu.runtime.arguments import Check, Operand, Space, item, offsets
from lamina.devices.gpu.runtime.guarded_writes import is_update
from lamina.devices.gpu.runtime.program import GpuProgram
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.values import Pointer, Value

# Where indices repeat the last one wins, so a write is decided first: every slot that is picked is cleared, then each
# pick claims its slot with its own position, and the highest remains. "list" notes each pick's slot.
Mode = Choice["take", "add", "clear", "claim", "set", "list"]
# A space has strides for these, and then for each index.
_INDEXED, _DIRECT, _SLOT, _PICK = range(4)


class _Axis(NamedTuple):
    index: Any
    lowest: Any
    size: Any
    # In the indexed tensor, and among the slots.
    stride: Any
    slot_stride: Any


def _add_atomically(pointer: Pointer, value: Value) -> None:
    k, type = pointer.k, pointer.type
    if type is ir.boolean:
        with k.when(value):
            pointer.store(value)
    elif type.size >= 4:
        pointer.atomic_add(value)
    else:
        bits = pointer.cast(ir.u8 if type.size == 1 else ir.u16)
        with k.forever():
            old = bits.atomic_load()
            k.break_if(bits.atomic_replace(old, (old.bits_as(type).to(value.type) + value).to(type).bits_as(bits.type)))


def _move(
    k: Builder,
    size: Value,
    mode: Mode,
    indexed: Operand,
    direct: Operand,
    winners: Operand | None,
    axes: list[_Axis],
    space: Space,
    check: Check,
) -> None:
    there, here, slot, pick, *of_indices = offsets(space, item(k, size))
    check.skip_if_failed()
    for number, (axis, offset) in enumerate(zip(axes, of_indices)):
        index = axis.index.load(offset).to(ir.i64)
        is_bad = (index < axis.lowest.to(ir.i64)) | (index >= axis.size.to(ir.i64))
        check.fail(is_bad, index, number)
        with k.when(is_bad):
            if mode == "take":  # and not whatever the memory held
                direct.store(here, elements.convert(k.constant(0), direct.dtype))
            elif mode == "list" and winners is not None:
                winners.pointer[pick] = -1
            k.finish()
        index = index.to(k.index)
        index = k.select(index < 0, index + axis.size, index)
        there, slot = there + index * axis.stride, slot + index * axis.slot_stride
    if mode == "take":
        _transfer(indexed, there, direct, here)
    elif mode == "add":
        for pointer, part in zip(indexed.pointers(there), elements.parts(direct.load(here))):
            _add_atomically(pointer, part)
    elif winners is None:
        if mode == "set":
            _transfer(direct, here, indexed, there)
    elif mode == "clear":
        winners.pointer[slot] = 0
    elif mode == "list":
        winners.pointer[pick] = slot
    elif mode == "claim":
        (winners.pointer + slot).atomic_max(pick)
    else:
        with k.when(winners.pointer[slot] == pick):
            _transfer(direct, here, indexed, there)


def _transfer(source: Operand, start: Value, target: Operand, end: Value) -> None:
    target.store(end, source.load(start))


class Selection:
    """What some indices select of a tensor."""

    def __init__(self, program: GpuProgram, indexed: Place, indices: Sequence[Place], params: dict[str, Any]) -> None:
        self.program, self.indexed = program, indexed
        spec, axes, at, name = indexed.spec, params["axes"], params["at"], params["name"]
        self.shape = shape = selected_shape(name, spec.shape, [index.spec for index in indices], axes, at)
        # The dimensions of the selection that the indices have, and the shape of a table of what they can pick.
        self.picked = range(len(shape)) if at is None else range(at, at + len(shape) - len(spec.shape) + len(axes))
        self.slots = tuple([size if at is None or axis in axes else 1 for axis, size in enumerate(spec.shape)])
        slot_strides = layout.broadcast_strides(self.slots, layout.dense_strides(self.slots), len(self.slots))

        zeros = (0,) * len(spec.shape)

        def spread(of_picked: Shape, of_rest: Shape = zeros) -> Shape:
            if at is None:
                return tuple([a + (0 if axis in axes else b) for axis, (a, b) in enumerate(zip(of_picked, of_rest))])
            rest = [stride for axis, stride in enumerate(of_rest) if axis not in axes]
            return (*rest[:at], *of_picked, *rest[at:])

        rank = len(self.picked)
        self._strides = [spread((0,) * rank, each) for each in (spec.strides, slot_strides)]
        self._strides.append(spread(layout.dense_strides(tuple([shape[dim] for dim in self.picked]))))
        self._strides += [spread(layout.broadcast_strides(x.spec.shape, x.spec.strides, rank)) for x in indices]
        self._axes = [
            _Axis(index, -size if params["wraps"] else 0, size, spec.strides[axis], slot_strides[axis])
            for index, axis in zip(indices, axes)
            for size in [spec.shape[axis]]
        ]
        self._errors = [(IndexOutOfRange, out_of_range(name, axis, spec.shape[axis])) for axis in axes]

    def _dims(self, direct: Place | None) -> list[Dim]:
        rank, (of_indexed, *others) = len(self.shape), self._strides
        of_direct = layout.broadcast_strides(direct.spec.shape, direct.spec.strides, rank) if direct else (0,) * rank
        return [Dim(*dim) for dim in zip(self.shape, zip(of_indexed, of_direct, *others))]

    def launch(self, mode: Mode, direct: Place | None = None, winners: Place | None = None) -> None:
        """Over the whole selection if it moves elements to or from `direct`, and else over the indices alone."""
        dims = self._dims(direct)
        space = walk(dims if direct else [dims[dim] for dim in self.picked], 1 + len(self._strides))
        operands = self.indexed if direct else None, direct, winners
        check = self.program.check(self._errors, [self.indexed] if mode in ("add", "set") else [])
        self.program.for_each(_move, count(space), mode, *operands, self._axes, space, check)

    def add_in_order(self, values: Place, combine: Primitive = p.sum) -> None:
        dims = self._dims(values)
        picks = [Dim(dims[dim].size, (dims[dim].strides[_DIRECT],)) for dim in self.picked]
        rest = [Dim(size, strides[:_SLOT]) for dim, (size, strides) in enumerate(dims) if dim not in self.picked]
        slots = [Dim(size, (stride,)) for size, stride in zip(self.slots, self.indexed.spec.strides)]
        listed = self.program.temporary(dtypes.int32, (count(picks),))
        self.launch("list", None, listed)
        spaces = Spaces(walk(slots, 1), walk(picks, 1), walk(rest, 2))
        add_in_order(self.program, self.indexed, values, listed, spaces, combine)


def lower_take(program: GpuProgram, call: Call) -> None:
    source, *indices = call.inputs
    Selection(program, source, indices, call.params).launch("take", call.outputs[0])


def lower_put(program: GpuProgram, call: Call) -> None:
    (base, values, *indices), (result,) = call.inputs, call.outputs
    selection = Selection(program, result, indices, call.params)
    if 0 in selection.shape or is_update(program.schedule, result):
        selection.launch("clear")  # which only checks, so that a bad index among good ones writes nothing
    copy(program, base, result)
    if 0 in selection.shape:
        return
    if determinism.is_required and depends_on_order(call):
        selection.add_in_order(values)
    elif call.params["adds"]:
        selection.launch("add", values)
    elif values.spec.numel == 1 or all(index.spec.numel == 1 for index in indices):
        selection.launch("set", values)
    else:
        winners = program.temporary(dtypes.int32, selection.slots)
        selection.launch("clear", None, winners)
        selection.launch("claim", None, winners)
        selection.launch("set", values, winners)
