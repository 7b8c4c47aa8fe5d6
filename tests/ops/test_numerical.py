import copy
import itertools
import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
from scipy.spatial.distance import cdist
from support import array, assert_close, check, draw

import lamina


@pytest.mark.parametrize("dtype", [lamina.float16, lamina.float32, lamina.float64])
def test_nextafter_is_exact(dtype, device):
    limits = lamina.finfo(dtype)
    values = [0.0, -0.0, 1, -1, limits.tiny, -limits.tiny * limits.eps, limits.max, np.inf, -np.inf, np.nan]
    x = lamina.tensor(values, dtype=dtype, device=device)
    with np.errstate(all="ignore"):
        want = np.nextafter(x.numpy(force=True)[:, None], x.numpy(force=True))
    got = lamina.nextafter(x[:, None], x).numpy(force=True)
    np.testing.assert_array_equal(got, want)
    assert np.signbit(got[5, 2])


def test_divisors(device):
    a, b = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 50)) * (np.arange(50) % 7)
    x, y = lamina.tensor(a, device=device), lamina.tensor(b, device=device)
    assert_close(lamina.gcd(x, y), np.gcd(a, b))
    assert_close(lamina.lcm(x // 99, y // 99), np.lcm(a // 99, b // 99))


@pytest.mark.parametrize("p", [1, 2, 3])
def test_distances(p):
    check(lambda a, b: lamina.cdist(a, b, p), lambda a, b: cdist(a, b, "minkowski", p=p), draw(3, 2), draw(4, 2))


def test_many_distances_come_from_a_product():
    a, b = draw(30, 3), draw(4, 3)
    assert_close(lamina.cdist(a, b), cdist(array(a), array(b)))


def test_logcumsumexp_spans_any_range():
    check(lambda x: x.logcumsumexp(1), lambda x: np.logaddexp.accumulate(x, 1), draw(2, 5))
    x = draw(37).sort().values * 1e4
    assert_close(x.logcumsumexp(0), np.logaddexp.accumulate(array(x)))


def test_sampled_functions():
    y, x = draw(2, 5), draw(5).exp().cumsum(0)
    check(lamina.trapezoid, np.trapezoid, y, x)
    for order in (1, 2):
        (slopes,) = lamina.gradient(y, spacing=[x], dim=1, edge_order=order)
        assert_close(slopes, np.gradient(array(y), array(x), axis=1, edge_order=order))


def test_covariances():
    x, weights = draw(3, 5), draw(5).exp()
    check(lamina.corrcoef, np.corrcoef, x)
    assert_close(x.cov(aweights=weights), np.cov(array(x), aweights=array(weights)))


def test_products_that_accumulate():
    c, a, b = draw(2), draw(3, 2, 4), draw(3, 4, 2)
    assert_close(c.baddbmm(a, b, beta=2, alpha=3), 2 * array(c) + 3 * array(a) @ array(b))
    assert_close(lamina.addbmm(c * np.nan, a, b, beta=0), (array(a) @ array(b)).sum(0))


def test_the_factor_may_come_first():
    x, y = draw(3), draw(3, seed=1)
    assert_close(x.clone().add_(2, y).addcmul_(3, y, y), x + 2 * y + 3 * y * y)


def test_foreach():
    xs = [draw(2), draw(3)]
    want = [array(x) * factor + 2 for x, factor in zip(xs, (2, 3))]
    lamina._foreach_mul_(xs, [2, 3])
    lamina._foreach_add_(xs, [x.new_ones(x.shape) for x in xs], alpha=2)
    assert_close(lamina.cat(xs), np.concatenate(want))
    assert_close(lamina.stack(lamina._foreach_norm(xs)), list(map(np.linalg.norm, want)))
    assert not hasattr(lamina, "_foreach_nothing")


def test_low_rank():
    a = draw(12, 3) @ draw(3, 9)
    for matrix in (a, a.T):
        u, s, v = lamina.svd_lowrank(matrix, 3)
        assert_close(u * s @ v.T, matrix)
    assert_close(lamina.pca_lowrank(a + 5, 3)[1], lamina.linalg.svdvals(a - a.mean(0))[:3])


@pytest.mark.parametrize("largest", [True, False])
def test_lobpcg(largest):
    a, b = draw(6, 6) + draw(6, 6).T, draw(6, 9) @ draw(6, 9).T
    values, vectors = lamina.lobpcg(a, 2, b, largest=largest)
    assert_close(values, scipy.linalg.eigvalsh(array(a), array(b))[:: -1 if largest else 1][:2])
    assert_close(a @ vectors, b @ vectors * values)


@pytest.mark.parametrize("name", lamina.signal.windows.__all__)
def test_windows(name):
    extra = {"gaussian": {"std": 2}, "kaiser": {"beta": 5}, "general_hamming": {"alpha": 0.7}}
    extra = (extra | {"general_cosine": {"a": [0.5, 0.3, 0.2]}}).get(name, {})
    for size, sym in itertools.product((0, 5, 6), (True, False)):
        window = getattr(lamina.signal.windows, name)(size, sym=sym, dtype=lamina.float64, device="reference", **extra)
        want = getattr(scipy.signal.windows, name)(size, sym=sym, **extra)
        assert_close(window, want)


def test_copies_of_a_generator_draw_alike():
    def drawn(generator):
        return lamina.rand(3, generator=generator, device="reference").tolist()

    generator = lamina.Generator().manual_seed(5)
    drawn(generator)
    copies = [generator.clone_state(), copy.deepcopy(generator), pickle.loads(pickle.dumps(generator))]
    copies.append(lamina.Generator().manual_seed(5).set_offset(generator.get_offset()))
    assert list(map(drawn, copies)) == [drawn(generator)] * 4


@pytest.mark.parametrize("enabled", [True, False])
def test_fork_rng(enabled):
    with lamina.random.fork_rng(enabled=enabled):
        inside = lamina.rand(3, device="reference")
    assert inside.equal(lamina.rand(3, device="reference")) == enabled


def test_matrix_exp_of_half_floats():
    a = draw(3, 3, dtype=lamina.float16)
    assert a.matrix_exp().dtype is lamina.float16
    assert_close(a.matrix_exp(), scipy.linalg.expm(array(a)))


def test_scrambled_sobol_points_are_balanced_and_repeat():
    points = [lamina.quasirandom.SobolEngine(3, True, seed).draw_base2(4).numpy() for seed in (1, 1, 2)]
    assert (np.arange(16) == np.sort((points[0] * 16).astype(int), 0).T).all()
    assert (points[0] == points[1]).all() and (points[0] != points[2]).any()


def test_apply():
    assert lamina.arange(3, device="reference").apply_(lambda n: n * n).tolist() == [0, 1, 4]
