"""Programs of many tiny ops take few launches, and give what eager code gives."""

import random
from collections import Counter

import pytest
from compiler.models import Compilation
from support import assert_close, draw

import lamina
from lamina.core.memory.pool import host_pool
from lamina.nn import functional as F


def compiled(function, *shapes, without=(), device="cpu"):
    """A compilation of a function that returns a list, which has been held against the eager one."""
    given, plain = (
        [draw(*shape, dtype=lamina.float32, device=each, seed=seed) / 4 for seed, shape in enumerate(shapes)]
        for each in (device, "reference")
    )
    compilation = Compilation(function, *given, without=without)
    for got, wanted in zip(compilation.result, function(*plain), strict=True):
        assert_close(got, wanted)
    return compilation


def kernels(compilation):
    return Counter([launch.kernel.name for launch in compilation.lowered.launches])


def calls(compilation):
    return Counter([call.primitive.name for call in compilation.calls])


def gated(h, weight, bias):
    a = F.linear(h, weight, bias)
    r, z = a[:, :32].sigmoid().split(16, 1)
    return z * h + (1 - z) * (a[:, 32:] * r).tanh()


def plain(h, weight, bias):
    return F.linear(h, weight, bias).tanh()


def trained(cell, steps):
    def gradients(h, weight, bias):
        weight.requires_grad_(), bias.requires_grad_()
        for _ in range(steps):
            h = cell(h, weight, bias)
        return lamina.autograd.grad(h.square().sum(), (weight, bias))

    return gradients


@pytest.mark.parametrize(("cell", "outputs"), [(plain, 16), (gated, 48)])
@pytest.mark.parametrize("batch", [1, 4])
def test_a_step_of_a_cell_takes_two_products_and_two_loops(cell, outputs, batch):
    short, long = (compiled(trained(cell, steps), (batch, 16), (outputs, 16), (outputs,)) for steps in (5, 8))
    assert calls(long)["contract"] - calls(short)["contract"] == 3 * 2
    assert kernels(long).total() - kernels(short).total() <= 3 * 4


def test_join_gradients_sums_a_reused_weight_in_one_product_and_its_bias_in_one_sum():
    shapes = (4, 16), (16, 16), (16,)
    on, off = (compiled(trained(plain, 6), *shapes, without=x, device="reference") for x in ((), ["join_gradients"]))
    assert calls(off)["contract"] - calls(on)["contract"] == calls(off)["sum"] - calls(on)["sum"] == 5


def test_join_gradients_keeps_no_large_cotangents():
    assert "stack" not in calls(compiled(trained(plain, 4), (1024, 16), (16, 16), (16,), device="reference"))


def test_join_gradients_copies_no_weights():
    def function(x, *weights):
        return [sum([x @ weight for weight in weights])]

    assert "stack" not in calls(compiled(function, (4, 8), *[(8, 8)] * 4, device="reference"))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: [(x + y[0])[:, :16].exp() * (x + y[0])[:, 16:]],
        lambda x, y: [lamina.mul(*(x * y).sigmoid().chunk(2, 0))],
        lambda x, y: [(z := (x * y[:1]).sigmoid())[1] * z[3]],
    ],
)
def test_fuse_slices_makes_one_kernel_of_what_comes_before_and_after_a_slice(function):
    on, off = (compiled(function, (4, 32), (4, 32), without=x) for x in ((), ["fuse_slices"]))
    assert kernels(on).total() == 1 and kernels(off).total() == 2


def test_fuse_slices_computes_a_rotation_into_the_halves_of_its_result():
    def rotated(x, cos, sin):
        return [(x * cos + lamina.cat([-x[:, 16:], x[:, :16]], 1) * sin).cumsum(0)]

    on, off = (compiled(rotated, (4, 32), (32,), (32,), without=x) for x in ((), ["fuse_slices"]))
    assert kernels(on)["loop"] == 1 < kernels(off)["loop"]


@pytest.mark.parametrize("dim", [0, 1])
def test_fuse_slices_makes_one_kernel_across_a_stack(dim):
    def function(x, y):
        both = lamina.stack([x.sin(), x * y], dim) + y.unsqueeze(dim)
        return [lamina.mul(*both.tanh().unbind(dim))]

    on, off = (compiled(function, (5, 32), (5, 32), without=x) for x in ((), ["fuse_slices"]))
    assert kernels(on).total() == 1 < kernels(off).total()


