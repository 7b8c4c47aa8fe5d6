import ast
import pickle
import subprocess
import sys
from pathlib import Path

import lamina

SUBMODULES = ["export", "perplexity", "summary", "tokenizer"]


def test_the_public_submodules_are_listed_and_load_when_they_are_first_used():
    program = f"""
import sys, lamina
assert set({SUBMODULES}) < set(dir(lamina.models))
assert not [name for name in sys.modules if name.startswith("lamina.models.")]
for name in {SUBMODULES}:
    assert getattr(lamina.models, name) is sys.modules["lamina.models." + name]
assert not hasattr(lamina.models, "absent")
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_type_checkers_see_the_names_that_load():
    tree = ast.parse(Path(lamina.models.__file__).read_text())
    typed = [node.asname for node in ast.walk(tree) if isinstance(node, ast.alias) and node.asname]
    assert sorted(typed) == dir(lamina.models)


def test_pickles_find_an_adapter_under_the_name_of_its_package():
    assert pickle.loads(b"clamina.models.lora\nLoRALinear\n.") is lamina.models.LoRALinear
