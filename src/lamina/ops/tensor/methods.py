"""The one place that attaches methods to `Tensor`: those that `@op` collected, autodiff's, and Python's operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lamina.autodiff.shortcuts import EVERY_ARGUMENT, binary_shortcut, shortcut
from lamina.autodiff.tape.tracking import Tracking
from lamina.core import primitives as p
from lamina.core.dispatch import NO_PARAMS, Op, dispatch
from lamina.core.graphs.extent import Extent
from lamina.core.primitives.elementwise import Elementwise
from lamina.core.tensor import Tensor
from lamina.ops.array.creation import as_tensor
from lamina.ops.elementwise import arithmetic
from lamina.ops.products import matmul
from lamina.ops.registry import METHODS, method

_OPERANDS = (Tensor, float, int, complex, np.number, np.bool_, Extent)


def _operator(name: str, function: Any, *, swaps: bool = False, in_place: bool = False) -> None:
    def apply(input: Tensor, other: Any) -> Tensor:
        if not isinstance(other, _OPERANDS):
            if not isinstance(other, np.ndarray):
                return NotImplemented
            other = as_tensor(other, device=input.device)
        if in_place:
            return function(input, other, out=input)
        if type(function) is Elementwise:
            return dispatch(function, (other, input) if swaps else (input, other), NO_PARAMS, None)
        return function(other, input) if swaps else function(input, other)

    method(binary_shortcut(apply, EVERY_ARGUMENT if isinstance(function, Op) else 0), f"__{name}__")


def _matmul(input: Any, other: Any) -> Tensor:
    return matmul.matmul(input, other) if isinstance(input, Tensor) and isinstance(other, Tensor) else NotImplemented


def _prefix(name: str, primitive: Op) -> None:
    def apply(input: Tensor) -> Tensor:
        return dispatch(primitive, (input,), NO_PARAMS, None)

    method(shortcut(apply), f"__{name}__")


def attach() -> None:
    arithmetical: dict[str, Callable[..., Tensor]] = {"add": p.add, "sub": p.sub, "mul": p.mul, "truediv": p.div}
    arithmetical |= {"floordiv": p.floor_divide, "mod": p.remainder, "pow": arithmetic.pow}
    arithmetical |= {"and": p.bitwise_and, "or": p.bitwise_or, "xor": p.bitwise_xor}
    arithmetical |= {"lshift": p.shift_left, "rshift": p.shift_right}
    for name, function in arithmetical.items():
        _operator(name, function)
        _operator(f"r{name}", function, swaps=True)
        _operator(f"i{name}", function, in_place=True)
    METHODS.update({f"__{form}div__": METHODS[f"__{form}truediv__"] for form in ("", "r", "i")})  # Python 2's names
    for name, primitive in (("eq", p.eq), ("ne", p.ne), ("lt", p.lt), ("le", p.le)):
        _operator(name, primitive)
    _operator("gt", p.lt, swaps=True)
    _operator("ge", p.le, swaps=True)
    _operator("matmul", _matmul)
    _operator("rmatmul", _matmul, swaps=True)
    for name, primitive in (("neg", p.neg), ("abs", p.abs), ("invert", p.bitwise_not)):
        _prefix(name, primitive)
    METHODS.update({name: member for name, member in vars(Tracking).items() if not name.startswith("__")})
    for name, member in METHODS.items():
        setattr(Tensor, name, member)
