"""Special functions, as in `torch.special`."""

from lamina.base.public_names import publish
from lamina.ops.elementwise.unary import erf, erfc, exp2, expm1, log1p, round
from lamina.ops.elementwise.unary import sigmoid as expit
from lamina.ops.nn.softmax import log_softmax, softmax
from lamina.ops.reductions.basic import logsumexp
from lamina.ops.special.bessel import i0, i0e, i1, i1e, sinc, spherical_bessel_j0
from lamina.ops.special.gamma import digamma, polygamma, zeta
from lamina.ops.special.gamma import igamma as gammainc
from lamina.ops.special.gamma import igammac as gammaincc
from lamina.ops.special.gamma import lgamma as gammaln
from lamina.ops.special.gamma import mvlgamma as multigammaln
from lamina.ops.special.polynomials import (
    chebyshev_polynomial_t,
    chebyshev_polynomial_u,
    chebyshev_polynomial_v,
    chebyshev_polynomial_w,
    hermite_polynomial_h,
    hermite_polynomial_he,
    laguerre_polynomial_l,
    legendre_polynomial_p,
    shifted_chebyshev_polynomial_t,
    shifted_chebyshev_polynomial_u,
    shifted_chebyshev_polynomial_v,
    shifted_chebyshev_polynomial_w,
)
from lamina.ops.special.statistics import entr, erfcx, erfinv, log_ndtr, logit, ndtr, ndtri, xlog1py, xlogy
from lamina.ops.special.waves import (
    airy_ai,
    bessel_j0,
    bessel_j1,
    bessel_y0,
    bessel_y1,
    modified_bessel_k0,
    modified_bessel_k1,
    scaled_modified_bessel_k0,
    scaled_modified_bessel_k1,
)

psi, modified_bessel_i0, modified_bessel_i1 = digamma, i0, i1

__all__ = [
    "airy_ai",
    "bessel_j0",
    "bessel_j1",
    "bessel_y0",
    "bessel_y1",
    "chebyshev_polynomial_t",
    "chebyshev_polynomial_u",
    "chebyshev_polynomial_v",
    "chebyshev_polynomial_w",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammainc",
    "gammaincc",
    "gammaln",
    "hermite_polynomial_h",
    "hermite_polynomial_he",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "laguerre_polynomial_l",
    "legendre_polynomial_p",
    "log1p",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "modified_bessel_i0",
    "modified_bessel_i1",
    "modified_bessel_k0",
    "modified_bessel_k1",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "round",
    "scaled_modified_bessel_k0",
    "scaled_modified_bessel_k1",
    "shifted_chebyshev_polynomial_t",
    "shifted_chebyshev_polynomial_u",
    "shifted_chebyshev_polynomial_v",
    "shifted_chebyshev_polynomial_w",
    "sinc",
    "softmax",
    "spherical_bessel_j0",
    "xlog1py",
    "xlogy",
    "zeta",
]
publish(globals(), __all__)
