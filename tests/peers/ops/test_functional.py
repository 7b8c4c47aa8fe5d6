import pytest
from peers.functional_programs import ACTIVATIONS, ERRORS, IN_PLACE, LAYERS, LOSS_CORNERS, losses
from peers.side_by_side import compare, compare_error


@pytest.mark.parametrize("operand", ["kinks", "far", "h", "s", "e"])
@pytest.mark.parametrize("call", ACTIVATIONS)
def test_activation(call, operand):
    compare(call.replace("(_", f"({operand}"))


@pytest.mark.parametrize("call", ACTIVATIONS)
def test_activation_of_infinities_and_nan(call):
    compare(call.replace("(_", "(odd"), order=0)


@pytest.mark.parametrize("program", IN_PLACE + LAYERS + losses("mean", "sum", "none") + LOSS_CORNERS)
def test_values_and_gradients(program):
    compare(program)


HOT = [
    "F.gelu(x)",
    "F.softmax(xt, 0)",
    "F.log_softmax(cube, 1)",
    "F.layer_norm(xt, (4,), v, w)",
    "F.batch_norm(image, None, None, v, w, True)",
    "F.embedding(grid, m, 2)",
    "F.cross_entropy(x, labels, ignore_index=0)",
    "F.cross_entropy(cube, grid, pos.detach(), label_smoothing=0.1)",
]


@pytest.mark.parametrize("program", HOT)
def test_compiled_kernels(program):
    compare(program, "cpu")


@pytest.mark.parametrize("program", [*HOT, "F.softplus(x)", "F.logsigmoid(x)", "F.binary_cross_entropy(u, u2)"])
def test_second_derivatives(program):
    compare(program.replace("xt", "x"), order=2)


@pytest.mark.parametrize("program", ERRORS)
def test_errors(program):
    compare_error(program)
