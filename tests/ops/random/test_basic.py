import numpy as np
import pytest
from support import array, assert_close

import lamina

N = 20_000

# A draw of N values on a device, its mean and its variance.
DRAWS = {
    "rand": (lambda device: lamina.rand(N, device=device), 1 / 2, 1 / 12),
    "randn": (lambda device: lamina.randn(N, device=device), 0, 1),
    "randn float64": (lambda device: lamina.randn(N, dtype=lamina.float64, device=device), 0, 1),
    "normal": (lambda device: lamina.normal(lamina.full((N,), 2.0, device=device), 3), 2, 9),
    "uniform_": (lambda device: lamina.empty(N, device=device).uniform_(-1, 5), 2, 3),
    "randint": (lambda device: lamina.randint(-2, 5, (N,), device=device), 1, 4),
    "bernoulli": (lambda device: lamina.full((N,), 0.2, device=device).bernoulli(), 0.2, 0.16),
    "randperm": (lambda device: lamina.randperm(N, device=device), (N - 1) / 2, N**2 / 12),
}


@pytest.mark.parametrize("name", DRAWS)
def test_moments_and_independence(name):
    draw, mean, variance = DRAWS[name]
    first, second = (array(draw("reference")).astype(float) for _ in range(2))
    assert abs(first.mean() - mean) < 4 * (variance / N) ** 0.5
    assert first.var() == pytest.approx(variance, rel=0.05)
    assert abs(np.corrcoef([first[1:], first[:-1], second[1:]]) - np.eye(3)).max() < 4 / N**0.5


@pytest.mark.parametrize("name", DRAWS)
def test_a_seed_gives_the_same_draw_on_every_device(name):
    lamina.manual_seed(-5)
    expected = DRAWS[name][0]("reference")
    lamina.manual_seed(-5)
    assert_close(DRAWS[name][0]("cpu"), expected)


def test_layout_does_not_change_a_draw(device):
    expected = lamina.rand(5, 37, device=device).tolist()
    lamina.manual_seed(0)
    assert lamina.empty(37, 10, device=device).T[::2].uniform_().tolist() == expected


def test_a_generator_has_its_own_stream_which_can_be_rewound():
    def draw(generator=None):
        return lamina.rand(3, generator=generator, device="reference").tolist()

    generator = lamina.Generator().manual_seed(0)
    assert draw(generator) == draw() != draw(lamina.Generator().manual_seed(1))
    state = lamina.get_rng_state()
    expected = draw()
    lamina.set_rng_state(state)
    assert draw() == expected == draw(generator)


@pytest.mark.parametrize("dtype", [lamina.bfloat16, lamina.float16])
def test_rounding_never_reaches_the_open_end(dtype):
    x = lamina.empty(N, dtype=dtype, device="reference").uniform_(1, 2)
    assert 1 <= x.min().item() < x.max().item() < 2


def test_multinomial():
    weights = lamina.tensor([1.0, 0, 6, 3, 0], device="reference")
    with_replacement, pairs = weights.multinomial(N, replacement=True), weights.expand(N, 5).multinomial(2)
    for samples in (with_replacement, pairs[:, 0], weights.expand(N, 5).multinomial(1)[:, 0]):
        counts = np.bincount(array(samples), minlength=5)
        assert counts[1] == counts[4] == 0
        assert counts / N == pytest.approx([0.1, 0, 0.6, 0.3, 0], abs=0.015)
    assert (pairs[:, 0] != pairs[:, 1]).all()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x.uniform_(2, 1), "uniform_.*2 to 1"),
        (lambda x: x.normal_(0, -1), "normal.*-1"),
        (lambda x: x.bernoulli_(1.5), "bernoulli.*1.5"),
        (lambda x: x.multinomial(1), "multinomial.*positive"),
        (lambda x: lamina.rand_like(x.long()), "rand.*int64"),
        (lambda x: lamina.randint(3, 3, (1,)), "randint.*3 and 3"),
        (lambda x: lamina.randperm(300, dtype=lamina.uint8), "randperm: 299"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(RuntimeError, match=message):
        mistake(lamina.zeros(2, device="reference"))
