"""Matrix products. Each is one contraction, straight from its operands' strides."""

from __future__ import annotations

import math
from functools import cache

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.autocast import LowPrecisionProduct, in_full_precision, in_low_precision
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.primitives.products import Labels
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.chunking import Cut, in_blocks
from lamina.ops.elementwise.unary import conjugate
from lamina.ops.registry import op
from lamina.transforms.staging.fused import fused

_ROW, _INNER, _COLUMN = range(3)
_MATMUL, _MM, _BMM, _INNER_PRODUCT, _LINEAR = map(LowPrecisionProduct, ("matmul", "mm", "bmm", "inner", "linear"))


@cache
def _labels(left_rank: int, right_rank: int) -> Labels:
    """Batch dimensions line up from the right."""
    batch = tuple(range(3, max(left_rank, right_rank) + 1))
    rows, columns = (_ROW,) * (left_rank > 1), (_COLUMN,) * (right_rank > 1)
    left, right = (batch[len(batch) + 2 - rank :] if rank > 2 else () for rank in (left_rank, right_rank))
    return (*left, *rows, _INNER), (*right, _INNER, *columns), (*batch, *rows, *columns)


def _without_broadcast(x: Tensor, labels: tuple[int, ...], other: dict[int, int]) -> tuple[Tensor, tuple[int, ...]]:
    """Drop the batch dimensions of size 1 that the other operand has more of."""
    kept = {
        label: size
        for label, size in zip(labels, x._spec.shape)
        if label <= _COLUMN or size != 1 or other.get(label, 1) == 1
    }
    return (x if len(kept) == x.ndim else p.reshape(x, shape=tuple(kept.values()))), tuple(kept)


@op
def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The product over the last two dimensions; the others broadcast. A vector is a row on the left, else a column."""
    a, b = input._spec.shape, other._spec.shape
    if not a or not b:
        raise ShapeError(f"matmul of {a} and {b}: both operands need at least one dimension")
    if a[-1] != (inner := b[max(len(b) - 2, 0)]):
        hint = ". Did you mean other.mT?" if a[-1] == b[-1] else ""
        raise ShapeError(f"matmul of {a} and {b}: inner sizes {a[-1]} and {inner} differ{hint}")
    left, right, result = _labels(len(a), len(b))
    if len(a) > 2 and len(b) > 2 and a[:-2] != b[:-2]:
        layout.broadcast("matmul with batches", a[:-2], b[:-2])
        left_sizes, right_sizes = dict(zip(left, a)), dict(zip(right, b))
        (input, left), (other, right) = (
            _without_broadcast(input, left, right_sizes),
            _without_broadcast(other, right, left_sizes),
        )
    return p.contract(input, other, labels=(left, right, result), name=_MATMUL, out=out)


def product_of(name: str, a: Tensor, b: Tensor, labels: Labels, unrounded: bool, out: Tensor | None = None) -> Tensor:
    """A contraction. If it is `unrounded`, 16-bit floats give their float32 sums, to which more can be added."""
    if unrounded and dtypes.widened(a._spec.dtype) is not a._spec.dtype:
        return p.contract(a, b, labels=labels, name=name, unrounded=True, out=out)
    return p.contract(a, b, labels=labels, name=name, out=out)


def of_ranks(
    name: str, a: Tensor, b: Tensor, ranks: tuple[int, int], out: Tensor | None = None, *, unrounded: bool = False
) -> Tensor:
    """`matmul` of operands that must have just so many dimensions."""
    if (a.ndim, b.ndim) != ranks:
        raise ShapeError(
            f"{name} of {a._spec.shape} and {b._spec.shape}: expected {ranks[0]} and {ranks[1]} dimensions"
        )
    return product_of(name, a, b, _labels(*ranks), unrounded, out)


@op
def dot(input: Tensor, tensor: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The sum of the products of two vectors' elements."""
    return of_ranks("dot", input, tensor, (1, 1), out)


