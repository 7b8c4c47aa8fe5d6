"""Primitives that a library computes: LAPACK's factorizations, the FFT and the rarer special functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from lamina.core.primitive import Primitive

# What computes one. It takes an array for each result, which it fills, and then one for each operand, with any strides.
Routine: TypeAlias = Callable[..., None]


class HostPrimitive(Primitive):
    """A device that has no kernel for it runs its routine in `devices/scipy` on NumPy views of the operands.

    Those are tensors and never numbers. If its parameter `name` is given and not None, bad values raise an error that
    blames the function of that name.
    """

    def can_fail(self, params: dict[str, Any]) -> bool:
        return params.get("name") is not None


def host_primitive(shape_rule: Callable[..., Any]) -> HostPrimitive:
    return HostPrimitive(shape_rule.__name__, shape_rule)


def host_primitive_with_many_results(shape_rule: Callable[..., Any]) -> HostPrimitive:
    return HostPrimitive(shape_rule.__name__, shape_rule, has_many_results=True)
