import numpy as np
import pytest
from devices import comparing
from devices.packed_cases import attention, products, random_blocks
from support import array, assert_close, draw

import lamina
from lamina.core.block_formats import FORMATS
from lamina.quant import TYPES, QuantizedMatrix


@pytest.mark.parametrize("type", TYPES)
def test_products_agree_with_the_reference(type):
    for ours, expected in zip(products(type, comparing.tested), products(type, "reference")):
        assert_close(ours, expected)


@pytest.mark.parametrize("type", TYPES)
def test_rows_are_dequantized_exactly(type):
    blocks, rows = random_blocks(type, 20, 512), [19, 0, 16, 3]
    ours, expected = (
        QuantizedMatrix.from_blocks(blocks, type, device).dequantize(lamina.tensor(rows, device=device))
        for device in (comparing.tested, "reference")
    )
    np.testing.assert_array_equal(array(ours), array(expected))


@pytest.mark.parametrize("type", [name for name, format in FORMATS.items() if format.codes])
@pytest.mark.parametrize("byte", [0x00, 0x80, 0xFF])
def test_the_largest_codes_overflow_nothing(type, byte):
    blocks = np.full((16, 256 // FORMATS[type].size, FORMATS[type].nbytes), byte, np.uint8)
    for at in FORMATS[type].halves:
        blocks[..., at : at + 2] = np.float16([0.01]).view(np.uint8)
    matrix = QuantizedMatrix.from_blocks(blocks.reshape(16, -1), type, comparing.tested)
    exact = array(QuantizedMatrix.from_blocks(blocks.reshape(16, -1), type, "reference").dequantize()).sum(1)
    for rows in (1, 3):
        assert_close(matrix.linear(lamina.ones(rows, 256, device=comparing.tested)), np.tile(exact, (rows, 1)))


def test_strided_input_many_rows_and_nan():
    blocks, results = random_blocks("Q8_0", 33, 64), []
    for device in (comparing.tested, "reference"):
        x = draw(64, 530, dtype=lamina.float32, device=device).T
        x[5, 7], x[6], x[7, 0] = np.nan, 0, np.inf
        results.append(QuantizedMatrix.from_blocks(blocks, "Q8_0", device).linear(x))
    assert not np.isfinite(array(results[0])[[5, 7]]).any()
    assert_close(results[0][8:], results[1][8:])
    assert not array(results[0])[6].any()


def test_each_row_takes_its_own_part(device):
    matrix = QuantizedMatrix.from_blocks(random_blocks("Q8_0", 3 * 48, 64), "Q8_0", device)
    x, chosen = draw(4, 64, dtype=lamina.float32, device=device), lamina.tensor([2, 0, 3, -1], device=device)
    result, everything = matrix.linear_of_parts(x, 3, chosen), matrix.linear(x)
    assert_close(result[:2], lamina.stack([everything[0, 96:], everything[1, :48]]))
    assert np.isnan(array(result[2:])).all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"window": 5},
        {"window": 66, "pieces": (1, 130, 3, 1)},
        {"softcap": 0.7, "dtype": lamina.float32, "heads": (2, 2), "depth": 80},
        {"heads": (7, 1), "depth": 6, "pieces": (1, 62, 1, 1, 135)},
        {"dtype": lamina.int8, "depth": 20},
    ],
    ids=str,
)
def test_cached_attention_agrees_with_the_reference(options):
    for ours, expected in zip(attention(comparing.tested, **options), attention("reference", **options)):
        assert_close(ours, expected)


def test_positions_past_the_cache_give_nan(device):
    results = np.concatenate([array(x) for x in attention(device, pieces=(250, 7, 1))])
    assert np.isfinite(results[:256]).all()
    assert np.isnan(results[256:]).all()
