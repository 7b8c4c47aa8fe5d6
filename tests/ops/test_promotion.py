"""Operands are promoted before anything is computed, and 16-bit results are rounded once."""

import numpy as np
import pytest
from support import array, assert_close, draw

import lamina
from lamina import bfloat16, float16, float32, uint8
from lamina.nn import functional as F


@pytest.fixture
def tensor(device):
    return lambda values, dtype=float32: lamina.tensor(values, dtype=dtype, device=device)


def test_factors_scale_promoted_operands(tensor):
    narrow = tensor([200, 100], uint8)
    assert tensor([0, 0]).add_(narrow, alpha=2).tolist() == [400, 200]
    assert tensor([0, 0]).sub(narrow, alpha=tensor(2, uint8)).tolist() == [-400, -200]
    assert tensor([0, 0]).addcmul_(narrow, narrow).tolist() == [40000, 10000]
    assert tensor([0, 0]).addcdiv(narrow, tensor([2, 4]), value=3).tolist() == [300, 75]
    assert narrow.addcmul(narrow, narrow, value=1.5).tolist() == [8, 116]
    with pytest.raises(RuntimeError, match="complex factor"):
        tensor([0, 0]).addcmul(narrow, narrow, value=1j)


def test_clamp_does_not_wrap_a_bound(tensor):
    x = tensor([200, 100], uint8)
    assert x.clamp(-5, 300).tolist() == [200, 100] and x.clamp(300, 400.0).tolist() == [300, 300]
    for bounds in ((300, None), (None, -3)):
        with pytest.raises(RuntimeError, match="no value of"):
            x.clamp(*bounds)


def test_a_loss_has_the_dtype_of_a_wider_target(tensor):
    x = tensor([300, 400], float16).requires_grad_()
    loss = F.mse_loss(x, tensor([0, 0]))
    loss.backward()
    assert (loss.dtype, loss.item(), x.grad.dtype, x.grad.tolist()) == (float32, 125000, float16, [300, 400])


def test_integer_class_weights_do_not_wrap(tensor):
    scores, labels = tensor([[1, 2]] * 2), tensor([0, 1], lamina.int64)
    assert F.nll_loss(scores, labels, tensor([200, 200], uint8)).item() == -1.5


@pytest.mark.parametrize("size", [1e-25, 1e19, 5e37])
def test_std_of_values_whose_squares_are_out_of_range(tensor, size):
    values = np.array([1, -2, 3.0])
    x = tensor(values * size).requires_grad_()
    x.std().backward()
    assert_close(x.std(), values.std(ddof=1) * size)
    assert_close(x.grad, (values - values.mean()) / 2 / values.std(ddof=1))


@pytest.mark.parametrize("convolve", [F.conv1d, F.conv_transpose1d])
@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_a_convolution_is_rounded_after_its_bias(tensor, convolve):
    x, bias = tensor([[[300]]], float16).requires_grad_(), tensor([-60000], float16)
    result = convolve(x, x.detach(), bias)
    result.backward()
    assert (result.dtype, result.item(), x.grad.item()) == (float16, 30000, 300)


def test_overlapping_windows_do_not_stall(tensor):
    x = tensor([1] * 600, bfloat16).requires_grad_()
    x.unfold(0, 300, 1).sum().backward()
    assert x.grad.max().item() == 300


def test_differences_of_large_integers_are_exact(tensor):
    times = tensor([1_700_000_000, 1_700_000_001, 1_700_000_003], lamina.int64)
    assert lamina.trapezoid(tensor([200, 200, 200], uint8), times).item() == 600
    assert lamina.gradient(tensor([0, 2, 6]), spacing=(times,))[0].tolist() == [2, 2, 2]


def test_a_reduction_computes_in_the_dtype_of_out(tensor):
    x = tensor([60000, 60000, 0], float16)
    assert lamina.sum(x, 0, out=tensor(0)).item() == 120000
    assert lamina.var(x, 0, out=tensor(0)).item() == lamina.var(input=x, out=tensor(0)).item() == 1.2e9
    assert lamina.view_copy(x, (3, 1), out=x[:, None].clone()).shape == (3, 1)  # its `dtype` means something else


