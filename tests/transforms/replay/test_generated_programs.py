"""Compiled equals eager, call by call, in programs that are put together at random and whose state keeps changing."""

import contextlib
import io
import logging
import os
import random
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
from transforms.replay.twins import compare

import lamina


class Piece(NamedTuple):
    """Source code, in which `$` stands for a suffix of the piece's own."""

    setup: str
    # Statements that may assign to the tensor `x`, or add to the dict `out`.
    body: str
    # Each runs between two calls, with a number `n` that is new each time. `last` is the latest result.
    changes: tuple[str, ...]


def statements(setup, body, *changes):
    return Piece(setup, body, changes)


def number(setup, expression, *changes):
    return Piece(setup, f"x = x * 0.5 + ({expression})", changes)


PRELUDE = """
import contextvars, dataclasses, enum, functools, logging, os, random, threading, types
from collections import OrderedDict, defaultdict, deque, namedtuple
import numpy as np
import lamina
from lamina import nn

class Box:
    pass

last = None
lamina.default_generator.set_offset(1000)
"""

CLOSURE = """
def make$():
    k = 1
    def put(value):
        nonlocal k
        k = value
    return (lambda: k), put
get$, put$ = make$()
"""
FAMILY = "class Base$:\n    k = 1\n    def get(self): return 2\nclass Child$(Base$): pass\ns$ = Child$()"
LAYER = "m$ = nn.Linear(4, 4); handles$ = []"
UNHOOK = "handles$ and handles$.pop().remove()"

