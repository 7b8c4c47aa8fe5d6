"""Replays equal eager calls when Python's state changes."""

import abc
import contextlib
import dataclasses
import logging

import numpy as np
from transforms.replay.staleness.cases import Box, leaf, perhaps_refused, ramp, replayed

import lamina
from lamina import func, nn


@perhaps_refused
def test_numpy_draw(twin):
    np.random.seed(0)
    twin.repeat(lambda x: x + np.random.rand(), ramp())


@perhaps_refused
def test_bound_method_of_a_numpy_generator(twin):
    g = np.random.default_rng(0)
    d = g.random
    twin.repeat(lambda x: x * g.random(), ramp())
    twin.repeat(lambda x: x * d(), ramp())


@perhaps_refused
def test_bound_method_of_a_second_instance(twin):
    class M(nn.Module):
        def forward(self, x):
            return x * self.k

    a, b = M(), M()
    a.k = 1
    forward = b.forward

    def f(x):
        return forward(a(x))

    for k in (2, 3):
        b.k = k
        twin.repeat(f, ramp())


@perhaps_refused
def test_bound_method_of_a_logger(twin):
    logger = logging.Logger("x", 20)
    seen = []
    logger.addFilter(lambda r: seen.append(1))
    logger.addHandler(logging.NullHandler())
    debug = logger.debug

    def f(x):
        debug("a")
        return x + 1

    twin.repeat(f, ramp())
    logger.setLevel(10)
    logger._cache.clear()
    twin.repeat(f, ramp())
    twin.see(seen)


@perhaps_refused
def test_subclass_of_int_at_the_same_address(twin):
    class Count(int):
        pass

    box, x = Box(k=Count(2)), ramp()

    def f(x):
        return x * int(box.k)

    for k in range(3, 8):
        twin.repeat(f, x)
        del box.k
        box.k = Count(k)


@perhaps_refused
def test_store_that_reorders(twin):
    d = {"a": 1, "b": 2}

    def f(x):
        del d["a"]
        d["a"] = 1
        return x + 1

    twin.repeat(f, ramp())
    twin.see(d)
    d["c"] = 3
    twin.repeat(f, ramp())
    twin.see(d)


@perhaps_refused
def test_attribute_that_is_deleted_and_set(twin):
    box = Box(a=1, b=2)

    def f(x):
        del box.a
        box.a = 1
        return x + 1

    twin.repeat(f, ramp())
    box.c = 3
    twin.repeat(f, ramp())
    twin.see(box)


@perhaps_refused
def test_keys_method_on_an_instance(twin):
    Box(keys=lambda: ["a"])

    class M(Box):
        def __getitem__(self, k):
            return 1

    m = M(keys=["a"].copy)

    def f(x):
        return x * len(dict(m))

    twin.repeat(f, ramp())
    m.keys = ["a", "b"].copy
    twin.repeat(f, ramp())


@perhaps_refused
def test_exception_context(twin):
    def f(x):
        try:
            raise KeyError
        except KeyError as e:
            return x * (2 if e.__context__ is None else 3)

    twin.repeat(f, ramp())
    try:
        raise ValueError
    except ValueError:
        twin.repeat(f, ramp())


@perhaps_refused
def test_vmap_with_dims_in_a_list(twin):
    dims = [0]
    g = func.vmap(lambda xs: xs[0].cumsum(0), in_dims=(dims,))

    def f(x):
        return g([x])

    twin.repeat(f, ramp(2, 2))
    dims[0] = 1
    twin.repeat(f, ramp(2, 2))


@perhaps_refused
def test_dataclass_of_numbers_given_to_a_transform(twin):
    @dataclasses.dataclass
    class Config:
        k: float

    config = Config(2.0)

    def f(x):
        return func.vmap(lambda x, config: x * config.k, in_dims=(0, None))(x, config)

    for k in (2.0, 3.0):
        config.k = k
        twin.repeat(f, ramp(2, 4))