@pytest.mark.parametrize("size", [1, 5000])
@pytest.mark.parametrize("dtype", [bfloat16, float16])
def test_sums_at_indices_do_not_stall(tensor, dtype, size):
    """bfloat16 stalls at 256 steps, and float16 at 2048. A tensor far larger than the selection has its own path."""
    ones, index = tensor([1] * 3000, dtype), tensor([0] * 3000, lamina.int64)
    base, expected = tensor([72] * 3 * size, dtype), [3072] + [72] * (3 * size - 1)
    assert base.scatter_add(0, index, ones).tolist() == expected
    assert base.clone().index_add_(0, index, ones).tolist() == expected
    assert base.index_put((index,), ones[0], accumulate=True).tolist() == expected
    assert base.scatter_reduce(0, index, ones * 100, "mean", include_self=False)[0].item() == 100
    weight = base[:, None].requires_grad_()
    F.embedding(index[:2560], weight).sum().backward()
    assert weight.grad[:2].tolist() == [[2560], [0]]


def test_a_bad_index_leaves_16_bit_sums_unwritten(tensor):
    for size in (2, 100):
        base = tensor([1] * size, bfloat16)
        with pytest.raises(IndexError, match="index 100 is out of range"):
            base.index_add_(0, tensor([0, 100], lamina.int64), base[:2].clone())
        assert base.tolist() == [1] * size


@pytest.mark.parametrize("side", [1, 40])
def test_a_product_is_rounded_after_its_addition(tensor, side):
    a, b, c = tensor([[256, 1]] * side, bfloat16), tensor([[1] * side] * 2, bfloat16), tensor([-256], bfloat16)
    batches = a[None], b[None]
    results = lamina.addmm(c, a, b), lamina.addmv(c, a, b[:, 0]), lamina.addbmm(c, *batches), c.baddbmm(*batches)
    for result in (*results, F.linear(a, b.T, c), lamina.compile(lamina.addmm)(c, a, b)):
        assert result.dtype is bfloat16 and set(result.flatten().tolist()) == {1}
    large = tensor([[300] * side] * side, float16)
    assert_close(lamina.addmm(large, large, large, beta=0, alpha=1 / 300), np.full((side, side), 300 * side))


@pytest.mark.parametrize(
    "function", [lambda c, a, b: lamina.addmm(c, a, b.T, alpha=0.5), lambda *x: F.linear(*x[::-1])]
)
def test_an_unrounded_product_under_transforms(function):
    def derivatives(*xs):
        gradients = lamina.func.grad(lambda *xs: function(*xs).square().sum(), (0, 1, 2))(*xs)
        batched = lamina.func.vmap(function)(*[lamina.stack([x, -x]) for x in xs])
        return *gradients, batched, lamina.func.jvp(function, xs, xs)[1]

    operands = [draw(3, 3, dtype=bfloat16, seed=seed) for seed in range(3)]
    for ours, expected in zip(derivatives(*operands), derivatives(*[x.double() for x in operands])):
        assert ours.dtype is bfloat16
        assert_close(ours, expected)


@pytest.mark.parametrize(
    "write",
    [
        lambda x, z: x.__setitem__(slice(None), z),
        lambda x, z: x.__setitem__(lamina.arange(2), z),
        lambda x, z: x.__setitem__(..., array(z)),
        lambda x, z: x.copy_(z),
        lambda x, z: x.copy_(3 + 1j),
        lambda x, z: x.fill_(z[0]),
        lambda x, z: x.masked_fill_(x == 0, z[0]),
        lambda x, z: x.add_(z.float()),
        lambda x, z: x.add_(lamina.tensor(z, dtype=float32)),
    ],
)
def test_dropping_an_imaginary_part_warns(write):
    x = lamina.zeros(2)
    with pytest.warns(UserWarning, match="Casting complex values to real discards the imaginary part"):
        write(x, lamina.full((2,), 3 + 1j))
    assert x.tolist() == [3, 3]


@pytest.mark.filterwarnings("error")
def test_a_real_gradient_of_a_complex_result_does_not_warn():
    x = draw(2).requires_grad_()
    z = x.to(lamina.complex128).addcmul(x, x * 1j)
    z.real.sum().backward()
    assert x.grad.tolist() == [1, 1] and z.bool().all()
