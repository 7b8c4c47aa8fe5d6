"""Tensors as text, laid out as PyTorch lays them out."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lamina.core import dtypes
from lamina.core.memory import numpy_views
from lamina.core.memory.numpy_views import Array
from lamina.core.tensor import Tensor
from lamina.ops.registry import method
from lamina.ops.tensor.subclasses import takes_part


@dataclass(frozen=True)
class _Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_PROFILES = {
    "default": _Options(),
    "short": _Options(precision=2, edgeitems=2),
    "full": _Options(threshold=math.inf),
}
_options = _PROFILES["default"]


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Choose how tensors print.

    A tensor of more than `threshold` elements shows only `edgeitems` at each end of each dimension. A `profile`
    ("default", "short" or "full") sets everything that is not given. `sci_mode=None` chooses by the values.
    """
    global _options
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"set_printoptions: unknown profile {profile!r}; the profiles are {', '.join(_PROFILES)}")
    options = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "linewidth": linewidth}
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if any(value < 0 for value in given.values()):
        raise ValueError(f"set_printoptions: expected no negative values, got {given}")
    _options = replace(_options if profile is None else _PROFILES[profile], **given, sci_mode=sci_mode)


def _real_style(values: Array) -> tuple[Callable[[Any], str], int]:
    """One way to write all these numbers, and the width of their column."""
    if values.dtype.kind in "biu":
        return str, max([len(str(value)) for value in values.ravel().tolist()], default=1)
    values = values[np.isfinite(values) & (values != 0)]
    low, high = (float(np.abs(values).min()), float(np.abs(values).max())) if values.size else (1, 1)
    is_spread = high > 1000 * low or high > 1e8 or low < 1e-4
    write: Callable[[float], str]
    if values.size and (is_spread if _options.sci_mode is None else _options.sci_mode):
        write = f"{{:.{_options.precision}e}}".format
    else:
        write = _whole if (values == np.ceil(values)).all() else f"{{:.{_options.precision}f}}".format
    return write, max([len(write(value)) for value in values.tolist()], default=1)


def _whole(value: float) -> str:
    return f"{value:.0f}." if math.isfinite(value) else str(value)


def _style(values: Array) -> tuple[Callable[[Any], str], int]:
    """A function that writes one element, padded, and the width that an element is taken to have."""
    write, width = _real_style(values.real)
    if values.dtype.kind != "c":
        return lambda value: write(value).rjust(width), width
    write_imaginary, imaginary_width = _real_style(values.imag)

    def write_complex(value: complex) -> str:
        return f"{write(value.real).rjust(width)}+{write_imaginary(value.imag)}j".replace("+-", "-")

    return write_complex, width + imaginary_width + 1


def _nested(values: Any, is_cut: list[bool], write: Callable[[Any], str], width: int, indent: int) -> str:
    """Nested lists in brackets. A dimension that `is_cut` has lost its middle."""
    if not is_cut:
        return write(values)
    parts = [_nested(value, is_cut[1:], write, width, indent + 1) for value in values]
    if is_cut[0]:
        parts.insert(len(parts) // 2, " ..." if len(is_cut) == 1 and parts else "...")
    if len(is_cut) == 1:
        count = max(1, (_options.linewidth - indent) // (width + 2))
        parts = [", ".join(parts[start : start + count]) for start in range(0, len(parts), count)]
    return "[" + ("," + "\n" * max(1, len(is_cut) - 1) + " " * (indent + 1)).join(parts) + "]"


def _elements(input: Tensor, indent: int) -> str:
    if input.is_meta:
        return "..."
    array, edge = numpy_views.as_array(input), _options.edgeitems
    if not array.size:
        return "[]"
    is_cut = [array.size > _options.threshold and size > 2 * edge for size in array.shape]
    if any(is_cut):
        kept = [np.r_[:edge, size - edge : size] if cut else np.arange(size) for size, cut in zip(array.shape, is_cut)]
        array = array[np.ix_(*kept)]
    if input.dtype.is_differentiable:
        with np.errstate(invalid="ignore"):  # memory that is not initialised may hold signalling NaNs
            array = array.astype(np.complex128 if input.dtype.is_complex else np.float64)
    return _nested(array.tolist(), is_cut, *_style(array), indent)


def _remarks(input: Tensor) -> list[str]:
    """What the elements leave unsaid."""
    is_empty = not input.numel() or input.is_meta
    implied = dtypes.get_default_dtype() if is_empty else dtypes.default_for(input.dtype.category)
    remarks = {
        f"device='{input.device}'": input.device.type != "cpu",
        f"size={tuple(input.shape)}": input.ndim != 1 or input.is_meta if is_empty else not _options.edgeitems,
        f"dtype={input.dtype}": input.dtype is not implied,
        f"grad_fn={input.grad_fn}" if input.grad_fn else "requires_grad=True": input.requires_grad,
    }
    return [remark for remark, applies in remarks.items() if applies]


@method
def __repr__(input: Tensor) -> str:
    opening = f"{type(input).__name__}(" if takes_part(type(input)) else "tensor("
    text = opening + _elements(input, len(opening))
    column = len(text.rpartition("\n")[2]) + 2
    for remark in _remarks(input):
        if column + len(remark) + 2 > _options.linewidth:
            text, column = text + ",\n" + " " * len(opening) + remark, len(opening) + len(remark)
        else:
            text, column = text + ", " + remark, column + len(remark) + 2
    return text + ")"
