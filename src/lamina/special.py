"""Special functions, as in `torch.special`."""

from lamina.base.public_names import publish
from lamina.ops.elementwise import unary
from lamina.ops.elementwise.unary import erf as erf
from lamina.ops.elementwise.unary import erfc as erfc
from lamina.ops.elementwise.unary import exp2 as exp2
from lamina.ops.elementwise.unary import expm1 as expm1
from lamina.ops.elementwise.unary import log1p as log1p
from lamina.ops.elementwise.unary import round as round
from lamina.ops.nn.softmax import log_softmax as log_softmax
from lamina.ops.nn.softmax import softmax as softmax
from lamina.ops.reductions.basic import logsumexp as logsumexp
from lamina.ops.special import gamma
from lamina.ops.special.airy_bessel import airy_ai as airy_ai
from lamina.ops.special.airy_bessel import bessel_j0 as bessel_j0
from lamina.ops.special.airy_bessel import bessel_j1 as bessel_j1
from lamina.ops.special.airy_bessel import bessel_y0 as bessel_y0
from lamina.ops.special.airy_bessel import bessel_y1 as bessel_y1
from lamina.ops.special.airy_bessel import modified_bessel_k0 as modified_bessel_k0
from lamina.ops.special.airy_bessel import modified_bessel_k1 as modified_bessel_k1
from lamina.ops.special.airy_bessel import scaled_modified_bessel_k0 as scaled_modified_bessel_k0
from lamina.ops.special.airy_bessel import scaled_modified_bessel_k1 as scaled_modified_bessel_k1
from lamina.ops.special.bessel import i0 as i0
from lamina.ops.special.bessel import i0e as i0e
from lamina.ops.special.bessel import i1 as i1
from lamina.ops.special.bessel import i1e as i1e
from lamina.ops.special.bessel import sinc as sinc
from lamina.ops.special.bessel import spherical_bessel_j0 as spherical_bessel_j0
from lamina.ops.special.gamma import digamma as digamma
from lamina.ops.special.gamma import polygamma as polygamma
from lamina.ops.special.gamma import zeta as zeta
from lamina.ops.special.polynomials import chebyshev_polynomial_t as chebyshev_polynomial_t
from lamina.ops.special.polynomials import chebyshev_polynomial_u as chebyshev_polynomial_u
from lamina.ops.special.polynomials import chebyshev_polynomial_v as chebyshev_polynomial_v
from lamina.ops.special.polynomials import chebyshev_polynomial_w as chebyshev_polynomial_w
from lamina.ops.special.polynomials import hermite_polynomial_h as hermite_polynomial_h
from lamina.ops.special.polynomials import hermite_polynomial_he as hermite_polynomial_he
from lamina.ops.special.polynomials import laguerre_polynomial_l as laguerre_polynomial_l
from lamina.ops.special.polynomials import legendre_polynomial_p as legendre_polynomial_p
from lamina.ops.special.polynomials import shifted_chebyshev_polynomial_t as shifted_chebyshev_polynomial_t
from lamina.ops.special.polynomials import shifted_chebyshev_polynomial_u as shifted_chebyshev_polynomial_u
from lamina.ops.special.polynomials import shifted_chebyshev_polynomial_v as shifted_chebyshev_polynomial_v
from lamina.ops.special.polynomials import shifted_chebyshev_polynomial_w as shifted_chebyshev_polynomial_w
from lamina.ops.special.statistics import entr as entr
from lamina.ops.special.statistics import erfcx as erfcx
from lamina.ops.special.statistics import erfinv as erfinv
from lamina.ops.special.statistics import log_ndtr as log_ndtr
from lamina.ops.special.statistics import logit as logit
from lamina.ops.special.statistics import ndtr as ndtr
from lamina.ops.special.statistics import ndtri as ndtri
from lamina.ops.special.statistics import xlog1py as xlog1py
from lamina.ops.special.statistics import xlogy as xlogy

expit, gammaln, multigammaln = unary.sigmoid, gamma.lgamma, gamma.mvlgamma
gammainc, gammaincc = gamma.igamma, gamma.igammac
psi, modified_bessel_i0, modified_bessel_i1 = digamma, i0, i1

publish(globals())
