"""The meaning of each primitive, in NumPy. Sums run in the widest dtype, so that they can judge faster ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.errors import DivisionByZero, IndexOutOfRange, ShapeError
from lamina.core.graphs.schedule import Call
from lamina.core.layout import Shape
from lamina.core.memory.numpy_views import Array
from lamina.core.primitive import Primitive
from lamina.core.primitives.custom import CustomElementwise, CustomKernel
from lamina.core.primitives.elementwise import CAN_FAIL, MOST_TERMS, Elementwise
from lamina.core.primitives.indexing import along, out_of_range
from lamina.core.primitives.products import Labels, Sliding
from lamina.core.primitives.views import Index, Margins
from lamina.devices.reference import attention, inference, sparse
from lamina.devices.reference.threefry import threefry

_RULES: dict[Primitive, Callable[..., Any]] = {
    **attention.RULES,
    **inference.RULES,
    **sparse.RULES,
    p.threefry: threefry,
}


def evaluate(call: Call, arrays: list[Array]) -> Sequence[Array]:
    primitive, params = call.primitive, call.params
    if isinstance(primitive, CustomKernel):
        return _custom_kernel(primitive, call, arrays)
    if not isinstance(primitive, Elementwise):
        results = _RULES[primitive](*arrays, **params)
        return results if primitive.has_many_results else [results]
    operand_dtypes, dtype = primitive.signature(*[place.spec for place in call.inputs], **params)
    arrays = [_converted(array, dtype.numpy) for array, dtype in zip(arrays, operand_dtypes)]
    if primitive is p.checked:
        index, is_valid = np.broadcast_arrays(*arrays)
        _check(index, is_valid, params["message"])
    elif primitive in CAN_FAIL and not dtype.is_floating_point and not arrays[1].all():
        raise DivisionByZero(f"{primitive.name}: integer division by zero")
    return [(_reference_of(primitive) if isinstance(primitive, CustomElementwise) else _RULES[primitive])(*arrays)]


def _reference_of(primitive: CustomElementwise | CustomKernel) -> Callable[..., Any]:
    if (reference := primitive.reference) is None:
        name = primitive.name
        raise NotImplementedError(f"{name} cannot run on the reference device until @{name}.reference gives its NumPy")
    return reference


def _custom_kernel(primitive: CustomKernel, call: Call, arrays: list[Array]) -> Sequence[Array]:
    operands = [x.item() if is_number else x for x, is_number in zip(arrays, call.params["numbers"])]
    returned = _reference_of(primitive)(*operands, **dict(call.params["static"]))
    results = returned if len(call.outputs) > 1 else [returned]
    if (shapes := list(map(np.shape, results))) != (expected := [x.spec.shape for x in call.outputs]):
        raise ShapeError(f"the reference of {primitive.name} gave results of shapes {shapes}, not {expected}")
    return results


def _converted(x: Array, dtype: np.dtype[Any]) -> Array:
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        x = x.real
    if dtype.itemsize == 2 and dtype.kind not in "iu":
        x = x.astype(np.float32)
    return x.astype(dtype)


def _wide(x: Array) -> Array:
    return x.astype({"c": np.complex128, "i": np.int64, "u": np.int64, "b": np.int64}.get(x.dtype.kind, np.float64))


def _check(index: Array, is_valid: Array, message: str) -> None:
    if not is_valid.all():
        raise IndexOutOfRange(message.format(index[~is_valid].flat[0]))


def _rule(function: Callable[..., Any]) -> Callable[..., Any]:
    _RULES[getattr(p, function.__name__.lstrip("_"))] = function
    return function


_SAME_NAME = """conj maximum minimum floor ceil trunc floor_divide remainder fmod bitwise_and bitwise_or bitwise_xor
    bitwise_not exp exp2 expm1 sqrt log log2 log10 sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh
    atanh hypot copysign abs real imag where round pow add gcd"""
_RULES.update({getattr(p, name): getattr(np, name) for name in _SAME_NAME.split()})
_RULES.update({p.sub: np.subtract, p.mul: np.multiply, p.div: np.divide, p.neg: np.negative})
_RULES.update({p.eq: np.equal, p.ne: np.not_equal, p.lt: np.less, p.le: np.less_equal})
_RULES.update({p.shift_left: np.left_shift, p.shift_right: np.right_shift})
_RULES.update({p.erf: np.vectorize(math.erf, otypes="d"), p.erfc: np.vectorize(math.erfc, otypes="d")})
_RULES.update({p.convert: lambda x: x, p.fill: lambda x: x, p.checked: lambda index, _: index})
_RULES[p.rsqrt] = lambda x: 1 / np.sqrt(x)
_RULES[p.sign] = lambda x: (x > 0).astype(np.int8) - (x < 0)
_RULES[p.trunc_divide] = lambda a, b: np.trunc(a / b) if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b
_RULES[p.sum] = lambda x, axes: _wide(x).sum(axes, keepdims=True)
_RULES[p.prod] = lambda x, axes: _wide(x).prod(axes, keepdims=True)
_RULES[p.amax] = lambda x, axes: _wide(x).max(axes, keepdims=True)
_RULES[p.amin] = lambda x, axes: _wide(x).min(axes, keepdims=True)
_RULES[p.argmax] = lambda x, axes: _first_extreme(np.argmax, x, axes)
_RULES[p.argmin] = lambda x, axes: _first_extreme(np.argmin, x, axes)
_RULES[p.concatenate] = lambda *parts, dim: np.concatenate(parts, dim)
_RULES[p.stack] = lambda *parts, dim: np.stack(parts, dim)


def _from_scipy(name: str) -> Callable[..., Array]:
    return lambda *arrays: getattr(import_module("scipy.special"), name)(*map(_wide, arrays))


def _airy(x: Array, is_slope: bool) -> Array:
    """SciPy gives up far out. To the right both have long been zero, and to the left one wave is exact enough."""
    angle, size = -(x := _wide(x)) * np.sqrt(-x) * (2 / 3), (-x) ** 0.25
    wave = (np.sin(angle) - np.cos(angle)) * size if is_slope else (np.sin(angle) + np.cos(angle)) / size
    near = _from_scipy("airy")(x)[int(is_slope)]
    return np.select([np.isfinite(x) & (x > 200), x < -1e6], [0, wave / math.sqrt(2 * math.pi)], near)


_IN_SCIPY = "erfcx erfinv ndtri i0e i1e j0 j1 y0 y1 k0e k1e digamma"
_RULES.update({getattr(p, name): _from_scipy(name) for name in _IN_SCIPY.split()})
_RULES.update({p.airy_ai: lambda x: _airy(x, False), p.airy_ai_slope: lambda x: _airy(x, True)})
_RULES[p.lgamma] = lambda x: np.where(np.isinf(x), np.inf, _from_scipy("gammaln")(x))
_RULES[p.zeta] = lambda s, q: np.where((s == np.inf) & (q > 1), np.nan, _from_scipy("zeta")(s, q))


@_rule
def _count_at(target: Array, first: Array, decline: Array) -> Array:
    count, term = np.zeros(np.broadcast(target, first, decline).shape), np.ones((), target.dtype)
    for k in range(1, MOST_TERMS):
        target, term = target - term, term * ((first - decline * (k - 1)) * (1 / k))
        count += (target > 0) & (term > 0) & (count == k - 1)
    return count


@_rule
def _complex(real: Array, imag: Array) -> Array:
    return np.stack(np.broadcast_arrays(real, imag), -1).astype(np.float64, order="C").view(np.complex128)[..., 0]


@_rule
def _log1p(x: Array) -> Array:
    if x.dtype.kind != "c":
        return np.log1p(x)
    x = _wide(x)  # NumPy's complex log1p adds the 1, and so loses a small real part
    near_zero = _complex(np.log1p(x.real * (2 + x.real) + x.imag**2) / 2, np.arctan2(x.imag, 1 + x.real))
    return np.where(abs(x) < 0.5, near_zero, np.log(_complex(1 + x.real, x.imag)))


@_rule
def _sigmoid(x: Array) -> Array:
    small = np.exp(np.where(x.real < 0, _wide(x), -_wide(x)))
    return np.where(x.real < 0, small, 1) / (1 + small)


@_rule
def _pow(a: Array, b: Array) -> Array:
    if a.dtype.kind == "c":
        return np.where(b == 0, 1, np.exp(b * np.log(_wide(a))))
    if a.dtype.kind == "f":
        return a**b
    return np.where(b < 0, np.where(np.abs(a) == 1, a ** (b & 1), 0), a ** np.maximum(b, 0))


def _first_extreme(find: Callable[..., Array], x: Array, axes: tuple[int, ...]) -> Array:
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    last = np.moveaxis(_wide(x), axes, range(-len(axes), 0))
    return find(last.reshape(math.prod(shape), -1), 1).reshape(shape)


@_rule
def _pad(x: Array, shape: Shape, index: Index, around: float = 0) -> Array:
    result = np.full(shape, around, x.dtype)
    ranges = [part if isinstance(part, tuple) else (part, 1, 1) for part in index if part is not None]
    places = np.ix_(*[start + step * np.arange(count) for start, count, step in ranges])
    result[places] = x.reshape([count for _, count, _ in ranges])
    return result


@_rule
def _pad_with_lowest(x: Array, shape: Shape, index: Index) -> Array:
    return _pad(x, shape, index, dtypes.lowest(dtypes.from_numpy(x.dtype)))


@_rule
def _pad_from_inside(x: Array, margins: Margins, mode: str) -> Array:
    modes: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
    return np.pad(x, margins, modes[mode])


@_rule
def _fold_margins(x: Array, margins: Margins, mode: str) -> Array:
    result = _wide(x)[*[slice(before, size - after) for size, (before, after) in zip(x.shape, margins)]]
    sums = np.zeros(result.size, result.dtype)
    np.add.at(sums, _pad_from_inside(np.arange(result.size).reshape(result.shape), margins, mode), _wide(x))
    return sums.reshape(result.shape)


@_rule
def _overlay(base: Array, values: Array, strides: Shape, offset: int) -> Array:
    result = np.array(base, order="C")
    np.ndarray(values.shape, base.dtype, result, offset * base.itemsize, [n * base.itemsize for n in strides])[...] = (
        values
    )
    return result


@_rule
def _winograd_transform(x: Array, matrix: Any, dims: tuple[int, int]) -> Array:
    return np.moveaxis(np.array(matrix) @ np.moveaxis(_wide(x), dims, (-2, -1)) @ np.array(matrix).T, (-2, -1), dims)


@_rule
def _overlap_add(x: Array, dim: int, length: int, step: int) -> Array:
    pieces = np.moveaxis(_wide(x), (dim, -1), (0, 1))
    result = np.zeros((length, *pieces.shape[2:]), pieces.dtype)
    for number, piece in enumerate(pieces):
        result[number * step : number * step + len(piece)] += piece
    return np.moveaxis(result, 0, dim)


def _selection(
    shape: Shape, indices: Sequence[Array], axes: tuple[int, ...], at: int | None, wraps: bool, name: str
) -> tuple[Array, ...]:
    """An index array for every dimension, each of the selection's shape."""
    for axis, index in zip(axes, map(_wide, indices)):
        lowest = -shape[axis] if wraps else 0
        _check(index, (index >= lowest) & (index < shape[axis]), out_of_range(name, axis, shape[axis]))
    if at is None:
        grids: list[Array] = list(np.indices(indices[0].shape))
        return tuple(indices[0] if axis in axes else x for axis, x in enumerate(grids))
    picked = np.broadcast_shapes(*[index.shape for index in indices])
    rest = [size for axis, size in enumerate(shape) if axis not in axes]
    grid = list(np.indices((*rest[:at], *picked, *rest[at:])))
    others = iter(grid[:at] + grid[at + len(picked) :])
    chosen = {axis: index.reshape(index.shape + (1,) * (len(rest) - at)) for axis, index in zip(axes, indices)}
    return np.broadcast_arrays(*[chosen[axis] if axis in axes else next(others) for axis in range(len(shape))])


