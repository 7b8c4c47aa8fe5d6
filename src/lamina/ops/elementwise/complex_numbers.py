"""Complex numbers: their parts, as views, and their polar form."""

from __future__ import annotations

import math

from lamina.autodiff.conjugate_views import ConjNegView, Conjugate, Negative, conjugation, plain
from lamina.autodiff.mutation import value_of
from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.autocast import in_full_precision
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.hooks import hooks
from lamina.core.tensor import Operand, Tensor
from lamina.ops.array.views import T, mT
from lamina.ops.registry import METHODS, attribute, op
from lamina.ops.tensor.subclasses import disabled_torch_function
from lamina.transforms.staging.fused import fused


def _require_parts(name: str, first: Tensor, second: Tensor) -> None:
    if not isinstance(first, Tensor) or not isinstance(second, Tensor):
        raise TypeError(f"{name}: expected two tensors, got {type(first).__name__} and {type(second).__name__}")
    if first.dtype is not second.dtype or first.dtype not in (dtypes.float32, dtypes.float64):
        raise DTypeError(f"{name}: expected two float32 or two float64 tensors, got {first.dtype} and {second.dtype}")


@shortcut
def complex(real: Tensor, imag: Tensor, *, out: Tensor | None = None) -> Tensor:
    """A complex tensor from its parts."""
    _require_parts("complex", real, imag)
    return p.complex(real, imag, out=out)


@in_full_precision
@fused(widen=False)
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """A complex tensor from magnitudes and angles."""
    _require_parts("polar", abs, angle)
    return p.complex(abs * p.cos(angle), abs * p.sin(angle))


@op
@fused
def angle(input: Tensor) -> Tensor:
    """The angle in the complex plane, from -π to π. That of a negative real number is π."""
    if input.dtype.is_complex:
        return p.atan2(p.imag(input), p.real(input))
    return p.where(input < 0, math.pi, p.where(input != input, input, 0.0))


@op(inplace=True)
@fused
def sgn(input: Tensor) -> Tensor:
    """Each element over its magnitude, and zero for zero."""
    if not input.dtype.is_complex:
        return p.sign(input)
    size = p.abs(p.where(input == 0, 1, input))
    return p.where(input == 0, 0, p.complex(p.real(input) / size, p.imag(input) / size))


@fused(widen=False)
def _conjugate_product(a: Operand, b: Operand, flips_a: bool, flips_b: bool) -> Tensor:
    return p.mul(p.conj(a) if flips_a else a, p.conj(b) if flips_b else b)


hooks.conjugate_product = _conjugate_product


@op(out=False)
def conj(input: Tensor) -> Tensor:
    """The complex conjugate, as a view; a real tensor itself."""
    return conjugation(input) if input.dtype.is_complex else input


@op(inplace=True)
def conj_physical(input: Tensor) -> Tensor:
    """The complex conjugate, as a copy; a real tensor itself."""
    return p.conj(input) if input.dtype.is_complex else input


@op(out=False)
def is_conj(input: Tensor) -> bool:
    """Whether the tensor is a view that conjugates its memory."""
    return type(value_of(input)) is Conjugate


@op(out=False)
def is_neg(input: Tensor) -> bool:
    """Whether the tensor is a view that negates its memory, as `z.conj().imag` does."""
    return type(value_of(input)) is Negative


@op(out=False)
def resolve_conj(input: Tensor) -> Tensor:
    """A copy if the tensor is a conjugate's view, and otherwise itself."""
    return input if is_neg(input) else plain(input)


@op(out=False)
def resolve_neg(input: Tensor) -> Tensor:
    """A copy if the tensor `is_neg`, and otherwise itself."""
    return plain(input) if is_neg(input) else input


@op(out=False)
def isreal(input: Tensor) -> Tensor:
    """Whether each element's imaginary part is zero."""
    return p.imag(input) == 0 if input.dtype.is_complex else input.new_ones(input.shape, dtype=dtypes.bool)


def _part(input: Tensor, *, is_imaginary: bool) -> Tensor:
    if len(input._spec.strides) != input.ndim:  # a fused body writes nothing, and can fuse a copy but not a view
        return p.imag(input) if is_imaginary else p.real(input)
    return p.complex_part(input, is_imaginary=is_imaginary)


@shortcut
@attribute
def real(input: Tensor) -> Tensor:
    """The real parts, as a view; a real tensor itself."""
    return _part(input, is_imaginary=False) if input.dtype.is_complex else input


@shortcut
@attribute
def imag(input: Tensor) -> Tensor:
    """The imaginary parts of a complex tensor, as a view."""
    return _part(input, is_imaginary=True)


def _make_assignable(name: str) -> None:
    def assign(input: Tensor, value: Operand) -> None:
        getattr(input, name).copy_(value)

    METHODS[name] = METHODS[name].setter(assign)


_make_assignable("real")
_make_assignable("imag")


@shortcut
def view_as_real(input: Tensor) -> Tensor:
    """A complex tensor as a real view, with a new last dimension for the two parts."""
    return p.view_as_real(input)


@shortcut
@in_full_precision
def view_as_complex(input: Tensor) -> Tensor:
    """A real tensor whose last dimension holds the two parts side by side, as a complex view."""
    result = p.view_as_complex(input)
    if type(result) is Tensor and (result._storage is not input._storage or input.storage_offset() % 2):
        raise ShapeError(
            f"view_as_complex: strides {input.stride()} from offset {input.storage_offset()} do not step over whole "
            "complex numbers; clone it with contiguous() first"
        )
    return result


@attribute
def mH(input: Tensor) -> Tensor:
    """The conjugate of `mT`."""
    return conj(mT(input))


@op(out=False)
def adjoint(input: Tensor) -> Tensor:
    """The conjugate, with the last two dimensions exchanged."""
    return mH(input)


@attribute
def H(input: Tensor) -> Tensor:
    """The conjugate transpose of a matrix."""
    if input.ndim not in (0, 2):
        raise ShapeError(f"H: expected a matrix, got shape {input._spec.shape}; mH takes batches")
    return conj(T(input))


ConjNegView.__torch_function__ = staticmethod(disabled_torch_function)  # type: ignore[method-assign]
