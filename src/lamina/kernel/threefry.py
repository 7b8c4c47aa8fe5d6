"""The counter-based random generator Threefry-2x32-20 (Salmon, Moraes, Dror and Shaw, 2011)."""

from __future__ import annotations

from lamina.kernel.ir import i64, u32
from lamina.kernel.values import Value

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA
_GROUPS_OF_FOUR_ROUNDS = 5


def _words(x: Value) -> tuple[Value, Value]:
    x = x.k.cast(x, i64)
    return x.to(u32), (x >> 32).to(u32)


def threefry(key: Value, counter: Value) -> Value:
    """64 random bits, a pure function of `key` and `counter`. All three are i64, with the first word low."""
    first, second = _words(key)
    schedule = (first, second, first ^ second ^ _KEY_PARITY)
    a, b = _words(counter)
    a, b = a + first, b + second
    for group in range(1, _GROUPS_OF_FOUR_ROUNDS + 1):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = ((b << rotation) | (b >> (32 - rotation))) ^ a
        a, b = a + schedule[group % 3], b + (schedule[(group + 1) % 3] + group)
    return a.to(i64) | (b.to(i64) << 32)
