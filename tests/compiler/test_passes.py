"""Each pass has its effect, and the values are the same with it and without it."""

import pytest
from compiler.models import Compilation
from support import assert_close, draw

import lamina
from lamina.compiler import runtime
from lamina.devices.cpu.runtime import program as cpu_program
from lamina.nn import functional as F


def operands(shapes, device):
    return [draw(*shape, dtype=lamina.float32, device=device, seed=seed) for seed, shape in enumerate(shapes)]


def compiled(function, shapes, device="cpu", without=()):
    """A compilation, whose result and written arguments have been held against eager ones."""
    given, plain = operands(shapes, device), operands(shapes, "reference")
    compilation, expected = Compilation(function, *given, without=without), function(*plain)
    for got, wanted in zip([compilation.result, *given], [expected, *plain]):
        assert_close(got, wanted)
    return compilation


def with_and_without(name, function, *shapes, device="cpu"):
    return compiled(function, shapes, device), compiled(function, shapes, device, [name])


def launched(compilation):
    return [call.primitive.name for call in compilation.calls]


def test_functionalize_turns_a_write_through_a_view_into_a_value(monkeypatch):
    def function(x):
        y = x * 2
        y[1].add_(x[0])
        return y

    names = compiled(function, [(3, 4)], "reference").names("functionalize")
    assert [name for name in names if name in ("mul", "add", "overlay")] == ["mul", "add", "overlay"]
    monkeypatch.delattr(runtime, "Program")
    assert_close(lamina.compile(function, without="functionalize")(draw(3, 4)), function(draw(3, 4)))


def test_repeated_and_dead_work_is_dropped():
    def function(x):
        x.cos()
        return x.sin() + x.sin()

    assert launched(compiled(function, [(5,)], "reference")) == ["sin", "add"]


@pytest.mark.parametrize(("dim", "joins"), [(0, ["stack"]), (1, ["stack", "stack", "concatenate"])])
def test_simplify_makes_one_stack_of_those_that_are_joined_along_their_dimension(dim, joins):
    def function(a, b, c):
        return lamina.cat([lamina.stack([a, b]), lamina.stack([c, a])], dim)

    names = compiled(function, [(3, 4)] * 3, "reference").names("simplify")
    assert [name for name in names if name in ("stack", "concatenate")] == joins


def test_simplify_drops_copies_and_views_that_cancel():
    on, off = with_and_without("simplify", lambda x: x.clone().T.clone().T.sin(), (3, 4), device="reference")
    assert on.names("simplify") == ["sin"] and launched(off) == ["convert", "convert", "sin"]


def normalized(x, filters, bias, mean, deviation, scale):
    return F.batch_norm(F.conv2d(x, filters, bias), mean, deviation.abs(), scale, bias)


NORMALIZED = (2, 3, 5, 5), (8, 3, 2, 2), (8,), (8,), (8,), (8,)


def test_fold_batch_norm_leaves_a_convolution_and_one_shift():
    on, off = with_and_without("fold_batch_norm", normalized, *NORMALIZED, device="reference")
    assert launched(on)[1:] == ["add"] and "mul" in launched(off)


def test_fold_batch_norm_leaves_a_convolution_with_two_readers_alone():
    def function(x, filters, scale):
        y = F.conv2d(x, filters)
        return y * scale + y

    assert launched(compiled(function, [*NORMALIZED[:2], (8, 1, 1)], "reference"))[1:] == ["mul", "add"]


def test_fold_batch_norm_follows_a_long_chain_of_ops_on_the_scale():
    def function(x, filters, scale):
        for _ in range(400):
            scale = (scale + scale) * 0.5
        return F.conv2d(x, filters) * scale

    assert "mul" not in launched(compiled(function, [*NORMALIZED[:2], (8, 1, 1)], "reference"))


