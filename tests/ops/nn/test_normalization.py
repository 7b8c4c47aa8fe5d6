import numpy as np
import pytest
from support import array, assert_close, check, draw

import lamina
import lamina.nn.functional as F


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def test_formulas():
    x, w, b = draw(2, 4, 3), draw(4, 1), draw(4, 1, seed=1)
    check(lambda x, w: F.layer_norm(x, (4, 3), w, w), lambda x, w: standardized(x, (1, 2)) * w + w, x, draw(4, 3))
    check(lambda x: F.rms_norm(x, (3,)), lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True)), x)
    check(F.normalize, unit, x)
    check(F.cosine_similarity, lambda x, y: (unit(x) * unit(y)).sum(1), x, draw(2, 4, 3, seed=1))
    check(
        lambda x, w, b: F.group_norm(x, 2, w[:, 0], b[:, 0]),
        lambda x, w, b: standardized(x.reshape(2, 2, 6), 2).reshape(x.shape) * w + b,
        *(x, w, b),
    )
    check(
        lambda x, w, b: F.batch_norm(x, None, None, w[:, 0], b[:, 0], training=True),
        lambda x, w, b: standardized(x, (0, 2)) * w + b,
        *(x, w, b),
    )


def test_a_large_mean_does_not_cancel(device):
    x = 512 + (draw(3, 32, dtype=lamina.float32, device=device) * 8).round() / 8
    assert_close(F.layer_norm(x, (32,)), standardized(array(x).astype(float), 1))


def test_running_statistics(device):
    x = draw(3, 2, 4, device=device)
    mean, variance = x.new_ones(2), x.new_ones(2)
    F.batch_norm(x, mean, variance, training=True, momentum=0.25)
    assert_close(mean, 0.75 + 0.25 * array(x).mean((0, 2)))
    assert_close(variance, 0.75 + 0.25 * array(x).var((0, 2), ddof=1))
    expected = (array(x) - array(mean)[:, None]) / np.sqrt(array(variance)[:, None] + 1e-5)
    assert_close(F.batch_norm(x, mean, variance), expected)


def test_training_does_not_disturb_an_earlier_evaluation():
    x = draw(3, 2).requires_grad_()
    mean, variance = x.new_zeros(2), x.new_full((2,), 4.0)
    evaluated = F.batch_norm(x, mean, variance, eps=0.0)
    F.batch_norm(x, mean, variance, training=True)
    evaluated.sum().backward()
    assert_close(x.grad, np.full((3, 2), 0.5))


def test_errors_name_the_shapes():
    with pytest.raises(RuntimeError, match=r"layer_norm.*\(2, 3\).*\(2,\)"):
        F.layer_norm(draw(2, 3), (2,))
    with pytest.raises(ValueError, match=r"batch_norm.*\(1, 3\)"):
        F.batch_norm(draw(1, 3), None, None, training=True)
