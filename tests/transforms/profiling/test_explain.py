import gc
import inspect
import weakref

import numpy as np
import pytest
from support import assert_close, draw

import lamina
from lamina import nn
from lamina.compiler import lazy_recorder
from lamina.compiler.options import PASSES
from lamina.core.dispatch import state


def chain(x, scale=2):
    return (x * scale).exp() + x


def test_the_call_happens_once_and_for_real():
    x, total, seen = draw(3), lamina.zeros(3, dtype=lamina.float64, device="reference"), []

    def step(x, function):
        seen.append(total.add_(x))
        return chain(x, function)

    report = lamina.explain(step, x, function=3)
    assert len(seen) == 1
    assert_close(total, x)
    assert_close(report.result, chain(x, 3))
    assert report.splits == []
    assert [program.ops for program in report.programs] == [["add", "mul", "exp", "add"]]


def test_assembly_includes_the_kernels_that_a_launch_calls():
    x = draw(48, 64, device="cpu")
    assert "lamina_tiles:" in lamina.explain(lambda x: x @ x.T, x).assembly()


def test_graphs_kernels_and_assembly_are_shown_even_if_the_program_was_cached():
    x = draw(3, 4, device="cpu")
    lamina.compile(chain)(x)
    report = lamina.explain(chain, x)
    (program,) = report.programs
    assert list(program.passes) == list(PASSES[: PASSES.index("plan_memory")])
    assert [node.primitive.name for node in program.captured.nodes] == ["mul", "exp", "add"]
    assert [node.primitive.name for node in program.optimized.nodes] == ["fusion"]
    (kernel,) = program.kernels
    assert "{mul exp add}" in kernel.label
    assert f"lamina_{kernel.kernel}:" in kernel.assembly()
    assert kernel.assembly() in report.assembly()
    for part in ("1 program, 0 splits", "captured: 3 nodes", "after fold_batch_norm: unchanged", "after fuse: 1 node"):
        assert part in str(report)
    assert "t1: float64 = exp(t0)" in str(report).partition("kernels, on numbered buffers")[2]


def test_the_arena_shrinks_when_memory_is_planned():
    def function(x):
        for _ in range(6):
            x = x.cumsum(0)
        return x

    x = draw(1024, device="cpu")
    planned, plain = (lamina.explain(lamina.compile(function, without=off), x) for off in ([], ["plan_memory"]))
    assert (planned.programs[0].arena_bytes, plain.programs[0].arena_bytes) == (2 * 8192, 5 * 8192)
    assert "an arena of 16,384 bytes" in str(planned)


def test_a_compiled_module_or_method_keeps_its_options():
    class Owner:
        @lamina.compile(without="simplify")
        def method(self, x):
            return x.sin()

    model, x = nn.Tanh(), draw(3)
    assert "simplify" in lamina.explain(model, x).programs[0].passes
    for function in (lamina.compile(model, without="simplify"), Owner().method):
        assert "simplify" not in lamina.explain(function, x).programs[0].passes


def test_without_a_graph_the_ops_run_one_by_one():
    report = lamina.explain(lamina.compile(chain, without="functionalize"), draw(3))
    assert report.programs[0].captured is None
    assert "3 ops (mul, exp, add), run one by one" in str(report)
    assert_close(report.result, chain(draw(3)))


def test_a_split_gives_the_users_line():
    class Branching(nn.Module):
        def forward(self, x):
            self.line = inspect.currentframe().f_lineno + 1
            scale = x.exp().sum().item()
            return x * scale

    model = nn.Sequential(Branching())
    report = lamina.explain(model, draw(3))
    text = "scale = x.exp().sum().item()"
    assert report.splits == [(0, "item() needed a value", __file__, model[0].line, text)]
    assert f"split at {__file__}:{model[0].line}: item() needed a value\n        {text}" in str(report)
    assert report.programs[1].ops == ["mul"]


@pytest.mark.parametrize(
    ("cause", "reason"),
    [
        (lambda y: 1 if y[0] else 0, "__bool__() needed a value"),
        (lambda y: y.tolist(), "tolist() needed a value"),
        (lambda y: y[y > 0], "__getitem__() needed a value"),
        (lambda y: np.testing.assert_allclose(y, y), "needed a value"),
        (lambda y: lamina.from_numpy(kept := np.ones(3)).add_(1) is kept, "writes memory that is shared"),
        (lambda y: lamina.from_numpy(kept := np.ones(50_000)).sum() is kept, "reads much memory that is shared"),
        (lambda y: draw(3).sin(), "another device"),
    ],
)
def test_a_split_gives_its_reason(cause, reason):
    x = draw(3, device="cpu")
    split = lamina.explain(lambda: cause(x.sin())).splits[0]
    assert reason in split.reason
    assert (split.file, split.line) == (__file__, cause.__code__.co_firstlineno)


def test_the_limit_on_ops_is_a_reason(monkeypatch):
    monkeypatch.setattr(lazy_recorder, "MAX_STEPS", 2)
    (split,) = lamina.explain(chain, draw(3)).splits
    assert "limit" in split.reason
    assert split.text == "return (x * scale).exp() + x"


def test_a_program_that_repeats_is_shown_once():
    report = lamina.explain(lambda x: [x.sin().sum().item() for _ in range(5)], draw(3))
    assert ([program.runs for program in report.programs], len(report.splits)) == ([5], 5)
    assert repr(report).count("(5 times)") == 2


def test_calls_that_launch_nothing():
    assert str(lamina.explain(lambda x: x.t(), draw(2, 3))).splitlines()[0] == "0 programs, 0 splits"
    assert lamina.explain(chain, draw(0, device="cpu")).programs[0].kernels == []


def test_the_result_goes_with_the_report():
    gc.disable()
    try:
        result = weakref.ref(lamina.explain(chain, draw(3)).result)
        assert result() is None
    finally:
        gc.enable()


def test_errors():
    with pytest.raises(TypeError, match="explain: expected a function or a module, got Tensor"):
        lamina.explain(draw(3))
    with pytest.raises(IndexError):
        lamina.explain(lambda x: x[lamina.tensor([7], device="reference")], draw(3))
    assert state.executor is None
