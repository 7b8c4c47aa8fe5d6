import math

import numpy as np
import pytest
from support import array, assert_close, draw

import lamina
from lamina import nn
from lamina.nn import functional as F

ON_REFERENCE = {"device": "reference", "dtype": lamina.float64}


@pytest.mark.parametrize(
    ("make", "fan_in"),
    [
        (lambda: nn.Linear(50, 100, **ON_REFERENCE), 50),
        (lambda: nn.Conv2d(8, 100, (2, 3), groups=2, **ON_REFERENCE), 24),
        (lambda: nn.ConvTranspose1d(4, 100, 3, **ON_REFERENCE), 300),
        (lambda: nn.LSTM(3, 25, **ON_REFERENCE), 25),
    ],
)
def test_weights_start_uniform_by_their_fan_in(make, fan_in):
    for parameter in make().parameters():
        assert 0.9 < abs(array(parameter)).max() * math.sqrt(fan_in) <= 1


def test_linear_without_inputs_is_zero():
    assert_close(nn.Linear(0, 2, **ON_REFERENCE)(draw(3, 0)), np.zeros((3, 2)))


def test_the_padding_row_of_an_embedding_stays_zero():
    layer = nn.Embedding(4, 2, padding_idx=-1, **ON_REFERENCE)
    layer(lamina.tensor([3, 1, 1], device="reference")).sum().backward()
    assert layer.weight[3].tolist() == [0, 0] and layer.weight.grad[:, 0].tolist() == [0, 2, 0, 0]
    frozen = nn.Embedding.from_pretrained(draw(4, 2), padding_idx=0)
    assert not frozen.weight.requires_grad
    assert_close(frozen.weight, draw(4, 2))


@pytest.mark.parametrize(
    ("mode", "numpy_mode"), [("zeros", "constant"), ("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")]
)
@pytest.mark.parametrize(("padding", "margins"), [("same", (1, 2)), ("valid", (0, 0)), (2, (2, 2))])
def test_convolution_pads_by_mode(mode, numpy_mode, padding, margins):
    layer, x = nn.Conv1d(1, 1, 4, padding=padding, padding_mode=mode, **ON_REFERENCE), draw(1, 7)
    expected = np.correlate(np.pad(array(x)[0], margins, numpy_mode), array(layer.weight)[0, 0]) + layer.bias.item()
    assert_close(layer(x), expected[None])


def test_transposed_convolution_gives_the_size_asked_for():
    layer, x = nn.ConvTranspose2d(2, 3, 3, stride=2, padding=1, **ON_REFERENCE), draw(1, 2, 3, 3)
    assert layer(x).shape == (1, 3, 5, 5) and layer(x, output_size=(1, 3, 6, 5)).shape == (1, 3, 6, 5)
    with pytest.raises(ValueError, match=r"from \(5, 5\) to \(6, 6\), not \(7, 5\)"):
        layer(x, output_size=(7, 5))


@pytest.mark.parametrize(("momentum", "weights"), [(0.25, [0.5625, 0.1875, 0.25]), (None, [0, 0.5, 0.5])])
def test_batch_norm_tracks_statistics_only_while_training(momentum, weights):
    layer, batches = nn.BatchNorm1d(3, momentum=momentum, **ON_REFERENCE), [draw(5, 3), draw(4, 3)]
    for x in batches:
        assert_close(layer(x), (array(x) - array(x).mean(0)) / np.sqrt(array(x).var(0) + 1e-5))
    mean = np.dot(weights, [np.zeros(3), *[array(x).mean(0) for x in batches]])
    variance = np.dot(weights, [np.ones(3), *[array(x).var(0, ddof=1) for x in batches]])
    assert_close(layer.eval()(x), (array(x) - mean) / np.sqrt(variance + 1e-5))
    assert_close(layer.running_var, variance)
    assert layer.num_batches_tracked.item() == 2


