"""Print a kernel as LLVM IR. No fast-math flag is ever set, and what LLVM would leave undefined is frozen."""

from __future__ import annotations

import struct
from itertools import count

import numpy as np

from lamina.kernel.ir import Function, Instruction, Register, Type, address, bf16, f16, f32, f64, i32, native_bf16
from lamina.kernel.target import Target

_PAGE_BYTES = 4096
_FLOATS = {f16: "half", f32: "float", f64: "double", native_bf16: "bfloat"}

# Instructions for floats, signed integers and unsigned integers.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", None, None),
    "quotient": (None, "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "and": (None, "and", "and"),
    "or": (None, "or", "or"),
    "xor": (None, "xor", "xor"),
    "shl": (None, "shl", "shl"),
    "shr": (None, "ashr", "lshr"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "gt": ("fcmp ogt", "icmp sgt", "icmp ugt"),
    "ge": ("fcmp oge", "icmp sge", "icmp uge"),
}
_FLOAT_INTRINSICS = {name: name for name in ("sqrt", "floor", "ceil", "trunc", "fma", "copysign")} | {"round": "rint"}


def _element(type: Type) -> str:
    return "ptr" if type is address else _FLOATS.get(type, f"i{type.bits}")


def _type(x: Register) -> str:
    return _element(x.type) if x.lanes == 1 else f"<{x.lanes} x {_element(x.type)}>"


def _suffix(x: Register) -> str:
    """How an intrinsic's name spells a type."""
    return ("" if x.lanes == 1 else f"v{x.lanes}") + ("f" if x.type in _FLOATS else "i") + str(x.type.bits)


def _literal(value: float, type: Type) -> str:
    if type is address:
        return "null"
    if type in (f16, bf16) and value != 0:
        raise TypeError(f"a {type} constant must be written as an f32 and converted")
    if type in _FLOATS:
        with np.errstate(over="ignore"):
            exact = float(np.float32(value)) if type is f32 else float(value)
        return "0x" + struct.pack(">d", exact).hex()
    if value != int(value):
        raise TypeError(f"{value} is not an {type}")
    half = 1 << (type.bits - 1)
    return str((int(value) + half) % (2 * half) - half)


def _name(x: Register) -> str:
    if x.number is not None:
        return f"%v{x.number}"
    if x.lanes == 1:
        return _literal(x.constant, x.type)
    if not isinstance(x.constant, tuple):
        return f"splat ({_element(x.type)} {_literal(x.constant, x.type)})"
    return "<" + ", ".join(f"{_element(x.type)} {_literal(value, x.type)}" for value in x.constant) + ">"


def _typed(*registers: Register) -> str:
    return ", ".join([f"{_type(x)} {_name(x)}" for x in registers])


def _conversion(source: Type, target: Type) -> str:
    if address in (source, target):
        return "ptrtoint" if source is address else "inttoptr"
    signed, wider = source.kind == "int", target.bits > source.bits
    if source.kind == "float":
        return ("fpext" if wider else "fptrunc") if target.kind == "float" else f"fpto{'su'[target.kind == 'uint']}i"
    if target.kind == "float":
        return "sitofp" if signed else "uitofp"
    if target.bits == source.bits:
        return "bitcast"
    return ("sext" if signed else "zext") if wider else "trunc"


def _reserved_bytes(function: Function) -> int:
    return sum([register.type.size * register.lanes * n for register, n in (each.detail for each in function.stack)])


class Printer:
    # What an atomic instruction orders, and for whom.
    scope, ordering = "", "seq_cst"

    def __init__(self, target: Target) -> None:
        self.target = target
        self.lines: list[str] = []
        self.declarations: dict[str, str] = {}
        self.exits: list[str] = []
        self.numbers = count()

    def alignment(self, x: Register) -> int:
        """What is promised of the address of a value in memory."""
        return 1

    def block(self, instructions: list[Instruction]) -> None:
        for instruction in instructions:
            if instruction.blocks or instruction.op in ("break", "return"):
                self.control(instruction)
            elif instruction.result is None:
                self.lines.append(self.effect(instruction))
            else:
                self.lines.append(f"{_name(instruction.result)} = {self.value(instruction, instruction.result)}")

    def control(self, instruction: Instruction) -> None:
        label, lines = f"b{next(self.numbers)}", self.lines
        if instruction.op == "if":
            lines.append(f"br {_typed(*instruction.operands)}, label %{label}.0, label %{label}.1")
            for index, block in enumerate(instruction.blocks):
                lines.append(f"{label}.{index}:")
                self.block(block)
                lines.append(f"br label %{label}")
        elif instruction.op == "loop":
            lines += [f"br label %{label}.top", f"{label}.top:"]
            self.exits.append(label)
            self.block(instruction.blocks[0])
            self.exits.pop()
            lines.append(f"br label %{label}.top")
        elif instruction.op == "break":
            lines.append(f"br label %{self.exits[-1]}")
        else:
            lines.append(f"ret {_typed(*instruction.operands) or 'void'}")
        lines.append(f"{label}:")

    def temporary(self, text: str) -> str:
        name = f"%t{next(self.numbers)}"
        self.lines.append(f"{name} = {text}")
        return name

    def call(self, symbol: str, result: Register | None, *arguments: Register) -> str:
        returns = "void" if result is None else _type(result)
        self.declarations[symbol] = f"declare {returns} @{symbol}({', '.join(map(_type, arguments))})"
        return f"call {returns} @{symbol}({_typed(*arguments)})"

    def effect(self, instruction: Instruction) -> str:
        match instruction.op, instruction.operands:
            case "store", (place, x):
                return f"store {_typed(x, place)}, align {self.alignment(x)}"
            case "masked_store", (place, x, mask):  # the alignment argument is the form that LLVM 20 knows too
                return self.call(f"llvm.masked.store.{_suffix(x)}.p0", None, x, place, Register(i32, constant=1), mask)
            case "prefetch", (place,):
                return self.call("llvm.prefetch.p0", None, place, *(Register(i32, constant=n) for n in (0, 3, 1)))
            case "pause", () if self.target.is_x86:
                return self.call("llvm.x86.sse2.pause", None)
            case "pause", ():
                return self.call("llvm.aarch64.hint", None, Register(i32, constant=1))
            case "call", _:
                return self.native_call(instruction)
        raise TypeError(f"no instruction {instruction.op}")

    def native_call(self, instruction: Instruction) -> str:
        if instruction.detail is not None:
            return self.call(instruction.detail, instruction.result, *instruction.operands)
        callee, *arguments = instruction.operands
        returns = "void" if instruction.result is None else _type(instruction.result)
        return f"call {returns} {_name(callee)}({_typed(*arguments)})"

    def value(self, instruction: Instruction, result: Register) -> str:
        op, operands, detail = instruction.op, instruction.operands, instruction.detail
        order = self.scope + self.ordering
        if op in _BINARY:
            a, b = operands
            spelling = _BINARY[op][{"float": 0, "int": 1}.get(a.type.kind, 2)]
            if spelling is None or a.type in (f16, bf16):
                raise TypeError(f"{op} is not defined on {a.type}")
            text = f"{spelling} {_typed(a)}, {_name(b)}"
            shifts_by_anything = op in ("shl", "shr") and b.number is not None
            return f"freeze {_type(result)} {self.temporary(text)}" if shifts_by_anything else text
        if op in _FLOAT_INTRINSICS:
            return self.call(f"llvm.{_FLOAT_INTRINSICS[op]}.{_suffix(result)}", result, *operands)
        match op, operands:
            case "neg", (x,):
                return f"fneg {_typed(x)}"
            case "abs", (x,) if x.type.kind == "float":
                return self.call(f"llvm.fabs.{_suffix(x)}", result, x)
            case "abs", (x,):
                negated = self.temporary(f"sub {_type(x)} zeroinitializer, {_name(x)}")
                mask = self.temporary(f"icmp slt {_typed(x)}, zeroinitializer")
                masks = "i1" if x.lanes == 1 else f"<{x.lanes} x i1>"
                return f"select {masks} {mask}, {_type(x)} {negated}, {_typed(x)}"
            case "select", _:
                return f"select {_typed(*operands)}"
            case "convert", (x,):
                text = f"{_conversion(x.type, result.type)} {_typed(x)} to {_type(result)}"
                return f"freeze {_type(result)} {self.temporary(text)}" if text.startswith("fpto") else text
            case "bitcast", (x,):
                return f"bitcast {_typed(x)} to {_type(result)}"
            case "splat", (x,):
                first = self.temporary(f"insertelement {_type(result)} poison, {_typed(x)}, i32 0")
                zeros = f"<{result.lanes} x i32> zeroinitializer"
                return f"shufflevector {_type(result)} {first}, {_type(result)} poison, {zeros}"
            case "vector", (*first_lanes, last):
                vector = "poison"
                for lane, x in enumerate(first_lanes):
                    vector = self.temporary(f"insertelement {_type(result)} {vector}, {_typed(x)}, i32 {lane}")
                return f"insertelement {_type(result)} {vector}, {_typed(last)}, i32 {len(first_lanes)}"
            case "extract", (x,):
                return f"extractelement {_typed(x)}, i32 {detail}"
            case "shuffle", _:
                return f"shufflevector {_typed(*operands, Register(i32, len(detail), constant=detail))}"
            case "intrinsic", _:
                return self.call(detail, result, *operands)
            case "any", (x,):
                return self.call(f"llvm.vector.reduce.or.{_suffix(x)}", result, x)
            case "symbol", ():
                self.declarations[detail] = f"@{detail} = external global [0 x i8]"
                return f"ptrtoint ptr @{detail} to i64"
            case "reserve", ():
                return f"alloca {_type(detail[0])}, i32 {detail[1]}"
            case "offset", (place, index):
                return f"getelementptr i{8 * detail}, {_typed(place, index)}"
            case "load", (place,):
                return f"load {_type(result)}, {_typed(place)}, align {self.alignment(result)}"
            case "masked_load", (place, mask):
                arguments = place, Register(i32, constant=1), mask, Register(result.type, result.lanes, constant=0)
                return self.call(f"llvm.masked.load.{_suffix(result)}.p0", result, *arguments)
            case "atomic_load", (place,):
                return f"load atomic {_type(result)}, {_typed(place)} {order}, align {result.type.size}"
            case "atomic", (_, x) if x.type.kind == "float" and detail == "add":
                return f"atomicrmw fadd {_typed(*operands)} {order}"
            case "atomic", _:
                return f"atomicrmw {detail} {_typed(*operands)} {order}"
            case "compare_swap", (_, x, _):
                pair = self.temporary(f"cmpxchg {_typed(*operands)} {order} {self.ordering}")
                return f"extractvalue {{{_type(x)}, i1}} {pair}, 1"
            case "call", _:
                return self.native_call(instruction)
        raise TypeError(f"no instruction {op}")

    def define(self, function: Function, attributes: str, linkage: str = "") -> str:
        self.block(function.shared + function.stack)
        if "probe-stack" in attributes and _reserved_bytes(function) >= _PAGE_BYTES:
            # LLVM would set up the frame after an early return, where its probing loop overwrites a live r11.
            self.lines += ["%frame = alloca i8", "store volatile i8 0, ptr %frame"]
        self.block(function.body)
        returns = "void" if function.result is None else _element(function.result)
        head = f"define {linkage}{returns} @{function.name}({_typed(*function.arguments)}) {attributes} {{"
        return "\n".join([head, *self.lines, "ret void" if function.result is None else "unreachable", "}"])


def print_llvm(function: Function, target: Target) -> str:
    """A module that defines `function` under its name."""
    printer, attributes = Printer(target), "nounwind"
    if target.is_x86:
        bits = target.vector_bits
        attributes += f' "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        if not target.is_windows:  # where LLVM would take this for the name of a routine to call, in place of __chkstk
            attributes += ' "probe-stack"="inline-asm"'
    definition = printer.define(function, attributes)
    return "\n".join([f'target triple = "{target.triple}"', definition, *printer.declarations.values()])
