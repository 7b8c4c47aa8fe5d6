"""What `run.py` times. A case takes a side, and returns a function of no arguments that gives a tensor."""

from functools import partial
from itertools import cycle

import networks
import numpy as np
from contractions import EINSUM


def normal(t, shape, seed=0):
    return t.tensor(np.random.default_rng(seed).standard_normal(shape, np.float32))


def integers(t, high, shape):
    return t.tensor(np.random.default_rng(1).integers(high, size=shape))


def op(function, *shapes, tracked=False):
    """`function(t, *operands)` on random operands of these shapes."""

    def case(side):
        t = side.module
        operands = [normal(t, shape, seed).requires_grad_(tracked) for seed, shape in enumerate(shapes)]
        return partial(function, t, *operands)

    return case


def product(rows, depth, columns):
    return op(lambda t, a, b: a @ b, (rows, depth), (depth, columns))


def training(network, inputs, labels, optimizer, form="step"):
    """The form says what is compiled: the "step", one that keeps a "log" and so cannot be replayed, or the "model"."""

    def case(side):
        t, log = side.module, []
        model = networks.draw_weights(t, network(t))
        called = side.wrap(model) if form == "model" else model
        step = networks.training_step(t, called, optimizer(t, model.parameters()))

        def logging_step(*batch):
            log[:] = [loss := step(*batch), len(log)]
            return loss

        run = step if form == "model" else side.wrap(logging_step if form == "log" else step)
        return partial(run, inputs(t), integers(t, 10, labels))

    return case


def inference(network, inputs, form="model"):
    """In the form "log", the function keeps a log and so cannot be replayed."""

    def case(side):
        t, log = side.module, []
        model = networks.draw_weights(t, network(t)).eval()

        def logging_call(x):
            log[:] = [result := model(x), len(log)]
            return result

        return partial(side.wrap(logging_call if form == "log" else model.forward, trains=False), inputs(t))

    return case


def new_sizes(network, **sizes):
    """Inference on tokens whose batch size and length come back only after 600 calls.

    Each call has about as many tokens, so that a side that gets further through them does the same work.
    """

    def case(side):
        t = side.module
        model = side.wrap(networks.draw_weights(t, network(t, **sizes)).eval().forward, trains=False)
        shapes = [(batch, length) for batch in range(2, 200) for length in range(2, 97) if 240 <= batch * length < 400]
        batches = cycle([integers(t, 96, shape) for shape in np.random.default_rng(0).permutation(shapes).tolist()])
        return lambda: model(next(batches))[0]

    return case


# The rates are low so that thousands of steps on one batch do not drive the gradients into denormal numbers.
def adamw(t, parameters):
    return t.optim.AdamW(parameters, lr=1e-5, fused=True)


def sgd(t, parameters):
    return t.optim.SGD(parameters, lr=1e-4, momentum=0.9, fused=True)


SMALL, LARGE = (4, 6), (3000, 2048)

OVERHEAD = {
    "add": op(lambda t, x, y: x + y, SMALL, SMALL),
    "multiply by a number": op(lambda t, x: x * 1.5, SMALL),
    "tanh": op(lambda t, x: x.tanh(), SMALL),
    "sum": op(lambda t, x: x.sum(), SMALL),
    "matmul": product(4, 6, 4),
    "softmax": op(lambda t, x: x.softmax(1), SMALL),
    "reshape": op(lambda t, x: x.reshape(8, 3), SMALL),
    "slice": op(lambda t, x: x[1:, ::2], SMALL),
    "add, tracked": op(lambda t, x, y: x + y, SMALL, SMALL, tracked=True),
    "three ops and their gradient": op(
        lambda t, x, y: t.autograd.grad((x * y).tanh().sum(), x)[0], SMALL, SMALL, tracked=True
    ),
}

PRODUCTS = {
    **{f"{n} x {n} x {n}": product(n, n, n) for n in (96, 384, 1000, 2048)},
    "1 x 2048 x 4096": product(1, 2048, 4096),
    "20 x 1024 x 3072": product(20, 1024, 3072),
    "8000 x 48 x 200": product(8000, 48, 200),
    "100 x 9000 x 100": product(100, 9000, 100),
    "a @ b.T, 600 x 768 x 2304": op(lambda t, a, b: a @ b.T, (600, 768), (2304, 768)),
    "a.T @ b, 768 x 600 x 768": op(lambda t, a, b: a.T @ b, (600, 768), (600, 768)),
    "48 of 96 x 32 x 96": op(lambda t, a, b: a @ b, (48, 96, 32), (48, 32, 96)),
    "convolution 3 x 3, 96 channels": op(
        lambda t, x, w: t.nn.functional.conv2d(x, w, padding=1), (8, 96, 28, 28), (96, 96, 3, 3)
    ),
    "causal attention, 640 positions": op(
        lambda t, *x: t.nn.functional.scaled_dot_product_attention(*x, is_causal=True), *[(2, 6, 640, 64)] * 3
    ),
}

