import copy
import gc
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from support import array, assert_close, draw

import lamina
from lamina import nn, trace


def test_the_function_is_called_once(device):
    calls = []

    def f(x, y):
        calls.append(1)
        return (x * y + 2).sum(0)

    traced = trace(f, draw(3, 4, device=device), draw(4, device=device))
    pairs = [(draw(3, 4, device=device, seed=seed), draw(4, device=device, seed=seed)) for seed in (1, 2)]
    for result, (x, y) in zip([traced(*pair) for pair in pairs], pairs):
        assert_close(result, (array(x) * array(y) + 2).sum(0))
    assert len(calls) == 1
    assert "mul(" in str(traced.graph)


@pytest.mark.parametrize(
    ("batch", "scale", "message"),
    [
        ({"x": [draw(3)]}, 1, r"batch\['x'\]\[0\] is float64\[3\] on reference, but was float64\[2\]"),
        ({"x": [draw(2).float()]}, 1, r"is float32\[2\] .* was float64\[2\]"),
        ({"x": [draw(2).to("meta")]}, 1, "on meta, but was .* on reference"),
        ({"x": [draw(2)]}, 2, "scale is 2, but was 1"),
        ({"x": [draw(2)]}, 1.0, "scale is 1.0, but was 1"),
        ({"x": [draw(2)]}, draw(), "scale is a tensor, but was 1"),
        ({"x": [None]}, 1, "is None, but was a tensor"),
        ({"x": []}, 1, "list of length 0, but was a list of length 1"),
        ({"y": [draw(2)]}, 1, r"keys \['y'\], but was .* \['x'\]"),
    ],
)
def test_other_arguments_are_refused(batch, scale, message):
    traced = trace(lambda batch, scale: batch["x"][0] * scale, {"x": [draw(2)]}, 1)
    with pytest.raises(RuntimeError, match=message):
        traced(batch, scale)


def test_bad_uses():
    with pytest.raises(TypeError, match="1 arguments, and got 2"):
        trace(lamina.neg, draw(2))(draw(2), draw(2))
    with pytest.raises(TypeError, match="NumPy array"):
        trace(lamina.tensor, np.ones(2))
    with pytest.raises(TypeError, match=r"result\[0\] is a set"):
        trace(lambda x: [{x}], draw(2))
    with pytest.raises(RuntimeError, match="must use one"):
        trace(lambda x: (x + 1).to("meta"), draw(2))


@dataclass(frozen=True)
class Box:
    content: object


def test_nested_results_and_views():
    pair = namedtuple("pair", "whole part")

    def f(box):
        x = box.content
        y = x * 2
        return {"views": pair(y, y.T[1]), "input": [x, x[1:]], "rest": Box((None, x.shape, x.max(0)))}

    x = draw(3, 2, seed=1)
    result = trace(f, Box(draw(3, 2)))(Box(x))
    assert_close(result["views"].part, 2 * array(x)[:, 1])
    assert result["views"].part._storage is result["views"].whole._storage
    assert [each.data_ptr() for each in result["input"]] == [x.data_ptr(), x[1].data_ptr()]
    assert result["rest"].content[:2] == (None, (3, 2))
    assert_close(result["rest"].content[2].values, array(x).max(0))
    assert trace(lambda x: x.T, x)(x).stride() == (1, 2)


def test_other_strides_are_copied_in_and_out():
    traced = trace(lambda x, y: x.add_(y.view(-1)[1]), draw(2, 2), draw(2, 2))
    x, y = draw(2, 4, seed=1), draw(2, 2, seed=2).T
    expected = array(x.clone())
    expected[:, ::2] += array(y)[0, 1]
    assert traced(x[:, ::2], y).data_ptr() == x.data_ptr()
    assert_close(x, expected)
    with pytest.raises(RuntimeError, match=r"argument y shares memory"):
        traced(y.T, y)


def update(a, b):
    a.mul_(2)
    return a + b


@pytest.mark.parametrize("start", [0, 1, 3])
def test_aliases_count_when_it_runs_and_not_when_it_is_traced(start):
    example = draw(3)
    traced = trace(update, example, example)
    x, y = draw(6), draw(6)
    assert_close(traced(x[:3], x[start : start + 3]), update(y[:3], y[start : start + 3]))
    assert_close(x, y)


