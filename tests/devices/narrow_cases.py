"""Random products of narrow numbers and of narrow groups. Each takes a generator, and compares the devices."""

import copy
from functools import partial

import numpy as np
from compiler.models import Compilation
from devices.comparing import RAGGED, compare, pick, values
from devices.simulated_bfloat16 import AMX, matmul_precision, multiplying_with
from support import assert_close

import lamina
from lamina import nn
from lamina.core import primitives as p
from lamina.core.block_formats import PANEL
from lamina.core.primitives.products import Sliding
from lamina.devices.cpu.products import micro_kernels, trial
from lamina.kernel.ir import f32
from lamina.nn import functional as F
from lamina.quant import quantize


def _codes(rng, *shape):
    """Half of them are the least or the greatest byte."""
    codes = np.where(rng.random(shape) < 0.5, rng.choice([0, 255], shape), rng.integers(0, 256, shape))
    return codes.astype(np.uint8) if micro_kernels.byte_dtype() is lamina.uint8 else (codes - 128).astype(np.int8)


def _packed(rng, features, taps, inputs):
    """Weights whose pairs reach `PAIR_LIMIT` either way."""
    pairs = np.array([(127, 1), (-127, -1), (64, 64), (-64, -64), (127, -127), (3, -50), (0, 0), (-19, 101)], np.int8)
    panels, words = -(-features // PANEL), -(-inputs // 4)
    weights = pairs[rng.integers(len(pairs), size=(panels * PANEL, taps, 2 * words))].reshape(-1, taps, 4 * words)
    weights[..., inputs:] = 0
    return weights.reshape(panels, PANEL, taps * words, 4).swapaxes(1, 2).copy()


def _exactly(rng, primitive, codes, packed, *others, **params):
    """`compare` may repeat an operand's elements, which would break the rules of packed weights."""

    def product(codes, *others, **params):
        return primitive(codes, lamina.tensor(packed, device=codes.device), *others, **params)

    return compare(rng, product, codes, *others, **params)


def int8_linear(rng, large=False):
    sizes = [(1100, 30, 20), (25, 530, 1304), (7, 19, 4201)]
    rows, features, inputs = pick(rng, sizes) if large else (pick(rng, RAGGED) for _ in range(3))
    codes = _codes(rng, *pick(rng, [(), (), (2,)]), rows, inputs)
    assert _exactly(rng, p.int8_linear, codes, _packed(rng, features, 1, inputs), features=features)


def int8_convolution(rng, rank):
    def each(low, high):
        return tuple(rng.integers(low, high, rank).tolist())

    taps, sliding = each(1, 4), Sliding(each(1, 4), tuple(zip(each(0, 3), each(0, 3))), each(1, 3), 1)
    batch, inputs, features = pick(rng, [1, 2, 3]), pick(rng, RAGGED), pick(rng, RAGGED)
    codes = _codes(rng, batch, inputs, *each(5, (40, 14, 7)[rank - 1]))
    packed, zero = _packed(rng, features, np.prod(taps), inputs), _codes(rng, pick(rng, [1, batch]), 1, *[1] * rank)
    assert _exactly(rng, p.int8_convolution, codes, packed, zero, features=features, taps=taps, sliding=sliding)


def _drawn(rng, model):
    """On `reference`, in eval mode, with weights from the generator."""
    model = model.to("reference").requires_grad_(False).eval()
    for name, each in model.state_dict().items():
        if each.is_floating_point():
            drawn = rng.standard_normal(each.shape) / each[0].numel() ** 0.5
            each.copy_(lamina.tensor(np.abs(drawn) + 0.5 if name.endswith("var") else drawn, device="reference"))
    return model


def _compiled(model, x, tolerance=None):
    """A compilation on `cpu`, whose result has been held against the eager one of `reference`."""
    compilation = Compilation(copy.deepcopy(model).to("cpu"), x.to("cpu"))
    assert_close(compilation.result, model(x), tolerance)
    return compilation


def _image(rng, channels, dtype=lamina.float32):
    shape = pick(rng, [1, 2, 3]), channels, pick(rng, [5, 9, 17, 70]), pick(rng, [5, 8, 33])
    return lamina.tensor(values(rng, shape, lamina.float32), dtype=dtype, device="reference")


def compiled_int8(rng):
    """Only a compiled program scales the sums in an epilogue. A last bit there may move a later code by one."""
    inputs, middle, outputs = (pick(rng, RAGGED[3:]) for _ in range(3))
    layers = nn.Conv2d(inputs, middle, 3, pick(rng, [1, 2]), 1), nn.ReLU(), nn.Conv2d(middle, outputs, 1), nn.ReLU()
    x = _image(rng, inputs)
    _compiled(quantize(_drawn(rng, nn.Sequential(*layers)), "int8", calibration=pick(rng, [None, [x]])), x, 1 / 253)


def bfloat16_linear(rng):
    """Both operands lie along the depth, so with an even one they are pairs already."""
    rows, features, inputs = (pick(rng, [*RAGGED[2:], 96, 530]) for _ in range(3))
    x, weight = (values(rng, (size, inputs), lamina.bfloat16) for size in (rows, features))
    results = (
        F.linear(*[lamina.from_numpy(each).to(device) for each in (x, weight)]) for device in ("cpu", "reference")
    )
    assert_close(*results)


def medium_product(rng):
    """Of numbers that bfloat16 holds, so that rounding them loses nothing."""
    rows, features, inputs = (pick(rng, [*RAGGED[2:], 96, 530]) for _ in range(3))
    a, b = (values(rng, shape, lamina.bfloat16).astype(np.float32) for shape in ((rows, inputs), (inputs, features)))
    with matmul_precision("medium"):
        compare(rng, lamina.mm, a, b, slack=1)


def compiled_bfloat16(rng):
    """Fixed weights are packed in pairs, and a batch norm is folded into them."""
    inputs, middle, classes = pick(rng, [3, 16, 34]), pick(rng, [7, 32, 64]), pick(rng, [5, 64, 193])
    dtype = pick(rng, [lamina.bfloat16, lamina.float32])
    x = _image(rng, inputs, dtype)
    layers = nn.Conv2d(inputs, middle, 3, padding=1), nn.BatchNorm2d(middle), nn.ReLU(), nn.Linear(x.shape[3], classes)
    with matmul_precision("medium"):
        _compiled(_drawn(rng, nn.Sequential(*layers)).to(dtype), x, 2e-2)


def inverted_residual(rng, inputs, middle, taps=3, stride=1, dilation=1):
    """The start of a MobileNet's block."""
    depthwise = nn.Conv2d(middle, middle, taps, stride, taps // 2 * dilation, dilation, middle)
    layers = nn.Conv2d(inputs, middle, 1), nn.BatchNorm2d(middle), nn.ReLU6(), depthwise, nn.Hardswish()
    return _drawn(rng, nn.Sequential(*layers))


def separable(rng):
    inputs, middle = pick(rng, [16, 17, 33, 300]), pick(rng, [64, 37, 128, 72])
    model = inverted_residual(rng, inputs, middle, pick(rng, [2, 3, 5]), pick(rng, [1, 2]), pick(rng, [1, 1, 2]))
    x = _image(rng, inputs).contiguous(memory_format=pick(rng, [lamina.contiguous_format, lamina.channels_last]))
    assert "separable_convolution" in _compiled(model, x, 1e-4).names("fuse_separable")


def bfloat16_attention(rng):
    """Kernels on pairs round the softmax's weights too."""
    queries, keys, depth = pick(rng, [9, 65]), pick(rng, [1, 17, 131]), pick(rng, [3, 32, 70])
    arrays = [values(rng, (1, 2, length, depth), lamina.bfloat16) for length in (queries, keys, keys, queries)]

    def run(device):
        *operands, cotangent = (lamina.tensor(x, device=device) for x in arrays)
        results = p.attention(*operands, True, 0.1, is_causal=False)
        return results[0], *p.attention_backward(cotangent, *results, *operands, True, 0.1, is_causal=False)

    for ours, expected in zip(run("cpu"), run("reference")):
        assert (ours.float() - expected.to("cpu").float()).abs().max() <= 2**-5 * (1 + expected.abs().max().item())


def long_lines(rng):
    """Contiguous, which `compare` would change."""
    length, taps = pick(rng, [83, 97, 131]), pick(rng, [1, 2, 5])
    arrays = values(rng, (2, 3, length), lamina.float32), values(rng, (3, 1, taps), lamina.float32)
    results = (
        lamina.nn.functional.conv1d(*[lamina.tensor(x, device=device).contiguous() for x in arrays], groups=3)
        for device in ("cpu", "reference")
    )
    assert_close(*results)


def sample(rng):
    """The fewest calls that launch each of these kernels."""
    image, filters = values(rng, (2, 19, 5, 6), lamina.float32), values(rng, (19, 1, 3, 3), lamina.float32)
    same = partial(compare, rng, sliding=Sliding((1, 1), ((1, 1), (1, 1)), (1, 1), 19), slack=1)
    same(p.convolution, image, filters)
    same(p.convolution_to_filters, image, image, taps=(3, 3))
    long_lines(rng)

    codes, packed = _codes(rng, 7, 37), _packed(rng, 19, 1, 37)
    results = (
        p.int8_linear(*[lamina.tensor(x, device=device) for x in (codes, packed)], features=19)
        for device in ("cpu", "reference")
    )
    assert_close(*results)

    assert trial.agrees(AMX, micro_kernels.FLOATS[f32])
    a, b = (values(rng, shape, lamina.bfloat16).astype(np.float32) for shape in ((21, 37), (37, 70)))
    with multiplying_with(AMX), matmul_precision("medium"):
        assert_close(lamina.tensor(a) @ lamina.tensor(b), a @ b)
