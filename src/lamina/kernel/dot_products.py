"""Multiplying narrow numbers, by the processor's own instruction where it has one, and spelled out elsewhere."""

from __future__ import annotations

from lamina.kernel.ir import Type, bf16, f32, i8, i16, i32, native_bf16, u8, u32
from lamina.kernel.values import Value

_AVX2, _AVX512, _NEON = "llvm.x86.avx2.", "llvm.x86.avx512.", "llvm.aarch64.neon."
# By the bits in a register.
_PAIRS = {
    u8: {256: _AVX2 + "pmadd.ub.sw", 512: _AVX512 + "pmaddubs.w.512"},
    i16: {256: _AVX2 + "pmadd.wd", 512: _AVX512 + "pmaddw.d.512"},
}
_BYTE_DOTS = "avx512vnni", "avxvnni", "dotprod"
_DOT = {
    u8: {256: _AVX512 + "vpdpbusd.256", 512: _AVX512 + "vpdpbusd.512"},
    i8: {128: _NEON + "sdot.v4i32.v16i8"},
}
_BFLOAT16_DOT = {128: _NEON + "bfdot.v4f32.v8bf16", 512: "llvm.x86.avx512bf16.dpbf16ps.512"}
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
    native = _native(_DOT[a.type], i32, total, *operands) if a.k.target.runs(*_BYTE_DOTS) else None
    return total + _add_neighbours(_add_neighbours(a.to(i32) * b.to(i32))) if native is None else native


def two_by_two(total: Value, a: Value, b: Value) -> Value:
    """Add to a row-major 2×2 matrix of i32 the products of two rows of eight i8 in `a` with two in `b`."""
    k = a.k
    if k.target.runs("i8mm"):
        return k.emit("intrinsic", i32, 4, total, a, b, detail=_NEON + "smmla.v4i32.v16i8")
    rows, columns = k.shuffle(a, a, [*range(8)] * 2 + [*range(8, 16)] * 2), k.shuffle(b, b, [*range(16)] * 2)
    return total + _add_neighbours(_add_neighbours(_add_neighbours(rows.to(i32) * columns.to(i32))))


def bfloat16_dot(total: Value, a: Value, b: Value) -> Value:
    """Add two products to each f32 lane. The lanes of `a` and `b` are words that each hold two bfloat16."""
    k = a.k
    if k.target.runs("avx512bf16", "bf16"):
        operands = a.bits_as(native_bf16), b.bits_as(native_bf16)
        return k.emit("intrinsic", f32, total.lanes, total, *operands, detail=_BFLOAT16_DOT[32 * total.lanes])
    x, y = a.bits_as(u32), b.bits_as(u32)
    odd = k.fma((x & 0xFFFF0000).bits_as(f32), (y & 0xFFFF0000).bits_as(f32), total)
    return k.fma((x << 16).bits_as(f32), (y << 16).bits_as(f32), odd)


def rounded_for_dot(x: Value) -> Value:
    """Float32 as bfloat16. Subnormal numbers may become zero, as they do in `bfloat16_dot` anyway."""
    return x.k.emit("convert", native_bf16, x.lanes, x).bits_as(bf16) if x.k.target.runs("avx512bf16") else x.to(bf16)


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
