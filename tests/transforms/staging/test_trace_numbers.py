"""What may change between a traced function's calls besides tensors' values: floats, random draws and 0-d indices."""

import copy
import math
from fractions import Fraction

import numpy as np
import pytest
from support import assert_close, draw

import lamina
from lamina import nn, trace
from lamina.autograd import grad
from lamina.nn import functional as F
from lamina.utils.checkpoint import checkpoint

# Floats


@pytest.mark.parametrize(
    "function",
    [
        lambda x, dt: x + dt / 2 * x.sin() - (1 - dt) ** 2,
        lambda x, dt: x * max(dt, 0.05) if isinstance(dt, float) and dt > 0 else x,
        lambda x, dt: x.add(x, alpha=dt).clamp(-dt, abs(dt)) ** 2 * 2**dt,
        lambda x, dt: x.abs() ** dt + lamina.full_like(x, dt) + x.new_tensor(dt),
        lambda x, dt: F.leaky_relu(F.layer_norm(x, (3,), eps=dt), dt),
        lambda x, dt: lamina.func.grad(lambda y: (y * dt).sin().sum())(x),
        lambda x, dt: trace(lambda y, rate: y * (rate + 1), x, 0.5)(x, dt * 2),
    ],
)
def test_floats_are_operands(function, device):
    calls, x = [], draw(3, device=device)
    traced = trace(lambda x, dt: calls.append(1) or function(x, dt), x, 0.1)
    for dt in (0.1, 0.2, np.float64(0.7)):
        assert_close(traced(x, dt), function(x, float(dt)))
    assert len(calls) == 1


def test_floats_in_containers_and_in_results():
    x = draw(3)
    traced = trace(lambda x, rates: (x * rates["a"][1], rates["b"] / 4), x, {"a": (1, 0.5), "b": 1.0})
    scaled, quarter = traced(x, {"a": (1, 3.0), "b": 2.0})
    assert_close(scaled, x * 3)
    assert (quarter, type(quarter)) == (0.5, float)


@lamina.fused
def scaled(x: lamina.Tensor, factors: tuple[float, float]):
    return x * factors[0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, dt: x * math.sqrt(dt),
        lambda x, dt: x * np.exp(dt),
        lambda x, dt: x * dt if type(dt) is float else x,
        lambda x, dt: x * (np.float32(3) * dt),
        lambda x, dt: x * float(Fraction(1, 3) * dt),
        lambda x, dt: x * {0.25: 3, 0.5: 4}[dt],
        lambda x, dt: x * len(f"{dt}"),
        lambda x, dt: x * float.as_integer_ratio(dt)[1],
        lambda x, dt: x * dt.as_integer_ratio()[1],
        lambda x, dt: x * (2 if dt < 0.3 else 3),
        lambda x, dt: x + sum(range(round(1 / dt))),
        lambda x, dt: x * x.new_tensor([dt, 1, 2]),
        lambda x, dt: x.sum() * lamina.arange(0, 1, dt, device=x.device),
        lambda x, dt: F.interpolate(x[None, None], scale_factor=8 * dt),
        lambda x, dt: scaled(x, (dt, 1.0)),
        lambda x, dt: lamina.fused(lambda y: y * dt)(x),
    ],
)
def test_a_float_that_the_python_depends_on_is_refused_by_name(function):
    x = draw(3)
    traced = trace(function, x, 0.25)
    assert_close(traced(x, 0.25), function(x, 0.25))
    with pytest.raises(RuntimeError, match=r"argument dt is 0\.5, but was 0\.25"):
        traced(x, 0.5)


def test_a_refusal_names_the_line_and_draws_nothing():
    def step(x, dt):
        noise = lamina.randn_like(x) / (1 / dt)
        return x + noise if dt > 0 else x

    traced, state = trace(step, draw(3), 0.5), lamina.get_rng_state()
    with pytest.raises(RuntimeError, match=r"test_trace_numbers\.py, line \d+ \(`return x \+ noise if dt > 0"):
        traced(draw(3), -1.0)
    with pytest.raises(RuntimeError, match=r"argument dt is 0\.0"):
        traced(draw(3), 0.0)
    assert lamina.get_rng_state().equal(state)


