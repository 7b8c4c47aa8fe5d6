"""Programs on packed weights and caches, to be run on each device."""

import numpy as np
from support import draw

import lamina
from lamina.core.block_formats import FORMATS
from lamina.models.generation.kv_cache import KVCache
from lamina.quant import QuantizedMatrix


def random_blocks(type, rows, columns, seed=0):
    """Any bits, so that every code occurs, but for scales that are ordinary numbers."""
    format, rng = FORMATS[type], np.random.default_rng(seed)
    if format.codes is None:
        dtype = lamina.bfloat16 if type == "BF16" else lamina.float16
        return rng.standard_normal((rows, columns)).astype(dtype.numpy).view(np.uint8)
    blocks = rng.integers(0, 256, (rows, columns // format.size, format.nbytes), np.uint8)
    for at in format.halves:
        blocks[..., at : at + 2] = rng.uniform(-0.01, 0.01, (*blocks.shape[:2], 1)).astype(np.float16).view(np.uint8)
    return blocks.reshape(rows, -1)


def products(type, device):
    matrix = QuantizedMatrix.from_blocks(random_blocks(type, 75, 512), type, device)
    x = draw(7, 512, dtype=lamina.float32, device=device)
    return [matrix.linear(x[:2]), matrix.linear(x)]


def attention(device, dtype=lamina.float16, heads=(6, 2), depth=24, pieces=(70, 1, 1), context=200, **options):
    cache = KVCache(1, heads[1], depth, context=context, dtype=dtype, device=device)
    results = []
    for seed, tokens in enumerate(pieces):
        shapes = [(tokens, count, depth) for count in (*heads, heads[1])]
        operands = [
            draw(*shape, dtype=lamina.float32, device=device, seed=3 * seed + n) for n, shape in enumerate(shapes)
        ]
        positions = lamina.arange(tokens, device=device) + sum(pieces[:seed])
        results.append(cache.attend(0, *operands, positions, scale=0.3, **options))
    return results


def sample(device):
    """A zero point, a table, factors with offsets, and floats."""
    row = QuantizedMatrix.from_blocks(random_blocks("Q8_0", 1, 32), "Q8_0", device).dequantize()
    results = [result for type in ("Q4_0", "IQ4_NL", "Q5_K", "BF16") for result in products(type, device)]
    return [row, *results, *attention(device, heads=(12, 2), context=600)]
