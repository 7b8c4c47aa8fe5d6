"""Every algorithm gives the reference's convolution and gradients."""

import pytest
from compiler.models import Compilation
from support import assert_close, draw

import lamina
from lamina.compiler.passes import convolutions, winograd
from lamina.nn import functional as F

ALGORITHMS = {"product": convolutions.PRODUCT, "direct": convolutions.DIRECT, "winograd 2": 2, "winograd 4": 4}


@pytest.fixture(params=ALGORITHMS)
def algorithm(request, monkeypatch):
    """The cost model prefers this one wherever it applies."""
    monkeypatch.setattr(convolutions._Shape, "cost", lambda self, choice: choice != ALGORITHMS[request.param])
    return request.param


def layer(x, w, convolve=F.conv2d, **settings):
    """Between activations, so that every algorithm may serve the result and both gradients."""
    return F.elu(convolve(F.elu(x), w, **settings))


def check(function, shapes, *, trains=True, channels_last=False):
    def run(*given):
        if channels_last:
            given = [x.movedim(1, -1).contiguous().movedim(-1, 1) for x in given]
        result = function(*given)
        return result, *(lamina.autograd.grad((result * result).sum(), given) if trains else ())

    given, plain = (
        [draw(*shape, dtype=lamina.float32, device=device).requires_grad_(trains) for shape in shapes]
        for device in ("cpu", "reference")
    )
    compilation = Compilation(run, *given)
    for got, wanted in zip(compilation.result, run(*plain), strict=True):
        assert_close(got, wanted)
        assert got.stride() == wanted.stride()
    return [call.primitive.name for call in compilation.calls]


@pytest.mark.parametrize(
    ("image", "outputs", "padding", "channels_last"),
    [
        ((2, 3, 7, 10), 5, 0, False),
        ((3, 17, 9, 5), 19, 1, False),
        ((1, 8, 1, 2), 8, 2, False),
        ((2, 9, 8, 8), 16, (1, 0), True),
    ],
)
def test_forward_and_both_gradients(algorithm, image, outputs, padding, channels_last):
    shapes = image, (outputs, image[1], 3, 3)
    names = check(lambda x, w: layer(x, w, padding=padding), shapes, channels_last=channels_last)
    assert ("convolution" in names) == (algorithm == "product")
    assert (
        ("winograd_transform" in names) == ("convolution_to_filters" not in names) == algorithm.startswith("winograd")
    )


@pytest.mark.parametrize("trains", [True, False])
def test_one_after_another_with_enclosed_padding(algorithm, trains):
    def function(x, first, second):
        hidden = F.conv2d(x, first, padding=1).tanh()
        return F.elu(F.conv2d(hidden, second, padding=1) + hidden)

    check(function, [(2, 3, 6, 7), (9, 3, 3, 3), (9, 9, 3, 3)], trains=trains)


@pytest.mark.parametrize("algorithm", ["winograd 2"], indirect=True)
def test_a_transposed_layer(algorithm):
    assert "winograd_transform" in check(
        lambda x, w: layer(x, w, F.conv_transpose2d, padding=1), [(2, 3, 5, 4), (3, 8, 3, 3)]
    )


@pytest.mark.parametrize("algorithm", ["winograd 2"], indirect=True)
def test_a_batch_in_slices(algorithm, monkeypatch):
    monkeypatch.setattr(winograd, "_SLICE_BYTES", 40_000)
    assert "concatenate" in check(lambda x, w: layer(x, w, padding=1), [(5, 9, 6, 5), (8, 9, 3, 3)])


@pytest.mark.parametrize("algorithm", ["winograd 2", "winograd 4"], indirect=True)
@pytest.mark.parametrize("limit", ["_BLOCK_BYTES", "_SLICE_BYTES"])
def test_large_fixed_filters_are_transformed_on_each_run(algorithm, limit, monkeypatch):
    monkeypatch.setattr(winograd, "_KEPT_BYTES", 0)
    monkeypatch.setattr(winograd, limit, 1)
    shapes = [(6, 9, 11, 10), (128, 9, 3, 3)]
    assert "concatenate" in check(lambda x, w: layer(x, w, padding=1), shapes, trains=False)
    operands = [draw(*shape, dtype=lamina.float32, device="cpu") for shape in shapes]
    assert [x.spec.numel for x in Compilation(layer, *operands).program.constants] == [128 * 10 * 3 * 3]


@pytest.mark.parametrize("algorithm", ["product"], indirect=True)
@pytest.mark.parametrize("trains", [True, False])
def test_a_layer_is_computed_inside_the_padding_of_its_pool(algorithm, trains):
    def function(x, w):
        return F.max_pool2d(F.leaky_relu(F.conv2d(x, w)), 3, 2, 1)

    shapes = (4, 3, 50, 50), (64, 3, 3, 3)
    check(function, shapes, trains=trains)
    compilation = Compilation(function, *[draw(*shape, dtype=lamina.float32, device="cpu") for shape in shapes])
    assert compilation.lowered.arena()[1] < 1.8 * 4 * 64 * 48 * 48 * 4


def test_each_form_of_folded_filters_stays(monkeypatch):
    """They are many times the size of the scale that is folded into them."""
    w, scale = draw(32, 32, 3, 3, dtype=lamina.float32, device="cpu"), lamina.ones(32, 1, 1)
    for choice in (convolutions.PRODUCT, 2):
        monkeypatch.setattr(convolutions._Shape, "cheapest", lambda *_, choice=choice: choice)
        Compilation(lambda x: (F.conv2d(x, w) * scale).relu(), lamina.ones(1, 32, 6, 6))
    assert len(w._storage.derived) == 2


@pytest.mark.parametrize("algorithm", ["product", "direct"], indirect=True)
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, w: F.conv2d(x, w, stride=2, padding=(2, 1), dilation=(1, 2)), [(2, 3, 9, 8), (8, 3, 3, 2)]),
        (lambda x, w: F.conv2d(x, w, padding=3, groups=2), [(2, 4, 5, 4), (8, 2, 3, 3)]),
        (lambda x, w: F.conv1d(x, w, padding=3, dilation=2), [(2, 9, 11), (4, 9, 2)]),
        (lambda x, w: F.conv_transpose2d(x, w, padding=1), [(2, 3, 5, 4), (3, 8, 3, 3)]),
        (F.conv2d, [(0, 3, 5, 4), (8, 3, 3, 3)]),
    ],
)
def test_strides_dilations_groups_and_other_ranks(algorithm, function, shapes):
    check(function, shapes)
