"""The numbers that differ between the calls of a traced function: sizes, floats, and positions of generators.

A `Symbol` passes for the number that it is in this trace, through the user's Python, the ops, the tape and planning.
Arithmetic on it is noted as a formula, and whatever else is learned about it as a condition that each call must meet.
An `Extent` does the same inside one fused body, where a symbol can be its value.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Sequence
from enum import IntEnum
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lamina.base.user_code import LAMINA, LIBRARIES, package_of
from lamina.core.recording import polynomials
from lamina.core.recording.polynomials import Polynomial

# By number, what the symbols are on one call.
Values: TypeAlias = dict[int, Any]

# Shape rules, layouts and recipes are worked out again for each size, so what these ask about sizes binds nothing.
_PLANNING = (f"{LAMINA}.core.", f"{LAMINA}.transforms.staging.recipes")
# These ask for whoever calls them, which may be an op that checks its arguments.
_HELPERS = (__name__, f"{LAMINA}.core.primitives.", f"{LAMINA}.core.dtypes")
# Which of two equal sizes this gives would matter if one of them were 1, and it also serves code that plans nothing.
_BROADCAST = f"{LAMINA}.core.layout.broadcast"
_CAPTURE = f"{LAMINA}.compiler.capture."

_ON_POLYNOMIALS: dict[Any, Callable[[Polynomial, Polynomial], Polynomial | None]] = {
    operator.add: polynomials.add,
    operator.sub: polynomials.subtract,
    operator.mul: polynomials.multiply,
    operator.floordiv: polynomials.divide,
    operator.mod: polynomials.remainder,
}


class Stage(IntEnum):
    """When a symbol's value is known: for each new size, as a call begins, or once the call is sure to run."""

    SIZES = 0
    FLOATS = 1
    DRAWS = 2


