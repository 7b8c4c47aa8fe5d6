"""Uniform, normal and integer random tensors, from the counters that a generator reserves."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.autocast import is_under_transform
from lamina.core.dtypes import BOOLEAN, COMPLEX, FLOATING, INTEGER
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import DTypeError
from lamina.core.graphs.schedule import following
from lamina.core.recording.symbols import as_float
from lamina.core.spec import intern
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.array.creation import DeviceLike, Sizes, dtype_or, factory, positions_in, shaped, tracked
from lamina.ops.checks import holds
from lamina.ops.placement import placed
from lamina.ops.random.generators import Generator, reserve
from lamina.ops.registry import method, op
from lamina.transforms.staging.fused import fused

_PRECISION = {dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24, dtypes.float64: 53}


def _bits(like: Tensor, seed: Any, offset: Any) -> Tensor:
    return p.threefry(seed, positions_in(like) + offset)


def _fraction(bits: Tensor, precision: int) -> Tensor:
    if precision > 24:
        return converted(bits & (1 << precision) - 1, dtypes.float64) * 2.0**-precision
    return converted(converted(bits, dtypes.int32) & (1 << precision) - 1, dtypes.float32) * 2.0**-precision


def uniform(like: Tensor, seed: Any, offset: Any) -> Tensor:
    """For a fused body: float32 values in [0, 1) in the shape of `like`, from counters that `reserve` gave."""
    return _fraction(_bits(like, seed, offset), 24)


def open_uniform(like: Tensor, seed: Any, offset: Any) -> Tensor:
    """`uniform`, in float64 and never zero. On a device without float64 it has the same leading bits, in float32."""
    bits = _bits(like, seed, offset)
    return _fraction(bits, 52) + 2.0**-53 if like.device.has(dtypes.float64) else _fraction(bits >> 29, 23) + 2.0**-24


def _precision(name: str, like: Tensor) -> int:
    dtypes.require(name, like.dtype, (FLOATING, COMPLEX))
    return _PRECISION[dtypes.real_of(like.dtype)]


def _count_parts(x: Tensor) -> int:
    return x.numel() * (2 if x.dtype.is_complex else 1)


@fused(widen=False)
def _uniform(like: Tensor, seed: Tensor, offset: Tensor, low: float, high: float) -> Tensor:
    if like.dtype.is_complex:
        part = p.real(like)
        return p.complex(*[_uniform(part, seed, offset + n * like.numel(), low, high) for n in (0, 1)])
    fraction = _fraction(_bits(like, seed, offset), _precision("rand", like))
    values = converted(low + fraction * (high - low), like.dtype)
    return p.where(values < high, values, low)  # rounding must not reach the open end


@fused(widen=False)
def _normal(like: Tensor, seed: Tensor, offset: Tensor, mean: float, std: float) -> Tensor:
    """Box and Muller's method. A float64 takes two counters. The parts of a complex number share its variance."""
    bits = _bits(like, seed, offset)
    if _precision("randn", like) > 24:
        radius, angle = _fraction(bits, 53), _fraction(_bits(like, seed, offset + like.numel()), 53)
    else:
        radius, angle = _fraction(bits, 24), _fraction(bits >> 32, 24)
    if like.dtype.is_complex:
        size, turn = std * p.sqrt(-p.log(1 - radius)), 2 * math.pi * angle
        return p.complex(mean + size * p.cos(turn), mean + size * p.sin(turn))
    return converted(mean + std * (p.sqrt(-2 * p.log(1 - radius)) * p.cos(2 * math.pi * angle)), like.dtype)


@fused(widen=False)
def _integers(like: Tensor, seed: Tensor, offset: Tensor, low: Tensor, count: Tensor) -> Tensor:
    return converted(low + (_bits(like, seed, offset) & (1 << 63) - 1) % count, like.dtype)


@fused(widen=False)
def _wide_integers(like: Tensor, seed: Tensor, offset: Tensor, low: Tensor, last: Tensor) -> Tensor:
    """For a range that holds at least half of all int64: the first of 64 draws that falls inside it."""
    bits = _bits(p.expand(like.unsqueeze(-1), shape=(*like._spec.shape, 64)), seed, offset)
    first = ((bits >= low) & (bits <= last)).to(dtypes.uint8).argmax(-1, keepdim=True)
    return converted(bits.gather(-1, first).squeeze(-1), like.dtype)


@fused(widen=False)
def _bernoulli(like: Tensor, seed: Tensor, offset: Tensor, probability: float) -> Tensor:
    return converted(_fraction(_bits(like, seed, offset), 53) < probability, like.dtype)


def blank(input: Tensor) -> Tensor:
    return shaped(input._spec.shape, input.dtype, input.device)


@method
@shortcut
def uniform_(
    input: Tensor, a: float = 0.0, b: float = 1.0, *, generator: Generator | None = None, **named: float
) -> Tensor:
    """Overwrite with values drawn evenly from [a, b). PyTorch calls those ends `from` and `to`."""
    a, b = named.pop("from", a), named.pop("to", b)
    if named:
        raise TypeError(f"uniform_: unexpected arguments {', '.join(named)}")
    if not a <= b:
        raise RuntimeError(f"uniform_: the range from {a} to {b} is empty")
    return _uniform(
        blank(input), *reserve(generator, _count_parts(input), input.device), as_float(a), as_float(b), out=input
    )


def _draw_normal(like: Tensor, mean: Any, std: Any, generator: Generator | None, out: Tensor | None = None) -> Tensor:
    if not holds(std >= 0):
        raise RuntimeError(f"normal: std must not be negative, got {std}")
    return _normal(like, *reserve(generator, 2 * like.numel(), like.device), mean, std, out=out)


