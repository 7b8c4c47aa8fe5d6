"""From recorded plans, which read and write memory, to a graph of values.

Views were not recorded, so they are recovered from strides; that also sees through `.data`, `detach` and any other way
for two tensors to share memory. A write through a view becomes a new value for the whole storage.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from lamina.compiler.capture import Placeholder
from lamina.compiler.outline import SizedSegment
from lamina.compiler.passes.layers import find_layers
from lamina.compiler.passes.layouts import CONVOLUTIONS
from lamina.compiler.rewriting import Rewriter
from lamina.compiler.segment import Reference, Segment
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.graphs.graph import Graph, Node
from lamina.core.graphs.schedule import Place
from lamina.core.primitives.custom import CustomKernel
from lamina.core.primitives.elementwise import CAN_FAIL
from lamina.core.primitives.host import HostPrimitive
from lamina.core.spec import Spec


class Functional(NamedTuple):
    """A graph, and where its inputs and outputs lie among the segment's arguments."""

    graph: Graph
    inputs: list[Place]
    # The first outputs are the new values of these inputs.
    written: list[int]
    # The others fill new storages with these layouts: the live ones, and then any that exist only to be checked.
    created: list[Spec]


def can_fail(node: Node) -> bool:
    if isinstance(node.primitive, CustomKernel) or node.params.get("must_be_finite"):
        return True
    if isinstance(node.primitive, HostPrimitive):
        return node.primitive.can_fail(node.params)
    if node.primitive is p.fusion:
        return any(step.can_fail for step in node.params["region"].steps)
    return fails_by_integers(node)


def fails_by_integers(node: Node) -> bool:
    """Whether it fails for some values of its integer operands: indices, or a divisor."""
    is_integral = not node.outputs[0].spec.dtype.is_floating_point
    return node.primitive in (p.take, p.put, p.scatter_reduce) or (node.primitive in CAN_FAIL and is_integral)


def _row_major(dtype: dtypes.dtype, device: Any, shape: layout.Shape) -> Spec:
    """Not interned, since a size may be an extent."""
    return Spec(dtype, device, shape, layout.dense_strides(shape))


def _layout(spec: Spec) -> tuple[Any, ...]:
    """The rank comes first, so that comparing these guards no sizes that have nothing to do with each other."""
    return spec.dtype, len(spec.shape), spec.shape, spec.strides


def _compact(spec: Spec) -> Spec:
    """Without the repeats that strides of zero make."""
    shape = tuple([size if stride or not size else 1 for size, stride in zip(spec.shape, spec.strides)])
    return spec if shape == spec.shape else Spec(spec.dtype, spec.device, shape, spec.strides)


def _dense_order(spec: Spec) -> tuple[int, ...] | None:
    """The dimensions from outermost to innermost, if the elements lie without gaps or repeats."""
    order = list(range(len(spec.shape)))
    sized = [dim for dim in order if spec.shape[dim] != 1]
    for place, dim in zip(sized, sorted(sized, key=lambda dim: -spec.strides[dim])):
        order[place] = dim
    return tuple(order) if layout.is_dense(spec.shape, spec.strides, order) else None


def _as_bytes(x: Any) -> Any:
    shape = (*x.shape, 1)
    return p.bitcast(p.restride(x, shape=shape, strides=layout.dense_strides(shape), offset=0), dtype=dtypes.uint8)


def _from_bytes(x: Any, spec: Spec) -> Any:
    shape = (*spec.shape, spec.dtype.itemsize)
    whole = p.bitcast(p.restride(x, shape=shape, strides=layout.dense_strides(shape), offset=0), dtype=spec.dtype)
    return p.reshape(whole, shape=spec.shape)


