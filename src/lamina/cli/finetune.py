"""`lamina finetune`."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from lamina.cli import options
from lamina.cli.reporting import MODEL_ERRORS, note, one_line_errors


@contextmanager
def _advising_options() -> Iterator[None]:
    """A refusal to resume names the Learner's keywords, and here the user has options instead."""
    from lamina.train import ResumeError

    try:
        yield
    except ResumeError as error:
        advice = re.sub(r"accept_changes=True .*, or ", "", str(error))
        raise ResumeError(advice.replace("resume=False", "--no-resume")) from None


def finetune(
    model: options.Model,
    data: Annotated[Path, typer.Argument(readable=False, help="Records as JSON, CSV, TSV or Parquet, or plain text.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", readable=False, help="The folder to write.", show_default="DATA's name-adapter"),
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(min=1, help="Passes over the data.", show_default="3, or more for a small set")
    ] = None,
    lr: Annotated[
        float | None, typer.Option(help="The highest learning rate.", show_default="0.4 over the model's width")
    ] = None,
    rank: Annotated[int | None, typer.Option(min=1, help="The adapters' rank.", show_default="16")] = None,
    alpha: Annotated[float | None, typer.Option(help="Scales by alpha / rank.", show_default="twice the rank")] = None,
    dropout: Annotated[
        float | None, typer.Option(min=0, max=1, help="Of the adapters' input.", show_default="0")
    ] = None,
    targets: Annotated[
        str | None, typer.Option(help="The layers to adapt, such as q_proj,v_proj.", show_default="all but lm_head")
    ] = None,
    adapter: Annotated[
        Path | None, typer.Option(readable=False, help="Start from the adapters in this folder.")
    ] = None,
    max_length: Annotated[int, typer.Option(min=2, help="A record is cut to this many tokens.")] = 1024,
    batch_tokens: Annotated[int, typer.Option(min=1, help="A step takes about this many tokens.")] = 512,
    held_out: Annotated[
        float | None, typer.Option(min=0, max=1, help="The share of the records to test on.", show_default="0.1")
    ] = None,
    validation: Annotated[
        Path | None, typer.Option(readable=False, help="A file of records to test on instead.")
    ] = None,
    chat: Annotated[
        bool | None, typer.Option(help="Put prompts in the chat template.", show_default="if the model has one")
    ] = None,
    checkpointing: Annotated[
        bool | None, typer.Option(help="Compute activations twice, to save memory.", show_default="above 1 GB of them")
    ] = None,
    resume: Annotated[bool, typer.Option(help="Go on from the folder's last checkpoint.")] = True,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Decides the first weights and the order.")] = 0,
    quantization: options.Quantization = None,
    revision: options.Revision = None,
    encoding: options.Encoding = None,
) -> None:
    """Teach a language model with LoRA adapters."""
    with one_line_errors(*MODEL_ERRORS), _advising_options():
        from lamina import train
        from lamina.train.finetuning.records import read_records
        from lamina.train.learner.process_group import current_process_group

        if validation is not None and held_out is not None:
            raise ValueError("give --held-out or --validation, not both")
        # These can fail, so they come before the model, which may be a long download.
        group, records = current_process_group(), read_records(data, encoding)
        tests = read_records(validation, encoding) if validation else 0.1 if held_out is None else held_out
        output = output or Path("adapter" if str(data) == "-" else f"{data.stem}-adapter")
        result = train.finetune(
            options.open_language_model(model, revision, quantization, adapter),
            records,
            output,
            epochs=epochs,
            lr=lr,
            rank=rank,
            alpha=alpha,
            dropout=dropout,
            targets=None if targets is None else targets.replace(",", " ").split(),
            max_length=max_length,
            batch_tokens=batch_tokens,
            held_out=tests,
            chat=chat,
            checkpointing=checkpointing,
            resume=resume,
            seed=seed,
        )
        if group.rank:
            return
        losses = f"loss {result.loss:.3f}"
        if result.held_out_loss is not None:
            losses += f"; held-out loss {result.held_out_loss:.3f}, from {result.held_out_loss_before:.3f} before"
        print(losses, flush=True)
        command = ["chat" if result.is_chat else "generate", model, "--adapter", str(output)]
        command += ["--revision", revision] if revision else []
        command += ["--quantization", quantization] if quantization else []
        note(f"Wrote {output}. Try it with: lamina {shlex.join(command)}")
