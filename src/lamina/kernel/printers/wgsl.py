"""Print a kernel as a WGSL compute shader, whose entry point is `main`.

Binding 0 is a uniform block: the number of groups, a zero, and then the arguments, each in one word or two. For a
pointer that word is a byte offset into a binding of its own, and those are numbered from 1.

WGSL has no pointer arithmetic, so an address is an offset into an array that is known while printing. Buffers are
arrays of words, and an element narrower than a word is written with atomics, since its neighbours are other threads'.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from lamina.kernel.ir import Function, Instruction, Register, Type, address, f32, i32
from lamina.kernel.printers.wgsl_routines import routines_for
from lamina.kernel.printers.wgsl_values import as_word, expression, from_word, held, name

# Every adapter takes this many groups along one dimension.
GROUPS_IN_A_ROW = 1 << 15

_ATOMICS = {"add": "atomicAdd", "max": "atomicMax", "xchg": "atomicExchange"}


class _Array(NamedTuple):
    """A buffer, whose offsets count bytes; or with a `type` a local or shared array, whose offsets count elements."""

    name: str
    type: Type | None = None
    is_scalar: bool = False


def _walk(instructions: list[Instruction]) -> Iterator[Instruction]:
    for instruction in instructions:
        yield instruction
        for block in instruction.blocks:
            yield from _walk(block)


class _Printer:
    def __init__(self, function: Function, unrolls: bool) -> None:
        self.unrolls = unrolls
        self.lines: list[str] = []
        self.arrays = {x: _Array(f"buffer{x.number}") for x in function.arguments if x.type is address}
        for each in (*function.stack, *function.shared):
            assert each.result is not None
            element, count = each.detail
            self.arrays[each.result] = _Array(f"array{each.result.number}", element.type, count == 1)
        self.atomic: set[_Array] = set()
        # Sums that are added to again. The math functions round by them, so they must not be reassociated.
        self.addends: set[Register] = set()
        for each in _walk(function.body):
            if each.op == "offset" and each.result is not None:
                self.arrays[each.result] = self._array(each.operands[0])
            elif each.op in ("atomic", "atomic_load", "compare_swap") or (
                each.op == "store" and each.operands[1].type.size < 4
            ):
                self.atomic.add(self._array(each.operands[0]))
            elif each.op in ("add", "sub") and each.operands[0].type is f32:
                self.addends.update(each.operands)

    def _array(self, place: Register) -> _Array:
        if place not in self.arrays:
            raise TypeError("in WGSL an address must come from an argument or an array, by offsets alone")
        return self.arrays[place]

    def block(self, instructions: list[Instruction]) -> None:
        for instruction in instructions:
            if instruction.result is None:
                self.effect(instruction)
            else:
                self.lines.append(f"let {name(instruction.result)} = {self.value(instruction, instruction.result)};")

    def effect(self, instruction: Instruction) -> None:
        match instruction.op, instruction.operands:
            case (("if" | "loop"), condition):
                self.lines.append(f"if ({name(condition[0])}) {{" if condition else "loop {")
                self.block(instruction.blocks[0])
                if condition and instruction.blocks[1]:
                    self.lines.append("} else {")
                    self.block(instruction.blocks[1])
                self.lines.append("}")
            case (("break" | "return"), ()):
                self.lines.append(f"{instruction.op};")
            case "barrier", ():
                self.lines.append("workgroupBarrier();")
            case "store", (place, x):
                self.lines += self.store(place, x)
            case "prefetch", _:
                pass
            case _:
                raise TypeError(f"no instruction {instruction.op} in WGSL")

    def value(self, instruction: Instruction, result: Register) -> str:
        match instruction.op, instruction.operands:
            case (("group" | "thread"), ()):
                return f"i32({instruction.op})"
            case "offset", (place, index):
                step = 1 if self.arrays[place].type else instruction.detail
                if index.number is None:
                    return f"{name(place)} + {index.constant * step % (1 << 32)}u"
                return f"{name(place)} + {as_word(name(index), index.type)} * {step}u"
            case (("load" | "atomic_load"), (place,)):
                return self.load(place, result.type)
            case "atomic", (place, x):
                return self.update(instruction.detail, place, x, name(result))
            case "compare_swap", (place, expected, x) if x.type.size <= 4:
                return self.compare_swap(place, expected, x)
            case "ge", (counter, stop) if stop.number is None and stop.type is i32 and not self.unrolls:
                return f"{name(counter)} >= {name(stop)} + i32(given.zero)"
        is_addend = result in self.addends and instruction.op in ("add", "sub", "fma")
        return f"opaque({expression(instruction)})" if is_addend else expression(instruction)

    # Memory

    def element(self, place: Register, type: Type) -> str:
        array = self.arrays[place]
        if array.type is not type:
            raise TypeError(f"in WGSL an array of {array.type} cannot be used as one of {type}")
        return array.name if array.is_scalar else f"{array.name}[{name(place)}]"

    def word(self, place: Register, later: int = 0) -> str:
        if self.arrays[place].type:
            raise TypeError("only a buffer takes atomics")
        return f"{self.arrays[place].name}[({name(place)} >> 2u) + {later}u]"

    def read(self, place: Register, later: int = 0) -> str:
        word = self.word(place, later)
        return f"atomicLoad(&{word})" if self.arrays[place] in self.atomic else word

    def load(self, place: Register, type: Type) -> str:
        if self._array(place).type:
            return self.element(place, type)
        if type.size == 8:
            return f"vec2u({self.read(place)}, {self.read(place, 1)})"
        return from_word(self.read(place) if type.size == 4 else f"({self.read(place)} >> {_shift(place)})", type)

    def store(self, place: Register, x: Register) -> list[str]:
        if self._array(place).type:
            return [f"{self.element(place, x.type)} = {name(x)};"]
        if x.type.size < 4:
            word, bits = self.word(place), _in_place(place, x)
            return [f"atomicAnd(&{word}, {bits} | ~{_mask(place, x)});", f"atomicOr(&{word}, {bits});"]
        words = [f"{name(x)}.x", f"{name(x)}.y"] if x.type.size == 8 else [as_word(name(x), x.type)]
        form = "atomicStore(&{}, {});" if self.arrays[place] in self.atomic else "{} = {};"
        return [form.format(self.word(place, number), word) for number, word in enumerate(words)]

    def update(self, op: str, place: Register, x: Register, result: str) -> str:
        word, old = self.word(place), f"{result}_old"
        if x.type.size == 4 and (x.type is not f32 or op == "xchg"):
            return from_word(f"{_ATOMICS[op]}(&{word}, {as_word(name(x), x.type)})", x.type)
        if x.type is f32 and op == "add":
            self.lines += [
                f"var {old} = atomicLoad(&{word});",
                "loop {",
                f"let seen = atomicCompareExchangeWeak(&{word}, {old}, bitcast<u32>(bitcast<f32>({old}) + {name(x)}));",
                "if (seen.exchanged) { break; }",
                f"{old} = seen.old_value;",
                "}",
            ]
            return f"bitcast<f32>({old})"
        if x.type.size == 8 and x.type.kind != "float" and op == "add":  # the sum is right, though not in one step
            self.lines.append(f"let {old} = atomicAdd(&{word}, {name(x)}.x);")
            return f"vec2u({old}, atomicAdd(&{self.word(place, 1)}, {name(x)}.y + u32({old} + {name(x)}.x < {old})))"
        raise TypeError(f"WGSL has no atomic {op} of {x.type}")

    def compare_swap(self, place: Register, expected: Register, x: Register) -> str:
        others = f"others{len(self.lines)}"
        self.lines.append(f"let {others} = {self.read(place)} & ~{_mask(place, x)};")
        old, new = (f"{others} | {_in_place(place, each)}" for each in (expected, x))
        return f"atomicCompareExchangeWeak(&{self.word(place)}, {old}, {new}).exchanged"


def _shift(place: Register) -> str:
    return f"(({name(place)} & 3u) * 8u)"


def _mask(place: Register, x: Register) -> str:
    return f"({(1 << x.type.bits) - 1}u << {_shift(place)})"


def _in_place(place: Register, x: Register) -> str:
    """An element's bits, where they lie in their word."""
    return f"(({as_word(name(x), x.type)} & {(1 << x.type.bits) - 1}u) << {_shift(place)})"