def test_an_input_that_is_also_closed_over():
    weight = lamina.ones(2, device="reference")
    traced = trace(lambda x: update(x, weight), weight)
    assert traced(weight.clone()).tolist() == [3, 3]
    assert traced(weight).tolist() == [4, 4]


def test_shared_memory():
    memory = np.arange(4.0)
    a, b = lamina.from_numpy(memory[:3]), lamina.from_numpy(memory[1:])
    traced = trace(update, a, b)
    memory += 1
    assert traced(a, b).tolist() == [6, 10, 10]
    assert memory.tolist() == [2, 4, 6, 4]


def test_weights_are_read_afresh():
    model, x = nn.Linear(8, 64), lamina.randn(4, 8)
    _other, traced = trace(model, x), trace(model, x)

    def check():
        assert_close(result := traced(x), array(x) @ array(model.weight.clone()).T + array(model.bias.clone()))
        assert result.requires_grad

    check()
    model.weight.data.mul_(2)
    check()
    model.weight.data = lamina.randn(64, 8)
    check()
    shared = model.weight.detach().numpy()
    check()
    shared += 1
    check()
    model.double()
    with pytest.raises(RuntimeError, match=r"was float32.* is now float64.*trace it again"):
        traced(x)


def test_tracing_and_calling_do_not_scan_the_heap(monkeypatch):
    model, x = nn.Linear(2, 2), lamina.ones(1, 2)
    for name in ("get_objects", "get_referrers"):
        monkeypatch.setattr(gc, name, lambda *_: pytest.fail("it scanned the heap"))
    traced = trace(model, x)
    model.weight.data = lamina.zeros(2, 2)
    traced(x).sum().backward()
    assert_close(traced(x)[0], model.bias)
    assert model.weight.grad.tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize("mode", [lamina.enable_grad, lamina.no_grad])
@pytest.mark.parametrize(
    "use",
    [
        lambda w: w,
        lambda w: w.t(),
        lambda w: w.view(-1),
        lambda w: w[1],
        lambda w: w.unbind()[1],
        lambda w: w.data,
        lambda w: w.detach(),
        lambda w: w.as_strided((3,), (1,), 1),
        lambda w: w.conj(),
        lambda w: w.conj().imag,
        lambda w: w.real,
        lambda w: w.view(lamina.float64),
        lambda w: nn.Parameter(w),
        lambda w: w.as_subclass(nn.Parameter),
        lambda w: lamina.Tensor._make_subclass(nn.Parameter, w),
        lambda w: copy.copy(w),
        lambda w: w.new_empty(0).set_(w.untyped_storage()),
        lambda w: w.new_empty(0).set_(w),
        lambda w: w.to("cpu"),
        lambda w: lamina.vmap(lambda row: row)(w),
        lambda w: trace(lambda y: y.T, w)(w),
        lambda w: trace(lambda: w.T)(),
    ],
)
def test_a_weight_is_followed_however_its_memory_is_reached(use, mode):
    weight, other = (draw(2, 2, dtype=lamina.complex128, seed=seed) for seed in range(2))
    with mode():
        use(weight)  # so that a view's layout is cached
        traced = trace(lambda: use(weight) * 2)
        weight.data = other
        assert_close(traced(), use(other) * 2)


def test_an_alias_that_the_function_does_not_use_may_part_from_a_weight():
    weight = lamina.ones(2, device="reference")
    alias, traced = weight.detach(), trace(lambda: weight * 2)
    alias.data = weight * 5
    assert traced().tolist() == [2, 2]


def test_a_cache_is_written_on_each_call_and_not_by_tracing():
    cache, weight = lamina.zeros(3, 2, device="reference"), lamina.ones(2, device="reference", requires_grad=True)

    def step(x, position):
        cache[position] = x * weight
        return cache.sum(0)

    x, positions = lamina.ones(1, 2, device="reference"), lamina.arange(4, device="reference")
    traced = trace(step, x, positions[:1])
    assert (cache._version, cache.requires_grad, cache.sum().item()) == (0, False, 0)
    with lamina.no_grad():
        assert [traced(x, positions[n : n + 1])[0].item() for n in range(2)] == [1, 2]
    traced(x, positions[2:3]).sum().backward()
    assert (cache._version, cache.sum().item(), weight.grad.tolist()) == (3, 6, [1, 1])
    with pytest.raises(IndexError, match="index 3 is out of range"):
        traced(x, positions[3:])


