"""The kernel language's arithmetic as WGSL expressions.

WGSL has bool, i32, u32 and f32. Narrower integers are held in those and wrapped after each operation, 64-bit ones in a
pair of words, and the other floats as their bits.
"""

from __future__ import annotations

import numpy as np

from lamina.kernel.ir import Instruction, Register, Type, bf16, boolean, f16, f32, f64, i32, u32

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "quotient": "/", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_FUNCTIONS = {name: name for name in ("sqrt", "floor", "ceil", "trunc", "round", "fma", "copysign", "abs")}


def held(type: Type) -> str:
    if type in (boolean, f32):
        return type.name
    return "vec2u" if type.bits == 64 else "i32" if type.kind == "int" else "u32"


def _literal(value: float, type: Type) -> str:
    if type is boolean:
        return "true" if int(value) & 1 else "false"
    if type is f32:
        with np.errstate(over="ignore"):
            rounded = np.float32(value)
        if np.isfinite(rounded) and rounded:
            return f"({float(rounded)!r}f)"
        # A constant must be finite, and compilers take x * 0 for 0 and x / 0 for anything.
        return f"bitcast<f32>({rounded.view(np.uint32)}u | given.zero)"
    if type is f64:
        value = int(np.float64(value).view(np.uint64))
    elif value != int(value) or (type in (f16, bf16) and value):
        raise TypeError(f"{value} cannot be a constant of {type}")
    bits = int(value) % (1 << type.bits)
    if type.bits == 64:
        return f"vec2u({bits & 0xFFFFFFFF}u, {bits >> 32}u)"
    return f"i32({bits - (bits >> type.bits - 1 << type.bits)})" if type.kind == "int" else f"{bits}u"


def name(x: Register) -> str:
    if x.lanes != 1:
        raise TypeError("a GPU's values have one lane")
    return _literal(x.constant, x.type) if x.number is None else f"v{x.number}"


def as_word(text: str, type: Type) -> str:
    """The low 32 bits, with a narrow integer's sign extended."""
    return {"u32": text, "vec2u": f"{text}.x", "bool": f"u32({text})"}.get(held(type), f"bitcast<u32>({text})")


def from_word(word: str, type: Type) -> str:
    """A value of at most 32 bits, from the lowest bits of a word."""
    text, spare = word if held(type) == "u32" else f"bitcast<{held(type)}>({word})", 32 - type.bits
    return f"((({text}) << {spare}u) >> {spare}u)" if spare else text


def _comparison(op: str, a: str, b: str, type: Type) -> str:
    if type is f32 and op in ("eq", "ne"):  # WGSL's own `!=` need not hold for NaN
        return ("" if op == "eq" else "!") + (f"(!is_nan({a}))" if a == b else f"({a} == {b})")
    if type is boolean:
        a, b = f"u32({a})", f"u32({b})"
    if type.bits < 64:
        return f"{a} {_COMPARISONS[op]} {b}"
    if op in ("eq", "ne"):
        return f"all({a} == {b})" if op == "eq" else f"any({a} != {b})"
    ordered = f"{a}, {b}" if op in ("lt", "ge") else f"{b}, {a}"
    return f"{'' if op in ('lt', 'gt') else '!'}lt_{type}({ordered})"


def _on_two_words(op: str, type: Type, a: str, b: str = "") -> str:
    if op in ("and", "or", "xor"):
        return f"{a} {_SYMBOLS[op]} {b}"
    special = {
        "abs": f"abs64({a})",
        "shl": f"shl64({a}, {b}.x)",
        "shr": f"shr_{type}({a}, {b}.x)",
        "quotient": f"divide_{type}({a}, {b}).xy",
        "rem": f"divide_{type}({a}, {b}).zw",
    }
    return special.get(op, f"{op}64({a}, {b})")


def _on_integers(op: str, type: Type, a: str, b: str = "") -> str:
    special = {
        "abs": f"abs({a})",
        "shl": f"{a} << ({as_word(b, type)} & 31u)",
        "shr": f"{a} >> ({as_word(b, type)} & 31u)",
        "rem": f"{a} - {a} / {b} * {b}",  # Vulkan leaves the remainder of negative numbers undefined
    }
    text = special.get(op) or f"{a} {_SYMBOLS[op]} {b}"
    return f"(({text}) << {32 - type.bits}u) >> {32 - type.bits}u" if type.bits < 32 else text


def _conversion(x: str, source: Type, target: Type) -> str:
    if source in (f16, f64):
        return _conversion(f"f32_from_{source}({x})", f32, target)
    if target in (f16, f64):
        return f"{target}_from_f32({_conversion(x, source, f32)})"
    if target is f32:
        return f"f32_from_{source}({x})" if source.bits == 64 else f"f32({x})"
    if source is f32:
        return f"i64_from_f32({x})" if target.bits == 64 else f"{held(target)}({x})"
    word = as_word(x, source)
    if target.bits < 64:
        return from_word(word, target)
    return x if source.bits == 64 else f"vec2u({word}, {f'0u - ({word} >> 31u)' if source.kind == 'int' else '0u'})"


def expression(instruction: Instruction) -> str:
    """The value of an instruction that touches no memory."""
    op, operands, result = instruction.op, instruction.operands, instruction.result
    assert result is not None
    names, type = [name(x) for x in operands], operands[-1].type
    if op == "convert" and operands[0].number is None and type.kind == "int" and result.type is not f16:
        return _literal(operands[0].constant, result.type)
    if all(x.number is None for x in operands) and type in (i32, u32, f32):
        # WGSL would compute this while compiling, and refuse what overflows.
        names[-1] = from_word(f"({as_word(names[-1], type)} | given.zero)", type)
    if op == "select":
        return f"select({names[2]}, {names[1]}, {names[0]})"
    if op == "convert":
        return _conversion(names[0], type, result.type)
    if op == "bitcast":
        return names[0] if type.bits == 64 else from_word(as_word(names[0], type), result.type)
    if type.kind == "float" and type is not f32:
        raise TypeError(f"{op} is not defined on {type} in WGSL")
    if op in _COMPARISONS:
        return _comparison(op, names[0], names[1], type)
    if type is boolean and op in ("and", "or", "xor"):
        return f"{names[0]} {'!=' if op == 'xor' else _SYMBOLS[op]} {names[1]}"
    if type.kind in ("int", "uint") and (op in _SYMBOLS or op in ("abs", "shl", "shr", "rem")):
        return (_on_two_words if type.bits == 64 else _on_integers)(op, type, *names)
    if op in _FUNCTIONS or op == "rem":
        return f"{_FUNCTIONS.get(op, 'fmod')}({', '.join(names)})"
    if op == "neg":
        return f"bitcast<f32>(bitcast<u32>({names[0]}) ^ 0x80000000u)"
    if op in ("add", "sub", "mul", "div"):
        return f"{names[0]} {_SYMBOLS[op]} {names[1]}"
    raise TypeError(f"no instruction {op} in WGSL")