def print_wgsl(function: Function, *, unrolls: bool = True) -> str:
    """Unless it `unrolls`, the shader's compiler is not told how often any loop goes round."""
    printer, fields, declarations = _Printer(function, unrolls), ["groups", "zero"], list[str]()
    for x in function.arguments:
        if x.type is address:
            array = printer.arrays[x]
            element = "atomic<u32>" if array in printer.atomic else "u32"
            binding = f"@group(0) @binding({len(declarations) + 1})"
            declarations.append(f"{binding} var<storage, read_write> {array.name}: array<{element}>;")
        if x.type.size == 8 and x.type is not address:
            fields += f"{name(x)}_low", f"{name(x)}_high"
            printer.lines.append(f"let {name(x)} = vec2u(given.{fields[-2]}, given.{fields[-1]});")
        else:
            fields.append(name(x))
            word = f"given.{name(x)}"
            printer.lines.append(f"let {name(x)} = {word if x.type is address else from_word(word, x.type)};")
    for each in (*function.stack, *function.shared):
        assert each.result is not None
        array, element = printer.arrays[each.result], held(each.detail[0].type)
        declared = f"{array.name}: {element if array.is_scalar else f'array<{element}, {each.detail[1]}>'};"
        if each.op == "shared":
            declarations.append(f"var<workgroup> {declared}")
        else:
            printer.lines.append(f"var {declared}")
        if each.op == "shared" or not array.is_scalar:
            printer.lines.append(f"let {name(each.result)} = 0u;")
    printer.block(function.body)
    body = "\n".join(printer.lines)
    return "\n".join(
        [
            f"struct Given {{ {', '.join(f'{field}: u32' for field in fields)} }}",
            "@group(0) @binding(0) var<uniform> given: Given;",
            *declarations,
            *routines_for(body),
            f"@compute @workgroup_size({function.threads})",
            "fn main(@builtin(workgroup_id) at: vec3u, @builtin(local_invocation_index) thread: u32) {",
            # A dimension of the grid holds only so many groups, so they are laid out in rows, with some to spare.
            f"let group = at.y * {GROUPS_IN_A_ROW}u + at.x;",
            "if (group >= given.groups) { return; }",
            body,
            "}",
        ]
    )