@op
def vdot(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`dot`, with the first vector conjugated."""
    return of_ranks("vdot", conjugate(input), other, (1, 1), out)


@op
def inner(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`dot` along the last dimensions, for each position in the other dimensions of one and then of the other."""
    if not input.ndim or not other.ndim:
        return p.mul(input, other, out=out)
    left, right = tuple(range(1, input.ndim)), tuple(range(input.ndim, input.ndim + other.ndim - 1))
    return p.contract(input, other, labels=((*left, 0), (*right, 0), left + right), name=_INNER_PRODUCT, out=out)


@op
def mv(input: Tensor, vec: Tensor, *, out: Tensor | None = None) -> Tensor:
    """A matrix times a vector."""
    return of_ranks("mv", input, vec, (2, 1), out)


def widens(name: str, input: Tensor, out_dtype: DType | None) -> bool:
    """Whether `out_dtype` asks for the float32 sums of 16-bit floats."""
    if out_dtype is None or out_dtype is input.dtype:
        return False
    if out_dtype is not dtypes.widened(input.dtype):
        raise DTypeError(f"{name}: out_dtype must be the operands' own, or float32 for 16-bit floats, got {out_dtype}")
    return True


@op
def mm(input: Tensor, mat2: Tensor, out_dtype: DType | None = None, *, out: Tensor | None = None) -> Tensor:
    """The product of two matrices."""
    return of_ranks(_MM, input, mat2, (2, 2), out, unrounded=widens("mm", input, out_dtype))


@op
def bmm(input: Tensor, mat2: Tensor, out_dtype: DType | None = None, *, out: Tensor | None = None) -> Tensor:
    """The products of two batches of matrices."""
    return of_ranks(_BMM, input, mat2, (3, 3), out, unrounded=widens("bmm", input, out_dtype))


@op
def outer(input: Tensor, vec2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Each element of one vector times each of another."""
    if (input.ndim, vec2.ndim) != (1, 1):
        raise ShapeError(f"outer of {input._spec.shape} and {vec2._spec.shape}: expected two vectors")
    return p.mul(input[:, None], vec2, out=out)


@in_low_precision
@fused(widen=False)
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`"""
    if not input.ndim or weight.ndim not in (1, 2):
        raise ShapeError(
            f"linear of {input._spec.shape} with weight {weight._spec.shape}: expected a vector or a matrix"
        )
    batch, features = tuple(range(3, input.ndim + 2)), (_COLUMN,) * (weight.ndim - 1)
    labels = (*batch, _INNER), (*features, _INNER), (*batch, *features)
    # A GPU would have to write float32 sums to memory and read them again, which can take as long as the product.
    product = product_of(_LINEAR, input, weight, labels, bias is not None and not input.device.is_accelerator)
    if bias is None:
        return product
    return converted(product + p.expand(bias, shape=product._spec.shape), dtypes.promote_types(input.dtype, bias.dtype))


@fused(widen=False)
def _bilinear(input1: Tensor, input2: Tensor, weight: Tensor) -> Tensor:
    halfway = p.contract(input2, weight, labels=((0, 3), (1, 2, 3), (0, 1, 2)), name="bilinear")
    return p.contract(halfway, input1, labels=((0, 1, 2), (0, 2), (0, 1)), name="bilinear")


@shortcut
@in_full_precision
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output `k`, over the inputs' last dimensions."""
    a, b, shape = input1._spec.shape, input2._spec.shape, weight._spec.shape
    if len(shape) != 3 or a[:-1] != b[:-1] or a[-1:] + b[-1:] != shape[1:]:
        raise ShapeError(
            f"bilinear of {a} and {b}: expected one batch shape, and features that fit a weight of {shape}"
        )
    if bias is not None and bias._spec.shape != shape[:1]:
        raise ShapeError(f"bilinear: expected a bias of shape {shape[:1]}, got {bias._spec.shape}")
    rows = [x.reshape(math.prod(a[:-1]), x.shape[-1]) for x in (input1, input2)]
    cuts = Cut(1, (None, None, 0), least=-(-512 // (shape[1] or 1))), Cut(0, (0, 0, None), least=64)
    working_bytes = len(rows[0]) * shape[0] * shape[1] * weight.dtype.itemsize
    product = in_blocks("bilinear", _bilinear, (*rows, weight), cuts, working_bytes).reshape(*a[:-1], shape[0])
    return product if bias is None else product + bias
