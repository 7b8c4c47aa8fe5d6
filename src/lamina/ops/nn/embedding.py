"""Vectors that stand for indices."""

from __future__ import annotations

from lamina.autodiff.grad_mode import GradMode
from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.array.creation import positions_in, shaped
from lamina.ops.checks import require_values
from lamina.transforms.staging.fused import fused


def _rows(weight: Tensor, indices: Tensor) -> Tensor:
    return p.take(weight, indices, axes=(0,), at=0, wraps=False, name="embedding")


@fused(widen=False)
def _embedding(weight: Tensor, indices: Tensor, padding: Tensor | int, counts: Tensor | None) -> Tensor:
    return _rows(weight, indices)


@_embedding.jvp
def _(
    result: Tensor, weight: Tensor, indices: Tensor, padding: Tensor | int, counts: Tensor | None, dot: Tensor, *_: None
) -> Tensor:
    rows = _rows(dot, indices)
    return p.where(indices.unsqueeze(-1) == padding, 0, rows if counts is None else rows / counts.unsqueeze(-1))


def occurrences(indices: Tensor, count: int) -> Tensor:
    """How often each of the numbers below `count` is among the indices."""
    none, one = (
        p.fill(n, dtype=dtypes.int64, shape=shape, device=indices.device) for n, shape in ((0, (count,)), (1, ()))
    )
    return p.put(none, one, indices, axes=(0,), at=0, wraps=False, name="embedding", adds=True)


def _shorten_rows(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> None:
    with GradMode(False):
        if indices.numel() > len(weight):  # then some repeat, so each row is named once, or else the first index is
            first, numbers = indices.flatten()[:1], p.positions(shape=(len(weight),), device=weight.device)
            indices = p.where(occurrences(indices, len(weight)) > 0, numbers, first)
        rows = _rows(weight, indices)
        lengths = rows.norm(norm_type, -1, keepdim=True)
        weight[indices] = rows * p.where(lengths > max_norm, max_norm / (lengths + 1e-7), 1)


def prepare_lookup(
    name: str, input: Tensor, weight: Tensor, padding_idx: int | None, max_norm: float | None, norm_type: float
) -> int | None:
    """Check the operands, and hold the rows that they name to `max_norm`. Gives the padding row's index, from 0."""
    if weight.ndim != 2:
        raise ShapeError(f"{name}: the weight must be a matrix, not of shape {weight._spec.shape}")
    if input.dtype not in (dtypes.int64, dtypes.int32):
        raise DTypeError(f"{name}: indices must be int64 or int32, not {input.dtype}")
    if padding_idx is not None and not -len(weight) <= padding_idx < len(weight):
        raise AssertionError(f"{name}: padding_idx {padding_idx} is out of range for {len(weight)} rows")
    if max_norm is not None:
        _shorten_rows(weight, input, max_norm, norm_type)
    return None if padding_idx is None else padding_idx % len(weight)


@shortcut
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` names. The row at `padding_idx` gets no gradient.

    With `max_norm`, those rows that are longer are first scaled down to it, in place. `scale_grad_by_freq` divides a
    row's gradient by how often it is named. The gradient is dense even with `sparse`.
    """
    padding = prepare_lookup("embedding", input, weight, padding_idx, max_norm, norm_type)
    if padding is None and not scale_grad_by_freq:
        return _rows(weight, input)
    counts = _rows(occurrences(input, len(weight)), input) if scale_grad_by_freq else None
    return _embedding(weight, input, -1 if padding is None else padding, counts)


@fused(widen=False)
def _one_hot(indices: Tensor, classes: Tensor) -> Tensor:
    column = indices.unsqueeze(-1)
    is_valid = (column >= 0) & (column < classes.shape[0])
    column = p.checked(column, is_valid, message="one_hot: class {} is negative, or not less than num_classes")
    return p.convert(positions_in(classes) == column, dtype=dtypes.int64)


@shortcut
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last dimension, with a one at each index and zeros elsewhere. By default it just fits the largest."""
    if tensor.dtype is not dtypes.int64:
        raise DTypeError(f"one_hot: indices must be int64, not {tensor.dtype}")
    if num_classes == -1 and tensor.numel():
        require_values("one_hot without num_classes", tensor)
        num_classes = max(int(tensor.max()) + 1, 1)
    if (num_classes := layout.as_size(num_classes)) < 1:
        raise ShapeError(f"one_hot of {tensor._spec.shape}: expected a positive num_classes, got {num_classes}")
    return _one_hot(tensor, shaped((num_classes,), dtypes.bool, tensor.device)).contiguous()
