"""Products that are einsums under another name."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.autocast import LowPrecisionProduct
from lamina.core.errors import ShapeError
from lamina.core.layout import Shape
from lamina.core.tensor import Tensor
from lamina.ops.einsum.calls import contract, shapes_of
from lamina.ops.einsum.equations import Notation
from lamina.ops.registry import op


def _shapes_of_one_dtype(name: str, tensors: Sequence[Tensor]) -> list[Shape]:
    shapes = shapes_of(name, tensors)
    dtypes.require_same(name, *[x.dtype for x in tensors])
    return shapes


def _paired_dims(dims: Any, left_rank: int, right_rank: int) -> tuple[Sequence[int], Sequence[int]]:
    if isinstance(dims, Tensor):
        dims = dims.item() if dims.numel() == 1 else dims.tolist()
    if not isinstance(dims, list | tuple):
        if not 0 <= (count := operator.index(dims)) <= min(left_rank, right_rank):
            raise ShapeError(
                f"tensordot: cannot sum over {count} dimensions of tensors of {left_rank} and {right_rank}"
            )
        return range(left_rank - count, left_rank), range(count)
    if len(dims) != 2:
        raise ShapeError(f"tensordot: dims must be a number or two lists of dimensions, got {dims}")
    left, right = (layout.wrap_dims("tensordot", *pair) for pair in zip(dims, (left_rank, right_rank)))
    if len(left) != len(right) or (left and not (left_rank and right_rank)):
        raise ShapeError(f"tensordot: dims {dims} do not pair up dimensions of tensors of {left_rank} and {right_rank}")
    return left, right


@op(is_method=False)
def tensordot(a: Tensor, b: Tensor, dims: Any = 2, *, axes: Any = None) -> Tensor:
    """Sum products over the last `dims` dimensions of `a` and the first of `b`, or over two lists of dimensions.

    `axes` is NumPy's name for `dims`, which opt_einsum uses with any library that it does not know.
    """
    dims = dims if axes is None else axes
    left, right = _shapes_of_one_dtype("tensordot", (a, b))
    summed, partners = _paired_dims(dims, len(left), len(right))
    of_a, of_b = range(len(left)), list(range(len(left), len(left) + len(right)))
    for dim, partner in zip(summed, partners):
        if left[dim] != right[partner] and 1 not in (left[dim], right[partner]):
            raise ShapeError(f"tensordot of {left} and {right}: dimensions {dim} and {partner} differ in size")
        of_b[partner] = dim
    output = tuple([label for label in (*of_a, *of_b) if label not in summed])
    return contract(LowPrecisionProduct("tensordot"), Notation((tuple(of_a), tuple(of_b)), output), (a, b))


@op
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: `input`, with each element replaced by that element times `other`."""
    shapes = shapes_of("kron", (input, other))
    left, right = ((1,) * (max(map(len, shapes)) - len(shape)) + shape for shape in shapes)
    labels = tuple(range(2 * len(left)))
    # Each dimension of the result is one of `input` and, inside it, one of `other`.
    terms = tuple([labels[n::2][len(left) - len(shape) :] for n, shape in enumerate(shapes)])
    product = contract("kron", Notation(terms, tuple(sorted(terms[0] + terms[1]))), (input, other))
    return p.reshape(product, shape=tuple(map(operator.mul, left, right)))


@lru_cache(maxsize=256)
def _cheapest_chain(sizes: tuple[int, ...]) -> tuple[range, ...]:
    """The best parentheses, inner pairs first, for matrices of which number i is `sizes[i]` by `sizes[i + 1]`."""
    count, size = len(sizes) - 1, np.array(sizes, float)
    cost, cuts = np.zeros((count + 1, count + 1)), {}
    for length in range(2, count + 1):
        for start in range(count - length + 1):
            stop, inside = start + length, slice(start + 1, start + length)
            costs = cost[start, inside] + cost[inside, stop] + size[start] * size[stop] * size[inside]
            cost[start, stop], cuts[start, stop] = costs.min(), start + 1 + int(costs.argmin())
    groups = [range(count)]
    for group in groups:
        cut = cuts[group.start, group.stop]
        groups += [part for part in (range(group.start, cut), range(cut, group.stop)) if len(part) > 1]
    return tuple(reversed(groups))


@op(is_method=False)
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of a chain of matrices, in the cheapest order. The first and the last may be vectors."""
    shapes = _shapes_of_one_dtype("multi_dot", tensors)
    if (count := len(shapes)) < 2:
        raise ShapeError(f"multi_dot: expected at least two tensors, got {count}")
    for number, shape in enumerate(shapes):
        if len(shape) != 2 and (len(shape) != 1 or 0 < number < count - 1):
            raise ShapeError(f"multi_dot: tensor {number} has shape {shape}; expected a matrix, or a vector at an end")
        if number and (before := shapes[number - 1])[-1] != shape[0]:
            raise ShapeError(
                f"multi_dot: tensors {number - 1} and {number}, {before} and {shape}, cannot be multiplied"
            )
    rows, columns = shapes[0][:-1], shapes[-1][1:]
    first, last = (0,) * len(rows), (count,) * len(columns)
    terms = ((*first, 1), *[(n, n + 1) for n in range(1, count - 1)], (count - 1, *last))
    sizes = (*(rows or (1,)), *[shape[0] for shape in shapes[1:]], *(columns or (1,)))
    groups = _cheapest_chain(tuple(map(operator.index, sizes)))
    return contract(LowPrecisionProduct("multi_dot"), Notation(terms, (*first, *last), groups), tensors)
