"""The kinds of vocabulary, each built as a pipeline of the `tokenizers` library."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

from lamina.base.extras import require

Pipeline = Any  # tokenizers.Tokenizer, which is imported late.
SPACE = "▁"  # How SentencePiece writes a space.


class TokenizerError(ValueError):
    """A tokenizer is missing, damaged or of an unknown kind."""


class TokenType(IntEnum):
    """The numbering that SentencePiece and GGUF share."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


@contextmanager
def reporting_damage(name: object) -> Iterator[None]:
    """Name the file in whatever goes wrong while building from it. The library raises plain `Exception`s."""
    try:
        yield
    except (TokenizerError, OSError, ImportError, Warning):
        raise
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise TokenizerError(f"the tokenizer of {name} is damaged: {error}") from error


def byte_level(vocabulary: dict[str, int], merges: Iterable[Any], splitter: Any, whole_words: bool = False) -> Pipeline:
    """BPE over bytes, as in GPT-2. With `whole_words`, a word that is in the vocabulary skips the merges."""
    library = require("tokenizers", "models")
    pipeline = library.Tokenizer(library.models.BPE(vocabulary, pairs(merges), ignore_merges=whole_words))
    pipeline.pre_tokenizer, pipeline.decoder = splitter, library.decoders.ByteLevel()
    return pipeline


def pairs(merges: Iterable[Any]) -> list[tuple[str, ...]]:
    """Merges are published both as "a b" and as ["a", "b"]."""
    found = [tuple(merge.split(" ") if isinstance(merge, str) else merge) for merge in merges]
    if wrong := next((pair for pair in found if len(pair) != 2), None):
        raise ValueError(f"the merge {' '.join(wrong)!r} is not a pair of tokens")
    return found


def sentence_piece(
    pieces: Sequence[str], scores: Sequence[float], types: Sequence[int], *, space_prefix: bool, unigram: bool = False
) -> Pipeline:
    """SentencePiece's BPE or unigram model. The text's start, and the text after a special token, gain a space."""
    library = require("tokenizers", "models")
    normalizers, decoders = library.normalizers, library.decoders
    unknown = types.index(TokenType.UNKNOWN) if TokenType.UNKNOWN in types else None
    has_bytes = TokenType.BYTE in types
    if unigram:
        model = library.models.Unigram(list(zip(pieces, scores)), unknown, has_bytes)
    else:
        vocabulary = {piece: index for index, piece in enumerate(pieces)}
        options = {} if unknown is None else {"unk_token": pieces[unknown]}
        merges = _merges_by_score(pieces, scores, types)
        model = library.models.BPE(vocabulary, merges, fuse_unk=True, byte_fallback=has_bytes, **options)
    pipeline = library.Tokenizer(model)
    writing = [normalizers.Replace(" ", SPACE)]
    reading = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if space_prefix:
        writing.insert(0, normalizers.Prepend(SPACE))
        reading.append(decoders.Strip(" ", 1, 0))
    pipeline.normalizer, pipeline.decoder = normalizers.Sequence(writing), decoders.Sequence(reading)
    return pipeline


def _merges_by_score(pieces: Sequence[str], scores: Sequence[float], types: Sequence[int]) -> list[tuple[str, str]]:
    """SentencePiece joins the neighbours whose union scores best, so every way to cut a piece in two is a merge."""
    ordinary = (TokenType.NORMAL.value, TokenType.USER_DEFINED.value)
    known = {piece: score for piece, score, kind in zip(pieces, scores, types) if kind in ordinary}
    # Among equal scores, as runs of spaces have, the leftmost pair wins: it is the one whose left half has grown.
    ranked = sorted(
        (-score, -cut, piece)
        for piece, score in known.items()
        for cut in range(1, len(piece))
        if piece[:cut] in known and piece[cut:] in known
    )
    return [(piece[:-cut], piece[-cut:]) for _, cut, piece in ranked]


def compose_first(pipeline: Pipeline) -> None:
    """Bring text to Unicode's form NFC before anything else is done to it."""
    normalizers = require("tokenizers", "models").normalizers
    others = [] if pipeline.normalizer is None else [pipeline.normalizer]
    pipeline.normalizer = normalizers.Sequence([normalizers.NFC(), *others])


def composes(pipeline: Pipeline) -> bool:
    """Whether a letter and the accent after it become one character."""
    return pipeline.normalizer is not None and "\u00e9" in pipeline.normalizer.normalize_str("e\u0301")


def mark_tokens(pipeline: Pipeline, tokens: Sequence[str], types: Sequence[int], greedy: Iterable[str] = ()) -> None:
    """Have control and user-defined tokens matched whole in text. `greedy` ones swallow the whitespace after them."""
    added, greedy = require("tokenizers", "models").AddedToken, set(greedy)
    special = {TokenType.UNKNOWN.value: True, TokenType.CONTROL.value: True, TokenType.USER_DEFINED.value: False}
    pipeline.add_tokens(
        [
            added(token, special=special[kind], normalized=False, rstrip=token in greedy)
            for token, kind in zip(tokens, types)
            if kind in special
        ]
    )


def surround(pipeline: Pipeline, first: int | None, last: int | None) -> None:
    """Have `add_special_tokens` put these ids before and after a text."""
    ends = {name: index for name, index in (("first", first), ("last", last)) if index is not None}
    template = [name for name in ("first", "$A", "last") if name == "$A" or name in ends]
    pipeline.post_processor = require("tokenizers", "models").processors.TemplateProcessing(
        single=template,
        pair=template + [f"{name.replace('$A', '$B')}:1" for name in template],
        special_tokens=[
            {"id": name, "ids": [index], "tokens": [pipeline.id_to_token(index)]} for name, index in ends.items()
        ],
    )
