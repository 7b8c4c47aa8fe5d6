"""Recurrent layers, attention and Transformers, with the state of PyTorch's, give its outputs and gradients."""

import numpy as np
import pytest
import torch

import lamina

pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor is True", "ignore:The PyTorch API of nested")

normal = np.random.default_rng(0).standard_normal
STEPS, OTHER, STATE = normal((5, 3, 4)), normal((2, 3, 4)), normal((4, 3, 6))
PADDING = np.arange(5) >= np.array([[5], [2], [4]])
FUTURE = np.triu(np.ones((5, 5), bool), 1)


def converted(library, value, device):
    if isinstance(value, tuple):
        return tuple(converted(library, x, device) for x in value)
    if not isinstance(value, np.ndarray):
        return value
    return library.tensor(value, device=device, requires_grad=value.dtype.kind == "f")


def flat(value):
    return (
        [leaf for x in value for leaf in flat(x)] if isinstance(value, tuple | list) else [value] * (value is not None)
    )


def observe(library, layer, run, inputs, device):
    inputs = converted(library, inputs, device)
    outputs = flat(run(library, layer, *inputs))
    tracked = [y for y in outputs if y.requires_grad]
    probes = [library.tensor(np.cos(np.arange(y.numel())).reshape(y.shape), device=device) for y in tracked]
    if tracked:
        sum((y * probe).sum() for y, probe in zip(tracked, probes)).backward()
    leaves = [x for x in (*flat(inputs), *layer.parameters()) if getattr(x, "grad", None) is not None]
    return [x.numpy(force=True) for x in (*outputs, *[x.grad for x in leaves])]


def call(library, layer, *inputs):
    return layer(*inputs)


def compare(make, inputs, run=call, device="reference"):
    torch.manual_seed(0)
    theirs, ours = make(torch.nn).double(), make(lamina.nn).to(device, lamina.float64)
    assert repr(ours) == repr(theirs) and list(ours.state_dict()) == list(theirs.state_dict())
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    ours.load_state_dict({key: lamina.tensor(x.numpy()) for key, x in theirs.state_dict().items()})
    expected = observe(torch, theirs, run, inputs, "cpu")
    for got, want in zip(observe(lamina, ours, run, inputs, device), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-9, strict=True)


RECURRENT = {
    "tanh": (lambda nn: nn.RNN(4, 6, 2, bidirectional=True), STATE),
    "relu": (lambda nn: nn.RNN(4, 6, 4, "relu", False), STATE),
    "gru": (lambda nn: nn.GRU(4, 6, 2, bidirectional=True), STATE),
    "gru without bias": (lambda nn: nn.GRU(4, 6, bias=False), None),
    "projected": (lambda nn: nn.LSTM(4, 6, 2, bidirectional=True, proj_size=2), (normal((4, 3, 2)), STATE)),
}


@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_layers(name):
    make, state = RECURRENT[name]
    compare(make, (STEPS, state))
    compare(make, (STEPS[:, 0],))


@pytest.mark.parametrize(("length", "projection", "is_compiled"), [(17, 0, False), (19, 2, False), (18, 0, True)])
def test_an_lstm_of_more_steps_than_one_op_takes(length, projection, is_compiled):
    def run(library, layer, steps):
        return (lamina.compile(layer) if is_compiled and library is lamina else layer)(steps)

    compare(lambda nn: nn.LSTM(4, 6, bidirectional=True, proj_size=projection), (normal((length, 3, 4)),), run)


@pytest.mark.parametrize("name", ["tanh", "gru", "projected"])
@pytest.mark.parametrize(("lengths", "batch_first"), [([2, 5, 4], False), ([3, 3, 1], True)])
def test_packed_sequences(name, lengths, batch_first):
    def run(library, layer, steps, state):
        rnn, steps = library.nn.utils.rnn, steps.transpose(0, 1) if batch_first else steps
        packed, state = layer(rnn.pack_padded_sequence(steps, lengths, batch_first, batch_first), state)
        return packed, state, rnn.pad_packed_sequence(packed, batch_first, -1.0, 6), rnn.unpack_sequence(packed)

    compare(RECURRENT[name][0], (STEPS, RECURRENT[name][1]), run)