@_rule
def _take(source: Array, *indices: Array, **params: Any) -> Array:
    return source[_selection(source.shape, indices, **params)]


@_rule
def _put(base: Array, values: Array, *indices: Array, adds: bool, **params: Any) -> Array:
    result, selection = (_wide(base) if adds else base).copy(), _selection(base.shape, indices, **params)
    if adds:
        np.add.at(result, selection, np.broadcast_to(values, selection[0].shape).astype(result.dtype))
    else:
        # NumPy writes in order only along one dimension.
        result[*map(np.ravel, selection)] = np.broadcast_to(values, selection[0].shape).flatten()
    return result


@_rule
def _scatter_reduce(base: Array, index: Array, src: Array, dim: int, combine: str, with_self: bool, name: str) -> Array:
    first = np.ones_like(src) if combine == "prod" else src
    result = _wide(base if with_self else _put(base, first, index, adds=False, **along(dim, name)))
    function = {"amax": np.maximum, "amin": np.minimum, "prod": np.multiply}[combine]
    function.at(result, _selection(base.shape, [index], **along(dim, name)), _wide(src))
    return result


@_rule
def _nonzero(mask: Array, count: int) -> Array:
    found = np.argwhere(mask)[:count].T
    return np.pad(found, [(0, 0), (0, count - found.shape[1])], constant_values=-1)


