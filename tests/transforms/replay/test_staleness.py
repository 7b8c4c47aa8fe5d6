"""Programs in which a replay could go stale. Each runs eagerly and compiled, and must see the same."""

import abc
import collections
import contextlib
import copy
import dataclasses
import functools
import logging
import math
import subprocess
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from transforms.replay.twins import compare

import lamina
from lamina import distributions, func, nn, optim
from lamina.nn import functional as F
from lamina.optim import lr_scheduler
from lamina.utils.checkpoint import checkpoint

# The programs of which some calls must be replayed, and those that may be refused.
REPLAYED, OTHERS = [], []


def replayed(program):
    REPLAYED.append(pytest.param(program, id=program.__name__))


def perhaps_refused(program):
    OTHERS.append(pytest.param(program, id=program.__name__))


def ramp(*shape):
    return lamina.arange(1.0, math.prod(shape or (4,)) + 1).reshape(shape or (4,)).clone()


def leaf(*shape):
    return ramp(*shape).requires_grad_()


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@pytest.fixture(autouse=True)
def _prompt_studies(monkeypatch):
    """Studies that do not pay come ever more seldom, and most changes would find no replay to invalidate."""
    monkeypatch.setattr("lamina.transforms.replay.paths._LONGEST_WAIT", 1)


# Python's state


@perhaps_refused
def numpy_draw(twin):
    np.random.seed(0)
    twin.repeat(lambda x: x + np.random.rand(), ramp())


@perhaps_refused
def bound_method_of_a_numpy_generator(twin):
    g = np.random.default_rng(0)
    d = g.random
    twin.repeat(lambda x: x * g.random(), ramp())
    twin.repeat(lambda x: x * d(), ramp())


@perhaps_refused
def bound_method_of_a_second_instance(twin):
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
def bound_method_of_a_logger(twin):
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
def subclass_of_int_at_the_same_address(twin):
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
def store_that_reorders(twin):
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
def attribute_that_is_deleted_and_set(twin):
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
def keys_method_on_an_instance(twin):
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
def exception_context(twin):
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
def vmap_with_dims_in_a_list(twin):
    dims = [0]
    g = func.vmap(lambda xs: xs[0].cumsum(0), in_dims=(dims,))

    def f(x):
        return g([x])

    twin.repeat(f, ramp(2, 2))
    dims[0] = 1
    twin.repeat(f, ramp(2, 2))


@perhaps_refused
def dataclass_of_numbers_given_to_a_transform(twin):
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
def abc_registration(twin):
    class A(abc.ABC):  # noqa: B024
        pass

    b = Box()

    def f(x):
        return x * (2 if isinstance(b, A) else 3)

    twin.repeat(f, ramp())
    A.register(Box)
    twin.repeat(f, ramp())


@replayed
def index_object(twin):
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
def eval_for_the_call(twin):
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
def many_kinds_of_statement(twin):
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
def transforms_inside(twin):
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
def nested_compile(twin):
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
def fused_with_captured_values(twin):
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
def custom_op(twin):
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


# Arguments


@perhaps_refused
def subclass_of_int_as_argument(twin):
    class Count(int):
        pass

    f, x = twin.compile(lambda x, k: x * int(k)), ramp()
    twin.see([f(x, Count(k)) for k in range(12)])


@perhaps_refused
def argument_with_slots_of_its_own(twin):
    class Scaled(lamina.Tensor):
        __slots__ = ("k",)

    def f(x):
        return x.as_subclass(lamina.Tensor) * x.k

    x = ramp().as_subclass(Scaled)
    for k in (2, 3):
        x.k = k
        twin.repeat(f, x)


@perhaps_refused
def attribute_of_an_ordered_dict_argument(twin):
    def f(d):
        return d["x"] * d.k

    d = collections.OrderedDict(x=ramp())
    for k in (2, 3):
        d.k = k
        twin.repeat(f, d)