# A function with only these can be replayed.
READS = {
    "global": number("k$ = 1", "k$", "k$ = n", "k$ = n / 4", "k$ = True", "k$ = lamina.full((4,), n / 2)"),
    "builtin": number("", "abs(-1)", "abs = lambda _, n=n: n", "globals().pop('abs', None)"),
    "closure": number(CLOSURE, "get$()", "put$(n)", "get$, put$ = make$()"),
    "default": number(
        "def g$(a=1, *, b=2): return a - b",
        "g$()",
        "g$.__defaults__ = (n,)",
        "g$.__kwdefaults__['b'] = n",
        "g$.__code__ = (lambda a, *, b: a + b).__code__",
    ),
    "mutable default": number("def g$(a=[1]): return sum(a)", "g$()", "g$.__defaults__[0].append(n)"),
    "function attribute": number("def g$(): pass", "getattr(g$, 'k', 1)", "g$.k = n", "vars(g$).clear()"),
    "attribute": number("s$ = Box(); s$.k = 1", "s$.k", "s$.k = n", "vars(s$)['k'] = n", "s$.__dict__ = {'k': n}"),
    "missing attribute": number("s$ = Box()", "hasattr(s$, 'k') * 2", "s$.k = n", "s$ = Box()"),
    "class attribute": number(FAMILY, "s$.k", "Base$.k = n", "Child$.k = n", "s$.k = n", "s$ = Child$()"),
    "base class": number(FAMILY, "Child$.k", "Base$.k = n", "Child$.__bases__ = (type('Other', (Base$,), {'k': n}),)"),
    "class": number(FAMILY, "isinstance(s$, Child$) * 2", "s$.__class__ = Base$", "s$.__class__ = Child$"),
    "patched method": number(
        FAMILY,
        "s$.get()",
        "Base$.get = lambda self, n=n: n",
        "Child$.get = lambda self: super(Child$, self).get() + 1",
        "s$.get = lambda n=n: n",
    ),
    "bound method": number(
        "class S$:\n    k = 1\n    def get(self): return self.k\nother$, s$ = S$(), S$(); get$ = s$.get",
        "other$.get() + get$()",
        "s$.k = n",
        "get$ = other$.get",
    ),
    "property": number(FAMILY, "s$.k", "Base$.k = property(lambda self: self.j); s$.j = n", "s$.j = n"),
    "slot": number(
        "class S$: __slots__ = ('k',)\ns$ = S$()", "getattr(s$, 'k', 1)", "s$.k = n", "s$.k = 0; del s$.k", "s$ = S$()"
    ),
    "dataclass": number(
        "S$ = dataclasses.make_dataclass('S', ['k']); s$ = S$(1)", "dataclasses.replace(s$).k", "s$.k = n"
    ),
    "named tuple": number("S$ = namedtuple('S', 'k'); s$ = S$(1)", "s$.k", "del s$; s$ = S$(n)"),
    "namespace": number("s$ = types.SimpleNamespace(k=1)", "sum(vars(s$).values())", "s$.k = n", "s$.j = n"),
    "module": number("s$ = types.ModuleType('s'); s$.k = 1", "s$.k", "s$.k = n"),
    "enum": number("E$ = enum.Enum('E', 'A B'); s$ = E$.A", "s$.value", "s$ = E$.B", "s$ = E$.A"),
    "partial": number("s$ = functools.partial(pow, 2, exp=1)", "s$()", "s$.keywords['exp'] = n % 5"),
    "cache": number("k$ = 1; g$ = functools.cache(lambda: k$)", "g$()", "k$ = n", "k$ = n; g$.cache_clear()"),
    "dict key": number("s$ = {}", "s$.get('k', 1) + ('j' in s$)", "s$['k'] = n", "s$['j'] = n", "s$.clear()"),
    "dict order": number("s$ = {1: 0, 2: 0}", "next(iter(s$))", "s$[1] = s$.pop(1)", "s$[2] = s$.pop(2)"),
    "ordered dict": number(
        "s$ = OrderedDict(a=1, b=2)", "[*s$.values()][0]", *[f"s$.move_to_end('{k}')" for k in "ab"]
    ),
    "default dict": number("s$ = defaultdict(int)", "s$['k']", "s$['k'] = n", "s$.clear()"),
    "list": number("s$ = [1, 2]", "s$[0] + len(s$)", "s$[0] = n", "s$.append(n)", "s$.reverse()"),
    "nested": number("s$ = {'a': ([1],)}", "max(*s$['a'])", "s$['a'][0].append(n)", "del s$['a']; s$['a'] = ([n],)"),
    "loop": statements("s$ = [1]", "for k in s$: x = x.sin() + k", "s$[-1] = n", "s$[1:] = [n]", "s$[:] = [n]"),
    "set": number("s$ = {1}", "sum(s$) + (3 in s$)", "s$.add(n)", "s$.pop(); s$.add(n)", "s$ ^= {3, 0}; s$.add(1)"),
    "deque": number("s$ = deque([1, 2], 3)", "s$[0]", "s$.rotate()", "s$.appendleft(n)"),
    "text": number("s$ = 'a'", "len(f'{s$}!')", "s$ += 'b'"),
    "context variable": number("s$ = contextvars.ContextVar('s', default=1)", "s$.get()", "s$.set(n)"),
    "thread-local": number("s$ = threading.local()", "getattr(s$, 'k', 1)", "s$.k = n", "vars(s$).clear()"),
    "environment": number(
        "", "int(os.getenv('SCALE$', '1'))", "os.environ['SCALE$'] = str(n)", "os.environ.pop('SCALE$', None)"
    ),
    "argument": number("", "options['k']", "options['k'] = n", "options = {'k': n / 2}"),
    "tensor": number(
        "w$ = lamina.ones(4)",
        "w$",
        "w$.add_(n)",
        "w$.data = lamina.full((4,), n / 2)",
        "w$.data = lamina.arange(8.0)[n % 2 :: 2]",
        "w$.data.mul_(2)",
        "w$.numpy()[0] = n",
        "w$ = lamina.full((1,), n / 2)",
    ),
    "tensor attribute": number("w$ = lamina.ones(4); w$.k = 1", "w$ * w$.k", "w$.k = n"),
    "mask": number("w$ = lamina.ones(4).bool()", "1 if w$.all() else 2", "w$.logical_not_()"),
    "layer": statements(
        LAYER,
        "x = m$(x.float())",
        "m$.bias = None",
        "m$.weight = nn.Parameter(lamina.eye(4) * n)",
        "m$.weight.data = lamina.eye(4) / n",
        "m$.requires_grad_(n % 2 == 0)",
        "m$.forward = lambda x, n=n: x + n",
    ),
    "forward hook": statements(
        LAYER,
        "x = m$(x.float())",
        "handles$.append(m$.register_forward_hook(lambda m, i, o, n=n: o + n))",
        "handles$.append(m$.register_forward_pre_hook(lambda m, i: i[0] / 2))",
        UNHOOK,
    ),
    "backward": statements(
        "w$ = nn.Parameter(lamina.ones(4)); w$.grad = lamina.zeros(4); handles$ = []",
        "if lamina.is_grad_enabled(): (w$ * x.detach()).sum().backward()",
        "w$.grad = None",
        "w$.grad = lamina.full_like(w$, n)",
        "handles$.append(w$.register_hook(lambda g: g * 2))",
        UNHOOK,
    ),
    "training": statements("m$ = nn.Dropout(0.25)", "x = m$(x)", "m$.train(not m$.training)", "m$.p = 1 / n"),
    "running statistics": statements(
        "m$ = nn.BatchNorm1d(4)", "out['norm'] = m$(x.float())", "m$.train(not m$.training)", "m$.momentum = 1 / n"
    ),
    "grad mode": number(
        "w$ = nn.Parameter(lamina.ones(4))", "w$", "lamina.set_grad_enabled(not lamina.is_grad_enabled())"
    ),
    "default dtype": statements(
        "", "out['ones'] = lamina.ones(2)", *[f"lamina.set_default_dtype(lamina.float{bits})" for bits in (32, 64)]
    ),
    "draw": number("", "lamina.rand(4)", "lamina.manual_seed(n).set_offset(1000)", "lamina.rand(n)"),
    "generator": number(
        "g$ = lamina.Generator().manual_seed(999).set_offset(1000)",
        "lamina.randn(4, generator=g$)",
        "g$.manual_seed(n * 999).set_offset(1000)",
    ),
    "write": statements("w$ = lamina.zeros(2, 4)", "w$[0].add_(x.detach()[1]); out['row'] = w$[1]", "w$.zero_()"),
    "result": statements(
        "",
        "out['new'] = [lamina.tensor([1.0]), {}, x, x[0], Box()]",
        "last['new'][0].add_(n); last['new'][1]['k'] = last['new'][4].k = n; last['new'].clear()",
    ),
    "quiet log": statements("", "logger.debug('at %s', 'work')", "logger.setLevel(10)", "logger.setLevel(20)"),
    "rare append": statements("s$ = []; k$ = False", "if k$: s$.append(x)", "k$ = not k$"),
    "equal store": statements("s$ = Box()", "s$.k = 1", "s$.k = n", "s$ = Box()"),
}