@_rule
def _argsort(x: Array, dim: int, descending: bool, count: int | None = None) -> Array:
    order = np.argsort(np.flip(_wide(x), dim) if descending else _wide(x), dim, kind="stable")
    order = x.shape[dim] - 1 - np.flip(order, dim) if descending else order
    return order[*[slice(None)] * dim, :count]


@_rule
def _select(x: Array, ranks: Array, dim: int) -> Array:
    return np.take_along_axis(_argsort(x, dim, False), ranks.clip(0, x.shape[dim] - 1), dim)


@_rule
def _search(rows: Array, values: Array, is_right: bool) -> Array:
    """By bisection, which decides where a value goes in a row that has NaN."""
    sought, length = _wide(values).reshape(*rows.shape[:-1], -1), rows.shape[-1]
    low, high = np.zeros(sought.shape, np.int64), np.full(sought.shape, length)
    while (low < high).any():
        probe = np.take_along_axis(_wide(rows), np.minimum(middle := (low + high) >> 1, length - 1), -1)
        is_before = (probe > sought if is_right else probe >= sought) | (low == high)
        low, high = np.where(is_before, low, middle + 1), np.where(is_before, middle, high)
    return low.reshape(values.shape)


@_rule
def _scan(*operands: Array, dim: int, combine: str, is_reversed: bool = False) -> Array:
    x, *terms = (np.moveaxis(_wide(each), dim, 0)[:: -1 if is_reversed else 1] for each in operands)
    if combine == "linear":
        y = terms[0].copy()
        y[0] += x[0] * 0
        for n in range(1, len(y)):
            y[n] += x[n] * y[n - 1]
    elif combine in ("argmax", "argmin"):
        is_record = (x == (np.maximum if combine == "argmax" else np.minimum).accumulate(x)) | (x != x)
        y = np.maximum.accumulate(np.where(is_record, np.indices(x.shape)[0], 0))
        y = len(y) - 1 - y if is_reversed else y
    else:
        y = {"sum": np.add, "prod": np.multiply, "logsumexp": np.logaddexp}[combine].accumulate(x)
    return np.moveaxis(y[:: -1 if is_reversed else 1], 0, dim)


