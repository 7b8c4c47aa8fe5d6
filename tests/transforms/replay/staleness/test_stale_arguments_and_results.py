"""Replays equal eager calls for every kind of argument and result."""

import collections
import dataclasses
import functools
from types import SimpleNamespace

import numpy as np
from transforms.replay.staleness.cases import leaf, perhaps_refused, ramp, replayed

import lamina
from lamina import distributions


@perhaps_refused
def test_subclass_of_int_as_argument(twin):
    class Count(int):
        pass

    f, x = twin.compile(lambda x, k: x * int(k)), ramp()
    twin.see([f(x, Count(k)) for k in range(12)])


@perhaps_refused
def test_argument_with_slots_of_its_own(twin):
    class Scaled(lamina.Tensor):
        __slots__ = ("k",)

    def f(x):
        return x.as_subclass(lamina.Tensor) * x.k

    x = ramp().as_subclass(Scaled)
    for k in (2, 3):
        x.k = k
        twin.repeat(f, x)


@perhaps_refused
def test_attribute_of_an_ordered_dict_argument(twin):
    def f(d):
        return d["x"] * d.k

    d = collections.OrderedDict(x=ramp())
    for k in (2, 3):
        d.k = k
        twin.repeat(f, d)


@perhaps_refused
def test_argument_that_is_a_dataclass_and_a_set(twin):
    @dataclasses.dataclass
    class Batch(set):
        x: object

    def f(b):
        return b.x * len(b)

    b = Batch(ramp())
    twin.repeat(f, b)
    b.add(1)
    twin.repeat(f, b)


@perhaps_refused
def test_attributes_of_an_argument_returned(twin):
    def f(x):
        return x * getattr(x, "k", 1), vars(x)

    x = ramp()
    twin.repeat(f, x)
    twin.repeat(f, y := ramp())
    y.k = 3
    twin.repeat(f, y)


@perhaps_refused
def test_grad_fn_of_an_argument(twin):
    def f(h):
        return type(h.grad_fn).__name__, str(h.grad_fn)

    twin.repeat(f, leaf() * 2)
    twin.repeat(f, leaf().sin())


@replayed
def test_equal_numbers_of_other_types(twin):
    def f(x, k):
        return x * 1 / k, k

    for k in (1, True, 1.0, 0.0, -0.0, np.float32(1), np.float64(1), float("nan"), 1j):
        twin.repeat(f, ramp(), k)


@replayed
def test_order_of_keywords(twin):
    def f(**k):
        return list(k), lamina.stack(list(k.values()))

    twin.repeat(f, a=ramp(), b=-ramp())
    twin.repeat(f, b=ramp(), a=-ramp())


@perhaps_refused
def test_result_sentinel(twin):
    twin.repeat(lambda x: (x + 1, object()), ramp())


@replayed
def test_results_of_all_kinds(twin):
    @dataclasses.dataclass(frozen=True, slots=True)
    class Frozen:
        a: object

    class Output(collections.OrderedDict):
        def __setattr__(self, k, v):
            super().__setattr__(k, v)
            self[k] = v

    Pair = collections.namedtuple("Pair", "a b")

    def f(x):
        o = Output()
        o.y = y = x + 1
        items = [y]
        return (
            Frozen(items),
            o,
            Pair(items, x.max(0)),
            {1, 2},
            collections.defaultdict(list),
            lamina.tensor([1, 2]),
            lamina.zeros(2),
            SimpleNamespace(a=[]),
            x.shape,
            -0.0,
        )

    for n in range(6):
        r = twin.call(f, ramp() * n)
        r[0].a.append(1)
        r[3].add(7)
        r[5].add_(1)
        r[6].add_(1)
        r[4][1].append(2)


@replayed
def test_result_closure(twin):
    def f(x):
        n = 0

        def g(k=[]):  # noqa: B006
            nonlocal n
            n += 1
            k.append(n)
            return x * 2 + n + len(k)

        return g, functools.partial(lamina.add, x + 1, alpha=2)

    for n in range(6):
        g, h = twin.call(f, ramp() * n)
        twin.see(g(), g(), h(ramp()))


@replayed
def test_result_distribution(twin):
    w = leaf()

    def f(x):
        return distributions.Normal(x * w, w.exp(), validate_args=False), distributions.Categorical(logits=x * w)

    for n in range(6):
        a, b = twin.call(f, ramp() * n)
        twin.see(a.rsample(), b.probs, b.sample())
        (a.log_prob(ramp()).sum() + b.entropy()).backward()
        twin.see(w)
