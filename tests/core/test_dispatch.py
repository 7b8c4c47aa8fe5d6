import numpy as np
import pytest
from support import array, assert_close, draw

import lamina
from lamina import bfloat16, complex64, float16, float32, float64, int8, int16, int64, uint8
from lamina.core.dispatch import Observer, bind

# A dtype stands for a vector, a tuple for a tensor without dimensions, and a number for itself.
PROMOTIONS = [
    (uint8, int8, int16),
    (int64, float16, float16),
    (bfloat16, float16, float32),
    (lamina.bool, uint8, uint8),
    (float64, complex64, lamina.complex128),
    (uint8, 300, uint8),
    (lamina.bool, 1, int64),
    (int64, 0.5, float32),
    (float16, 0.5, float16),
    (float32, 1j, complex64),
    (float16, (float64,), float16),
    (int8, (float64,), float64),
    (uint8, (int64,), uint8),
    ((float16,), (float64,), float64),
    (float16, np.float64(2), float16),
]


@pytest.mark.parametrize(("a", "b", "expected"), PROMOTIONS)
def test_promotion(a, b, expected):
    def operand(x):
        if isinstance(x, tuple):
            return draw(dtype=x[0])
        return draw(2, dtype=x) if isinstance(x, lamina.dtype) else x

    assert (operand(a) + operand(b)).dtype is (operand(b) * operand(a)).dtype is expected


OVERLAPPING_WRITES = {
    "shifted": (lambda x: x[1:].add_(x[:-1]), lambda x: np.add(x[1:], x[:-1], out=x[1:])),
    "transposed": (lambda x: x.add_(x.T), lambda x: np.add(x, x.T, out=x)),
    "broadcast": (lambda x: x.add_(x[0]), lambda x: np.add(x, x[0], out=x)),
    "copy": (lambda x: x[1:].copy_(x[:-1]), lambda x: np.copyto(x[1:], x[:-1])),
    "product": (lambda x: lamina.mm(x, x, out=x), lambda x: np.matmul(x, x, out=x)),
    "fused": (lambda x: x.addcmul_(x, x.T), lambda x: np.add(x, x * x.T, out=x)),
}


@pytest.mark.parametrize("name", OVERLAPPING_WRITES)
def test_a_write_reads_its_operands_as_they_were(device, name):
    x = draw(20, 20, dtype=float32, device=device)
    expected = array(x).copy()
    for write, operand in zip(OVERLAPPING_WRITES[name], (x, expected)):
        write(operand)
    assert_close(x, expected)


def test_out_converts_and_an_empty_one_takes_the_shape():
    x = draw(2, 3, dtype=float32)
    for out in (x.new_empty(2, 3, dtype=float64), x.new_empty(0), x.new_empty(3, 2).T):
        assert lamina.add(x, x, out=out) is out
        assert_close(out, 2 * array(x))


def test_observers_see_ops_from_the_innermost_down():
    class Log(Observer):
        def process(self, op, operands, params):
            seen.append((self, op.name))
            return bind(op, *operands, **params)

    x, seen = draw(2), []
    with Log() as outer, Log() as inner:
        y = -x
    assert_close(-y, x)
    assert seen == [(inner, "neg"), (outer, "neg")]


def test_a_scalar_on_the_cpu_goes_with_any_device():
    scalar, x = lamina.tensor(2.0, requires_grad=True), lamina.ones(3, device="reference")
    product = lamina.where(x > 0, scalar * x, scalar)
    product.sum().backward()
    assert (product.device, product.tolist(), scalar.grad.device.type, scalar.grad.item()) == (
        x.device,
        [2] * 3,
        "cpu",
        3,
    )
    assert x.add_(scalar.detach()).tolist() == [3] * 3
    assert lamina.distributions.Normal(0.0, 1.0).log_prob(x).device == x.device
    for mixed in (lambda: x + lamina.ones(1), lambda: scalar.detach().add_(x[0])):
        with pytest.raises(RuntimeError, match="expected tensors on one device, got cpu and reference"):
            mixed()
