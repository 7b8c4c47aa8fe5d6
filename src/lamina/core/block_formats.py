"""GGUF's weight formats, each described once for NumPy and for kernels.

A format stores a row in blocks. Weight `i` of a block is `scale * factor(i) * (code(i) - zero) + offset(i)`.

All formats share one packed layout. A *panel* is `PANEL` rows, block after block, and each field of a block is there
for all of its rows side by side. So a vector load reads one field of many rows, and packing only moves whole fields.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from lamina.kernel.ir import f32

PANEL = 16


class Block(Protocol):
    """The fields at a byte offset of one block, for many rows at once."""

    def word(self, at: int) -> Any:
        """Four bytes, as int32."""

    def short(self, at: int) -> Any:
        """Two bytes, as int32."""

    def half(self, at: int) -> Any:
        """A float16, as float32."""


Field = Callable[[Block, int], Any]


@dataclass(frozen=True, eq=False, repr=False)
class BlockFormat:
    name: str
    size: int
    nbytes: int
    # Where the fields of two bytes are, the scale's first. All others have four.
    halves: tuple[int, ...]
    # The codes of weights `i` to `i + 3`, one in each byte of a word. The 16-bit floats have none.
    codes: Field | None = None
    bits: int = 0
    zero: int = 0
    # This many weights share a factor and an offset.
    group: int = 32
    factor: Field | None = None
    offset: Field | None = None
    # What each code stands for, if not for itself.
    table: tuple[int, ...] | None = None

    @property
    def is_signed(self) -> bool:
        """Whether the weights are whole signed bytes, after any table."""
        return self.bits == 8 or self.table is not None

    def __repr__(self) -> str:
        return self.name


def _bits(block: Block, at: int, shift: int, count: int, to: int = 0) -> Any:
    """`count` bits of each of four bytes, moved from `shift` to `to`."""
    word = block.word(at)
    return (word >> (shift - to) if shift >= to else word << (to - shift)) & (((1 << count) - 1) * 0x01010101 << to)


def _byte(block: Block, start: int, index: int, shift: int = 0, count: int = 8) -> Any:
    """Some bits of one byte of the array at `start`."""
    return (block.word(start + index // 4 * 4) >> (index % 4 * 8 + shift)) & ((1 << count) - 1)


def _nibbles(start: int, run: int = 16) -> Field:
    """Each `run` bytes hold that many weights in their low halves, and then as many in their high halves."""
    return lambda block, i: _bits(block, start + i // (2 * run) * run + i % run, i // run % 2 * 4, 4)


def _five_bits(start: int) -> Field:
    def codes(block: Block, i: int) -> Any:
        spread = ((block.word(start) >> i) & 15) * 0x02040810  # bit n goes to bit 4 of byte n
        return _nibbles(start + 4)(block, i) | (spread & 0x10101010)

    return codes


def _crumbs(block: Block, start: int, i: int, to: int = 0) -> Any:
    """Each 32 bytes hold four runs of two bits."""
    return _bits(block, start + i // 128 * 32 + i % 32, i // 32 % 4 * 2, 2, to)


def _top_bit(block: Block, start: int, i: int, to: int) -> Any:
    return _bits(block, start + i % 32, i // 32, 1, to)


def _six_bits(block: Block, i: int, which: int) -> Any:
    """A group's factor (0) or minimum (1), from the twelve bytes of Q4_K and Q5_K."""
    if (group := i // 32) < 4:
        return _byte(block, 4, group + 4 * which, 0, 6)
    return _byte(block, 4, group + 4, 4 * which, 4) | (_byte(block, 4, group - 4 + 4 * which, 6, 2) << 4)


def _q3_factor(block: Block, i: int) -> Any:
    group = i // 16
    low, high = _byte(block, 96, group % 8, group // 8 * 4, 4), _byte(block, 104, group % 4, group // 4 * 2, 2)
    return (low | (high << 4)) - 32


def _q6_factor(block: Block, i: int) -> Any:
    return (block.word(192 + i // 64 * 4) << (24 - i // 16 % 4 * 8)) >> 24


def _iq4_factor(block: Block, i: int) -> Any:
    return (((block.word(4) >> (i // 32 * 4)) & 15) | (((block.short(2) >> (i // 32 * 2)) & 3) << 4)) - 32


def _floats(x: Any) -> Any:
    """Small integers as float32, in NumPy or in a kernel."""
    return x.astype("float32") if hasattr(x, "astype") else x.to(f32)


def _minimum(block: Block, i: int) -> Any:
    return -block.half(2) * _floats(_six_bits(block, i, 1))


def _factor(block: Block, i: int) -> Any:
    return _six_bits(block, i, 0)


_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)

FORMATS = {
    each.name: each
    for each in (
        BlockFormat("F16", 1, 2, (0,)),
        BlockFormat("BF16", 1, 2, (0,)),
        BlockFormat("Q4_0", 32, 18, (0,), _nibbles(2), bits=4, zero=8),
        BlockFormat("Q4_1", 32, 20, (0, 2), _nibbles(4), bits=4, offset=lambda block, i: block.half(2)),
        BlockFormat("Q5_0", 32, 22, (0,), _five_bits(2), bits=5, zero=16),
        BlockFormat("Q5_1", 32, 24, (0, 2), _five_bits(4), bits=5, offset=lambda block, i: block.half(2)),
        BlockFormat("Q8_0", 32, 34, (0,), lambda block, i: block.word(2 + i), bits=8),
        BlockFormat(
            "Q2_K",
            256,
            84,
            (80, 82),
            lambda block, i: _crumbs(block, 16, i),
            bits=2,
            group=16,
            factor=lambda block, i: _byte(block, 0, i // 16, 0, 4),
            offset=lambda block, i: -block.half(82) * _floats(_byte(block, 0, i // 16, 4, 4)),
        ),
        BlockFormat(
            "Q3_K",
            256,
            110,
            (108,),
            lambda block, i: _crumbs(block, 32, i) | _top_bit(block, 0, i, 2),
            bits=3,
            zero=4,
            group=16,
            factor=_q3_factor,
        ),
        BlockFormat("Q4_K", 256, 144, (0, 2), _nibbles(16, 32), bits=4, factor=_factor, offset=_minimum),
        BlockFormat(
            "Q5_K",
            256,
            176,
            (0, 2),
            lambda block, i: _nibbles(48, 32)(block, i) | _top_bit(block, 16, i, 4),
            bits=5,
            factor=_factor,
            offset=_minimum,
        ),
        BlockFormat(
            "Q6_K",
            256,
            210,
            (208,),
            lambda block, i: _nibbles(0, 64)(block, i) | _crumbs(block, 128, i, 4),
            bits=6,
            zero=32,
            group=16,
            factor=_q6_factor,
        ),
        BlockFormat("IQ4_NL", 32, 18, (0,), _nibbles(2), bits=4, table=_LEVELS),
        BlockFormat("IQ4_XS", 256, 136, (0, 2), _nibbles(8), bits=4, factor=_iq4_factor, table=_LEVELS),
    )
}
