"""Which of a repository's files make up a model."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

_CONFIGURATIONS = (
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
)
_COMPANIONS = re.compile(r"\d+_\w+/(config\.json|model\.safetensors)|additional_chat_templates/[^/]+\.jinja")
_VOCABULARIES = (("tokenizer.json",), ("vocab.json", "merges.txt"), ("vocab.txt",), ("tokenizer.model",))
_WEIGHTS = (("model", "safetensors"), ("pytorch_model", "bin"))

# Without a tag: the usual balance of size and quality first, then its neighbours, then the large types.
_PREFERRED = ("Q4_K_M", "Q4_K_S", "Q4_0", "IQ4_XS", "IQ4_NL", "Q5_K_M", "Q5_K_S", "Q6_K", "Q8_0", "BF16", "F16")
_PART = re.compile(r"-\d{5}-of-(\d{5})$")
_TYPE = re.compile(r"(?<![a-z0-9])(I?Q\d(_[a-z0-9]{1,3})*|B?FP?(16|32))$", re.IGNORECASE)
_NOT_A_MODEL = re.compile(r"mmproj|(^|[./-])imatrix$", re.IGNORECASE)


class SourceError(OSError):
    """A model's files cannot be found, fetched or read."""


def holds_only_gguf(files: Collection[str]) -> bool:
    return bool(_gguf_models(files)) and not ("config.json" in files and _weights(files))


def choose_checkpoint(place: str, files: Collection[str]) -> list[str]:
    """The configurations, one form of the vocabulary and one form of the weights."""
    if "config.json" not in files:
        raise SourceError(f"{place} has neither a config.json nor a GGUF file")
    if not (weights := _weights(files)):
        raise SourceError(f"{place} has no weights that Lamina reads: model.safetensors, pytorch_model.bin or GGUF")
    vocabulary = next((group for group in _VOCABULARIES if all(name in files for name in group)), ())
    return [*(name for name in files if name in _CONFIGURATIONS or _COMPANIONS.fullmatch(name)), *vocabulary, *weights]


def choose_gguf(place: str, files: Collection[str], tag: str | None) -> list[str]:
    """The parts, in order, of the GGUF model that a tag names, or of the usual choice if there is no tag."""
    models = _gguf_models(files)
    if not models:
        raise SourceError(f"{place} has no GGUF file for the tag {tag!r} to pick")
    if tag:
        found = _tagged(models, tag)
    else:
        found = next(filter(None, (_tagged(models, usual) for usual in _PREFERRED)), list(models))
    if len(found) != 1:
        problem = "several GGUF files" if found else "no GGUF file"
        choices = _tags(found or models, models)
        raise SourceError(
            f"{place} has {problem}{f' for {tag!r}' if tag else ''}. "
            f"Pick one, as in {place}:{choices[0]}, from {', '.join(choices)}"
        )
    parts = models[found[0]]
    if (split := _PART.search(parts[0][: -len(".gguf")])) and len(parts) != int(split[1]):
        raise SourceError(f"{place} has only {len(parts)} of the {int(split[1])} parts of {found[0]}")
    return parts


def _weights(files: Collection[str]) -> list[str]:
    for stem, suffix in _WEIGHTS:
        if f"{stem}.{suffix}" in files:
            return [f"{stem}.{suffix}"]
        shards = sorted(name for name in files if re.fullmatch(rf"{stem}[^/]*-\d+-of-\d+\.{suffix}", name))
        if shards and (index := f"{stem}.{suffix}.index.json") in files:
            return [index, *shards]
    return []


def _gguf_models(files: Collection[str]) -> dict[str, list[str]]:
    """Each model's path, less the suffix and the part number, and its files."""
    models: dict[str, list[str]] = {}
    for name in sorted(files):
        stem = name[: -len(".gguf")]
        if name.lower().endswith(".gguf") and not _NOT_A_MODEL.search(stem):
            models.setdefault(_PART.sub("", stem), []).append(name)
    # Some publishers give the same model both whole and in parts.
    return {stem: [name for name in parts if name[: -len(".gguf")] == stem] or parts for stem, parts in models.items()}


def _tagged(models: Collection[str], tag: str) -> list[str]:
    """The models whose path is the tag or, failing that, ends with it or has it as a word."""
    wanted = re.escape(_PART.sub("", tag.lower().removesuffix(".gguf")))
    for pattern in (rf"^{wanted}$", rf"[-./_]{wanted}$", rf"(^|[-./_]){wanted}[-./]"):
        if found := [stem for stem in models if re.search(pattern, stem, re.IGNORECASE)]:
            return found
    return []


def _tags(stems: Collection[str], models: Collection[str]) -> list[str]:
    """The shortest tag that picks each model."""
    tags = []
    for stem in stems:
        short = match[0] if (match := _TYPE.search(stem)) else PurePosixPath(stem).name
        tags.append(short if _tagged(models, short) == [stem] else stem)
    return tags
