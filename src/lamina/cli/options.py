"""The arguments that several commands share, and opening the model that they name."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from lamina.core import dtypes
from lamina.kernel.target import host_target

_MODELS_OWN = "the model's"


class _CacheDtypeName(StrEnum):
    FLOAT32 = "float32"
    FLOAT16 = "float16"
    INT8 = "int8"


Model = Annotated[
    str, typer.Argument(help="A hub name (repo, or repo:Q4_K_M to pick a GGUF file), a folder, or a GGUF file.")
]
Revision = Annotated[str | None, typer.Option(help="The hub's branch, tag or commit.", show_default="main")]
Quantization = Annotated[
    str | None, typer.Option(help="Quantize while loading, to a type such as int8 or Q8_0.", show_default="as stored")
]
Adapter = Annotated[
    Path | None, typer.Option(readable=False, help="A folder of LoRA adapters, from `lamina finetune` or PEFT.")
]
Device = Annotated[str, typer.Option(help="Where to compute. `lamina info` lists the devices.")]
Context = Annotated[int | None, typer.Option(min=2, help="How many tokens the model sees.", show_default=_MODELS_OWN)]
CacheDtype = Annotated[
    _CacheDtypeName | None,
    typer.Option(help="What the KV cache holds.", show_default="float16 for quantized weights, or else float32"),
]
Encoding = Annotated[str | None, typer.Option(help="The input's encoding.", show_default="UTF-8, UTF-16 or UTF-32")]
LinesFiles = Annotated[
    list[Path] | None,
    typer.Option("--file", "-f", readable=False, help="A file with one input a line. May be repeated."),
]

MaxNewTokens = Annotated[
    int | None,
    typer.Option(
        "--max-new-tokens",
        "-n",
        min=0,
        help="Stop after this many tokens.",
        show_default=f"{_MODELS_OWN}, or 256, or 2048 in a chat",
    ),
]
Temperature = Annotated[
    float | None, typer.Option(min=0, help="0 takes the likeliest token.", show_default=f"{_MODELS_OWN}, or 0")
]
TopK = Annotated[
    int | None, typer.Option(min=0, help="Draw from this many tokens; 0 is all.", show_default=_MODELS_OWN)
]
TopP = Annotated[
    float | None,
    typer.Option(min=0, max=1, help="Draw from the likeliest tokens that add up to this.", show_default=_MODELS_OWN),
]
MinP = Annotated[
    float | None,
    typer.Option(min=0, max=1, help="Skip tokens below this share of the likeliest's odds.", show_default=_MODELS_OWN),
]
RepetitionPenalty = Annotated[
    float | None, typer.Option(help="Above 1, tokens seen before are less likely.", show_default=_MODELS_OWN)
]
Seed = Annotated[int | None, typer.Option(min=0, help="Makes the draws repeatable.")]
Stop = Annotated[list[str] | None, typer.Option(help="End before this text. May be repeated.")]
System = Annotated[str | None, typer.Option("--system", "-s", help="The system prompt.", show_default="the template's")]

_ABILITIES = {"generate": "generate text", "embed": "embed text", "classify": "classify"}


def limit(max_new_tokens: int | None) -> dict[str, Any]:
    """The keyword for generation, in which None would mean no limit and not the model's own."""
    return {} if max_new_tokens is None else {"max_new_tokens": max_new_tokens}


def open_model(source: str, ability: str, **options: Any) -> Any:
    """Load a model, which must have the method that the command is about to call."""
    from lamina.models import load

    host_target()  # a processor that cannot run it should say so before a download
    model = load(source, **options)
    if not hasattr(model, ability):
        others = " or ".join(f"`lamina {name}`" for name in _ABILITIES if hasattr(model, name))
        raise ValueError(
            f"{source} is a {type(model).__name__} model, which cannot {_ABILITIES[ability]}; try {others}"
        )
    return model


def open_language_model(
    source: str,
    revision: str | None,
    quantization: str | None,
    adapter: Path | None,
    cache_dtype: str | None = None,
    **options: Any,
) -> Any:
    options["cache_dtype"] = cache_dtype and getattr(dtypes, cache_dtype)
    options = {"device": "cpu", "quantization": quantization or "stored"} | options
    return open_model(source, "generate", revision=revision, adapter=adapter, **options)
