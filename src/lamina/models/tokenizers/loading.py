"""`load_tokenizer`, and reading each of the forms in which a model's folder may hold a tokenizer."""

import os
import struct
from collections import defaultdict
from typing import Any

from lamina.base.extras import require
from lamina.models.loading.sources import Source, resolve
from lamina.models.tokenizers import pre_tokenizers, vocabularies
from lamina.models.tokenizers.tokenizer import ROLES, Tokenizer
from lamina.models.tokenizers.vocabularies import Pipeline, TokenizerError, TokenType, reporting_damage

# Older checkpoints leave their special tokens to the defaults of a class in `transformers`.
_BERT = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}
_GPT2 = dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>")
_LLAMA = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
_ROBERTA = _LLAMA | {"cls_token": "<s>", "sep_token": "</s>", "pad_token": "<pad>", "mask_token": "<mask>"}
_DEFAULTS = {"bert": _BERT, "distilbert": _BERT, "gpt2": _GPT2, "roberta": _ROBERTA, "xlmroberta": _ROBERTA}
_DEFAULTS |= {"llama": _LLAMA, "mistral": _LLAMA}
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def load_tokenizer(source: Source | str | os.PathLike[str]) -> Tokenizer:
    """The tokenizer of a folder, a GGUF file or a hub repository."""
    source = resolve(source)
    if source.gguf_file is not None:
        from lamina.models.gguf.tokenizer_metadata import from_metadata

        return from_metadata(source.gguf_file.metadata, source.name)
    with reporting_damage(source.name):
        pipeline, settings = _read(source)
        config = source.json("config.json") or {}
        stops = []
        for holder in (config, config.get("text_config"), source.json("generation_config.json")):
            ids = (holder or {}).get("eos_token_id")
            stops += ids if isinstance(ids, list) else [] if ids is None else [ids]
        return Tokenizer(pipeline, settings, _read_templates(source, settings), stops)


def _read(source: Source) -> tuple[Pipeline, dict[str, Any]]:
    """The pipeline and the settings, in which each of `ROLES` is a token of the vocabulary or is absent."""
    settings = source.json("tokenizer_config.json") or {}
    if "added_tokens_decoder" not in settings:
        settings |= source.json("special_tokens_map.json") or {}
    family = settings.get("tokenizer_class") or (source.json("config.json") or {}).get("model_type") or ""
    family = family.lower().removesuffix("fast").removesuffix("tokenizer").replace("-", "")
    named = _DEFAULTS.get(family, {}) | {role: _content(settings[role]) for role in ROLES if role in settings}

    if (text := source.text("tokenizer.json")) is not None:
        pipeline = require("tokenizers", "models").Tokenizer.from_str(text)
    elif source.file("vocab.json") and source.file("merges.txt"):
        pipeline = _byte_level(source, family, settings)
    elif source.file("vocab.txt"):
        named = _BERT | named
        pipeline = _word_piece(source, family, settings, named["unk_token"])
    elif path := source.file("tokenizer.model"):
        pipeline = _sentence_piece(path.read_bytes(), settings)
    else:
        raise TokenizerError(
            f"{source.name} has no tokenizer that Lamina reads: "
            "tokenizer.json, vocab.json with merges.txt, vocab.txt, or SentencePiece's tokenizer.model"
        )
    _add_listed_tokens(pipeline, source, settings)
    roles = {role: token for role, token in named.items() if token and pipeline.token_to_id(token) is not None}
    marked = {token.content for token in pipeline.get_added_tokens_decoder().values()}
    pipeline.add_special_tokens([token for token in roles.values() if token not in marked])
    if text is None:
        _add_ends(pipeline, family, settings, roles)
    return pipeline, {key: value for key, value in settings.items() if key not in ROLES} | roles


def _read_templates(source: Source, settings: dict[str, Any]) -> dict[str, str]:
    """The chat templates by name. Files of their own come before those in a configuration."""
    listed = settings.get("chat_template") or (source.json("chat_template.json") or {}).get("chat_template") or {}
    if isinstance(listed, list):
        listed = {entry["name"]: entry["template"] for entry in listed}
    templates = {"default": listed} if isinstance(listed, str) else dict(listed)
    files = {"default": "chat_template.jinja"}
    if source.folder:
        files |= {
            path.stem: f"{path.parent.name}/{path.name}"
            for path in source.folder.glob("additional_chat_templates/*.jinja")
        }
    return templates | {name: text for name, file in files.items() if (text := source.text(file))}


def _content(token: Any) -> str | None:
    return token["content"] if isinstance(token, dict) else token


def _add_listed_tokens(pipeline: Pipeline, source: Source, settings: dict[str, Any]) -> None:
    added = require("tokenizers", "models").AddedToken
    listed = {index: {"content": token} for token, index in (source.json("added_tokens.json") or {}).items()}
    listed |= {int(index): entry for index, entry in (settings.get("added_tokens_decoder") or {}).items()}
    present = pipeline.get_added_tokens_decoder()
    new = {index: listed[index] for index in sorted(listed) if index not in present}
    pipeline.add_tokens(
        [added(one["content"], **{key: one[key] for key in _FLAGS if key in one}) for one in new.values()]
    )
    for index, entry in new.items():
        if (found := pipeline.token_to_id(entry["content"])) != index:
            raise ValueError(f"{entry['content']!r} is listed as token {index}, but the vocabulary makes it {found}")
    marked = {token.content for token in pipeline.get_added_tokens_decoder().values() if token.special}
    others = settings.get("additional_special_tokens") or settings.get("extra_special_tokens") or []
    others = map(_content, others.values() if isinstance(others, dict) else others)
    pipeline.add_special_tokens([one for one in others if one not in marked and pipeline.token_to_id(one) is not None])


