"""A graph as text and as DOT. The text is deterministic, and tells apart any graphs that compute different things."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from lamina.base import graphviz

if TYPE_CHECKING:
    from lamina.core.graphs.graph import Graph, Hints, Node, Value

Namer: TypeAlias = "Callable[[Value], str]"


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else line for line in lines]


def call_lines(
    name: str, operands: Sequence[str], params: Mapping[str, Any], hints: Hints | None, results: str
) -> list[str]:
    """One line for a primitive, with its hints in a comment. A fused region's steps follow it."""
    region = params.get("region")
    if region is not None:  # the results' declarations give their shapes, and what is empty or false says nothing
        params = {key: param for key, param in params.items() if param and key not in ("region", "shapes")}
    keywords = [f"{key}={param!r}" if isinstance(param, str) else f"{key}={param}" for key, param in params.items()]
    line = f"{results} = {name}({', '.join([*operands, *keywords])})"
    if region is None:
        return [line + _comment(hints)]
    return [f"{line}:{_comment(hints)}", *indented(region.lines(operands))]


def _comment(hints: Hints | None) -> str:
    if hints is None:
        return ""
    chosen = {key: hint for key, hint in hints._asdict().items() if hint is not hints._field_defaults[key]}
    return "  # " + ", ".join([key if x is True else f"{key}={x}" for key, x in chosen.items()]) if chosen else ""


def _declared(values: Iterable[Value], name: Namer) -> str:
    return ", ".join([f"{name(value)}: {value.spec}" for value in values])


def _node_lines(node: Node, name: Namer) -> list[str]:
    operands = [*map(name, node.inputs)]
    return call_lines(node.primitive.name, operands, node.params, node.hints, _declared(node.outputs, name))


def graph_text(graph: Graph) -> str:
    name = graph.namer()
    body = [line for node in graph.nodes for line in _node_lines(node, name)]
    ending = f"return {', '.join(map(name, graph.outputs))}".rstrip()
    return "\n".join([f"graph({_declared(graph.inputs, name)}):", *indented([*body, ending])])


def graph_dot(graph: Graph) -> str:
    name = graph.namer()
    sources = {value: f"input{number}" for number, value in enumerate(graph.inputs)}
    statements = [graphviz.box(source, [_declared([value], name)], "lightblue") for value, source in sources.items()]

    def add(target: str, lines: list[str], color: str, operands: Iterable[Value]) -> None:
        statements.append(graphviz.box(target, lines, color))
        statements.extend(
            [graphviz.arrow(sources[x], target, name(x)) for x in dict.fromkeys(operands) if x in sources]
        )

    for number, node in enumerate(graph.nodes):
        color = "lightyellow" if "region" in node.params else "gray95" if node.primitive.is_view else "white"
        add(f"node{number}", _node_lines(node, name), color, node.inputs)
        sources |= dict.fromkeys(node.outputs, f"node{number}")
    for number, value in enumerate(graph.outputs):
        add(f"output{number}", [f"result {number}: {name(value)}"], "palegreen", [value])
    return graphviz.digraph(statements)
