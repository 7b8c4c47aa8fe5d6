"""The values that a kernel computes with. Python's operators on them emit instructions."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from lamina.kernel.ir import Register, Type, address, bf16, boolean, f16, f32, i32, native_bf16, u8, u16, u32

if TYPE_CHECKING:
    from lamina.kernel.builder import Builder

Operand: TypeAlias = "Value | float"

# A load with one of these strides, given as a number, takes vectors and not single elements.
SHUFFLED_STRIDES = (-1, 2, 3, 4)


def _operator(op: str, *, reflected: bool = False, result: Type | None = None) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        if not isinstance(other, Value | int | float):
            return NotImplemented
        return self.k.apply(op, *((other, self) if reflected else (self, other)), result=result)

    return method


def _assigning(op: str) -> Callable[[Variable, Operand], Variable]:
    def method(self: Variable, other: Operand) -> Variable:
        self.set(self.k.apply(op, self, other))
        return self

    return method


class Value:
    """A scalar or a vector.

    Operands must have one type; a Python number takes the other's, and a scalar spreads over a vector's lanes.
    Integers wrap around. Their `//` and `%` round toward zero, and the divisor must not be zero.
    """

    __slots__ = ("_register", "k", "lanes", "type")

    def __init__(self, k: Builder, register: Register) -> None:
        self.k, self._register, self.type, self.lanes = k, register, register.type, register.lanes

    @property
    def register(self) -> Register:
        return self._register

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("quotient"), _operator("quotient", reflected=True)
    __mod__, __rmod__ = _operator("rem"), _operator("rem", reflected=True)
    __and__, __rand__ = _operator("and"), _operator("and", reflected=True)
    __or__, __ror__ = _operator("or"), _operator("or", reflected=True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", reflected=True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", reflected=True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", reflected=True)
    __lt__, __le__ = _operator("lt", result=boolean), _operator("le", result=boolean)
    __gt__, __ge__ = _operator("gt", result=boolean), _operator("ge", result=boolean)
    __eq__: Any = _operator("eq", result=boolean)
    __ne__: Any = _operator("ne", result=boolean)
    __hash__ = object.__hash__

    def __neg__(self) -> Value:
        return self.k.apply("neg", self) if self.type.kind == "float" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return self.k.apply("abs", self) if self.type.kind in ("float", "int") else self

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known while it is built: use k.when or k.select, not `if`")

    def __getitem__(self, lane: int) -> Value:
        return self if self.lanes == 1 else self.k.emit("extract", self.type, 1, self, detail=lane)

    def to(self, type: Type) -> Value:
        """Convert. Floats round toward zero to integers; out of range, they give some integer."""
        if type is self.type:
            return self
        if self.type is bf16:
            wide = (self.bits_as(u16).to(u32) << 16).bits_as(f32)
            return Widened(wide, self) if type is f32 else wide.to(type)
        if self.type is f16 and type is not f32:
            return self.to(f32).to(type)
        if type in (f16, bf16) and self.type is not f32:
            return self.to(f32).to(type)
        if type is bf16 and self.k.target.runs("bf16"):  # x86's instruction would flush subnormal numbers to zero
            return self.k.emit("convert", native_bf16, self.lanes, self).bits_as(bf16)
        if type is bf16:  # LLVM's own conversion calls a routine that the process does not have
            bits = self.bits_as(u32)
            nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
            return self.k.select(self != self, 0x7FC0, nearest_even).to(u16).bits_as(bf16)
        if type is boolean:
            return self != 0
        if self.type.kind == "float" and type.bits < 32 and type.kind != "float":
            return self.to(i32).to(type)
        return self.k.emit("convert", type, self.lanes, self)

    def bits_as(self, type: Type) -> Value:
        """The same bits, read as another type. Another width changes the number of lanes."""
        return self.k.emit("bitcast", type, self.lanes * self.type.bits // type.bits, self)

    def spread(self, lanes: int) -> Value:
        """This value in each of `lanes` lanes."""
        if lanes == self.lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"cannot combine vectors of {self.lanes} and {lanes} lanes")
        return self.k.emit("splat", self.type, lanes, self)

    def as_pointer(self, type: Type) -> Pointer:
        """Read an address, or an integer that holds one, as a pointer to elements of `type`."""
        return Pointer(self.to(address), type)


class Widened(Value):
    """A float32 that was a bfloat16, and so needs no rounding to be one again."""

    __slots__ = ("_narrow",)

    def __init__(self, wide: Value, narrow: Value) -> None:
        super().__init__(wide.k, wide.register)
        self._narrow = Value(narrow.k, narrow.register)

    def to(self, type: Type) -> Value:
        return self._narrow if type is bf16 else super().to(type)

    @staticmethod
    def of(wide: Value) -> Widened:
        """For a float32 whose low 16 bits are known to be zero."""
        return Widened(wide, (wide.bits_as(u32) >> 16).to(u16).bits_as(bf16))


class Variable(Value):
    """A value that can change, so that it can be carried through loops and branches. Reading gives its value now."""

    __slots__ = ("_place",)

    def __init__(self, initial: Value) -> None:
        self.k, self.type, self.lanes = initial.k, initial.type, initial.lanes
        self._place = self.k.reserve(self.type, self.lanes, 1)
        self.set(initial)

    @property
    def register(self) -> Register:
        return self.k.emit("load", self.type, self.lanes, self._place).register

    def get(self) -> Value:
        """The present value, which later assignments leave alone."""
        return Value(self.k, self.register)

    def set(self, value: Operand) -> None:
        self.k.effect("store", self._place, self.k.cast(value, self.type).spread(self.lanes))

    __iadd__, __isub__, __imul__ = _assigning("add"), _assigning("sub"), _assigning("mul")
    __itruediv__, __ifloordiv__, __imod__ = _assigning("div"), _assigning("quotient"), _assigning("rem")
    __iand__, __ior__, __ixor__ = _assigning("and"), _assigning("or"), _assigning("xor")
    __ilshift__, __irshift__ = _assigning("shl"), _assigning("shr")


class Pointer:
    """The address of elements of one type. Offsets count elements."""

    __slots__ = ("address", "k", "type")

    def __init__(self, address: Value, type: Type) -> None:
        self.k, self.address, self.type = address.k, address, type

    def __add__(self, offset: Value | int) -> Pointer:
        step = self.k.cast(offset, self.k.index)
        return Pointer(self.k.emit("offset", address, 1, self.address, step, detail=self.type.size), self.type)

    def __getitem__(self, index: Value | int) -> Value:
        return (self + index).load()

    def __setitem__(self, index: Value | int, value: Operand) -> None:
        (self + index).store(value)

    def cast(self, type: Type) -> Pointer:
        return Pointer(self.address, type)

    def load(self, lanes: int = 1, count: Value | None = None, stride: Value | int | None = None) -> Value:
        """Read `lanes` elements, `stride` apart. Given `count`, memory past the first `count` is not touched.

        The lanes past `count` hold zero, or with a stride a copy of the last element. `count` is at least 1 then.
        """
        k = self.k
        if self.type is boolean:
            return self.cast(u8).load(lanes, count, stride) != 0
        if isinstance(stride, int) and stride in SHUFFLED_STRIDES and count is None and lanes > 1:
            return self._shuffled(lanes, stride)
        if stride is not None:
            last = None if count is None else count - 1
            return k.vector([self[(lane if last is None else k.min(last, lane)) * stride] for lane in range(lanes)])
        if count is None:
            return k.emit("load", self.type, lanes, self.address)
        if k.target.masks(self.type) and lanes > 1:
            return k.emit("masked_load", self.type, lanes, self.address, k.first_lanes(count, lanes))
        if lanes & (lanes - 1):
            return k.shuffle(wider := self.load(1 << lanes.bit_length(), k.min(count, lanes)), wider, range(lanes))
        # One piece for each bit of the count, from the last and smallest.
        count, found = k.max(k.min(count, lanes), 0), None
        for width in [1 << bit for bit in range(lanes.bit_length() - 1)]:
            zeros = k.constant(0, self.type, width)
            later = zeros if found is None else found
            found = k.var(k.shuffle(later, zeros, range(2 * width)))
            with k.when(count & width != 0):
                found.set(k.shuffle((self + (count & -2 * width)).load(width), later, range(2 * width)))
        result = k.var(k.constant(0, self.type) if found is None else found.get())
        with k.when(count == lanes):
            result.set(self.load(lanes))
        return result.get()

    def _shuffled(self, lanes: int, stride: int) -> Value:
        """Whole vectors are read, of which the last ends at the last element, and the others' lanes picked out."""
        places = [lane * stride for lane in range(lanes)]
        starts = [min(start, max(places) + 1 - lanes) for start in range(min(places), max(places) + 1, lanes)]
        result = None
        for start in starts:
            vector = (self + start).load(lanes)
            picks = [lanes + x - start if start <= x < start + lanes else lane for lane, x in enumerate(places)]
            result = self.k.shuffle(vector if result is None else result, vector, picks)
        assert result is not None
        return result

    def store(self, value: Operand, count: Value | None = None, stride: Value | int | None = None) -> None:
        """Write every lane of `value`, or its first `count`, `stride` elements apart."""
        k, value = self.k, self.k.cast(value, self.type)
        if self.type is boolean:
            self.cast(u8).store(value.to(u8), count, stride)
        elif count is None and stride is None:
            k.effect("store", self.address, value)
        elif count is None and stride is not None:
            for lane in range(value.lanes):
                self[lane * stride] = value[lane]
        elif count is not None and stride is None and k.target.masks_stores(self.type) and value.lanes > 1:
            k.effect("masked_store", self.address, value, k.first_lanes(count, value.lanes))
        elif count is not None and stride is None and not value.lanes & (value.lanes - 1):
            count, rest = k.max(k.min(count, value.lanes), 0), value
            with k.when(count == value.lanes):
                self.store(value)
            while rest.lanes > 1:  # one piece for each bit of the count
                (low, high), width = k.halves(rest), rest.lanes // 2
                with k.when(count & width != 0):
                    (self + (count & -2 * width)).store(low)
                rest = k.select(count & width != 0, high, low)
        elif count is not None:
            staged = k.array(self.type, value.lanes)
            staged.store(value)
            for index in k.loop(k.min(count, value.lanes)):
                self[index if stride is None else index * stride] = staged[index]

    def prefetch(self) -> None:
        """Ask for this cache line. Any address is safe."""
        self.k.effect("prefetch", self.address)

    def atomic_load(self) -> Value:
        return self.k.emit("atomic_load", self.type, 1, self.address)

    def atomic_add(self, value: Operand) -> Value:
        """Add, and return what was there."""
        return self.k.emit("atomic", self.type, 1, self.address, self.k.cast(value, self.type), detail="add")

    def atomic_max(self, value: Operand) -> Value:
        """Keep the larger of two integers that are not negative, and return what was there."""
        return self.k.emit("atomic", self.type, 1, self.address, self.k.cast(value, self.type), detail="max")

    def atomic_swap(self, value: Operand) -> Value:
        """Store, and return what was there."""
        return self.k.emit("atomic", self.type, 1, self.address, self.k.cast(value, self.type), detail="xchg")

    def atomic_replace(self, expected: Operand, value: Operand) -> Value:
        """Store `value` if `expected` is there, and say whether it did. A GPU may fail although it was there."""
        pair = self.k.cast(expected, self.type), self.k.cast(value, self.type)
        return self.k.emit("compare_swap", boolean, 1, self.address, *pair)
