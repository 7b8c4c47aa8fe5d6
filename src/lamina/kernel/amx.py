"""Intel's matrix unit. It has eight registers, which are set up here as 16 rows of 16 words each."""

from __future__ import annotations

from lamina.kernel.builder import Builder
from lamina.kernel.ir import i8, i64, u8
from lamina.kernel.values import Pointer, Value

SIDE = 16
# Palette 1; from byte 16, each register's bytes in a row as 16 bits; from byte 48, its number of rows.
_CONFIGURATION = (1, *[0] * 15, *[4 * SIDE, 0] * 8, *[0] * 16, *[SIDE] * 8, *[0] * 8)


class Unit:
    """The registers, from here until `release`. They go by their numbers, and steps between rows count bytes."""

    def __init__(self, k: Builder) -> None:
        self.k, configuration = k, k.array(u8, len(_CONFIGURATION))
        configuration.store(k.constant(_CONFIGURATION, u8))
        self._run("ldtilecfg", (), configuration.address)

    def _run(self, name: str, registers: tuple[int, ...], *operands: Value) -> None:
        self.k.effect("call", *[self.k.constant(n, i8) for n in registers], *operands, detail=f"llvm.x86.{name}")

    def zero(self, register: int) -> None:
        self._run("tilezero", (register,))

    def load(self, register: int, source: Pointer, step: Value | int) -> None:
        self._run("tileloadd64", (register,), source.address, self.k.cast(step, i64))

    def store(self, register: int, destination: Pointer, step: Value | int) -> None:
        self._run("tilestored64", (register,), destination.address, self.k.cast(step, i64))

    def multiply_add(self, sums: int, a: int, b: int) -> None:
        """sums[i, j] += the dot products of the pairs of bfloat16 at a[i, p] and b[p, j], over all p."""
        self._run("tdpbf16ps", (sums, a, b))

    def release(self) -> None:
        self._run("tilerelease", ())
