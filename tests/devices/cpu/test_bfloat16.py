"""Products in bfloat16 on each micro-kernel, and which of them a processor gets."""

from dataclasses import replace

import numpy as np
import pytest
from devices.simulated_bfloat16 import AMX, PAIR_KERNELS, matmul_precision, multiplying_with
from support import array, assert_close, draw

import lamina
from lamina import nn
from lamina.devices.cpu.products import micro_kernels, trial
from lamina.kernel.ir import f32
from lamina.kernel.target import TARGETS, with_extensions
from lamina.nn import functional as F


@pytest.fixture(params=[None, *PAIR_KERNELS], ids=str)
def micro(request):
    with multiplying_with(request.param):
        yield request.param


def floats(*shape, device="cpu"):
    return draw(*shape, dtype=lamina.float32, device=device)


def exact_product(a, b):
    return array(a).astype(float) @ array(b).astype(float)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (F.linear, [(21, 38), (35, 38), (35,)]),
        (lamina.matmul, [(2, 19, 301), (301, 21)]),
        (lambda x, w, bias: F.conv2d(x, w, bias, 2, 1), [(2, 5, 9, 8), (18, 5, 3, 3), (18,)]),
        (lambda x, w, bias: F.conv_transpose1d(x, w, bias, 2), [(2, 18, 21), (18, 7, 3), (7,)]),
    ],
    ids=["linear", "matmul", "convolution", "transposed"],
)
def test_forward_and_backward(micro, function, shapes):
    def run(device):
        operands = [draw(*shape, dtype=lamina.bfloat16, device=device).requires_grad_() for shape in shapes]
        result = function(*operands)
        return result, *lamina.autograd.grad(result, operands, draw(*result.shape, dtype=result.dtype, device=device))

    for ours, expected in zip(run("cpu"), run("reference"), strict=True):
        assert ours.dtype is lamina.bfloat16
        assert_close(ours, expected, 2**-7)


@pytest.mark.parametrize(("queries", "keys", "depth"), [(70, 131, 19), (9, 33, 130)])
def test_attention_and_its_gradients(micro, queries, keys, depth):
    def run(device):
        shapes = (1, 2, queries, depth), (1, 1, keys, depth), (1, 1, keys, depth + 2), (1, 2, queries, depth + 2)
        *operands, cotangent = (draw(*x, dtype=lamina.bfloat16, device=device, seed=n) for n, x in enumerate(shapes))
        result = F.scaled_dot_product_attention(*[x.requires_grad_() for x in operands], enable_gqa=True)
        return result, *lamina.autograd.grad(result, operands, cotangent)

    for ours, expected in zip(run("cpu"), run("reference"), strict=True):
        assert ours.dtype is lamina.bfloat16
        assert_close(ours, expected, 2**-6)


def test_sums_are_rounded_once(micro):
    """In bfloat16, a count would stop at 256."""
    x, weight = (lamina.ones(size, 1026, dtype=lamina.bfloat16) for size in (21, 35))
    assert (F.linear(x, weight, weight[:, 0] * -1024) == 2).all()


@pytest.mark.parametrize("depth", [37, 38])
@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_what_is_not_finite_spoils_only_its_own_row_or_column(micro, depth, odd):
    x, weight = (draw(size, depth, dtype=lamina.bfloat16, device="cpu") for size in (21, 35))
    expected = array(F.linear(x, weight))
    x[3, -1], x[20, 0], x[5], weight[34, -1], expected[5] = odd, odd, 0, odd, 0
    result, is_spoiled = array(F.linear(x, weight)), np.zeros((21, 35), bool)
    is_spoiled[[3, 20]] = is_spoiled[:, 34] = True
    np.testing.assert_array_equal(~np.isfinite(result), is_spoiled)
    np.testing.assert_array_equal(result[~is_spoiled], expected[~is_spoiled])
    assert np.isinf(result[3, :34]).all() == np.isinf(odd)


def test_only_medium_precision_rounds_the_operands(micro):
    x, layer = floats(30, 38), nn.Linear(38, 128, bias=False).requires_grad_(False)
    exact, rounded = exact_product(x, layer.weight.T), exact_product(x.bfloat16(), layer.weight.T.bfloat16())
    functions = layer, lamina.compile(layer)
    for precision in ("highest", "medium", "high", "medium", "highest"):
        with matmul_precision(precision):
            for function in functions * 4:  # by when calls are replayed
                result = function(x)
                assert result.dtype is lamina.float32
                assert_close(result, rounded if micro and precision == "medium" else exact)


def test_medium_precision_rounds_gradients_too_but_no_other_dtype():
    a, b, cotangent = floats(21, 37).requires_grad_(), floats(37, 70), floats(21, 70)
    with multiplying_with(AMX), matmul_precision("medium"):
        (a @ b).backward(cotangent)
        assert_close(a.grad, exact_product(cotangent.bfloat16(), b.T.bfloat16()))
        for dtype in (lamina.float16, lamina.float64, lamina.complex64):
            assert micro_kernels.for_dtype(dtype) in micro_kernels.FLOATS.values()


def test_medium_precision_keeps_a_nan_whose_bits_would_round_away(micro):
    a = floats(21, 37)
    a.view(lamina.int32)[[1, 2], 36] = lamina.tensor([0x7F800001, -1], dtype=lamina.int32)
    with matmul_precision("medium"):
        assert (a @ floats(37, 70)).isnan().all(1).nonzero().tolist() == [[1], [2]]


def _misses_the_odd_products(total, a, b):
    return total.k.fma((a << 16).bits_as(f32), (b << 16).bits_as(f32), total)


def test_the_trial_tells_a_wrong_kernel_from_a_right_one():
    wrong = replace(micro_kernels.BFLOAT16_DOT, multiply_add=_misses_the_odd_products)
    assert [trial.agrees(micro, micro_kernels.FLOATS[f32]) for micro in (*PAIR_KERNELS, wrong)] == [True, True, False]


def chosen(monkeypatch, name, extensions, *, agrees=True, is_given_amx=True):
    """The kernel for bfloat16 on such a processor, and those that were tried first."""
    tried = []
    monkeypatch.setattr(micro_kernels, "host_target", lambda: with_extensions(TARGETS[name], *extensions))
    monkeypatch.setattr(micro_kernels.system, "request_amx", lambda: is_given_amx)
    monkeypatch.setattr(trial, "agrees", lambda micro, plain: tried.append(micro) or agrees)
    return micro_kernels._for_bfloat16.__wrapped__(), tried


@pytest.mark.parametrize(
    ("extensions", "expected"),
    [
        (["avx512bf16"], micro_kernels.BFLOAT16_DOT),
        (["avx512bf16", "amx-bf16"], micro_kernels.AMX),
        (["amx-bf16"], micro_kernels.AMX),  # a hypervisor may hide the other
    ],
    ids=str,
)
def test_a_kernel_of_x86_is_tried_and_given_up_if_it_is_wrong(extensions, expected, monkeypatch):
    assert chosen(monkeypatch, "avx512", extensions) == (expected, [expected])
    with pytest.warns(UserWarning, match=f"{expected} kernel gave a wrong product"):
        assert chosen(monkeypatch, "avx512", extensions, agrees=False) == (None, [expected])


def test_other_processors_need_no_trial(monkeypatch):
    assert chosen(monkeypatch, "avx512", ["avx512bf16", "amx-bf16"], is_given_amx=False) == (None, [])
    assert chosen(monkeypatch, "avx512", ["avx512vnni"]) == (None, [])
    assert chosen(monkeypatch, "neon", ["bf16"]) == (micro_kernels.BFLOAT16_DOT, [])