def test_batch_norm_without_statistics_always_uses_the_batch():
    layer, x = nn.BatchNorm2d(2, affine=False, track_running_stats=False, **ON_REFERENCE), draw(3, 2, 2, 2)
    assert_close(layer(x), layer.eval()(x))
    assert not layer.state_dict()


@pytest.mark.parametrize(
    ("kind", "shape"), [(nn.Dropout, (400,)), (nn.Dropout1d, (400, 3)), (nn.Dropout2d, (1, 400, 2, 2))]
)
def test_dropout_acts_only_while_training(kind, shape):
    layer, x = kind(0.75), lamina.ones(shape, **ON_REFERENCE)
    kept = array(layer(x)).reshape(400, -1)
    assert set(kept.mean(1)) == {0, 4} and kept.mean() == pytest.approx(1, abs=0.3)
    assert_close(layer.eval()(x), x)


@pytest.mark.parametrize(
    ("layer", "function"),
    [
        (nn.LeakyReLU(0.3), lambda x: F.leaky_relu(x, 0.3)),
        (nn.CELU(2.0), lambda x: F.celu(x, 2.0)),
        (nn.GELU("tanh"), lambda x: F.gelu(x, approximate="tanh")),
        (nn.Softplus(2, 1), lambda x: F.softplus(x, 2, 1)),
        (nn.Hardtanh(-0.2, 0.4), lambda x: x.clamp(-0.2, 0.4)),
        (nn.LogSoftmax(1), lambda x: x - x.logsumexp(1, keepdim=True)),
        (nn.PReLU(2, 0.5, **ON_REFERENCE), lambda x: F.leaky_relu(x, 0.5)),
        (nn.Flatten(), lambda x: x.reshape(2, 8)),
        (nn.Unflatten(2, (2, -1)), lambda x: x.reshape(2, 2, 2, 2)),
        (nn.Upsample(scale_factor=2), lambda x: array(x).repeat(2, -1)),
        (nn.MaxPool1d(2), lambda x: x.reshape(2, 2, 2, 2).amax(-1)),
        (nn.AvgPool2d((2, 4)), lambda x: x.mean((1, 2), keepdim=True)),
        (nn.AdaptiveAvgPool1d(1), lambda x: x.mean(-1, keepdim=True)),
        (nn.AdaptiveMaxPool2d((None, 1)), lambda x: x.amax(-1, keepdim=True)),
        (nn.LayerNorm(4, 0.5, **ON_REFERENCE), lambda x: F.layer_norm(x, (4,), eps=0.5)),
        (nn.RMSNorm(4, 0.5, **ON_REFERENCE), lambda x: x / (x.square().mean(-1, keepdim=True) + 0.5).sqrt()),
        (nn.GroupNorm(1, 2, **ON_REFERENCE), lambda x: F.layer_norm(x, (2, 4))),
    ],
)
def test_layers_apply_their_settings(layer, function):
    assert_close(layer(draw(2, 2, 4)), function(draw(2, 2, 4)))


def test_a_layer_with_generated_settings_can_be_subclassed():
    class Scaled(nn.LeakyReLU):
        def __init__(self):
            super().__init__(0.5, inplace=True)
            self.scale = nn.Parameter(draw(1))

    layer, x = Scaled(), draw(6)
    assert layer(x) is x and list(layer.state_dict()) == ["scale"] and layer != Scaled()
    assert_close(x, np.maximum(array(draw(6)), array(draw(6)) / 2))


def test_losses_keep_weights_as_buffers_and_read_the_older_spelling_of_reduction():
    logits, target = draw(3, 2), lamina.tensor([1, 0, 1], device="reference")
    loss = nn.CrossEntropyLoss(lamina.tensor([1.0, 3.0], device="reference"), ignore_index=0, reduce=False).double()
    assert list(loss.state_dict()) == ["weight"]
    assert_close(loss(logits, target), -3 * logits.log_softmax(1)[:, 1] * target)
    assert_close(nn.MSELoss(size_average=False)(logits, 2 * logits), logits.square().sum())


