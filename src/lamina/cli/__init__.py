"""The `lamina` command. Its subcommands read arguments and print; the work is done on the floors below."""

import io
import sys


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a sample may hold characters that the output's encoding lacks
    try:
        from lamina.cli.app import app

        app(prog_name="lamina")
    except KeyboardInterrupt:
        sys.exit(130)
