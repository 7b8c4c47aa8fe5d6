import operator

import numpy as np
import pytest
from support import draw

import lamina


def test_conversions_to_numbers():
    x = lamina.tensor([[2.5]])
    assert (bool(x), int(x), float(x), complex(x)) == (True, 2, 2.5, 2.5)
    assert complex(lamina.tensor(1 + 2j)) == 1 + 2j
    assert not lamina.tensor(0)
    assert "abc"[lamina.tensor(1)] == "abc"[lamina.tensor([True])] == "b"


@pytest.mark.parametrize(
    ("convert", "data", "error"),
    [
        (bool, [1, 2], RuntimeError),
        (bool, [], RuntimeError),
        (int, [1, 2], ValueError),
        (float, [], ValueError),
        (float, 1j, RuntimeError),
        (operator.index, 1.0, TypeError),
        (operator.index, [1, 2], TypeError),
        (operator.pos, True, RuntimeError),
        (iter, 1, TypeError),
        ("{:.2f}".format, [1.0], TypeError),
        (lambda x: "a" in x, [1], RuntimeError),
    ],
)
def test_refusals(convert, data, error):
    with pytest.raises(error):
        convert(lamina.tensor(data))


def test_format():
    loss = lamina.tensor(0.125, requires_grad=True)
    assert f"{loss:.2e} {loss} {lamina.tensor([1])}" == "1.25e-01 0.125 tensor([1])"


def test_iteration_gives_tracked_rows():
    x = draw(2, 3).requires_grad_()
    first, second = x
    (first + 2 * second).sum().backward()
    assert x.grad.tolist() == [[1] * 3, [2] * 3]
    assert [row.tolist() for row in reversed(x)] == x.tolist()[::-1]
    assert list(draw(0, 3)) == []


def test_membership_hashing_and_plus():
    x = lamina.tensor([[1, 2], [3, 4]], device="reference")
    assert 3 in x
    assert 5 not in x
    assert x[1] in x
    assert {x: "found"}[+x] == "found"


def test_legacy_constructor():
    for data in ([1, 2], (1, 2), np.array([1.0, 2.0]), range(1, 3)):
        assert (lamina.Tensor(data).dtype, lamina.Tensor(data).tolist()) == (lamina.float32, [1, 2])
    assert lamina.Tensor(2, 3).shape == lamina.Tensor(lamina.Size([2, 3])).shape == (2, 3)
    assert lamina.Tensor().shape == (0,)
    with pytest.raises(TypeError, match=r"lamina\.tensor"):
        lamina.Tensor(1.5)
    with pytest.raises(TypeError, match="dtype"):
        lamina.Tensor([1], dtype=lamina.int64)


def test_constructing_from_a_tensor_shares_memory_and_history():
    x = draw(2).requires_grad_()
    y = lamina.Tensor(x)
    y.sum().backward()
    assert y.data_ptr() == x.data_ptr()
    assert x.grad.tolist() == [1, 1]


def test_subclasses_construct_as_in_pytorch():
    class Named(lamina.Tensor):
        def __new__(cls, data, name):
            return super().__new__(cls, data)

        def __init__(self, data, name):
            self.name = name

    x = Named([1, 2], "x")
    assert (type(x), x.tolist(), x.name) == (Named, [1, 2], "x")
