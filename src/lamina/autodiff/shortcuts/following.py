"""Finding a call's shortcut and running its steps, in generated code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from lamina.autodiff.shortcuts.keys import Key
from lamina.base.bounded_cache import BoundedCache
from lamina.core.dispatch import plan_cache
from lamina.core.hooks import hooks
from lamina.kernel.builder import Builder
from lamina.kernel.ir import i64
from lamina.kernel.jit import kernel
from lamina.kernel.python_api import Lazily, Objects, builtin, items, length, python, unpacked
from lamina.kernel.values import Pointer, Value

# Learning a shortcut takes about as long as this many calls would save.
CALLS_BEFORE_LEARNING = 8

# A slot's number, or a tuple that holds a constant. The first slots have the call's variables.
Reference: TypeAlias = int | tuple[Any]


class Step(NamedTuple):
    # Takes a tuple of operands. If it gives `NotImplemented`, the Python must run after all.
    run: Callable[[Any], Any]
    # Takes the operands and what `run` gave, puts the op on the tape, and gives its results.
    attach: Callable[[Any, Any], Any] | None
    operands: tuple[Reference, ...]
    # Where the result goes. The items of a tuple follow it.
    slot: int
    # The slots that no later step reads.
    dead: tuple[int, ...] = ()


class Script(NamedTuple):
    steps: tuple[Step, ...]
    slots: int
    result: Reference


# None stands for a call that cannot have one.
_scripts: BoundedCache[Script | None] = plan_cache("shortcuts", 1 << 13)

# The calls without a shortcut, in sets of a few words: most bits of a key's hash, and a count. The first word takes
# turns among the ways of a set. So a flood of calls that never recur takes no memory, and evicts no shortcut.
_SETS, _WAYS, _COUNT_BITS = 2048, 4, 8
_calls = bytearray(8 * (1 + _SETS * _WAYS))


def _has_recurred(py: Objects, key: Value) -> Value:
    """Count a call. If that makes enough, forget it."""
    k, words = py.k, python(py.k, "PyByteArray_AsString", py.constant(_calls)).as_pointer(i64)
    code = python(k, "PyObject_Hash", key) >> _COUNT_BITS
    ways, way = words + (1 + (code & (_SETS - 1)) * _WAYS), k.var(-1)
    for number in k.loop(_WAYS):
        way.set(k.select(ways[number] >> _COUNT_BITS == code, number, way))
    with k.when(way < 0):
        words[0] += 1
        way.set(words[0] & (_WAYS - 1))
        ways[way] = code << _COUNT_BITS
    is_enough = (ways[way] + 1) - (code << _COUNT_BITS) >= CALLS_BEFORE_LEARNING
    ways[way] = k.select(is_enough, 0, ways[way] + 1)
    return is_enough


def _learned(key: Any, variables: Any, function: Any, numbers: int, args: Any, kwargs: Any) -> Any:
    result, script = hooks.learn(function, numbers, args, kwargs or {}, variables)
    _scripts.put(key, script)
    return result


def _value(py: Objects, slots: Pointer, reference: Value) -> Value:
    value = py.k.var(0)
    with py.k.when(py.is_a(reference, tuple)):
        value.set(items(reference)[0])
    with py.k.otherwise():
        value.set(slots[py.index(reference)])
    return value.get()


def _take_step(py: Objects, slots: Pointer, step: Value) -> None:
    run, attach, references, first, dead = unpacked(step, len(Step._fields))
    operands, place = py.new_tuple(length(references)), slots + py.index(first)
    for number, reference in py.each(references):
        py.put(items(operands) + number, _value(py, slots, reference))
    returned = py.call(run, operands)
    py.give_if(returned == py.constant(NotImplemented), NotImplemented)
    with py.when(py.is_none(attach)):
        py.put(place, returned)
    with py.otherwise():
        py.put(place, py.call(attach, operands, returned))
    with py.when(py.is_a(place[0], tuple)):
        for number, part in py.each(place[0]):
            py.put(place + (number + 1), part)
    for _, number in py.each(dead):
        py.replace(slots + py.index(number), None)


@builtin
@kernel
def _follower(k: Builder) -> None:
    """`follow(function, numbers, args, kwargs)`: the call's result, or `NotImplemented` if the Python must run."""
    py = Objects(k)
    function, numbers, args, kwargs = (py.arguments[n] for n in range(4))
    described = Key(py, function, py.integer(numbers), args, kwargs)
    key, variables = py.new_tuple(described.parts.count, described.parts.start), described.variables
    script = python(k, "PyDict_GetItemWithError", py.constant(_scripts.entries), key)
    with py.when(script == 0):
        py.give_if(~_has_recurred(py, key), NotImplemented)
        given = py.new_tuple(variables.count, variables.start)
        py.give(py.call(py.constant(_learned), key, given, function, numbers, args, kwargs))
    py.give_if(py.is_none(script), NotImplemented)
    py.holder(script)  # should another thread evict it
    steps, count, result = unpacked(script, len(Script._fields))
    slots = items(py.new_tuple(py.index(count), variables.start, variables.count))
    for _, step in py.each(steps):
        _take_step(py, slots, step)
    py.give(_value(py, slots, result))


following = Lazily(_follower)
