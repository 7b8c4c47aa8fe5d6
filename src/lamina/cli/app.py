"""The subcommands, and the options that come before them."""

from pathlib import Path
from typing import Annotated, Any, get_args, get_type_hints

import typer
from typer.core import TyperCommand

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


class _Command(TyperCommand):
    """Typer takes the last of a repeated option. That may override a number, but would drop a text or a file."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[2]
        hints: dict[Any, Any] = get_type_hints(self.callback)
        for option in given:
            kinds = get_args(hint := hints.get(option.name)) or [hint]
            if given.count(option) > 1 and not option.multiple and (str in kinds or Path in kinds):
                ctx.fail(f"Option {option.opts[0]!r} takes one value, and was given {given.count(option)}.")
        return super().parse_args(ctx, args)


app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (run, chat, generate, embed, classify, finetune, merge, quantize, perplexity, inspect, demo, info):
    app.command(cls=_Command)(command)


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
