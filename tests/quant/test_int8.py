import copy
import io
import pickle

import numpy as np
import pytest
from support import array, assert_close, draw

import lamina
from lamina import func, nn
from lamina.core.primitives.quantized import PAIR_LIMIT
from lamina.quant import Int8Matrix, QuantizedConv, QuantizedEmbedding, QuantizedLinear, quantize

# Each has its class, its arguments, and the shape of an input of at least five rows or images.
LAYERS = {
    "linear": (nn.Linear, (37, 19), {}, (7, 37)),
    "linear of one input": (nn.Linear, (1, 5), {}, (5, 1)),
    "linear of one output": (nn.Linear, (64, 1), {"bias": False}, (5, 3, 64)),
    "deep linear": (nn.Linear, (1101, 70), {}, (29, 1101)),
    "1d": (nn.Conv1d, (5, 17, 4), {"stride": 3, "padding": 2}, (5, 5, 23)),
    "1d, same": (nn.Conv1d, (8, 3, 3), {"padding": "same", "dilation": 2}, (5, 8, 9)),
    "2d": (nn.Conv2d, (3, 18, 3), {"padding": 1}, (5, 3, 7, 9)),
    "2d, strided": (nn.Conv2d, (9, 7, (2, 3), (2, 1), (0, 2), (1, 2)), {"bias": False}, (5, 9, 8, 5)),
    "2d, reflected": (nn.Conv2d, (1, 4, 3), {"padding": (1, 2), "padding_mode": "reflect"}, (5, 1, 5, 6)),
    "pointwise": (nn.Conv2d, (12, 33, 1), {}, (5, 12, 3, 5)),
    "pointwise, strided": (nn.Conv2d, (6, 5, 1, 2), {}, (5, 6, 5, 4)),
    "3d": (nn.Conv3d, (2, 5, (1, 3, 2)), {"padding": (1, 1, 0)}, (5, 2, 3, 4, 5)),
}
EACH_KIND = pytest.mark.parametrize("name", ["linear", "2d", "pointwise"])
CALIBRATED_OR_NOT = pytest.mark.parametrize("calibrates", [False, True], ids=["dynamic", "calibrated"])
# How far int8 may be from float32, as a share of the largest result.
ROUNDING = 2e-2


def inputs(*shape, device="reference", seed=0):
    return draw(*shape, dtype=lamina.float32, device=device, seed=seed)


def built(name, device="reference", calibrates=False):
    """A float32 layer, its int8 copy, and an input. They have the same numbers on each device."""
    kind, arguments, options, shape = LAYERS[name]
    layer, x = kind(*arguments, **options, device="reference"), inputs(*shape)
    layer.load_state_dict({key: inputs(*old.shape) / 4 for key, old in layer.state_dict().items()})
    quantized = quantize(layer, "int8", calibration=[x] if calibrates else None)
    return layer.to(device), quantized.to(device), x.to(device)


def with_its_weights(layer, quantized):
    layer.weight = nn.Parameter(quantized.weight)
    return layer


def error(actual, expected):
    return np.linalg.norm(array(actual) - array(expected)) / np.linalg.norm(array(expected))


@CALIBRATED_OR_NOT
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_near_float32(name, calibrates):
    layer, quantized, x = built(name, calibrates=calibrates)
    assert type(quantized) is (QuantizedLinear if type(layer) is nn.Linear else QuantizedConv)
    assert_close(quantized.weight, layer.weight, ROUNDING)
    assert_close(quantized(x), layer(x), ROUNDING)
    assert quantized(x).stride() == layer(x).stride()


@pytest.mark.parametrize("name", LAYERS)
def test_cpu_agrees_with_the_reference(name):
    (_, ours, x), (_, theirs, y) = built(name, "cpu"), built(name)
    assert_close(ours(x), theirs(y))


@pytest.mark.parametrize("name", ["linear", "1d", "2d", "3d"])
def test_an_input_without_a_batch_and_an_empty_batch(name):
    layer, quantized, x = built(name)
    assert lamina.equal(quantized(x[1]), quantized(x)[1])
    assert quantized(x[:0]).shape == layer(x[:0]).shape


