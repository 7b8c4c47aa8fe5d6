"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, ClassVar, Self, TypeVar

from lamina.autodiff.shortcuts.keys import KINDS, Kind
from lamina.core.dtypes import dtype as DType
from lamina.core.spec import Size
from lamina.core.tensor import Tensor, point_at
from lamina.ops.array.creation import DeviceLike, empty
from lamina.ops.tensor.subclasses import disabled_torch_function

__all__ = ["Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter", "is_lazy"]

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


# What can be asked of a tensor that has no shape yet.
_SHAPELESS = frozenset(["__get__", "is_complex", "is_floating_point", "requires_grad_", "size", "to"])
_SHAPELESS |= {"bfloat16", "cpu", "cuda", "double", "float", "half"}


class UninitializedTensorMixin(Tensor):
    """A tensor with a dtype and a device, which gets its shape later."""

    __slots__ = ()

    cls_to_become: ClassVar[type[Tensor]]

    def materialize(self, shape: Sequence[int], device: DeviceLike = None, dtype: DType | None = None) -> None:
        """Become an ordinary tensor of this shape, with memory that is not initialised."""
        self.__class__ = self.cls_to_become  # type: ignore[assignment]
        self.data = empty(shape, device=device or self.device, dtype=dtype or self.dtype)

    @property
    def shape(self) -> Size:
        raise RuntimeError(f"an {type(self).__name__} has no shape: call its module once, or load a state dict, first")

    @classmethod
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ not in _SHAPELESS:
            raise ValueError(f"{func.__name__} of an uninitialized parameter or buffer: call its module once first")
        return disabled_torch_function(func, types, args, kwargs)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self), (self.requires_grad, self.device, self.dtype), vars(self) or None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copy = memo[id(self)] = _leaf(type(self), empty(0, device=self.device, dtype=self.dtype), self.requires_grad)
        vars(copy).update(deepcopy(vars(self), memo))
        return copy


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    """A parameter of a lazy module, before the module has seen an input."""

    __slots__ = ()

    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: DeviceLike = None, dtype: DType | None = None) -> Self:
        return _leaf(cls, empty(0, device=device, dtype=dtype), requires_grad)


class UninitializedBuffer(UninitializedTensorMixin, Buffer):
    """A buffer of a lazy module, before the module has seen an input."""

    __slots__ = ()

    cls_to_become = Buffer

    def __new__(
        cls, requires_grad: bool = False, device: DeviceLike = None, dtype: DType | None = None, persistent: bool = True
    ) -> Self:
        buffer = _leaf(cls, empty(0, device=device, dtype=dtype), requires_grad)
        buffer.persistent = persistent
        return buffer


def is_lazy(param: Any) -> bool:
    """Whether this is a parameter or buffer that has no shape yet."""
    return isinstance(param, UninitializedTensorMixin)


KINDS.update(dict.fromkeys((Parameter, Buffer), Kind.TENSOR))
