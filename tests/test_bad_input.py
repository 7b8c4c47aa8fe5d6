"""A mistake raises the built-in error that PyTorch does, names the op and the values, and harms nothing."""

import numpy as np
import pytest

import lamina
from lamina import tensor

ERRORS = [
    (lambda x: x + x.T, RuntimeError, r"add of \(2, 3\) and \(3, 2\)"),
    (lambda x: x @ x, RuntimeError, r"matmul of \(2, 3\) and \(2, 3\): inner sizes 3 and 2"),
    (lambda x: x @ x.T.double(), RuntimeError, "matmul.*float32.*float64"),
    (lambda x: x.reshape(4, -1), RuntimeError, r"reshape of \(2, 3\) to \(4, -1\)"),
    (lambda x: x.T.view(6), RuntimeError, r"view of \(3, 2\) with strides \(1, 3\)"),
    (lambda x: x.expand(4, 3), RuntimeError, r"expand of \(2, 3\) to \(4, 3\)"),
    (lambda x: x.permute(0, 0), RuntimeError, r"permute.*\(0, 0\)"),
    (lambda x: x.split([1, 1], 1), RuntimeError, r"split of \(2, 3\): sizes \(1, 1\)"),
    (lambda x: x.narrow(1, 2, 2), RuntimeError, "narrow: 2 elements from 2"),
    (lambda x: x.topk(4), RuntimeError, "topk: cannot take 4"),
    (lambda x: lamina.cat([x, x.T]), RuntimeError, r"cat of \(2, 3\) and \(3, 2\)"),
    (lambda x: lamina.stack([x, x.T]), RuntimeError, r"stack: tensor 1 is float32\[3, 2\]"),
    (lambda x: lamina.cat([]), ValueError, "cat: expected at least one"),
    (lambda x: x.sum(2), IndexError, "sum: dimension 2 is out of range; expected -2 to 1"),
    (lambda x: x.transpose(0, -3), IndexError, "transpose: dimension -3"),
    (lambda x: x[2], IndexError, "index 2 is out of range for dimension 0 with size 2"),
    (lambda x: x[0, 0, 0], IndexError, r"too many indices.*\(2, 3\)"),
    (lambda x: x[x], IndexError, "indices.*float32"),
    (lambda x: x[x[0] > 0], IndexError, r"mask of shape \(3,\)"),
    (lambda x: x[::-1], ValueError, "step"),
    (lambda x: x.index_add(0, x[:, 0].long(), x[:1]), RuntimeError, r"index_add.*\(2, 3\), got \(1, 3\)"),
    (lambda x: x[:0].max(0), IndexError, r"max: cannot reduce over no elements, in shape \(0, 3\)"),
    (lambda x: x[:0].max(), RuntimeError, "max: cannot reduce over no elements"),
    (lambda x: x.long().mean(), RuntimeError, "mean.*int64"),
    (lambda x: x & x, RuntimeError, "bitwise_and.*float32"),
    (lambda x: x.long().add_(0.5), RuntimeError, "add.*float32.*int64"),
    (lambda x: x[0].add_(x), RuntimeError, r"add.*\(2, 3\).*\(3,\)"),
    (lambda x: x[0].expand(2, 3).add_(1), RuntimeError, "add: several elements"),
    (lambda x: x.long() ** -1, RuntimeError, "pow.*negative"),
    (lambda x: x.byte().fill_(300), RuntimeError, "fill_: 300.*uint8"),
    (lambda x: x.int().masked_fill(x > 0, float("inf")), RuntimeError, "masked_fill: inf.*int32"),
    (lambda x: x.char().__setitem__(0, 128), RuntimeError, "index: 128.*int8"),
    (lambda x: x + tensor([1.0]), RuntimeError, "add.*cpu and reference"),
    (lambda x: x.to("abacus"), RuntimeError, "unknown device 'abacus'"),
    (lambda x: lamina.add(x, "one"), TypeError, "add.*str"),
    (lambda x: x.new_zeros(2, -1), RuntimeError, r"negative size: \(2, -1\)"),
    (lambda x: x.new_zeros(2**40, 2**40), RuntimeError, "too large"),
    (lambda x: lamina.set_num_threads(0), RuntimeError, "set_num_threads.*got 0"),
]


@pytest.mark.parametrize(("mistake", "error", "message"), ERRORS, ids=[row[2] for row in ERRORS])
def test_an_error_names_the_op_and_the_values(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(lamina.ones(2, 3, device="reference"))


@pytest.mark.parametrize("culprit", [5, -6, 1 << 40])
@pytest.mark.parametrize("length", [3, 70_000])
def test_an_index_out_of_range_is_named_and_nothing_is_written(device, culprit, length):
    x, index = tensor([1.0] * 5, device=device), tensor([0] * (length - 1) + [culprit], device=device)
    source = tensor([2.0] * length, device=device)
    for name, attempt in (
        ("index", lambda: x[index]),
        ("index", lambda: x.__setitem__(index, 7.0)),
        ("gather", lambda: x.gather(0, index)),
        ("scatter_add", lambda: x.scatter_add_(0, index, source)),
        ("index_add", lambda: x.index_add_(0, index, source)),
    ):
        with pytest.raises(IndexError, match=f"{name}: index {culprit} is out of range for dimension 0 with size 5"):
            attempt()
    assert x.tolist() == [1] * 5


def test_no_index_fits_an_empty_tensor(device):
    x, index = lamina.empty(0, device=device), tensor([0], device=device)
    for attempt in (lambda: x[index], lambda: x.__setitem__(index, 1.0), lambda: x.scatter(0, index, 1.0)):
        with pytest.raises(IndexError, match="dimension 0 with size 0"):
            attempt()


@pytest.mark.parametrize("name", ["floor_divide_", "remainder_", "fmod_"])
def test_integer_division(device, name):
    x = tensor([-(2**63), 7], device=device)
    for zero in (0, tensor([1, 0], device=device)):
        with pytest.raises(RuntimeError, match=f"{name[:-1]}: integer division by zero"):
            getattr(x, name)(zero)
    assert x.tolist() == [-(2**63), 7]
    assert getattr(x, name)(-1).tolist() == ([-(2**63), -7] if name == "floor_divide_" else [0, 0])


def test_an_integer_too_large_for_any_dtype(device):
    with pytest.raises(OverflowError):
        2**70 + tensor([1], device=device)


def test_empty_tensors(device):
    x = lamina.empty(0, 3, device=device)
    assert x.sum(0).tolist() == [0, 0, 0]
    assert x.prod().item() == 1
    assert x.mean().isnan()
    assert (x.T @ x).tolist() == [[0, 0, 0]] * 3
    assert (x.exp().shape, x.sort(0).values.shape, x[x > 0].shape) == ((0, 3), (0, 3), (0,))


def test_a_tensor_of_more_than_two_to_the_31_elements():
    """Only a few pages are written, so it costs addresses and hardly any memory."""
    n = 2**31 + 100
    x = lamina.from_numpy(np.zeros(n, np.uint8))
    x[-50:] += 1
    x[tensor([n - 2])] = 9
    assert x[:: 2**31 + 98].tolist() == [0, 9]
    assert x.amax().item() == 9
    assert x[tensor([n - 1, -2, 2**31])].tolist() == [1, 9, 0]


def test_a_failed_allocation(device):
    one = tensor([1.0], device=device)
    with pytest.raises(RuntimeError, match=r"not enough memory to allocate [0-9,]+ bytes"):
        one.expand(2**55) + 1
    assert (one + 1).item() == 2
