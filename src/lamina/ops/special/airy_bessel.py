"""Airy's function and the Bessel functions that SciPy computes. Their derivatives are members of the same families."""

from __future__ import annotations

from lamina.core.primitives import special
from lamina.core.tensor import Tensor
from lamina.ops.elementwise.unary import Unary, as_float
from lamina.ops.registry import named
from lamina.transforms.staging.fused import fused


@fused
def airy_ai(input: Tensor) -> Tensor:
    """Airy's function Ai."""
    return special.airy(as_float("airy_ai", input), is_slope=False)


def _bessel(name: str, kind: str, order: int, doc: str) -> Unary:
    def function(input: Tensor) -> Tensor:
        return special.bessel(as_float(name, input), kind=kind, order=order)

    return fused(named(function, name, doc))


bessel_j0 = _bessel("bessel_j0", "j", 0, "The Bessel function of the first kind, of order 0.")
bessel_j1 = _bessel("bessel_j1", "j", 1, "The Bessel function of the first kind, of order 1.")
bessel_y0 = _bessel("bessel_y0", "y", 0, "The Bessel function of the second kind, of order 0.")
bessel_y1 = _bessel("bessel_y1", "y", 1, "The Bessel function of the second kind, of order 1.")
modified_bessel_k0 = _bessel("modified_bessel_k0", "k", 0, "The modified Bessel function of the second kind, order 0.")
modified_bessel_k1 = _bessel("modified_bessel_k1", "k", 1, "The modified Bessel function of the second kind, order 1.")
scaled_modified_bessel_k0 = _bessel("scaled_modified_bessel_k0", "scaled_k", 0, "`exp(input)` times K₀.")
scaled_modified_bessel_k1 = _bessel("scaled_modified_bessel_k1", "scaled_k", 1, "`exp(input)` times K₁.")