def test_a_write_invalidates_what_autograd_saved():
    x, weight = draw(2), draw(2).requires_grad_()
    traced, y = trace(lambda x: x.add_(1), x), (x * weight).sum()
    traced(x)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.backward()
    with pytest.raises(RuntimeError, match="writes to x, which requires grad"):
        traced(weight)


def test_tensors_that_the_function_makes_are_new_on_each_call():
    def f(x):
        total, part = x.new_tensor([1.0, 2.0]), lamina.zeros_like(x)
        total += x
        part[0] = x[0]
        return total, part, x.new_tensor(5.0)

    x = lamina.ones(2, device="reference")
    traced = trace(f, x)
    first = traced(x)
    first[2].zero_()
    assert [each.tolist() for each in traced(x * 2)] == [[3, 4], [2, 0], 5]
    assert [each.tolist() for each in first] == [[2, 3], [1, 0], 0]


def test_gradients_inside():
    def force(x):
        return lamina.autograd.grad((x.requires_grad_() ** 3).sum(), x)[0]

    example, x = draw(3), draw(3, seed=1)
    assert_close(trace(force, example)(x), 3 * array(x) ** 2)
    assert not example.requires_grad
    weight = draw(3).requires_grad_()
    assert_close(trace(lambda x: lamina.autograd.grad((x * weight).sum(), weight)[0], example)(x), x)
    with pytest.raises(RuntimeError, match=r"sets a tensor's \.grad"):
        trace(lambda x: (x * weight[:]).sum().backward(), x)
    assert weight.grad is None


def test_backward_into_a_leaf_of_its_own():
    weight = draw(3)

    def gradients(x):
        x, w = x.detach().requires_grad_(), weight.detach().requires_grad_()
        (x * w).sum().backward()
        return x.grad, w.grad

    x = draw(3, seed=1)
    for actual, expected in zip(trace(gradients, x)(x), (weight, x)):
        assert_close(actual, expected)


CLOSED = draw(1)


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (lambda x: x.item(), "reads a tensor's value"),
        (lambda x: x[x > 0], "reads a tensor's value"),
        (lambda x: CLOSED.item(), "reads a tensor's value"),
        (lambda x: CLOSED.numpy(), "reads a tensor's value"),
        (lambda x: lamina.randn_like(x).item(), "reads a tensor's value"),
        (lambda x: int(lamina.default_generator.get_offset()), "reads a generator's state"),
    ],
)
def test_reads_raise_and_leave_nothing_behind(bad, reason):
    counter, random_state = lamina.zeros(1, device="reference"), lamina.get_rng_state()
    with pytest.raises(RuntimeError, match=reason):
        trace(lambda x: (counter.add_(1), bad(x)), draw(1))
    assert (counter.item(), counter._version) == (0, 0)
    assert lamina.get_rng_state().tolist() == random_state.tolist()


def test_a_tensor_that_escapes_has_no_value():
    kept = []
    trace(lambda x: kept.append(x + 1), draw(1))
    with pytest.raises(RuntimeError, match="made while a function was traced"):
        kept[0].item()


def test_inside_compile_and_trace():
    x, total = lamina.ones(2, device="reference"), lamina.zeros(2, device="reference")
    with lamina.fusion():
        pending = x * 3
        inner = trace(lamina.compile(lambda y: total.add_(y * pending) * 1), x)
        result = inner(x + 1) + 1
        doubled = trace(update, x, x)(pending, pending)
    assert (result.tolist(), total.tolist(), doubled.tolist()) == ([7, 7], [6, 6], [12, 12])
    version, outer = total._version, trace(lambda y: inner(y) + inner(y), x)
    assert total._version == version
    assert outer(x).tolist() == [30, 30]


def test_an_op_with_two_destinations_inside_compile():
    both = lamina.fused(lambda x: (x + 1, x * 3))
    x, a, b = (lamina.ones(2, device="reference") for _ in range(3))
    lamina.compile(trace(lambda x: both(x, out=(a, b)), x))(x)
    assert (a.tolist(), b.tolist()) == ([2, 2], [3, 3])


def test_clearing_the_caches_changes_nothing():
    x = draw(2)
    traced = trace(lamina.neg, x)
    lamina.caches.clear()
    assert_close(traced(x), -array(x))
