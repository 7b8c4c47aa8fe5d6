"""Running a plan at once: new tensors for its buffers, its launches, and its results. It is generated code."""

from __future__ import annotations

from lamina.core.recording.tracing import active_traces, note_used
from lamina.core.tensor import Tensor
from lamina.kernel.builder import Builder
from lamina.kernel.jit import kernel
from lamina.kernel.python_api import Objects, builtin, items, length, python, slot, unpacked
from lamina.kernel.values import Value


def _member(py: Objects, tensor: Value, name: str) -> Value:
    """If the slot is empty, as a traced tensor's is, a property answers or raises."""
    member = py.holder(slot(tensor, Tensor, name))
    with py.when(member == 0):
        py.hold(member, py.attribute(tensor, name))
    return member.get()


def on_memory_of(py: Objects, source: Value, offset: Value, spec: Value) -> Value:
    """A new tensor without history, which shares the storage and the version counter of another."""
    with py.when(python(py.k, "PySet_Size", py.constant(active_traces)) != 0):
        py.call(py.constant(note_used), source)
    shared = {name: _member(py, source, name) for name in ("_storage", "_counter")}
    return py.new(Tensor, **shared, _offset=offset, _spec=spec, _history=py.constant(None))


@builtin
@kernel
def runner(k: Builder) -> None:
    """`run(operands)`, from a closure of four items.

    They are the function that launches, or None; an allocator and a spec for each new buffer, in one flat tuple; the
    results; and whether there are many. A result is a position among the operands and the buffers, an offset and a
    spec. With None for the results, they are the buffers themselves.
    """
    py = Objects(k)
    launch, fresh, results, has_many = unpacked(py.closure, 4)
    operands = py.made_by("PySequence_Tuple", py.arguments[0])
    count, buffers = length(operands), length(fresh) >> 1
    sources = py.new_tuple(count + buffers, items(operands), count)
    for number in py.loop(buffers):
        storage, spec = py.call(items(fresh)[2 * number]), items(fresh)[2 * number + 1]
        rest = {"_offset": py.constant(0), "_spec": spec, "_history": py.constant(None)}
        py.put(items(sources) + (count + number), py.new(Tensor, _storage=storage, _counter=storage, **rest))
    with py.when(~py.is_none(launch)):
        py.made_by("PyObject_Call", launch, sources, 0)
    is_one = has_many != py.constant(True)
    with py.when(py.is_none(results)):
        with py.when(is_one):
            py.give(items(sources)[count])
        py.give(py.new_tuple(buffers, items(sources) + count))
    tensors = py.new_tuple(length(results))
    for number, result in py.each(results):
        position, offset, spec = unpacked(result, 3)
        source = items(sources)[py.index(position)]
        start = py.made_by("PyNumber_Add", _member(py, source, "_offset"), offset)
        py.put(items(tensors) + number, on_memory_of(py, source, start, spec))
    with py.when(is_one):
        py.give(items(tensors)[0])
    py.give(tensors)
