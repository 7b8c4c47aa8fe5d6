"""Airy's function, and the Bessel functions J, Y and K."""

from __future__ import annotations

from collections.abc import Callable

from lamina.core import primitives as p
from lamina.core.tensor import Tensor
from lamina.ops.elementwise.unary import Unary, as_float
from lamina.ops.registry import named
from lamina.transforms.staging.fused import fused


def _public(name: str, formula: Callable[[Tensor], Tensor], doc: str) -> Unary:
    def function(input: Tensor) -> Tensor:
        return formula(as_float(name, input))

    return fused(named(function, name, doc))


airy_ai = _public("airy_ai", p.airy_ai, "Airy's function Ai.")
bessel_j0 = _public("bessel_j0", p.j0, "The Bessel function of the first kind, of order 0.")
bessel_j1 = _public("bessel_j1", p.j1, "The Bessel function of the first kind, of order 1.")
bessel_y0 = _public("bessel_y0", p.y0, "The Bessel function of the second kind, of order 0.")
bessel_y1 = _public("bessel_y1", p.y1, "The Bessel function of the second kind, of order 1.")
modified_bessel_k0 = _public(
    "modified_bessel_k0", lambda x: p.k0e(x) * p.exp(-x), "The modified Bessel function of the second kind, order 0."
)
modified_bessel_k1 = _public(
    "modified_bessel_k1", lambda x: p.k1e(x) * p.exp(-x), "The modified Bessel function of the second kind, order 1."
)
scaled_modified_bessel_k0 = _public("scaled_modified_bessel_k0", p.k0e, "`exp(input)` times K₀.")
scaled_modified_bessel_k1 = _public("scaled_modified_bessel_k1", p.k1e, "`exp(input)` times K₁.")
