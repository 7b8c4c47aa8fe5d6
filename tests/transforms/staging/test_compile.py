"""Compiled equals eager, whatever changes between calls."""

import copy
import dataclasses
import pickle

import numpy as np
import pytest
from compiler.models import assert_same_gradients, assert_same_state, batch, mlp, programs_made, twins
from support import array, assert_close, draw

import lamina
from lamina import nn
from lamina.compiler import lazy_recorder
from lamina.core.dispatch import state
from lamina.nn import functional as F
from lamina.transforms.func.vmap import vmap

SCALE = 2.0


def in_fusion(function):
    def run(*args):
        with lamina.fusion():
            return function(*args)

    return run


@pytest.fixture(params=[lamina.compile, in_fusion], ids=["compile", "fusion"])
def compiled(request):
    return request.param


def formula(x, y):
    return (x * 2 + y) * x


def test_changed_arguments_shapes_strides_and_dtypes(compiled):
    x, y, fast = draw(4, 4), draw(4, 4, seed=1), compiled(formula)
    cases = [(x, y), (y, x), (x, x), (x, x.T), (x.T, y), (x[1:], y[0]), (x[:, ::2], 3), (x.float(), y), (x.long(), 2)]
    for arguments in [*cases, (x.long(), 2.5), (x[0].expand(4, 4), True), (x, 1j), (x[:0], y[0]), (x[0, 0], y[1, 1])]:
        got, wanted = fast(*arguments), formula(*arguments)
        assert (got.dtype, got.stride()) == (wanted.dtype, wanted.stride())
        assert_close(got, wanted)


@pytest.mark.parametrize("dtype", [lamina.float16, lamina.bfloat16, lamina.complex64, lamina.int8])
def test_other_dtypes(dtype, device):
    def function(x, y):
        x.add_(y)
        return formula(x, y).sum(1, dtype=dtype)

    x, y = draw(3, 5, dtype=dtype, device=device), draw(5, dtype=dtype, device=device)
    twin = draw(3, 5, dtype=dtype)
    assert_close(lamina.compile(function)(x, y), function(twin, draw(5, dtype=dtype)))
    assert_close(x, twin)


def test_aliased_arguments(device):
    def function(a, b):
        a.add_(1)
        b.mul_(a)
        return a + b

    fast = lamina.compile(function)
    for pair in (lambda x: (x[0], x[1]), lambda x: (x, x), lambda x: (x, x.T), lambda x: (x[1:], x[:-1].data)):
        x, twin = draw(3, 3, device=device), draw(3, 3)
        assert_close(fast(*pair(x)), function(*pair(twin)))
        assert_close(x, twin)


def test_views_as_another_dtype(device):
    def function(x):
        y = x * 2
        x.view(lamina.int32)[0].bitwise_and_(0x7FFFFFFF)
        y.view(lamina.complex64).mul_(1j)
        y.view(lamina.uint8)[1, 3::4].zero_()
        return x + y, y.view(lamina.int16)

    x, twin = draw(3, 4, dtype=lamina.float32, device=device), draw(3, 4, dtype=lamina.float32)
    for got, wanted in zip([*lamina.compile(function)(x), x], [*function(twin), twin]):
        assert_close(got, wanted)


def test_results_are_views_where_eager_ones_are(compiled):
    x = draw(3, 4)
    same, row, copied, again = compiled(lambda x: (x, x[1], x.clone(), x.clone()))(x)
    copied.zero_(), row.fill_(7)
    assert same is x and x[1].tolist() == [7] * 4
    assert_close(again, draw(3, 4))


def test_globals_closures_and_counters(compiled, monkeypatch):
    calls, shift, x = [], 1.0, draw(3)

    def function(x):
        calls.append(None)
        return x * SCALE + shift + len(calls)

    fast = compiled(function)
    assert_close(fast(x), x * 2 + 2)
    monkeypatch.setitem(globals(), "SCALE", -1.0)
    assert_close(fast(x), 3 - x)
    shift = draw(3, seed=1)
    assert_close(fast(x), shift - x + 3)


