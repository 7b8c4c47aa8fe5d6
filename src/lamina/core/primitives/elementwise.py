"""Primitives that compute each element from the operands' elements at the same position.

They broadcast and promote their operands themselves, so an eager op needs no other step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lamina.core import dtypes, layout
from lamina.core.device import device as Device
from lamina.core.dtypes import BOOLEAN, COMPLEX, FLOATING, INTEGER
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.graphs.schedule import following
from lamina.core.hooks import hooks
from lamina.core.layout import Shape
from lamina.core.primitive import Primitive, primitive
from lamina.core.spec import Spec, result_type

Signature = tuple[tuple[DType, ...], DType]

_ANY, REAL = (BOOLEAN, INTEGER, FLOATING, COMPLEX), (BOOLEAN, INTEGER, FLOATING)
NUMERIC, _REAL_NUMERIC, _BITS = (INTEGER, FLOATING, COMPLEX), (INTEGER, FLOATING), (BOOLEAN, INTEGER)


class Elementwise(Primitive):
    """`signature(*specs, **params)` gives the dtype that each operand is converted to, and the result's."""

    is_fusable = True

    def __init__(self, name: str, signature: Callable[..., Signature]) -> None:
        super().__init__(name, self._shape_rule)
        self.signature = signature

    def _shape_rule(self, *specs: Spec, **params: Any) -> tuple[DType, Shape]:
        shape = layout.broadcast(self.name, *[spec.shape for spec in specs], *_given_shape(params))
        if shape != params.get("shape", shape):
            raise ShapeError(f"cannot broadcast a tensor of shape {specs[0].shape} to {params['shape']}")
        return self.signature(*specs, **params)[1], shape

    def strides(self, shape: Shape, operands: Sequence[Spec], params: dict[str, Any]) -> Shape:
        if "shape" in params:
            return layout.dense_strides(shape)
        is_unary = self is pow and operands[1].is_number  # as PyTorch's is
        return following(shape, operands[:1] if is_unary else operands, is_copy=self is convert)

    def can_overwrite(self, position: int, params: dict[str, Any]) -> bool:
        return self not in CAN_FAIL  # a failure must leave the destination as it was


def _given_shape(params: dict[str, Any]) -> list[Shape]:
    return [params["shape"]] if "shape" in params else []


def _arithmetic(
    name: str, categories: tuple[int, ...], *, gives_floats: bool = False, widens: bool = True
) -> Elementwise:
    def signature(*specs: Spec) -> Signature:
        dtype = result_type(specs)
        dtypes.require(name, dtype, categories)
        if gives_floats and dtype.category < FLOATING:
            dtype = dtypes.float64 if all(spec.is_number for spec in specs) else dtypes.get_default_dtype()
        return (dtypes.widened(dtype) if widens else dtype,) * len(specs), dtype

    return Elementwise(name, signature)


def _floating(name: str) -> Elementwise:
    return _arithmetic(name, _ANY, gives_floats=True)


def _real_floating(name: str) -> Elementwise:
    return _arithmetic(name, REAL, gives_floats=True)


def _comparison(name: str, categories: tuple[int, ...]) -> Elementwise:
    def signature(a: Spec, b: Spec) -> Signature:
        dtype = result_type((a, b))
        dtypes.require(name, dtype, categories)
        if dtype.category == INTEGER and (a.is_number or b.is_number):  # so that 300 does not wrap to fit a uint8
            dtype = dtypes.int64
        return (dtype, dtype), dtypes.bool

    return Elementwise(name, signature)


def _to_real(name: str, categories: tuple[int, ...]) -> Elementwise:
    def signature(x: Spec) -> Signature:
        dtypes.require(name, x.dtype, categories)
        return (x.dtype,), dtypes.real_of(x.dtype)

    return Elementwise(name, signature)


def _elementwise(signature: Callable[..., Signature]) -> Elementwise:
    return Elementwise(signature.__name__, signature)


add, mul, conj = (_arithmetic(name, _ANY) for name in ("add", "mul", "conj"))
sub, neg, pow = (_arithmetic(name, NUMERIC) for name in ("sub", "neg", "pow"))
maximum, minimum, sign = (_arithmetic(name, REAL) for name in ("maximum", "minimum", "sign"))
floor, ceil, round, trunc = (_arithmetic(name, _REAL_NUMERIC) for name in ("floor", "ceil", "round", "trunc"))
floor_divide, trunc_divide = (_arithmetic(name, _REAL_NUMERIC) for name in ("floor_divide", "trunc_divide"))
# A divisor is rounded to the result's dtype, or else a remainder could round up to it.
remainder, fmod = (_arithmetic(name, _REAL_NUMERIC, widens=False) for name in ("remainder", "fmod"))
bitwise_and, bitwise_or, bitwise_xor, bitwise_not = (
    _arithmetic(f"bitwise_{name}", _BITS) for name in ("and", "or", "xor", "not")
)
shift_left, shift_right, gcd = (_arithmetic(name, (INTEGER,)) for name in ("shift_left", "shift_right", "gcd"))
threefry = _arithmetic("threefry", (INTEGER,))  # (key, counter) -> 64 random bits

