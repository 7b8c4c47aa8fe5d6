"""Checks of operands that many functions share."""

from __future__ import annotations

from lamina.core import dtypes
from lamina.core.dispatch import state, unobserved
from lamina.core.dtypes import FLOATING
from lamina.core.errors import NoValues
from lamina.core.recording.learning import steady
from lamina.core.recording.tracing import tracing
from lamina.core.tensor import Tensor, untraced


def require_floats(name: str, *tensors: Tensor | None) -> None:
    for x in tensors:
        if x is not None:
            dtypes.require(name, x.dtype, (FLOATING,))


def holds(condition: Tensor | bool) -> bool:
    """Whether a check of values passes everywhere. On the meta device there are none to fail it."""
    if not isinstance(condition, Tensor):
        return bool(condition)
    with unobserved():
        values = untraced(condition)
        return condition.is_meta or steady(bool, values.all() if values._spec.shape else values)


def can_read(input: Tensor) -> bool:
    """Whether an op may choose its method by what a tensor holds. Under a transform or a trace, one must serve all."""
    return state.observer is None and tracing.listener is None and not input.is_meta


def require_values(name: str, input: Tensor) -> None:
    if input.is_meta:
        raise NoValues(f"{name}: the result's shape depends on values, and a tensor on the meta device has none")
