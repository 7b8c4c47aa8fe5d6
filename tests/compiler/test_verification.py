import pytest
from compiler.models import assert_same_state, batch, mlp, twins
from compiler.random_programs import assert_compiles_rightly
from support import assert_close, draw

import lamina
from lamina import nn
from lamina.compiler import pipeline
from lamina.compiler.rewriting import Rewriter
from lamina.compiler.runtime import programs
from lamina.compiler.verification import VerificationError
from lamina.core import primitives as p


def test_a_training_step_with_dropout_passes_and_runs_once(device):
    eager, fast = twins(mlp().insert(3, nn.Dropout(0.3)), optimizer=lamina.optim.AdamW, eps=1e-4)
    fast.model.to(device)
    for step, where in ((eager.step, "reference"), (lamina.compile(fast.step, verify=True), device)):
        lamina.manual_seed(1)
        for seed in range(2):
            step(*batch(seed, device=where))
    assert_same_state(fast.model, eager.model)


def test_random_programs_pass():
    for seed in range(40):
        assert_compiles_rightly(seed, "reference", verify=True)


@pytest.mark.parametrize("dtype", [lamina.bfloat16, lamina.float32, lamina.complex64])
def test_infinities_and_nan_pass(dtype):
    x = lamina.tensor([0, 1, float("nan"), 2], dtype=dtype, device="reference")
    assert lamina.compile(lambda x: 1 / x + x, verify=True)(x)[1].item() == 2


@pytest.fixture
def broken_pass(monkeypatch):
    def turn_sines_into_cosines(graph, context):
        return Rewriter().rewrite(graph, lambda node, *operands: p.cos(*operands) if node.primitive is p.sin else None)

    monkeypatch.setattr(pipeline, "simplify", turn_sines_into_cosines)
    programs.clear()
    yield
    programs.clear()


@pytest.mark.parametrize("sine", [lamina.sin, lamina.Tensor.sin_])
def test_the_first_op_that_differs_is_named(sine, broken_pass):
    def function(x, total):
        total.add_(1)
        return total.add_(sine(x * 2).exp().sin())

    with pytest.raises(VerificationError, match=r"op 3 of 6, sin, gives a float64\[5\] that differs"):
        lamina.compile(function, verify=True)(draw(5), draw(5))
    result = lamina.compile(function, verify=True, without="simplify")(draw(5), draw(5))
    assert_close(result, function(draw(5), draw(5)))
