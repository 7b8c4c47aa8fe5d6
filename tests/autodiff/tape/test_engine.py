import gc
import threading
import weakref

import pytest
from support import assert_close, draw

import lamina
from lamina.autograd import backward, grad


def leaf(*shape, **options):
    return draw(*shape, **options).requires_grad_()


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def test_gradients_add_up_over_paths_and_calls(device):
    x = leaf(3, device=device)
    for count in (1, 2):
        y = x * x
        (y + y * x).sum().backward()
        assert_close(x.grad, count * (2 * x + 3 * x * x))
    assert not x.grad.requires_grad


def test_several_outputs_with_their_gradients():
    x, weights = leaf(3), draw(3, seed=1)
    y = x * 2
    backward([y, y.sum(), x], [weights, None, weights])
    assert_close(x.grad, 3 * weights + 2)


def test_gradient_has_the_dtype_shape_and_memory_order_of_its_leaf():
    x, y = draw(3, 2, dtype=lamina.float32).t().requires_grad_(), leaf(4, 1, 3)
    (x * y).sum().backward()
    assert (x.grad.dtype, x.grad.stride()) == (lamina.float32, x.stride())
    assert_close(y.grad, x.double().sum(0).expand(4, 1, 3))


def test_grad_leaves_dot_grad_alone_and_takes_intermediates():
    x = leaf(3)
    y = x.sin()
    of_y, of_x, again = grad((y * y).sum(), [y, x, x])
    assert_close(of_y, 2 * y)
    assert_close(of_x, (2 * x).sin())
    assert_close(again, of_x)
    assert x.grad is None


def test_unused_inputs():
    x, unused = leaf(3), leaf(2)
    with pytest.raises(RuntimeError, match="input 1 appears to not have been used"):
        grad(x.sum(), [x, unused])
    assert grad(x.sum(), [x, unused], allow_unused=True)[1] is None
    assert grad(x.sum(), [x, unused], materialize_grads=True)[1].tolist() == [0, 0]


def test_backward_with_inputs_fills_only_those():
    x, w = leaf(3), leaf(3, seed=1)
    y = x * w
    (y * 3).sum().backward(inputs=[x, y, x])
    assert_close(x.grad, 3 * w)
    assert y.grad.tolist() == [3, 3, 3]
    assert w.grad is None


def test_a_branch_that_is_not_asked_for_is_neither_run_nor_freed():
    x, w = leaf(3), leaf(3, seed=1)
    branch = w.exp()
    grad((x * branch).sum(), x)
    assert_close(grad(branch.sum(), w)[0], branch)


def test_second_backward_needs_retain_graph():
    x = leaf(3)
    y = x.exp().sum()
    y.backward(retain_graph=True)
    y.backward()
    assert_close(x.grad, 2 * x.exp())
    with pytest.raises(RuntimeError, match="a second time: ExpBackward"):
        y.backward()


def test_higher_orders():
    x = leaf(3)
    y = x.sin()
    for expected in (x.cos(), -x.sin(), -x.cos(), x.sin()):
        (y,) = grad(y.sum(), x, create_graph=True)
        assert_close(y, expected)