# With any of these, the Python has to run.
EFFECTS = {
    "array element": number("s$ = np.ones(2)", "float(s$[0])", "s$[0] = n"),
    "iterator": number("s$ = iter(range(999))", "next(s$)", "next(s$)"),
    "Python's generator": number("g$ = (k % 3 for k in range(999))", "next(g$)", "next(g$)"),
    "Python's random": number("", "random.random()", "random.seed(n)"),
    "NumPy's random": number("", "np.random.rand()", "np.random.seed(n)"),
    "print": statements("k$ = 1", "print(k$)", "k$ = n"),
    "log": statements("k$ = 1", "logger.warning('%s', k$)", "k$ = n"),
    "append": statements("s$ = []", "s$.append(x.detach())", "s$.clear()"),
    "full deque": statements("s$ = deque([0], 1)", "s$.append(x.shape[0])", "s$.append(n)"),
    "count": statements("k$ = 0", "global k$; k$ += 1; x = x + k$", "k$ = n"),
    "attribute store": statements("s$ = Box()", "s$.latest = x", "s$ = Box()"),
    "item store": statements("s$ = {'k': 0}", "s$['k'] += 1", "s$['k'] = n"),
    "class store": statements(FAMILY, "Base$.k += 1", "Base$.k = n"),
    "item": number("", "x.sum().item() > 0", "pass"),
}

