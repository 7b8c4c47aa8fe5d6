"""`lamina merge`."""

from pathlib import Path
from typing import Annotated

import typer

from lamina.cli import options
from lamina.cli.reporting import MODEL_ERRORS, describe_bytes, note, one_line_errors, progress_bar


def merge(
    model: options.Model,
    adapter: Annotated[Path, typer.Argument(readable=False, help="A folder from `lamina finetune` or PEFT.")],
    output: Annotated[Path, typer.Argument(readable=False, help="A .gguf file to write, or a folder for safetensors.")],
    type: Annotated[
        str | None, typer.Option("--type", "-t", help="A GGUF file's type, such as Q4_K_M or F16.", show_default="Q8_0")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")] = False,
    revision: options.Revision = None,
) -> None:
    """Fold LoRA adapters into their language model, and write it as GGUF or safetensors."""
    with one_line_errors(*MODEL_ERRORS):
        from lamina.io.shards import earlier_files
        from lamina.models.gguf.export import export_gguf
        from lamina.models.gguf.file_types import file_type_named

        output = output.expanduser()
        is_gguf, file_type = output.suffix.lower() == ".gguf", file_type_named(type or "Q8_0")
        if not is_gguf and type is not None:
            raise ValueError(f"--type is for a GGUF file, and {output} does not end in .gguf")
        if not is_gguf and (output.is_file() or output.suffix.lower() == ".safetensors"):
            raise ValueError(f"name a .gguf file or a folder, not {output}")
        replaced = earlier_files(output) if is_gguf else []
        if not force and (replaced or (output.is_dir() and any(output.iterdir()))):
            raise FileExistsError(f"{replaced[0] if replaced else output} exists; add --force to replace it")
        loaded = options.open_language_model(model, revision, None, adapter)
        if is_gguf:
            with progress_bar("merging") as progress:
                export_gguf(loaded, output, file_type, progress=progress)
            note(f"Wrote {output} ({describe_bytes(output.stat().st_size)})")
        elif output.exists() and output.samefile(loaded.source.folder or loaded.source.gguf):
            raise ValueError(f"{output} is the base model; write to another folder")
        else:
            loaded.save(output)
            note(f"Wrote {output}")