def test_channels_stay_last():
    layer, quantized, x = built("2d")
    last = x.contiguous(memory_format=lamina.channels_last)
    assert quantized(last).stride() == layer(last).stride()
    assert lamina.equal(quantized(last), quantized(x))


@EACH_KIND
@pytest.mark.parametrize("dtype", [lamina.bfloat16, lamina.float16, lamina.float64], ids=str)
def test_the_result_and_the_gradient_have_the_dtype_of_the_input(name, dtype):
    layer, quantized, x = built(name)
    result = quantized(given := x.to(dtype).requires_grad_())
    result.sum().backward()
    assert (result.dtype, given.grad.dtype, quantized.bias.grad.dtype) == (dtype, dtype, lamina.float32)
    assert_close(result, layer(x), ROUNDING)


@CALIBRATED_OR_NOT
@EACH_KIND
@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_spoils_only_its_own_row_or_image(name, calibrates, odd, device):
    _, quantized, x = built(name, device, calibrates)
    expected = array(quantized(x))
    x[2, 1] = odd
    result, others = array(quantized(x)), [0, 1, 3, 4]
    np.testing.assert_array_equal(result[others], expected[others])
    assert not np.isfinite(result[2]).any()


@CALIBRATED_OR_NOT
@EACH_KIND
def test_zeros_and_extremes_leave_their_neighbours_alone(name, calibrates, device):
    _, quantized, x = built(name, device, calibrates)
    expected = array(quantized(x))
    x[0], x[2, 1], x[3] = 0, 1e30, x[3] * 1e-38
    result = array(quantized(x))
    np.testing.assert_array_equal(result[[1, 4]], expected[[1, 4]])
    assert np.isfinite(result).all()
    assert (np.moveaxis(result[[0, 3]], 1, -1) == array(quantized.bias)).all()


@EACH_KIND
@pytest.mark.parametrize("sign", [1, -1])
def test_an_input_of_one_sign_and_far_from_one(name, sign):
    layer, quantized, x = built(name)
    layer.bias = quantized.bias = None
    for scale in (1e-20, 1e20):
        assert_close(quantized(given := (x.abs() + 1) * sign * scale), layer(given), ROUNDING)


@CALIBRATED_OR_NOT
@EACH_KIND
@pytest.mark.parametrize("odd", [np.nan, np.inf, 0.0, 1e-42, 1e6])
def test_an_odd_row_of_weights_spoils_only_its_own_output(name, odd, calibrates):
    layer, _, x = built(name)
    with lamina.no_grad():
        layer.weight[3] *= odd
    result, expected = array(quantize(layer, "int8", calibration=[x] if calibrates else None)(x)), array(layer(x))
    assert_close(np.delete(result, 3, 1), np.delete(expected, 3, 1), 2 * ROUNDING)
    if np.isfinite(odd):
        assert_close(result[:, 3], expected[:, 3], 2 * ROUNDING)
    else:
        assert not np.isfinite(result[:, 3]).any()


@pytest.mark.parametrize("shape", [(33, 70), (5, 7, 3, 3), (2, 1)])
@pytest.mark.parametrize("mean", [0, 3, -300])
def test_neighbouring_codes_keep_to_what_x86_can_add(shape, mean):
    matrix = Int8Matrix.from_floats(array(inputs(*shape)) + mean, "reference")
    codes = array(matrix.packed).astype(int)
    assert np.abs(codes[..., ::2] + codes[..., 1::2]).max() <= PAIR_LIMIT
    np.testing.assert_array_equal(array(matrix.sums), codes.sum((1, 3)).ravel()[: shape[0]])


@pytest.mark.parametrize("depth", [4, 300_000])
def test_the_largest_sums_overflow_nothing(depth, device):
    weights = np.ones((3, depth), np.float32) * np.float32([[1], [-1], [1]])
    weights[2, 1::2] = 0
    result = Int8Matrix.from_floats(weights, device).linear(lamina.ones(3, depth, device=device))
    assert_close(result, np.tile(weights.sum(1), (3, 1)), ROUNDING)


