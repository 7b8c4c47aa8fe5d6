"""Special tokens give a conversation its structure. One that a message spells is quoted: it stays text.

Before a template runs, a random tag is put inside each special token in the messages. Taking the tags out of the result
shows which of them the template did not write. Those are then encoded by a pipeline that does not know them.
"""

from __future__ import annotations

import re
import uuid
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any, NamedTuple, SupportsIndex

from lamina.base.extras import require
from lamina.models.tokenizers.vocabularies import Pipeline

# Digits come through a template's filters unchanged.
_TAG = str(uuid.uuid4().int)
# These write a model's own markup, such as its reasoning and its tool calls, and may only not begin or end a turn.
_TRUSTED_ROLES = ("assistant", "system", "developer")
_BRACKETED = re.compile(r"[<\[]\S.*[>\]]")
_NAMES_A_ROLE = re.compile(r"\W+(user|assistant|system)\W+", re.IGNORECASE)


class ChatText(str):
    """Text that knows at which characters a quoted special token starts. So does a sum or a slice of it."""

    quotes: Sequence[int] = ()

    def __add__(self, other: str) -> str:
        return _joined(self, other) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: str) -> str:
        return _joined(other, self) if isinstance(other, str) else NotImplemented

    def __getitem__(self, index: SupportsIndex | slice) -> str:
        kept = range(len(self))[index] if isinstance(index, slice) else range(0)
        return _with_quotes(super().__getitem__(index), sorted(kept.index(at) for at in self.quotes if at in kept))


def quotes_in(text: str) -> Sequence[int]:
    """The positions, in order, at which a quoted special token starts."""
    return text.quotes if isinstance(text, ChatText) else ()


def _with_quotes(text: str, quotes: Sequence[int]) -> str:
    if quotes:
        text = ChatText(text)
        text.quotes = quotes
    return text


def _joined(first: str, second: str) -> str:
    return _with_quotes("".join([first, second]), [*quotes_in(first), *(len(first) + at for at in quotes_in(second))])


def untagged(text: str) -> str:
    """What a template made of tagged messages, with quotes in place of the tags."""
    pieces = text.split(_TAG)
    return _with_quotes("".join(pieces), [end - 1 for end in accumulate(map(len, pieces[:-1]))])


class _Spellings:
    """Finds some special tokens in text, in either case, since a template or a normalizer may change that."""

    def __init__(self, tokens: Iterable[str]) -> None:
        self._whole = {token.lower() for token in tokens}
        self._lengths = sorted({len(token) for token in self._whole})
        # A template may join a text that ends in the start of a special token to one that has the rest.
        self._starts = {token[:end] for token in self._whole for end in range(1, len(token))}
        self._initials = re.compile("|".join({re.escape(token[0]) for token in self._whole}) or "(?!)", re.IGNORECASE)

    def tagged(self, value: Any) -> Any:
        """A copy with the tag after the first character of each special token, in every string at any depth."""
        if isinstance(value, Mapping):
            return {
                self._tagged_name(key): self._tagged_name(each) if key in ("role", "type") else self.tagged(each)
                for key, each in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.tagged(each) for each in value]
        if not isinstance(value, str):
            return value
        end = len(value.rstrip())

        def tag(initial: re.Match[str]) -> str:
            ahead = value[initial.start() : initial.start() + self._lengths[-1]].lower()
            is_whole = any(ahead[:length] in self._whole for length in self._lengths)
            is_cut = initial.start() < end and ahead[: end - initial.start()] in self._starts
            return initial[0] + _TAG * (is_whole or is_cut)

        return self._initials.sub(tag, value)

    def _tagged_name(self, name: Any) -> Any:
        """A template must recognize plain names, even where a special token is a word."""
        return name if isinstance(name, str) and name.isidentifier() else self.tagged(name)


class Token(NamedTuple):
    id: int
    start: int
    end: int


def _tokens_of(encoding: Any) -> list[Token]:
    return [Token(id, *span) for id, span in zip(encoding.ids, encoding.offsets)]