@method
@shortcut
def normal_(input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Overwrite with values from a normal distribution."""
    return _draw_normal(blank(input), as_float(mean), as_float(std), generator, input)


@fused(widen=False)
def _are_probabilities(x: Tensor) -> Tensor:
    return ((x >= 0) & (x <= 1)).all()


@method
@shortcut
def bernoulli_(input: Tensor, p: float | Tensor = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Overwrite with ones, with probability `p`, and zeros."""
    if not holds(_are_probabilities(p) if isinstance(p, Tensor) else 0 <= p <= 1):
        raise RuntimeError(f"bernoulli: probabilities must be between 0 and 1, got {p}")
    p = p.expand_as(input) if isinstance(p, Tensor) and p.shape != input.shape else p
    return _bernoulli(blank(input), *reserve(generator, input.numel(), input.device), p, out=input)


@op
def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator | None = None) -> Tensor:
    """For each probability, a one or a zero. If `p` is given, it is the probability for every element."""
    return bernoulli_(input.new_empty(input.shape), input.detach() if p is None else p, generator=generator)


@factory
def rand(
    *sizes: Sizes,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Values drawn evenly from [0, 1)."""
    like = shaped(layout.as_shape(sizes if size is None else size), dtype_or("rand", dtype), device)
    return tracked(_uniform(like, *reserve(generator, _count_parts(like), like.device), 0.0, 1.0), requires_grad)


@factory
def randn(
    *sizes: Sizes,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Values from the standard normal distribution."""
    like = shaped(layout.as_shape(sizes if size is None else size), dtype_or("randn", dtype), device)
    return tracked(_draw_normal(like, 0.0, 1.0, generator), requires_grad)


@factory
def normal(
    mean: float | Tensor = 0.0,
    std: float | Tensor = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Values from normal distributions: of a `size`, or one for each element of tensors `mean` and `std`."""
    mean, std = (x.detach() if isinstance(x, Tensor) else as_float(x) for x in (mean, std))
    if tensors := [x for x in (mean, std) if isinstance(x, Tensor)]:
        size, dtype, device = (
            layout.broadcast("normal", *[x._spec.shape for x in tensors]),
            tensors[0].dtype,
            tensors[0].device,
        )
    elif size is None:
        raise TypeError("normal: numbers for mean and std need a size")
    like = shaped(layout.as_shape(size), dtype_or("normal", dtype), device)
    return tracked(_draw_normal(like, mean, std, generator).contiguous(), requires_grad)


@factory
def randint(
    low: int = 0,
    high: Any = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Integers drawn evenly from `low` up to but without `high`. `randint(high, size)` starts at 0."""
    if size is None or high is None:
        low, high, size = 0, low, high if size is None else size
    if size is None:
        raise TypeError("randint: expected a size")
    low, high, dtype = operator.index(low), operator.index(high), dtype_or("randint", dtype, dtypes.int64)
    if not -(1 << 63) <= low < high <= 1 << 63:
        raise RuntimeError(f"randint: expected low < high, within the range of int64, got {low} and {high}")
    if dtype.category in (BOOLEAN, INTEGER):
        bits = 1 if dtype is dtypes.bool else 8 * dtype.itemsize - dtype.is_signed
        if low < -(dtype.is_signed << bits) or high > 1 << bits:
            raise DTypeError(f"randint: the range from {low} to {high} does not fit {dtype}")
    like = shaped(layout.as_shape(size), dtype, device)
    if high - low >= 1 << 63:
        return tracked(
            _wide_integers(like, *reserve(generator, 64 * like.numel(), like.device), low, high - 1), requires_grad
        )
    return tracked(_integers(like, *reserve(generator, like.numel(), like.device), low, high - low), requires_grad)


def _like(draw: Callable[..., Tensor], input: Tensor, options: dict[str, Any]) -> Tensor:
    """The values go by row-major position, whatever the order of the memory."""
    like = {"dtype": options.get("dtype") or input.dtype, "device": options.get("device") or input.device}
    values = draw(input.shape, **options | like)
    if input._spec.is_row_major or is_under_transform() or not input._spec.strides:
        return values
    strides = following(input._spec.shape, [input._spec])
    order = layout.memory_order(input.ndim, [strides])
    result = values.permute(order).contiguous().detach()
    result._spec = intern(result.dtype, result.device, input._spec.shape, strides)
    return tracked(result, values.requires_grad)


@shortcut
@placed
def rand_like(input: Tensor, **options: Any) -> Tensor:
    """`rand`, with another tensor's shape, memory order, dtype and device."""
    return _like(rand, input, options)


@shortcut
@placed
def randn_like(input: Tensor, **options: Any) -> Tensor:
    """`randn`, with another tensor's shape, memory order, dtype and device."""
    return _like(randn, input, options)


@shortcut
@placed
def randint_like(input: Tensor, low: int = 0, high: int | None = None, **options: Any) -> Tensor:
    """`randint`, with another tensor's shape, memory order, dtype and device."""
    return _like(partial(randint, low, high), input, options)


@fused(widen=False)
def _keys(like: Tensor, seed: Tensor, offset: Tensor) -> Tensor:
    return _bits(like, seed, offset) & (1 << 63) - 1


@factory
def randperm(
    n: int,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """The integers from 0 to `n - 1` in random order."""
    dtypes.require_holds("randperm", dtype_or("randperm", dtype, dtypes.int64), n - 1)
    like = shaped(layout.as_shape((n,)), dtypes.int64, device)
    keys = _keys(like, *reserve(generator, like.numel(), like.device))
    return tracked(converted(p.argsort(keys, dim=0, descending=False), dtype), requires_grad)
