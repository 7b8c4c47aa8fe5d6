"""The micro-kernels on pairs of bfloat16, on any processor."""

from contextlib import contextmanager
from unittest.mock import patch

import lamina
from lamina.core.dispatch import forget_plans
from lamina.devices.cpu.products import micro_kernels
from lamina.devices.cpu.products.bfloat16 import Amx
from lamina.kernel.amx import SIDE
from lamina.kernel.ir import f32, i64, u32


class Unit:
    """`amx.Unit` in memory, after Intel's pseudocode. It reads and writes every byte that the real one would."""

    def __init__(self, k):
        self.k, self.registers = k, [k.array(u32, SIDE * SIDE) for _ in range(8)]

    def _row(self, start, step, row):
        return (start.address.to(i64) + row * step).as_pointer(u32)

    def zero(self, register):
        for row in self.k.loop(SIDE):
            (self.registers[register] + row * SIDE).store(self.k.constant(0, u32, SIDE))

    def load(self, register, source, step):
        for row in self.k.loop(SIDE):
            (self.registers[register] + row * SIDE).store(self._row(source, step, row).load(SIDE))

    def store(self, register, destination, step):
        for row in self.k.loop(SIDE):
            self._row(destination, step, row).store((self.registers[register] + row * SIDE).load(SIDE))

    def multiply_add(self, sums, a, b):
        assert len({sums, a, b}) == 3  # or the instruction is undefined
        for i in self.k.loop(SIDE):
            row = self.registers[sums].cast(f32) + i * SIDE
            for p in self.k.loop(SIDE):
                x, y = self.registers[a][i * SIDE + p].spread(SIDE), (self.registers[b] + p * SIDE).load(SIDE)
                even = self.k.fma((x << 16).bits_as(f32), (y << 16).bits_as(f32), row.load(SIDE))
                row.store(self.k.fma((x & 0xFFFF0000).bits_as(f32), (y & 0xFFFF0000).bits_as(f32), even))

    def release(self):
        pass


class SimulatedAmx(Amx):
    unit = Unit


AMX = SimulatedAmx(**vars(micro_kernels.AMX) | {"name": "simulated AMX"})
# A target without the dot product spells it out.
PAIR_KERNELS = micro_kernels.BFLOAT16_DOT, AMX


@contextmanager
def multiplying_with(micro):
    """As on a processor whose kernel for bfloat16 is this one, or with None as on one that has none."""
    with patch.object(micro_kernels, "_for_bfloat16", lambda: micro):
        forget_plans()
        try:
            yield
        finally:
            forget_plans()


@contextmanager
def matmul_precision(precision):
    before = lamina.get_float32_matmul_precision()
    lamina.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        lamina.set_float32_matmul_precision(before)
