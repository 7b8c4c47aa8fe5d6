"""The tensor network examples, at small sizes."""

import importlib
import math
import sys
from pathlib import Path

import pytest

import lamina


@pytest.fixture
def example(monkeypatch):
    """Loads an example, with these arguments on its command line."""

    def load(name, arguments=""):
        monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
        return importlib.import_module(name)

    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    yield load
    lamina.set_default_dtype(lamina.float32)


@pytest.mark.parametrize(("sites", "energy"), [(2, -0.75), (3, -1), (4, -0.75 - math.sqrt(3) / 2), (8, -3.374932599)])
def test_the_chain_reaches_its_ground_state(example, capsys, sites, energy):
    example("heisenberg_chain", f"--sites {sites} --sweeps 5").main()
    words = capsys.readouterr().out.splitlines()[-1].split()
    assert [float(words[1]), float(words[4])] == pytest.approx([energy, energy], abs=1e-8)


def test_the_closed_forms_are_derivatives_of_one_another(example):
    onsager, step = example("ising_model").onsager, 1e-5
    for temperature in (2.0, 2.3):
        below, (free, energy, heat), above = (onsager(temperature + k * step) for k in (-1, 0, 1))
        assert energy == pytest.approx(free - temperature * (above[0] - below[0]) / (2 * step))
        assert heat == pytest.approx((above[1] - below[1]) / (2 * step))
    assert onsager(2 / math.asinh(1) + 1e-9)[1] == pytest.approx(-math.sqrt(2))


def test_the_specific_heat_is_the_renormalized_energys_slope(example):
    renormalized, step = example("ising_model").renormalized, 1e-4
    below, middle, above = (renormalized(2.3 + k * step, bond=8, steps=4) for k in (-1, 0, 1))
    assert middle[2] == pytest.approx((above[1] - below[1]) / (2 * step), rel=1e-5)


def test_renormalization_agrees_with_onsager(example, capsys):
    example("ising_model", "--temperature 1.8 --bond 8").main()
    rows = [line[13:].split() for line in capsys.readouterr().out.splitlines()]
    assert [float(row[0]) for row in rows] == pytest.approx([float(row[2]) for row in rows], rel=2e-3)
    assert len(rows) == 3


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("heisenberg_chain", "--sites 6 --bond 2 --sweeps 2"), ("ising_model", "--bond 4 --steps 4")],
)
def test_a_result_that_is_off_fails(example, name, arguments):
    with pytest.raises(SystemExit, match="energy is off by more than"):
        example(name, arguments).main()
