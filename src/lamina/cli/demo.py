"""`lamina demo`."""

from pathlib import Path
from typing import Annotated

import typer

from lamina.cli import options
from lamina.cli.reporting import one_line_errors
from lamina.core.device import resolve
from lamina.core.errors import NoValues, OutOfMemoryError
from lamina.devices.cpu.runtime.threads import get_num_threads
from lamina.kernel.target import host_target


def demo(
    text_file: Annotated[
        Path | None, typer.Argument(readable=False, help="The text to learn.", show_default="Python's reference")
    ] = None,
    steps: Annotated[int, typer.Option(min=1, help="How many batches to train on.")] = 1000,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, help="Decides the first weights, the batches and the sample.")
    ] = 0,
    length: Annotated[int, typer.Option(min=1, help="How many characters the sample has.")] = 500,
    encoding: options.Encoding = None,
    device: options.Device = "cpu",
) -> None:
    """Train a small GPT on a text, and print what it writes."""
    from lamina.demo.text import TextError, python_reference, read_text
    from lamina.demo.training import CharacterTrainer
    from lamina.distributed.launch import require_alone

    with one_line_errors(RuntimeError, ValueError):
        require_alone("the demo")
        target, place = host_target(), resolve(device)
    with one_line_errors(TextError, NoValues, OutOfMemoryError):
        text = python_reference() if text_file is None else read_text(text_file, encoding)
        trainer = CharacterTrainer(text, seed, place)
        threads = get_num_threads()
        print(f"Text: {len(text):,} characters, {len(trainer.alphabet):,} of them distinct")
        print(f"Model: a GPT of {trainer.parameter_count:,} parameters")
        on_cpu = f"({target.name}), {threads} thread{'s' * (threads > 1)}"
        print(
            f"Device: {place}",
            f"({place.accelerator.description})" if place.is_accelerator else on_cpu,
            end="\n\n",
            flush=True,
        )
        trainer.train(steps)
        print(f"\nSample:\n{trainer.sample(length)}", flush=True)