class SpecialTokens:
    """A tokenizer's special tokens, and the other added tokens in brackets that its templates write.

    `between_turns` is what a template puts around the messages of a plain conversation, and the stop tokens.
    """

    def __init__(self, pipeline: Pipeline, templates: Collection[str], between_turns: str) -> None:
        def is_special(token: Any) -> bool:
            is_written = _NAMES_A_ROLE.fullmatch(token.content) or any(token.content in each for each in templates)
            return bool(
                token.content.strip() and (token.special or (is_written and _BRACKETED.fullmatch(token.content)))
            )

        self._pipeline = pipeline
        self._markers = {id: token for id, token in pipeline.get_added_tokens_decoder().items() if is_special(token)}
        self._all = _Spellings(token.content for token in self._markers.values())
        self._of_turns = _Spellings(
            token.content
            for token in self._markers.values()
            if _NAMES_A_ROLE.fullmatch(token.content) or (token.special and token.content in between_turns)
        )

    def tagged(self, value: Any, role: Any = None) -> Any:
        """A message or other data for a template, with a tag in each special token that its author may not write."""
        return (self._of_turns if role in _TRUSTED_ROLES else self._all).tagged(value)

    def quoted(self, text: str, role: str) -> str:
        """A text as it would be in a message with this role."""
        return untagged(self.tagged(text, role))

    def tokens(self, quoting: str, encoding: Any) -> Iterator[Token]:
        """The tokens of a text's encoding, in which each stretch that has a quoted special token is encoded again."""
        text, quotes = str(quoting), quotes_in(quoting)

        def is_quoted(token: Token) -> bool:
            return token.id in self._markers and bisect_left(quotes, token.start) < bisect_left(quotes, token.end)

        def is_structure(token: Token) -> bool:
            """Whether it was put around the text, or is special by right. The unknown token stands for other text."""
            special = self._markers.get(token.id)
            is_spelled = special is not None and special.content in text[token.start : token.end]
            return not token.end or (is_spelled and not is_quoted(token))

        runs = [list(run) for _, run in groupby(_tokens_of(encoding), is_structure)]
        for number, run in enumerate(runs):
            if not any(map(is_quoted, run)):
                yield from run
                continue
            start = runs[number - 1][-1].end if number else 0
            end = runs[number + 1][0].start if number + 1 < len(runs) else 0
            for token in self._as_text(text[start : end or None], start):
                # A vocabulary may have the special token as an ordinary word too.
                yield from self._letters(token, text) if is_quoted(token) else [token]

    def _as_text(self, text: str, start: int) -> list[Token]:
        pipeline, own_ids, tag = self._plain_pipeline
        # Some pipelines put a space at the start of a text, and not after a special token. The tag stands in for one.
        lead = tag if start else ""
        tokens, shift = _tokens_of(pipeline.encode(lead + text))[bool(lead) :], start - len(lead)
        return [Token(own_ids.get(id, id), first + shift, last + shift) for id, first, last in tokens]

    def _letters(self, token: Token, text: str) -> list[Token]:
        return [letter for at in range(token.start, token.end) for letter in self._as_text(text[at], at)]

    @cached_property
    def _plain_pipeline(self) -> tuple[Pipeline, dict[int, int], str]:
        """A pipeline without the special tokens, the model's id for each of its added tokens, and the tag it knows.

        A pickle takes this to a process whose `_TAG` is another.
        """
        library = require("tokenizers", "models")
        pipeline = library.Tokenizer(self._pipeline.model)
        for stage in "normalizer", "pre_tokenizer":
            if getattr(self._pipeline, stage) is not None:
                setattr(pipeline, stage, getattr(self._pipeline, stage))
        words = {
            id: token for id, token in self._pipeline.get_added_tokens_decoder().items() if id not in self._markers
        }
        pipeline.add_tokens([*words.values(), library.AddedToken(_TAG, normalized=False)])
        return pipeline, {pipeline.token_to_id(token.content): id for id, token in words.items()}, _TAG
