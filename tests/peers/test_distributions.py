import inspect
import itertools
import warnings

import pytest
import torch
from peers.side_by_side import Scope, assert_same, compare_error, programs

import lamina

DISTRIBUTIONS = programs("""
    Normal(col, pos)  |  Laplace(x, pos)  |  Cauchy(col, pos)  |  StudentT(pos * 4, col, u)  |  Uniform(-u, pos)
    Exponential(u)  |  Gamma(u * 3, pos)  |  Chi2(u * 5)  |  Beta(u * 3, pos * 2)  |  Dirichlet(u * 3)
    FisherSnedecor(u * 5, pos * 9)  |  InverseGamma(u * 4, pos)  |  LogNormal(col, pos)  |  LogisticNormal(col, pos)
    HalfNormal(u)  |  HalfCauchy(u)  |  Gumbel(col, pos)  |  Pareto(u, pos * 9 + 2)  |  Weibull(u, pos * 3 + 1)
    Kumaraswamy(u * 3 + 1, pos * 3 + 1)  |  VonMises(col, pos * 9)  |  LKJCholesky(4, pos * 3)
    GeneralizedPareto(col.float(), fv, f / 5)  |  ContinuousBernoulli(u)  |  ContinuousBernoulli(logits=x / 300)
    Bernoulli(u)  |  Bernoulli(logits=x)  |  Geometric(u)  |  Binomial(5, logits=x)  |  NegativeBinomial(pos * 5, u)
    Poisson(u * 9)  |  Categorical(u)  |  Categorical(logits=x)  |  OneHotCategorical(logits=x)  |  Multinomial(4, u)
    RelaxedBernoulli(pos[0] + 1, u)  |  RelaxedOneHotCategorical(pos[0] + 1, logits=x)
    MultivariateNormal(x, m @ m.T)  |  MultivariateNormal(v, precision_matrix=cube @ cube.mT)
    MultivariateNormal(x[:, None], scale_tril=cube[..., :4].tril(-1) + pos.diag())
    LowRankMultivariateNormal(x[:, None], cube[..., :2], pos)  |  Wishart(u[:, :1] + 6, cube @ cube.mT)
    Independent(Normal(x, pos), 1)  |  MixtureSameFamily(Categorical(u), Normal(x, pos))
    MixtureSameFamily(Categorical(u[:, 0]), Independent(Gamma(u2 + 1, pos), 1))
    TransformedDistribution(Normal(v, pos), [AffineTransform(col, -u), SigmoidTransform()])
    TransformedDistribution(Normal(x, pos), [TanhTransform(), ReshapeTransform((4,), (2, 2))])
""")
STATISTICS = programs("""
    d.batch_shape, d.event_shape, d.has_enumerate_support, d.support.is_discrete, d.support.event_dim
    d.mean  |  d.mode  |  d.variance  |  d.stddev  |  d.entropy()  |  d.log_prob(value)  |  d.cdf(value)
    d.icdf(value.sigmoid())  |  d.enumerate_support(), d.enumerate_support(False)  |  d.sample((2, 1)).detach() * 0
    d.expand((2, *d.batch_shape)).log_prob(value[0])  |  d.expand((2, *d.batch_shape)).sample() * 0
    [getattr(d, name) for name in sorted(d.arg_constraints)]
""")
# It gives NaN for this mode, and takes a distribution that is nearly even for an even one.
INEXACT_IN_PYTORCH = [("Kumaraswamy", "mode"), ("x / 300", "cdf")]


def scopes():
    found = Scope(lamina, "reference"), Scope(torch, "cpu")
    for scope in found:
        scope.update({name: getattr(scope.t.distributions, name) for name in lamina.distributions.__all__})
        scope.update(getattr=getattr, sorted=sorted)
    return found


def run(scope, program):
    with warnings.catch_warnings(action="ignore"):
        result = eval(program, dict(scope), scope)
    return list(result) if isinstance(result, tuple | list) else [result]


def gradients(scope, results):
    """Of the finite results. The graph is kept, as a distribution's statistics share a part of it."""
    tracked = [x.nan_to_num(0, 0, 0) for x in results if getattr(x, "requires_grad", False)]
    leaves = [scope.leaves[name] for name in sorted(scope.leaves)]
    weights = list(map(scope.weights, tracked))
    found = (
        scope.t.autograd.grad(tracked, leaves, weights, True, allow_unused=True) if tracked else [None] * len(leaves)
    )
    return [scope.t.zeros_like(leaf) if x is None else x for x, leaf in zip(found, leaves)]


def compare(ours, theirs, program, tolerance=1e-6):
    """What PyTorch does not define is skipped, and so are gradients that it lacks or spoils with NaN."""
    try:
        expected = run(theirs, program)
    except NotImplementedError:
        return
    results = run(ours, program)
    assert_same(results, expected, tolerance)
    try:
        slopes = gradients(theirs, expected)
    except NotImplementedError:
        return
    if all(x.isfinite().all() for x in [*slopes, *expected] if isinstance(x, torch.Tensor)):
        assert_same(gradients(ours, results), slopes, tolerance * 10, scale=1e-3)  # some cancel to zero


@pytest.mark.parametrize("program", DISTRIBUTIONS)
def test_statistics(program):
    ours, theirs = scopes()
    (ours["d"],), (theirs["d"],) = run(ours, program), run(theirs, program)
    torch.manual_seed(0)
    (theirs["value"],) = run(theirs, "d.sample((2,))")
    ours["value"] = ours.constant(theirs["value"].numpy())
    for statistic in STATISTICS:
        if any(name in program and which in statistic for name, which in INEXACT_IN_PYTORCH):
            continue
        try:
            compare(ours, theirs, statistic, 1e-4 if "float()" in program else 1e-6)
        except AssertionError as error:
            raise AssertionError(statistic) from error


