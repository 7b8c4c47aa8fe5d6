"""The gradient of each sample's loss by a convolutional network's weights, from `vmap`, checked against a loop.

Differentially private training clips these one by one before it averages them.
"""

import argparse
import time

import lamina
from lamina import nn
from lamina.func import functional_call, grad, vmap
from lamina.nn import functional as F

TOLERANCE = 1e-4


def network():
    """Batch norm mixes the samples, so that none has a gradient of its own. Group norm does not."""
    return nn.Sequential(
        nn.Conv2d(1, 8, 3, stride=2),
        nn.GroupNorm(2, 8),
        nn.GELU(),
        nn.Conv2d(8, 16, 3, stride=2),
        nn.GELU(),
        nn.Flatten(),
        nn.Linear(16 * 6 * 6, 10),
    )


def by_vmap(model, images, labels):
    """For each parameter's name, a tensor of shape (samples, *parameter.shape)."""

    def loss(parameters, image, label):
        return F.cross_entropy(functional_call(model, parameters, image[None]), label[None])

    parameters = {name: x.detach() for name, x in model.named_parameters()}
    return vmap(grad(loss), in_dims=(None, 0, 0))(parameters, images, labels)


def by_loop(model, images, labels):
    """The same, from one backward pass for each sample."""
    names, parameters = zip(*model.named_parameters())
    losses = (F.cross_entropy(model(image[None]), label[None]) for image, label in zip(images, labels))
    gradients = [lamina.autograd.grad(loss, parameters) for loss in losses]
    return dict(zip(names, map(lamina.stack, zip(*gradients))))


def largest_error(gradients, expected):
    """As a share of the largest element of the same parameter's gradients."""
    return max(((gradients[name] - x).abs().max() / x.abs().max()).item() for name, x in expected.items())


def timed(function, *arguments):
    """The result, and the best time of the calls after the first, which compiles."""
    result, times = function(*arguments), []
    for _ in range(5):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return result, min(times)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=64)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args(arguments)
    if options.samples < 1:
        parser.error("--samples must be at least 1")

    lamina.manual_seed(0)
    model = network().to(options.device)
    images = lamina.randn(options.samples, 1, 28, 28, device=options.device)
    labels = lamina.randint(10, (options.samples,), device=options.device)

    expected, seconds = timed(by_loop, model, images, labels)
    print(f"{'loop':<14}{seconds * 1e3:8.1f} ms")
    for name, function in (("vmap", by_vmap), ("compiled vmap", lamina.compile(by_vmap))):
        gradients, seconds = timed(function, model, images, labels)
        error = largest_error(gradients, expected)
        print(f"{name:<14}{seconds * 1e3:8.1f} ms, within {error:.1e} of the loop")
        if not error < TOLERANCE:
            raise SystemExit(f"{name} differs from the loop by more than {TOLERANCE}")

    norms = sum(x.flatten(1).square().sum(1) for x in gradients.values()).sqrt()
    print(f"the gradients' norms range from {norms.min():.2f} to {norms.max():.2f}")


if __name__ == "__main__":
    main()
