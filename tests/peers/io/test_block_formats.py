import gguf
import numpy as np
import pytest
from devices.packed_cases import random_blocks

from lamina.quant import TYPES, QuantizedMatrix


@pytest.mark.parametrize("type", TYPES)
def test_blocks_mean_what_they_do_in_ggml(type):
    blocks = random_blocks(type, 20, 512)
    ours = QuantizedMatrix.from_blocks(blocks, type, "reference").dequantize().numpy(force=True)
    np.testing.assert_array_equal(ours, gguf.quants.dequantize(blocks, gguf.GGMLQuantizationType[type]))
