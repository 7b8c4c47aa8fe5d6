"""`lamina inspect`."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

from lamina.cli import options
from lamina.cli.reporting import MODEL_ERRORS, describe_bytes, one_line_errors

_ITEMS_SHOWN, _CHARACTERS_SHOWN = 6, 100


def inspect(
    source: Annotated[str, typer.Argument(help="A file of tensors, a folder, or a hub name.")],
    tensors: Annotated[bool, typer.Option("--tensors", help="List every tensor too.")] = False,
    metadata: Annotated[bool, typer.Option("--metadata", help="List the metadata or configuration too.")] = False,
    revision: options.Revision = None,
) -> None:
    """Describe a model or a file of weights, without loading it."""
    with one_line_errors(*MODEL_ERRORS):
        from lamina.models.summary import summarize

        summary = summarize(source, revision=revision)
        facts = {
            "source": summary.name,
            "format": summary.format,
            **summary.facts,
            "parameters": summary.parameters,
            "size": f"{describe_bytes(summary.nbytes)}, {summary.bits_per_weight:.2f} bits a weight",
        }
        _print_table([(name, f"{fact:,}" if isinstance(fact, int) else fact) for name, fact in facts.items()], "<<")
        print()
        shares = [
            (type, f"{count:,}", f"{n:,}", describe_bytes(size)) for type, (count, n, size) in summary.types.items()
        ]
        _print_table([("type", "tensors", "parameters", "size"), *shares], "<>>>")
        if metadata:
            print()
            _print_table([(key, _abridged(value)) for key, value in summary.metadata.items()], "<<")
        if tensors:
            print()
            _print_table([(name, x.type, str(tuple(x.shape))) for name, x in summary.tensors.items()], "<<<")


def _abridged(value: Any) -> str:
    if isinstance(value, list) and len(value) > _ITEMS_SHOWN:
        return f"[{', '.join(map(_abridged, value[:_ITEMS_SHOWN]))}, ...] ({len(value):,} items)"
    if isinstance(value, list):
        return f"[{', '.join(map(_abridged, value))}]"
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= _CHARACTERS_SHOWN else text[:_CHARACTERS_SHOWN] + "..."


def _print_table(rows: Iterable[Sequence[str]], alignments: str) -> None:
    """A file's own names are printed, so those that could upset a terminal are escaped."""
    cells = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        print(
            "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, alignments, widths)).rstrip(),
            flush=True,
        )
