import numbers
import random
from collections.abc import Callable
from typing import Annotated, Literal, NewType, Optional, TypeVar

import pytest
from support import assert_close, draw

import lamina
from lamina import Tensor, fused
from lamina.autograd import grad, gradcheck, gradgradcheck
from lamina.compat.lacking import stand_in
from lamina.kernel.jit import kernels


def standardize(x: Tensor, scale: float, dim: int = -1):
    centered = x - x.mean(dim, keepdim=True)
    return centered * scale / (centered * centered).mean(dim, keepdim=True).sqrt()


def test_it_is_one_node_with_derived_derivatives():
    x, scale = draw(2, 3).requires_grad_(), draw(3).requires_grad_()
    function = fused(standardize)
    y = function(x, scale)
    assert_close(y, standardize(x, scale))
    assert y.grad_fn.name() == "StandardizeBackward"
    assert [node.variable is leaf for (node, _), leaf in zip(y.grad_fn.next_functions, (x, scale))] == [True, True]
    assert gradcheck(function, (x, scale)) and gradgradcheck(function, (x, scale))


def test_a_new_shape_or_number_neither_retraces_nor_compiles():
    traces = []

    @fused
    def function(x: Tensor, scale: float):
        traces.append(1)
        return standardize(x, scale)

    cases = [
        (draw(rows, columns, device="cpu").requires_grad_(), rows / 2) for rows, columns in [(3, 40), (5, 70), (9, 33)]
    ]
    counts, results = [], []
    for x, scale in cases:
        results.append(function(x, scale))
        results[-1].backward(draw(*x.shape, device="cpu", seed=1))
        counts.append(kernels.statistics().misses)
    assert len(traces) == 1 and len(set(counts)) == 1
    for (x, scale), y in zip(cases, results):
        plain = x.detach().to("reference").requires_grad_()
        standardize(plain, scale).backward(draw(*x.shape, seed=1))
        assert_close(y, standardize(plain, scale))
        assert_close(x.grad, plain.grad)


def test_what_the_body_learns_about_sizes_is_guarded():
    def body(x, y):
        if x.shape[0] > 3:
            return x.sum() / len(y)
        return sum(x[index] for index in range(x.shape[0])) + (x * y).sum()

    function = fused(body)
    for sizes in [(2, 2), (5, 2), (3, 3), (6, 4), (1, 3), (2, 1), (2, 2)]:
        x, y = draw(sizes[0]), draw(sizes[1], seed=1)
        assert_close(function(x, y), body(x, y))
    with pytest.raises(RuntimeError, match=r"\(2,\) and \(3,\)"):
        function(draw(2), draw(3))


def test_static_arguments_that_are_equal_but_differ():
    @fused
    def scaled(x: Tensor, factor: object):
        return x * factor

    flags = draw(2) > 0
    assert [scaled(flags, one).dtype for one in (1, 1.0, True)] == [lamina.int64, lamina.float32, lamina.bool]
    assert [str(scaled(draw().abs(), zero).item()) for zero in (0.0, -0.0)] == ["0.0", "-0.0"]


def test_optional_and_keyword_operands():
    @fused
    def affine(x: Tensor, weight: Tensor | None = None, *, bias: Tensor | None = None):
        x = x if weight is None else x * weight
        return x if bias is None else x + bias

    x, y = draw(3), draw(3, seed=1)
    assert_close(affine(x, y), x * y)
    assert_close(affine(x, bias=y), x + y)
    assert affine(x).data_ptr() != x.data_ptr()


def test_its_own_jvp_replaces_the_derived_one():
    @fused
    def rounded(x: Tensor, shift: Tensor | None, steps: int):
        return (x * steps).round() / steps

    @rounded.jvp
    def straight_through(result, x, shift, steps, dot, shift_dot):
        assert shift is None and shift_dot is None
        return dot * result

    x = draw(3).requires_grad_()
    y = rounded(x, None, 4)
    assert_close(grad(y.sum(), x)[0], y)


def test_several_results_of_which_some_are_unused_or_whole_numbers():
    function = fused(lambda x, y: (x * y, x.argmax(1), y.exp(), x, x.t()))
    operands = draw(2, 3).requires_grad_(), draw(3).requires_grad_()
    results = function(*operands)
    assert [x.requires_grad for x in results] == [True, False, True, True, True]
    assert len({x.data_ptr() for x in (*results, *operands)}) == 7
    assert gradcheck(function, operands) and gradgradcheck(function, operands)


def test_out_may_be_the_operands_in_any_order(device):
    function = fused(lambda a, b: (b, a + b))
    a, b = (lamina.tensor([value] * 3, device=device) for value in (1.0, 2.0))
    function(a, b, out=(a, b))
    assert (a.tolist(), b.tolist()) == ([2] * 3, [3] * 3)
    function(a, b, out=(b, a))
    assert (a.tolist(), b.tolist()) == ([5] * 3, [3] * 3)


@pytest.mark.parametrize("dtype", [lamina.float16, lamina.bfloat16])
def test_16_bit_floats_are_computed_in_float32(dtype):
    x = lamina.ones(2, dtype=dtype, device="reference", requires_grad=True)
    y = fused(lambda x: (x + 4096) - 4096)(x)
    y.sum().backward()
    assert (y.dtype, y.tolist(), x.grad.dtype) == (dtype, [1, 1], dtype)
    assert fused(widen=False)(lambda x: (x + 4096) - 4096)(x).tolist() == [0, 0]


