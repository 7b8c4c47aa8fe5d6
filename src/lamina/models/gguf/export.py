"""Writing a language model as a GGUF file that llama.cpp runs."""

from __future__ import annotations

import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path

import numpy as np

from lamina import quant
from lamina.core.memory.numpy_views import Array
from lamina.io import gguf
from lamina.io.shards import earlier_files
from lamina.io.stored import DTYPES
from lamina.models.generation.language_model import LanguageModel
from lamina.models.gguf.contents import contents_of
from lamina.models.gguf.file_types import FALLBACKS, FILE_TYPES, FileType, file_type_named
from lamina.models.loading import sources
from lamina.models.loading.config import ModelError
from lamina.models.loading.weights import Weight
from lamina.quant.encoding import encode

_FLOATS = ("F32", "F16", "BF16")
_SLICE = 1 << 22  # weights that are in float32 at a time
# Matrices that llama.cpp needs in float32, or that are too small to be worth their error.
_KEPT_EXACT = re.compile(r"norm|ffn_gate_inp|position_embd|token_types|conv1d|time_mix|ssm_[ad]\b")


@dataclass(frozen=True)
class Exported:
    """Each tensor's type and, in `fallbacks`, the type that was meant for those whose rows did not fit it."""

    path: Path
    file_type: str
    types: dict[str, str]
    fallbacks: dict[str, str]


def export_gguf(
    source: str | os.PathLike[str] | sources.Source | LanguageModel,
    path: str | os.PathLike[str],
    type: str = "Q8_0",
    *,
    revision: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Exported:
    """Write a folder, a hub model, a GGUF file or a loaded model as a GGUF file of a `type` in `FILE_TYPES`.

    One tensor is in memory at a time, and the file appears only when it is whole. `progress(done, total)` counts
    weights. It warns if some rows need another type, or if weights that were quantized are quantized again.
    """
    file_type, path = file_type_named(type), Path(os.path.expanduser(path))
    _check_destination(path)
    if isinstance(source, str | os.PathLike):
        source = sources.resolve(source, revision=revision)
    elif not isinstance(source, sources.Source | LanguageModel):
        raise TypeError(f"export_gguf takes a language model or the place of one, not a {source.__class__.__name__}")
    elif revision is not None:
        raise ValueError("export_gguf: revision goes with a hub name, and this model has been fetched already")
    _refuse_own_source(source if isinstance(source, sources.Source) else source.source, path)

    metadata, weights = contents_of(source)
    types, fallbacks = _choose_types(FILE_TYPES[file_type], weights)
    _warn_of_changes(weights, types, fallbacks)
    types |= _types_that_keep_adapters(weights, types)
    metadata = {key: value for key, value in metadata.items() if not key.startswith("quantize.")}
    metadata |= {"general.file_type": FILE_TYPES[file_type].id, "general.quantization_version": 2}

    done, total = 0, sum(prod(weight.shape) for weight in weights.values())

    def advance(count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress(done, total)

    advance(0)
    blocks = {
        name: gguf.Blocks(types[name], weight.shape, partial(_converted, name, weight, types[name], advance))
        for name, weight in weights.items()
    }
    gguf.write(path, metadata, blocks)
    return Exported(path, file_type, types, fallbacks)


def _check_destination(path: Path) -> None:
    """The writer would say as much, but only after a download."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name the file to write, such as {path / 'model.gguf'}")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {path.parent} does not exist")


def _refuse_own_source(source: sources.Source | None, path: Path) -> None:
    if source is None:
        return
    files = list(source.gguf_file.paths) if source.gguf_file else []
    if source.folder:  # An earlier export may lie among the model's files, and is none of them.
        files += [file for file in source.folder.iterdir() if file.suffix.lower() != ".gguf"]
    for replaced in earlier_files(path):
        if any(file.exists() and replaced.samefile(file) for file in files):
            raise ValueError(f"{replaced} is part of the model that is being exported; write to another file")


def _choose_types(file_type: FileType, weights: Mapping[str, Weight]) -> tuple[dict[str, str], dict[str, str]]:
    layers = 1 + max((int(match[1]) for name in weights if (match := re.match(r"blk\.(\d+)\.", name))), default=0)
    types, fallbacks = {}, {}
    for name, weight in weights.items():
        if weight.type in DTYPES and not DTYPES[weight.type].is_floating_point:
            types[name] = weight.type
            continue
        if weight.type not in (*DTYPES, *quant.TYPES):
            raise ModelError(f"{name} has the type {weight.type}; Lamina reads F32, {', '.join(quant.TYPES)}")
        is_matrix = len(weight.shape) > 1 and name.endswith(".weight") and not _KEPT_EXACT.search(name)
        wanted = file_type.type_for(name, layers, is_tied="output.weight" not in weights) if is_matrix else "F32"
        types[name] = wanted
        while is_matrix and weight.shape[-1] % gguf.TYPES[types[name]][1]:
            types[name], fallbacks[name] = FALLBACKS[types[name]], wanted
    return types, fallbacks


def _types_that_keep_adapters(weights: Mapping[str, Weight], types: Mapping[str, str]) -> dict[str, str]:
    """An adapter moves a quantized weight by less than one step, so a type like the base's would round it back."""

    def size(type: str) -> float:
        return gguf.TYPES[type][2] / gguf.TYPES[type][1]

    finer: dict[str, str] = {}
    for name, weight in weights.items():
        if (base := weight.base_type) and base not in _FLOATS:
            enough = "F16" if base == "Q8_0" else "Q8_0"
            finer |= {name: enough} if size(base) <= size(types[name]) < size(enough) else {}
    if finer:
        message = (
            f"quantizing again would round the adapters away, so {len(finer)} matrices are written in "
            f"{' and '.join(sorted(set(finer.values())))}; for a smaller file, merge into the model's original weights"
        )
        warnings.warn(message, stacklevel=3)
    return finer


def _warn_of_changes(weights: Mapping[str, Weight], types: Mapping[str, str], fallbacks: Mapping[str, str]) -> None:
    if fallbacks:
        counts = Counter(f"{types[name]} instead of {wanted}" for name, wanted in fallbacks.items())
        changes = ", ".join(f"{count} to {change}" for change, count in counts.most_common())
        lengths = " and ".join(map(str, sorted({weights[name].shape[-1] for name in fallbacks})))
        message = f"rows of {lengths} do not divide into blocks, so some matrices fall back: {changes}"
        warnings.warn(message, stacklevel=3)
    again = {each.type for name, each in weights.items() if each.type != types[name] and types[name] not in _FLOATS}
    if again := again - DTYPES.keys():
        message = f"weights that are {', '.join(sorted(again))} are quantized again; the originals would lose less"
        warnings.warn(message, stacklevel=3)


def _converted(name: str, weight: Weight, type: str, advance: Callable[[int], None]) -> Array:
    """A weight's bytes in another type."""
    stored = weight.read()
    if (weight.type == type and type not in _FLOATS) or not stored.size:  # floats go on, to be checked
        advance(prod(weight.shape))
        return stored
    columns, (_, block, nbytes) = prod(weight.shape[-1:]), gguf.TYPES[type]
    result = np.empty((len(stored), columns // block * nbytes), np.uint8)
    step = max(1, _SLICE // columns)
    for start in range(0, len(stored), step):
        rows = stored[start : start + step]
        values = Weight((len(rows), columns), weight.type, rows.copy).values()
        try:
            result[start : start + step] = encode(values, type)
        except ValueError as error:
            raise ModelError(f"{name}{f', from row {start} on' if start else ''}: {error}") from None
        advance(values.size)
    return result