@perhaps_refused
def argument_that_is_a_dataclass_and_a_set(twin):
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
def attributes_of_an_argument_returned(twin):
    def f(x):
        return x * getattr(x, "k", 1), vars(x)

    x = ramp()
    twin.repeat(f, x)
    twin.repeat(f, y := ramp())
    y.k = 3
    twin.repeat(f, y)


@perhaps_refused
def grad_fn_of_an_argument(twin):
    def f(h):
        return type(h.grad_fn).__name__, str(h.grad_fn)

    twin.repeat(f, leaf() * 2)
    twin.repeat(f, leaf().sin())


@replayed
def equal_numbers_of_other_types(twin):
    def f(x, k):
        return x * 1 / k, k

    for k in (1, True, 1.0, 0.0, -0.0, np.float32(1), np.float64(1), float("nan"), 1j):
        twin.repeat(f, ramp(), k)


@replayed
def order_of_keywords(twin):
    def f(**k):
        return list(k), lamina.stack(list(k.values()))

    twin.repeat(f, a=ramp(), b=-ramp())
    twin.repeat(f, b=ramp(), a=-ramp())


# Memory


@perhaps_refused
def weights_swapped_for_the_call(twin):
    w, average = ramp(), ramp() * 10

    def f(x):
        old = w.data
        w.data = average.data
        y = x * w
        w.data = old
        return y

    twin.repeat(f, ramp())


@perhaps_refused
def data_moved_within_its_storage(twin):
    d = ramp(8)
    w = d[:4].data

    def f(x):
        old = w.data
        w.data = d[4:]
        y = x * w
        w.data = old
        return y

    twin.repeat(f, ramp())


@perhaps_refused
def view_as_a_wider_dtype(twin):
    data = lamina.arange(12, dtype=lamina.int32)

    def f(x):
        return x.view(lamina.int64) + 1

    twin.repeat(f, data[:4])
    twin.repeat(f, data[1:5])


@perhaps_refused
def counters_of_arguments_on_one_storage(twin):
    def f(a, b):
        a.add_(1)
        b.mul_(2)
        return b.detach()

    a = ramp()
    for b in (a.detach(), a.data, a.detach()):
        twin.repeat(f, a, b)
        twin.see(a, b)


@perhaps_refused
def saved_argument_that_shares_memory(twin):
    w = leaf()

    def f(a, b):
        return (a * w).sum() + (b.detach() * w).sum()

    for _ in range(5):
        a = ramp()
        b = a.data
        loss = twin.call(f, a, b)
        b.add_(1)
        twin.call(loss.backward)
        twin.see(w)


@replayed
def arguments_that_overlap(twin):
    def f(a, b):
        a.add_(1)
        return a * b

    d = ramp(8)
    for a, b in [(ramp(), ramp()), (d[:4], d[4:]), (d[:4], d[2:6]), (d[:4], d[:4]), (d[4:], d[:4]), (d[:4], ramp())]:
        twin.repeat(f, a, b)
        twin.see(a, b, d)


@replayed
def weight_written_through_numpy(twin):
    m = nn.Linear(64, 64).requires_grad_(False)
    x = lamina.randn(32, 64)
    twin.repeat(m, x)
    a = m.weight.numpy()
    a *= 2
    twin.repeat(m, x)
    a += 1
    del a
    twin.repeat(m, x)
    m.weight.data.mul_(0.5)
    twin.repeat(m, x)

    def bump():
        m.weight.data.add_(0.1)

    for _ in range(5):
        twin.call(bump)
        twin.call(m, x)


@replayed
def argument_that_shares_memory_through_numpy(twin):
    w = ramp()

    def f(x):
        w.add_(1)
        return x * 2

    twin.repeat(f, ramp())
    twin.repeat(f, lamina.from_numpy(w.numpy()))


