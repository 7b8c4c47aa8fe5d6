"""The table of micro-kernels, and which of them a product gets on this processor.

| rows | a word | instruction |
| --- | --- | --- |
| `FLOATS` | a float32 or a float64 | fused multiply-add |
| `INTEGERS` | an int32, which may hold a narrower integer | a multiplication and an addition |
| `WIDENING` | a float32, times weights of 16 bits | the same, after widening a vector of B |
| `BFLOAT16_DOT`, `AMX` | two bfloat16 | `vdpbf16ps` or `bfdot`; `tdpbf16ps` |
| `BYTES`, `BYTES_TWO_BY_TWO` | four bytes | `vpdpbusd`, `vpmaddubsw` or `sdot`; `smmla` |
| `block_tile.Blocks` | a block of one of GGUF's formats | those of `BYTES`, with a scale for each block |
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import cache

from lamina.base import system
from lamina.core import dtypes
from lamina.core.block_formats import PANEL
from lamina.core.device import WeightLayout
from lamina.core.dtypes import dtype as DType
from lamina.core.precision import matmul
from lamina.devices.cpu.products import trial
from lamina.devices.cpu.products.bfloat16 import Amx, Pairs
from lamina.devices.cpu.products.micro_kernel import MicroKernel
from lamina.kernel.dot_products import bfloat16_dot, dot, pair_products, two_by_two
from lamina.kernel.ir import bf16, f16, f32, f64, i8, i16, i32, u8, u32
from lamina.kernel.target import Target, host_target
from lamina.kernel.values import Pointer, Value, Variable


def _fused(total: Value, a: Value, b: Value) -> Value:
    return total.k.fma(a, b, total)


def takes_unsigned_bytes(target: Target) -> bool:
    """Whether A's bytes are unsigned. B's are always signed."""
    return target.vector_bits > 128


def _bytes(total: Value, a: Value, b: Value) -> Value:
    """`int8_linear` keeps each two weights so small that their products' sum fits 16 bits."""
    k, weights = total.k, b.bits_as(i8)
    if k.target.dot or not takes_unsigned_bytes(k.target):
        return dot(total, a.bits_as(u8 if takes_unsigned_bytes(k.target) else i8), weights)
    return total + pair_products(pair_products(a.bits_as(u8), weights), k.constant(1, i16, 2 * total.lanes))


class _TwoByTwo(MicroKernel):
    """A vector holds two rows by two columns of the sums. It needs A's words in runs of an even length."""

    together = 2

    def add(self, sums: Sequence[Sequence[Variable]], a: Sequence[Pointer], b: Sequence[Pointer], step: Value) -> None:
        k = step.k
        rows = [k.shuffle(x.load(2), y.load(2), range(4)).bits_as(i8) for x, y in zip(a[::2], a[1::2])]
        for v, vector in enumerate(b):
            first, second = vector.load(4), (vector + step).load(4)
            for half in (0, 1):
                columns = k.shuffle(first, second, [2 * half + n for n in (0, 4, 1, 5)]).bits_as(i8)
                for pair, row in zip(rows, sums[half::2]):
                    row[v].set(self.multiply_add(row[v].get(), pair, columns))

    def finish(self, sums: Sequence[Sequence[Variable]]) -> None:
        for upper, lower in zip(sums[::2], sums[1::2]):
            for x, y in zip(upper, lower):
                left, right = x.get(), y.get()
                x.set(x.k.shuffle(left, right, (0, 1, 4, 5)))
                y.set(x.k.shuffle(left, right, (2, 3, 6, 7)))


FLOATS = {type: MicroKernel(type.name, type, type, type, _fused) for type in (f32, f64)}
INTEGERS = MicroKernel(i32.name, i32, i32, i32, _fused)
WIDENING = {type: MicroKernel(f"f32 × {type}", f32, type, f32, _fused, panel=PANEL) for type in (f16, bf16)}
BFLOAT16_DOT = Pairs("bfloat16 dot", u32, u32, f32, bfloat16_dot, step=2)
AMX = Amx("AMX", u32, u32, f32, bfloat16_dot, step=2)
BYTES = MicroKernel("bytes", u32, u32, i32, _bytes, step=4, panel=PANEL)
BYTES_TWO_BY_TWO = _TwoByTwo("bytes two by two", u32, u32, i32, two_by_two, step=4, panel=PANEL)


@cache
def _for_bfloat16() -> MicroKernel | None:
    """The tests can only simulate x86's instructions, so those are tried before they are used."""
    target = host_target()
    micro: MicroKernel | None
    if target.has("amx-bf16"):
        micro = AMX if system.request_amx() else None
    else:
        micro = BFLOAT16_DOT if target.has("avx512bf16", "bf16") else None
    if micro and target.runs("avx512bf16", "amx-bf16") and not trial.agrees(micro, FLOATS[f32]):
        warnings.warn(f"Lamina's {micro} kernel gave a wrong product on this processor; using float32's", stacklevel=1)
        return None
    return micro


def for_dtype(dtype: DType) -> MicroKernel:
    """For a product of two operands of this dtype: floats, complex numbers, or integers of at most 32 bits."""
    if dtype.category == dtypes.INTEGER:
        return INTEGERS
    may_round = dtype is dtypes.bfloat16 or (dtype is dtypes.float32 and matmul.precision == "medium")
    return (may_round and _for_bfloat16()) or FLOATS[f64 if dtypes.real_of(dtype) is dtypes.float64 else f32]


def byte_dtype() -> DType:
    return dtypes.uint8 if takes_unsigned_bytes(host_target()) else dtypes.int8


def weight_layout(dtype: DType) -> WeightLayout | None:
    if not dtype.is_floating_point:
        return None
    micro = for_dtype(dtype)
    if micro.step > 1:
        return WeightLayout(dtypes.bfloat16, micro.width(host_target()), micro.step)
    return WeightLayout(dtype, PANEL if dtype.itemsize == 2 else micro.width(host_target()))