def _add_ends(pipeline: Pipeline, family: str, settings: dict[str, Any], named: dict[str, str]) -> None:
    """Only tokenizer.json says for itself which tokens surround a text."""
    ids = {role: pipeline.token_to_id(token) for role, token in named.items()}
    processors = require("tokenizers", "models").processors
    if "cls_token" in ids and "sep_token" in ids:
        ends = [(named[role], ids[role]) for role in ("sep_token", "cls_token")]
        kind = processors.RobertaProcessing if family == "roberta" else processors.BertProcessing
        pipeline.post_processor = kind(*ends)
    else:
        first = settings.get("add_bos_token", family in ("llama", "mistral", "gemma"))
        last = settings.get("add_eos_token", False)
        vocabularies.surround(pipeline, ids.get("bos_token") if first else None, ids.get("eos_token") if last else None)


def _byte_level(source: Source, family: str, settings: dict[str, Any]) -> Pipeline:
    library = require("tokenizers", "models")
    lines = (source.text("merges.txt") or "").split("\n")
    merges = [line for line in lines if line and not line.startswith("#version")]
    if family in ("gpt2", "roberta"):
        splitter = library.pre_tokenizers.ByteLevel(add_prefix_space=bool(settings.get("add_prefix_space")))
    elif family.startswith("qwen"):
        splitter = pre_tokenizers.find("qwen2").build()
    else:
        raise TokenizerError(f"{source.name} needs a tokenizer.json: how {family!r} splits words is not known")
    pipeline = vocabularies.byte_level(source.json("vocab.json"), merges, splitter)
    if family.startswith("qwen"):
        vocabularies.compose_first(pipeline)
    return pipeline


def _word_piece(source: Source, family: str, settings: dict[str, Any], unknown: str | None) -> Pipeline:
    if family not in ("", "bert", "distilbert", "electra", "mobilebert"):
        raise TokenizerError(f"{source.name} needs a tokenizer.json: how {family!r} splits words is not known")
    library = require("tokenizers", "models")
    words = (source.text("vocab.txt") or "").removesuffix("\n").split("\n")
    if unknown not in words:
        raise ValueError(f"vocab.txt lacks {unknown}")
    vocabulary = {word: index for index, word in enumerate(words)}
    pipeline = library.Tokenizer(library.models.WordPiece(vocabulary, unk_token=unknown))
    pipeline.normalizer = library.normalizers.BertNormalizer(
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        strip_accents=settings.get("strip_accents"),
        lowercase=settings.get("do_lower_case", True),
    )
    pipeline.pre_tokenizer, pipeline.decoder = library.pre_tokenizers.BertPreTokenizer(), library.decoders.WordPiece()
    return pipeline


def _sentence_piece(data: bytes, settings: dict[str, Any]) -> Pipeline:
    """Build from SentencePiece's `ModelProto`. The numbers are those of its fields."""
    library = require("tokenizers", "models")
    if not data.startswith(b"\n"):
        raise ValueError("tokenizer.model is not a SentencePiece model. One in tiktoken's form needs a tokenizer.json")
    model = _fields(data)
    entries = [_fields(entry) for entry in model[1]]
    pieces = [entry[1][0].decode() for entry in entries]
    scores = [struct.unpack("<f", entry[2][0])[0] if 2 in entry else 0.0 for entry in entries]
    types = [entry[3][0] if 3 in entry else TokenType.NORMAL for entry in entries]
    if not model[2]:
        raise ValueError("tokenizer.model is cut short")
    trainer, rules = ({key: found[-1] for key, found in _fields(b"".join(model[at])).items()} for at in (2, 3))
    algorithm, spaces_follow = trainer.get(3, 1), trainer.get(24, False)
    if algorithm not in (1, 2) or spaces_follow:
        option = "treat_whitespace_as_suffix" if spaces_follow else "a model_type other than unigram or BPE"
        raise TokenizerError(f"tokenizer.model has {option}, which Lamina does not support")

    space_prefix = bool(rules.get(3, True)) and settings.get("add_prefix_space") is not False
    pipeline = vocabularies.sentence_piece(pieces, scores, types, space_prefix=space_prefix, unigram=algorithm == 1)
    normalizers = library.normalizers
    steps = [normalizers.Precompiled(rules[2])] if rules.get(2) else []
    if rules.get(4, True):
        steps += [normalizers.Replace(library.Regex(r"\A +| +\z| +(?= )"), "")]
    if space_prefix and settings.get("legacy") is False:  # Then no space follows a special token.
        pipeline.pre_tokenizer = library.pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    elif space_prefix:
        steps += [normalizers.Prepend(vocabularies.SPACE)]
    pipeline.normalizer = normalizers.Sequence([*steps, normalizers.Replace(" ", vocabularies.SPACE)])
    vocabularies.mark_tokens(pipeline, pieces, types)
    return pipeline


def _fields(message: bytes) -> defaultdict[int, list[Any]]:
    """A protocol buffer's fields by number: integers, or bytes for everything else."""
    found: defaultdict[int, list[Any]] = defaultdict(list)
    position = 0
    while position < len(message):
        key, position = _integer(message, position)
        number, wire_type = divmod(key, 8)
        size = {1: 8, 5: 4}.get(wire_type)
        if size is None:
            size, position = _integer(message, position)
        if wire_type == 0:
            found[number].append(size)
        elif position + size > len(message):
            raise ValueError("tokenizer.model is cut short")
        else:
            found[number].append(message[position : position + size])
            position += size
    return found


def _integer(message: bytes, position: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[position : position + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise ValueError("tokenizer.model is cut short")