@replayed
def test_abc_registration(twin):
    class A(abc.ABC):  # noqa: B024
        pass

    b = Box()

    def f(x):
        return x * (2 if isinstance(b, A) else 3)

    twin.repeat(f, ramp())
    A.register(Box)
    twin.repeat(f, ramp())


@replayed
def test_index_object(twin):
    class Index:
        def __index__(self):
            return self.k

    i = Index()
    i.k = 1
    idx = [0, 1]
    s = (slice(0, 2), idx)

    def f(x):
        return x[i], x[s], x.sum(dim=idx), x.narrow(0, 0, i)

    twin.repeat(f, ramp(3, 3))
    i.k = 2
    twin.repeat(f, ramp(3, 3))
    idx.pop()
    twin.repeat(f, ramp(3, 3))


@replayed
def test_eval_for_the_call(twin):
    m = nn.Sequential(nn.Linear(4, 4), nn.Dropout())

    def f(x):
        m.eval()
        y = m(x)
        m.train()
        return y

    twin.repeat(f, ramp())
    m.eval()
    twin.repeat(f, ramp())
    twin.see(m.training)


@replayed
def test_many_kinds_of_statement(twin):
    box = Box(k=1, d={"a": [1, 2]})

    @contextlib.contextmanager
    def block():
        yield box.k

    def gen():
        yield from box.d["a"]

    def f(x):
        match box.d:
            case {"a": [first, *rest]}:
                x = x + first + len(rest)
        with block() as k:
            x = x * k
        try:
            raise KeyError(box.k)
        except KeyError as e:
            x = x + e.args[0]
        _a, *b = box.d["a"]
        x = x + sum(gen()) + {**box.d}["a"][-1:][0] + len(f"{box.k:>{box.k}}")
        assert 0 < box.k < 99
        return x, [lambda: x for _ in b], sorted(box.d["a"], key=lambda v: -v * box.k)

    twin.repeat(f, ramp())
    box.k = 3
    twin.repeat(f, ramp())
    box.d["a"].append(5)
    twin.repeat(f, ramp())


@replayed
def test_transforms_inside(twin):
    box = Box(k=2.0)

    def g(x):
        return (x.sin() * box.k).sum()

    gg = func.vmap(func.grad(g))

    def f(x):
        return gg(x), func.jacrev(g)(x), func.jvp(g, (x,), (x,)), func.hessian(g)(x[0])

    twin.repeat(f, ramp(2, 2))
    box.k = 3.0
    twin.repeat(f, ramp(2, 2) + 1)


@replayed
def test_nested_compile(twin):
    box = Box(k=2.0)
    inner = twin.compile(lambda x: x * box.k)
    m = twin.compile(nn.Linear(4, 4))

    def f(x):
        return m(inner(x)) + 1

    twin.repeat(f, ramp())
    box.k = 3.0
    twin.repeat(f, ramp())
    m.bias = None
    twin.repeat(f, ramp())


@replayed
def test_fused_with_captured_values(twin):
    box = Box(k=2.0, w=ramp())

    @lamina.fused
    def g(x):
        return x * box.k + 1

    def f(x):
        return g(x)

    twin.repeat(f, ramp())
    box.k = 3.0
    twin.repeat(f, ramp())
    twin.repeat(f, leaf()).sum().backward()
    box.k = 2.0
    x = leaf()
    twin.repeat(f, x).sum().backward()
    twin.see(x)


@replayed
def test_custom_op(twin):
    box = Box(k=2.0)

    @lamina.custom.elementwise
    def scale(k, x):
        return x * box.k

    scale.jvp(lambda r, x, d: d * 2)

    def f(x):
        return scale(x) + 1

    twin.repeat(f, ramp())
    box.k = 3.0
    twin.repeat(f, ramp())
    x = leaf()
    twin.repeat(f, x).sum().backward()
    twin.see(x)
    scale.jvp(lambda r, x, d: d * 5)
    twin.repeat(f, x).sum().backward()
    twin.see(x)