def test_each_backward_has_the_floats_of_its_call():
    class Scale(lamina.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            ctx.factor = factor
            return x * factor

        @staticmethod
        def backward(ctx, gradient):
            return gradient * math.fabs(ctx.factor), None

    x = draw(3).requires_grad_()
    traced = trace(lambda x, a: Scale.apply(x, a).sum() * a, x, 1.0)
    results = [traced(x, a) for a in (2.0, 3.0)]
    assert [grad(y, x)[0][0].item() for y in results] == [4, 9]


def test_a_float_that_the_function_keeps_is_a_number(device):
    kept, x = [], draw(3, device=device)
    trace(lambda x, dt: kept.append(dt * 2) or x * dt, x, 0.25)
    assert (kept[0], kept[0] + 1, repr(kept[0])) == (0.5, 1.5, "0.5")
    assert_close(x * kept[0], x / 2)


# Draws


def outcomes(function, generators, count=3):
    for number, generator in enumerate(generators):
        generator.manual_seed(number + 5)
    return [function() for _ in range(count)], [generator.get_offset() for generator in generators]


OWN = lamina.Generator()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.dropout(x) + lamina.randn_like(x),
        lambda x: lamina.rand(4, 3, generator=OWN, device=x.device) + lamina.randint(9, (3,), device=x.device),
        lambda x: x[lamina.randperm(4, device=x.device)] + lamina.empty_like(x).exponential_(generator=OWN),
        lambda x: F.scaled_dot_product_attention(x[None], x[None], x[None], dropout_p=0.5),
        lambda x: lamina.vmap(lamina.randn_like, randomness="different")(x),
        lambda x: x.clone().normal_(generator=lamina.Generator()) + x.clone().uniform_(generator=OWN.clone_state()),
        lambda x: lamina.rand_like(x) + x.clone().normal_(generator=lamina.manual_seed(3)),
        lambda x: trace(F.dropout, x)(x) + F.dropout(x),
    ],
)
@pytest.mark.parametrize("wrap", [lambda program: program, lamina.compile])
def test_each_call_draws_what_the_function_would(function, wrap, device):
    x, generators = draw(4, 3, device=device), [lamina.default_generator, OWN]
    states = [generator.get_state().tolist() for generator in generators]
    traced = wrap(trace(function, x))
    assert [generator.get_state().tolist() for generator in generators] == states
    found, offsets = outcomes(lambda: traced(x), generators)
    expected, expected_offsets = outcomes(lambda: function(x), generators)
    assert offsets == expected_offsets
    assert_close(lamina.stack(found), lamina.stack(expected))


@pytest.mark.parametrize(
    "call", [lambda model, x: model(x), lambda model, x: checkpoint(model, x, use_reentrant=False)]
)
def test_backward_uses_the_masks_of_its_call(call):
    model, x = nn.Sequential(nn.Linear(3, 8), nn.Dropout(), nn.Tanh()).double().to("reference"), draw(5, 3)
    twin = copy.deepcopy(model)
    traced, positions = trace(lambda x: call(model, x), x), []
    for function in (traced, twin):
        lamina.manual_seed(0)
        first, second = function(x), function(x)
        (first * 2 + second).sum().backward()
        positions.append(lamina.default_generator.get_offset())
    assert positions[0] == positions[1]
    assert_close(model[0].weight.grad, twin[0].weight.grad)


def test_second_derivatives_use_the_same_mask():
    def function(x):
        return F.dropout(x).pow(3).sum()

    x, found = draw(16).requires_grad_(), []
    for each in (trace(function, x), function):
        lamina.manual_seed(0)
        found.append(grad(grad(each(x), x, create_graph=True)[0].sum(), x)[0])
    assert_close(*found)


# Indices


def assigned(table, i):
    table[i] = table[i] * 2
    table[i, 1] = 7
    table[:, i] += 1
    return table[i + 1, 1:].sum() + table[-i][i]


@pytest.mark.parametrize("function", [lambda table, i: table[None, i, ..., i - 1], assigned])
def test_an_index_without_dimensions(function, device):
    table, indices = draw(4, 3, device=device), lamina.arange(5, device=device)
    traced, twin = trace(function, table, indices[0]), table.clone()
    for i in (2, 0, 1):
        assert_close(traced(table, indices[i]), function(twin, indices[i]))
        assert_close(table, twin)
    with pytest.raises(IndexError, match="out of range"):
        traced(table, indices[4])


def test_gradients_through_an_index_without_dimensions():
    table, indices = draw(4, 3).requires_grad_(), lamina.arange(4, device="reference")

    def function(i):
        return assigned(table * 1, i)

    assert_close(*[grad(f(indices[2]), table)[0] for f in (trace(function, indices[0]), function)])


def write_through_a_row(table, i):
    table[i][0] = 1


def read_an_old_row(table, i):
    row = table[i]
    table.zero_()
    return row


def store_a_written_row_elsewhere(table, i):
    table[i + 1] = table[i].add_(1)


@pytest.mark.parametrize("function", [write_through_a_row, read_an_old_row, store_a_written_row_elsewhere])
def test_a_row_that_must_be_a_view_is_refused(function):
    with pytest.raises(RuntimeError, match=r"needs table\[i\] to be a view"):
        trace(function, draw(4, 3), lamina.tensor(1, device="reference"))


def test_a_float_whose_type_a_helper_asks_for_is_fixed():
    def scaled(x, gain):
        return x * gain if type(gain) is float else x

    program = lamina.trace(lambda x, gain: scaled(x, gain), lamina.ones(2), 3.0)
    assert program(lamina.ones(2), 3.0).tolist() == [3, 3]
    with pytest.raises(RuntimeError, match="gain"):
        program(lamina.ones(2), 4.0)
