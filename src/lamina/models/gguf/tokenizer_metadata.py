"""A tokenizer from a GGUF file's metadata, and the metadata for a tokenizer."""

import json
import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from lamina.models.loading.config import ModelError
from lamina.models.tokenizers import pre_tokenizers, vocabularies
from lamina.models.tokenizers.tokenizer import Tokenizer
from lamina.models.tokenizers.vocabularies import SPACE, Pipeline, TokenizerError, TokenType

_PREFIX, _TEMPLATE = "tokenizer.ggml.", "tokenizer.chat_template"
_ROLES = {"bos": "bos_token", "eos": "eos_token", "unknown": "unk_token", "padding": "pad_token"}
# A GGUF file has room for few stop tokens, and often leaves these out. llama.cpp knows them by name too.
_ENDINGS = ("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<|end|>", "<end_of_turn>")
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")


def from_metadata(metadata: Mapping[str, Any], name: str = "the GGUF file") -> Tokenizer:
    """Build the tokenizer that the `tokenizer.*` keys describe."""
    keys = {key.removeprefix(_PREFIX): value for key, value in metadata.items() if key.startswith(_PREFIX)}
    kind, tokens = keys.get("model"), keys.get("tokens")
    if kind in (None, "none", "no_vocab") or not tokens:
        raise TokenizerError(f"{name} holds no tokenizer")
    if kind not in ("gpt2", "llama"):
        raise TokenizerError(f"{name} has a {kind!r} tokenizer. Supported are 'gpt2' (BPE) and 'llama' (SentencePiece)")
    with vocabularies.reporting_damage(name):
        types = _per_token(keys, "token_type", TokenType.NORMAL.value)
        ids = _special_ids(keys)
        for role in {"bos", "eos", "eot", "eom"} & ids.keys():
            if types[ids[role]] == TokenType.NORMAL:
                types[ids[role]] = TokenType.CONTROL
        if kind == "gpt2":
            pipeline, adds_bos = _byte_level(keys, name)
        else:
            scores, space_prefix = _per_token(keys, "scores", 0.0), bool(keys.get("add_space_prefix", True))
            pipeline, adds_bos = vocabularies.sentence_piece(tokens, scores, types, space_prefix=space_prefix), True
        if keys.get("normalizer.nfc", kind == "gpt2" and keys.get("pre") in pre_tokenizers.WITH_NFC):
            vocabularies.compose_first(pipeline)
        vocabularies.mark_tokens(pipeline, tokens, types, _swallowing_spaces(metadata, tokens))
        first = ids.get("bos") if keys.get("add_bos_token", adds_bos) else None
        vocabularies.surround(pipeline, first, ids.get("eos") if keys.get("add_eos_token") else None)

    stops = {ids[role] for role in ("eos", "eot", "eom") if role in ids}
    stops |= {index for index, token in pipeline.get_added_tokens_decoder().items() if token.content in _ENDINGS}
    settings = {setting: tokens[ids[role]] for role, setting in _ROLES.items() if role in ids}
    templates = {
        key.removeprefix(_TEMPLATE).removeprefix(".") or "default": value
        for key, value in metadata.items()
        if key.startswith(_TEMPLATE) and isinstance(value, str)
    }
    original = {key: value for key, value in metadata.items() if key.startswith("tokenizer.")}
    return Tokenizer(pipeline, settings, templates, stops, gguf_metadata=original)


def _per_token(keys: Mapping[str, Any], key: str, default: Any) -> list[Any]:
    count = len(keys["tokens"])
    values = np.asarray(keys[key]).tolist() if key in keys else [default] * count
    if len(values) != count:
        raise ValueError(f"{_PREFIX}{key} has {len(values)} entries for {count} tokens")
    return values


def _special_ids(keys: Mapping[str, Any]) -> dict[str, int]:
    count = len(keys["tokens"])
    ids = {"unknown": 0, "bos": 1, "eos": 2} if keys["model"] == "llama" and count > 2 else {}
    for role in (*_ROLES, "eot", "eom"):
        index = int(keys.get(f"{role}_token_id", -1))
        if 0 <= index < count:
            ids[role] = index
        elif index not in (-1, 2**32 - 1):  # Both of these stand for "none".
            raise ValueError(f"{_PREFIX}{role}_token_id is {index}, but there are {count} tokens")
    return ids


def _byte_level(keys: Mapping[str, Any], name: str) -> tuple[Pipeline, bool]:
    if "merges" not in keys:
        raise ValueError(f"{_PREFIX}merges is missing")
    if not keys.get("pre"):
        message = f"{name} names no pre-tokenizer, so llama.cpp's default is used, which may not be the model's own"
        warnings.warn(message, stacklevel=2)
    rules = pre_tokenizers.find(keys.get("pre") or "default")
    vocabulary = {token: index for index, token in enumerate(keys["tokens"])}
    return vocabularies.byte_level(vocabulary, keys["merges"], rules.build(), rules.whole_words), rules.adds_bos


def _swallowing_spaces(metadata: Mapping[str, Any], tokens: list[str]) -> list[str]:
    """Phi-3's special tokens take the whitespace after them. GGUF has no key for that: llama.cpp goes by name."""
    if not re.search("phi-?3", str(metadata.get("general.name", "")), re.IGNORECASE):
        return []
    return [token for token in tokens if token not in ("<unk>", "<s>", "<|endoftext|>")]