@EACH_KIND
def test_calibration_evens_out_an_outlier_channel(name):
    layer, _, x = built(name)
    with lamina.no_grad():
        x[:, 1] *= 100
        layer.weight[:, 1] /= 100
    calibrated = error(quantize(layer, "int8", calibration=[x])(x), layer(x))
    assert calibrated < min(error(quantize(layer, "int8")(x), layer(x)) / 2, 2 * ROUNDING)


def test_a_calibrated_convolution_clips_what_is_out_of_range():
    layer = nn.Conv1d(1, 1, 1, bias=False, device="reference")
    x = lamina.tensor([[[-1.0, 0.5, 2.0]]], device="reference")
    quantized = quantize(layer, "int8", calibration=[x[..., :1], x[..., 1:]])
    assert_close(quantized(10 * x), layer((10 * x).clamp(-1, 2)), ROUNDING)


@EACH_KIND
def test_a_layer_that_met_only_zeros_stays_uncalibrated(name):
    layer, quantized, x = built(name)
    assert lamina.equal(quantize(layer, "int8", calibration=[x * 0])(x), quantized(x))


def test_a_list_as_a_data_loader_gives_it_is_named():
    layer, _, x = built("linear")
    with pytest.raises(TypeError, match="the layer was given a list; a batch is"):
        quantize(layer, "int8", calibration=[[x]])


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.used, self.idle = nn.BatchNorm1d(6), nn.Linear(6, 3), nn.Linear(6, 3)
        self.to("reference")

    def forward(self, x, shift=0):
        return self.used(input=self.norm(x) + shift)


def test_a_batch_is_an_argument_a_tuple_or_a_dict():
    model, x = Branches(), inputs(4, 6)
    forms = [x], [(x, 0)], iter([{"x": x}, {"x": x[:0]}])
    first, *others = (quantize(copy.deepcopy(model), "int8", calibration=batches) for batches in forms)
    assert all(lamina.equal(each.used.matrix.input_scales, first.used.matrix.input_scales) for each in others)
    assert first.idle.matrix.input_scales is None
    assert (first.training, first.norm.training, first.norm.num_batches_tracked.item()) == (True, True, 0)


@pytest.mark.parametrize(
    ("type", "batches", "kind", "message"),
    [
        ("int8", lambda x: x, TypeError, "put this one in a list"),
        ("int8", lambda x: {"x": x}, TypeError, "put this one in a list"),
        ("int8", lambda x: [], ValueError, "at least one batch"),
        ("int8", lambda x: [x, x / 0], ValueError, "the input of used is not finite"),
        ("int8", lambda x: [x, x[:, 1:]], RuntimeError, "5"),
        ("Q8_0", lambda x: [x], ValueError, "only int8 takes calibration"),
    ],
)
def test_a_failed_calibration_leaves_the_module_as_it_was(type, batches, kind, message):
    model = Branches()
    with pytest.raises(kind, match=message):
        quantize(model, type, calibration=batches(inputs(4, 6)))
    assert (model.used.__class__, model.norm.training, model.used._forward_pre_hooks) == (nn.Linear, True, {})


def test_wrong_inputs_are_named():
    (_, linear, x), (_, convolution, image) = built("linear"), built("2d, strided")
    with pytest.raises(RuntimeError, match=r"\(7, 36\) with weight \(19, 37\)"):
        linear(x[:, 1:])
    with pytest.raises(RuntimeError, match="int64"):
        linear(x.long())
    with pytest.raises(RuntimeError, match="expected 9 channels, but it has 8"):
        convolution(image[:, 1:])
    with pytest.raises(RuntimeError, match="must fit in the padded input"):
        convolution(image[:, :, :1])
    with pytest.raises(RuntimeError, match="QuantizedConv"):
        convolution(x)
    with pytest.raises(RuntimeError, match=r"not \(3, 0\)"):
        Int8Matrix.from_floats(np.ones((3, 0), np.float32))
    with pytest.raises(TypeError, match="no blocks"):
        linear.matrix.blocks()


def test_what_int8_cannot_take_is_left():
    left = nn.Conv2d(4, 4, 3, groups=4), nn.ConvTranspose2d(4, 4, 3), nn.Linear(2, 2, dtype=lamina.complex64)
    assert tuple(quantize(nn.Sequential(*left), "INT8")) == left


