"""The key of a call: all that an op's Python can see of its arguments and its settings. It is generated code."""

from __future__ import annotations

from enum import IntEnum

from lamina.autodiff.tape.attaching import known_edge
from lamina.autodiff.tape.nodes import watchers
from lamina.base.system import python_function
from lamina.core import memory_formats
from lamina.core.device import defaults, device
from lamina.core.dispatch import state
from lamina.core.dtypes import dtype
from lamina.core.primitive import PRIMITIVES
from lamina.core.recording.learning import learners
from lamina.core.recording.tracing import active_traces
from lamina.core.spec import Size, Spec
from lamina.core.tensor import Tensor
from lamina.kernel.ir import i32, i64
from lamina.kernel.python_api import Objects, field, items, length, list_items, python, slot, type_of
from lamina.kernel.values import Pointer, Value

# A call with more parts than this has no shortcut.
MOST_PARTS = 256


class _Mark:
    """A part of a key that no argument can be equal to."""


Kind = IntEnum("Kind", "TENSOR CONSTANT FLAG FLOAT TUPLE LIST SLICE DICT")
# The types that an argument may have. Those of tensors leave every method as it is, and a constant is never changed.
KINDS: dict[type, int] = {Tensor: Kind.TENSOR, bool: Kind.FLAG, float: Kind.FLOAT, slice: Kind.SLICE}
KINDS |= {tuple: Kind.TUPLE, Size: Kind.TUPLE, list: Kind.LIST, dict: Kind.DICT}
KINDS |= dict.fromkeys((int, str, type(None), type(...), dtype, device, Spec, _Mark), Kind.CONSTANT)
KINDS |= dict.fromkeys((memory_formats.memory_format, memory_formats.layout), Kind.CONSTANT)
KINDS |= dict.fromkeys(map(type, PRIMITIVES.values()), Kind.CONSTANT)

_END, _KEYWORD, _TRACKED, _ANY_INT, _ANY_FLOAT, _NEGATIVE = (_Mark() for _ in range(6))
_OF_KINDS = tuple([_Mark() for _ in range(len(Kind) + 1)])
# For an earlier tensor, by its position: that this one is it, or has its storage.
_SAME, _SHARING = (tuple([_Mark() for _ in range(MOST_PARTS)]) for _ in range(2))


class _Stack:
    """Objects that others keep alive. If it overflows, the call has no shortcut."""

    def __init__(self, py: Objects) -> None:
        self.py, self.start, self.count = py, py.k.array(i64, MOST_PARTS), py.k.var(0)

    def push(self, *values: Value) -> None:
        self.py.give_if(self.count > MOST_PARTS - len(values), NotImplemented)
        for x in values:
            self.start[self.count] = x
            self.count += 1

    def push_all(self, first: Pointer, count: Value) -> None:
        for number in self.py.k.loop(count):
            self.push(first[number])


