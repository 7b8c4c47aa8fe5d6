"""Random programs of views, writes, reductions, products, indexing and gradients. A seed decides each."""

from contextlib import nullcontext, suppress

import numpy as np
from support import assert_close

import lamina
from lamina.core.errors import AutogradError, IndexOutOfRange, ShapeError
from lamina.nn import functional as F


class RandomProgram:
    """Each step looks at shapes alone, and adds a tensor to the pool or writes to one that is there."""

    sizes = 2, 3, 4, 4, 8, 32

    def __init__(self, seed, device, size=None):
        self.rng, self.device = np.random.default_rng(seed), device
        self.size = self.pick(self.sizes)
        self.size = size or self.size
        x, y, self.weight, self.bias = (self.new(self.size, self.size) for _ in range(4))
        if size:  # so that the steps are much the same at every size
            self.rng = np.random.default_rng([seed, 1])
        self.weight.requires_grad_(), self.bias.requires_grad_()
        aliased = self.pick([x, x.T, x[1:], x[0], y[:, 1], x.view(-1)[1 : self.size + 1]])
        self.arguments = [x, y.T if self.chance(0.3) else y, aliased, self.weight, self.bias]
        self.pool, self.log = list(self.arguments), []

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability):
        return self.rng.random() < probability

    def new(self, *shape):
        return lamina.tensor(self.rng.standard_normal(shape), dtype=lamina.float64, device=self.device)

    def any(self):
        return self.pick(self.pool[-3:] if self.chance(0.5) else self.pool)

    def fitting(self, x):
        """A tensor that broadcasts to `x`, or a number."""
        found = [
            y for y in self.pool if y.ndim <= x.ndim and all(b in (1, a) for a, b in zip(x.shape[::-1], y.shape[::-1]))
        ]
        return self.pick(found) if found and self.chance(0.85) else float(self.rng.standard_normal())

    def dim(self, x):
        return int(self.rng.integers(x.ndim))

    def indices(self, length):
        return lamina.tensor(self.rng.permutation(length)[: self.rng.integers(1, 4)], device=self.device)

    def view(self, x):
        if not x.ndim:
            return x[None]
        dim = self.dim(x)
        length, start = x.shape[dim], int(self.rng.integers(x.shape[dim] + 1))
        return self.pick(
            [
                lambda: x.transpose(dim, self.dim(x)),
                lambda: x.transpose(0, -1),
                lambda: x.narrow(dim, start // 2, length - start),
                lambda: x.select(dim, start % length) if length else x,
                lambda: x[..., start % 2 :: 2],
                lambda: x.reshape(-1),
                lambda: x.reshape(x.shape[::-1]),
                lambda: x.unsqueeze(dim),
                lambda: x.expand(2, *x.shape) if x.ndim < 3 else x,
                lambda: x.chunk(2, dim)[-1],
                lambda: x.unfold(dim, 2, 2) if length > 1 and x.ndim < 4 else x,
                x.detach,
                lambda: x.data,
            ]
        )()

    def elementwise(self, x):
        y = self.fitting(x)
        return self.pick(
            [
                lambda: x + y,
                lambda: x * y,
                lambda: (y - x).tanh(),
                lambda: lamina.where(x > 0.123, x, y),
                lambda: x * lamina.rand_like(x.detach()),
                x.clone,
                x.contiguous,
                x.sigmoid,
                lambda: lamina.zeros_like(x),
                lambda: lamina.arange(x.numel(), dtype=x.dtype, device=x.device).view(x.shape) / 9,
            ]
        )()

    def reduction(self, x):
        if not x.ndim or not x.numel():
            return x.sum()
        dim, keeps = self.dim(x), self.chance(0.6)
        return self.pick(
            [
                x.mean,
                lambda: x.mean(dim, keeps),
                lambda: x - x.sum(dim, True) / 4,
                lambda: x.detach().amax(dim, keeps),
                lambda: x.softmax(dim),
                lambda: x.cumsum(dim) / 4,
            ]
        )()

    def product(self, x):
        found = [y for y in self.pool if x.ndim and y.ndim in (1, 2) and y.shape[0] == x.shape[-1]]
        if x.ndim == 2 and x.numel() and self.chance(0.2):
            return F.conv2d(x[None, None], self.weight[None, None, :2, :2], padding=1)[0, 0, 1:, 1:] / 2
        return x @ self.pick(found) / self.size if found else x

    def joining(self, x):
        if not x.ndim or not 0 < x.numel() < 2000:
            return x
        dim = self.dim(x)
        return self.pick(
            [
                lambda: x[self.indices(len(x))],
                lambda: x.index_select(dim, self.indices(x.shape[dim])),
                lambda: x.index_put((self.indices(len(x)),), x[0]),
                lambda: lamina.cat([x, x * 2], dim),
                lambda: F.pad(x, (1, 1)),
                lambda: x.flip(dim),
            ]
        )()

    def write(self, x):
        y = self.fitting(x)
        tensor = y if isinstance(y, lamina.Tensor) else x
        writes = [lambda: x.add_(y), lambda: x.mul_(0.5), lambda: x.copy_(tensor), x.tanh_, x.zero_]
        writes += [lambda: x.copy_(x.flip(0)), lambda: lamina.sub(tensor.detach(), x.detach(), out=x.detach())][
            x.ndim == 0 :
        ]
        if x.ndim and x.numel():
            rows = self.indices(len(x))
            writes += [lambda: x.index_put_((rows,), x[0] * 2), lambda: x.index_add_(0, rows, x[rows])]
            writes += [lambda: x[-1].copy_(x[0]), lambda: x.detach().view(lamina.int32)[..., :2].zero_()]
            writes += [lambda: x.detach().view(lamina.int64).copy_(tensor.detach().view(lamina.int64))]
        with lamina.no_grad() if self.chance(0.3) else nullcontext():
            self.pick(writes)()

    def gradient(self, x):
        if x.requires_grad and self.chance(0.5):
            (x * x).mean().backward(retain_graph=True)
        elif x.requires_grad:
            options = {"create_graph": self.chance(0.3), "retain_graph": True, "materialize_grads": True}
            return lamina.autograd.grad(x.sin().mean(), self.weight, **options)[0]

    def other(self, x):
        if self.chance(0.3):
            x.sum().item()
        elif self.chance(0.5) and x.ndim and len(x) and not x.requires_grad:
            x[self.indices(len(x)) + len(x) * self.chance(0.3)] = 1.0
        elif x.ndim and len(x):
            x[self.indices(len(x)) + len(x) * self.chance(0.3)]

    def kinds(self):
        kinds = [self.view, self.elementwise, self.write] * 4 + [self.reduction, self.product, self.joining] * 2
        return [*kinds, self.gradient, self.gradient, self.other]

    def __call__(self, steps=14):
        for _ in range(steps):
            kind, x = self.pick(self.kinds()), self.any()
            try:
                result = kind(x)
            except (AutogradError, ShapeError) as error:  # such as a write to a leaf
                result = type(error)
            self.log.append((kind.__name__, x.shape, getattr(result, "shape", result)))
            self.pool += [result] if isinstance(result, lamina.Tensor) else []
        self.pool = [x for x in self.pool if self.chance(0.35)]


class RandomCell(RandomProgram):
    """What recurrent cells are made of: wide slices, `cat`s, and weights that are used again and again."""

    sizes = 16, 32, 32, 40

    def piece(self, x, dim):
        length = self.pick([x.shape[dim] // 2, x.shape[dim] // 2, x.shape[dim] // 4, x.shape[dim]])
        return x.narrow(dim, self.pick([0, x.shape[dim] - length, (x.shape[dim] - length) // 2]), length)

    def gates(self, x):
        if not x.ndim or not x.numel() or x.shape[dim := self.dim(x)] % 4:
            return x
        whole = self.elementwise(x)
        a, b = whole.chunk(2, dim)
        return self.pick(
            [lambda: a.sigmoid() * b, lambda: self.piece(whole, dim) * 2, lambda: lamina.cat([-b, a], dim) * x]
        )()

    def joined(self, x):
        if not x.ndim or not 0 < x.numel() < 4000:
            return x
        dim = self.dim(x)
        parts = [self.pick([x, x.tanh(), self.piece(x * 3, dim)]) for _ in range(self.pick([2, 2, 3]))]
        joins = [lambda: lamina.cat(parts, dim), lambda: F.pad(x * 2, (8, 8)), lambda: lamina.stack([x + 1, x, x + 1])]
        return self.elementwise(self.pick(joins)())

    def recurrence(self, x):
        if not x.ndim or x.shape[-1] != self.size:
            x = self.pick([self.arguments[0], self.arguments[1][:1], self.arguments[0][2]])
        step = self.pick(
            [lambda h: F.linear(h, self.weight, self.bias[0]), lambda h: h @ self.weight.T, lambda h: h @ self.weight]
        )
        states = [x]
        inputs = self.pick([self.arguments[0], self.arguments[1].sin(), None, None])
        for time in range(self.pick([3, 4, 5])):
            mixed = step(states[-1]) if inputs is None else step(inputs[time]) + states[-1] @ self.bias
            a, b = (mixed / self.size).chunk(2, -1)
            states.append(lamina.cat([a.tanh(), a * b.sigmoid()], -1))
        result = lamina.stack(states, self.dim(x)) if self.chance(0.5) else states[-1]
        self.gradient(result)
        return result

    def kinds(self):
        return (
            [self.gates, self.joined] * 4
            + [self.recurrence, self.gradient] * 2
            + [self.elementwise, self.view, self.write]
        )


def assert_compiles_rightly(seed, device, size=None, kind=RandomProgram, **options):
    """The kept results and their strides are eager's. After a failed index check, the arguments are."""
    eager, compiled = programs = kind(seed, "reference", size), kind(seed, device, size)
    finished = []
    for run in (eager, lamina.compile(compiled.__call__, **options)):
        lamina.manual_seed(seed)
        with suppress(IndexOutOfRange):
            run()
            finished.append(run)
    assert len(finished) != 1, f"only one of them failed in {eager.log}"
    sides = [
        [*each.arguments, *([*each.pool, each.weight.grad, each.bias.grad] if finished else [])] for each in programs
    ]
    assert compiled.log[: len(eager.log)] == eager.log
    for wanted, got in zip(*sides, strict=True):
        assert (got is None) == (wanted is None)
        if wanted is not None:
            assert_close(got, wanted, 1e-6)
            assert device != "reference" or got.stride() == wanted.stride()
