import inspect
import runpy
from pathlib import Path

import pytest

import lamina

API = runpy.run_path(str(Path(__file__).parents[1] / "tools" / "public_api.py"))


def test_the_reference_has_every_public_module():
    assert set(lamina._MODULES) == {module.split(".")[1] for module in API["MODULES"] if "." in module}


@pytest.mark.parametrize("module", API["MODULES"])
def test_every_export_has_a_docstring(module):
    described = {name: x for name, x in API["exports"](module).items() if callable(x) or inspect.ismodule(x)}
    assert [name for name, x in described.items() if not x.__doc__] == []


def test_every_method_of_tensor_has_a_docstring():
    members = inspect.getmembers_static(lamina.Tensor)
    assert [name for name, member in members if not name.startswith("_") and not member.__doc__] == []
