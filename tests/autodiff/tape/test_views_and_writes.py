"""Writes in place, and through views."""

import pytest
from support import assert_close, draw

import lamina
from lamina.autograd import gradcheck, gradgradcheck


def through_a_row(x, w):
    x[0].mul_(w)
    return x


def seen_by_an_older_view(x, w):
    column = x[:, 1]
    x.mul_(w)
    return column


def seen_by_a_sibling(x, w):
    column, row = x.t()[1], x[1]
    row.copy_(w.sin())
    return column, x


def into_a_constant(x, w):
    buffer = x.new_zeros(2, 4)
    older = buffer[1]
    buffer[:, 1:] = x * w
    return older


def in_column_major_memory(x, w):
    y = x.t() * 2
    y.t().view(6)[::2].mul_(w)
    return y


def by_itself(x, w):
    return x.mul_(x).div_(w)


def with_an_index(x, w):
    x[[1, 0], [2, 2]] = w[:2]
    x[x > 0] *= 2
    return x


def with_numbers(x, w):
    x[0, 1:] = 0
    x[1].fill_(w[0])
    return x


def by_a_fused_op(x, w):
    return x[1].addcmul_(x[0].clone(), w).clamp_(min=-0.3), x


@pytest.mark.parametrize(
    "program",
    [
        through_a_row,
        seen_by_an_older_view,
        seen_by_a_sibling,
        into_a_constant,
        in_column_major_memory,
        by_itself,
        with_an_index,
        with_numbers,
        by_a_fused_op,
    ],
)
def test_writes_have_first_and_second_derivatives(program):
    operands = draw(2, 3).requires_grad_(), draw(3).requires_grad_()
    for check in (gradcheck, gradgradcheck):
        assert check(lambda x, w: program(x.clone(), w), operands)


def test_a_leaf_is_written_only_without_grad():
    x = draw(3).requires_grad_()
    before = x.tolist()
    for write in (lambda: x.add_(1), lambda: x[0].zero_(), lambda: x.__setitem__([0], 1.0)):
        with pytest.raises(RuntimeError, match="leaf Variable that requires grad"):
            write()
    assert x.tolist() == before
    with lamina.no_grad():
        x[0] = 2
    assert x.is_leaf and x[0].item() == 2


@pytest.mark.parametrize("way", [lambda y: y, lambda y: y[1:], lambda y: y.detach()])
def test_changing_a_saved_tensor_is_an_error(way):
    y = draw(3).requires_grad_().exp()
    loss = y.sum()
    way(y).add_(1)
    with pytest.raises(RuntimeError, match=r"modified by an inplace operation: ExpBackward .* version 0"):
        loss.backward()


def test_changing_what_was_not_saved_is_fine():
    x = draw(3).requires_grad_()
    y = x * 2
    loss = y.exp().sum()
    y.zero_()
    loss.backward()
    assert_close(x.grad, 2 * (2 * x).exp())


def test_a_result_that_the_rule_computes_again_may_be_changed():
    operands = draw(3).requires_grad_(), draw(3, dtype=lamina.complex128).requires_grad_()
    assert gradcheck(lambda x, z: ((1 / x).add_(1), z.abs().add_(1)), operands)


def test_whole_numbers_leave_the_tape():
    x = draw(3).requires_grad_()
    assert not any(y.requires_grad for y in (x.long(), x.bool(), x.long().double(), x.long().copy_(x), x > 0))


def test_data_is_hidden_from_the_version():
    x = draw(3).requires_grad_()
    loss = (x * x).sum()
    x.data.fill_(4)
    loss.backward()
    assert (x._version, x.grad.tolist()) == (0, [8, 8, 8])


def test_replacing_data_keeps_the_leaf():
    x = draw(3).requires_grad_()
    x.data = draw(2, dtype=lamina.float32)
    (x * x).sum().backward()
    assert_close(x.grad, 2 * x)


def test_replacing_data_before_backward_is_an_error():
    x = draw(3).requires_grad_()
    loss = (x * x).sum()
    x.data = draw(2)
    with pytest.raises(RuntimeError, match="has since become"):
        loss.backward()