def lstm_in_numpy(layer, steps, first_h, first_c):
    weights, last, sigmoid = map(array, layer.parameters()), [], lambda x: 1 / (1 + np.exp(-x))
    for _ in range(layer.num_layers):
        outputs = []
        for direction in (1, -1):
            w_ih, w_hh, b_ih, b_hh = (next(weights) for _ in range(4))
            h, c, output = first_h[len(last)], first_c[len(last)], []
            for x in steps[::direction]:
                i, f, g, o = np.split(x @ w_ih.T + b_ih + h @ w_hh.T + b_hh, 4, -1)
                c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
                output.append(h := sigmoid(o) * np.tanh(c))
            outputs.append(output[::direction])
            last.append((h, c))
        steps = np.concatenate(outputs, -1)
    return steps, *map(np.stack, zip(*last))


@pytest.mark.parametrize(("batch", "batch_first"), [((3,), False), ((3,), True), ((), True)])
def test_a_stacked_bidirectional_lstm(batch, batch_first):
    layer = nn.LSTM(2, 6, 2, batch_first=batch_first, bidirectional=True, **ON_REFERENCE)
    x, state = draw(5, *batch, 2), (draw(4, *batch, 6), draw(4, *batch, 6, seed=1))
    swap = (lambda x: x.transpose(0, 1)) if batch and batch_first else (lambda x: x)
    output, last = layer(swap(x), state)
    for actual, expected in zip((swap(output), *last), lstm_in_numpy(layer, array(x), *map(array, state))):
        assert_close(actual, expected)
    assert_close(layer(swap(x))[0], layer(swap(x), (0 * state[0], 0 * state[1]))[0])


def test_lstm_drops_between_layers_while_training():
    layer, x = nn.LSTM(2, 3, 2, bias=False, dropout=1, **ON_REFERENCE), draw(4, 1, 2)
    output, (h, _) = layer(x)
    assert h[0].all() and not output.any() and layer.eval()(x)[0].all()


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: nn.Conv2d(3, 4, 1, groups=2), ValueError, r"\(3, 4\) must be divisible into 2"),
        (lambda: nn.Conv2d(1, 1, (1, 2, 3)), ValueError, "kernel_size"),
        (lambda: nn.Conv1d(1, 1, 3, 2, "same"), ValueError, "stride"),
        (lambda: nn.Conv1d(1, 1, 3, padding="full"), ValueError, "'full'"),
        (lambda: nn.Conv1d(1, 1, 3, padding_mode="wrap"), ValueError, "'wrap'"),
        (lambda: nn.ConvTranspose1d(1, 1, 3, padding_mode="reflect"), ValueError, "'reflect'"),
        (lambda: nn.Linear(-1, 2), RuntimeError, "negative"),
        (lambda: nn.Embedding(3, 2, padding_idx=3), AssertionError, "padding_idx 3"),
        (lambda: nn.Dropout(1.5), ValueError, r"1\.5"),
        (lambda: nn.GroupNorm(2, 3), ValueError, "3 channels"),
        (lambda: nn.BatchNorm2d(3, **ON_REFERENCE)(draw(2, 3)), ValueError, r"4D input, got shape \(2, 3\)"),
        (lambda: nn.LSTM(2, 3, proj_size=3), ValueError, "proj_size"),
        (lambda: nn.LSTM(2, 0), ValueError, "hidden_size=0"),
        (lambda: nn.LSTM(2, 3, **ON_REFERENCE)(draw(4, 1, 5)), RuntimeError, "input_size is 2"),
        (lambda: nn.LSTM(2, 3, **ON_REFERENCE)(draw(0, 1, 2)), RuntimeError, "one step"),
        (lambda: nn.LSTM(2, 3, **ON_REFERENCE)(draw(4, 2, 2), (draw(1, 1, 3),) * 2), RuntimeError, r"\(1, 2, 3\)"),
    ],
)
def test_mistakes_are_named(act, error, message):
    with pytest.raises(error, match=message):
        act()
