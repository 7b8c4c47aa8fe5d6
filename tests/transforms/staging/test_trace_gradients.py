"""A traced function gives the gradients that the function itself does."""

import copy
import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import assert_close, draw

import lamina
from lamina import nn, trace
from lamina.autograd import grad, gradcheck, gradgradcheck
from lamina.func import hessian, jacfwd, jacrev, vmap


class Reverse(lamina.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def network():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh()).double().to("reference")


@pytest.mark.parametrize(
    "function",
    [
        lamina.sin,
        lambda x: x * x.detach() * x.new_tensor([1.0, 2.0, 3.0]),
        lambda x: Reverse.apply(x).exp(),
        lambda x: x.max(0).values,
        lambda x: x[1:].sum(0).expand(2, 3),
        lambda x: x,
        lambda x: x.T.T,
    ],
)
@pytest.mark.parametrize("example_requires_grad", [False, True])
def test_inputs(function, example_requires_grad):
    traced, x = trace(function, draw(2, 3).requires_grad_(example_requires_grad)), draw(3, 2, seed=1).requires_grad_()
    assert_close(*[grad((x.T + each(x.T)).square().sum(), x)[0] for each in (traced, function)])


@pytest.mark.parametrize("mode", [lamina.enable_grad, lamina.no_grad])
@pytest.mark.parametrize("wrap", [lambda step: step, lamina.compile])
@pytest.mark.parametrize("is_training", [False, True])
def test_a_module_trains_as_it_does_untraced(mode, wrap, is_training):
    model, x = network().train(is_training), draw(5, 3)
    twin = copy.deepcopy(model)
    with mode():
        traced = trace(model, x)
    for module, call in (model, traced), (twin, twin):
        optimizer = lamina.optim.SGD(module.parameters(), 0.1)

        def step(call=call, optimizer=optimizer):
            optimizer.zero_grad()
            call(x).square().sum().backward()
            optimizer.step()

        for _ in range(3):
            wrap(step)()
    for got, wanted in zip(model.state_dict().values(), twin.state_dict().values()):
        assert_close(got, wanted)


@pytest.mark.parametrize("was_frozen", [False, True])
def test_parameters_may_be_frozen_or_thawed_after_tracing(was_frozen):
    model, x = nn.Sequential(network().eval(), nn.LayerNorm(4)).double().to("reference"), draw(5, 3)
    traced = trace(model.requires_grad_(not was_frozen), x)
    model.requires_grad_(was_frozen)
    assert_close(*[grad(f(x.requires_grad_())[:, 0].sum(), x)[0] for f in (traced, model)])


def test_the_python_runs_only_for_the_first_backward():
    calls, weight, x = [], draw(3).requires_grad_(), draw(3, seed=1)
    traced = trace(lambda x: calls.append(1) or x * weight, x)
    results = [traced(x) for _ in range(3)]
    assert len(calls) == 1
    counts = [y.sum().backward() or len(calls) for y in results]
    assert len(set(counts)) == 1
    assert_close(weight.grad, 3 * x)


def test_views_of_conjugates():
    weight, z = lamina.complex(draw(3), draw(3, seed=1)).requires_grad_(), lamina.complex(draw(3, seed=2), draw(3))
    conjugate, expected = weight.conj(), z * -1j
    trace(lambda x: x.mul_(1j), z)(z.conj())
    assert_close(z, expected)

    def function(x):
        return (x * conjugate).imag.sum()

    assert_close(*[grad(f(z.conj()), weight)[0] for f in (trace(function, z), function)])


def test_threads_share_the_first_backward():
    weight, x = draw(3).requires_grad_(), draw(3, seed=1)
    traced = trace(lambda x: x * weight, x)
    with ThreadPoolExecutor(4) as pool:
        gradients = list(pool.map(lambda _: grad(traced(x).sum(), weight)[0], range(12)))
    assert_close(sum(gradients), 12 * x)


def test_closed_over_views_results_and_hooks_count_once():
    weight, x = draw(3).requires_grad_(), draw(3, seed=1)
    first, doubled, frozen = weight[0], weight * 2, draw(3, seed=2)
    weight.register_hook(lambda gradient: gradient * 10)

    def function(x):
        return {"sum": (x * weight * first + doubled * frozen).sum(), "index": x.argmax(), "unused": x.exp()}

    traced = trace(function, x)
    frozen.requires_grad_()
    gradients = [grad(each(x)["sum"], (weight, frozen), retain_graph=True) for each in (traced, function)]
    for pair in zip(*gradients):
        assert_close(*pair)


