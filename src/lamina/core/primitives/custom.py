"""Primitives that users define, with their kernels attached."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lamina.core import dtypes
from lamina.core.dtypes import BOOLEAN, FLOATING, INTEGER
from lamina.core.dtypes import dtype as DType
from lamina.core.layout import Shape
from lamina.core.primitive import Primitive
from lamina.core.primitives.elementwise import Elementwise, Signature
from lamina.core.replacements import Implementation
from lamina.core.spec import Spec, result_type

_REAL = (BOOLEAN, INTEGER, FLOATING)


class Description(NamedTuple):
    """What is known of an operand or a result before a kernel runs. A Python number has the shape `()`."""

    dtype: DType
    shape: Shape


def describe(specs: Sequence[Spec]) -> list[Description]:
    return [Description(spec.dtype, spec.shape) for spec in specs]


class CustomElementwise(Elementwise):
    is_built_in, is_costly = False, True
    reference: Callable[..., Any] | None = None

    def __init__(self, name: str, body: Callable[..., Any], takes_integers: bool) -> None:
        super().__init__(name, self._signature)
        self.body, self.takes_integers = body, takes_integers

    def _signature(self, *specs: Spec) -> Signature:
        dtype = result_type(specs)
        dtypes.require(self.name, dtype, _REAL)
        if dtype.category < FLOATING and not self.takes_integers:
            dtype = dtypes.float64 if all(spec.is_number for spec in specs) else dtypes.get_default_dtype()
        return (dtypes.widened(dtype),) * len(specs), dtype


class CustomKernel(Primitive):
    """Its params are `static`, the user's keywords as pairs, `text`, which tells 1 from 1.0 there, and `numbers`.

    That says which operands are Python numbers: one that a graph computes lies in memory like a tensor.
    """

    is_built_in = False
    reference: Callable[..., Any] | None = None

    def __init__(self, name: str, implementation: Implementation, results: Callable[..., Any]) -> None:
        super().__init__(name, self._shape_rule, has_many_results=True)
        self.implementation, self.results = implementation, results

    def _shape_rule(self, *specs: Spec, static: Any, **_: Any) -> list[tuple[DType, Shape]]:
        if all(spec.is_number for spec in specs):
            raise TypeError(f"{self.name}: expected at least one tensor")
        returned = self.results(*describe(specs), **dict(static))
        results = returned if isinstance(returned, list) else [returned]
        if not results or not all(map(_is_description, results)):
            raise TypeError(f"{self.name}: `results` must give (dtype, shape) or a list of those, not {returned!r}")
        for dtype in (*[spec.dtype for spec in specs], *[dtype for dtype, _ in results]):
            dtypes.require(self.name, dtype, _REAL)
        return [(dtype, tuple(shape)) for dtype, shape in results]


def _is_description(x: Any) -> bool:
    if not (isinstance(x, tuple) and len(x) == 2 and isinstance(x[0], DType) and isinstance(x[1], tuple | list)):
        return False
    return all(hasattr(size, "__index__") for size in x[1])
