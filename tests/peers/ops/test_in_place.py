"""A write to an op's input or output before backward works wherever it does in PyTorch, with the same gradients."""

import pytest
import torch
from peers.function_programs import BINARY, PROGRAMS, REDUCTIONS, UNARY
from peers.functional_programs import ACTIVATIONS, IN_PLACE, LAYERS, WINDOWED, losses
from peers.side_by_side import OPERANDS, Scope, assert_same, tolerance_for

import lamina

CALLS = [
    *[f"t.{name}(u)" for name in UNARY],
    *[f"t.{name}({pair})" for name in BINARY for pair in ("u, pos", "u, 1.5", "u, pos.detach()", "u.detach(), pos")],
    *[f"t.{name}({arguments})" for name in REDUCTIONS for arguments in ("x", "x, 1")],
    *[call.replace("(_", "(x") for call in ACTIVATIONS],
    *PROGRAMS,
    *IN_PLACE,
    *LAYERS,
    *losses("mean", "none"),
    *WINDOWED,
]


# Overlapping windows have no defined write, and an empty batch has nothing to write to.
UNDEFINED = [program for program in CALLS if "unfold" in program or "batch_norm(e" in program]

# For these layouts PyTorch copies an operand before it multiplies, and saves the copy. Lamina multiplies in place.
COPIED_BY_PYTORCH = ["x @ cube", "cube.mT @ v", "v @ cube", "cube[:1].mT @ cube2"]


def marked(program):
    saves_operand = pytest.mark.xfail(program in COPIED_BY_PYTORCH, reason="the operand itself is saved", strict=True)
    return pytest.param(program, marks=saves_operand)


def gradients_after_writing(t, program, victim):
    """`victim` is an operand's name, or None for the results, which pass through an in-place ReLU."""
    scope = Scope(t, "reference")
    results = scope.run(program)
    if victim is None:
        results = [scope["F"].relu(x, inplace=True) for x in results if getattr(x, "requires_grad", False)]
    elif scope[victim].is_floating_point():
        scope[victim].mul_(0.5)
    else:
        scope[victim].zero_()
    return scope.gradients(results), tolerance_for(program, *results, *scope.leaves.values())


@pytest.mark.parametrize("program", [marked(program) for program in CALLS if program not in UNDEFINED])
def test_write_before_backward(program):
    scope, failures = Scope(torch, "cpu"), []
    try:
        results = scope.run(program)
    except (RuntimeError, TypeError):
        results = []
    is_tracked = any(getattr(x, "requires_grad", False) for x in results)
    for victim in [None, *[name for name in scope if name in OPERANDS]] if is_tracked else []:
        try:
            expected, tolerance = gradients_after_writing(torch, program, victim)
        except RuntimeError:
            continue
        try:
            assert_same(gradients_after_writing(lamina, program, victim)[0], expected, tolerance)
        except (AssertionError, RuntimeError) as error:
            failures.append(f"writing to {victim or 'the result'}: {' '.join(str(error).split())[:200]}")
    assert not failures, "\n".join(failures)
