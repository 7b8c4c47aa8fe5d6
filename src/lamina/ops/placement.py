"""The keywords `layout`, `pin_memory` and `memory_format`, which say how a new tensor lies and not what it holds."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from lamina.core import memory_formats
from lamina.core import primitives as p
from lamina.core.layout import inverse_permutation
from lamina.core.memory_formats import memory_format as MemoryFormat
from lamina.core.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])

_KEYWORDS = [
    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
    for name, default, annotation in (
        ("layout", None, "Layout | None"),
        ("pin_memory", False, "bool"),
        ("memory_format", None, "MemoryFormat | None"),
    )
]


def copy_in_format(name: str, input: Tensor, format: MemoryFormat) -> Tensor:
    """A copy without gaps, whose dimensions lie in the format's order."""
    order = memory_formats.dimension_order(name, format, input.ndim)
    ordered = input if format is memory_formats.contiguous_format else p.permute(input, order=order)
    copy = p.fill(ordered, dtype=input.dtype, shape=ordered._spec.shape, device=input.device)
    return copy if ordered is input else p.permute(copy, order=inverse_permutation(order))


def in_format(name: str, input: Tensor, format: MemoryFormat | None) -> Tensor:
    """`input` itself if it lies as the format says, or is traced and so has no strides; otherwise a copy that does."""
    if format is None or format is memory_formats.preserve_format:
        return input
    memory_formats.dimension_order(name, format, input.ndim)
    is_traced = len(input._spec.strides) != input.ndim
    return input if is_traced or input.is_contiguous(format) else copy_in_format(name, input, format)


def strictly_in_format(name: str, input: Tensor, format: MemoryFormat) -> Tensor:
    """`in_format`, also in the strides of dimensions of size 1: a convolution reads the format from 1x1 filters too."""
    spec = input._spec
    if (
        (result := in_format(name, input, format)) is not input
        or format is memory_formats.preserve_format
        or not spec.strides
    ):
        return result
    return (
        input if memory_formats.suggested(spec.shape, spec.strides) is format else copy_in_format(name, input, format)
    )


def placed(function: F) -> F:
    """Give a function that makes a new tensor whichever of the three keywords it does not have."""
    name, signature = function.__name__, inspect.signature(function)
    if "layout" in signature.parameters:
        return function

    @wraps(function)
    def call(*args: Any, layout: Any = None, pin_memory: bool = False, memory_format: Any = None, **kwargs: Any) -> Any:
        if layout is not None:
            memory_formats.require_strided(name, layout)
        made = function(*args, **kwargs)
        if memory_format is None or (arranged := in_format(name, made, memory_format)) is made:
            return made
        return arranged.detach().requires_grad_(made.requires_grad)

    own = signature.parameters.values()
    parameters = [*own, *[x for x in _KEYWORDS if x.name not in signature.parameters]]
    call.__signature__ = signature.replace(parameters=sorted(parameters, key=lambda x: x.kind))  # type: ignore[attr-defined]
    return call  # type: ignore[return-value]
