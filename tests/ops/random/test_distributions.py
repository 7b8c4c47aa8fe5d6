import numpy as np
import pytest
from scipy import special, stats
from support import array, assert_close

import lamina

COUNT = 4000


def full(value, count=COUNT, device="reference"):
    return lamina.full((count,), value, dtype=lamina.float64, device=device)


def assert_follows(draws, law):
    """Kolmogorov's statistic, with a bound that a true law passes 999 times in 1000."""
    values = np.sort(array(draws))
    assert np.abs(np.searchsorted(values, values, "right") / len(values) - law.cdf(values)).max() < 1.95 / COUNT**0.5


@pytest.mark.parametrize(
    ("name", "arguments", "law"),
    [
        ("exponential_", (3,), stats.expon(scale=1 / 3)),
        ("cauchy_", (1, 2), stats.cauchy(1, 2)),
        ("log_normal_", (), stats.lognorm(2, scale=np.e)),
        ("geometric_", (0.2,), stats.geom(0.2)),
        ("random_", (7,), stats.randint(0, 7)),
        ("random_", (-3, 4), stats.randint(-3, 4)),
        ("random_", (), stats.uniform(0, 2**53)),
    ],
)
def test_overwriting(name, arguments, law):
    assert_follows(getattr(full(0), name)(*arguments), law)


def test_random_integers_fill_their_dtype():
    assert_follows(full(0).long().random_().double(), stats.uniform(0, 2.0**63))
    assert_follows(full(0).long().random_(-(2**63), None).double(), stats.uniform(-(2.0**63), 2.0**64))
    assert_follows(full(0).to(lamina.int8).random_(), stats.randint(0, 128))
    assert_follows(full(0).bool().random_().long(), stats.randint(0, 2))
    assert_follows(full(0).random_(**{"from": 2, "to": 5}), stats.randint(2, 5))


@pytest.mark.parametrize("rate", [0, 0.1, 9.9, 10, 300, 1e9])
def test_poisson(rate):
    assert_follows(lamina.poisson(full(rate)), stats.poisson(rate))


@pytest.mark.parametrize(
    ("n", "prob"), [(0, 0.3), (1, 0.5), (9, 0), (9, 1), (19, 0.5), (20, 0.5), (500, 0.99), (10**6, 0.7)]
)
def test_binomial(n, prob):
    assert_follows(lamina.binomial(full(n), full(prob, 1)), stats.binom(n, prob))


@pytest.mark.parametrize("concentration", [0.05, 0.9, 1, 4, 1e5])
def test_gamma_and_its_derivative(concentration):
    a = full(concentration).requires_grad_()
    x = lamina._standard_gamma(a)
    assert_follows(x, stats.gamma(concentration))
    x.sum().backward()
    quantiles, step = special.gammainc(concentration, array(x)[:200]), 1e-6 * concentration
    above, below = (special.gammaincinv(concentration + h, quantiles) for h in (step, -step))
    np.testing.assert_allclose(array(a.grad)[:200], (above - below) / (2 * step), rtol=1e-5)


def test_gamma_under_transforms():
    a = full(3, 5).requires_grad_()
    x = lamina.vmap(lamina._standard_gamma, randomness="different")(a)
    x.sum().backward()
    assert len(set(x.tolist())) == 5
    assert_close(a.grad, lamina._standard_gamma_grad(a, x))
    x, slope = lamina.func.jvp(lamina._standard_gamma, (a.detach(),), (full(1, 5),))
    assert_close(slope, lamina._standard_gamma_grad(a, x))


def test_dirichlet():
    shares = lamina._sample_dirichlet(lamina.stack([full(2), full(1), full(4)], 1))
    assert_follows(shares[:, 0], stats.beta(2, 5))
    assert_close(shares.sum(1), np.ones(COUNT))


def test_devices_draw_alike():
    draws = []
    for device in ("reference", "cpu"):
        generator = lamina.Generator().manual_seed(1)
        rates = lamina.arange(1, 40, dtype=lamina.float64, device=device)
        draws.append(lamina.poisson(rates, generator) + lamina._standard_gamma(rates / 9, generator))
    assert_close(*draws)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.exponential_(0),
        lambda x: x.cauchy_(sigma=-1),
        lambda x: x.log_normal_(std=0),
        lambda x: x.geometric_(1),
        lambda x: x.long().exponential_(),
        lambda x: x.random_(3, 3),
        lambda x: x.to(lamina.uint8).random_(300),
        lambda x: lamina.poisson(-x),
    ],
)
def test_bad_parameters(call):
    with pytest.raises(RuntimeError):
        call(full(1, 3))


@pytest.mark.parametrize("sample", [lamina.poisson, lambda x: lamina.binomial(x.round(), lamina.full_like(x, 0.7))])
def test_a_small_count_does_not_depend_on_the_other_means(sample):
    def drawn(last):
        lamina.manual_seed(0)
        return sample(lamina.cat([lamina.linspace(0, 9.9, 500), lamina.tensor([last])]))[:-1].tolist(), lamina.rand(
            1
        ).item()

    assert drawn(1.0) == drawn(1000.0)