@pytest.mark.parametrize("seed", range(40))
def test_fuse_slices_keeps_the_values_of_mixed_cuts_and_joins(seed):
    def function(*operands):
        rng, values = random.Random(seed), [x.requires_grad_().sin() for x in operands]
        for _ in range(8):
            x = rng.choice(values[-3:])
            dim, twin = rng.randrange(x.ndim), rng.choice([y for y in values if y.shape == x.shape])
            cuts = [x.narrow(dim, x.shape[dim] // 2, (x.shape[dim] + 1) // 2), x * twin.narrow(dim, 0, 1)]
            cuts += [x.select(dim, rng.randrange(x.shape[dim]))] * 2 if x.ndim > 1 else []
            joins = [lamina.stack([x, twin], dim)] * 2 + [lamina.cat([x, twin], dim)] if x.numel() < 600 else []
            values.append((rng.choice(cuts + joins) + 0.5).tanh())
        results = [values[-1], rng.choice(values)]
        return [*results, *lamina.autograd.grad(sum([x.sum() for x in results]), operands, materialize_grads=True)]

    compiled(function, (2, 4, 8), (2, 4, 8), device="reference")


def test_fuse_slices_checks_the_elements_that_a_slice_leaves_out():
    divisors = lamina.arange(32)
    with pytest.raises(ZeroDivisionError):
        lamina.compile(lambda x: (64 // x)[16:] + 1)(divisors)


def attention_inputs(x, *weights):
    q, k, v = (F.linear(x, weight, bias) for weight, bias in zip(weights[:3], weights[3:]))
    return [q[:, :64] @ k.T @ v]


PROJECTIONS = (5, 20), (128, 20), (64, 20), (64, 20), (128,), (64,), (64,)


def test_join_siblings_makes_one_product_and_keeps_one_copy_of_the_weights():
    on, off = (compiled(attention_inputs, *PROJECTIONS, without=x) for x in ((), ["join_siblings"]))
    assert calls(off)["contract"] - calls(on)["contract"] == 2
    assert sorted([each.spec.numel for each in on.program.constants]) == [256, 256 * 20]


@pytest.mark.parametrize("changed", range(1, 7))
def test_joined_siblings_follow_a_write_to_any_of_them(changed):
    operands, function = (
        [draw(*x, dtype=lamina.float32, device="cpu") for x in PROJECTIONS],
        lamina.compile(attention_inputs),
    )
    function(*operands)
    operands[changed].mul_(-2)
    assert_close(function(*operands)[0], attention_inputs(*operands)[0])


def test_bfloat16_siblings_are_rounded_in_one_product_s_epilogue():
    def function(x, a, b, bias):
        return F.linear(x, a, bias) @ F.linear(x, b, bias).T

    operands = [draw(*x, dtype=lamina.bfloat16, device="cpu") for x in ((5, 64), (64, 64), (64, 64), (64,))]
    made = Compilation(function, *operands[:2], -operands[2], operands[3])
    assert [launch.kernel.name for launch in made.lowered.launches].count("product") == 2
    assert_close(made.result, function(*operands[:2], -operands[2], operands[3]))


def test_join_siblings_leaves_a_weight_that_is_also_used_alone():
    def function(x, a, b):
        return [F.linear(F.linear(x, a) * F.linear(x, b), a)]

    kept = compiled(function, (5, 64), (64, 64), (64, 64)).program.constants
    assert sum([each.spec.numel for each in kept]) == 2 * 64 * 64


def test_a_weight_that_is_packed_on_every_run_lies_in_panels():
    made = compiled(trained(plain, 4), (4, 128), (128, 128), (128,))
    packed = [call.inputs[1].spec for call in made.calls if call.primitive.name == "contract"][:4]
    assert all(len(spec.shape) == 3 and spec.is_contiguous for spec in packed)


def test_a_last_panel_is_filled_up_for_few_rows():
    def function(x, weight):
        return [F.linear(x, weight).relu()]

    few, many = (compiled(function, (rows, 20), (150, 20)).program.constants for rows in (4, 100))
    assert len(few) == 1 and few[0].spec.numel > 150 * 20 and not many


def test_a_part_that_must_be_copied_leaves_the_others_in_place():
    assert kernels(compiled(lambda x, y: [lamina.stack([x.sin(), y, x.cos()]).cumsum(0)], (4, 8), (4, 8)))["loop"] == 2


@pytest.mark.parametrize("is_computed", [False, True])
def test_join_siblings_reads_all_steps_of_a_sequence_in_one_product(is_computed):
    def function(x, read, mix):
        x, h = x.sin() if is_computed else x, x[:, 0, :8]
        for step in range(6):
            h = (F.linear(x[:, step], read) + F.linear(h, mix)).tanh()
        return [h, F.linear(h.repeat(1, 2), read)]

    on, off = (compiled(function, (3, 6, 16), (8, 16), (8, 8), without=x) for x in ((), ["join_siblings"]))
    assert calls(off)["contract"] - calls(on)["contract"] == 5


@pytest.mark.parametrize(("width", "allocations"), [(16, 0), (4096, 1)])
def test_a_small_arena_is_not_allocated(width, allocations):
    made = compiled(lambda x, weight: [F.linear(x.sin(), weight).cos()], (1, width), (8, width))
    operands = [draw(*spec.shape, dtype=lamina.float32, device="cpu") for _, _, spec, _ in made.program.schedule.given]
    host_pool.trim(0)
    made.program.launch(*operands)
    assert host_pool.statistics().idle_buffers == allocations


def test_narrow_rows_take_no_epilogue():
    def function(x, weight, y):
        return [F.linear(x, weight) * y]

    narrow, wide = (compiled(function, (20, 48), (width, 48), (20, width)) for width in (6, 12))
    assert kernels(narrow) == {"product": 1, "loop": 1} and kernels(wide) == {"product": 1}
