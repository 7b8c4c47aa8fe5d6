"""`quantize_dynamic`, under the alias."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.ao.quantization import quantize_dynamic

from lamina.quant import QuantizedLinear


def network():
    inner = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 32))
    return nn.Sequential(nn.Conv1d(2, 3, 1), nn.Linear(32, 32), inner).to("reference")


def types_in(model):
    return {name: each.matrix.type for name, each in model.named_modules() if isinstance(each, QuantizedLinear)}


def test_linear_layers_of_a_copy_are_quantized():
    model, x = network(), torch.randn(4, 2, 32, device="reference")
    quantized = torch.quantization.quantize_dynamic(model, {nn.Linear}, dtype=torch.qint8)
    assert (types_in(model), model.training, quantized.training) == ({}, True, False)
    assert types_in(quantized) == dict.fromkeys(["1", "2.0", "2.2"], "int8")
    torch.testing.assert_close(quantized(x), model(x), atol=2e-2, rtol=0)
    torch.testing.assert_close(quantized[1].weight(), model[1].weight, atol=5e-3, rtol=0)
    for again in (copy.deepcopy(quantized), pickle.loads(pickle.dumps(quantized))):
        assert torch.equal(again(x), quantized(x))
    assert quantize_dynamic(model, inplace=True) is model
    assert types_in(model) == types_in(quantized)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"2"}, {"2.0": "int8", "2.2": "int8"}),
        ({nn.LSTM}, {}),
        (set(), {}),
        ({}, {}),
        ({"": quantization.default_dynamic_qconfig, "2": None}, {"1": "int8"}),
        (
            {"1": quantization.per_channel_dynamic_qconfig, "2.2": quantization.float16_dynamic_qconfig},
            {"1": "int8", "2.2": "F16"},
        ),
    ],
)
def test_layers_are_chosen_by_name_or_class(spec, expected):
    assert types_in(quantize_dynamic(network(), spec)) == expected


@pytest.mark.parametrize(("dtype", "atol"), [(torch.qint8, 3e-2), (torch.float16, 2e-3)])
def test_a_layer_of_any_size(dtype, atol):
    model, x = nn.Sequential(nn.Linear(10, 3, device="reference")), torch.randn(4, 10, device="reference")
    quantized = quantize_dynamic(model, dtype=dtype)
    torch.testing.assert_close(quantized(x), model(x), atol=atol, rtol=0)
    assert not torch.equal(quantized(x), model(x))


def test_a_transformer_layer():
    model = nn.TransformerEncoderLayer(12, 2, 20, device="reference").eval()
    x = torch.randn(5, 2, 12, device="reference")
    torch.testing.assert_close(quantize_dynamic(model)(x), model(x), atol=5e-2, rtol=0)


def test_what_it_lacks_is_refused():
    with pytest.raises(ValueError, match=r"must be torch\.qint8 or torch\.float16"):
        quantize_dynamic(network(), dtype=torch.int8)
    with pytest.raises(NotImplementedError, match="mapping"):
        quantize_dynamic(network(), mapping={})
