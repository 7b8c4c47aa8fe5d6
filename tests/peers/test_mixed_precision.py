"""Under autocast, results have PyTorch's dtypes and nearly its values."""

import numpy as np
import pytest
import torch

import lamina

EXPRESSIONS = [
    "x @ w.T",
    "t.addmm(w[0, :2], x[0], w[:2].T)",
    "t.baddbmm(x @ x.mT, x, x.mT)",
    "t.einsum('abc,dc->abd', x, w)",
    "t.einsum('abc,d->abcd', x, w[0])",
    "t.mv(x[0].float(), w[0])",
    "t.cat([x[0], w])",
    "t.cdist(x[0], w)",
    "t.prod(x, 0)",
    "t.trace(x[0])",
    "t.fft.rfft(x).abs()",
    "t.linalg.inv(x[0, :, :3] + 9 * t.eye(3, dtype=x.dtype, device=x.device))",
    "F.linear(x, w, w[:, 0])",
    "F.conv1d(x, w[:, :3, None], w[:, 0])",
    "F.conv_transpose1d(x, w[:3, :, None])",
    "F.prelu(x, w[0, :3])",
    "F.scaled_dot_product_attention(x, x.float(), x)",
    "F.layer_norm(x, (4,), w[0], w[1])",
    "F.softmax(x, -1)",
    "F.pad(x, (1, 1), 'reflect')",
    "F.pad(x, (1, 1))",
    "F.interpolate(x, 6, mode='linear')",
    "F.avg_pool3d(x[None], 2)",
    "F.mse_loss(x, x * 2)",
    "F.cross_entropy(x[0], w[:3].softmax(1))",
]


def evaluate(t, device, expression, dtype):
    values = np.random.default_rng(0).standard_normal(44).astype(np.float32)
    x, w = (t.tensor(part, device=device) for part in (values[:24].reshape(2, 3, 4), values[24:].reshape(5, 4)))
    x = x.to(getattr(t, dtype)).requires_grad_()
    with t.autocast(device):
        y = eval(expression, {"t": t, "F": t.nn.functional, "x": x, "w": w})
    y.square().sum().backward()
    return [(str(z.dtype).split(".")[1], z.detach().float().numpy()) for z in (y, x.grad)]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_dtypes_and_values(expression, dtype):
    ours, theirs = evaluate(lamina, "reference", expression, dtype), evaluate(torch, "cpu", expression, dtype)
    for (found_dtype, found), (expected_dtype, expected) in zip(ours, theirs):
        assert found_dtype == expected_dtype
        np.testing.assert_allclose(found, expected, atol=0.04 * np.abs(expected).max())
