import copy
import io

import numpy as np
import pytest
from devices.packed_cases import random_blocks
from support import array, assert_close, draw

import lamina
from lamina import nn
from lamina.quant import TYPES, QuantizedEmbedding, QuantizedLinear, QuantizedMatrix, quantize


def matrix_of(type="Q4_0", rows=40, device="reference"):
    return QuantizedMatrix.from_blocks(random_blocks(type, rows, 256), type, device)


def inputs(*shape, device="reference"):
    return draw(*shape, dtype=lamina.float32, device=device)


@pytest.mark.parametrize("type", TYPES)
def test_packing_loses_nothing_and_takes_no_more_room(type):
    blocks = random_blocks(type, 32, 512)
    assert QuantizedMatrix.from_blocks(blocks, type).packed.numel() == blocks.size
    np.testing.assert_array_equal(QuantizedMatrix.from_blocks(blocks[:19], type).blocks(), blocks[:19])


@pytest.mark.parametrize("type", TYPES)
def test_a_product_is_near_that_with_the_dequantized_matrix(type):
    matrix, x = matrix_of(type), inputs(2, 3, 256)
    assert_close(matrix.linear(x), x @ matrix.dequantize().T, 2e-2)


def test_gradients_reach_the_input_and_the_bias(device, monkeypatch):
    monkeypatch.setattr(lamina.ops.rules.quantized, "_SLAB", 16 * 256)
    layer = QuantizedLinear(matrix_of(device=device), inputs(40, device=device))
    x, cotangent = inputs(5, 256, device=device).requires_grad_(), inputs(5, 40, device=device)
    layer(x).backward(cotangent)
    assert_close(x.grad, array(cotangent) @ array(layer.matrix.dequantize()))
    assert_close(layer.bias.grad, array(cotangent).sum(0))


def test_a_compiled_step_gives_the_eager_gradient():
    layer, x = QuantizedLinear(matrix_of()), inputs(5, 256).requires_grad_()

    def gradient(x):
        return lamina.autograd.grad(layer(x).square().sum(), x)[0]

    assert_close(lamina.compile(gradient)(x), gradient(x))


@pytest.mark.parametrize(("rows", "tracks"), [(48, False), (48, True), (30, False)])
def test_parts(rows, tracks):
    matrix, x = matrix_of(rows=rows), inputs(1, 256).requires_grad_(tracks)
    result = matrix.linear_of_parts(x, 3, lamina.tensor([2, 0], device="reference"))
    assert result.requires_grad == tracks
    assert_close(result, array(x @ matrix.dequantize().T).reshape(3, -1)[[2, 0]], 2e-2)


def test_an_embedding_names_a_bad_index():
    embedding = QuantizedEmbedding(matrix_of())
    assert embedding(lamina.tensor([[39, 0]], device="reference")).shape == (1, 2, 256)
    with pytest.raises(IndexError, match=r"index 40 is out of range .* size 40"):
        embedding(lamina.tensor([40], device="reference"))


def test_wrong_sizes_and_types_are_named():
    with pytest.raises(RuntimeError, match=r"\(2, 255\) with weight \(40, 256\)"):
        matrix_of().linear(inputs(2, 255))
    with pytest.raises(RuntimeError, match="not rows of Q4_0 blocks"):
        QuantizedMatrix.from_blocks(np.zeros((2, 19), np.uint8), "Q4_0")
    with pytest.raises(ValueError, match=r"no quantized type 'IQ1_S'.*Q4_K"):
        quantize(nn.Linear(32, 2), "IQ1_S")


def tied_model():
    model = nn.Sequential(nn.Embedding(20, 64), nn.Sequential(nn.Linear(64, 64)), nn.Linear(64, 20, bias=False))
    model[2].weight = model[0].weight
    return model.to("reference")


def test_quantize_swaps_layers_and_keeps_ties():
    model, ids = tied_model(), lamina.tensor([1, 7], device="reference")
    expected = model(ids)
    assert quantize(model) is model
    assert model[0].matrix is model[2].matrix
    assert [name for name, _ in model.named_parameters()] == ["1.0.bias"]
    assert_close(model(ids), expected, 2e-2)


def test_quantize_skips_what_it_is_told_to():
    model = quantize(tied_model(), "q4_0", skip=["1"])
    assert (type(model[1][0]), model[2].matrix.type) == (nn.Linear, "Q4_0")
    with pytest.raises(ValueError, match="'head' matches no layer"):
        quantize(model, skip="head")


def test_a_layer_that_does_not_fit_leaves_the_module_as_it_was():
    model = nn.Sequential(nn.Linear(32, 5), nn.Linear(5, 2))
    with pytest.raises(RuntimeError, match="1 has 5 inputs, and Q8_0 needs a multiple of 32"):
        quantize(model)
    assert type(model[0]) is nn.Linear


def test_a_quantized_model_is_copied_saved_and_loaded():
    model, other, file = quantize(tied_model()), quantize(tied_model()), io.BytesIO()
    lamina.save(model.state_dict(), file)
    other.load_state_dict(lamina.load(io.BytesIO(file.getvalue())))
    ids = lamina.tensor([1, 7], device="reference")
    assert_close(other(ids), model(ids))
    assert_close(copy.deepcopy(model)(ids), model(ids))