def small_network(device="reference", calibrates=False):
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 5, 1), nn.ReLU(), nn.Flatten(), nn.Linear(100, 7)
    model, x = nn.Sequential(*layers).to("reference"), inputs(3, 3, 4, 5)
    return quantize(model, "int8", calibration=[x] if calibrates else None).to(device), x.to(device)


@CALIBRATED_OR_NOT
def test_compiled_equals_eager(calibrates, device):
    model, x = small_network(device, calibrates)
    spoiled = x.clone()
    spoiled[1, 0, 0, 0] = np.nan
    with lamina.no_grad():
        compiled = lamina.compile(model)
        for given in (x, spoiled):
            assert_close(compiled(given), model(given))
        assert compiled(spoiled).isnan().all(1).tolist() == [False, True, False]


@CALIBRATED_OR_NOT
@pytest.mark.parametrize("name", ["linear", "1d", "2d, reflected", "pointwise", "3d"])
def test_gradients_are_those_of_the_dequantized_layer(name, calibrates):
    layer, quantized, x = built(name, calibrates=calibrates)
    layer, cotangent = with_its_weights(layer, quantized), inputs(*layer(x).shape)
    x.requires_grad_()
    ours, expected = (lamina.autograd.grad(each(x), (x, each.bias), cotangent) for each in (quantized, layer))
    for got, wanted in zip(ours, expected):
        assert_close(got, wanted)


def test_a_compiled_step_gives_the_eager_gradient():
    model, x = small_network()

    def gradient(x):
        return lamina.autograd.grad(model(x).square().sum(), x)[0]

    assert_close(lamina.compile(gradient)(x.requires_grad_()), gradient(x))
    assert_close(lamina.autograd.grad(lamina.compile(model)(x).square().sum(), x)[0], gradient(x))


@CALIBRATED_OR_NOT
@EACH_KIND
def test_transforms(name, calibrates):
    layer, quantized, x = built(name, calibrates=calibrates)
    layer, tangent, stacked = with_its_weights(layer, quantized), inputs(*x.shape, seed=1), lamina.stack([x, -x], 1)
    assert_close(func.vmap(quantized, 1)(stacked), lamina.stack([quantized(x), quantized(-x)]))
    value, slope = func.jvp(quantized, (x,), (tangent,))
    assert_close(value, quantized(x))
    assert_close(slope, func.jvp(layer, (x,), (tangent,))[1])
    assert_close(*[func.vmap(func.grad(lambda x, each=each: each(x).sum()))(x) for each in (quantized, layer)])


@pytest.mark.parametrize("name", ["linear", "2d"])
def test_vmap_over_the_weights_of_several_layers(name):
    layer, first, x = built(name)
    nn.init.normal_(layer.weight)
    layers = first, quantize(layer, "int8")
    results = func.vmap(lambda *state: func.functional_call(first, state, (x,)))(*func.stack_module_state(layers))
    assert_close(results, lamina.stack([each(x) for each in layers]))


@EACH_KIND
def test_second_derivatives(name):
    layer, quantized, x = built(name)

    def curvature(layer):
        (slope,) = lamina.autograd.grad(layer(x.requires_grad_()).square().sum(), x, create_graph=True)
        return lamina.autograd.grad(slope.sum(), x)[0]

    assert_close(curvature(quantized), curvature(with_its_weights(layer, quantized)))


@EACH_KIND
def test_autocast_rounds_no_codes(name):
    layer, quantized, x = built(name)
    with lamina.autocast("reference", lamina.bfloat16):
        assert layer(x).dtype is lamina.bfloat16
        result, mapped = quantized(x), func.vmap(quantized)(x)
    assert_close(result, quantized(x))
    assert_close(mapped, quantized(x))


def saved_and_loaded(value, **options):
    lamina.save(value, file := io.BytesIO())
    return lamina.load(io.BytesIO(file.getvalue()), **options)


@CALIBRATED_OR_NOT
def test_a_model_is_copied_pickled_and_saved(calibrates):
    model, x = small_network(calibrates=calibrates)
    for again in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), saved_and_loaded(model, weights_only=False)):
        assert lamina.equal(again(x), model(x))