@dataclass
class _Memory:
    """A storage's contents: a value, laid out at `offset` as `spec` says. That is dense if it is not the only view."""

    value: Any
    offset: int
    spec: Spec

    def _is_whole(self, offset: int, spec: Spec) -> bool:
        return offset == self.offset and _layout(spec) == _layout(self.spec)

    def _is_covered(self, offset: int, spec: Spec) -> bool:
        fits = offset == self.offset and spec.dtype is self.spec.dtype and spec.numel == self.spec.numel
        return fits and _dense_order(spec) is not None

    def _in_memory_order(self) -> Any:
        return p.permute(self.value, order=_dense_order(self.spec))

    def _window(self, offset: int, spec: Spec) -> dict[str, Any]:
        """Where a view lies, in elements; or in bytes if its dtype is another, with one more dimension."""
        size, start = spec.dtype.itemsize, offset - self.offset
        if spec.dtype is self.spec.dtype and start % size == 0:
            return {"strides": spec.strides, "offset": start // size}
        return {"strides": (*[stride * size for stride in spec.strides], 1), "offset": start}

    def _part(self, offset: int, spec: Spec) -> int | None:
        """0 if a view is all the real parts of a complex value, and 1 if it is all the imaginary ones."""
        own, (part, rest) = self.spec, divmod(offset - self.offset, spec.dtype.itemsize)
        is_half = own.dtype.is_complex and spec.dtype is dtypes.real_of(own.dtype) and part in (0, 1) and not rest
        if not is_half or spec.shape != own.shape:
            return None
        return part if spec.strides == tuple([2 * stride for stride in own.strides]) else None

    def read(self, offset: int, full: Spec) -> Any:
        spec = _compact(full)
        if self._is_whole(offset, full):
            return self.value
        if (part := self._part(offset, full)) is not None:
            return p.imag(self.value) if part else p.real(self.value)
        if self._is_covered(offset, spec):
            order = _dense_order(spec) or ()
            reshaped = p.reshape(self._in_memory_order(), shape=tuple([spec.shape[dim] for dim in order]))
            view = p.permute(reshaped, order=layout.inverse_permutation(order))
        elif len((window := self._window(offset, spec))["strides"]) == len(spec.shape):
            view = p.restride(self._in_memory_order(), shape=spec.shape, **window)
        else:
            shape = (*spec.shape, spec.dtype.itemsize)
            view = _from_bytes(p.restride(_as_bytes(self._in_memory_order()), shape=shape, **window), spec)
        return p.expand(view, shape=full.shape)

    def write(self, offset: int, spec: Spec, value: Any) -> None:
        if self._is_whole(offset, spec) or self._is_covered(offset, spec):
            self.value, self.spec = value, spec
            return
        if (part := self._part(offset, spec)) is not None:
            self.value = p.complex(p.real(self.value), value) if part else p.complex(value, p.imag(self.value))
            return
        whole, window = self._in_memory_order(), self._window(offset, spec)
        if len(window["strides"]) == len(spec.shape):
            whole = p.overlay(whole, value, **window)
        else:
            whole = _from_bytes(p.overlay(_as_bytes(whole), _as_bytes(value), **window), whole._spec)
        self.value = p.permute(whole, order=layout.inverse_permutation(_dense_order(self.spec) or ()))


def _covering(windows: list[tuple[int, Spec]]) -> tuple[int, Spec]:
    """One layout that holds all these views of a storage: one of them if possible, and else a flat one."""
    if all(offset == windows[0][0] and _layout(spec) == _layout(windows[0][1]) for offset, spec in windows):
        return windows[0]
    spans = [
        [offset + bound * spec.dtype.itemsize for bound in layout.span(spec.shape, spec.strides)]
        for offset, spec in windows
    ]
    low, high = min(span[0] for span in spans), max(span[1] for span in spans)
    if whole := [x for x, span in zip(windows, spans) if span == [low, high] and _dense_order(x[1]) is not None]:
        return min(whole, key=lambda window: (window[1].shape, window[1].strides))
    kinds = {spec.dtype for _, spec in windows}
    dtype = kinds.pop() if len(kinds) == 1 else dtypes.uint8
    return low, _row_major(dtype, windows[0][1].device, ((high - low) // dtype.itemsize,))


class _Functionalizer:
    def __init__(self, segment: Segment | SizedSegment) -> None:
        self.rewriter = Rewriter()
        self.layers = find_layers(segment)
        self.inputs: list[Place] = []
        self.created: dict[int, _Memory] = {}
        self.unwritten: dict[tuple[Any, ...], Placeholder] = {}
        # Each written storage is one input. For each argument on it: its memory, and the argument's offset there.
        self.written: dict[int, tuple[_Memory, int]] = {}
        self.originals: list[tuple[_Memory, int, Spec]] = []
        specs: dict[Reference, dict[Any, Spec]] = {}
        for _, operands, _ in segment.walk():
            for reference, spec in operands:
                if type(reference) is int:
                    specs.setdefault(reference, {}).update({_layout(spec): spec} if spec.numel else {})
        for group in segment.written:
            if windows := [(offset, spec) for argument, offset in group for spec in specs[argument].values()]:
                offset, spec = _covering(windows)
                memory = _Memory(self._input(Place(group[0][0], offset, spec)), offset, spec)
                self.written |= {argument: (memory, offset) for argument, offset in group}
                self.originals.append((memory, offset, spec))

    def _input(self, place: Place) -> Placeholder:
        self.inputs.append(place)
        return self.rewriter.placeholder(place.spec)

    def _memory(self, reference: Reference) -> tuple[_Memory, int]:
        return (self.created[reference[0]], reference[1]) if isinstance(reference, tuple) else self.written[reference]

    def read(self, reference: Reference, spec: Spec) -> Any:
        if not spec.numel:
            return _zeros(spec)
        if isinstance(reference, tuple) or reference in self.written:
            memory, offset = self._memory(reference)
            return memory.read(offset, spec)
        if (key := (reference, *_layout(spec))) not in self.unwritten:
            self.unwritten[key] = self._input(Place(reference, 0, spec))
        return self.unwritten[key]

    def step(self, index: int, plan: Any, operands: list[tuple[Reference, Spec]], first: int) -> None:
        def mark_layer(node: Node, *inputs: Any) -> Any:
            layers = self.layers.by_cotangent if node.primitive is p.convolution_to_filters else self.layers.by_image
            if node.primitive not in CONVOLUTIONS or index not in layers:
                return None
            params = node.params_for(plan.sizes)
            return node.primitive(*inputs, **params | {"sliding": params["sliding"]._replace(is_layer=True)})

        sources, destinations = operands[: len(plan.operands)], operands[len(plan.operands) :]
        values = [self.read(*x) for x in sources]
        results = self.rewriter.copy(plan.graph.unfused or plan.graph, values, plan.sizes, mark_layer)
        for (reference, spec), result in zip(destinations, results):
            if spec.numel:
                memory, offset = self._memory(reference)
                memory.write(offset, spec, result)
        for number, (buffer, _) in enumerate(plan.fresh, first):
            self.created[number] = _Memory(_zeros(buffer), 0, buffer)
        for (position, offset, spec), result in zip(plan.results, results):
            if position >= len(operands) and spec.numel:
                compact = _compact(spec)
                part = (
                    p.slice(result, index=tuple([(0, size, 1) for size in compact.shape]))
                    if compact is not spec
                    else result
                )
                self.created[first + position - len(operands)].write(offset, compact, _as_tensor(part, compact))


def _zeros(spec: Spec) -> Any:
    return p.fill(0, dtype=spec.dtype, shape=spec.shape, device=spec.device)


def _as_tensor(x: Any, spec: Spec) -> Any:
    return p.fill(x, dtype=spec.dtype, shape=spec.shape, device=spec.device) if x._spec.is_number else x


def functionalize(segment: Segment | SizedSegment) -> Functional:
    it = _Functionalizer(segment)
    with it.rewriter.writing():
        for index, step in enumerate(segment.walk()):
            it.step(index, *step)
        outputs = [memory.read(offset, spec) for memory, offset, spec in it.originals]
        outputs += [it.created[number].value for number in segment.live]
    created = [it.created[number].spec for number in segment.live]
    # An op that would have raised must still run, even if nothing reads its result.
    needed = {node.outputs[0] for node in it.rewriter.graph(outputs).nodes}
    for value, node in it.rewriter.producers.items():
        if node.outputs[0] not in needed and can_fail(node) and not value.spec.is_number:
            outputs.append(Placeholder(value))
            created.append(_row_major(value.spec.dtype, value.spec.device, value.spec.shape))
    return Functional(it.rewriter.graph(outputs), it.inputs, list(range(len(it.originals))), created)
