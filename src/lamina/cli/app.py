"""The subcommands, and the options that come before them."""

from typing import Annotated

import typer

from lamina.cli.chat import chat
from lamina.cli.demo import demo
from lamina.cli.encoders import classify, embed
from lamina.cli.finetune import finetune
from lamina.cli.generate import generate
from lamina.cli.info import info
from lamina.cli.inspection import inspect
from lamina.cli.merge import merge
from lamina.cli.perplexity import perplexity
from lamina.cli.quantize import quantize
from lamina.cli.run import run
from lamina.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (run, chat, generate, embed, classify, finetune, merge, quantize, perplexity, inspect, demo, info):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"lamina {__version__}")
        raise typer.Exit


@app.callback()
def lamina(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Tensors, autodiff and deep learning with PyTorch's API, in Python down to the vector instruction."""
