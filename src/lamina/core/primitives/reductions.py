"""Primitives that combine elements along dimensions: sums, products and extremes, and their running forms."""

from __future__ import annotations

from lamina.core import dtypes
from lamina.core.dtypes import FLOATING
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import DimensionError, ShapeError
from lamina.core.layout import Shape
from lamina.core.primitive import Primitive, primitive
from lamina.core.primitives.elementwise import NUMERIC, REAL
from lamina.core.primitives.views import Type
from lamina.core.spec import Spec


class Reduction(Primitive):
    """Combines the elements along `axes`, which keep size 1. Indices count through those axes in row-major order."""

    is_fusable = True

    def __init__(
        self, name: str, categories: tuple[int, ...], *, has_identity: bool, gives_index: bool = False
    ) -> None:
        super().__init__(name, self._shape_rule)
        self.categories, self.has_identity, self.gives_index = categories, has_identity, gives_index

    def _shape_rule(self, x: Spec, *, axes: tuple[int, ...]) -> tuple[DType, Shape]:
        dtypes.require(self.name, x.dtype, self.categories)
        if not self.has_identity and any(x.shape[axis] == 0 for axis in axes):
            raise EmptyReduction(f"{self.name}: cannot reduce over no elements, in shape {x.shape} along {axes}")
        shape = tuple([1 if axis in axes else size for axis, size in enumerate(x.shape)])
        return dtypes.int64 if self.gives_index else x.dtype, shape


class EmptyReduction(DimensionError, RuntimeError):
    """PyTorch raises either built-in, depending on whether a dimension was named."""


sum, prod = (Reduction(name, NUMERIC, has_identity=True) for name in ("sum", "prod"))
amax, amin = (Reduction(name, REAL, has_identity=False) for name in ("amax", "amin"))
argmax, argmin = (Reduction(name, REAL, has_identity=False, gives_index=True) for name in ("argmax", "argmin"))


@primitive
def scan(x: Spec, *terms: Spec, dim: int, combine: str, is_reversed: bool = False) -> Type:
    """The running "sum", "prod" or "logsumexp" along `dim`, from its first element or its last.

    "argmax" and "argmin" give the last index of the extreme so far, or of a NaN. "linear" takes factors and terms, and
    gives `y[i] = x[i] * y[i - 1] + terms[i]` from a start of zero.
    """
    name, categories = _SCANS[combine]
    dtypes.require(name, x.dtype, categories)
    if [(each.dtype, each.shape) for each in terms] != [(x.dtype, x.shape)] * (combine == "linear"):
        raise ShapeError(f"{name}: the terms {terms} do not go with {x}")
    return dtypes.int64 if combine in ("argmax", "argmin") else x.dtype, x.shape


_SCANS = {
    "sum": ("cumsum", NUMERIC),
    "prod": ("cumprod", NUMERIC),
    "linear": ("a linear scan", NUMERIC),
    "logsumexp": ("logcumsumexp", (FLOATING,)),
    "argmax": ("cummax", REAL),
    "argmin": ("cummin", REAL),
}
