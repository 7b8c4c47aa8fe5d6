"""What layers are made from."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeAlias, TypeVar, dataclass_transform

from lamina.core.dtypes import dtype as DType
from lamina.core.tensor import Tensor
from lamina.nn import init
from lamina.nn.module import Module
from lamina.nn.parameter import Parameter
from lamina.ops.array.creation import DeviceLike, empty
from lamina.ops.registry import named

T = TypeVar("T")

# One size for every spatial dimension, or a size for each.
Sizes: TypeAlias = int | Sequence[int]


class Stateless(Module):
    """A layer with settings and no tensors. A subclass lists the settings as fields, under `@with_settings`."""

    def __post_init__(self) -> None:
        super().__init__()

    def extra_repr(self) -> str:
        names = [field.name for field in fields(self)]  # type: ignore[arg-type]
        return shown(self, *[name for name in names if name != "inplace" or self.inplace])


@dataclass_transform(eq_default=False)
def with_settings(layer: type[T]) -> type[T]:
    """Give a `Stateless` layer a constructor that takes its fields."""
    return dataclass(eq=False, repr=False, match_args=False)(layer)


def shown(layer: Module, *always: str, **defaults: Any) -> str:
    """`name=value` for the settings in `always`, and for those that differ from their `defaults`."""
    changed = [name for name, default in defaults.items() if getattr(layer, name) != default]
    return ", ".join(f"{name}={getattr(layer, name)!r}" for name in (*always, *changed))


def listed(*parts: object) -> str:
    """The parts of an `extra_repr` that are not empty, with commas between them."""
    return ", ".join(filter(None, map(str, parts)))


def repeated(x: Any, n: int) -> tuple[Any, ...]:
    """The items of `x` if it has any, or else `n` of it."""
    return tuple(x) if isinstance(x, Iterable) else (x,) * n


def _ntuple(n: int, name: str = "parse") -> Callable[[Any], tuple[Any, ...]]:
    """`repeated` for one `n`, under the names by which PyTorch's users import it."""

    def parse(x: Any) -> tuple[Any, ...]:
        return repeated(x, n)

    return named(parse, name)


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4), ("_single", "_pair", "_triple", "_quadruple"))


def _reverse_repeat_tuple(t: Sequence[T], n: int) -> tuple[T, ...]:
    """From the last item to the first, each `n` times: with 2, a convolution's padding as `pad` takes it."""
    return tuple([x for x in reversed(t) for _ in range(n)])


def per_dimension(layer: Module, name: str, sizes: Sizes, rank: int) -> tuple[int, ...]:
    each = tuple(sizes) if isinstance(sizes, Iterable) else (sizes,)
    if len(each) not in (1, rank):
        raise ValueError(f"{type(layer).__name__}: {name} needs one size or {rank}, got {sizes}")
    return each * (rank // len(each))


def new_parameter(shape: Sequence[int], device: DeviceLike, dtype: DType | None) -> Parameter:
    """Its memory is left for `reset_parameters` to fill."""
    return Parameter(empty(shape, device=device, dtype=dtype))


def reset_by_fan_in(weight: Tensor, bias: Tensor | None) -> None:
    """Draw both evenly from ±1/sqrt(fan_in), where fan_in is the size of `weight[0]`."""
    fan_in = math.prod(weight.shape[1:])
    bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
    init.uniform_(weight, -bound, bound)
    if bias is not None:
        init.uniform_(bias, -bound, bound)