def test_bodies_that_cannot_be_fused():
    outside = draw(2)
    with pytest.raises(TypeError, match="not one of its arguments"):
        fused(lambda x: x + outside)(draw(2))
    with pytest.raises(TypeError, match="must return a tensor"):
        fused(lambda x: 1)(draw(2))
    with pytest.raises(RuntimeError, match="traced tensor"):
        fused(lambda x: x if x.sum() > 0 else -x)(draw(2))
    assert (outside.requires_grad_() * 2).requires_grad


# Each keeps a matrix one that broadcasts to a square.
STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * b,
    lambda a, b: a / (b * b + 1),
    lambda a, b: lamina.where(a > 0.1, a, b),
    lambda a, b: a.tanh(),
    lambda a, b: a.sum(0, keepdim=True),
    lambda a, b: a.mean(1, keepdim=True),
    lambda a, b: a.amax(1, keepdim=True),
    lambda a, b: a - a.mean(1, keepdim=True) * b,
    lambda a, b: a.sum().reshape(1, 1),
    lambda a, b: a.t(),
    lambda a, b: a[:1],
    lambda a, b: a.flip(1),
    lambda a, b: a.expand(a.shape[0], max(a.shape[1], b.shape[1])),
]


def random_body(seed):
    def body(x, row, column):
        choices, values = random.Random(seed), [row[None], column, x]
        for _ in range(6):
            values.append(choices.choice(STEPS)(choices.choice(values[-2:]), choices.choice(values)))
        return values[-1], choices.choice(values[3:-1])

    return body


def results_and_gradients(function, size, device):
    leaves = [draw(*shape, device=device).requires_grad_() for shape in [(size, size), (size,), (size, 1)]]
    results = function(*leaves)
    cotangents = [draw(*x.shape, device=device, seed=1) for x in results]
    return *results, *grad(results, leaves, cotangents, materialize_grads=True)


@pytest.mark.parametrize(("seed", "device"), [(seed, "cpu" if seed < 8 else "reference") for seed in range(40)])
def test_random_bodies_match_their_ops_one_by_one(seed, device):
    body = random_body(seed)
    function = fused(body)
    for size in (19, 3):
        for got, expected in zip(
            results_and_gradients(function, size, device), results_and_gradients(body, size, "reference")
        ):
            assert_close(got, expected)


class TensorOptions:
    pass


Scalar = int | float
OPERANDS = ["Tensor", "float", "lamina.Tensor | None", "lamina.nn.Parameter", "numbers.Number", "Scalar"]
OPERANDS += ["Optional['Tensor']", "Annotated[float, int]", "NewType('Rate', float)", "TypeVar('T', bound=Tensor)"]
STATIC = ["int", "bool | None", "TensorOptions", "tuple[float, float]", "Literal['float']", "Annotated[int, float]"]
STATIC += ["Callable[[Tensor], Tensor]"]
NAMES = {x.__name__: x for x in (numbers, Annotated, Callable, Literal, NewType, Optional, TypeVar)}


def is_operand(annotation):
    def function(x):
        return x

    function.__annotations__["x"] = annotation
    return fused(function).is_operand == [True]


@pytest.mark.parametrize("text", [*OPERANDS, *STATIC])
def test_the_annotations_type_says_what_is_an_operand(text):
    assert is_operand(eval(text, globals(), NAMES)) == is_operand(text) == is_operand(repr(text)) == (text in OPERANDS)


def test_an_annotation_that_cannot_be_evaluated_goes_by_its_names():
    assert all(map(is_operand, ["absent.Tensor", "Absent[Tensor, 'n']", "Operand | None", "a float"]))
    assert not any(map(is_operand, ["absent.TensorOptions", "Absent['float']", "absent.dtype", "any size"]))


def test_a_stand_in_for_what_lamina_lacks_is_static():
    assert not is_operand(stand_in("torch.Absent", "Lamina lacks it"))


def test_a_tuple_of_floats_is_static():
    @fused
    def clamped(x: Tensor, bounds: tuple[float, float], kind: Literal["float", "int"]):
        return x.clamp(*bounds) if kind == "float" else x

    x = draw(5)
    for bounds in (-0.1, 0.1), (0.0, 0.5):
        assert_close(clamped(x, bounds, "float"), x.clamp(*bounds))


def test_float_marks_an_operand_where_the_name_is_the_dtypes():
    names = {}
    exec("from lamina import *\n@fused\ndef scale(x: 'Tensor', s: 'float'):\n    return x * s", names)
    assert names["scale"](lamina.ones(2), lamina.tensor(2.0)).tolist() == [2, 2]


@pytest.mark.parametrize("dtype", [lamina.bfloat16, lamina.float16])
def test_narrow_floats_are_widened_after_they_are_picked(dtype):
    def picked(x: Tensor, rows: Tensor):
        return x.T[rows][:, ::2].sum() / 3

    x, rows = draw(30, 20, dtype=dtype, device="cpu"), lamina.tensor([4, 4, 9])
    with lamina.profile() as profile:
        result = fused(picked)(x, rows)
    assert result.item() == picked(x.float(), rows).to(dtype).item()
    assert f"take {str(dtype).removeprefix('lamina.')}[20,30]" in str(profile)