@_rule
def _contract(a: Array, b: Array, labels: Labels, **_: Any) -> Array:
    return np.asarray(np.einsum(_wide(a), list(labels[0]), _wide(b), list(labels[1]), list(labels[2])))


def _grouped(x: Array, axis: int, groups: int) -> Array:
    return _wide(x).reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


def _under(tap: Shape, size: Shape, sliding: Sliding) -> tuple[Any, ...]:
    """The part of the padded image that one tap of the filter meets."""
    steps = zip(tap, size, sliding.stride, sliding.dilation)
    return ..., *[slice(t * dilation, t * dilation + n * stride, stride) for t, n, stride, dilation in steps]


def _padded(image: Array, sliding: Sliding) -> Array:
    return _grouped(np.pad(_wide(image), [(0, 0), (0, 0), *sliding.padding]), 1, sliding.groups)


@_rule
def _convolution(image: Array, filters: Array, sliding: Sliding, **_: Any) -> Array:
    size = sliding.output_size(image.shape[2:], filters.shape[2:])
    padded, grouped = _padded(image, sliding), _grouped(filters, 0, sliding.groups)
    taps = np.ndindex(*filters.shape[2:])
    terms = [np.einsum("ngc...,goc->ngo...", padded[_under(tap, size, sliding)], grouped[..., *tap]) for tap in taps]
    return np.sum(terms, 0).reshape(len(image), len(filters), *size)


@_rule
def _convolution_to_image(result: Array, filters: Array, sliding: Sliding, size: Shape, **_: Any) -> Array:
    shape = (len(result), filters.shape[1] * sliding.groups, *size)
    padded = _padded(np.zeros(shape, result.dtype), sliding)
    results, grouped = _grouped(result, 1, sliding.groups), _grouped(filters, 0, sliding.groups)
    for tap in np.ndindex(*filters.shape[2:]):
        padded[_under(tap, result.shape[2:], sliding)] += np.einsum("ngo...,goc->ngc...", results, grouped[..., *tap])
    inside: tuple[Any, ...] = (..., *[slice(before, before + n) for n, (before, _) in zip(size, sliding.padding)])
    return padded[inside].reshape(shape)


@_rule
def _convolution_to_filters(image: Array, result: Array, sliding: Sliding, taps: Shape) -> Array:
    padded, results = _padded(image, sliding), _grouped(result, 1, sliding.groups)
    pixels = list(range(4, 4 + len(taps)))
    terms = [
        np.einsum(
            padded[_under(tap, result.shape[2:], sliding)], [0, 1, 2, *pixels], results, [0, 1, 3, *pixels], [1, 3, 2]
        )
        for tap in np.ndindex(*taps)
    ]
    return np.stack(terms, -1).reshape(result.shape[1], padded.shape[2], *taps)
