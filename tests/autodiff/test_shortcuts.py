"""A call that takes its shortcut must be indistinguishable from one that runs its Python."""

import gc
import sys
import threading
import warnings
import weakref
from contextlib import contextmanager, suppress

import numpy as np
import pytest

import lamina
from benchmarks.op_calls import call_of, leaves_in, op_names, scope_for
from lamina import nn
from lamina.autodiff.shortcuts.following import CALLS_BEFORE_LEARNING
from lamina.autodiff.tape.nodes import stop_watching, watch
from lamina.nn import functional as F

# Their values are not set.
UNSET = {"empty", "empty_like", "empty_permuted", "empty_strided"}
# These refuse to be differentiated.
UNTRACKED = {"igamma", "igammac", "special.gammainc", "special.gammaincc", "special.zeta"}


@contextmanager
def without_shortcuts():
    watch(watcher := lambda node: None)
    try:
        yield
    finally:
        stop_watching(watcher)


def learn(function, *args):
    for _ in range(CALLS_BEFORE_LEARNING):
        function(*args)


def frames_of(function, *args):
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return names


def tensors_in(x):
    return (
        [x]
        if lamina.is_tensor(x)
        else [y for item in x for y in tensors_in(item)]
        if isinstance(x, tuple | list)
        else []
    )


def observed(name, seed, is_tracked):
    """All that can be seen of one call, and of its backward."""
    lamina.manual_seed(seed)
    scope = scope_for(lamina, call := call_of(name), "small", "float32", seed)
    leaves, given = leaves_in(lamina, scope) if is_tracked else [], tensors_in(list(scope.values()))
    with warnings.catch_warnings(record=True, action="always") as caught:
        results = tensors_in(returned := eval(call, scope))
    seen = [type(returned), len(caught), lamina.get_rng_state().tolist(), [x._version for x in given]]
    for x in results:
        seen += x.dtype, x.shape, x.stride(), x.requires_grad, x.grad_fn and x.grad_fn.name()
        seen += [(x is other, x._base is other, x._storage is other._storage and x._offset) for other in given]
        seen += [] if name in UNSET else [x.numpy(force=True).tobytes()]
    if tracked := [x for x in results if x.requires_grad][:1]:
        with suppress(RuntimeError):  # a few have no derivative
            gradients = lamina.autograd.grad(tracked, leaves, lamina.ones_like(tracked[0]), allow_unused=True)
            seen += [x if x is None else (x.stride(), x.numpy(force=True).tobytes()) for x in gradients]
    return seen


@pytest.mark.parametrize("part", range(8))
def test_every_op_does_the_same_by_its_shortcut(part):
    with lamina.device("reference"):
        for name in list(op_names())[part::8]:
            for is_tracked in (False,) if name in UNTRACKED else (False, True):
                for _ in range(CALLS_BEFORE_LEARNING):
                    observed(name, 0, is_tracked)
                quick = observed(name, 1, is_tracked)
                with without_shortcuts():
                    assert quick == observed(name, 1, is_tracked), name


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x + x,
        lambda x: x[1:, None, ::2],
        lambda x: x.view(6, 4),
        lambda x: x.sum(0),
        lambda x: lamina.cat([x, x], dim=1),
        lambda x: F.layer_norm(x, (6,)),
        lambda x: F.cosine_similarity(x, x),
        lambda x: lamina.zeros(3, 4),
    ],
)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_call_that_has_recurred_takes_one_frame(call, requires_grad):
    learn(call, x := lamina.randn(4, 6, requires_grad=requires_grad))
    assert frames_of(call, x) in (["<lambda>", "call"], ["<lambda>", "__call__"])


def test_equal_numbers_of_other_types_or_signs_have_other_shortcuts():
    for value, dtype in ((1, lamina.int64), (True, lamina.bool), (1.0, lamina.float32)):
        for _ in range(2 * CALLS_BEFORE_LEARNING):
            assert lamina.full((2,), value).dtype is dtype
    learn(lamina.full, (2,), 0.0)
    assert lamina.full((2,), -0.0).signbit().all()
    learn(lamina.Tensor.view, x := lamina.ones(4), 2, 2)
    with pytest.raises(TypeError):
        x.view(2.0, 2)


def test_numbers_that_are_operands_may_change():
    x = lamina.ones(3)
    learn(lambda: (x * 2, 2.0 - x, lamina.lerp(x, x * 0, 0.5)))
    for n in range(3, 30):
        assert (x * n).tolist() == [n] * 3 and (n + 0.5 - x).tolist() == [n - 0.5] * 3
    assert "dispatch" not in frames_of(lambda: x * 77)


def test_operands_that_were_one_tensor_may_be_two():
    x, y = lamina.ones(3), lamina.full((3,), 2.0)
    learn(lamina.cat, [x, x])
    assert lamina.cat([x, y]).tolist() == [1, 1, 1, 2, 2, 2]


def test_a_write_minds_where_its_operand_lies():
    def shifted(values, to, source):
        values[to : to + 4].add_(values[source : source + 4])
        return values.tolist()

    for _ in range(2 * CALLS_BEFORE_LEARNING):
        assert shifted(lamina.arange(6), 1, 1) == [0, 2, 4, 6, 8, 5]
    assert shifted(lamina.arange(6), 1, 0) == [0, 1, 3, 5, 7, 5]