def metadata_for(tokenizer: Tokenizer, vocab_size: int | None = None) -> dict[str, Any]:
    """The `tokenizer.*` keys that make llama.cpp tokenize the same way, fitted to a model's `vocab_size` tokens."""
    keys = _translated(tokenizer) if tokenizer.gguf_metadata is None else dict(tokenizer.gguf_metadata)
    return keys if vocab_size is None else _with_token_count(keys, vocab_size)


def _with_token_count(keys: dict[str, Any], count: int) -> dict[str, Any]:
    """llama.cpp needs one token per embedding. Qwen has spare embeddings, and Gemma 3 a special token with none."""
    listed = len(keys[f"{_PREFIX}tokens"])
    if listed == count:
        return keys
    types = list(keys.get(f"{_PREFIX}token_type", [TokenType.NORMAL] * listed))
    if TokenType.NORMAL in types[count:]:
        raise ModelError(f"the tokenizer has {listed:,} tokens, but the model has embeddings for {count:,}")
    spare = range(listed, count)
    fitted: dict[str, Any] = {
        "tokens": [*keys[f"{_PREFIX}tokens"][:count], *(f"[PAD{index}]" for index in spare)],
        "token_type": np.array(types[:count] + [TokenType.UNUSED] * len(spare), np.int32),
    }
    if (scores := keys.get(f"{_PREFIX}scores")) is not None:
        fitted["scores"] = np.array([*scores[:count], *[min(scores)] * len(spare)], np.float32)
    kept = {key: value for key, value in keys.items() if not key.endswith("_token_id") or value < count}
    return kept | {_PREFIX + key: value for key, value in fitted.items()}


def _translated(tokenizer: Tokenizer) -> dict[str, Any]:
    pipeline = tokenizer.pipeline
    model = json.loads(pipeline.to_str())["model"]
    tokens, types = _listed(tokenizer, model)
    if model["type"] != "BPE":
        raise TokenizerError(f"a {model['type']} tokenizer cannot be written to GGUF: only BPE can")
    merges = vocabularies.pairs(model["merges"])
    keys: dict[str, Any]
    if model["byte_fallback"]:
        ranks = {left + right: rank for rank, (left, right) in reversed(list(enumerate(merges)))}
        scores = np.array([-ranks.get(token, len(merges)) for token in tokens], np.float32)
        space_prefix = pipeline.encode("a", add_special_tokens=False).tokens[0].startswith(SPACE)
        keys = {"model": "llama", "pre": "default", "scores": scores, "add_space_prefix": space_prefix}
        # llama.cpp looks for user-defined tokens before it rewrites spaces.
        tokens = [
            one.replace(SPACE, " ") if kind == TokenType.USER_DEFINED else one for one, kind in zip(tokens, types)
        ]
    elif rules := pipeline.pre_tokenizer and pre_tokenizers.identify(pipeline.pre_tokenizer, model["ignore_merges"]):
        keys = {"model": "gpt2", "pre": rules.names[0], "merges": [" ".join(pair) for pair in merges]}
    else:
        raise TokenizerError(f"GGUF has no name for this model's pre-tokenizer, {pipeline.pre_tokenizer}")
    keys |= {"tokens": tokens, "token_type": np.array(types, np.int32), **_special_keys(tokenizer)}
    keys["normalizer.nfc"] = vocabularies.composes(pipeline)
    templates = {
        _TEMPLATE + ("" if name == "default" else f".{name}"): text for name, text in tokenizer.templates.items()
    }
    return {_PREFIX + key: value for key, value in keys.items()} | templates


def _listed(tokenizer: Tokenizer, model: dict[str, Any]) -> tuple[list[str], list[TokenType]]:
    added = tokenizer.pipeline.get_added_tokens_decoder()
    tokens, types = [], []
    for index in range(tokenizer.vocab_size):
        token = added[index].content if index in added else tokenizer.pipeline.id_to_token(index)
        if token is None:
            token, kind = f"[PAD{index}]", TokenType.UNUSED
        elif model.get("byte_fallback") and token == model["unk_token"]:
            kind = TokenType.UNKNOWN
        elif model.get("byte_fallback") and _BYTE.fullmatch(token):
            kind = TokenType.BYTE
        elif index in added:
            kind = TokenType.CONTROL if added[index].special else TokenType.USER_DEFINED
        else:
            kind = TokenType.NORMAL
        tokens.append(token)
        types.append(kind)
    return tokens, types


def _special_keys(tokenizer: Tokenizer) -> dict[str, Any]:
    ids = {role: tokenizer.id_for(setting) for role, setting in _ROLES.items()}
    ids |= dict(zip(("eot", "eom"), sorted(tokenizer.stop_ids - {ids["eos"]}, reverse=True)))
    marks = tokenizer.pipeline.encode("a")
    keys = {"add_bos_token": bool(marks.special_tokens_mask[0]), "add_eos_token": bool(marks.special_tokens_mask[-1])}
    if keys["add_bos_token"]:
        ids["bos"] = marks.ids[0]
    return keys | {f"{role}_token_id": index for role, index in ids.items() if index is not None}
