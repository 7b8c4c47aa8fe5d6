"""The kernel IR: typed single-assignment registers in structured blocks, which a printer turns into source text."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, eq=False)
class Type:
    """The type of one lane."""

    name: str
    kind: Literal["bool", "int", "uint", "float", "address"]
    bits: int

    @property
    def size(self) -> int:
        """Bytes in memory."""
        return max(self.bits // 8, 1)

    def __repr__(self) -> str:
        return self.name


boolean = Type("bool", "bool", 1)
i8, i16, i32, i64 = (Type(f"i{bits}", "int", bits) for bits in (8, 16, 32, 64))
u8, u16, u32, u64 = (Type(f"u{bits}", "uint", bits) for bits in (8, 16, 32, 64))
f32, f64 = Type("f32", "float", 32), Type("f64", "float", 64)
# The 16-bit floats can be loaded, stored and converted; arithmetic on them happens in f32.
f16, bf16 = Type("f16", "float", 16), Type("bf16", "float", 16)
# `bf16` as the instructions that take it want it. Elsewhere it is printed as an integer, which needs no library.
native_bf16 = Type("native bf16", "float", 16)
address = Type("address", "address", 64)


@dataclass(eq=False, slots=True)
class Register:
    """A scalar, or a vector of `lanes` scalars. A constant has no number; it is one value, or a tuple of lanes."""

    type: Type
    lanes: int = 1
    number: int | None = None
    constant: Any = None


@dataclass(eq=False, slots=True)
class Instruction:
    """One operation. `detail` is its static part, and `blocks` are the bodies of a `loop` or an `if`."""

    op: str
    result: Register | None
    operands: tuple[Register, ...]
    detail: Any = None
    blocks: tuple[list[Instruction], ...] = ()


@dataclass(eq=False)
class Function:
    """A whole kernel."""

    name: str
    arguments: list[Register] = field(default_factory=list)
    result: Type | None = None
    stack: list[Instruction] = field(default_factory=list)
    body: list[Instruction] = field(default_factory=list)
    # What the kernel calls, by the symbol it uses. Each has an `address`.
    callees: dict[str, Any] = field(default_factory=dict)
    # On a GPU: how many threads a workgroup has, and the `shared` instructions that reserve its memory.
    threads: int = 0
    shared: list[Instruction] = field(default_factory=list)

    def symbol_for(self, callee: Any) -> str:
        symbol = next((name for name, known in self.callees.items() if known is callee), f"callee{len(self.callees)}")
        self.callees[symbol] = callee
        return symbol
