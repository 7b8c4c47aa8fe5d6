"""Elementary functions of f32 and f64 values, with C99's special cases.

They call no library and look at no other lane, so a result is the same at every vector width and on every target.
"""

from lamina.kernel.math.bessel import airy_ai, airy_ai_slope, i0e, i1e, j0, j1, k0e, k1e, y0, y1
from lamina.kernel.math.error_function import erf, erfc, erfcx, erfinv, ndtri
from lamina.kernel.math.exponential import exp, exp2, expm1, sigmoid
from lamina.kernel.math.gamma import digamma, lgamma, zeta
from lamina.kernel.math.hyperbolic import acosh, asinh, atanh, cosh, sinh, tanh
from lamina.kernel.math.inverse_trigonometric import acos, asin, atan, atan2
from lamina.kernel.math.logarithm import log, log1p, log2, log10
from lamina.kernel.math.power import hypot, pow
from lamina.kernel.math.trigonometric import cos, sin, tan

# How far a result may lie from the true value, in units of its last place, in either type. Each leaves some room
# above the largest error that dense sampling found.
ULP_BOUNDS = {
    "exp": 1.5,
    "exp2": 1.5,
    "expm1": 2.5,
    "sigmoid": 3.0,
    "log": 1.5,
    "log2": 2.0,
    "log10": 2.0,
    "log1p": 1.5,
    "sin": 1.0,
    "cos": 1.0,
    "tan": 3.0,
    "asin": 3.0,
    "acos": 1.5,
    "atan": 2.0,
    "atan2": 2.0,
    "sinh": 2.0,
    "cosh": 2.0,
    "tanh": 3.0,
    "asinh": 2.5,
    "acosh": 2.5,
    "atanh": 2.5,
    "erf": 4.0,
    "erfc": 5.0,
    "pow": 1.0,
    "hypot": 1.5,
    "erfcx": 5.0,
    "erfinv": 5.0,
    "ndtri": 5.0,
    "i0e": 12.0,
    "i1e": 12.0,
    "k0e": 16.0,
    "k1e": 8.0,
    # These oscillate, so the last place is that of the larger of |f(x)| and min(1, |x|^-1/2).
    "j0": 7.0,
    "j1": 7.0,
    "y0": 7.0,
    "y1": 7.0,
    # The last place is that of |x Ai'(x)| + |Ai(x)|, or of |x² Ai(x)| + |Ai'(x)|: rounding x moves them as far.
    "airy_ai": 16.0,
    "airy_ai_slope": 16.0,
    # These two reach zero by cancellation, so the last place is that of the largest of |f(x)|, |f(1 + |x|)| and 1.
    "lgamma": 6.0,
    "digamma": 14.0,
    # For a positive q and an s up to 32. Beyond that it grows with s, which multiplies the rounding of each q + n.
    "zeta": 36.0,
}

__all__ = [
    "ULP_BOUNDS",
    "acos",
    "acosh",
    "airy_ai",
    "airy_ai_slope",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cos",
    "cosh",
    "digamma",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp",
    "exp2",
    "expm1",
    "hypot",
    "i0e",
    "i1e",
    "j0",
    "j1",
    "k0e",
    "k1e",
    "lgamma",
    "log",
    "log1p",
    "log2",
    "log10",
    "ndtri",
    "pow",
    "sigmoid",
    "sin",
    "sinh",
    "tan",
    "tanh",
    "y0",
    "y1",
    "zeta",
]
