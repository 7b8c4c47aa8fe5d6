"""Sizes that stand for any size, so that one trace serves every shape.

An `Extent` behaves like the number that it has in this trace, and remembers how it was computed. Whatever the traced
code learns about it, by comparing it or by forcing it to a number, becomes a guard that other shapes must pass.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any


class Extents:
    """Every extent of one trace, and the guards on them.

    Sizes that are equal by chance do not count as one in a set or by `identity`, unless the trace `is_exact`. It then
    takes the steps that it would take on numbers, and serves fewer sizes.
    """

    def __init__(self, *, is_exact: bool = False) -> None:
        self.is_exact, self._count = is_exact, 0
        # While it is `printing`: what `intern` gives for layouts with its extents.
        self.specs: dict[Any, Any] | None = None
        # A function and its two operands, or for `decide`: None, a function and its arguments.
        self._formulas: list[tuple[Callable[[Any, Any], Any] | None, Any, Any]] = []
        self._known: dict[tuple[Any, ...], Extent] = {}
        self._answers: dict[tuple[Any, ...], Any] = {}
        self._guards: dict[int, Any] = {}

    def free(self, example: int) -> Extent:
        """The next input size. Sizes 0 and 1 behave differently, so they are never free."""
        assert example > 1
        return self.any(example, is_free=True)

    def any(self, example: Any, *, is_free: bool = False) -> Extent:
        """The next input. Unless it `is_free`, it may be any number."""
        assert not self._formulas
        self._count += 1
        return Extent(self, self._count - 1, example, is_free)

    def derive(self, function: Callable[[Any, Any], Any], a: Any, b: Any) -> Extent:
        key = (function, *(x.number if isinstance(x, Extent) else (type(x), x) for x in (a, b)))
        if key not in self._known:
            self._known[key] = Extent(self, self._count + len(self._formulas), function(example(a), example(b)))
            self._formulas.append((function, a, b))
        return self._known[key]

    def guard(self, extent: Extent) -> Any:
        self._guards[extent.number] = extent.example
        return extent.example

    def decide(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """A model's layers ask the same questions, and each is guarded once."""
        if (key := (function, _replaced(arguments, lambda x: (Extent, x.number)))) not in self._answers:
            self._answers[key] = function(*_replaced(arguments, example))
            self._guards[self._count + len(self._formulas)] = self._answers[key]
            self._formulas.append((None, function, arguments))
        return self._answers[key]

    def compute(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        result = Extent(self, self._count + len(self._formulas), function(*_replaced(arguments, example)))
        self._formulas.append((None, function, arguments))
        if isinstance(result.example, tuple):
            return tuple([self.derive(operator.getitem, result, n) for n in range(len(result.example))])
        return result

    def printed(self, results: Any) -> Callable[..., Any]:
        """A function of the inputs. It gives the results, or else a failing guard's number and its answer."""
        scope: dict[str, Any] = {}
        # From the last formula to the first, so that one which nothing reads is left out.
        lines, is_read = list[str](), set[int]()

        def text(x: Any) -> str:
            if type(x) is Extent:
                is_read.add(x.number)
                return f"v{x.number}"
            if type(x) in (tuple, list):
                return ("({})" if type(x) is tuple else "[{}]").format("".join([f"{text(part)}," for part in x]))
            if type(x) in (int, bool) or x is None:
                return repr(x)
            scope[name := f"c{len(scope)}"] = x
            return name

        def formula(function: Any, a: Any, b: Any) -> str:
            if function in _SIGNS:
                return f"{text(a)} {_SIGNS[function]} {text(b)}"
            return text(a) + text(b) if function is None else text(function) + text((a, b))

        lines.append(f"return {text(results)}")
        for number, parts in reversed(list(enumerate(self._formulas, self._count))):
            if type(answer := self._guards.get(number)) is bool and number not in is_read:
                lines.append(f"if {'not ' * answer}{formula(*parts)}: return {number}, {not answer}")
            elif number in self._guards or number in is_read:
                lines += [f"if v{number} != {text(answer)}: return {number}, v{number}"] * (number in self._guards)
                lines.append(f"v{number} = {formula(*parts)}")
        lines.append(f"def formula({', '.join([f'v{number}' for number in range(self._count)])}):")
        exec("\n ".join(reversed(lines)), scope)
        return scope["formula"]

    def evaluate(self, sizes: Sequence[int]) -> list[Any] | None:
        """The value of each extent given the free ones, or None if a guard fails."""
        values, guards = list[Any](sizes), self._guards
        for number, (function, a, b) in enumerate(self._formulas, len(values)):
            a, b = values[a.number] if type(a) is Extent else a, values[b.number] if type(b) is Extent else b
            values.append(value := a(*substitute(b, values)) if function is None else function(a, b))
            if guards.get(number, value) != value:  # in order, since a later formula may divide by this
                return None
        return values


_SIGNS = {operator.add: "+", operator.sub: "-", operator.mul: "*", operator.floordiv: "//", operator.mod: "%"}
_SIGNS |= {operator.eq: "==", operator.ne: "!=", operator.lt: "<", operator.le: "<=", operator.gt: ">"}
_SIGNS |= {operator.ge: ">=", operator.truediv: "/", operator.rshift: ">>"}
# The tables that are `printing`.
being_printed: list[Extents] = []


@contextmanager
def printing(numbers: Sequence[int]) -> Iterator[tuple[Extents, list[Extent]]]:
    """A table, and its inputs. An extent that is hashed or shown is pinned, since a cache or a message may keep it."""
    extents = Extents(is_exact=True)
    extents.specs, inputs = {}, [extents.free(x) for x in numbers]
    firsts = {x.example: x for x in reversed(inputs)}
    alike = [first if (first := firsts[x.example]) == x else x for x in inputs]
    try:
        being_printed.append(extents)
        yield extents, alike
    finally:
        being_printed.remove(extents)


def computed(function: Callable[..., Any], *arguments: Any) -> Any:
    """A function's number, or tuple of them, for sizes or nested tuples of them. What it compares is not guarded."""
    extents: list[Extent] = []
    if being_printed:
        _replaced(arguments, extents.append)
    return extents[0].table.compute(function, arguments) if extents else function(*arguments)


def _arithmetic(function: Callable[[Any, Any], Any], *, reflected: bool = False, neutral: int | None = None) -> Any:
    def method(self: Extent, other: Any) -> Any:
        if not isinstance(other, Extent | int | float):
            return NotImplemented
        if type(other) is int and other == neutral:
            return self
        return self.table.derive(function, *((other, self) if reflected else (self, other)))

    return method


def _comparison(function: Callable[[Any, Any], bool]) -> Any:
    def method(self: Extent, other: Any) -> Any:
        if not isinstance(other, Extent | int | float):
            return NotImplemented
        is_same = isinstance(other, Extent) and representative(self) is representative(other)
        if is_same or (self.is_free and type(other) is int and other < 2):
            return function(self.example, example(other))
        if function in (operator.eq, operator.ne) and isinstance(other, Extent) and self.example == other.example:
            representative(other).equal_to = representative(self)
        return self.table.guard(self.table.derive(function, self, other))

    return method


class Extent:
    """A size, or a number computed from sizes."""

    __slots__ = ("equal_to", "example", "is_free", "number", "table")

    def __init__(self, table: Extents, number: int, example: Any, is_free: bool = False) -> None:
        self.table, self.number, self.example, self.is_free = table, number, example, is_free
        self.equal_to: Extent | None = None

    __add__ = __radd__ = _arithmetic(operator.add, neutral=0)
    __mul__ = __rmul__ = _arithmetic(operator.mul, neutral=1)
    __sub__, __rsub__ = _arithmetic(operator.sub, neutral=0), _arithmetic(operator.sub, reflected=True)
    __floordiv__ = _arithmetic(operator.floordiv, neutral=1)
    __rfloordiv__ = _arithmetic(operator.floordiv, reflected=True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, reflected=True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, reflected=True)
    __pow__, __lshift__, __rshift__ = map(_arithmetic, (operator.pow, operator.lshift, operator.rshift))
    __and__ = __rand__ = _arithmetic(operator.and_)
    __or__ = __ror__ = _arithmetic(operator.or_)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __hash__(self) -> int:
        if self.table.specs is not None:
            return hash(self._pinned())
        return hash(self.example) if self.table.is_exact else object.__hash__(self)

    def __divmod__(self, other: Any) -> tuple[Extent, Extent]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Extent, Extent]:
        return other // self, other % self

    def __abs__(self) -> Extent:
        return -self if self < 0 else self

    def __neg__(self) -> Extent:
        return 0 - self

    def __bool__(self) -> bool:
        return self != 0

    def _pinned(self) -> Any:
        self.table.guard(self.table.derive(operator.eq, self, self.example))
        return self.example

    def __index__(self) -> int:
        return operator.index(self._pinned())

    def __float__(self) -> float:
        return float(self._pinned())

    def __repr__(self) -> str:
        return repr(self.example if self.table.specs is None else self._pinned())


