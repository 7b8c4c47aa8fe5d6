import copy
import math

import numpy as np
import pytest
from support import array, assert_close, draw

import lamina
from lamina import distributions as D
from lamina.distributions import constraints
from lamina.distributions.utils import lazy_property, tril_matrix_to_vec, vec_to_tril_matrix

COUNT = 4000


def t(*values):
    return lamina.tensor(values, dtype=lamina.float64, device="reference")


A, P, COVARIANCE = t(1.5, 4), t(0.2, 0.8), t([2, 0.5], [0.5, 1])
CASES = [
    D.Normal(P, A),
    D.Laplace(P, A),
    D.StudentT(A + 8, P, A),
    D.Uniform(P, A),
    D.Exponential(A),
    D.Gamma(P, A),
    D.Chi2(A),
    D.Beta(A, P),
    D.Dirichlet(A),
    D.FisherSnedecor(A, A + 20),
    D.InverseGamma(A + 9, P),
    D.LogNormal(A, P / 2),
    D.HalfNormal(A),
    D.Gumbel(P, A),
    D.Pareto(P, A + 20),
    D.Weibull(P, A),
    D.Kumaraswamy(A, P),
    D.GeneralizedPareto(A, P, t(0, -0.3)),
    D.ContinuousBernoulli(t(0.5, 0.9)),
    D.Bernoulli(P),
    D.Geometric(P),
    D.Binomial(t(3, 80), P),
    D.NegativeBinomial(A, P),
    D.Poisson(A * 5),
    D.OneHotCategorical(P),
    D.Multinomial(5, P),
    D.MultivariateNormal(A, COVARIANCE),
    D.LowRankMultivariateNormal(A, P[:, None], P),
    D.Wishart(4, COVARIANCE),
    D.MixtureSameFamily(D.Categorical(P), D.Normal(A, P)),
]


def assert_mean(values, expected):
    """Within five standard errors."""
    values = array(values)
    assert (np.abs(values.mean(0) - array(expected)) <= 5 * values.std(0) / math.sqrt(len(values)) + 1e-9).all()


@pytest.mark.parametrize("d", CASES, ids=lambda d: type(d).__name__)
def test_samples_have_the_moments_and_the_entropy(d):
    x = d.sample((COUNT,))
    assert x.shape == (COUNT, *d.batch_shape, *d.event_shape)
    assert_mean(x, d.mean)
    assert_mean((x - d.mean) ** 2, d.variance)
    if not isinstance(d, D.Poisson | D.Binomial | D.NegativeBinomial | D.FisherSnedecor | D.MixtureSameFamily):
        assert_mean(-d.log_prob(x), d.entropy())


def test_samples_of_the_others():
    assert_mean(D.Cauchy(P, A).sample((COUNT,)) < P + A, t(0.75, 0.75))
    assert_mean(((d := D.VonMises(A, P * 9)).sample((COUNT,)) - A).cos(), 1 - d.variance)
    assert_mean((d.sample((COUNT,)) - A).sin(), t(0, 0))
    assert_mean(D.RelaxedBernoulli(0.5, P).rsample((COUNT,)) > 0.5, P)
    assert_mean(D.RelaxedOneHotCategorical(0.5, P).rsample((COUNT,)) > 0.5, P)
    factors = D.LKJCholesky(3, A).sample((COUNT,))
    assert constraints.corr_cholesky.check(factors).all()
    assert_mean(tril_matrix_to_vec(factors @ factors.mT, -1) ** 2, (1 / (2 * A + 2))[:, None].expand(2, 3))


@pytest.mark.parametrize("make", [D.Normal, D.Gamma, D.Beta, D.Weibull, D.Gumbel])
def test_the_gradient_of_draws_is_that_of_their_mean(make):
    a, b = (x.expand(COUNT, 2).clone().requires_grad_() for x in (A, P + 1))
    d = make(a, b)
    assert not d.sample().requires_grad
    found = lamina.autograd.grad(d.rsample().sum(), (a, b), retain_graph=True)
    for estimates, exact in zip(found, lamina.autograd.grad(d.mean.sum(), (a, b), materialize_grads=True)):
        assert_mean(estimates, exact[0])


def test_the_gamma_cdf_has_a_derivative_by_every_parameter():
    operands = [x.clone().requires_grad_() for x in (A, P, t([0.5], [9]))]
    assert lamina.autograd.gradcheck(lambda a, rate, x: D.Gamma(a, rate).cdf(x), operands)


