import pytest
import torch
from peers.function_programs import BINARY, ERRORS, OPERATORS, PROGRAMS, REDUCTIONS, UNARY
from peers.side_by_side import Scope, compare, compare_error


def compare_where_defined(program):
    """As far as PyTorch can run the program: it lacks some dtypes and some derivatives that Lamina has."""
    scope = Scope(torch, "cpu")
    try:
        results = scope.run(program)
    except (RuntimeError, TypeError, IndexError):
        return
    try:
        scope.gradients(results)
    except RuntimeError:
        compare(program, order=0)
    else:
        compare(program)


def compare_all(programs):
    failures = []
    for program in programs:
        try:
            compare_where_defined(program)
        except Exception as error:
            failures.append(f"{program}: {type(error).__name__} {' '.join(str(error).split())[:300]}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("name", UNARY)
def test_unary(name):
    operands = ["u", "xt", "s", "e", "h", "i", "u8", "b", "odd.detach()"]
    compare_all([*[f"t.{name}({x})" for x in operands], f"u.{name}()"])


PAIRS = [
    "u, pos",
    "xt, col",
    "f, s",
    "e, v",
    "h, 2.5",
    "i, j",
    "i, 3",
    "i, 1.5",
    "u8, n",
    "b, b[0]",
    "i, True",
    "j, fv",
]


@pytest.mark.parametrize("name", BINARY)
def test_binary(name):
    compare_all(f"t.{name}({pair})" for pair in PAIRS)


@pytest.mark.parametrize("operator", OPERATORS)
def test_operators(operator):
    pairs = ["x, pos", "f, 2", "2, fv", "2.5, j", "3, j", "j, True", "True, b", "0.5, h"]
    compare_all(pair.replace(",", f" {operator}") for pair in pairs)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions(name):
    calls = ["x)", "xt, 0)", "cube, -2, keepdim=True)", "s)", "s, 0)", "e)", "e, 0)", "e, 1)", "h, 1)", "i, 1)", "u8)"]
    compare_all(f"t.{name}({call}" for call in [*calls, "b, 0)", "odd.detach(), 0)"])


@pytest.mark.parametrize("program", PROGRAMS)
def test_values_and_gradients(program):
    compare(program)


@pytest.mark.parametrize("program", ERRORS)
def test_errors(program):
    compare_error(program)
