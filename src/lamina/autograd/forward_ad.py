"""Forward mode without a function to transform: dual tensors carry a tangent through a `with` block."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from lamina.autodiff.jvp import Jvp
from lamina.autodiff.look_ahead import computed
from lamina.autodiff.mutation import handed_out, value_of
from lamina.core.dispatch import observers, state
from lamina.core.errors import AutogradError
from lamina.core.tensor import Tensor
from lamina.transforms.func.differentiation import checked_derivative
from lamina.transforms.func.linearization import following

__all__ = ["UnpackedDualTensor", "dual_level", "make_dual", "unpack_dual"]


class UnpackedDualTensor(NamedTuple):
    """What `unpack_dual` gives."""

    primal: Tensor
    tangent: Tensor | None


class _Level(Jvp):
    """The observer of a `dual_level` block."""


@contextmanager
def dual_level() -> Iterator[int]:
    """In this block, ops on dual tensors give dual tensors. After it, they are their primals."""
    if any(isinstance(x, _Level) for x in observers(state.observer)):
        raise AutogradError("dual_level: levels do not nest; for higher orders, nest lamina.func.jvp")
    with following(_Level()):
        yield 0


def _level(name: str, level: int | None) -> _Level | None:
    if level not in (None, 0):
        raise AutogradError(f"{name}: the only level is 0, got {level}")
    found = list(observers(state.observer))  # a scope, and then the observer that it belongs to
    if any(isinstance(x, _Level) for x in found[2:]):
        raise AutogradError(f"{name}: cannot be called inside a transform that began within the dual_level")
    return found[1] if len(found) > 1 and isinstance(found[1], _Level) else None


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """A tensor with the values of `tensor` that carries `tangent`."""
    if (observer := _level("make_dual", level)) is None:
        raise AutogradError("make_dual: there is no level for the dual tensor; call it inside `with dual_level():`")
    for role, x in (("primal", tensor), ("tangent", tangent)):
        if not isinstance(x, Tensor) or not x.dtype.is_differentiable:
            found = x.dtype if isinstance(x, Tensor) else type(x).__name__
            raise ValueError(f"make_dual: expected the {role} to be a floating-point or complex tensor, got {found}")
    tangent = checked_derivative("make_dual", "tangent", "the primal", tensor._spec, tangent)
    if any(observer.split(value_of(x))[1] is not None for x in (tensor, tangent)):
        raise AutogradError("make_dual: the primal or the tangent is already a dual tensor")
    return handed_out(observer.pair(value_of(tensor), value_of(tangent)))


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """The values, and the tangent or None. The tape follows both as it does any tensor."""
    observer = _level("unpack_dual", level)
    primal, tangent = (tensor, None) if observer is None else observer.split(value_of(tensor))
    if observer is not None:
        (tangent,) = computed(observer, [tangent])
    return UnpackedDualTensor(tensor if tangent is None else value_of(primal), value_of(tangent))
