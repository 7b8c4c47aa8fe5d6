"""`lamina quantize`."""

from pathlib import Path
from typing import Annotated

import typer

from lamina.cli import options
from lamina.cli.reporting import MODEL_ERRORS, describe_bytes, note, one_line_errors, progress_bar


def quantize(
    model: options.Model,
    output: Annotated[Path, typer.Argument(readable=False, help="The GGUF file to write.")],
    type: Annotated[str, typer.Option("--type", "-t", help="The file's type, such as Q4_K_M, Q4_0 or F16.")] = "Q8_0",
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    revision: options.Revision = None,
) -> None:
    """Write a language model as a quantized GGUF file."""
    with one_line_errors(*MODEL_ERRORS):
        from lamina.io.shards import earlier_files
        from lamina.models.gguf.export import export_gguf

        output = output.expanduser()
        if output.is_dir():
            raise IsADirectoryError(f"{output} is a folder; name the file to write, such as {output / 'model.gguf'}")
        if not force and (replaced := earlier_files(output)):
            raise FileExistsError(f"{replaced[0]} exists; add --force to replace it")
        with progress_bar("quantizing") as progress:
            export_gguf(model, output, type, revision=revision, progress=progress)
        note(f"Wrote {output} ({type.upper()}, {describe_bytes(output.stat().st_size)})")
