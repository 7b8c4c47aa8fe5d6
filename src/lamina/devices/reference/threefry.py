"""The counter-based random generator, in NumPy."""

from __future__ import annotations

import numpy as np

from lamina.core.memory.numpy_views import Array


def threefry(key: Array, counter: Array) -> Array:
    def words(x: Array) -> list[Array]:
        return [x.astype(np.uint32), (x >> 32).astype(np.uint32)]

    keys = words(key)
    keys.append(keys[0] ^ keys[1] ^ np.uint32(0x1BD11BDA))
    a, b = (word + keys[n] for n, word in enumerate(words(counter)))
    for block in range(1, 6):
        for rotation in (13, 15, 26, 6) if block % 2 else (17, 29, 16, 24):
            a = a + b
            b = ((b << rotation) | (b >> (32 - rotation))) ^ a
        a, b = a + keys[block % 3], b + keys[(block + 1) % 3] + np.uint32(block)
    return a.astype(np.int64) | (b.astype(np.int64) << 32)
