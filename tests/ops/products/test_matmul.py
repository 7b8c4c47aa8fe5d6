import math

import numpy as np
import pytest
from support import check, draw

import lamina

SHAPES = [
    ("matmul", (3,), (3,)),
    ("matmul", (3,), (2, 3, 2)),
    ("matmul", (2, 2, 3), (3,)),
    ("matmul", (2, 2, 3), (3, 1)),
    ("matmul", (2, 1, 2, 2), (3, 2, 1)),
    ("matmul", (2, 0), (0, 3)),
    ("dot", (4,), (4,)),
    ("mv", (2, 3), (3,)),
    ("mm", (2, 3), (3, 2)),
    ("bmm", (2, 1, 3), (2, 3, 2)),
    ("outer", (2,), (3,)),
]


@pytest.mark.parametrize("dtype", [lamina.float64, lamina.complex128, lamina.int32], ids=str)
@pytest.mark.parametrize(("name", "left", "right"), SHAPES)
def test_value_and_gradient(name, left, right, dtype):
    expected = np.outer if name == "outer" else np.matmul
    check(getattr(lamina, name), expected, draw(*left, dtype=dtype), draw(*right, dtype=dtype, seed=1))


def test_addmm():
    bias, a, b = draw(2), draw(3, 4), draw(4, 2)
    check(lambda *x: lamina.addmm(*x, beta=2, alpha=3), lambda bias, a, b: 2 * bias + 3 * a @ b, bias, a, b)
    check(lambda a, b: lamina.addmm(bias * math.nan, a, b, beta=0), np.matmul, a, b)