class Key:
    """Its `parts`, and the `variables` that differ among calls with this key: tensors, and numbers that may be any.

    Where a call can have no shortcut, the function that makes this returns `NotImplemented`.
    """

    def __init__(self, py: Objects, function: Value, numbers: Value, args: Value, kwargs: Value) -> None:
        self.py, k = py, py.k
        self.parts, self.variables, self._pending = _Stack(py), _Stack(py), _Stack(py)
        self.parts.push(function, *self._settings())
        self._add_positional(args, numbers)
        self._first_tensor = self.variables.count.get()
        with k.when(~py.is_none(kwargs)):
            self._add_items(kwargs)
        with k.forever():
            k.break_if(self._pending.count == 0)
            self._pending.count -= 1
            self._describe(self._pending.start[self._pending.count])

    def _settings(self) -> list[Value]:
        """Whatever watches ops, or puts them off, must see the Python's own calls."""
        py, own = self.py, self.py.attribute(self.py.constant(state), "__dict__")
        watching = length(py.constant(learners)) | length(py.constant(watchers))
        py.give_if((watching | python(py.k, "PySet_Size", py.constant(active_traces))) != 0, NotImplemented)
        observer, executor, grad_enabled = (
            python(py.k, "PyDict_GetItemWithError", own, py.constant(name))
            for name in ("observer", "executor", "grad_enabled")
        )
        py.give_if(~py.is_none(observer) | ~py.is_none(executor), NotImplemented)
        return [grad_enabled, py.attribute(py.constant(defaults), "device")]

    def _add_positional(self, args: Value, numbers: Value) -> None:
        py, k = self.py, self.py.k
        for position, x in py.each(args):
            is_float = py.is_a(x, float)
            with k.when((((numbers >> k.min(position, 63)) & 1) != 0) & (is_float | py.is_a(x, int))):
                self.variables.push(x)
                self._pending.push(k.select(is_float, py.constant(_ANY_FLOAT), py.constant(_ANY_INT)))
            with k.otherwise():
                self._pending.push(x)

    def _add_items(self, mapping: Value) -> None:
        k, walk = self.py.k, self.py.k.array(i64, 3)
        walk[0] = 0
        with k.forever():
            k.break_if(k.call(python_function("PyDict_Next"), mapping, walk, walk + 1, walk + 2, result=i32) == 0)
            self._pending.push(walk[1], walk[2], self.py.constant(_KEYWORD))

    def _describe(self, x: Value) -> None:
        py, k, pending = self.py, self.py.k, self._pending
        kind = k.var(k.select(py.is_a(x, Tensor), int(Kind.TENSOR), int(Kind.CONSTANT)))
        with k.when(~(py.is_a(x, Tensor) | py.is_a(x, int) | py.is_a(x, _Mark) | py.is_none(x))):  # the commonest
            py.give_if((found := python(k, "PyDict_GetItem", py.constant(KINDS), type_of(x))) == 0, NotImplemented)
            kind.set(py.index(found))
        with k.when(kind == Kind.TENSOR):
            self._describe_tensor(x)
        with k.when(kind > Kind.CONSTANT):  # so that 1, True and 1.0 differ
            self.parts.push(items(py.constant(_OF_KINDS))[kind])
        with k.when((kind >= Kind.CONSTANT) & (kind <= Kind.FLOAT)):
            self.parts.push(x)
        with k.when(kind == Kind.FLOAT), k.when(field(x, object.__basicsize__) < 0):  # and so do the two zeros
            self.parts.push(py.constant(_NEGATIVE))
        with k.when(kind >= Kind.TUPLE):
            pending.push(py.constant(_END))
        with k.when(kind == Kind.TUPLE):
            pending.push_all(items(x), length(x))
        with k.when(kind == Kind.LIST):
            pending.push_all(list_items(x), length(x))
        with k.when(kind == Kind.DICT):
            self._add_items(x)
        with k.when(kind == Kind.SLICE):
            pending.push(*[field(x, object.__basicsize__ + 8 * part) for part in range(3)])

    def _describe_tensor(self, x: Value) -> None:
        py, k, variables = self.py, self.py.k, self.variables
        py.give_if((edge := known_edge(py, x)) == 0, NotImplemented)
        self.parts.push(slot(x, Tensor, "_spec"))
        with k.when(~py.is_none(edge)):
            self.parts.push(py.constant(_TRACKED))
        relation = k.var(0)
        for position in k.loop(self._first_tensor, variables.count):
            earlier = variables.start[position]
            with k.when(earlier == x):
                relation.set(items(py.constant(_SAME))[position])
            k.break_if(earlier == x)
            with k.when((relation == 0) & (slot(earlier, Tensor, "_storage") == slot(x, Tensor, "_storage"))):
                relation.set(items(py.constant(_SHARING))[position])
        with k.when(relation != 0):
            self.parts.push(relation.get())
        variables.push(x)
