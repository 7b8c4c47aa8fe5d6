import pytest
from compiler.models import Compilation
from support import assert_close, draw

import lamina


def product(matrix, vector):
    return (matrix @ vector[..., None])[..., 0]


@pytest.mark.parametrize("dtype", [lamina.float32, lamina.float64])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("batch", [(), (3,)])
def test_every_tail(dtype, is_transposed, batch):
    for rows, depth in (4, 2), (7, 9), (16, 16), (17, 33), (100, 7), (70, 300), (1001, 200):
        matrix = draw(*batch, *((depth, rows + 3) if is_transposed else (rows, depth + 3)), dtype=dtype, device="cpu")
        matrix[..., -3:] = lamina.nan  # what lies between the runs must not be read
        matrix = matrix[..., :-3].mT if is_transposed else matrix[..., :-3]
        vector = draw(*batch, depth, dtype=dtype, device="cpu", seed=1)
        assert_close(product(matrix, vector), product(matrix.to("reference"), vector.to("reference")))


@pytest.mark.parametrize(("function", "kernel"), [(lambda a, x: a @ x, "dot_rows"), (lambda a, x: x @ a, "add_rows")])
def test_one_launch_reads_the_matrix_where_it_lies(function, kernel):
    made = Compilation(function, *[draw(*shape, dtype=lamina.float32, device="cpu") for shape in [(50, 50), (50,)]])
    assert [launch.kernel.name for launch in made.lowered.launches] == [kernel] and not made.program.constants
