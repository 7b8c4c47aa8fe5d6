import pytest
from compiler.random_programs import RandomCell, assert_compiles_rightly

from lamina.compiler.options import PASSES


@pytest.mark.parametrize("first", range(0, 200, 25))
def test_on_reference(first):
    for seed in range(first, first + 25):
        assert_compiles_rightly(seed, "reference")


@pytest.mark.parametrize("seed", range(1000, 1040))
def test_on_cpu(seed):
    assert_compiles_rightly(seed, "cpu")


@pytest.mark.parametrize(("device", "seeds"), [("reference", range(25)), ("cpu", range(100, 104))])
def test_cells(device, seeds):
    for seed in seeds:
        assert_compiles_rightly(seed, device, kind=RandomCell)


@pytest.mark.parametrize("name", PASSES)
def test_without_a_pass(name):
    for seed in (1001, 1002):
        assert_compiles_rightly(seed, "cpu", without=[name])
