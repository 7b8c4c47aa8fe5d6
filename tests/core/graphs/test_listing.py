from lamina.base import graphviz
from lamina.compiler.passes.fusion import fuse
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.device import device
from lamina.core.graphs.graph import Graph, Hints, Value, constant
from lamina.core.spec import Spec


def scaled_sum(factor):
    x = Value(Spec(dtypes.int32, device("cpu"), (2, 3)))
    product = p.mul.node([x, constant(factor)], {})
    total = p.sum.node(product.outputs, {"axes": (1,)})
    return Graph([x], [product, total], [*total.outputs])


def check(message):
    x, fits = (Value(Spec(dtype, device("cpu"), (2,))) for dtype in (dtypes.int64, dtypes.bool))
    node = p.checked.node([x, fits], {"message": message})
    return Graph([x, fits], [node], [*node.outputs])


def test_a_graph_prints_with_its_hints():
    graph = scaled_sum(0.5)
    graph.nodes[0].hints, graph.nodes[1].hints = Hints(order=(1, 0), in_place=True, tiling=0), Hints()
    assert str(graph).splitlines() == [
        "graph(v0: int32[2, 3]):",
        "    v1: float32[2, 3] = mul(v0, 0.5)  # order=(1, 0), in_place, tiling=0",
        "    v2: float32[2, 1] = sum(v1, axes=(1,))",
        "    return v2",
    ]


def test_a_fused_region_prints_its_steps():
    assert str(fuse(scaled_sum(0.5), 8, keeps_order=True)).splitlines()[1:-1] == [
        "    v1: float32[2, 1] = fusion(v0, space=(2, 3), axes=(1,)):",
        "        t0: float32 = mul(float32(v0), 0.5)",
        "        t1: float32 = sum(t0)",
        "        yield t1",
    ]


def test_the_text_is_a_key_that_tells_literals_and_messages_apart():
    def texts():
        graphs = [*map(scaled_sum, (0.0, -0.0, 1, 1.0, True)), check("one {}"), check("two\n{}")]
        return [str(each) for graph in graphs for each in (graph, fuse(graph, 8))]

    assert texts() == texts()
    assert len(set(texts())) == 14


def test_dot_has_a_box_for_each_node_and_an_arrow_for_each_use():
    lines = [line.strip() for line in scaled_sum(2).to_dot().splitlines()]
    assert (lines[0], lines[-1]) == ("digraph {", "}")
    assert [line.partition(" [")[0] for line in lines if " -> " in line] == [
        "input0 -> node0",
        "node0 -> node1",
        "node1 -> output0",
    ]
    assert any(line.startswith(r'node0 [label="v1: int32[2, 3] = mul(v0, 2)\l"') for line in lines)


def test_dot_strings_are_escaped_and_cut_to_what_graphviz_reads():
    assert graphviz.quoted('a"b\\N&lt;\0\n') == r'"a\"b\\N&amp;lt; \l"'
    assert graphviz.quoted("") == '""'
    pieces = graphviz.quoted('"' * 20_000).split(" + ")
    assert max(map(len, pieces)) < 16_000
    assert "".join(piece[1:-1] for piece in pieces) == r"\"" * 20_000
