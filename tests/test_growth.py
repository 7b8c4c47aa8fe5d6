"""Work grows no faster than the job. It is counted, in lines of Python and in elements written, and never timed."""

import gc
import sys
from functools import partial

import pytest
from support import assert_close, draw

import lamina
from lamina.compiler.passes.fusion import fuse
from lamina.core import primitives as p
from lamina.core.memory.pool import host_pool
from lamina.devices.common.arena import plan_memory
from lamina.devices.reference import primitives as reference


def lines_run(function):
    count, outer = 0, sys.gettrace()

    def note(*_):
        nonlocal count
        count += 1
        return note

    sys.settrace(note)
    try:
        function()
    finally:
        sys.settrace(outer)
    return count


def test_planning_memory_is_linear_when_every_buffer_is_saved_for_backward():
    def work(count):
        uses = [[n] for n in (*range(count), *reversed(range(count)))]
        return lines_run(lambda: plan_memory(dict.fromkeys(range(count), 64), uses))

    assert work(500) < 11 * work(50)


def test_fusing_is_linear_when_every_step_reads_one_bias():
    def work(steps):
        def run(x, weight, bias):
            for _ in range(steps):
                x = x @ weight + bias
            return x

        graph = lamina.trace(run, draw(2, 2), draw(2, 2), draw(2)).graph
        return lines_run(lambda: fuse(graph, 16))

    assert work(300) < 11 * work(30)


@pytest.mark.parametrize(
    "differentiate",
    [lambda f, xs: lamina.autograd.grad(f(*xs), xs), lambda f, xs: lamina.func.jacrev(f, (0, 1, 2))(*xs)],
)
def test_the_backward_of_stack_goes_through_its_operands_once(differentiate, monkeypatch):
    monkeypatch.setattr(p.stack, "transpose_rule", None)  # it takes all the operands, for each of them
    weights, parts = draw(2, 3), [draw(2, seed=n).requires_grad_() for n in range(3)]
    for n, gradient in enumerate(differentiate(lambda *xs: (lamina.stack(xs, 1) * weights).sum(), parts)):
        assert_close(gradient, weights[:, n])


def by_rows(x, y):
    """Each step reads rows of two tensors, one of which earlier steps wrote. Their cotangents start as one tensor."""
    states, doubled = y * 1, x * 2
    for step in range(1, x.shape[1]):
        states[:, step] = (doubled[:, step] + states[:, step - 1]).tanh()
    return (states + doubled).square().sum()


def unbound(x, y):
    states = [y[:, 0]]
    for each in (2 * x).unbind(1)[1:]:
        states.append((each + states[-1]).tanh())
    return (lamina.stack(states, 1) + 2 * x).square().sum()


def gradients_of(function, steps, mode=lambda function: function):
    inputs = [draw(2, steps, 3, seed=seed).requires_grad_() for seed in range(2)]
    return mode(lambda *inputs: lamina.autograd.grad(function(*inputs), inputs))(*inputs)


@pytest.mark.parametrize("mode", [lambda function: function, lamina.compile], ids=["eager", "compiled"])
def test_a_loop_over_rows_has_a_linear_backward(mode, monkeypatch):
    written, evaluate = [], reference.evaluate

    def counting(call, operands):
        is_in_place = call.primitive is p.overlay and call.inputs[0].coincides(call.outputs[0])
        written.append((call.inputs[1] if is_in_place else call.outputs[0]).spec.numel)
        return evaluate(call, operands)

    def work(steps):
        written.clear()
        gradients_of(by_rows, steps, mode)
        return sum(written)

    monkeypatch.setattr(reference, "evaluate", counting)
    lamina.caches.clear()
    assert 0 < work(80) < 5 * work(20)
    lamina.caches.clear()


@pytest.mark.parametrize("mode", [lambda function: function, lamina.compile], ids=["eager", "compiled"])
def test_a_loop_over_rows_has_the_right_gradients(mode):
    for found, expected in zip(gradients_of(by_rows, 20, mode), gradients_of(unbound, 20)):
        assert_close(found, expected)


def test_a_loop_over_rows_leaves_alone_the_cotangents_that_others_hold():
    x, given = draw(20, 3).requires_grad_(), draw(20, 3, seed=1)
    y, seen = x * 1, []
    rows = sum(y[n].sum() for n in range(20))
    for n in range(4):
        y[n] = 0
        if n == 1:
            y.register_hook(seen.append)
    lamina.autograd.backward([y, rows], [given, None])
    assert_close(given, draw(20, 3, seed=1))
    assert_close(seen[0][:2], given[:2])
    assert_close(x.grad, 1 + given * (lamina.arange(20, device=x.device)[:, None] >= 4))


def test_the_memory_that_preparing_weights_took_is_not_kept(request):
    request.addfinalizer(partial(lamina.set_num_threads, lamina.get_num_threads()))
    lamina.set_num_threads(1)  # each thread's scratch memory is kept, and rightly
    convolution, image = lamina.nn.Conv2d(256, 256, 3, padding=1), lamina.randn(1, 256, 8, 8)
    gc.collect()  # what earlier tests left must not come back to the pool in between
    host_pool.trim(0)
    with lamina.no_grad():
        lamina.compile(convolution)(image)
    assert host_pool.statistics().idle_bytes < convolution.weight.nbytes
