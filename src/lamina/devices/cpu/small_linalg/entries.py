"""Real and complex arithmetic under one spelling, and matrices whose every entry is a vector."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

from lamina.kernel.math import complex as complex_math
from lamina.kernel.math import hypot
from lamina.kernel.math.complex import Complex
from lamina.kernel.math.floats import bits, constant_like, format_of
from lamina.kernel.values import Operand, Pointer, Value

Index = Value | int


class Entry:
    """One number of each matrix in a vector: a real part, and an imaginary one if the dtype has it."""

    def __init__(self, *parts: Value) -> None:
        self.parts, self.real, self.k = parts, parts[0], parts[0].k

    def __add__(self, other: Entry) -> Entry:
        return Entry(*[a + b for a, b in zip(self.parts, other.parts, strict=True)])

    def __sub__(self, other: Entry) -> Entry:
        return Entry(*[a - b for a, b in zip(self.parts, other.parts, strict=True)])

    def __mul__(self, other: Entry | Operand) -> Entry:
        if isinstance(other, Entry) and len(other.parts) == 2:
            return Entry(*complex_math.mul(Complex(*self.parts), Complex(*other.parts)))
        return Entry(*[part * (other.real if isinstance(other, Entry) else other) for part in self.parts])

    def __truediv__(self, other: Entry | Operand) -> Entry:
        if isinstance(other, Entry) and len(other.parts) == 2:
            return Entry(*complex_math.div(Complex(*self.parts), Complex(*other.parts)))
        return Entry(*[part / (other.real if isinstance(other, Entry) else other) for part in self.parts])

    def __abs__(self) -> Value:
        return hypot(*self.parts) if len(self.parts) == 2 else abs(self.real)

    def conj(self) -> Entry:
        return Entry(self.real, *[-part for part in self.parts[1:]])

    def square(self) -> Value:
        """The square of the modulus."""
        return reduce(Value.__add__, [part * part for part in self.parts])

    def size(self) -> Value:
        """The sum of the parts' sizes, by which LAPACK chooses its pivots."""
        return reduce(Value.__add__, map(abs, self.parts))

    def like(self, real: Operand) -> Entry:
        """A real number in this one's dtype."""
        first = real if isinstance(real, Value) else constant_like(self.real, real)
        return Entry(first, *[constant_like(part, 0) for part in self.parts[1:]])

    def where(self, condition: Value, otherwise: Entry | Operand) -> Entry:
        other = otherwise if isinstance(otherwise, Entry) else self.like(otherwise)
        return Entry(*[self.k.select(condition, a, b) for a, b in zip(self.parts, other.parts, strict=True)])


class Sum:
    """An entry that is added to in a loop."""

    def __init__(self, first: Entry) -> None:
        self._parts = [first.k.var(part) for part in first.parts]

    def add(self, term: Entry) -> None:
        for total, part in zip(self._parts, term.parts, strict=True):
            total += part

    def get(self) -> Entry:
        return Entry(*[part.get() for part in self._parts])


@dataclass(frozen=True)
class Matrix:
    """A view of scratch memory. Steps count entries."""

    start: Pointer
    parts: int
    rows: Value
    columns: Value
    down: Index
    across: Index
    is_conjugate: bool = False

    @property
    def lanes(self) -> int:
        return self.start.k.target.lanes(self.start.type)

    @property
    def T(self) -> Matrix:
        return replace(self, rows=self.columns, columns=self.rows, down=self.across, across=self.down)

    @property
    def H(self) -> Matrix:
        return replace(self.T, is_conjugate=not self.is_conjugate)

    def at(self, row: Index, column: Index, part: Index) -> Pointer:
        return self.start + ((row * self.down + column * self.across) * self.parts + part) * self.lanes

    def real(self, number: Operand) -> Value:
        """One number, of any type, in every lane."""
        k, type = self.start.k, self.start.type
        return number.to(type).spread(self.lanes) if isinstance(number, Value) else k.constant(number, type, self.lanes)

    def entry(self, real: Operand) -> Entry:
        return Entry(self.real(real), *[self.real(0)] * (self.parts - 1))

    def __getitem__(self, index: tuple[Index, Index]) -> Entry:
        entry = Entry(*[self.at(*index, part).load(self.lanes) for part in range(self.parts)])
        return entry.conj() if self.is_conjugate else entry

    def __setitem__(self, index: tuple[Index, Index], value: Entry | Operand) -> None:
        entry = value if isinstance(value, Entry) else self.entry(value)
        for number, part in enumerate((entry.conj() if self.is_conjugate else entry).parts):
            self.at(*index, number).store(part)

    def __iter__(self) -> Iterator[tuple[Value, Value]]:
        for row in self.start.k.loop(self.rows):
            for column in self.start.k.loop(self.columns):
                yield row, column

    def set_identity(self) -> None:
        for i, j in self:
            self[i, j] = i == j

    def swap_rows(self, first: Value, second: Value, mask: Value) -> None:
        for j in self.start.k.loop(self.columns):
            a, b = self[first, j], self[second, j]
            self[first, j], self[second, j] = b.where(mask, a), a.where(mask, b)

    def measure_column(self, column: Value, first: Index = 0) -> tuple[Value, Value]:
        """The length of a column from row `first` on, and its unit, which keeps the squares in range."""
        k = self.start.k
        largest, total = k.var(self.real(0)), k.var(self.real(0))
        for i in k.loop(first, self.rows):
            largest.set(reduce(k.max, map(abs, self[i, column].parts), largest.get()))
        unit = binade(largest.get())
        for i in k.loop(first, self.rows):
            total += (self[i, column] * (1 / unit)).square()
        return k.sqrt(total), unit


def binade(size: Value) -> Value:
    """The power of two just below a size, or the smallest normal one. Scaling by it is exact."""
    layout = format_of(size)
    return size.k.max((bits(size) & (-1 << layout.fraction_bits)).bits_as(size.type), 2.0 ** (1 - layout.bias))