# Each is paired with every one in its group.
GROUPS = [
    """Normal({0}, {1})  |  Laplace({0}, {1})  |  Cauchy({0}, {1})  |  Gumbel({0}, {1} + 1)  |  Exponential({1})
    Gamma({1} * 3, {2})  |  Beta({1} * 3, {2})  |  Uniform({1} / 2, {2} / 2 + 0.5)  |  Uniform(-{1}, {2} + 1)
    Pareto({1} / 2, {2} + 2)  |  ContinuousBernoulli({1})  |  HalfNormal({1})  |  LogNormal({0}, {1})""",
    "Bernoulli({1})  |  Poisson({1})  |  Geometric({1})  |  Binomial(3, {1})  |  Categorical({1})  |  Dirichlet({1})",
    "OneHotCategorical({1})  |  Independent(Normal({0}, {1}), 1)",
    """MultivariateNormal({0}, m @ m.T + {1}.diag_embed())
    LowRankMultivariateNormal({0}, m[:, :2] * {2}[..., None], {1})""",
]


@pytest.mark.parametrize("group", GROUPS, ids=range(len(GROUPS)))
def test_divergences(group):
    for p, q in itertools.product(
        programs(group.format("x[0]", "u[0]", "u2[0]")), programs(group.format("v", "pos", "pos2"))
    ):
        try:
            compare(*scopes(), f"kl_divergence({p}, {q})")
        except AssertionError as error:
            raise AssertionError(p, q) from error


TRANSFORMS = programs("""
    ExpTransform()  |  SigmoidTransform()  |  TanhTransform()  |  SoftplusTransform()  |  AbsTransform()
    AffineTransform(v, -pos, event_dim=1)  |  AffineTransform(1, -2)  |  SoftmaxTransform()  |  StickBreakingTransform()
    ComposeTransform([ExpTransform(), PowerTransform(v), StickBreakingTransform()])  |  ReshapeTransform((4, 4), (16,))
    IndependentTransform(ExpTransform(), 2)  |  LowerCholeskyTransform()  |  PositiveDefiniteTransform()
    CatTransform([ExpTransform(), TanhTransform()], -1, [1, 3])  |  StackTransform([ExpTransform(), TanhTransform()])
    ComposeTransform([ReshapeTransform((4,), (4,)), StickBreakingTransform(), StickBreakingTransform()])
    ComposeTransform([StickBreakingTransform(), StickBreakingTransform(), CorrCholeskyTransform()])
    CumulativeDistributionTransform(Normal(v, pos + 1))  |  ExpTransform().inv.inv.with_cache()
    biject_to(constraints.interval(-pos, 2))  |  biject_to(constraints.less_than(v))  |  biject_to(constraints.simplex)
    transform_to(constraints.independent(constraints.positive, 1))  |  transform_to(constraints.real_vector)
""")


@pytest.mark.parametrize("program", TRANSFORMS)
def test_transforms(program):
    ours, theirs = scopes()
    for scope in (ours, theirs):
        scope["f"], scope["a"] = run(scope, f"{program}, cube[..., :4]")
    for each in programs("""
        f.bijective, f.domain.event_dim, f.codomain.event_dim, f.forward_shape(a.shape), f.inverse_shape(f(a).shape)
        f(a), f.inv(f(a))  |  f.log_abs_det_jacobian(a, f(a)), f.inv.log_abs_det_jacobian(f(a), a)  |  f.sign
        f.codomain.check(f(a)), f.domain.check(a)
    """):
        compare(ours, theirs, each)


def test_constraints():
    ours, theirs = scopes()
    for name in torch.distributions.constraints.__all__:
        if isinstance(getattr(torch.distributions.constraints, name), type) or "dependent" in name:
            continue
        for value in ("b[:, :3] * 1.0", "cube @ cube.mT", "cube[..., :4].tril().abs()", "x.softmax(-1)", "i * 1.0"):
            if not ("cholesky" in name and value.startswith("b")):
                compare(ours, theirs, f"constraints.{name}.check({value})")


@pytest.mark.parametrize(
    "program",
    programs("""
        Normal(x, -1)  |  Normal(x, "a")  |  Normal(x, 1).log_prob(1.0)  |  Normal(x, 1).log_prob(m)  |  Uniform(1, 0)
        Bernoulli()  |  Bernoulli(u, x)  |  Bernoulli(u).log_prob(u)  |  Categorical(x)  |  Categorical(s)
        Categorical(u).log_prob(labels + 1)  |  Dirichlet(u).log_prob(u)  |  MultivariateNormal(v, -m @ m.T)
        MultivariateNormal(v, m @ m.T).log_prob(col)  |  Independent(Normal(x, 1), 3)  |  Geometric(0.0)
        Poisson(u).rsample()  |  kl_divergence(t.distributions.Poisson(u), t.distributions.Geometric(u))
    """),
)
def test_mistakes(program):
    compare_error(f"t.distributions.{program}")


def test_signatures():
    for name in torch.distributions.__all__:
        if isinstance(theirs := getattr(torch.distributions, name), type):
            both = getattr(lamina.distributions, name), theirs
            ours, theirs = ([(x.name, x.default) for x in inspect.signature(x).parameters.values()] for x in both)
            assert ours == theirs
