"""The `lamina` command. Its subcommands read arguments and print; the work is done on the floors below."""

import io
import sys

from lamina.cli.run import hand_over


def main() -> None:
    hand_over(sys.argv[1:])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a sample may hold characters that the output's encoding lacks
    try:
        from lamina.cli.app import app

        app(prog_name="lamina")
    except KeyboardInterrupt:
        sys.exit(130)