# Ways to get to a piece's statements, which are the body of `part$(x, out, options)`.
ROUTES = [
    "x = part$(x, out, options)",
    "x = functools.partial(part$, out=out, options=options)(x)",
    "x, = [part$(each, out, options) for each in [x]]",
    "x = next(map(lambda each: part$(*each), [(x, out, options)]))",
    "try: x = part$(x, **dict(out=out, options=options))\n    finally: out['done'] = True",
]


def source_of(pieces, chance):
    parts, calls = [PRELUDE], []
    for index, piece in enumerate(pieces):
        part = f"{piece.setup}\ndef part$(x, out, options):\n    {piece.body}\n    return x"
        parts.append(part.replace("$", f"_{index}"))
        calls.append(chance.choice(ROUTES).replace("$", f"_{index}"))
    return "\n".join(
        [*parts, "def f(x, options):\n    " + "\n    ".join(["out = {}", *calls, "return out | {'x': x}"])]
    )


@contextlib.contextmanager
def fresh_process_state():
    """Gives a logger, and the text that is printed or logged."""
    logger, text, states = logging.getLogger(__name__), io.StringIO(), (random.getstate(), np.random.get_state())
    logger.setLevel(logging.INFO)
    random.seed(0)
    np.random.seed(0)
    try:
        with (
            mock.patch.dict(os.environ),
            mock.patch.object(logger, "handlers", [logging.StreamHandler(text)]),
            contextlib.redirect_stdout(text),
            lamina.enable_grad(),
        ):
            yield logger, text
    finally:
        lamina.set_default_dtype(lamina.float32)
        random.setstate(states[0])
        np.random.set_state(states[1])


def run(twin, source, schedule):
    with fresh_process_state() as (logger, text):
        exec(source, world := {"__name__": "generated", "logger": logger, "options": {"k": 1}})
        for n, (change, calls) in enumerate(schedule, 2):
            exec(f"n = {n}\n{change}", world)
            for call in range(calls):
                x = lamina.tensor([[1.0, -2, 3, call], [0.5, n, -1, 2]], dtype=lamina.float32)
                world["last"] = result = twin.call(world["f"], x, world["options"])
                assert result is not None, twin.seen[-1]
                if result["x"].requires_grad and lamina.is_grad_enabled():
                    result["x"].sum().backward()
                twin.see({name: x for name, x in world.items() if name[:2] in ("k_", "s_", "w_")}, text.getvalue())
                twin.see([x.state_dict(keep_vars=True) for name, x in world.items() if name[:2] == "m_"])
                generators = [lamina.default_generator, *[x for x in world.values() if type(x) is lamina.Generator]]
                twin.see([x.get_offset() for x in generators], hash(random.getstate()[1]), np.random.get_state()[2])


def check(first, seed):
    """Gives the share of the calls that were replayed. Each change of the first piece is made, and some of others."""
    chance = random.Random(f"{first} {seed}")
    names = [first, *chance.sample(sorted(READS), 2)]
    chance.shuffle(names)
    pieces = [(READS | EFFECTS)[name] for name in names]
    changes = [
        change.replace("$", f"_{index}")
        for index, (name, piece) in enumerate(zip(names, pieces))
        for change in (piece.changes if name == first else [chance.choice(piece.changes)])
    ]
    chance.shuffle(changes)
    schedule = [(change, chance.randint(3, 5)) for change in ["pass", *changes]]
    source = source_of(pieces, chance)
    print(source, *schedule, sep="\n")  # pytest shows it after a failure
    # Studies that do not pay come ever more seldom, and most changes would find no replay to invalidate.
    with mock.patch("lamina.transforms.replay.paths._LONGEST_WAIT", 1):
        return compare(lambda twin: run(twin, source, schedule)) / sum(calls for _, calls in schedule)


@pytest.mark.parametrize("piece", READS)
def test_a_replay_sees_every_change(piece):
    assert check(piece, seed=0) >= 0.2


@pytest.mark.parametrize("piece", EFFECTS)
def test_effects_still_happen(piece):
    check(piece, seed=0)
