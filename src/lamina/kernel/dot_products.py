"""The instructions that multiply bytes. Each is the processor's own where it has one, and spelled out elsewhere."""

from __future__ import annotations

from lamina.kernel.ir import Type, i8, i16, i32, u8
from lamina.kernel.values import Value

_AVX2, _AVX512, _NEON = "llvm.x86.avx2.", "llvm.x86.avx512.", "llvm.aarch64.neon."
# By the bits in a register.
_PAIRS = {
    u8: {256: _AVX2 + "pmadd.ub.sw", 512: _AVX512 + "pmaddubs.w.512"},
    i16: {256: _AVX2 + "pmadd.wd", 512: _AVX512 + "pmaddw.d.512"},
}
_DOT = {
    u8: {256: _AVX512 + "vpdpbusd.256", 512: _AVX512 + "vpdpbusd.512"},
    i8: {128: _NEON + "sdot.v4i32.v16i8"},
}
_LOOKUP = {128: _NEON + "tbl1.v16i8", 256: _AVX2 + "pshuf.b", 512: _AVX512 + "pshuf.b.512"}
_SIGN = {256: _AVX2 + "psign.b"}


def _native(names: dict[int, str], result: Type, *operands: Value) -> Value | None:
    k, bits = operands[0].k, operands[0].lanes * operands[0].type.bits
    if k.target.is_emulated or bits != k.target.vector_bits or bits not in names:
        return None
    return k.emit("intrinsic", result, bits // result.bits, *operands, detail=names[bits])


def _add_neighbours(x: Value) -> Value:
    return x.k.shuffle(x, x, range(0, x.lanes, 2)) + x.k.shuffle(x, x, range(1, x.lanes, 2))


def pair_products(a: Value, b: Value) -> Value:
    """Multiply u8 by i8, or i16 by i16, and add neighbours in twice the width. The sums must fit."""
    wide = i32 if a.type is i16 else i16
    native = _native(_PAIRS[a.type], wide, a, b)
    return _add_neighbours(a.to(wide) * b.to(wide)) if native is None else native


def dot(total: Value, a: Value, b: Value) -> Value:
    """Add four products of `a`, which is u8 or i8, and `b`, which is i8, to each i32 lane."""
    operands = (a.bits_as(i32), b.bits_as(i32)) if a.type is u8 else (a, b)  # the form that LLVM 20 knows too
    native = _native(_DOT[a.type], i32, total, *operands) if a.k.target.dot else None
    return total + _add_neighbours(_add_neighbours(a.to(i32) * b.to(i32))) if native is None else native


def times_sign(x: Value, sign: Value) -> Value:
    """Bytes, negated where `sign` is negative. Where it is 0 they may be anything."""
    native = _native(_SIGN, i8, x, sign)
    return x.k.select(sign < 0, -x, x) if native is None else native


def lookup(table: tuple[int, ...], index: Value) -> Value:
    """The entry that each byte names, in a table of sixteen i8."""
    k = index.k
    if (native := _native(_LOOKUP, i8, k.constant(table * max(index.lanes // 16, 1), i8), index)) is not None:
        return native
    choices = [k.constant(entry, i8, index.lanes) for entry in table]
    for bit in (1, 2, 4, 8):
        choices = [k.select((index & bit) != 0, odd, even) for even, odd in zip(choices[::2], choices[1::2])]
    return choices[0]