def example(size: Any) -> Any:
    return size.example if isinstance(size, Extent) else size


def representative(extent: Extent) -> Extent:
    while extent.equal_to is not None:
        extent = extent.equal_to
    return extent


def identity(size: Any) -> Any:
    """Equal for two sizes if guards already hold them equal. Comparing these adds no guard, but in an exact trace."""
    return ("extent", representative(size).number) if isinstance(size, Extent) and not size.table.is_exact else size


def decided(function: Callable[..., Any], *arguments: Any) -> Any:
    """The function's answer for sizes, or nested tuples of them. Only that is guarded, and not how it was found."""
    extents: list[Extent] = []
    _replaced(arguments, extents.append)
    return extents[0].table.decide(function, arguments) if extents else function(*arguments)


def _replaced(static: Any, replacement: Callable[[Extent], Any]) -> Any:
    if type(static) is Extent:
        return replacement(static)
    return _like(static, [_replaced(x, replacement) for x in static]) if isinstance(static, tuple) else static


def _like(original: Any, items: list[Any]) -> Any:
    return original._make(items) if hasattr(original, "_fields") else tuple(items)


def has_extents(static: Any) -> bool:
    return type(static) is Extent or (isinstance(static, tuple) and any(map(has_extents, static)))


def substitute(static: Any, values: Sequence[Any]) -> Any:
    """Replace the extents in a number or in nested tuples."""
    if type(static) is Extent:
        return values[static.number]
    if not isinstance(static, tuple):
        return static
    items = []
    for x in static:
        items.append(values[x.number] if type(x) is Extent else x if type(x) is int else substitute(x, values))
    return tuple(items) if type(static) is tuple else _like(static, items)