def test_higher_orders_batches_and_traces_inside():
    weight, x = draw(3).requires_grad_(), draw(3, seed=1).requires_grad_()

    def function(x):
        return (x * weight).sin()

    traced = trace(function, x)
    assert gradcheck(traced, (x,)) and gradgradcheck(traced, (x,))
    for wrapped in traced, trace(lambda x: traced(x) * 1, x):
        mixed = [grad(grad(f(x).sum(), x, create_graph=True)[0].sum(), weight)[0] for f in (wrapped, function)]
        assert_close(*mixed)
    seeds = draw(4, 3, seed=2)
    assert_close(*[grad(f(x), weight, seeds, is_grads_batched=True)[0] for f in (trace(function, x), function)])


def test_what_the_function_detaches_has_no_history_and_no_python():
    calls, weight = [], draw(3).requires_grad_()

    @lamina.no_grad()
    def update(x):
        calls.append(1)
        return weight.sub_(x) * 2

    assert not trace(update, draw(3))(draw(3)).requires_grad and len(calls) == 1


def test_a_write_to_an_input_is_on_the_tape():
    weight, total = draw(3).requires_grad_(), draw(3, seed=1)
    trace(lambda total: total.add_(weight * 2).argmax(), total)(total)
    assert grad(total.sum(), weight)[0].tolist() == [2] * 3


@pytest.mark.parametrize("use", [lambda x, gain: x * gain, lambda x, gain: x * x.new_tensor(gain)])
def test_a_function_that_has_changed_is_refused(use):
    gain, x = 2.0, draw(3).requires_grad_()
    traced = trace(lambda x: use(x, gain), x)
    gain = 5.0
    with pytest.raises(RuntimeError, match="trace it again"):
        traced(x).sum().backward()


def test_a_closed_over_tensor_that_is_written_before_backward_is_refused():
    scale, x = draw(3), draw(3, seed=1).requires_grad_()
    y = trace(lambda x: x * scale, x)(x)
    scale.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()


@pytest.mark.parametrize("transform", [jacrev, jacfwd, hessian, lambda f: vmap(lamina.func.grad(f))])
@pytest.mark.parametrize("function", [lambda x: x**4, lambda x: x.clamp(-0.5, 0.5) * x, lambda x: 2.0**x])
def test_tracing_a_transform_of_an_op_with_numbers(transform, function):
    x = draw(3, seed=1)
    assert_close(trace(transform(function), draw(3))(x), transform(function)(x))


def test_weights_that_the_collector_has_frozen():
    weight, x = draw(2).requires_grad_(), draw(2, seed=1)
    gc.freeze()
    try:
        traced = trace(lambda x: (x * weight).sum(), x)
        assert gc.get_freeze_count()
    finally:
        gc.unfreeze()
    assert_close(grad(traced(x), weight)[0], x)


def test_a_closed_over_leaf_that_is_a_conjugates_view():
    x, z = (draw(2, dtype=lamina.complex128, seed=seed) for seed in range(2))
    weight = z.conj().requires_grad_()
    traced = trace(lambda x: (x * weight).real.sum(), x)
    assert_close(grad(traced(x), weight)[0], x.conj())
    weight.data = x
    with pytest.raises(RuntimeError, match="trace it again"):
        traced(x)


def test_conjugates_views_as_results_follow_writes():
    x, z = (draw(2, dtype=lamina.complex128, seed=seed) for seed in range(2))
    closed = z.conj()

    def function(x):
        view = (y := x * 2).conj()
        y.mul_(3)
        return view, closed

    traced = trace(function, x)
    z.mul_(2)
    for ours, expected in zip(traced(x), (6 * x, z)):
        assert_close(ours, expected.conj_physical())
    assert_close(closed + 0, z.conj_physical())


def test_another_thread_keeps_its_gradient_while_a_function_is_traced():
    weight, calls = draw(2).requires_grad_(), []

    def function(x):
        product = x * weight
        with ThreadPoolExecutor(1) as pool:
            calls.append(pool.submit(lambda: weight.sum().backward()).result())
        return product.sum()

    trace(function, x := lamina.ones_like(weight))(x).backward()
    assert weight.grad.tolist() == [len(calls) + 1] * 2


def test_a_weight_whose_view_another_thread_makes_is_followed():
    weight, x = lamina.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True), lamina.ones(2, 2)
    with ThreadPoolExecutor(1) as pool:
        traced = lamina.trace(lambda x: x * pool.submit(lambda: weight.T).result(), x)
        assert traced(x).requires_grad
        weight.data = weight.data * 10
        assert traced(x).sum().item() == 100
