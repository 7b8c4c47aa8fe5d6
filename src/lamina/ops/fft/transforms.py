"""Six kinds of transform, each over one, two or any number of dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.autocast import in_full_precision
from lamina.core.dispatch import deliver
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.primitives import fft as fourier
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.array.views import along, existing_dim, narrow
from lamina.ops.elementwise.complex_numbers import conj_physical
from lamina.ops.registry import named, with_numpy_names

Several: TypeAlias = int | Sequence[int] | None

# For each `norm`, the power of the size that a forward transform divides by. Its inverse divides by the rest.
_POWERS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}


class _Kind(NamedTuple):
    name: str
    summary: str
    is_inverse: bool
    takes_real: bool = False
    gives_real: bool = False


def resized(input: Tensor, dim: int, size: int) -> Tensor:
    """Cut short along `dim`, or continued with zeros."""
    old = input._spec.shape[dim]
    if size <= old:
        return input if size == old else narrow(input, dim, 0, size)
    return p.pad(input, shape=layout.replace_at(input._spec.shape, dim, size), index=along(input, dim, (0, old, 1)))


def require_tensor(name: str, role: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name}: {role} must be a tensor, not {type(value).__name__}")


def _signal(name: str, kind: _Kind, input: Tensor) -> Tensor:
    require_tensor(name, "input", input)
    dtype = input.dtype if input.dtype.is_differentiable else dtypes.get_default_dtype()
    if dtype is not dtypes.widened(dtype):
        raise DTypeError(f"{name}: {dtype} is not supported; convert the input with float()")
    if kind.takes_real and dtype.is_complex:
        raise DTypeError(f"{name}: expected a real input, got {dtype}")
    return converted(input, dtypes.complex_of(dtype) if kind.gives_real else dtype)


def _lengths(name: str, kind: _Kind, input: Tensor, s: Sequence[int | None] | None, dim: Several) -> dict[int, int]:
    """The whole signal's length along each dimension to transform. A length of None is taken from the input."""
    shape = input._spec.shape
    if dim is None:
        if s is not None and len(s) > len(shape):
            raise ShapeError(f"{name} of {shape}: s has {len(s)} sizes, more than there are dimensions")
        dim = list(range(0 if s is None else len(shape) - len(s), len(shape)))
    dims = layout.wrap_dims(name, [existing_dim(name, input, each) for each in layout.as_shape([dim])], len(shape))
    if s is not None and len(s) != len(dims):
        raise ShapeError(f"{name}: s and dim must be as long, but have {len(s)} and {len(dims)} entries")
    if not dims and (kind.takes_real or kind.gives_real):
        raise ShapeError(f"{name} of {shape}: there must be a dimension to transform")
    lengths = {}
    for each, length in zip(dims, s or [None] * len(dims)):
        if length is None:
            length = 2 * (shape[each] - 1) if kind.gives_real and each == dims[-1] else shape[each]
        if length < 1:
            raise ShapeError(f"{name} of {shape}: the signal would have {length} points along dimension {each}")
        lengths[each] = length
    return lengths


def _transform(
    name: str, kind: _Kind, input: Tensor, s: Sequence[int | None] | None, dim: Several, norm: str | None
) -> Tensor:
    if norm not in _POWERS:
        error = RuntimeError if isinstance(norm, str) else TypeError
        raise error(f"{name}: norm must be 'backward', 'forward' or 'ortho', not {norm!r}")
    x, power = _signal(name, kind, input), 1 - _POWERS[norm] if kind.is_inverse else _POWERS[norm]
    lengths = _lengths(name, kind, x, s, dim)
    if not (dims := tuple(lengths)):
        return p.convert(x, dtype=dtypes.complex_of(x.dtype))
    for each, length in lengths.items():
        x = resized(x, each, length // 2 + 1 if kind.gives_real and each == dims[-1] else length)
    # The real primitives each go one way. Conjugating the complex side turns them round.
    if kind.takes_real:
        half = fourier.rfft(x, dims=dims, power=power)
        return conj_physical(half) if kind.is_inverse else half
    if kind.gives_real:
        return fourier.irfft(
            x if kind.is_inverse else conj_physical(x), dims=dims, length=lengths[dims[-1]], power=power
        )
    return fourier.fft(x, dims=dims, is_inverse=kind.is_inverse, power=power)


def _delivered(name: str, result: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return result
    require_tensor(name, "out", out)
    if out.dtype.category != result.dtype.category:
        raise DTypeError(f"{name}: out is {out.dtype}, but the result is {result.dtype}")
    return deliver(name, result, out, may_resize=True)


def _family(
    kind: _Kind, *, is_hermitian: bool = False
) -> tuple[Callable[..., Tensor], Callable[..., Tensor], Callable[..., Tensor]]:
    """Functions such as `fft`, `fft2` and `fftn`."""

    @with_numpy_names
    def over_one(
        input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None, *, out: Tensor | None = None
    ) -> Tensor:
        s = [None if n is None else layout.as_size(n)]
        return _delivered(kind.name, _transform(kind.name, kind, input, s, [dim], norm), out)

    def over_several(name: str, usual: Several) -> Callable[..., Tensor]:
        @with_numpy_names
        def function(
            input: Tensor,
            s: Several = None,
            dim: Several = usual,
            norm: str | None = None,
            *,
            out: Tensor | None = None,
        ) -> Tensor:
            sizes = None if s is None else [None if size == -1 else size for size in layout.as_shape([s])]
            return _delivered(name, _transform(name, kind, input, sizes, dim, norm), out)

        return function

    family = over_one, over_several(f"{kind.name}2", (-2, -1)), over_several(f"{kind.name}n", None)
    extents = "one dimension, of `n` points", "two dimensions, of `s` points", "several dimensions, of `s` points"
    for function, suffix, extent in zip(family, ("", "2", "n"), extents):
        named(
            function,
            kind.name + suffix,
            f"{kind.summary}\n\nOver {extent}; the input is cut or padded with zeros to fit.",
        )
    converted = 1 if is_hermitian else 3  # PyTorch's autocast passes over their forms of several dimensions
    return tuple(map(shortcut, (*map(in_full_precision, family[:converted]), *family[converted:])))  # type: ignore[return-value]


fft, fft2, fftn = _family(_Kind("fft", "The discrete Fourier transform.", False))
ifft, ifft2, ifftn = _family(_Kind("ifft", "The inverse discrete Fourier transform.", True))
rfft, rfft2, rfftn = _family(_Kind("rfft", "The first half of a real signal's spectrum.", False, takes_real=True))
irfft, irfft2, irfftn = _family(_Kind("irfft", "A real signal, from half of its spectrum.", True, gives_real=True))
hfft, hfft2, hfftn = _family(
    _Kind("hfft", "The real spectrum, from half a Hermitian signal.", False, gives_real=True), is_hermitian=True
)
ihfft, ihfft2, ihfftn = _family(
    _Kind("ihfft", "Half a Hermitian signal, from its spectrum.", True, takes_real=True), is_hermitian=True
)
