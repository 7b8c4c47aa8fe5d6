import copy
import inspect
import io
import pickle
import runpy
import typing
from pathlib import Path

import pytest

import lamina
from lamina import nn
from lamina.nn import functional as F

PUBLIC = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "public_api.py"))["MODULES"]


def round_trip(obj, protocol=None):
    """The copy, and the modules of Lamina's that its pickle names."""
    named = set()

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(module)
            return super().find_class(module, name)

    pickled = pickle.dumps(obj, protocol)
    return Unpickler(io.BytesIO(pickled)).load(), {module for module in named if module.startswith("lamina")}


@pytest.mark.parametrize("protocol", [0, 2, pickle.HIGHEST_PROTOCOL])
def test_a_pickle_of_tensors_and_modules_names_only_public_modules(protocol):
    layers = nn.Sequential(nn.Conv1d(2, 2, 1), nn.TransformerEncoderLayer(4, 2, 4, activation=F.gelu), nn.LazyLinear(1))
    others = [lamina.ones(2, device="meta"), lamina.Size([1]), lamina.channels_last, lamina.Generator()]
    (copied, *_), named = round_trip([layers, *others], protocol)
    assert named <= set(PUBLIC)
    assert repr(copied) == repr(layers) and copied[0].weight.equal(layers[0].weight) and copied[1].activation is F.gelu


@pytest.mark.parametrize("module", [lamina, F, nn.grad, lamina.linalg, lamina.fft, lamina.special, lamina.func])
def test_every_public_function_is_pickled_by_a_public_name(module):
    for name in module.__all__:
        if callable(function := getattr(module, name)) and not isinstance(function, type) and name != "alias_torch":
            copied, named = round_trip(function)
            assert copied is function and named <= set(PUBLIC), name


class Mine(nn.Linear):
    pass


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy])
@pytest.mark.parametrize("kind", [nn.Linear, Mine])
def test_a_copy_of_a_module_has_its_class(kind, clone):
    assert type(clone(kind(1, 1))) is kind


def test_the_source_of_layers_and_functions_can_still_be_shown():
    assert "def forward" in inspect.getsource(nn.Linear) and "def gelu" in inspect.getsource(F.gelu)
    assert "class Tensor" in inspect.getsource(lamina.Tensor) and "_spec" in typing.get_type_hints(nn.Parameter)


@pytest.mark.parametrize("name", [("collections", "OrderedDict"), ("lamina", "zeros"), ("lamina.train", "Learner")])
def test_a_pickle_can_make_only_the_classes_that_go_by_a_public_name(name):
    with pytest.raises(TypeError, match="not one of Lamina's classes"):
        lamina.new_instance(*name)


def test_tab_completion_shows_the_modules_that_load_on_first_use():
    assert {"models", "linalg", "nn", "load", "zeros", "__version__"} <= set(dir(lamina))
    assert not {"import_module", "publish", "core"} & set(dir(lamina))