@pytest.mark.parametrize(("name", "function"), [("relu", "rnn_relu"), ("gru", "gru"), ("projected", "lstm")])
def test_layers_as_functions(name, function):
    def run(library, layer, steps, state):
        settings = layer._flat_weights, layer.bias, layer.num_layers, 0.0, True, layer.bidirectional
        packed, f = library.nn.utils.rnn.pack_padded_sequence(steps, [5, 2, 2]), getattr(library, function)
        return f(steps.transpose(0, 1), state, *settings, True), f(*packed[:2], state, *settings)

    compare(RECURRENT[name][0], (STEPS, RECURRENT[name][1]), run)


def test_padding_and_packing_lists():
    def run(library, _, *parts):
        rnn = library.nn.utils.rnn
        return rnn.pad_sequence(parts), rnn.pad_sequence(parts, True, 7, "left"), rnn.pack_sequence(parts, False)

    compare(lambda nn: nn.Identity(), (OTHER, STEPS, STEPS[:1]), run)


@pytest.mark.parametrize(
    ("make", "inputs"),
    [
        (lambda nn: nn.RNNCell(4, 6, False, "relu"), (STEPS[0], STATE[0])),
        (lambda nn: nn.RNNCell(4, 6), (STEPS[0, 0],)),
        (lambda nn: nn.GRUCell(4, 6), (STEPS[0], STATE[0])),
        (lambda nn: nn.LSTMCell(4, 6), (STEPS[0], tuple(STATE[:2]))),
        (lambda nn: nn.LSTMCell(4, 6, False), (STEPS[0, 0],)),
    ],
)
def test_cells(make, inputs):
    compare(make, inputs)


def test_a_cell_as_a_function():
    compare(lambda nn: nn.GRUCell(4, 6), (STEPS[0], STATE[0]), lambda lib, f, *xs: lib.gru_cell(*xs, *f.parameters()))


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize(
    ("options", "inputs", "run"),
    [
        ({}, (STEPS, PADDING, FUTURE), lambda f, w, x, padding, mask: f(x, x, x, padding, w, mask)),
        ({"bias": False}, (STEPS, FUTURE), lambda f, w, x, mask: f(x, x, x, None, w, mask, is_causal=True)),
        ({}, (OTHER[:, 0], STEPS[:, 0], PADDING[1]), lambda f, w, x, y, padding: f(x, y, y, padding, w)),
        ({"batch_first": True}, (STEPS, 2 * STEPS), lambda f, w, x, y: f(x, x, y, None, w, None, False)),
        (
            {"add_bias_kv": True, "add_zero_attn": True, "kdim": 6, "vdim": 6},
            (OTHER, STATE, normal((6, 2, 4))),
            lambda f, w, x, y, mask: f(x, y, y, None, w, mask),
        ),
    ],
)
def test_attention(options, inputs, run, need_weights):
    compare(lambda nn: nn.MultiheadAttention(4, 2, **options), inputs, lambda _, f, *xs: run(f, need_weights, *xs))


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu", "bias": False}])
def test_transformer(options):
    inputs = STEPS, STEPS[::-1].copy(), None, FUTURE, None, PADDING, PADDING, PADDING
    compare(lambda nn: nn.Transformer(4, 2, 2, 2, 6, 0.0, **options), inputs)


@pytest.mark.parametrize("padding", [PADDING, PADDING[:, ::-1].copy()])
def test_an_encoder_in_inference_gives_the_same_at_padded_positions(padding):
    def run(library, encoder, x, padding):
        with library.no_grad():
            return encoder.eval()(x.transpose(0, 1), None, padding)

    def make(nn):
        return nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6, batch_first=True), 2)

    compare(make, (STEPS, padding), run)


@pytest.mark.parametrize("make", [lambda nn: nn.GRU(4, 6), lambda nn: nn.TransformerEncoderLayer(4, 2, 6, 0.0)])
def test_compiled_on_cpu(make):
    compare(make, (STEPS,), lambda library, f, x: (lamina.compile(f) if library is lamina else f)(x), "cpu")
