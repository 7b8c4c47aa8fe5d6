"""`lamina perplexity`."""

from pathlib import Path
from typing import Annotated

import typer

from lamina.cli import options
from lamina.cli.inputs import read_all, require_input
from lamina.cli.reporting import MODEL_ERRORS, one_line_errors, progress_bar


def perplexity(
    model: options.Model,
    text_file: Annotated[
        Path | None, typer.Argument(readable=False, help="The text to predict.", show_default="standard input")
    ] = None,
    context: Annotated[int, typer.Option(min=4, help="How many tokens each window has.")] = 512,
    adapter: options.Adapter = None,
    quantization: options.Quantization = None,
    revision: options.Revision = None,
    encoding: options.Encoding = None,
) -> None:
    """Measure how well a language model predicts a text."""
    with one_line_errors(*MODEL_ERRORS):
        from lamina.models.perplexity import perplexity

        require_input(text_file, "a text file")
        text = read_all(text_file, encoding)
        loaded = options.open_language_model(model, revision, quantization, adapter)
        with progress_bar("predicting") as progress:
            result = perplexity(loaded, text, context=context, progress=progress)
        print(f"perplexity {result.value:.4f} +/- {result.error:.4f} over {result.tokens:,} tokens", flush=True)
