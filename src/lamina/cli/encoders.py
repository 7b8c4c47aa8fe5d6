"""`lamina embed` and `lamina classify`."""

import json
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any

import typer

from lamina.cli import options
from lamina.cli.inputs import read_items
from lamina.cli.reporting import MODEL_ERRORS, one_line_errors, progress_bar

# Results are printed after this many inputs.
_INPUTS_AT_ONCE = 128


def _results(action: str, compute: Callable[[list[str]], Iterable[Any]], items: list[str]) -> Iterator[tuple[str, Any]]:
    warnings.filterwarnings("always", ".*: cut ", append=True)  # two batches may say the same
    with progress_bar(action, beside_output=True) as progress:
        for start in range(0, len(items), _INPUTS_AT_ONCE):
            batch = items[start : start + _INPUTS_AT_ONCE]
            yield from zip(batch, compute(batch))
            if len(items) > len(batch):
                progress(start + len(batch), len(items))


def embed(
    model: options.Model,
    texts: Annotated[
        list[str] | None, typer.Argument(help="What to embed.", show_default="the lines of standard input")
    ] = None,
    files: options.LinesFiles = None,
    revision: options.Revision = None,
    encoding: options.Encoding = None,
) -> None:
    """Print each text and its embedding, as a line of JSON."""
    with one_line_errors(*MODEL_ERRORS):
        items = read_items(texts, files, encoding)
        loaded = options.open_model(model, "embed", revision=revision)
        for text, vector in _results("embedding", lambda batch: loaded.embed(batch).float().numpy(force=True), items):
            numbers = [float(str(number)) for number in vector]  # a float32's own digits, and not a float64's
            print(json.dumps({"text": text, "embedding": numbers}), flush=True)


def classify(
    model: options.Model,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(help="Image files or texts, as the model takes.", show_default="the lines of standard input"),
    ] = None,
    files: options.LinesFiles = None,
    top_k: Annotated[int, typer.Option(min=1, help="How many labels to show for each input.")] = 5,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each input.")] = False,
    revision: options.Revision = None,
    encoding: options.Encoding = None,
) -> None:
    """Print the likeliest labels of images or texts."""
    with one_line_errors(*MODEL_ERRORS):
        items = read_items(inputs, files, encoding)
        loaded = options.open_model(model, "classify", revision=revision)
        for item, labels in _results("classifying", lambda batch: loaded.classify(batch, top_k=top_k), items):
            if as_json:
                found = [{"label": label, "probability": round(probability, 6)} for label, probability in labels]
                print(json.dumps({"input": item, "labels": found}), flush=True)
            else:
                print(item, *[f"{probability:8.2%}  {label}" for label, probability in labels], sep="\n", flush=True)
