"""Elementwise work across slices, pads, `cat`s and stacks, done piece by piece so that it can be fused.

A slice needs its source in memory, and so ends a kernel. Here it moves up to the operands: `(a + b)[:, :n]` becomes
`a[:, :n] + b[:, :n]`. A `cat` moves down to the result: `cat([a, b]) * c` becomes `cat([a * c[:, :n], b * c[:, n:]])`.
A pad, which is a slice's gradient, is a `cat` with zeros. `select` and `stack` do the same with pieces that lack the
dimension. Each element goes through the same ops as before.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import accumulate, pairwise
from math import prod
from typing import Any, NamedTuple

from lamina.compiler.capture import Placeholder
from lamina.compiler.rewriting import Context, Rewriter
from lamina.core import layout
from lamina.core import primitives as p
from lamina.core.graphs.graph import Graph, Node, Value
from lamina.core.layout import Shape
from lamina.core.primitives.elementwise import CAN_FAIL, Elementwise

# A kernel's code grows with each piece.
_MOST_PIECES = 4
# Pieces that are narrower than this leave vectors and cache lines mostly unused.
_NARROWEST = 8


class _Range(NamedTuple):
    """Part of one dimension. That is counted from the end, as broadcasting does."""

    dim: int
    start: int
    stop: int
    # Whether it is one position, and its piece lacks the dimension.
    is_index: bool = False

    def moved(self, by: int) -> _Range:
        return self._replace(start=self.start + by, stop=self.stop + by)

    def lies_in(self, other: _Range) -> bool:
        is_inside = self.dim == other.dim and other.start <= self.start and self.stop <= other.stop
        return self == other if other.is_index else is_inside

    def shape_in(self, whole: Shape) -> Shape:
        return layout.replace_at(whole, len(whole) + self.dim, *([] if self.is_index else [self.stop - self.start]))

    def of_operand(self, x: Value) -> _Range | None:
        """What this piece of an elementwise result reads of an operand, which may broadcast. None for all of it."""
        if len(x.spec.shape) < -self.dim:
            return None
        if x.spec.shape[self.dim] != 1:
            return self
        return self.moved(-self.start) if self.is_index else None


def _is_elementwise(node: Node) -> bool:
    """An op that can fail must see every element."""
    return node.primitive is p.expand or (isinstance(node.primitive, Elementwise) and node.primitive not in CAN_FAIL)


def _wide_range(whole: Value, dim: int, start: int, size: int) -> _Range | None:
    is_wide = size > 1 and size * prod(whole.spec.shape[dim:][1:]) >= _NARROWEST
    return _Range(dim, start, start + size) if is_wide else None


def _wide_index(whole: Value, dim: int, index: int) -> _Range | None:
    return _Range(dim, index, index + 1, True) if prod(whole.spec.shape[dim:][1:]) >= _NARROWEST else None


def _selected(node: Node) -> _Range | None:
    """The position that a view shows of its operand, if it leaves out one short dimension."""
    outer, inner = node.inputs[0].spec.shape, node.outputs[0].spec.shape
    dense, offset = layout.dense_strides(outer), node.params["offset"]
    for dim in range(len(outer)):
        is_rest = inner == layout.replace_at(outer, dim) and 1 < outer[dim] <= _MOST_PIECES
        if is_rest and _step_alike(inner, node.params["strides"], layout.replace_at(dense, dim)):
            is_whole = 0 not in inner and offset % dense[dim] == 0 and offset < outer[dim] * dense[dim]
            return _wide_index(node.inputs[0], dim - len(outer), offset // dense[dim]) if is_whole else None
    return None


def _step_alike(shape: Shape, strides: Shape, others: Shape) -> bool:
    return all(size == 1 or a == b for size, a, b in zip(shape, strides, others))


def _window(node: Node) -> _Range | None:
    """What a slice shows of its operand, or where a pad puts its own, if that is a range along one dimension."""
    if node.primitive not in (p.slice, p.restride, p.pad):
        return None
    whole, part = (node.outputs[0], node.inputs[0]) if node.primitive is p.pad else (node.inputs[0], node.outputs[0])
    outer, inner = whole.spec.shape, part.spec.shape
    if node.primitive is p.restride and len(outer) == len(inner) + 1:
        return _selected(node)
    if len(outer) != len(inner) or len(cut := [n for n in range(-len(outer), 0) if inner[n] != outer[n]]) != 1:
        return None
    (dim,) = cut
    if node.primitive is not p.restride:
        index = node.params["index"]
        is_run = all(type(each) is tuple and each[2] == 1 for each in index)
        return _wide_range(whole, dim, *index[dim][:2]) if is_run else None
    dense, offset = layout.dense_strides(outer), node.params["offset"]
    if not _step_alike(inner, node.params["strides"], dense) or offset % dense[dim]:
        return None
    window = _wide_range(whole, dim, offset // dense[dim], inner[dim])
    return window if window and window.stop <= outer[dim] else None


def _parts(node: Node) -> list[tuple[_Range, Value | None]]:
    """What a `cat`, a stack or a pad is made of. None stands for zeros."""
    result = node.outputs[0]
    if node.primitive in (p.concatenate, p.stack) and 1 < len(node.inputs) <= _MOST_PIECES:
        dim = node.params["dim"] - len(result.spec.shape)
        if node.primitive is p.stack:
            ranges = [_wide_index(result, dim, index) for index in range(len(node.inputs))]
        else:
            sizes = [x.spec.shape[dim] for x in node.inputs]
            ranges = [_wide_range(result, dim, *each) for each in zip(accumulate(sizes, initial=0), sizes)]
        return [(each, x) for each, x in zip(ranges, node.inputs) if each] if all(ranges) else []
    if node.primitive is p.pad and (window := _window(node)):
        around = (
            window._replace(start=0, stop=window.start),
            _Range(window.dim, window.stop, result.spec.shape[window.dim]),
        )
        return sorted([(window, node.inputs[0]), *[(each, None) for each in around if each.start < each.stop]])
    return []


def _refined(cuts: list[list[_Range]]) -> list[_Range]:
    """The pieces that all these ways to cut a value leave, if they agree on a dimension and leave few."""
    kinds = {(each.dim, each.is_index) for ranges in cuts for each in ranges}
    bounds = sorted({bound for ranges in cuts for each in ranges for bound in (each.start, each.stop)})
    is_usable = len(kinds) == 1 and len(bounds) <= _MOST_PIECES + 1
    return [cuts[0][0]._replace(start=start, stop=stop) for start, stop in pairwise(bounds)] if is_usable else []


class _Plan:
    """Which values are computed in pieces."""

    def __init__(self, graph: Graph) -> None:
        self.windows = {node.outputs[0]: window for node in graph.nodes if (window := _window(node))}
        self.parts = {node.outputs[0]: parts for node in graph.nodes if (parts := _parts(node))}
        self.pieces: dict[Value, list[_Range]] = {}
        # Of the values in pieces, those that are also needed whole, and are joined.
        self.joined: set[Value] = set()
        if self.windows or self.parts:
            opaque = [node for node in graph.nodes if not self._passes_pieces_on(node)]
            self.in_memory = {*graph.outputs, *[x for node in opaque for x in node.inputs]}
            self._choose(graph, self._seams(graph))

    def _passes_pieces_on(self, node: Node) -> bool:
        return _is_elementwise(node) or node.outputs[0] in self.windows or node.outputs[0] in self.parts

    def _seams(self, graph: Graph) -> dict[Value, list[_Range]]:
        """How each value that comes from `cat`s or pads is cut by them. One that is in memory anyway cuts nothing."""
        seams: dict[Value, list[_Range]] = {}

        def of(x: Value | None) -> list[_Range]:
            return seams[x] if x in seams and x not in self.in_memory else []

        for node in graph.nodes:
            if parts := self.parts.get(result := node.outputs[0]):
                own = [each for each, _ in parts]
                inner = [[each.moved(at.start) for each in of(x)] for at, x in parts if of(x) and not at.is_index]
                seams[result] = _refined([own, *inner]) or own
            elif _is_elementwise(node) and (cuts := _refined([of(x) for x in node.inputs if of(x)])):
                seams[result] = cuts
        return seams

    def sources(self, node: Node, piece: _Range) -> list[tuple[Value, _Range | None]] | None:
        """The operands that a piece of a result needs, each with its range or whole. None if it cannot be had alone."""
        result = node.outputs[0]
        if _is_elementwise(node):
            return [(x, piece.of_operand(x)) for x in node.inputs]
        for at, x in self.parts.get(result, ()):
            if piece.lies_in(at):
                return [] if x is None else [(x, None if piece == at else piece.moved(-at.start))]
        window = self.windows.get(result)
        if window and node.primitive is not p.pad and window.dim == piece.dim and not window.is_index:
            return [(node.inputs[0], piece.moved(window.start))]
        return None

    def _choose(self, graph: Graph, seams: dict[Value, list[_Range]]) -> None:
        """Going backwards, note what is asked of each value. One that is only sliced need not be computed whole."""
        asked: defaultdict[Value, set[_Range | None]] = defaultdict(set, {x: {None} for x in graph.outputs})
        for node in reversed(graph.nodes):
            result = node.outputs[0]
            pieces = sorted(filter(None, asked[result]))
            if None in asked[result] or not _are_apart(pieces) or any(self.sources(node, x) is None for x in pieces):
                pieces = seams.get(result, [])
                is_joined_already = pieces == [each for each, _ in self.parts.get(result, ())]
                pieces = [] if is_joined_already else pieces
                self.joined.update([result] if pieces else [])
            if pieces:
                self.pieces[result] = pieces
                needed = [each for piece in pieces for each in self.sources(node, piece) or ()]
            elif node.primitive is not p.pad and result in self.windows and result not in self.in_memory:
                needed = [(node.inputs[0], self.windows[result])]
            else:
                needed = [(x, None) for x in node.inputs]
            for x, piece in needed:
                asked[x].add(piece)


def _are_apart(pieces: list[_Range]) -> bool:
    return len(pieces) <= _MOST_PIECES and all(a.dim == b.dim and a.stop <= b.start for a, b in pairwise(pieces))


def fuse_slices(graph: Graph, context: Context) -> Graph:
    plan = _Plan(graph)
    if not any(_is_elementwise(node) and node.outputs[0] in plan.pieces for node in graph.nodes):
        return graph
    wholes: dict[Value, Any] = {}
    known: dict[tuple[Value, _Range], Placeholder] = {}

    def read(x: Value, piece: _Range | None) -> Any:
        if piece is None:
            return wholes[x]
        if (x, piece) in known:
            return known[x, piece]
        index: list[Any] = [(0, size, 1) for size in x.spec.shape]
        index[piece.dim] = piece.start if piece.is_index else (piece.start, piece.stop - piece.start, 1)
        return p.slice(wholes[x], index=tuple(index))

    def compute(node: Node, piece: _Range) -> Any:
        operands, spec = [read(*each) for each in plan.sources(node, piece) or ()], node.outputs[0].spec
        shape = piece.shape_in(spec.shape)
        if _is_elementwise(node):
            params: dict[str, Any] = node.params | {"shape": shape} if "shape" in node.params else node.params
            return node.primitive(*operands, **params)
        return operands[0] if operands else p.fill(0, dtype=spec.dtype, shape=shape, device=spec.device)

    def rule(node: Node, *operands: Any) -> Any:
        wholes.update(zip(node.inputs, operands))
        pieces = plan.pieces.get(result := node.outputs[0], [])
        known.update({(result, piece): compute(node, piece) for piece in pieces})
        if result in plan.joined:
            join = p.stack if pieces[0].is_index else p.concatenate
            return join(*[known[result, x] for x in pieces], dim=len(result.spec.shape) + pieces[0].dim)
        window = plan.windows.get(result)
        return read(node.inputs[0], window) if window and node.primitive is not p.pad else None

    return Rewriter().rewrite(graph, rule)
