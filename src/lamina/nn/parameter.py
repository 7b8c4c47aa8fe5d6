"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from copy import deepcopy
from typing import Any, Self, TypeVar

from lamina.core.tensor import Tensor, point_at
from lamina.functions.creation import empty
from lamina.functions.subclasses import disabled_torch_function

__all__ = ["Buffer", "Parameter"]

T = TypeVar("T", bound=Tensor)


def _leaf(cls: type[T], data: Tensor | None, requires_grad: bool) -> T:
    """What `data.detach()` is, as an instance of `cls`."""
    if data is None:
        data = empty(0)
    elif not isinstance(data, Tensor):
        raise TypeError(f"{cls.__name__}: expected a tensor, got {type(data).__name__}")
    leaf = point_at(object.__new__(cls), data)
    leaf._counter, leaf._history = data._counter, None
    leaf.requires_grad_(requires_grad)
    return leaf


class Parameter(Tensor):
    """A tensor that a module trains. It shares the memory of `data`; ops on it give plain tensors."""

    __slots__ = ()
    __torch_function__: Any = disabled_torch_function

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        return _leaf(cls, data, requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Unlike a plain tensor's, the copy has no gradient, and only its own elements."""
        copy = memo[id(self)] = _leaf(type(self), self.detach().clone(), self.requires_grad)
        vars(copy).update(deepcopy(vars(self), memo))
        return copy

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """A tensor that a module keeps but does not train. Unless it is `persistent`, `state_dict` leaves it out."""

    __slots__ = ()
    __torch_function__: Any = disabled_torch_function

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        buffer = _leaf(cls, data, getattr(data, "requires_grad", False))
        buffer.persistent = persistent
        return buffer
