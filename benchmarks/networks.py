"""Models written once for both libraries. `t` is the module `torch` or the module `lamina`."""

import math
from itertools import pairwise

import numpy as np


def draw_weights(t, model):
    """Give the weights values from NumPy, so that they are the same in both libraries: normal, over sqrt(fan in)."""
    random = np.random.default_rng(0)
    with t.no_grad():
        for name, parameter in model.named_parameters():
            shape = tuple(parameter.shape)
            if len(shape) > 1:
                values = random.standard_normal(shape, np.float32)
                values /= math.sqrt(math.prod(shape[1:]))
                parameter.copy_(t.from_numpy(values))
            else:
                parameter.fill_(0 if "bias" in name else 1)
    return model


def training_step(t, model, optimizer):
    """A function from a batch and its labels to the loss, which updates the model."""

    def step(inputs, labels):
        loss = t.nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def mlp(t, sizes=(784, 512, 256, 10)):
    layers = [layer for pair in pairwise(sizes) for layer in (t.nn.Linear(*pair), t.nn.ReLU())]
    return t.nn.Sequential(*layers[:-1])


def normalized_convolution(t, inputs, outputs, size, stride=1):
    return [t.nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), t.nn.BatchNorm2d(outputs)]


def small_cnn(t):
    nn, layers = t.nn, []
    for inputs, outputs in ((3, 32), (32, 64), (64, 96)):
        layers += *normalized_convolution(t, inputs, outputs, 3), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(96 * 4 * 4, 10))


def resnet18(t, classes):
    nn = t.nn

    class Block(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            stride = outputs // inputs
            self.body = nn.Sequential(
                *normalized_convolution(t, inputs, outputs, 3, stride),
                nn.ReLU(inplace=True),
                *normalized_convolution(t, outputs, outputs, 3),
            )
            self.shortcut = nn.Sequential(*normalized_convolution(t, inputs, outputs, 1, stride) if stride > 1 else [])

        def forward(self, x):
            return self.body(x).add_(self.shortcut(x)).relu_()

    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [*normalized_convolution(t, 3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    blocks = map(Block, widths, widths[1:])
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, classes))


def transformer(t, vocabulary=96, width=192, heads=6, layers=3, context=96):
    """From tokens (batch, context) to logits (batch * context, vocabulary)."""
    nn = t.nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.before = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
            self.after = nn.Linear(width, width)
            self.mlp = nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            )

        def forward(self, x):
            query, key, value = self.before(x).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4).unbind()
            mixed = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
            x = x + self.after(mixed.transpose(1, 2).flatten(2))
            return x + self.mlp(x)

    class Positions(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(t.zeros(context, width))

        def forward(self, x):
            return x + self.weight[: x.shape[1]]

    body = [nn.Embedding(vocabulary, width), Positions(), *[Block() for _ in range(layers)]]
    return nn.Sequential(*body, nn.LayerNorm(width), nn.Linear(width, vocabulary), nn.Flatten(0, 1))


def recurrent(t, features=48, width=192):
    """From sequences (batch, steps, features) to logits (batch, 10)."""

    class Classifier(t.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.head = t.nn.LSTM(features, width, batch_first=True), t.nn.Linear(width, 10)

        def forward(self, x):
            return self.head(self.lstm(x)[0][:, -1])

    return Classifier()


def written_out_cell(t, features=12, width=40):
    """As `recurrent`, with a Python loop over the steps."""

    class Classifier(t.nn.Module):
        def __init__(self):
            super().__init__()
            self.gates, self.head = t.nn.Linear(features + width, 2 * width), t.nn.Linear(width, 10)

        def forward(self, x):
            state = x.new_zeros(len(x), width)
            for step in x.unbind(1):
                gate, candidate = self.gates(t.cat([step, state], 1)).chunk(2, 1)
                state = state + gate.sigmoid() * (candidate.tanh() - state)
            return self.head(state)

    return Classifier()