@CALIBRATED_OR_NOT
@pytest.mark.parametrize("was_calibrated", [False, True])
@pytest.mark.parametrize("assign", [False, True])
def test_a_state_dict_brings_its_calibration_or_the_lack_of_one(calibrates, was_calibrated, assign):
    (model, x), (other, _) = small_network(calibrates=calibrates), small_network(calibrates=was_calibrated)
    compiled = lamina.compile(other)
    assert not lamina.equal(compiled(x), model(x))
    other.load_state_dict(saved_and_loaded(model.state_dict()), assign=assign)
    assert lamina.equal(other(x), model(x))
    assert_close(compiled(x), model(x))


@CALIBRATED_OR_NOT
@pytest.mark.parametrize("was_calibrated", [False, True])
def test_a_state_dict_of_other_sizes_is_refused_and_leaves_a_working_layer(calibrates, was_calibrated):
    _, quantized, x = built("linear", calibrates=was_calibrated)
    expected, other = quantized(x), built("linear of one input", calibrates=calibrates)[1]
    with pytest.raises(RuntimeError, match="size mismatch"):
        quantized.load_state_dict(other.state_dict())
    assert lamina.equal(quantized(x), expected)


@CALIBRATED_OR_NOT
def test_a_matrix_follows_to_a_device_but_not_to_a_dtype(calibrates):
    model, x = small_network(calibrates=calibrates)
    expected, before = model(x), {name: each.dtype for name, each in model.named_buffers()}
    assert_close(model.to(lamina.bfloat16)(x.bfloat16()), expected)
    assert {name: each.dtype for name, each in model.half().double().named_buffers()} == before
    assert {each.device.type for each in model.to("meta", lamina.float32).buffers()} == {"meta"}
    assert model(x.to("meta")).shape == expected.shape


def test_an_empty_model_is_filled_from_a_state_dict():
    model, x = small_network(calibrates=True)
    other = copy.deepcopy(model).to("meta").to_empty(device="reference")
    other.load_state_dict(model.state_dict())
    assert lamina.equal(other(x), model(x))


@pytest.mark.parametrize("type", ["int8", "Q8_0"])
def test_converting_every_buffer_leaves_the_codes(type):
    layer, x = quantize(nn.Linear(32, 3, device="reference"), type), inputs(2, 32)
    expected = layer(x)
    assert_close(layer.type(lamina.float64)(x.double()).float(), expected)


@CALIBRATED_OR_NOT
def test_tied_weights_stay_tied(calibrates):
    shared = nn.Linear(10, 10)
    model = nn.Sequential(nn.Embedding(21, 10), shared, shared, nn.Linear(10, 21, bias=False)).to("reference")
    model[3].weight, ids = model[0].weight, lamina.tensor([[1, 20, 16]], device="reference")
    expected = model(ids)
    quantize(model, "int8", calibration=[ids] if calibrates else None)
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert (type(each[0]), each[0].matrix, each[1]) == (QuantizedEmbedding, each[3].matrix, each[2])
        assert_close(each(ids), expected, 2 * ROUNDING)
    with pytest.raises(IndexError, match="index 21 is out of range"):
        model(ids + 1)


def test_layers_that_read_the_weights_of_their_parts():
    model, x = nn.TransformerEncoderLayer(12, 2, 20, 0.0, device="reference").eval(), inputs(5, 2, 12)
    expected = model(x)
    assert_close(quantize(model, "int8")(x), expected, ROUNDING)


@pytest.mark.parametrize("rows", [1, 2])
def test_a_chosen_expert_gives_what_it_gives_among_many_tokens(rows):
    matrix = lamina.quant.quantize(nn.Linear(20, 3 * 32, False), "int8").matrix
    x, chosen = draw(rows, 20, dtype=lamina.float32, device="cpu"), [2, 0]
    expected = [matrix.parts(3)[n].linear(row) for n, row in zip(chosen, x.expand(2, -1))]
    assert lamina.equal(matrix.linear_of_parts(x, 3, lamina.tensor(chosen)), lamina.stack(expected))