@pytest.mark.parametrize(
    ("p", "q"),
    [
        (D.Wishart(A + 3, COVARIANCE), D.Wishart(5, P.diag())),
        (D.MultivariateNormal(P, COVARIANCE), D.LowRankMultivariateNormal(A, COVARIANCE[..., None], P)),
        (D.Gamma(A, P), D.Gumbel(P[:, None], A)),
        (D.Beta(A, A), D.Uniform(-P[:, None], A)),
    ],
)
def test_a_divergence_is_the_mean_log_ratio(p, q):
    x = p.expand(D.kl_divergence(p, q).shape).sample((COUNT,))
    assert_mean(p.log_prob(x) - q.log_prob(x), D.kl_divergence(p, q))


def test_the_mode_of_kumaraswamy_is_flat():
    d = D.Kumaraswamy(A, A + 1)
    assert_close(lamina.func.grad(lambda x: d.log_prob(x).sum())(d.mode), t(0, 0), scale=1)


class Tilted(D.ExponentialFamily):
    """`Exponential`, as a user would write it."""

    arg_constraints, support = {"rate": constraints.positive}, constraints.positive
    _mean_carrier_measure = 0

    def __init__(self, rate):
        self.rate = rate
        super().__init__(rate.shape)

    @lazy_property
    def _natural_params(self):
        return (-self.rate,)

    def _log_normalizer(self, x):
        return -(-x).log()


def test_a_subclass_gets_entropy_divergence_and_checks():
    rate = A.clone().requires_grad_()
    assert_close(Tilted(rate).entropy(), 1 - A.log())
    assert_close(lamina.autograd.grad(Tilted(rate).entropy().sum(), rate)[0], -1 / A)
    assert_close(D.kl_divergence(Tilted(A), Tilted(P)), D.kl_divergence(D.Exponential(A), D.Exponential(P)))
    with pytest.raises(ValueError, match=r"Tilted: expected parameter rate to satisfy GreaterThan\(lower_bound=0.0\)"):
        Tilted(-A)
    with pytest.raises(NotImplementedError, match="Tilted does not define expand"):
        Tilted(A).expand((3, 2))


def test_the_closest_rule_for_a_divergence_wins():
    class Mine(D.Normal):
        pass

    assert_close(D.kl_divergence(Mine(A, P), D.Normal(A + P, P)), t(0.5, 0.5))
    D.register_kl(Mine, D.Normal)(lambda p, q: "mine")
    assert D.kl_divergence(Mine(A, P), Mine(A, P)) == "mine"


def test_checks_can_be_switched_off():
    assert D.Exponential(A, validate_args=False).log_prob(-A).isfinite().all()
    D.Distribution.set_default_validate_args(False)
    try:
        assert D.Normal(A, -A).stddev.tolist() == [-1.5, -4]
    finally:
        D.Distribution.set_default_validate_args(True)


def test_a_masked_category():
    logits = t(0, -math.inf, 0).requires_grad_()
    d = copy.copy(D.Categorical(logits=logits))
    assert set(d.sample((50,)).tolist()) == {0, 2}
    assert d.entropy().item() == pytest.approx(math.log(2))
    assert lamina.autograd.grad(d.entropy(), logits)[0].isfinite().all()


def test_a_cache_inverts_what_rounding_lost():
    squash, x = D.TanhTransform(cache_size=1), t(30)
    assert squash.inv(squash(x)) is x and D.TanhTransform().inv(squash(x)).isinf().all()


@pytest.mark.parametrize("diag", [-1, 0, 1])
def test_triangles_as_vectors(diag):
    x = draw(2, 4, 4)
    assert_close(vec_to_tril_matrix(tril_matrix_to_vec(x, diag), diag), x.tril(diag))


def test_under_vmap_and_compile():
    def loss(loc, value):
        return -D.Normal(loc, 2.0, validate_args=False).log_prob(value).sum()

    loc, values = draw(3), draw(4, 3)
    assert_close(lamina.vmap(lamina.func.grad(loss), (None, 0))(loc, values), (loc - values) / 4)
    assert_close(lamina.vmap(lambda x: D.Normal(x, 1.0).log_prob(x))(values), np.full((4, 3), -0.9189385332046727))
    report = lamina.explain(loss, loc.cpu(), values.cpu())
    assert (len(report.programs), report.splits) == (1, [])