def test_the_default_dtype_can_change_in_mid_call(device):
    def function(x):
        before = (x / 3).double() * 3
        lamina.set_default_dtype(lamina.float64)
        return before, x / 3

    try:
        before, after = lamina.compile(function)(lamina.tensor([1 << 24 | 1], device=device))
    finally:
        lamina.set_default_dtype(lamina.float32)
    assert (before.item(), after.item()) == (float(np.float32(1 << 24) / np.float32(3)) * 3, (1 << 24 | 1) / 3)


CHANGES = {
    "attribute": lambda model: setattr(model[1], "eps", 0.5),
    "eval": lambda model: model.eval(),
    "submodule": lambda model: model.add_module("2", nn.ReLU()),
    "parameter": lambda model: setattr(model[0], "weight", nn.Parameter(draw(8, 4))),
    "requires_grad": lambda model: model[0].requires_grad_(False),
    "load_state_dict": lambda model: model.load_state_dict({k: v * 2 for k, v in model.state_dict().items()}),
    "data": lambda model: model[0].weight.data.add_(1),
    "detach": lambda model: model[3].weight.detach()[1].zero_(),
    "numpy": lambda model: model[3].weight.detach().numpy().fill(0.25),
    "hook": lambda model: model[0].register_forward_hook(lambda module, inputs, result: result.sin()),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("form", ["step", "fusion", "module"])
def test_a_changed_model(form, change):
    eager, fast = twins(mlp(), momentum=0.9)
    step = {"step": lamina.compile(fast.step), "fusion": in_fusion(fast.step), "module": fast.step}[form]
    fast.model = lamina.compile(fast.model) if form == "module" else fast.model
    for seed in range(5):
        if seed == 3:
            CHANGES[change](eager.model), CHANGES[change](fast.model)
        assert_close(step(*batch(seed)), eager.step(*batch(seed)))
    assert_same_state(fast.model, eager.model)
    assert_same_gradients(fast.model, eager.model)


@pytest.mark.parametrize(
    ("optimizer", "changes"),
    [
        (lamina.optim.SGD, [("lr", 0.5), ("momentum", 0.9), ("nesterov", True), ("weight_decay", 0.1)]),
        (lamina.optim.AdamW, [("lr", 0.01), ("betas", (0.5, 0.6)), ("amsgrad", True), ("maximize", True)]),
    ],
)
def test_changed_optimizer_settings(optimizer, changes, compiled):
    eager, fast = twins(mlp()[2:].insert(0, mlp()[0]), optimizer=optimizer)
    step = compiled(fast.step)
    for name, value in changes:
        for trainer, run in ((eager, eager.step), (fast, step)):
            run(*batch())
            trainer.optimizer.param_groups[0][name] = value
            run(*batch(1))
        assert_same_state(fast.model, eager.model)


def test_clipping_and_accumulation(device):
    def micro_step(trainer, number):
        x, labels = batch(number, device=next(trainer.model.parameters()).device)
        F.cross_entropy(trainer.model(x), labels).backward()
        if number % 2:
            norm = nn.utils.clip_grad_norm_(trainer.model.parameters(), 0.1)
            trainer.optimizer.step()
            trainer.optimizer.zero_grad(set_to_none=False)
            return norm

    eager, fast = twins(mlp())
    fast.model.to(device)
    for number in range(4):
        norm, expected = lamina.compile(micro_step)(fast, number), micro_step(eager, number)
        assert expected is None or norm.item() == pytest.approx(expected.item())
        assert_same_gradients(fast.model, eager.model)
    assert_same_state(fast.model, eager.model)


def test_values_that_decide_branches_and_shapes(compiled):
    def function(x):
        y = x * 2
        while y.abs().max() < 20:
            y = y * 3
        return y[y > 0].sum() * (y[0] + 1).item() if y.sum() > 0 else (y < 0).nonzero().double()

    for seed in range(6):
        assert_close(compiled(function)(draw(5, seed=seed)), function(draw(5, seed=seed)))


def test_dropout_draws_anew_and_repeats_under_one_seed(device):
    def function(x):
        return F.dropout(x, 0.5) + F.dropout(x, 0.5) * 2

    draws, x = [], lamina.ones(64, device=device)
    for run in (lamina.compile(function), function):
        lamina.manual_seed(3)
        draws.append([run(x).tolist() for _ in range(2)])
    assert draws[0] == draws[1] and draws[0][0] != draws[0][1] and set(draws[0][0]) == {0, 2, 4, 6}


def test_earlier_results_never_change(device):
    def function(x):
        constant = lamina.arange(4.0, device=device).cumsum(0)
        return x * 2 + 1, constant

    fast, kept = lamina.compile(function), []
    for number in range(4):
        kept.append(fast(lamina.full((4,), float(number), device=device)))
        kept[-1][1].add_(number)
    assert [(a[0].item(), b[3].item()) for a, b in kept] == [(1, 6), (3, 7), (5, 8), (7, 9)]


def test_numpy_sees_and_changes_memory_at_the_right_moments():
    def function(x, values):
        before = x * 1
        values[0] = 5
        after = x * 1
        x.add_(1)
        seen = values.copy()
        (made := x * 2).numpy()[1] = 0
        return before, after, seen, made + 1

    values = np.array([1.0, 2.0])
    results = lamina.compile(function)(lamina.from_numpy(values), values)
    assert [x.tolist() for x in results] == [[1, 2], [5, 2], [6, 3], [13, 1]]


def test_ops_on_two_devices():
    def function(x):
        return (x * 2).to("cpu") * 2, x + 1

    assert [x.item() for x in lamina.compile(function)(lamina.tensor(1.0, device="reference"))] == [4, 2]


def test_a_long_program_is_cut(monkeypatch):
    monkeypatch.setattr(lazy_recorder, "MAX_STEPS", 7)
    eager, fast = twins(mlp())
    assert_close(lamina.compile(fast.step)(*batch()), eager.step(*batch()))
    assert_same_state(fast.model, eager.model)


class Cube(lamina.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return lamina.tensor(array(x) ** 3, device=x.device)

    @staticmethod
    def backward(ctx, cotangent):
        return cotangent * 3 * ctx.saved_tensors[0] ** 2


@pytest.mark.parametrize("inside", [True, False])
def test_hooks_functions_and_second_derivatives(inside):
    def forward(x, seen):
        y = x.sin()
        y.register_hook(lambda gradient: seen.append(gradient.tolist()) or gradient * 2)
        return Cube.apply(y).sum()

    def both(forward, x, seen):
        (gradient,) = lamina.autograd.grad(forward(x, seen), x, create_graph=True)
        gradient.square().sum().backward()

    x, twin, seen, expected = draw(4).requires_grad_(), draw(4).requires_grad_(), [], []
    lamina.compile(both)(forward, x, seen) if inside else both(lamina.compile(forward), x, seen)
    both(forward, twin, expected)
    assert_close(x.grad, twin.grad)
    np.testing.assert_allclose(seen, expected)


def test_a_saved_tensor_that_changed_raises_as_in_eager_code():
    result = lamina.compile(lamina.exp)(draw(3).requires_grad_()).add_(1)
    with pytest.raises(RuntimeError, match=r"in.?place"):
        result.sum().backward()
    assert state.executor is None


def test_nested_calls_are_one_program():
    inner, x, before = lamina.compile(formula), draw(7), programs_made()
    assert_close(lamina.compile(lambda x: in_fusion(inner)(inner(x, 1), x) - 1)(x), formula(formula(x, 1), x) - 1)
    assert programs_made() == before + 1


def test_with_vmap_inside_and_outside():
    x, y = draw(3, 4), draw(3, 4, seed=1)
    assert_close(lamina.compile(vmap(formula))(x, y), formula(x, y))
    assert_close(vmap(lamina.compile(formula))(x, y), formula(x, y))


def test_several_forwards_before_one_backward(device):
    eager = mlp()
    fast = lamina.compile(copy.deepcopy(eager).to(device))
    for model, where in ((eager, "reference"), (fast, device)):
        results = [model(batch(seed, device=where)[0]) for seed in range(3)]
        (results[0] * results[2]).sum().backward(retain_graph=True)
        (results[0] * results[1]).sum().backward()
    assert_same_gradients(fast, eager)
    assert_same_state(fast, eager)


@dataclasses.dataclass
class Output:
    fields: dict


@dataclasses.dataclass
class Nothing:
    pass


def test_backward_from_a_nested_result_is_compiled():
    x, cycle = draw(11).requires_grad_(), []
    cycle.append(cycle)
    result = lamina.compile(lambda x: Output({"y": [x.sin() * x], "others": (Nothing(), Output, cycle, "text")}))(x)
    before = programs_made()
    result.fields["y"][0].sum().backward()
    assert programs_made() == before + 1
    assert_close(x.grad, x.cos() * x + x.sin())


def test_a_compiled_module_passes_for_the_module():
    model = mlp()
    fast = lamina.compile(model)
    fast.note = "kept"
    assert isinstance(fast, nn.Sequential) and model.note == "kept" and fast[0] is model[0] and len(fast) == 4
    assert list(fast.state_dict()) == list(model.state_dict()) and list(fast) == list(model)
    assert fast.eval() is fast and not model.training
    fast[2] = nn.ReLU()
    del fast.note, fast[1]
    assert not hasattr(model, "note") and isinstance(model[1], nn.ReLU)
    assert_close(fast.forward(batch()[0]), model(batch()[0]))
    assert lamina.compile(fast)._orig_mod is model


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_compiled_and_has_its_own_weights(duplicate):
    fast, x = lamina.compile(mlp().eval()), batch()[0]
    expected, other = fast(x), duplicate(fast)
    fast[0].weight.data.zero_()
    assert type(other) is type(fast)
    assert_close(other(x), expected)


def test_as_a_submodule():
    eager, fast = twins(nn.Sequential(mlp(), nn.Tanh()))
    fast.model[0] = lamina.compile(fast.model[0])
    fast.model.load_state_dict(eager.model.state_dict())
    assert_close(fast.step(*batch()), eager.step(*batch()))
    assert_same_state(copy.deepcopy(fast.model), eager.model)
    assert not fast.model.float().eval()[0][1].training
    assert [(name, x.dtype) for name, x in fast.model.named_parameters()] == [
        (name, lamina.float32) for name, _ in eager.model.named_parameters()
    ]


def test_as_a_decorator_of_methods():
    class Counting(nn.Module):
        calls = 0

        @lamina.compile(fullgraph=True, dynamic=False, mode="reduce-overhead")
        def forward(self, x, *, power=1):
            """Scaled by the number of calls."""
            self.calls += 1
            return x**power * self.calls

    a, b, x = Counting(), Counting(), draw(3)
    for got, wanted in ((a(x), x), (a(x, power=2), x * x * 2), (b(x), x)):
        assert_close(got, wanted)
    assert a.forward.__doc__ == "Scaled by the number of calls."


def test_bad_arguments():
    assert lamina.compile(formula, disable=True) is formula
    with pytest.raises(TypeError, match="function or a module, got int"):
        lamina.compile(3)
    with pytest.raises(RuntimeError, match="unknown mode 'fast'"):
        lamina.compile(formula, mode="fast")
    with pytest.raises(ValueError, match="no pass named 'fusion'"):
        lamina.fusion(without=["fusion"])