def test_backward_with_create_graph_leaves_a_tracked_grad():
    x = leaf(3)
    for _ in range(2):
        (x**3).sum().backward(create_graph=True)
    assert_close(grad(x.grad.sum(), x)[0], 12 * x)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x.backward(), "only for real scalar outputs"),
        (lambda x: x.backward(draw(2)), r"must be float64\[3\]|must be .*3"),
        (lambda x: x.detach().sum().backward(), "does not require grad"),
        (lambda x: grad(x.sum(), draw(3)), "element 0 of inputs does not require grad"),
        (lambda x: backward([x, x], [draw(3)]), "2 tensors and 1 gradients"),
        (lambda x: x.sum().backward(inputs=[]), "cannot be empty"),
        (lambda x: x.long().requires_grad_(), "only floating-point"),
        (lambda x: (x * 2).requires_grad_(False), "only on a leaf"),
        (lambda x: setattr(x, "grad", draw(2)), "grad must be"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(RuntimeError, match=message):
        mistake(leaf(3))


def test_grad_modes():
    x = leaf(3)
    with lamina.no_grad():
        assert not (x * 2).requires_grad
        with lamina.enable_grad():
            assert (x * 2).requires_grad
    with pytest.raises(ZeroDivisionError), lamina.set_grad_enabled(False):
        assert not lamina.is_grad_enabled()
        raise ZeroDivisionError
    for decorator in (lamina.no_grad, lamina.no_grad(), lamina.set_grad_enabled(False)):
        assert decorator(lamina.is_grad_enabled)() is False
    assert lamina.is_grad_enabled()


def test_grad_mode_of_a_generator_and_of_another_thread():
    @lamina.no_grad()
    def modes():
        yield lamina.is_grad_enabled()

    assert [(inside, lamina.is_grad_enabled()) for inside in modes()] == [(False, True)]
    seen = []
    with lamina.no_grad():
        thread = threading.Thread(target=lambda: seen.append(lamina.is_grad_enabled()))
        thread.start()
        thread.join()
    assert seen == [True]


def test_the_graph_can_be_inspected():
    x = leaf(4)
    y = x.split(2)[1] * draw(2)
    (split, which), constant = y.grad_fn.next_functions
    assert (y.grad_fn.name(), split.name(), which, constant) == ("MulBackward", "SplitBackward", 1, (None, 0))
    assert split.next_functions[0][0].variable is x
    assert x.is_leaf and x.grad_fn is None and not y.is_leaf


def test_freezing_a_leaf_for_a_while_keeps_its_gradient_and_hooks():
    x = leaf(3)
    x.register_hook(lambda gradient: gradient * 10)
    y = (x * 2).sum()
    x.requires_grad_(False)
    assert not (x * 2).requires_grad
    y.backward(retain_graph=True)
    assert x.grad is None
    x.requires_grad_(True)
    (y + x.sum()).backward()
    assert x.grad.tolist() == [30, 30, 30]


def test_hooks_run_in_order_and_replace_gradients():
    x, calls = leaf(2), []

    def noting(name, result=lambda *_: None):
        return lambda *arguments: calls.append(name) or result(*arguments)

    y = x * 1
    y.retain_grad()
    y.register_hook(noting("tensor", lambda gradient: gradient * 2))
    y.register_hook(noting("removed")).remove()
    y.grad_fn.register_prehook(noting("before", lambda outputs: (outputs[0] * 3,)))
    y.grad_fn.register_hook(noting("after", lambda inputs, outputs: (inputs[0] * 5, *inputs[1:])))
    x.register_hook(noting("leaf", lambda gradient: gradient * 7))
    x.register_post_accumulate_grad_hook(lambda tensor: calls.append(tensor.grad.tolist()))
    y.sum().backward()
    assert calls == ["tensor", "before", "after", "leaf", [210, 210]]
    assert y.retains_grad and y.grad.tolist() == [2, 2]


def test_a_hook_sees_the_total_once_and_applies_to_grad_too():
    x, seen = leaf(2), []
    x.register_hook(lambda gradient: seen.append(gradient.tolist()) or -gradient)
    assert grad((x * 2 + x).sum(), x)[0].tolist() == [-3, -3]
    assert seen == [[3, 3]]


def test_a_hook_cannot_change_the_shape():
    x = leaf(2)
    x.register_hook(lambda gradient: gradient.sum())
    with pytest.raises(RuntimeError, match="a hook's result"):
        x.sum().backward()


def test_a_hook_stays_with_the_old_value_and_retain_grad_follows_the_new():
    y, seen = leaf(2) * 1, []
    y.register_hook(lambda gradient: seen.append(gradient.tolist()))
    y.retain_grad()
    y.mul_(3).sum().backward()
    assert (seen, y.grad.tolist()) == ([[3, 3]], [1, 1])


def test_grad_shares_memory_with_nothing():
    early, seed, kept = leaf(3), draw(3), []
    middle = early.view(3)
    middle.retain_grad()
    middle.register_hook(kept.append)
    late, later = leaf(3), leaf(3)
    ((middle + late + later) * 2).backward(seed)
    direct = leaf(3)
    direct.backward(seed)
    tensors = [early.grad, middle.grad, late.grad, later.grad, direct.grad, seed, *kept]
    assert len({x.data_ptr() for x in tensors}) == len(tensors)


def test_grad_of_a_sum_is_writable():
    x = leaf(2, 2)
    x.sum().backward()
    x.grad[0, 0] = 5
    assert x.grad.tolist() == [[5, 1], [1, 1]]


def test_clearing_grad_in_a_hook_does_not_reach_other_gradients():
    early = leaf(2)
    middle = early * 3
    late = leaf(2)
    late.register_post_accumulate_grad_hook(lambda tensor: tensor.grad.zero_())
    ((middle + late) * 2).sum().backward()
    assert early.grad.tolist() == [6, 6]


def test_a_long_chain_needs_no_recursion(no_collector):
    y = x = leaf(device="cpu")
    for _ in range(20_000):
        y = y + 1
    assert grad(y, x)[0].item() == 1
    y.backward()
    assert x.grad.item() == 1
    node = weakref.ref(x.view(1).grad_fn.next_functions[0][0])
    del x, y
    assert node() is None


def test_saved_tensors_are_freed_during_backward(no_collector):
    first = leaf(3) * 1
    saved = first.sin()
    memory, loss, alive = weakref.ref(saved._storage), saved.sin().sum(), []
    del saved
    first.register_hook(lambda _: alive.append(memory() is not None))
    assert memory() is not None
    loss.backward()
    assert alive == [False]


def _write_through_view(x):
    y = x * 2
    y[1:].mul_(x[1:]).exp_()
    return y


def _retaining(x):
    y = x.exp()
    y.retain_grad()
    return y


@pytest.mark.parametrize(
    "function",
    [
        lamina.exp,
        lambda x: (x * 1).mul_(x).tanh_(),
        lambda x: (y := x * 1).mul_(y),
        lambda x: grad(x.exp().sum(), x, create_graph=True)[0],
        _write_through_view,
        _retaining,
    ],
)
def test_the_tape_has_no_cycles(function, no_collector):
    x = leaf(3)
    y = function(x)
    references = [weakref.ref(item) for item in (x, y, y.grad_fn)]
    del x, y
    assert [reference() for reference in references] == [None] * 3
