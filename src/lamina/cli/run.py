"""`lamina run`."""

import sys
from collections.abc import Sequence

from lamina.compat.alias import run_python


def run() -> None:
    """Run a PyTorch program on Lamina: `lamina run SCRIPT [ARGS]...`, or `lamina run -m MODULE [ARGS]...`.

    What follows `run` goes to Python, in which `torch` is then Lamina.
    """
    print("lamina: run needs a script, or -m and a module", file=sys.stderr)
    sys.exit(2)


def hand_over(arguments: Sequence[str]) -> None:
    """If the command is `run` with a program, never return. No parser may see its arguments, as they are not ours."""
    if len(arguments) > 1 and arguments[0] == "run" and arguments[1] not in ("-h", "--help"):
        run_python(arguments[1:])
