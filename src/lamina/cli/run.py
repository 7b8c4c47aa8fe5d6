"""`lamina run`."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from glob import glob

from lamina.compat.alias import run_python

# As on the Hub or in Ollama: `org/model`, `llama3.2`, `qwen3:0.6b`.
_MODEL_NAME = re.compile(r"(?P<path>(?P<first>\w[\w.-]*)(/[\w.-]+)*)(:[\w.-]+)?")


def run() -> None:
    """Run a PyTorch program on Lamina: `lamina run SCRIPT [ARGS]...`, or `lamina run -m MODULE [ARGS]...`.

    What follows `run` goes to Python, in which `torch` is then Lamina.
    """
    print("lamina: run needs a script, or -m and a module", file=sys.stderr)
    sys.exit(2)


def _names_a_model(argument: str) -> bool:
    """Whether it looks like a model, and is nothing that Python could run."""
    if os.path.isdir(argument):
        has_model = glob("config.json", root_dir=argument) or glob("*.gguf", root_dir=argument)
        return bool(has_model) and not glob("__main__.py*", root_dir=argument)
    if argument.lower().endswith(".gguf"):
        return True
    if not (name := _MODEL_NAME.fullmatch(argument)) or os.path.lexists(argument) or os.path.lexists(name["first"]):
        return False
    return not os.path.splitext(name["path"])[1][1:].isalpha()  # `.py` is an extension, and `.2` part of a version


def hand_over(arguments: Sequence[str]) -> None:
    """If the command is `run` with a program, never return. No parser may see its arguments, as they are not ours."""
    if len(arguments) < 2 or arguments[0] != "run" or arguments[1] in ("-h", "--help"):
        return
    if not arguments[1].startswith("-") and _names_a_model(arguments[1]):
        name = shlex.quote(arguments[1])
        advice = f"For a model, try `lamina chat {name}`, which takes a Hugging Face name, a folder or a GGUF file"
        print(f"lamina: `run` runs Python programs, and found none at {name}. {advice}", file=sys.stderr)
        sys.exit(2)
    run_python(arguments[1:])