def test_assigning_a_row_to_itself_teaches_nothing_of_other_rows():
    x = lamina.arange(6).view(3, 2)
    learn(x.__setitem__, 0, x[0])
    x[0] = x[1]
    assert x.tolist() == [[2, 3], [2, 3], [4, 5]]


def test_writes_are_counted_and_checked():
    def write(x):
        x.mul_(2)

    learn(write, lamina.ones(3))
    y = (x := lamina.ones(3)) * lamina.ones(3, requires_grad=True)
    write(x)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()
    learn(lambda: write(lamina.ones(3, requires_grad=True).clone()))
    with pytest.raises(RuntimeError, match="leaf"):
        write(lamina.ones(3, requires_grad=True))


def test_a_view_follows_a_write_to_its_base():
    for _ in range(2 * CALLS_BEFORE_LEARNING):
        base, weight = lamina.zeros(2, 3), lamina.ones(3, requires_grad=True)
        row = base[1]
        base += weight * 2
        (row * 3).sum().backward()
        assert weight.grad.tolist() == [6, 6, 6]


def test_settings_are_heeded():
    x, make = lamina.ones(3, requires_grad=True), lambda: lamina.ones(2)
    learn(lambda: (make(), x.exp(), x[None] @ x[:, None]))
    with lamina.no_grad():
        assert not x.exp().requires_grad
    with lamina.device("meta"):
        assert make().is_meta
    with lamina.autocast("cpu"):
        assert (x[None] @ x[:, None]).dtype is lamina.bfloat16
    lamina.set_default_dtype(lamina.float64)
    try:
        assert make().dtype is lamina.float64
    finally:
        lamina.set_default_dtype(lamina.float32)


def test_checks_of_values_still_raise():
    table, chances = lamina.ones(4, 2), lamina.full((3,), 0.5)
    learn(lambda: (table[lamina.tensor([1, 2])], lamina.bernoulli(chances), lamina.view_as_complex(table[:3])))
    with pytest.raises(IndexError, match="index 4 is out of range"):
        table[lamina.tensor([1, 4])]
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        lamina.bernoulli(chances * 3)
    with pytest.raises(RuntimeError, match="whole"):
        lamina.view_as_complex(table.flatten()[1:7].view(3, 2))


def test_draws_follow_the_stream():
    def draws():
        generator = lamina.Generator().manual_seed(0)
        lamina.manual_seed(0)
        return [
            [*F.dropout(lamina.ones(9)).tolist(), *lamina.randn(2, generator=generator).tolist()] for _ in range(30)
        ]

    with without_shortcuts():
        expected = draws()
    assert draws() == expected


def test_a_warning_comes_every_time_at_the_callers_line():
    for _ in range(2 * CALLS_BEFORE_LEARNING):
        with pytest.warns(UserWarning, match="no dim was given") as caught:
            F.softmin(lamina.ones(2, 2))
        assert caught[0].filename == __file__


def test_a_constant_is_each_calls_own():
    for _ in range(2 * CALLS_BEFORE_LEARNING):
        assert lamina.add(1, 2).add_(1).item() == 4


def test_a_subclass_keeps_its_methods():
    class Loud(lamina.Tensor):
        def exp(self):
            return lamina.zeros(())

    learn(lambda: lamina.ones(2).exp())
    assert lamina.ones(2).as_subclass(Loud).exp().ndim == 0


def test_nothing_is_kept_or_leaked():
    layer, x = nn.Linear(3, 3), lamina.ones(2, 3)

    def step():
        y = layer(x).view(-1)[1:].chunk(2)[0].tanh()
        y.sum().backward()
        with suppress(IndexError):
            x[lamina.tensor([5])]
        return weakref.ref(y), weakref.ref(y._storage)

    learn(step)
    learn(step)
    gc.collect()
    watched = x, x._storage, x._spec, layer.weight, layer.weight._history.edge
    counts, blocks = list(map(sys.getrefcount, watched)), sys.getallocatedblocks()
    assert all(each() is None for _ in range(500) for each in step())
    gc.collect()
    assert list(map(sys.getrefcount, watched)) == counts and sys.getallocatedblocks() < blocks + 200


def test_threads_learn_at_once():
    results, x = {}, lamina.arange(12.0).view(3, 4)

    def work(number):
        results[number] = [F.normalize(x[:, : 1 + n % 4] + number).numpy() for n in range(200)]

    threads, interval = [threading.Thread(target=work, args=(n,)) for n in range(4)], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    finally:
        sys.setswitchinterval(interval)
    for number, found in results.items():
        for n, values in enumerate(found):
            rows = x.numpy()[:, : 1 + n % 4] + number
            np.testing.assert_allclose(values, rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12), 1e-6)
    assert len(results) == 4


def test_a_size_that_is_read_may_differ_on_each_call():
    rng = np.random.default_rng(0)
    for _ in range(12 * CALLS_BEFORE_LEARNING):
        x = lamina.tensor(values := rng.integers(0, 3, (2, 3)))
        assert x[x > 0].tolist() == x.masked_select(x > 0).tolist() == values[values > 0].tolist()
        assert x.nonzero().tolist() == np.argwhere(values).tolist()
        np.testing.assert_array_equal(lamina.stack(x.unique(return_counts=True)), np.unique(values, return_counts=True))
        assert x.flatten().bincount().tolist() == np.bincount(values.ravel()).tolist()
