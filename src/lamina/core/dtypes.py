"""Element types and PyTorch's rules for promoting them."""

from __future__ import annotations

import builtins
import math
import sys
from functools import cached_property
from typing import Any

import numpy as np

from lamina.core.errors import DTypeError, Overflow
from lamina.core.recording.declarations import declare_modes

BOOLEAN, INTEGER, FLOATING, COMPLEX = range(4)

# What dtypes and sizes print before their names. Programs parse that, so under the alias it is "torch".
library_name = "lamina"


class dtype:
    """The type of a tensor's elements."""

    def __init__(self, name: str, category: int, itemsize: int) -> None:
        self.name, self.category, self.itemsize = name, category, itemsize
        self.is_floating_point, self.is_complex = category == FLOATING, category == COMPLEX
        self.is_signed = name not in ("bool", "uint8")
        self.is_differentiable = category >= FLOATING
        self.__module__ = "lamina"  # where a pickle looks for it
        DTYPES[name] = self

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name == "bfloat16":
            import ml_dtypes

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype(self.name)

    def to_real(self) -> dtype:
        """The dtype of a complex dtype's parts; any other dtype itself."""
        return real_of(self)

    def to_complex(self) -> dtype:
        """The complex dtype whose parts can hold this one."""
        require("to_complex", self, (FLOATING, COMPLEX))
        return complex_of(self)

    def __repr__(self) -> str:
        return f"{library_name}.{self.name}"

    def __reduce__(self) -> str:
        return self.name


DTYPES: dict[str, dtype] = {}
bool = dtype("bool", BOOLEAN, 1)
uint8 = dtype("uint8", INTEGER, 1)
int8, int16, int32, int64 = (dtype(f"int{8 * size}", INTEGER, size) for size in (1, 2, 4, 8))
bfloat16 = dtype("bfloat16", FLOATING, 2)
float16, float32, float64 = (dtype(f"float{8 * size}", FLOATING, size) for size in (2, 4, 8))
complex64, complex128 = dtype("complex64", COMPLEX, 8), dtype("complex128", COMPLEX, 16)

_default = float32
declare_modes(sys.modules[__name__], "_default", "library_name")


def get_default_dtype() -> dtype:
    """The dtype of tensors made from Python floats."""
    return _default


def set_default(new: dtype) -> None:
    global _default
    if not isinstance(new, dtype) or not new.is_floating_point:
        raise TypeError(f"set_default_dtype: only floating-point dtypes can be the default, not {new}")
    _default = new


def from_numpy(numpy_dtype: np.dtype[Any]) -> dtype:
    if numpy_dtype.name not in DTYPES:
        raise TypeError(f"cannot convert an array of {numpy_dtype}; the supported dtypes are {', '.join(DTYPES)}")
    return DTYPES[numpy_dtype.name]


def default_for(category: int) -> dtype:
    """The dtype that a Python number of this category becomes."""
    return (bool, int64, _default, complex_of(_default))[category]


def complex_of(real: dtype) -> dtype:
    return complex128 if real in (float64, complex128) else complex64


def real_of(any_dtype: dtype) -> dtype:
    return {complex64: float32, complex128: float64}.get(any_dtype, any_dtype)


def widened(stored: dtype) -> dtype:
    """The dtype that arithmetic on `stored` runs in."""
    return float32 if stored in (float16, bfloat16) else stored


def lowest(of: dtype) -> float:
    """The value that no other is below."""
    if of.is_floating_point:
        return -math.inf
    return -(1 << 8 * of.itemsize - 1) if of.is_signed else 0


class finfo:
    """The limits of a floating-point dtype, or of the parts of a complex one."""

    def __init__(self, type: dtype | None = None) -> None:
        real = real_of(_default if type is None else checked("finfo", type))
        if not real.is_floating_point:
            raise TypeError(f"finfo: expected a floating-point or complex dtype, got {type}; use iinfo for integers")
        fraction_bits, bias = {bfloat16: (7, 127), float16: (10, 15), float32: (23, 127), float64: (52, 1023)}[real]
        self.dtype, self.bits, self.eps = real.name, 8 * real.itemsize, 2.0**-fraction_bits
        self.max = (2 - self.eps) * 2.0**bias
        self.min, self.resolution = -self.max, 10.0 ** -math.floor(fraction_bits * math.log10(2))
        self.tiny = self.smallest_normal = 2.0 ** (1 - bias)

    def __repr__(self) -> str:
        return f"finfo(eps={self.eps:g}, tiny={self.tiny:g}, max={self.max:g}, dtype={self.dtype})"


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: dtype) -> None:
        if (type := checked("iinfo", type)).category != INTEGER:
            raise TypeError(f"iinfo: expected an integer dtype, got {type}; use finfo for floats")
        self.dtype, self.bits = type.name, 8 * type.itemsize
        self.min, self.max = int(lowest(type)), (1 << self.bits - type.is_signed) - 1

    def __repr__(self) -> str:
        return f"iinfo(min={self.min}, max={self.max}, dtype={self.dtype})"


def promote_types(type1: dtype, type2: dtype) -> dtype:
    """The smallest dtype of the higher category that holds both."""
    if type1 is type2:
        return type1
    low, high = sorted((type1, type2), key=lambda t: (t.category, t.itemsize))
    if high.is_complex and low is float64:
        return complex128
    if low.category != high.category or low.itemsize != high.itemsize:
        return high
    return int16 if high.category == INTEGER else float32


def can_cast(from_: dtype, to: dtype) -> builtins.bool:
    """Whether a result of one dtype may be written into a tensor of another."""
    return from_.category <= to.category


def checked(name: str, value: object) -> dtype:
    """A `dtype=` argument. Python's own number types stand for the widest dtype of their kind."""
    aliases: dict[object, dtype] = {builtins.bool: bool, int: int64, float: float64, complex: complex128}
    if isinstance(value, dtype):
        return value
    if isinstance(value, type) and value in aliases:
        return aliases[value]
    raise TypeError(f"{name}: dtype must be a lamina.dtype, not {value!r}")


def require_holds(name: str, target: dtype, value: object) -> None:
    """A Python number must not change beyond rounding as it takes a dtype. A negative one may wrap to uint8."""
    if target.category in (INTEGER, FLOATING) and isinstance(value, complex) and value.imag:
        raise Overflow(f"{name}: {value} cannot be converted to {target} without losing its imaginary part")
    if target.category == INTEGER and isinstance(value, int | float):
        limit = 1 << 8 * target.itemsize - target.is_signed
        if not -limit <= value < limit:
            raise Overflow(f"{name}: {value} cannot be converted to {target} without overflow")


def require_same(name: str, *found: dtype) -> None:
    for other in found[1:]:
        if other is not found[0]:
            raise DTypeError(f"{name}: expected operands of one dtype, got {found[0]} and {other}")


def require(name: str, found: dtype, categories: tuple[int, ...]) -> None:
    if found.category not in categories:
        kinds = " or ".join(("boolean", "integer", "floating-point", "complex")[category] for category in categories)
        raise DTypeError(f"{name}: expected {kinds} values, got {found}")
