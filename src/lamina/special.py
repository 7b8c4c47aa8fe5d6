"""Special functions, as in `torch.special`."""

from lamina.functions.activations import log_softmax, softmax
from lamina.functions.reductions import logsumexp
from lamina.functions.special.bessel import i0, i0e, i1, i1e, sinc, spherical_bessel_j0
from lamina.functions.special.gamma import digamma, polygamma, zeta
from lamina.functions.special.gamma import lgamma as gammaln
from lamina.functions.special.gamma import mvlgamma as multigammaln
from lamina.functions.special.statistics import entr, erfcx, erfinv, log_ndtr, logit, ndtr, ndtri, xlog1py, xlogy
from lamina.functions.unary import erf, erfc, exp2, expm1, log1p, round
from lamina.functions.unary import sigmoid as expit

psi, modified_bessel_i0, modified_bessel_i1 = digamma, i0, i1

__all__ = [
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammaln",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "log1p",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "modified_bessel_i0",
    "modified_bessel_i1",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "round",
    "sinc",
    "softmax",
    "spherical_bessel_j0",
    "xlog1py",
    "xlogy",
    "zeta",
]
