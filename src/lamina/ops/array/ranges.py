"""Evenly spaced numbers, and their powers."""

from __future__ import annotations

import math
from typing import Any

from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.device import resolve
from lamina.core.dispatch import as_operand
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.recording.learning import warn
from lamina.core.tensor import Operand, Tensor, spec_of
from lamina.ops.array.conversion import converted, to
from lamina.ops.array.creation import DeviceLike, dtype_or, factory, positions_in, shaped, tracked
from lamina.transforms.staging.fused import fused


@fused(widen=False)
def _arange(like: Tensor, start: float, step: float) -> Tensor:
    return converted(converted(positions_in(like), spec_of(step).dtype) * step + start, like.dtype)


def _number(name: str, x: Operand) -> Any:
    return x.item() if isinstance(x, Tensor) else as_operand(name, x)


@factory
def arange(
    start: Operand = 0,
    end: Operand | None = None,
    step: Operand = 1,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """The numbers from `start` up to but without `end`, `step` apart. One argument alone is the end."""
    first, last, gap = (_number("arange", x) for x in ((0, start, step) if end is None else (start, end, step)))
    if any(isinstance(x, complex) for x in (first, last, gap)):
        raise RuntimeError(f"arange: expected real numbers, got steps of {gap} from {first} to {last}")
    is_integral = not any(isinstance(x, float) for x in (first, last, gap))
    dtype = dtype_or("arange", dtype, dtypes.int64 if is_integral else None)
    if gap == 0 or (last - first) * gap < 0 or not (is_integral or math.isfinite(last - first)):
        raise RuntimeError(f"arange: steps of {gap} do not lead from {first} to {last}")
    if dtype is dtypes.int64 and not is_integral:  # PyTorch then counts with whole numbers too
        if not int(gap):
            raise ValueError(f"arange: a step of {gap} is zero in {dtype}")
        return arange(int(first), int(last), int(gap), device=device, requires_grad=requires_grad)
    count = -((first - last) // gap) if is_integral else math.ceil((last - first) / gap)
    if not is_integral:
        first, gap = (int(first), int(gap)) if dtype.category == dtypes.INTEGER else (first, float(gap))
    return tracked(_arange(shaped((count,), dtype, device), first, gap), requires_grad)


@fused(widen=False)
def evenly_spaced(like: Tensor, start: float, end: float) -> Tensor:
    """Each half counts from its own end, so that both ends are exact."""
    last, index = like.shape[0] - 1, converted(positions_in(like), dtypes.float64)
    step = (end - start) / (last or 1)
    is_early = (index * 2 < last) | (index == 0)
    return converted(p.where(is_early, start + index * step, end - (last - index) * step), like.dtype)


def linspace_ends(
    name: str, start: Operand, end: Operand, dtype: DType | None, device: DeviceLike
) -> tuple[Any, Any, DType]:
    """The first and last numbers, which are cut to integers if the result holds those, and its dtype."""
    if any(isinstance(x, Tensor) and x.ndim for x in (start, end)):
        raise ShapeError(f"{name}: expected numbers or 0-d tensors as the ends, got {spec_of(start)}, {spec_of(end)}")
    is_complex = any(spec_of(as_operand(name, x)).dtype.is_complex for x in (start, end))
    result = dtype_or(name, dtype, dtypes.default_for(dtypes.COMPLEX if is_complex else dtypes.FLOATING))
    if is_complex and not result.is_complex:
        raise DTypeError(f"{name}: {result} cannot hold the numbers from {start} to {end}")

    def widened(x: Any) -> Any:
        is_whole = result.category == dtypes.INTEGER
        if isinstance(x, Tensor):
            x = to(x.detach(), resolve(device), resolve(device).widest(is_complex=is_complex))
            return p.trunc(x) if is_whole else x
        dtypes.require_holds(name, result, x)
        return (int(x) if is_whole else x) * 1.0

    return widened(as_operand(name, start)), widened(as_operand(name, end)), result


@factory
def linspace(
    start: Operand,
    end: Operand,
    steps: int,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, both included."""
    first, last, dtype = linspace_ends("linspace", start, end, dtype, device)
    return tracked(evenly_spaced(shaped(layout.as_shape([steps]), dtype, device), first, last), requires_grad)


@fused(widen=False)
def _powers(like: Tensor, base: float, start: float, end: float) -> Tensor:
    wide = converted(like, like.device.widest(is_complex=like.dtype.is_complex))
    return converted(p.pow(base, evenly_spaced(wide, start, end)), like.dtype)


@factory
def logspace(
    start: Operand,
    end: Operand,
    steps: int,
    base: float = 10.0,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base` to the power of each number of `linspace`."""
    first, last, dtype = linspace_ends("logspace", start, end, dtype, device)
    like = shaped(layout.as_shape([steps]), dtype, device)
    return tracked(_powers(like, base, first, last), requires_grad)


@factory
def range(
    start: float,
    end: float,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`arange` that includes its end, and has the default dtype even for integers."""
    warn("range includes its end, unlike Python's, and is deprecated; use arange")
    if not step or not 0 <= (steps := (end - start) / step) < math.inf:
        raise RuntimeError(f"range: steps of {step} do not lead from {start} to {end}")
    like = shaped((int(steps) + 1,), dtype_or("range", dtype), device)
    return tracked(_arange(like, float(start), float(step)), requires_grad)