class Formula(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[Any, ...]
    result: Symbol


class Condition(NamedTuple):
    """`function(*operands)` must be `expected` again. With `is_pin`, that leaves one value."""

    function: Callable[..., Any]
    operands: tuple[Any, ...]
    expected: Any
    is_pin: bool
    # Whether Lamina's own code asked, in choosing how to compute an op.
    is_own: bool
    # The file and the line of the user's code that was running.
    line: tuple[str, int] | None


class Effect(NamedTuple):
    """Something that each call does to a generator, and that gives a seed and a counter."""

    function: Callable[..., tuple[int, int]]
    operands: tuple[Any, ...]
    results: tuple[Symbol, Symbol]


class NeedsConstant(BaseException):
    """A float is about to become part of a plan. No `except Exception` of the traced function may catch this."""

    def __init__(self, symbol: Symbol) -> None:
        self.symbol = symbol


class Symbols:
    """Every symbol of one trace, and the steps that give and check their values."""

    def __init__(self) -> None:
        self.steps: dict[Stage, list[Formula | Condition | Effect]] = {stage: [] for stage in Stage}
        # Once the trace has ended, a symbol that the function kept is just its example. Such reads are counted.
        self.is_open, self.late_reads = True, 0
        self._count = 0
        self._known: dict[Any, Any] = {}

    def free(self, example: Any, stage: Stage) -> Symbol:
        """A symbol that no formula gives."""
        return self._new(example, stage, frozenset([self._count]))

    def effect(self, function: Callable[..., tuple[int, int]], *operands: Any) -> tuple[Any, Any]:
        results = self.free(0, Stage.DRAWS), self.free(0, Stage.DRAWS)
        self.steps[Stage.DRAWS].append(Effect(function, operands, results))
        return results

    def _new(self, example: Any, stage: Stage, sources: frozenset[int], terms: Polynomial | None = None) -> Symbol:
        symbol = (IntSymbol if type(example) is int else FloatSymbol)(self, self._count, example, stage, sources)
        self._count += 1
        if type(example) is int:
            symbol.terms = terms or {(symbol.number,): 1}
            self._known[frozenset(symbol.terms.items())] = symbol
        return symbol

    def _own(self, operands: Sequence[Any]) -> tuple[tuple[Any, ...], list[Any], tuple[Any, ...]]:
        """The operands with any other trace's symbols pinned, their examples, and a key for them."""
        own = tuple([pinned(x) if isinstance(x, Symbol) and x.table is not self else x for x in operands])
        return own, list(map(example_of, own)), tuple([x.number if isinstance(x, Symbol) else repr(x) for x in own])

    def _late(self, function: Callable[..., Any], given: Sequence[Any]) -> Any:
        self.late_reads += any(isinstance(x, Symbol) and x.stage is Stage.SIZES for x in given)
        return function(*[x.example if isinstance(x, Symbol) and x.table is self else x for x in given])

    def derive(self, function: Callable[..., Any], *given: Any) -> Any:
        if not self.is_open:
            return self._late(function, given)
        operands, examples, key = self._own(given)
        if (known := self._known.get((function, key))) is not None:
            return known
        result, symbols = function(*examples), [x for x in operands if isinstance(x, Symbol)]
        stage = max([x.stage for x in symbols])
        if type(result) is not float and (type(result) is not int or stage is Stage.FLOATS):
            return self.require(function, *operands)  # an integer that follows a float could become a size
        terms = None
        if type(result) is int and function in _ON_POLYNOMIALS:
            terms = _ON_POLYNOMIALS[function](
                *[x.terms if isinstance(x, Symbol) else polynomials.constant(x) for x in operands]
            )
        if terms is not None and terms.keys() <= {()}:
            known = result
        elif terms is None or (known := self._known.get(frozenset(terms.items()))) is None:
            known = self._new(result, stage, frozenset().union(*[x.sources for x in symbols]), terms)
            self.steps[stage].append(Formula(function, operands, known))
        self._known[function, key] = known
        return known

    def require(self, function: Callable[..., Any], *given: Any, is_own: bool = False) -> Any:
        """`function` of the examples, which is noted as a condition."""
        if not self.is_open:
            return self._late(function, given)
        operands, examples, key = self._own(given)
        result, asker = function(*examples), _asker()
        stage = max([x.stage for x in operands if isinstance(x, Symbol)])
        is_pin = type(result) is not bool and not is_own
        is_replanned = asker.startswith(_PLANNING) and not (result is True and asker == _BROADCAST)
        if stage is Stage.SIZES and is_replanned and not is_pin:
            return result
        is_own = is_own or (asker.startswith(f"{LAMINA}.") and not is_pin)
        if function is operator.eq and result and not is_own and stage is Stage.SIZES:
            size, other = operands
            is_pin = isinstance(size, Symbol) and size.sources == {size.number} and not isinstance(other, Symbol)
        if (key := (function, key, is_own)) not in self._known:
            self._known[key] = True
            self.steps[stage].append(Condition(function, operands, result, is_pin, is_own, _users_line()))
        return result

    def conditions(self, stage: Stage) -> list[Condition]:
        return [step for step in self.steps[stage] if type(step) is Condition]

    def substitute(self, x: Any, values: Values) -> Any:
        """Put the values in place of this trace's symbols, in a number or in nested tuples."""
        if isinstance(x, Symbol):
            return values.get(x.number, x) if x.table is self else x
        if not isinstance(x, tuple):
            return x
        return getattr(x, "_make", type(x))([self.substitute(part, values) for part in x])

    def evaluate(self, stage: Stage, values: Values) -> list[Formula | Condition]:
        """Add a stage's values to `values`. Gives the conditions that fail, and last any formula that does."""
        failed: list[Formula | Condition] = []
        for step in self.steps[stage]:
            if isinstance(step, Effect):
                seed, counter = step.results
                values[seed.number], values[counter.number] = step.function(*self.substitute(step.operands, values))
                continue
            try:
                value = step.function(*[values[x.number] if type(x) in KINDS else x for x in step.operands])
            except (ArithmeticError, ValueError):
                return [*failed, step]
            if isinstance(step, Condition):
                failed += [] if value is step.expected or repr(pinned(value)) == repr(step.expected) else [step]
            elif value.__class__ is step.result.__class__:
                values[step.result.number] = value
            else:
                return [*failed, step]
        return failed


def _asker() -> str:
    """The module and the name of the function that is using a symbol, be it through NumPy or the standard library."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        name, package = str(frame.f_globals.get("__name__")), package_of(frame)
        if not name.startswith(_HELPERS) and (package == LAMINA or package not in LIBRARIES):
            return f"{name}.{frame.f_code.co_name}"
        frame = frame.f_back
    return ""


def _users_line() -> tuple[str, int] | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and package_of(frame) in LIBRARIES:
        frame = frame.f_back
    return None if frame is None else (frame.f_code.co_filename, frame.f_lineno)


def example_of(x: Any) -> Any:
    return x.example if isinstance(x, Symbol) else x


def pinned(x: Any) -> Any:
    """The plain number, which a symbol must then be on every call."""
    return x.table.require(operator.pos, x) if isinstance(x, Symbol) else x


def as_float(x: Any) -> Any:
    """`float`, for an op's argument that becomes an operand. A symbol stays one."""
    return x * 1.0 if isinstance(x, Symbol) else float(x)


def has_symbols(x: Any) -> bool:
    return isinstance(x, Symbol) or (isinstance(x, tuple) and any(map(has_symbols, x)))


def _arithmetic(function: Callable[..., Any], *, is_reflected: bool = False) -> Any:
    def method(self: Symbol, *others: Any) -> Any:
        if not all(isinstance(x, int | float | complex) for x in others):
            return _with_other_types(function, self, others[0], is_reflected)
        operands = (*others, self) if is_reflected else (self, *others)
        return self.table.derive(function, *operands)

    return method


def _with_other_types(function: Callable[..., Any], symbol: Symbol, other: Any, is_reflected: bool) -> Any:
    """Tensors and extents take a symbol as it is. Others, such as a fraction or a list, get the plain number."""
    if package_of(type(other)) == LAMINA or hasattr(other, "_spec"):
        return NotImplemented
    return function(other, pinned(symbol)) if is_reflected else function(pinned(symbol), other)


def _both_ways(function: Callable[..., Any]) -> tuple[Any, Any]:
    return _arithmetic(function), _arithmetic(function, is_reflected=True)


def _comparison(function: Callable[[Any, Any], bool]) -> Any:
    def method(self: Symbol, other: Any) -> Any:
        if not isinstance(other, int | float):
            return _with_other_types(function, self, other, False) if hasattr(other, "__float__") else NotImplemented
        if self is other and type(self) is IntSymbol:
            return function(0, 0)
        if function is operator.ne:
            return not self.table.require(operator.eq, self, other)
        return self.table.require(function, self, other)

    return method


class Symbol:
    """`sources` are the numbers of the free symbols that it is computed from."""

    __slots__ = ("example", "number", "sources", "stage", "table", "terms")

    terms: Polynomial

    def __init__(self, table: Symbols, number: int, example: Any, stage: Stage, sources: frozenset[int]) -> None:
        self.table, self.number, self.example, self.stage, self.sources = table, number, example, stage, sources

    # For `isinstance`. It is no subclass of `float`, since C code would then read its value unnoticed.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.example)

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __pos__, __neg__, __abs__ = _arithmetic(operator.pos), _arithmetic(operator.neg), _arithmetic(abs)
    __floor__, __ceil__ = _arithmetic(math.floor), _arithmetic(math.ceil)
    __trunc__, __round__ = _arithmetic(math.trunc), _arithmetic(round)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __bool__(self) -> bool:
        return self != 0

    def __int__(self) -> int:
        return self.table.require(int, self)

    def __float__(self) -> float:
        return float(pinned(self))

    def __hash__(self) -> int:
        """Lamina's caches tell sizes apart by identity, and so have entries of their own for them."""
        if not _asker().startswith(f"{LAMINA}."):
            return hash(pinned(self))
        self._check_is_not_static()
        return id(self)

    def __format__(self, form: str) -> str:
        """Lamina wants the text only for a message, or to tell the literals of a fused body apart."""
        if (asker := _asker()).startswith(_CAPTURE):
            self._check_is_not_static()
        elif asker.startswith(f"{LAMINA}."):
            return format(self.example, form)
        # Printing a size is no fault, so at another the function is traced again.
        return format(self.table.require(operator.pos, self, is_own=self.stage is Stage.SIZES), form)

    def _check_is_not_static(self) -> None:
        if self.stage is Stage.FLOATS and self.table.is_open:
            raise NeedsConstant(self)

    def __repr__(self) -> str:
        return format(self)

    def __getattr__(self, name: str) -> Any:
        getattr(self.example, name)
        return getattr(pinned(self), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(pinned(self), dtype)

    def __array_ufunc__(self, function: Any, method: str, *operands: Any, **options: Any) -> Any:
        return getattr(function, method)(*map(pinned, operands), **options)

    def __deepcopy__(self, memo: Any) -> Symbol:
        return self

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self.example), (pinned(self),)


class FloatSymbol(Symbol):
    __slots__ = ()


class IntSymbol(Symbol):
    __slots__ = ()

    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __invert__ = _arithmetic(operator.invert)

    def __index__(self) -> int:
        return pinned(self)


KINDS: dict[type, type] = {IntSymbol: int, FloatSymbol: float}