MEMORY = {
    "add": op(lambda t, x, y: x + y, LARGE, LARGE),
    "add a row": op(lambda t, x, y: x + y, LARGE, LARGE[1:]),
    "add in place": op(lambda t, x, y: x.add_(y), LARGE, LARGE),
    "exp": op(lambda t, x: x.exp(), LARGE),
    "gelu": op(lambda t, x: t.nn.functional.gelu(x), LARGE),
    "sum of rows": op(lambda t, x: x.sum(1), LARGE),
    "sum of columns": op(lambda t, x: x.sum(0), LARGE),
    "argmax of rows": op(lambda t, x: x.argmax(1), LARGE),
    "softmax": op(lambda t, x: x.softmax(1), LARGE),
    "layer norm": op(lambda t, x, w, b: t.nn.functional.layer_norm(x, LARGE[1:], w, b), LARGE, LARGE[1:], LARGE[1:]),
    "transposed copy": op(lambda t, x: x.T.contiguous(), LARGE),
    "concatenate": op(lambda t, x, y: t.cat([x, y], 1), LARGE, LARGE),
    "max pool": op(lambda t, x: t.nn.functional.max_pool2d(x, 2), (24, 64, 64, 64)),
}


def well_conditioned(function):
    return lambda t, x: function(t.linalg, x @ x.mT / x.shape[-1] + t.eye(x.shape[-2]))


def gradient(function):
    return lambda t, x: t.autograd.grad(function(t, x).square().sum(), x)[0]


FACTORIZATIONS = {
    "inv": well_conditioned(lambda linalg, a: linalg.inv(a)),
    "cholesky": well_conditioned(lambda linalg, a: linalg.cholesky(a)),
    "qr": well_conditioned(lambda linalg, a: linalg.qr(a).R.abs()),
    "eigvalsh": well_conditioned(lambda linalg, a: linalg.eigvalsh(a)),
    "svdvals": well_conditioned(lambda linalg, a: linalg.svdvals(a)),
    "matrix_exp": well_conditioned(lambda linalg, a: linalg.matrix_exp(a / 4)),
}

LINALG = {
    f"gradient of {name}, {size}": op(gradient(function), shape, tracked=True)
    for size, shape in {"5000 of 4 x 4": (5000, 4, 4), "500 x 500": (500, 500)}.items()
    for name, function in FACTORIZATIONS.items()
}

TOKENS = partial(integers, high=96, shape=(8, 96))

MODELS = {
    "MLP, training": training(networks.mlp, partial(normal, shape=(96, 784)), 96, adamw),
    "small CNN, training": training(networks.small_cnn, partial(normal, shape=(48, 3, 32, 32)), 48, sgd),
    "transformer, training": training(networks.transformer, TOKENS, 8 * 96, adamw),
    "LSTM, training": training(networks.recurrent, partial(normal, shape=(24, 40, 48)), 24, adamw),
    "transformer, inference": inference(networks.transformer, TOKENS),
    "ResNet-18, inference": inference(
        partial(networks.resnet18, classes=1000), partial(normal, shape=(1, 3, 224, 224))
    ),
}

TINY_MLP = partial(networks.mlp, sizes=(24, 48, 48, 10))
TINY_SIZES = {"width": 48, "heads": 3, "layers": 2}
TINY_TRANSFORMER = partial(networks.transformer, **TINY_SIZES)
TINY = {
    "tiny MLP": (TINY_MLP, partial(normal, shape=(24, 24)), 24, adamw),
    "tiny transformer": (TINY_TRANSFORMER, partial(integers, high=96, shape=(2, 24)), 2 * 24, adamw),
    "written-out RNN": (networks.written_out_cell, partial(normal, shape=(6, 20, 12)), 6, sgd),
}
FORMS = {"step": "step", "model": "model alone", "log": "step that logs"}

SMALL_MODELS = {
    **{f"{name}, {title}": training(*case, form) for name, case in TINY.items() for form, title in FORMS.items()},
    "tiny MLP, inference": inference(TINY_MLP, partial(normal, shape=(1, 24))),
    "tiny MLP, inference that logs": inference(TINY_MLP, partial(normal, shape=(1, 24)), "log"),
    "tiny transformer, new sizes": new_sizes(networks.transformer, **TINY_SIZES),
    "transformer, new sizes": new_sizes(networks.transformer),
}

SUITES = {
    "overhead": OVERHEAD,
    "products": PRODUCTS,
    "memory": MEMORY,
    "linalg": LINALG,
    "einsum": EINSUM,
    "eager": MODELS,
    "compiled": MODELS,
    "small": SMALL_MODELS,
}
COMPILING = ("compiled", "small")
