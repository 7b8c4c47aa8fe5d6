import math

import numpy as np
import pytest

import lamina


@pytest.fixture(autouse=True)
def _default_options():
    yield
    lamina.set_printoptions(profile="default")


@pytest.mark.parametrize(
    ("data", "options", "text"),
    [
        (1.5, {}, "tensor(1.5000)"),
        ([1, -20], {}, "tensor([  1, -20])"),
        ([1.0, math.nan, -math.inf], {}, "tensor([1., nan, -inf])"),
        ([1e-5, 1], {}, "tensor([1.0000e-05, 1.0000e+00])"),
        ([True, False], {}, "tensor([ True, False])"),
        ([1 - 2j, 0.5j], {}, "tensor([1.-2.0000j, 0.+0.5000j])"),
        ([[1, 2], [3, 4]], {"dtype": lamina.bfloat16}, "tensor([[1., 2.],\n        [3., 4.]], dtype=lamina.bfloat16)"),
        ([1.0], {"requires_grad": True}, "tensor([1.], requires_grad=True)"),
        ([1], {"device": "reference"}, "tensor([1], device='reference')"),
        ([[], []], {"dtype": lamina.int64}, "tensor([], size=(2, 0), dtype=lamina.int64)"),
    ],
)
def test_text(data, options, text):
    x = lamina.tensor(data, **options)
    assert repr(x) == str(x) == text


def test_a_computed_tensor_names_its_node():
    x = lamina.tensor([1.0], device="reference", requires_grad=True)
    assert repr(x * 2) == "tensor([2.], device='reference', grad_fn=<MulBackward>)"


def test_a_summary_reads_only_the_edges():
    lamina.set_printoptions(edgeitems=1)
    huge = lamina.tensor(7).expand(10**8, 10**8)
    assert repr(huge) == "tensor([[7,  ..., 7],\n        ...,\n        [7,  ..., 7]])"


def test_options():
    x = lamina.tensor([0.5, 1.5, 2.5])
    lamina.set_printoptions(precision=1, linewidth=18)
    assert repr(x) == "tensor([0.5, 1.5,\n        2.5])"
    lamina.set_printoptions(profile="short", sci_mode=True)
    assert repr(x[0]) == "tensor(5.00e-01)"
    lamina.set_printoptions(profile="full")
    assert "..." not in repr(lamina.tensor(np.arange(2000)))
    for bad in ({"profile": "long"}, {"precision": -1}):
        with pytest.raises(ValueError, match="set_printoptions"):
            lamina.set_printoptions(**bad)