def test_choose_convolutions_takes_winograd_for_many_channels():
    on, off = with_and_without(
        "choose_convolutions", lambda x, w: F.conv2d(x, w, padding=1).relu(), (4, 64, 8, 8), (64, 64, 3, 3)
    )
    assert "winograd_transform" in launched(on) and "convolution" not in launched(on) and "convolution" in launched(off)


def test_pack_weights_packs_what_is_fixed():
    on, off = with_and_without("pack_weights", F.linear, (5, 20), (192, 20))
    assert [constant.spec.numel for constant in on.program.constants] == [192 * 20] and not off.program.constants


def test_pack_weights_keeps_nothing_in_training():
    assert not compiled(lambda x, w: F.linear(x, w.requires_grad_()), [(5, 20), (192, 20)]).program.constants


def test_pack_weights_packs_a_changing_weight_once_for_many_products():
    def function(x, weight):
        weight.mul_(0.1)
        for _ in range(4):
            x = F.linear(x, weight)
        return x

    on, off = with_and_without("pack_weights", function, (5, 192), (192, 192))
    assert [len(call.inputs[1].spec.shape) for call in on.calls if call.primitive.name == "contract"] == [3] * 4
    assert len(on.calls) <= len(off.calls) + 2 and not on.program.constants


def test_fold_constants_computes_what_depends_on_no_input_once():
    @lamina.fused
    def function(x):
        return x + lamina.ones_like(x).cumsum(0)

    on, off = with_and_without("fold_constants", function, (5,), device="reference")
    assert "scan" not in launched(on) and "scan" in launched(off)


def test_fold_constants_takes_the_packing_out_of_the_program():
    on, off = with_and_without("fold_constants", F.linear, (5, 20), (192, 20))
    assert len(on.calls) == len(off.calls) - 1 and on.program.constants and not off.program.constants


def two_convolutions(x, first, second):
    return F.conv2d(F.conv2d(x, first.requires_grad_()).relu(), second, padding=1).detach()


TWO_CONVOLUTIONS = (2, 3, 7, 6), (8, 3, 2, 2), (9, 8, 2, 2)


def test_choose_layouts_puts_channels_last_and_results_straight_into_their_padding():
    on, off = with_and_without("choose_layouts", two_convolutions, *TWO_CONVOLUTIONS)
    for compilation, is_on in ((on, True), (off, False)):
        last = [call for call in compilation.calls if call.primitive.name == "convolution"][-1]
        assert (last.inputs[0].spec.strides[1] == 1) is is_on
        assert any(call.hints.encloses for call in compilation.calls) is is_on
        assert compilation.result.is_contiguous()


@pytest.mark.parametrize("write", [lambda y: y[0].zero_(), lambda y: y.index_put_((y.new_zeros(1).long(),), y[1] * 2)])
def test_a_write_to_an_enclosed_result_does_not_reach_its_padded_copy(write):
    def function(x, filters):
        y = x.relu()
        padded = F.pad(y, (1, 1, 1, 1))
        write(y)
        return F.conv2d(padded, filters).sum(1) + y.sum()

    compiled(function, [(2, 8, 4, 4), (8, 8, 2, 2)])


def test_a_write_to_a_padded_copy_does_not_reach_the_enclosed_result():
    def function(x, filters):
        y = x.relu()
        padded = F.pad(y, (1, 1, 1, 1))
        result = F.conv2d(padded, filters).sum()
        padded.index_put_((x.new_zeros(1).long(),), result)
        return padded[1].sum() + y @ (y * padded[0, 0, 0, 0])

    compiled(function, [(2, 8, 4, 4), (8, 8, 2, 2)])


def test_fuse_makes_one_kernel_of_a_chain_and_its_reductions():
    def function(x, weight):
        centred = x - x.mean(1, keepdim=True)
        return centred / (centred * centred).sum(1, keepdim=True) * weight

    on, off = with_and_without("fuse", function, (6, 20), (20,))
    assert launched(on) == ["fusion"] and len(off.calls) >= 6 and "fusion" not in launched(off)


