"""What WGSL lacks, in WGSL: 64-bit integers as two words with the low one first, and floats of other widths as bits.

Shader compilers may assume that no float is NaN, so whatever must tell works on the bits.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

_SOURCE = """
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }

fn opaque(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) | given.zero); }

fn copysign(x: f32, y: f32) -> f32 {
    return bitcast<f32>((bitcast<u32>(x) & 0x7fffffffu) | (bitcast<u32>(y) & 0x80000000u));
}

fn fmod(x: f32, y: f32) -> f32 {
    let a = bitcast<u32>(x) & 0x7fffffffu;
    let b = bitcast<u32>(y) & 0x7fffffffu;
    if (a >= 0x7f800000u || b > 0x7f800000u || b < 0x800000u) { return bitcast<f32>(0x7fc00000u | given.zero); }
    if (a < b) { return x; }
    let divisor = (b & 0x7fffffu) | 0x800000u;
    var rest = ((a & 0x7fffffu) | 0x800000u) % divisor;
    for (var left = (a >> 23u) - (b >> 23u); left > 0u; left -= min(left, 8u)) {
        rest = (rest << min(left, 8u)) % divisor;
    }
    return copysign(opaque(f32(rest) * 0x1p-23f) * bitcast<f32>(b & 0x7f800000u), x);
}

fn add64(a: vec2u, b: vec2u) -> vec2u {
    let low = a.x + b.x;
    return vec2u(low, a.y + b.y + u32(low < a.x));
}

fn sub64(a: vec2u, b: vec2u) -> vec2u { return vec2u(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }

fn mul64(a: vec2u, b: vec2u) -> vec2u {
    let a0 = a.x & 0xffffu;
    let a1 = a.x >> 16u;
    let b0 = b.x & 0xffffu;
    let b1 = b.x >> 16u;
    let middle = a1 * b0 + ((a0 * b0) >> 16u);
    let carried = (middle >> 16u) + (((middle & 0xffffu) + a0 * b1) >> 16u);
    return vec2u(a.x * b.x, a1 * b1 + carried + a.x * b.y + a.y * b.x);
}

fn lt_u64(a: vec2u, b: vec2u) -> bool { return select(a.y < b.y, a.x < b.x, a.y == b.y); }

fn lt_i64(a: vec2u, b: vec2u) -> bool { return select(bitcast<i32>(a.y) < bitcast<i32>(b.y), a.x < b.x, a.y == b.y); }

fn shl64(a: vec2u, n: u32) -> vec2u {
    let s = n & 31u;
    return select(vec2u(a.x << s, (a.y << s) | ((a.x >> 1u) >> (31u - s))), vec2u(0u, a.x << s), (n & 32u) != 0u);
}

fn shr_u64(a: vec2u, n: u32) -> vec2u {
    let s = n & 31u;
    return select(vec2u((a.x >> s) | ((a.y << 1u) << (31u - s)), a.y >> s), vec2u(a.y >> s, 0u), (n & 32u) != 0u);
}

fn shr_i64(a: vec2u, n: u32) -> vec2u {
    let flip = vec2u(0u - (a.y >> 31u));
    return shr_u64(a ^ flip, n) ^ flip;
}

fn signed64(a: vec2u, high: u32) -> vec2u { return select(a, sub64(vec2u(), a), high >= 0x80000000u); }

fn abs64(a: vec2u) -> vec2u { return signed64(a, a.y); }

fn divide_u64(a: vec2u, b: vec2u) -> vec4u {
    if ((a.y | b.y) == 0u) { return vec4u(a.x / b.x, 0u, a.x % b.x, 0u); }
    var quotient = a;
    var rest = vec2u();
    for (var left = 64u + given.zero; left > 0u; left--) {
        let overflows = rest.y >= 0x80000000u;
        rest = shl64(rest, 1u) | vec2u(quotient.y >> 31u, 0u);
        let fits = overflows | !lt_u64(rest, b);
        rest = select(rest, sub64(rest, b), fits);
        quotient = shl64(quotient, 1u) | vec2u(u32(fits), 0u);
    }
    return vec4u(quotient, rest);
}

fn divide_i64(a: vec2u, b: vec2u) -> vec4u {
    let both = divide_u64(abs64(a), abs64(b));
    return vec4u(signed64(both.xy, a.y ^ b.y), signed64(both.zw, a.y));
}

fn f32_from_u64(a: vec2u) -> f32 {
    let extra = 32u - countLeadingZeros(a.y);
    let top = shr_u64(a, extra);
    return f32(top.x | u32(any(shl64(top, extra) != a))) * bitcast<f32>((127u + extra) << 23u);
}

fn f32_from_i64(a: vec2u) -> f32 { return copysign(f32_from_u64(abs64(a)), bitcast<f32>(a.y & 0x80000000u)); }

fn i64_from_f32(x: f32) -> vec2u {
    let bits = bitcast<u32>(x);
    let exponent = (bits >> 23u) & 0xffu;
    let digits = vec2u((bits & 0x7fffffu) | 0x800000u, 0u);
    let whole = select(shr_u64(digits, min(150u - exponent, 63u)), shl64(digits, exponent - 150u), exponent > 150u);
    return signed64(whole, bits);
}

fn f32_from_f16(h: u32) -> f32 {
    let size = h & 0x7fffu;
    let normal = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
    return bitcast<f32>(select(normal, bitcast<u32>(f32(size) * 0x1p-24f), size < 0x400u) | ((h & 0x8000u) << 16u));
}

fn f16_from_f32(x: f32) -> u32 {
    let size = bitcast<u32>(x) & 0x7fffffffu;
    let normal = min((size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
    let rounded = select(normal, u32(round(abs(x) * 0x1p24f)), size < 0x38800000u);
    return select(rounded, 0x7e00u, is_nan(x)) | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

fn f32_from_f64(d: vec2u) -> f32 {
    let size = d.y & 0x7fffffffu;
    let cut = ((size - 0x38000000u) << 3u) | (d.x >> 29u);
    let normal = cut + (((d.x & 0x1fffffffu) + 0xfffffffu + (cut & 1u)) >> 29u);
    let large = select(0x7f800000u, 0x7fc00000u, (size | u32(d.x != 0u)) > 0x7ff00000u);
    return bitcast<f32>(select(select(normal, 0u, size < 0x38100000u), large, size >= 0x47f00000u) | (d.y ^ size));
}

fn f64_from_f32(x: f32) -> vec2u {
    let bits = bitcast<u32>(x);
    let size = bits & 0x7fffffffu;
    let normal = vec2u(size << 29u, (size >> 3u) + select(0x38000000u, 0x70000000u, size >= 0x7f800000u));
    return select(normal, vec2u(), size < 0x800000u) | vec2u(0u, bits ^ size);
}
"""

_ROUTINES = {text[3 : text.index("(")]: text for text in _SOURCE.strip().split("\n\n")}
_CALL = re.compile(r"\b(\w+)\(")


def routines_for(code: str) -> Iterator[str]:
    """The routines that `code` calls, and those that they call."""
    seen, pending = set(), [code]
    while pending:
        for name in _CALL.findall(pending.pop()):
            if name in _ROUTINES and name not in seen:
                seen.add(name)
                pending.append(_ROUTINES[name])
                yield _ROUTINES[name]
