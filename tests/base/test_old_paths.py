"""`pickled_names.txt` has a line for each module of version 1, with the public name of each function that it held."""

import pickle
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import pytest

import lamina
from lamina.base import old_paths

LINES = [line.split() for line in Path(__file__).with_name("pickled_names.txt").read_text().splitlines()]


def unpickled(module, name):
    return pickle.loads(f"c{module}\n{name}\n.".encode())


def test_an_old_name_means_the_function_that_it_meant():
    for module, *entries in LINES:
        for entry in entries:
            old, _, public = entry.rpartition("=")
            home, _, name = public.rpartition(":")
            assert unpickled(module, old or name) is resolve_name(f"lamina{home}:{name}"), (module, entry)


@pytest.mark.parametrize(
    ("module", "name", "method"),
    [
        ("functions.views", "unfold", "unfold"),
        ("functions.conversion", "cpu", "cpu"),
        ("functions.diagonals", "trace", "trace"),
        ("functions.splitting", "_split", "split"),
    ],
)
def test_an_old_name_of_a_method_means_the_method(module, name, method):
    assert unpickled(f"lamina.{module}", name) is getattr(lamina.Tensor, method)


def test_every_row_is_for_a_module_that_is_gone_and_leads_somewhere():
    for module, homes in old_paths.HOMES.items():
        assert isinstance(import_module(module).__spec__.loader, old_paths.OldPathFinder), module
        assert all(map(resolve_name, homes))


def test_nothing_else_is_at_an_old_path():
    with pytest.raises(ModuleNotFoundError):
        import_module("lamina.functions.registry")
    with pytest.raises(AttributeError, match="_relu"):
        unpickled("lamina.functions.activations", "_relu")


def test_an_old_name_is_no_way_around_the_allowed_classes():
    with pytest.raises(pickle.UnpicklingError, match="not allowed"):
        lamina.load(Path(__file__).parents[1] / "io" / "stored" / "models.pt")