@replayed
def storage_that_grows(twin):
    w = ramp()
    v = w[:2]

    def f(x):
        return x[:2] * v

    twin.repeat(f, ramp())
    w.resize_(100000).fill_(3)
    twin.repeat(f, ramp())


@replayed
def tensor_that_changes_in_every_way(twin):
    w = ramp()

    def f(x):
        return x * w

    twin.repeat(f, ramp())
    w.set_(-ramp())
    twin.repeat(f, ramp())
    w.requires_grad_()
    twin.repeat(f, ramp())
    w.requires_grad_(False)
    w.mul_(leaf())
    twin.repeat(f, ramp())
    w.detach_()
    w.unsqueeze_(0)
    twin.repeat(f, ramp())


@replayed
def views_of_an_argument_that_moves(twin):
    def f(x):
        return x.view(2, 2), x[1], x.t(), x.unbind(), x.expand(2, 4), x.contiguous(), x.float(), x.data, x.flip(0)

    d = ramp(12)
    for n in range(6):
        twin.call(f, d[n : n + 4])


# Results


@perhaps_refused
def result_sentinel(twin):
    twin.repeat(lambda x: (x + 1, object()), ramp())


@replayed
def results_of_all_kinds(twin):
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
def result_closure(twin):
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
def result_distribution(twin):
    w = leaf()

    def f(x):
        return distributions.Normal(x * w, w.exp(), validate_args=False), distributions.Categorical(logits=x * w)

    for n in range(6):
        a, b = twin.call(f, ramp() * n)
        twin.see(a.rsample(), b.probs, b.sample())
        (a.log_prob(ramp()).sum() + b.entropy()).backward()
        twin.see(w)


# Autodiff


@perhaps_refused
def under_checkpointing(twin):
    m = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Dropout())
    block = twin.compile(m)
    lamina.rand(999)
    for reentrant in (False, True):
        for n in range(6):
            x = leaf()
            checkpoint(lambda x: block(block(x)).sin(), x * n * 0.1, use_reentrant=reentrant).sum().backward()
            twin.see(x, m[0].weight.grad)


@perhaps_refused
def saved_tensor_hooks_after_save_on_cpu(twin):
    w = leaf()
    f = twin.compile(lambda x: (x * w * w).sum())
    log = []
    for _n in range(5):
        with lamina.autograd.graph.save_on_cpu():
            y = f(ramp())
        y.backward()
    for _n in range(5):
        with lamina.autograd.graph.saved_tensors_hooks(lambda x: log.append(1) or x, lambda x: x):
            y = f(ramp())
        y.backward()
        twin.see(w, log)


@perhaps_refused
def attribute_set_on_a_new_grad(twin):
    w = leaf()

    def f(x):
        w.grad.seen = True
        return w.grad * x

    for _n in range(5):
        w.grad = ramp()
        twin.call(f, ramp())
        twin.see(w)


@perhaps_refused
def saved_tensor_hooks_that_are_ops(twin):
    w = leaf()

    def f(x):
        w.grad = None
        (x * w * w).sum().backward()
        return w.grad

    for pack in (lamina.clone, lamina.neg):
        with lamina.autograd.graph.saved_tensors_hooks(pack, lamina.clone):
            twin.repeat(f, ramp())


@perhaps_refused
def anomaly_detection_that_begins_to_check_nan(twin):
    w = leaf()

    def f(x):
        w.grad = None
        (x * w).sqrt().sum().backward()

    twin.repeat(f, ramp())
    with lamina.autograd.set_detect_anomaly(True, check_nan=False):
        twin.repeat(f, ramp())
    with lamina.autograd.set_detect_anomaly(True):
        twin.repeat(f, ramp())
        twin.repeat(f, -ramp())


@replayed
def argument_is_the_weight(twin):
    w = leaf()

    def f(x):
        (x * w).sum().backward()

    v = leaf()
    for x in (v, w, v, w.detach()):
        twin.repeat(f, x)
        twin.see(w, v)