div, sqrt, rsqrt, sigmoid = map(_floating, ("div", "sqrt", "rsqrt", "sigmoid"))
exp, exp2, expm1, log, log2, log10, log1p = map(_floating, ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p"))
sin, cos, tan, asin, acos, atan = map(_floating, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh, asinh, acosh, atanh = map(_floating, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
erf, erfc, atan2, hypot, copysign = map(_real_floating, ("erf", "erfc", "atan2", "hypot", "copysign"))
erfcx, erfinv, ndtri, i0e, i1e = map(_real_floating, ("erfcx", "erfinv", "ndtri", "i0e", "i1e"))
j0, j1, y0, y1, k0e, k1e = map(_real_floating, ("j0", "j1", "y0", "y1", "k0e", "k1e"))
airy_ai, airy_ai_slope = map(_real_floating, ("airy_ai", "airy_ai_slope"))
lgamma, digamma, zeta = map(_real_floating, ("lgamma", "digamma", "zeta"))

eq, ne = (_comparison(name, _ANY) for name in ("eq", "ne"))
lt, le = (_comparison(name, REAL) for name in ("lt", "le"))
abs, real, imag = _to_real("abs", NUMERIC), _to_real("real", (COMPLEX,)), _to_real("imag", (COMPLEX,))


@_elementwise
def count_at(target: Spec, first: Spec, decline: Spec) -> Signature:
    """How many terms of a series it takes to reach `target`, less one: a quantile of a Poisson or binomial count.

    The series starts at 1, and term k is the one before times `(first - decline * (k - 1)) / k`. It ends before a term
    that is not positive, and has at most `MOST_TERMS`.
    """
    dtypes.require("count_at", dtype := result_type((target, first, decline)), (FLOATING,))
    return (dtypes.widened(dtype),) * 3, dtype


# These exhaust a count whose mean is below 10, in float64.
MOST_TERMS = 48


@_elementwise
def complex(real: Spec, imag: Spec) -> Signature:
    dtype = result_type((real, imag))
    if dtype not in (dtypes.float32, dtypes.float64):
        raise DTypeError(f"complex: expected float32 or float64 parts, got {dtype}")
    return (dtype, dtype), dtypes.complex_of(dtype)


@_elementwise
def where(condition: Spec, a: Spec, b: Spec) -> Signature:
    dtypes.require("where", condition.dtype, (BOOLEAN,))
    dtype = result_type((a, b))
    if a.is_number and b.is_number and not condition.is_number:
        dtype = dtypes.default_for(dtype.category)
    return (dtypes.bool, dtype, dtype), dtype


@_elementwise
def convert(x: Spec, *, dtype: DType) -> Signature:
    """A copy in the same memory order."""
    return (dtype,), dtype


@_elementwise
def fill(x: Spec, *, dtype: DType, shape: Shape, device: Device) -> Signature:
    """A row-major copy of a tensor or a number, broadcast to `shape`."""
    return (dtype,), dtype


@_elementwise
def checked(index: Spec, is_valid: Spec, *, message: str) -> Signature:
    """`index`, if it is valid everywhere. Otherwise an error, whose `message` is formatted with an invalid one."""
    return (dtypes.int64, dtypes.bool), dtypes.int64


# Those that are routines of the kernel language, and not single instructions.
COSTLY = {exp, exp2, expm1, log, log2, log10, log1p, erf, erfc, sigmoid, hypot, pow, threefry}
COSTLY |= {sin, cos, tan, asin, acos, atan, atan2, sinh, cosh, tanh, asinh, acosh, atanh}
COSTLY |= {erfcx, erfinv, ndtri, i0e, i1e, j0, j1, y0, y1, k0e, k1e, airy_ai, airy_ai_slope, lgamma, digamma, zeta}
COSTLY |= {gcd, count_at}
for _primitive in COSTLY:
    _primitive.is_costly = True

# These raise on some integer values.
CAN_FAIL = {checked, floor_divide, trunc_divide, remainder, fmod}


@primitive
def positions(*, shape: Shape, device: Device) -> tuple[DType, Shape]:
    """Each element's row-major position. In a fused kernel it takes no memory."""
    return dtypes.int64, shape


positions.is_positions = True
hooks.convert, hooks.fill = convert, fill
