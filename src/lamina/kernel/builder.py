"""The `k` that every kernel takes. Ordinary Python runs while the kernel is built; only calls on `k` reach the machine.

@kernel
def scale(k):
    x, n, factor = k.pointer(f32), k.argument(i64), k.argument(f32)
    for i, count in k.vectors(n, k.target.lanes(f32)):
        (x + i).store((x + i).load(k.target.lanes(f32), count) * factor, count)
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count as counter
from typing import Any, Protocol

from lamina.kernel.ir import Function, Instruction, Register, Type, address, boolean, i32, i64, u8
from lamina.kernel.rebinding import Bindings
from lamina.kernel.target import Target
from lamina.kernel.values import Operand, Pointer, Value, Variable


class Callee(Protocol):
    """Native code that a kernel can call: another kernel, or a function of the process."""

    @property
    def address(self) -> int: ...


def _within(block: list[Instruction]) -> Iterator[Instruction]:
    for instruction in block:
        yield instruction
        for inner in instruction.blocks:
            yield from _within(inner)


class Builder:
    """Builds one function."""

    def __init__(self, name: str, target: Target) -> None:
        self.target, self.index = target, target.index
        self.function = Function(name)
        self._block = self.function.body
        self._numbers = counter()
        # The registers of a user's blocks that have ended, and whether each is sure to have been computed.
        self._ended: dict[Register, bool] = {}
        self._is_left_early = False

    # Instructions

    def _register(self, type: Type, lanes: int) -> Register:
        return Register(type, lanes, next(self._numbers))

    def _registers(self, operands: Sequence[Value]) -> tuple[Register, ...]:
        registers = tuple([x.register for x in operands])
        if self._ended and not all(self._ended.get(x, True) for x in registers):
            raise TypeError(
                "a value that was computed inside a kernel's loop or branch is used after it; "
                "make a `k.var` before the block, and `set` it inside"
            )
        return registers

    def emit(self, op: str, type: Type, lanes: int, *operands: Value, detail: Any = None) -> Value:
        """Append an instruction that has a result."""
        instruction = Instruction(op, self._register(type, lanes), self._registers(operands), detail)
        self._block.append(instruction)
        assert instruction.result is not None
        return Value(self, instruction.result)

    def effect(self, op: str, *operands: Value, detail: Any = None) -> None:
        """Append an instruction that has none."""
        self._block.append(Instruction(op, None, self._registers(operands), detail))

    def cast(self, value: Operand, type: Type) -> Value:
        """A Python number as a constant of `type`; a value, checked to have that type."""
        if not isinstance(value, Value):
            return self.constant(value, type)
        if value.type is not type:
            raise TypeError(f"kernel {self.function.name}: expected {type}, got {value.type}; convert with .to()")
        return value

    def _align(self, operands: Sequence[Operand], lanes: int = 1) -> list[Value]:
        values = [x for x in operands if isinstance(x, Value)]
        type, lanes = values[0].type, max(lanes, *(x.lanes for x in values))
        return [
            self.cast(x, type).spread(lanes) if isinstance(x, Value) else self.constant(x, type, lanes)
            for x in operands
        ]

    def apply(self, op: str, *operands: Operand, result: Type | None = None) -> Value:
        """Apply `op` lane by lane."""
        values = self._align(operands)
        return self.emit(op, result or values[0].type, values[0].lanes, *values)

    # Arguments, constants and storage

    def argument(self, type: Type | None = None) -> Value:
        """Declare the function's next argument, by default an index."""
        self.function.arguments.append(self._register(type or self.index, 1))
        return Value(self, self.function.arguments[-1])

    def pointer(self, type: Type) -> Pointer:
        """Declare the function's next argument, a pointer."""
        return Pointer(self.argument(address), type)

    def constant(self, value: float | tuple[float, ...], type: Type | None = None, lanes: int = 1) -> Value:
        """One number in every lane, or a tuple with a number for each. By default it is an index."""
        if isinstance(value, tuple):
            value, lanes = (value, len(value)) if len(value) > 1 else (value[0], 1)
        return Value(self, Register(type or self.index, lanes, constant=value))

    def var(self, initial: Value | int) -> Variable:
        return Variable(initial if isinstance(initial, Value) else self.constant(initial))

    def reserve(self, type: Type, lanes: int, count: int) -> Value:
        """The address of stack space for `count` values."""
        place = self._register(address, 1)
        self.function.stack.append(Instruction("reserve", place, (), (Register(type, lanes), count)))
        return Value(self, place)

    def array(self, type: Type, count: int) -> Pointer:
        """A small array on the stack, not initialised."""
        return Pointer(self.reserve(type, 1, count), type)

    # Workgroups, on a GPU

    def workgroup(self, threads: int) -> tuple[Value, Value]:
        """Have the kernel run in groups of `threads`. Gives the group's number, and the thread's number within it."""
        if not self.target.is_gpu:
            raise TypeError(f"kernel {self.function.name}: only a GPU has workgroups")
        self.function.threads = threads
        return self.emit("group", self.index, 1), self.emit("thread", self.index, 1)

    def shared(self, type: Type, count: int) -> Pointer:
        """An array that a workgroup's threads share, not initialised. It cannot be cast, and takes no atomics."""
        place = self._register(address, 1)
        self.function.shared.append(
            Instruction("shared", place, (), (Register(u8 if type is boolean else type), count))
        )
        return Pointer(Value(self, place), type)

    def barrier(self) -> None:
        """Wait until every thread of the group is here, and see what they wrote to shared arrays before."""
        self.effect("barrier")

    # Arithmetic

    def select(self, condition: Value, chosen: Operand, otherwise: Operand) -> Value:
        """Choose lane by lane. Two Python numbers are taken as indices."""
        if not isinstance(chosen, Value) and not isinstance(otherwise, Value):
            chosen = self.constant(chosen)
        a, b = self._align((chosen, otherwise), condition.lanes)
        return self.emit("select", a.type, a.lanes, self.cast(condition, boolean), a, b)

    def min(self, a: Operand, b: Operand) -> Value:
        """The smaller; `b` if either is NaN, which is one instruction on x86."""
        a, b = self._align((a, b))
        return self.select(a < b, a, b)

    def max(self, a: Operand, b: Operand) -> Value:
        """The larger; `b` if either is NaN."""
        a, b = self._align((a, b))
        return self.select(a > b, a, b)

    def fma(self, a: Operand, b: Operand, c: Operand) -> Value:
        """`a * b + c`, rounded once. Nothing else is ever contracted, so a result does not depend on LLVM's mood."""
        a, b, c = self._align((a, b, c))
        return self.apply("fma", a, b, c) if a.type.kind == "float" else a * b + c

    def sqrt(self, x: Value) -> Value:
        return self.apply("sqrt", x)

    def floor(self, x: Value) -> Value:
        return self.apply("floor", x)

    def ceil(self, x: Value) -> Value:
        return self.apply("ceil", x)

    def trunc(self, x: Value) -> Value:
        return self.apply("trunc", x)

    def round(self, x: Value) -> Value:
        """To the nearest integer, halves to the even one."""
        return self.apply("round", x)

    def copysign(self, magnitude: Operand, sign: Operand) -> Value:
        return self.apply("copysign", magnitude, sign)

    # Across lanes

    def lane_numbers(self, lanes: int, type: Type = i64) -> Value:
        return self.constant(tuple(range(lanes)), type)

    def first_lanes(self, count: Value, lanes: int) -> Value:
        """A mask of the first `count` lanes; `count` must fit in 32 bits."""
        return self.lane_numbers(lanes, i32) < count.to(i32)

    def vector(self, scalars: Sequence[Value]) -> Value:
        return scalars[0] if len(scalars) == 1 else self.emit("vector", scalars[0].type, len(scalars), *scalars)

    def shuffle(self, a: Value, b: Value, lanes: Sequence[int]) -> Value:
        """Pick lanes from `a` followed by `b`."""
        if len(lanes) == 1:
            return a[lanes[0]] if lanes[0] < a.lanes else b[lanes[0] - a.lanes]
        if a.lanes == 1:
            return self.vector([(a, b)[lane] for lane in lanes])
        return self.emit("shuffle", a.type, len(lanes), a, b, detail=tuple(lanes))

    def halves(self, x: Value) -> tuple[Value, Value]:
        half = x.lanes // 2
        return self.shuffle(x, x, range(half)), self.shuffle(x, x, range(half, x.lanes))

    def across(self, combine: Callable[[Value, Value], Value], x: Value) -> Value:
        """Combine a vector's lanes into one, pairwise."""
        while x.lanes > 1:
            x = combine(*self.halves(x))
        return x

    def any(self, mask: Value) -> Value:
        return mask if mask.lanes == 1 else self.emit("any", boolean, 1, mask)

    def transpose(self, rows: Sequence[Value]) -> list[Value]:
        """Transpose a square of vectors, by swapping ever smaller blocks across its diagonal."""
        rows, n = list(rows), len(rows)
        block = n // 2
        while block:
            upper = [n + lane - block if lane & block else lane for lane in range(n)]
            lower = [n + lane if lane & block else lane + block for lane in range(n)]
            for i in range(n):
                if not i & block:
                    a, b = rows[i], rows[i + block]
                    rows[i], rows[i + block] = self.shuffle(a, b, upper), self.shuffle(a, b, lower)
            block //= 2
        return rows

    # Control flow

    @contextmanager
    def _inside(self, block: list[Instruction], *, repeats: bool = False) -> Iterator[None]:
        bindings = Bindings(lambda x: isinstance(x, Variable) or x.register not in self._ended)
        outer, self._block = self._block, block
        try:
            yield
        except GeneratorExit:  # Python discards any error that is raised here
            self._is_left_early = True
            raise
        self._check_not_left_early()
        self._block = outer
        if bindings:
            bindings.check("loop" if repeats else "branch", repeats=repeats)
            is_computed = repeats
            for instruction in block:
                inner = list(_within([instruction]))
                is_computed = is_computed and all(x.op != "break" for x in inner)
                self._ended |= {x.result: is_computed and x is instruction for x in inner if x.result is not None}

    def _check_not_left_early(self) -> None:
        if self._is_left_early:
            raise TypeError("Python's `break` and `return` cannot leave a kernel's loop; use k.break_if")

    def _inline(self, body: Callable[..., Any], /, *values: Any, **keywords: Any) -> Any:
        """Call a user's `body(k, ...)`, and check that it ends where it began."""
        result = body(self, *values, **keywords)
        self._check_not_left_early()
        self._registers([result] if isinstance(result, Value) and not isinstance(result, Variable) else [])
        return result

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Run the block if a scalar condition holds."""
        if isinstance(condition, Value) and condition.lanes > 1:
            raise TypeError("a branch needs one condition, not one for each lane: use k.select, or k.any")
        branch = Instruction("if", None, self._registers([self.cast(condition, boolean)]), blocks=([], []))
        self._block.append(branch)
        with self._inside(branch.blocks[0]):
            yield

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """Run the block if the `when` just before it did not."""
        if not self._block or self._block[-1].op != "if":
            raise TypeError("k.otherwise() must directly follow a k.when() block")
        with self._inside(self._block[-1].blocks[1]):
            yield

    @contextmanager
    def forever(self) -> Iterator[None]:
        """Repeat the block until `break_if` ends it."""
        loop = Instruction("loop", None, (), blocks=([],))
        self._block.append(loop)
        with self._inside(loop.blocks[0], repeats=True):
            yield

    def break_if(self, condition: Value) -> None:
        with self.when(condition):
            self.effect("break")

    def loop(self, start: Value | int, stop: Value | int | None = None, step: Value | int = 1) -> Iterator[Value]:
        """`range` at run time, with a positive step. The Python body runs once."""
        start, stop = (0, start) if stop is None else (start, stop)
        index = self.var(start)
        with self.forever():
            now = index.get()
            self.break_if(now >= stop)
            yield now
            index.set(now + step)

    def vectors(self, n: Value, lanes: int) -> Iterator[tuple[Value, Value | None]]:
        """Cover `range(n)` in vectors, as `(start, count)`.

        The Python body runs twice: for the whole vectors, with `count` None, and for a last partial one.
        """
        if lanes & (lanes - 1):
            raise ValueError(f"k.vectors needs a number of lanes that is a power of two, not {lanes}")
        whole = n & -lanes
        for start in self.loop(0, whole, lanes):
            yield start, None
        if lanes > 1:
            with self.when(whole < n):
                yield whole, n - whole

    def finish(self, result: Value | None = None) -> None:
        """Return from the function."""
        self.function.result = None if result is None else result.type
        self.effect("return", *([] if result is None else [result]))

    def pause(self) -> None:
        """Tell the processor that this is a spin loop."""
        self.effect("pause")

    def call(self, callee: Callee | Value, *arguments: Value | Pointer | int, result: Type | None = None) -> Value:
        """Call native code, or the address in a value. Python numbers pass as i64. Without a `result`, it gives 0."""
        values = [x.address if isinstance(x, Pointer) else x for x in arguments]
        operands = [x if isinstance(x, Value) else self.constant(x) for x in values]
        symbol = None
        if isinstance(callee, Value):
            operands.insert(0, callee.to(address))
        else:
            symbol = self.function.symbol_for(callee)
        if result is not None:
            return self.emit("call", result, 1, *operands, detail=symbol)
        self.effect("call", *operands, detail=symbol)
        return self.constant(0)
