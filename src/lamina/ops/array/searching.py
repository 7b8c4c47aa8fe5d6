"""Finding values among others."""

from __future__ import annotations

import math

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.dispatch import as_operand
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.spec import result_type
from lamina.core.tensor import Operand, Tensor, spec_of
from lamina.ops.array.conversion import contiguous, converted
from lamina.ops.array.gathering import take_along
from lamina.ops.array.sorting import sort
from lamina.ops.promotion import promoted
from lamina.ops.registry import op
from lamina.transforms.staging.fused import fused

# Up to this many candidates, comparing with each is quicker than a search.
_FEW = 16


def _promoted(name: str, a: Operand, b: Operand) -> list[Tensor]:
    """Two tensors, or a tensor and a number, as untracked tensors of the dtype that they are compared in."""
    operands = [as_operand(name, x) for x in (a, b)]
    if not (tensors := [x for x in operands if isinstance(x, Tensor)]):
        raise TypeError(f"{name}: expected at least one tensor")
    dtype = result_type([spec_of(x) for x in operands])
    dtypes.require(name, dtype, (dtypes.BOOLEAN, dtypes.INTEGER, dtypes.FLOATING))
    return [
        converted(x.detach(), dtype)
        if isinstance(x, Tensor)
        else p.fill(x, dtype=dtype, shape=(), device=tensors[0].device)
        for x in operands
    ]


def bisected(rows: Tensor, values: Tensor, right: bool) -> Tensor:
    """Where values go in a sorted vector, or each row of them in its own sorted row."""
    if not rows.shape[-1]:
        return p.fill(0, dtype=dtypes.int64, shape=values._spec.shape, device=values.device)
    return p.search(*promoted(rows, values), is_right=right)


@op(is_method=False)
def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """The first index, or with `right` the last, at which each value could go into the last dimension in order.

    `sorter` holds the indices that sort a sequence which is not in order itself.
    """
    if side not in (None, "left", "right") or (side == "left" and right):
        raise RuntimeError(f"searchsorted: side must be 'left' or 'right' and agree with {right=}, got {side!r}")
    rows, values = _promoted("searchsorted", sorted_sequence, input)
    if rows.ndim != 1 and (not rows.ndim or rows.shape[:-1] != values.shape[:-1]):
        raise ShapeError(
            f"searchsorted: sequences of shape {rows._spec.shape} do not line up with values of {values._spec.shape}"
        )
    if sorter is not None:
        if sorter.shape != rows.shape:
            raise ShapeError(f"searchsorted: a sorter of shape {sorter._spec.shape} does not fit {rows._spec.shape}")
        rows = take_along("searchsorted", rows, rows.ndim - 1, sorter)
    return converted(bisected(rows, values, bool(right) or side == "right"), dtypes.int32 if out_int32 else None)


@op(is_method=False)
def bucketize(input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """How many of the sorted boundaries lie below each value; with `right`, at or below it."""
    if boundaries.ndim != 1:
        raise ShapeError(f"bucketize: expected a vector of boundaries, got shape {boundaries._spec.shape}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@fused(widen=False)
def _equals_any(elements: Tensor, candidates: Tensor) -> Tensor:
    return (elements.unsqueeze(-1) == candidates).any(-1)


@op(is_method=False)
def isin(elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Whether each element equals one of the test elements. `assume_unique` is a hint that changes nothing."""
    values, candidates = _promoted("isin", elements, test_elements)
    if values.dtype is dtypes.bool:
        raise DTypeError("isin: expected integer or floating-point values, got booleans")
    candidates = candidates.flatten()
    if len(candidates) <= _FEW:
        found = contiguous(_equals_any(values, candidates))
    else:
        ordered = sort(candidates).values
        places = bisected(ordered.nan_to_num(math.inf, math.inf, -math.inf), values, right=False)
        found = ordered.take(p.minimum(places, len(ordered) - 1)) == values
    return ~found if invert else found
