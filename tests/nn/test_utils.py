import math

import pytest
from support import assert_close

import lamina
from lamina import nn


def with_gradients(*gradients, device="reference"):
    parameters = [nn.Parameter(lamina.zeros(len(values), device=device)) for values in gradients]
    for parameter, values in zip(parameters, gradients):
        parameter.grad = lamina.tensor(values, device=device)
    return [*parameters, nn.Parameter()]


@pytest.mark.parametrize(("order", "norm"), [(2, 13.0), (1, 19.0), (math.inf, 12.0), ("inf", 12.0)])
def test_clipping_by_norm_scales_all_gradients_alike(order, norm):
    parameters = with_gradients([3.0, -4.0], [12.0])
    assert_close(nn.utils.clip_grad_norm_(iter(parameters), 2, order), norm)
    assert_close(parameters[0].grad, [6 / norm, -8 / norm])
    assert_close(parameters[1].grad, [24 / norm])


def test_small_gradients_are_left_alone(device):
    parameter = with_gradients([3.0, -4.0], device=device)[0]
    assert nn.utils.clip_grad_norm_(parameter, 6).item() == 5 and parameter.grad.tolist() == [3, -4]
    assert nn.utils.clip_grad_norm_([], 1).item() == 0


def test_a_non_finite_norm_raises_only_if_asked():
    parameters = with_gradients([1.0], [math.inf])
    with pytest.raises(RuntimeError, match="non-finite"):
        nn.utils.clip_grad_norm_(parameters, 1, error_if_nonfinite=True)
    assert parameters[0].grad.item() == 1
    assert nn.utils.clip_grad_norm_(parameters, 1).item() == math.inf


def test_clipping_by_value():
    parameters = with_gradients([3.0, -4.0, 0.5])
    nn.utils.clip_grad_value_(parameters, 1)
    assert parameters[0].grad.tolist() == [1, -1, 0.5]