@replayed
def argument_is_the_grad(twin):
    w = leaf()

    def f(x):
        (x * w).sum().backward()
        return x + 1

    twin.repeat(f, ramp())
    twin.repeat(f, w.grad)
    twin.see(w)
    twin.repeat(f, w.grad[:])
    twin.see(w)


@replayed
def grads_that_are_one_tensor(twin):
    v, w = leaf(), leaf()

    def f(x):
        (x * w + v * v).sum().backward()

    twin.repeat(f, ramp())
    v.grad = w.grad
    twin.repeat(f, ramp())
    twin.see(v, w)
    flat = lamina.zeros(8)
    v.grad, w.grad = flat[:4], flat[4:]
    twin.repeat(f, ramp())
    twin.see(flat)
    v.grad = w.grad = None
    twin.repeat(f, ramp())
    twin.see(v, w)


@replayed
def grad_kept_by_caller(twin):
    w = leaf()

    def f(x):
        old = w.grad
        w.grad = None
        (x * w).sum().backward()
        return old, w.grad

    for n in range(8):
        twin.call(f, ramp() * n)


@perhaps_refused
def zero_grad_outside(twin):
    w = leaf()

    def f(x):
        (x * w).sum().backward()

    for _ in range(8):
        w.grad = None
        twin.call(f, ramp())
        twin.see(w)


@replayed
def hook_added_later(twin):
    w, calls = leaf(), []

    def f(x):
        w.grad = None
        (x * w).sum().backward()
        return w.grad

    twin.repeat(f, ramp())
    h = w.register_hook(lambda g: g * 2)
    twin.repeat(f, ramp())
    h2 = w.register_hook(lambda g: g + 2)
    twin.repeat(f, ramp())
    h.remove()
    twin.repeat(f, ramp())
    h2.remove()
    w.register_post_accumulate_grad_hook(lambda p: calls.append(1))
    twin.repeat(f, ramp())
    twin.see(calls)


@replayed
def hook_inside(twin):
    w, log = leaf(), []

    def f(x):
        h = x * w
        count = [0]

        def hook(g):
            count[0] += 1
            log.append(count[0])
            return g * 2

        h.register_hook(hook)
        h.retain_grad()
        return h.sum(), h

    for _n in range(6):
        loss, h = twin.call(f, ramp())
        loss.backward()
        twin.see(w, log, h)


@replayed
def outside_backward(twin):
    w = leaf()

    def f(x):
        h = (x * w).tanh()
        return h, (h * h).sum(), h[1:]

    for _n in range(6):
        x = leaf()
        h, loss, v = twin.call(f, x * 0.1)
        h.retain_grad()
        h.register_hook(lambda g: g * 2)
        (g,) = lamina.autograd.grad(loss, h, create_graph=True)
        (g.sum() + v.sum()).backward(retain_graph=True)
        loss.backward()
        twin.see(h, w, x)
        twin.call(loss.backward)


@replayed
def write_to_result_views(twin):
    w = leaf()

    def f(x):
        h = x * w
        return h, h[1:], x[1:], w[1:]

    for _n in range(6):
        x = leaf()
        y = x * 1
        h, v, u, _ = twin.call(f, y)
        v.mul_(2)
        twin.see(h)
        h.sum().backward(retain_graph=True)
        u.mul_(3)
        y.sum().backward()
        twin.see(w, x, y)


@replayed
def weight_written_before_backward(twin):
    w = leaf()

    def f(x):
        return (w * w * x).sum()

    for _n in range(6):
        loss = twin.call(f, ramp())
        with lamina.no_grad():
            w.add_(1)
        twin.call(loss.backward)


