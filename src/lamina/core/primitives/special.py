"""The rarer special functions, of float32 or float64 elements. Each family holds its members' derivatives too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lamina.core import layout
from lamina.core.graphs.schedule import following
from lamina.core.layout import Shape
from lamina.core.primitives.host import HostPrimitive
from lamina.core.primitives.views import Type
from lamina.core.spec import Spec


class SpecialFunction(HostPrimitive):
    """Its operands have one dtype, and broadcast."""

    def __init__(self, name: str) -> None:
        super().__init__(name, self._shape_rule)

    def _shape_rule(self, *specs: Spec, **params: Any) -> Type:
        return specs[0].dtype, layout.broadcast(self.name, *[spec.shape for spec in specs])

    def strides(self, shape: Shape, operands: Sequence[Spec], params: dict[str, Any]) -> Shape:
        return following(shape, operands)


incomplete_gamma = SpecialFunction("incomplete_gamma")  # (a, x, is_upper), regularized
orthogonal_polynomial = SpecialFunction("orthogonal_polynomial")  # (x, degree, family, derivative)

# The a, b and c of P[n + 1] = (a x + b) P[n] - c P[n - 1], where P[0] is 1 and P[-1] is 0.
RECURRENCES: dict[str, Callable[[int], tuple[float, float, float]]] = {
    "chebyshev_t": lambda n: (2 if n else 1, 0, 1),
    "chebyshev_u": lambda n: (2, 0, 1),
    "chebyshev_v": lambda n: (2, 0 if n else -1, 1),
    "chebyshev_w": lambda n: (2, 0 if n else 1, 1),
    "hermite_h": lambda n: (2, 0, 2 * n),
    "hermite_he": lambda n: (1, 0, n),
    "laguerre_l": lambda n: (-1 / (n + 1), (2 * n + 1) / (n + 1), n / (n + 1)),
    "legendre_p": lambda n: ((2 * n + 1) / (n + 1), 0, n / (n + 1)),
}
