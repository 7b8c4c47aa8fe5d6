"""Giving the results of a built-in op their node and their history. It is generated code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from lamina.autodiff.tape.nodes import History, OpNode, ViewHistory, announce, next_age, watchers
from lamina.base.system import python_function
from lamina.core.running import on_memory_of
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor
from lamina.kernel.builder import Builder
from lamina.kernel.ir import i32
from lamina.kernel.jit import kernel
from lamina.kernel.python_api import Objects, builtin, items, length, list_items, slot, type_of, unpacked
from lamina.kernel.values import Value


class Taping(NamedTuple):
    """How an op on operands of one layout goes on the tape."""

    node: type[OpNode]
    operands: Sequence[Spec]
    # The op's own results. Any others that its plan gives are statistics, which the node saves.
    results: tuple[Spec, ...]
    has_many_results: bool
    # Positions among the operands, and among the results.
    saved_operands: tuple[int, ...]
    saved_results: tuple[int, ...]
    differentiable: tuple[int, ...]
    is_view: bool


def known_edge(py: Objects, tensor: Value) -> Value:
    """A tensor's edge or None. It is 0 for a view whose node may have to be made again, as `edge_of` does."""
    k, history = py.k, slot(tensor, Tensor, "_history")
    edge = k.var(history)
    with k.when((history != 0) & ~py.is_none(history)):
        edge.set(slot(history, History, "edge"))
        with k.when(py.is_a(history, ViewHistory)):
            of_base = k.var(slot(slot(history, ViewHistory, "base"), Tensor, "_history"))
            with k.when((of_base != 0) & ~py.is_none(of_base)):
                of_base.set(k.select(py.is_a(of_base, ViewHistory), 0, slot(of_base, History, "edge")))
            edge.set(k.select(of_base == slot(history, ViewHistory, "base_edge"), edge, 0))
    return edge.get()


def _is_tensor(py: Objects, x: Value) -> Value:
    return py.k.call(python_function("PyType_IsSubtype"), type_of(x), py.constant(Tensor), result=i32) != 0


def _edges(py: Objects, edge_of: Value, operands: Value) -> tuple[Value, Value]:
    """Each operand's edge or None, and whether any has one."""
    k, edges = py.k, py.new_tuple(length(operands))
    count = k.var(0)
    for number, x in py.each(operands):
        edge = k.var(py.constant(None))
        with k.when(_is_tensor(py, x)):
            edge.set(known_edge(py, x))
        with py.when(edge == 0):
            py.put(items(edges) + number, py.call(edge_of, x))
        with py.otherwise():
            py.put(items(edges) + number, edge.get())
        count += (~py.is_none(items(edges)[number])).to(count.type)
    return edges, count != 0


def _saved(py: Objects, taping: Any, operands: Value, outputs: Value) -> tuple[Value, Value]:
    """What the node saves, and the versions of that."""
    saved = py.made_by("PyList_New", 0)
    for _, position in py.each(taping.saved_operands):
        py.do("PyList_Append", saved, items(operands)[py.index(position)])
    for _, position in py.each(taping.saved_results):
        result = items(outputs)[py.index(position)]
        offset, spec = (slot(result, Tensor, name) for name in ("_offset", "_spec"))
        py.do("PyList_Append", saved, on_memory_of(py, result, offset, spec))
    for number in py.k.loop(length(taping.results), length(outputs)):
        py.do("PyList_Append", saved, items(outputs)[number])
    versions = py.made_by("PyList_New", 0)
    for number in py.loop(length(saved)):
        x = list_items(saved)[number]
        with py.when(_is_tensor(py, x)):
            py.do("PyList_Append", versions, py.attribute(py.attribute(x, "_counter"), "version"))
        with py.otherwise():
            py.do("PyList_Append", versions, py.constant(0))
    return saved, versions


def _view_history(py: Objects, edge: Value, source: Value, source_edge: Value, step: list[Value]) -> Value:
    """`view_history`, in the kernel language."""
    k, seen, none = py.k, slot(source, Tensor, "_history"), py.constant(None)
    base, base_edge, steps = map(k.var, (source, source_edge, none))
    with k.when(py.is_a(seen, ViewHistory)):
        for variable, name in zip((base, base_edge, steps), ("base", "base_edge", "steps")):
            variable.set(slot(seen, ViewHistory, name))
    return py.new(ViewHistory, edge=edge, grad=none, base=base, base_edge=base_edge, steps=py.tuple_of(steps, *step))


@builtin
@kernel
def attacher(k: Builder) -> None:
    """`attach(taping, op, params, operands, returned)`, which gives the op's results. Its closure is `edge_of`."""
    py = Objects(k)
    taping: Any = Taping._make(unpacked(py.arguments[0], len(Taping._fields)))
    op, params, returned, none = py.arguments[1], py.arguments[2], py.arguments[4], py.constant(None)
    operands, outputs = py.made_by("PySequence_Tuple", py.arguments[3]), py.holder(returned)
    with py.when(~py.is_a(returned, tuple)):
        py.hold(outputs, py.tuple_of(returned))
    edges, is_tracked = _edges(py, items(py.closure)[0], operands)
    node = py.holder()
    with py.when(is_tracked):
        saved, versions = _saved(py, taping, operands, outputs)
        fields = {"edges": edges, "results": taping.results, "age": py.call(py.constant(next_age)), "hooks": none}
        fields |= {"saved": saved, "versions": versions, "op": op, "operands": taping.operands, "params": params}
        py.hold(node, py.new(OpNode, taping.node, **fields))
        with py.when(length(py.constant(watchers)) != 0):
            py.call(py.constant(announce), node)
    for _, position in py.each(taping.differentiable):
        result, source = items(outputs)[py.index(position)], items(operands)[0]
        edge = py.holder(none)
        with py.when(is_tracked):
            py.hold(edge, py.tuple_of(node, position))
        shares = k.var(taping.is_view == py.constant(True))
        with k.when(shares):
            shares.set(slot(result, Tensor, "_storage") == slot(source, Tensor, "_storage"))
        with py.when(shares):
            py.set(result, Tensor, "_history", _view_history(py, edge, source, items(edges)[0], [op, params, position]))
        with py.when(is_tracked & ~shares):
            py.set(result, Tensor, "_history", py.new(History, edge=edge, grad=none))
    with py.when(taping.has_many_results == py.constant(True)):
        py.give(py.made_by("PyTuple_GetSlice", outputs, 0, length(taping.results)))
    py.give(items(outputs)[0])