@replayed
def custom_function(twin):
    box = Box(k=2.0, calls=0)

    class Scale(lamina.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            ctx.k = box.k
            ctx.notes = []
            return x * box.k, x + 1

        @staticmethod
        def backward(ctx, g, h):
            ctx.notes.append(1)
            return g * ctx.k * ctx.saved_tensors[0] * len(ctx.notes) * box.k + h

    def f(x):
        return Scale.apply(x)[0].sum()

    def g(x):
        f(x).backward()

    for n in range(14):
        box.k = 2.0 + n // 5
        x = leaf()
        twin.call(f, x).backward()
        twin.call(g, x)
        twin.see(x)


@replayed
def input_gradient(twin):
    def f(x):
        x = x.detach().requires_grad_()
        y = (x**3).sum()
        (g,) = lamina.autograd.grad(y, x, create_graph=True)
        return x, g

    for n in range(6):
        x, g = twin.call(f, ramp() * n)
        g.sum().backward()
        twin.see(x)


# Values that are read, and errors


@replayed
def read_that_flips(twin):
    w = ramp()

    def f(mask):
        w.add_(lamina.rand(4))
        return w * 2 if mask.all() else w * 3

    lamina.rand(1000)
    for k in (0, 2, 0, 2):
        twin.repeat(f, ramp() > k)
        twin.see(w, lamina.get_rng_state())


@replayed
def counter_tensor(twin):
    n = lamina.zeros((), dtype=lamina.int64)

    def f(x):
        n.add_(1)
        return x * 2 if n > 6 else x * int(n // 20)

    for _ in range(4):
        twin.repeat(f, ramp())


@replayed
def masks(twin):
    def f(x):
        return x[x > 2], x.nonzero(), x.long().unique(), x.repeat_interleave(x.long())

    for x in (ramp(), ramp().flip(0), ramp() - 1):
        twin.repeat(f, x)


@replayed
def bad_index_whose_result_is_unused(twin):
    w = ramp()

    def f(x, i):
        w[i]
        x.add_(1)
        return x * 2

    x = ramp()
    twin.repeat(f, x, lamina.tensor([1]))
    twin.repeat(f, x, lamina.tensor([9]))
    twin.see(x)


@perhaps_refused
def bad_index_caught(twin):
    w = ramp()

    def f(i):
        w.add_(lamina.rand(4))
        try:
            return w[i]
        except IndexError:
            return -w

    for i in (1, 9, 1):
        twin.repeat(f, lamina.tensor([i]))
        twin.see(w, lamina.get_rng_state())


@replayed
def singular_matrix(twin):
    w = nn.Parameter(ramp(2, 2))
    optimizer = optim.Adam([w])
    schedule = lr_scheduler.StepLR(optimizer, 2)
    count = lamina.zeros(())

    def f(a):
        count.add_(1)
        optimizer.zero_grad()
        (lamina.linalg.inv(a) * F.dropout(w)).sum().backward()
        optimizer.step()
        schedule.step()

    lamina.rand(1000)
    for a in (ramp(2, 2), lamina.zeros(2, 2), ramp(2, 2)):
        twin.repeat(f, a)
        twin.repeat(f, a)
        twin.see(
            w.data, count, [x.data for x in optimizer.state[w].values()], schedule.state_dict(), lamina.get_rng_state()
        )


@perhaps_refused
def warning_of_an_op(twin):
    def f(x):
        return F.softmax(x), x[:1].std(), F.mse_loss(x, x[:, None]), lamina.tensor(x)

    with warnings.catch_warnings(record=True) as w:
        warnings.simplefilter("always")
        twin.repeat(f, ramp())
    twin.see(len(w))


# Optimizers and schedules


@perhaps_refused
def rate_that_is_set_for_the_step_only(twin):
    w = nn.Parameter(ramp())
    optimizer = optim.Adam([w], lr=0.1)

    def f(x):
        optimizer.zero_grad()
        (w * x).sum().backward()
        optimizer.param_groups[0]["lr"] = 0.5
        optimizer.step()
        optimizer.param_groups[0]["lr"] = 0.1

    twin.repeat(f, ramp())
    twin.see(w)


@perhaps_refused
def tensor_rate_as_argument(twin):
    w = nn.Parameter(ramp())
    lr = lamina.tensor(0.1)
    optimizer = optim.SGD([w], lr=lr)

    def f(x, r):
        r.mul_(0.5)
        optimizer.zero_grad()
        (w * x).sum().backward()
        optimizer.step()

    twin.repeat(f, ramp(), lamina.tensor(0.1))
    twin.repeat(f, ramp(), lr)
    twin.see(w, lr)


@perhaps_refused
def schedule_reads_a_tensor_that_the_step_writes(twin):
    w = nn.Parameter(ramp())
    optimizer = optim.SGD([w], 0.1)
    n = lamina.zeros(())
    schedule = lr_scheduler.LambdaLR(optimizer, lambda e: 1 / (1 + float(n)) if e > 3 else 1)

    def f(x):
        optimizer.zero_grad()
        (w * x).sum().backward()
        optimizer.step()
        n.add_(1)
        schedule.step()

    twin.repeat(f, ramp())
    twin.repeat(f, ramp())
    twin.see(w)


@perhaps_refused
def schedule_with_a_rare_effect(twin):
    w = nn.Parameter(ramp())
    optimizer = optim.SGD([w], lr=0.1)
    log = []

    def factor(step):
        if step == 8:
            log.append(step)
        return 1 if step < 8 else 0.5

    schedule = lr_scheduler.LambdaLR(optimizer, factor)

    def f(x):
        optimizer.zero_grad()
        (w * x).sum().backward()
        optimizer.step()
        schedule.step()
        return optimizer.param_groups[0]["lr"]

    for _ in range(3):
        twin.repeat(f, ramp())
    twin.see(w, log)


@replayed
def tensor_rate(twin):
    w = nn.Parameter(ramp())
    lr = lamina.tensor(0.1)
    optimizer = optim.Adam([w], lr=lr)

    def f(x):
        optimizer.zero_grad()
        (w * w * x).sum().backward()
        optimizer.step()
        lr.mul_(0.9)

    twin.repeat(f, ramp())
    lr.fill_(0.3)
    twin.repeat(f, ramp())
    twin.see(w, lr)


@replayed
def lr_read_after_the_schedule(twin):
    w = nn.Parameter(ramp())
    optimizer = optim.SGD([w], lr=0.1)
    schedule = lr_scheduler.StepLR(optimizer, 7)

    def f(x):
        optimizer.zero_grad()
        (w * x).sum().backward()
        optimizer.step()
        schedule.step()
        return optimizer.param_groups[0]["lr"]

    for _ in range(4):
        twin.repeat(f, ramp())
    twin.see(w, schedule.state_dict())


@replayed
def scaler_with_overflows(twin):
    m = nn.Linear(4, 4)
    optimizer = optim.AdamW(m.parameters())
    scaler = lamina.amp.GradScaler("cpu", growth_interval=4)
    schedule = lr_scheduler.ExponentialLR(optimizer, 0.9)

    def f(x):
        optimizer.zero_grad()
        scaler.scale(m(x).sum()).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(m.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        schedule.step()

    for n in range(30):
        twin.call(f, ramp() * (math.inf if n in (7, 12, 13, 14, 15, 25) else n))
        twin.see(m.state_dict(), scaler.state_dict(), optimizer.state_dict())


@pytest.mark.parametrize("program", REPLAYED)
def test_replayed_equals_eager(program):
    assert compare(program) > 0


@pytest.mark.parametrize("program", OTHERS)
def test_compiled_equals_eager(program):
    compare(program)


SWAP = """
import lamina
small, large = lamina.ones(1), lamina.ones(1 << 24)

@lamina.compile
def f():
    own, small.data = small.data, large
    total = small.sum()
    small.data = own
    return total

assert [f().item() for _ in range(4)] == [1 << 24] * 4
"""


def test_a_program_does_not_read_past_a_tensor_whose_data_was_swapped():
    assert subprocess.run([sys.executable, "-c", SWAP]).returncode == 0


OPTIMIZERS = {
    name: getattr(optim, name)
    for name in [
        "ASGD",
        "Adadelta",
        "Adafactor",
        "Adagrad",
        "Adam",
        "AdamW",
        "Adamax",
        "Muon",
        "NAdam",
        "RAdam",
        "RMSprop",
        "Rprop",
    ]
}
OPTIMIZERS["SGD"] = functools.partial(optim.SGD, momentum=0.9, dampening=0.1, weight_decay=0.1)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_that_is_changed_between_steps(name):
    def program(twin):
        first, second, third = weights = [nn.Parameter(ramp(2, 2) * k) for k in (0.1, 0.2, 0.3)]
        optimizer = OPTIMIZERS[name]([first, second])

        def step(x):
            optimizer.zero_grad()
            ((first * second + third) * x).sin().sum().backward()
            optimizer.step()

        def train():
            twin.repeat(step, ramp(2, 2))
            twin.see(weights, optimizer.state_dict())

        train()
        saved, group = copy.deepcopy(optimizer.state_dict()), optimizer.param_groups[0]
        group.update({key: value * 0.7 for key, value in group.items() if type(value) is float})
        train()
        optimizer.load_state_dict(saved)
        train()
        first.requires_grad_(False)
        optimizer.add_param_group({"params": [third]})
        train()

    assert compare(program) >= 10


SCHEDULES = {
    "cyclic": lambda x: lr_scheduler.CyclicLR(x, 0.01, 0.1, 3),
    "one cycle that ends": lambda x: lr_scheduler.OneCycleLR(x, 0.1, 14),
    "restarts": lambda x: lr_scheduler.CosineAnnealingWarmRestarts(x, 3, 2),
    "sequential": lambda x: lr_scheduler.SequentialLR(x, [lr_scheduler.LinearLR(x), lr_scheduler.StepLR(x, 2)], [9]),
    "chained": lambda x: lr_scheduler.ChainedScheduler([lr_scheduler.ConstantLR(x), lr_scheduler.PolynomialLR(x, 12)]),
    "lambda": lambda x: lr_scheduler.LambdaLR(x, lambda step: 1 / (step + 1)),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_in_a_step_that_is_once_taken_back(name):
    def program(twin):
        weight = nn.Parameter(ramp())
        optimizer = optim.SGD([weight], 0.1, momentum=0.9)
        schedule = SCHEDULES[name](optimizer)

        def step(x):
            optimizer.zero_grad()
            (weight * x).sin().sum().backward()
            optimizer.step()
            schedule.step()
            return x if (x > 0).all() else -x

        for n in range(16):
            twin.call(step, -ramp() if n == 9 else ramp())
            twin.see(weight, copy.deepcopy(schedule.state_dict()), optimizer.state_dict())

    assert compare(program) >= 8


DRAWS = {
    "rand": lambda x, generator: lamina.rand(4, generator=generator),
    "randperm": lambda x, generator: lamina.randperm(9, generator=generator),
    "multinomial": lambda x, generator: lamina.multinomial(x[0], 2, generator=generator),
    "dropout": lambda x, _: F.dropout(x),
    "attention": lambda x, _: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5),
    "vmap": lambda x, _: func.vmap(lambda row: row + lamina.rand(4), randomness="different")(x[0]),
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws_with_seeding_between_calls(name):
    def program(twin):
        generator = lamina.Generator()
        for seed in (5000, -99, 7):
            for each in (generator, lamina.default_generator):
                each.manual_seed(seed).set_offset(1000)
            twin.repeat(DRAWS[name], ramp(1, 2, 4) / 9, generator)
            twin.see(generator.get_offset(), lamina.default_generator.get_offset())

    assert compare(program) >= 8
