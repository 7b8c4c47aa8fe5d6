import pytest
from devices.packed_cases import random_blocks
from support import draw

import lamina
from lamina.quant import QuantizedMatrix


@pytest.mark.parametrize("type", ["Q8_0", "Q4_0", "Q4_K", "Q6_K", "BF16"])
def test_a_row_has_the_same_bits_among_any_number_of_rows(type):
    matrix = QuantizedMatrix.from_blocks(random_blocks(type, 40, 1280), type)
    x = draw(70, 1280, dtype=lamina.float32, device="cpu")
    whole = matrix.linear(x)
    for rows in 1, 2, 3, 13:
        assert lamina.equal(matrix.linear(x[-rows:]), whole[-rows:])
