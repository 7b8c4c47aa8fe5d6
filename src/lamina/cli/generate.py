"""`lamina generate`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lamina.cli import options
from lamina.cli.inputs import read_all, require_input
from lamina.cli.reporting import MODEL_ERRORS, describe_generation, note, one_line_errors


def generate(
    model: options.Model,
    prompt: Annotated[
        str | None, typer.Option("--prompt", "-p", help="The text to continue.", show_default="standard input")
    ] = None,
    file: Annotated[Path | None, typer.Option("--file", "-f", readable=False, help="A file with the prompt.")] = None,
    chat: Annotated[bool, typer.Option("--chat", help="Send the prompt as a message, in the chat template.")] = False,
    max_new_tokens: options.MaxNewTokens = None,
    temperature: options.Temperature = None,
    top_k: options.TopK = None,
    top_p: options.TopP = None,
    min_p: options.MinP = None,
    repetition_penalty: options.RepetitionPenalty = None,
    seed: options.Seed = None,
    stop: options.Stop = None,
    ignore_eos: Annotated[bool, typer.Option("--ignore-eos", help="Go on past the model's end of text.")] = False,
    context: options.Context = None,
    cache_dtype: options.CacheDtype = None,
    adapter: options.Adapter = None,
    quantization: options.Quantization = None,
    revision: options.Revision = None,
    device: options.Device = "cpu",
    encoding: options.Encoding = None,
) -> None:
    """Continue a text with a language model."""
    with one_line_errors(*MODEL_ERRORS):
        if prompt is None:
            require_input(file, "--prompt or --file")
            prompt = read_all(file, encoding).removesuffix("\n")  # `echo` and editors add one
        elif file is not None:
            raise ValueError("give --prompt or --file, not both")
        loaded = options.open_language_model(
            model, revision, quantization, adapter, cache_dtype, context=context, device=device
        )
        stream = (loaded.stream_chat if chat else loaded.stream)(
            [{"role": "user", "content": prompt}] if chat else prompt,
            **options.limit(max_new_tokens),
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            repetition_penalty=repetition_penalty,
            seed=seed,
            stop=stop,
            ignore_eos=ignore_eos,
        )
        if sys.stdout.isatty() and not chat:
            typer.secho(prompt, dim=True, nl=False)
        try:
            for piece in stream:
                print(piece, end="", flush=True)
        finally:
            print(flush=True)
        note(describe_generation(stream.report))
