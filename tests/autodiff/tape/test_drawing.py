import sys
import weakref

import pytest
from support import draw

from lamina.autograd import graph_of


def test_the_tape_prints_oldest_first_with_what_it_saves():
    weight = draw(3).requires_grad_()
    y = weight.exp()
    assert str(graph_of(y * draw(3) + y, names={"weight": weight})).splitlines() == [
        "autograd graph:",
        "    g0: float64[3] = AccumulateGrad()  # weight",
        "    g1: float64[3] = ExpBackward(g0)  # saves float64[3]",
        "    g2: float64[3] = MulBackward(g1, _)  # saves float64[3]",
        "    g3: float64[3] = AddBackward(g2, g1)",
        "    return g3",
    ]


def test_several_tensors_and_a_node_with_several_results():
    assert str(graph_of(*draw(4).requires_grad_().chunk(2))).endswith("(g0)\n    return g1.0, g1.1")


def test_it_holds_no_tensor_and_shows_what_backward_freed():
    x = draw(3).requires_grad_()
    y = x.exp().sum()
    before = graph_of(y)
    y.backward()
    assert "saves" in str(before)
    assert "ExpBackward(g0)  # has freed what it saved" in str(graph_of(y))
    leaf = weakref.ref(x)
    del x, y
    assert leaf() is None


def test_a_tape_deeper_than_the_stack_with_many_paths():
    y, depth = draw(1).requires_grad_() * 0, sys.getrecursionlimit() + 10
    for _ in range(depth):
        y = y + y
    graph = graph_of(y)
    assert len(graph.nodes) == depth + 2
    assert graph.to_dot().count(" -> ") == depth + 2


def test_dot_escapes_names():
    x = draw(3).requires_grad_()
    text = graph_of(x.sin(), names={'the "x"': x}).to_dot()
    assert r"AccumulateGrad()\lthe \"x\"\l" in text
    assert 'node0 -> node1 [label="g0"];' in text


def test_bad_input():
    with pytest.raises(RuntimeError, match=r"float64\[3\] does not require grad"):
        graph_of(draw(3))
    with pytest.raises(TypeError, match="expected tensors, got list"):
        graph_of([draw(3)])
    with pytest.raises(TypeError, match="at least one"):
        graph_of()