def test_fuse_keeps_to_the_limit_on_operands():
    compilation = compiled(lambda *parts: sum(parts), [(5,)] * 50)
    assert 1 < len(compilation.calls) < 6 and max(len(call.inputs) for call in compilation.calls) <= 32


@pytest.mark.parametrize("keeps_product", [False, True])
def test_fuse_epilogues_runs_the_next_kernel_inside_the_product(keeps_product):
    kept = []

    def function(x, weight, bias):
        product = x @ weight
        kept.extend([product] * keeps_product)
        return (product + bias).relu()

    on, off = with_and_without("fuse_epilogues", function, (29, 40), (40, 70), (70,))
    assert [bool(launch.callees) for launch in on.lowered.launches] == [True] and len(off.lowered.launches) == 2
    for got, wanted in zip(kept[::2], kept[1::2]):
        assert_close(got, wanted)


def test_an_update_of_several_tensors_is_no_epilogue():
    def function(a, b, weight, velocity):
        return weight.sub_(velocity.add_(a @ b))

    launches = compiled(function, [(29, 40), (40, 70), (29, 70), (29, 70)]).lowered.launches
    assert [bool(launch.callees) for launch in launches] == [False, False]


def test_an_epilogue_does_not_overwrite_what_the_product_still_reads():
    compiled(lambda x, weight: x.add_(x @ weight), [(130, 70), (70, 70)])
    compiled(lambda x, weight: weight.sub_((x.T @ x) * 0.1), [(130, 70), (70, 70)])


def test_write_in_place_needs_no_second_buffer():
    on, off = with_and_without("write_in_place", lambda x, y: x.mul_(2).add_(y), (9,), (9,))
    assert (len(on.calls), len(on.program.schedule.created)) == (1, 0) and len(off.calls) == 2


def test_write_in_place_updates_rows_without_copying_the_table():
    on, off = with_and_without(
        "write_in_place", lambda x, y: x.index_add_(0, x.new_ones(1).long(), y), (999, 4), (1, 4)
    )
    assert on.lowered.arena()[1] < 999 * 16 <= off.lowered.arena()[1]


def test_tensors_can_exchange_their_values():
    def function(x, y):
        old = x.clone()
        x.copy_(y), y.copy_(old.T)
        return old

    with_and_without("write_in_place", function, (4, 4), (4, 4))


def products(x, weight):
    for _ in range(8):
        x = x @ weight
    return x


def test_plan_memory_reuses_the_arena():
    on, off = with_and_without("plan_memory", products, (64, 5), (5, 5))
    assert on.lowered.arena()[1] * 3 < off.lowered.arena()[1]


def test_native_loop_makes_one_call(monkeypatch):
    calls, launcher = [], cpu_program.launcher

    def counting(*closure):
        return lambda *arguments: calls.append(1) or launcher(*closure)(*arguments)

    monkeypatch.setattr(cpu_program, "launcher", counting)
    for without, count in (((), 1), (["native_loop"], 8)):
        calls.clear()
        compiled(products, [(64, 5), (5, 5)], without=without)
        assert len(calls) == count


def test_a_costly_value_is_computed_before_it_is_broadcast():
    calls = compiled(lambda x, gate: x * gate.sigmoid(), [(2, 8, 5, 5), (2, 8, 1, 1)]).calls
    assert [call.outputs[0].spec.shape for call in calls] == [(2, 8, 1, 1), (2, 8, 5, 5)]


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_costly_scalar_that_is_expanded_and_then_broadcast(is_shared):
    def function(x: lamina.Tensor, y: lamina.Tensor, scalar: lamina.Tensor):
        gate = scalar.exp().expand(8, 1)
        return ((gate + y) @ y.T).sum() + x * gate if is_shared else x * gate

    given = operands([(8, 5), (8, 1), ()], "cpu")
    assert_close(lamina.fused(function)(*given), function(*operands([(8, 5), (8, 1), ()], "reference")))
    compiled(function, [(8, 5), (8, 1), ()])
