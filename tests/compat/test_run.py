import subprocess
import sys
from pathlib import Path


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=200, **options)


def test_the_alias():
    checks = sorted(Path(__file__).parent.glob("aliased*.py"))
    done = python("-m", "lamina", "run", "-m", "pytest", "-q", "-p", "no:cacheprovider", *checks)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_script_sees_and_shows_what_it_would_under_python(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import sys\nprint(__name__, sys.argv, sys.path[0], input())\nraise KeyError(3)\n")
    arguments = script, "--help", "-m", "--", "a b"
    ours, theirs = python("-m", "lamina", "run", *arguments, input="x"), python(*arguments, input="x")
    assert (ours.returncode, ours.stdout, ours.stderr) == (1, theirs.stdout, theirs.stderr)
    assert "KeyError: 3" in ours.stderr


def test_only_the_call_sets_the_alias_up_and_not_over_pytorch():
    script = """
import sys, types, lamina
lamina.nn, lamina.optim
assert "torch" not in sys.modules and repr(lamina.int8) == "lamina.int8"
sys.modules["torch"] = types.ModuleType("torch")
try:
    lamina.alias_torch()
except RuntimeError as error:
    print(error)
del sys.modules["torch"]
lamina.alias_torch()
import torch
lamina.alias_torch()
sys.exit(7 if torch.zeros is lamina.zeros else 1)
"""
    done = python("-c", script)
    assert done.returncode == 7, done.stderr
    assert "PyTorch is already imported" in done.stdout
