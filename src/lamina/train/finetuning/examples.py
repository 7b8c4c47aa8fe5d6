"""From records to tokens, each marked as given or as one to learn."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lamina.core.memory.numpy_views import Array
from lamina.models.tokenizers.tokenizer import Tokenizer
from lamina.train.finetuning.conversations import conversations
from lamina.train.finetuning.lost_words import check_tokens
from lamina.train.finetuning.records import DataError, Record


class Example(NamedTuple):
    """A sequence that ends in a token to learn. The first is never one, since nothing comes before it."""

    ids: Array
    is_learned: Array


@dataclass
class Examples:
    """The examples of each record, or of each window of a document, and the places of those that were too long."""

    groups: list[list[Example]] = field(default_factory=list)
    truncated: list[str] = field(default_factory=list)
    # How many of the truncated ones kept nothing of an answer, and were left out.
    dropped: int = 0
    # The place of each answer that was left out because it is empty.
    empty: list[str] = field(default_factory=list)


def tokenize(records: Iterable[Record], tokenizer: Tokenizer, max_length: int, chat: bool) -> Examples:
    """`chat` puts messages in the tokenizer's template, and otherwise they are joined as plain text."""
    found = Examples()
    for record in records:
        found.empty += [record.place] * record.empty
        if not (record.text or record.messages):
            continue
        try:
            whole = list(_examples(record, tokenizer, chat))
        except ValueError as error:
            raise DataError(f"{record.place}: {error}") from None
        if record.is_document:
            found.groups += [[window] for window in _windows(whole[0], max_length)]
            continue
        kept = [cut for example in whole if (cut := _cut(example, max_length))]
        if any(len(example.ids) > max_length for example in whole):
            found.truncated.append(record.place)
            found.dropped += not kept
        if kept:
            found.groups.append(kept)
    return found


def _cut(example: Example, length: int) -> Example | None:
    end = max(np.flatnonzero(example.is_learned[:length]), default=0) + 1
    return Example(example.ids[:end], example.is_learned[:end]) if end > 1 else None


def _windows(document: Example, length: int) -> Iterator[Example]:
    """Windows of even lengths. Each starts with the last token of the one before, so that every token is learned."""
    last = len(document.ids) - 1
    for start, end in pairwise(np.linspace(0, last, 1 + -(-last // (length - 1))).round().astype(int)):
        yield Example(document.ids[start : end + 1], np.arange(end + 1 - start) > 0)


def _examples(record: Record, tokenizer: Tokenizer, chat: bool) -> Iterator[Example]:
    if record.messages and chat:
        for text, answers in conversations(record.messages, record.tools, tokenizer):
            yield _marked(tokenizer, text, answers, add_special_tokens=False)
        return
    if record.tools or (record.messages and record.separator is None):
        what = "tools" if record.tools else "messages"
        raise ValueError(f'{what} need a chat template; without one, give "prompt" and "completion", or "text"')
    # The separator is learned with the answer, since whoever asks will not type it.
    *given, answer = [message["content"] for message in record.messages] or [record.text]
    prompt = "\n".join(given)
    text = prompt + (record.separator or "") + answer
    ids, is_learned = _marked(tokenizer, text, [(len(prompt), len(text))], add_special_tokens=True)
    if (end := tokenizer.eos_id) is not None:
        ids, is_learned = (ids, is_learned) if ids[-1] == end else (np.append(ids, end), np.append(is_learned, True))
        is_learned[-1] = True
    yield Example(ids, is_learned)


def _marked(tokenizer: Tokenizer, text: str, spans: Sequence[tuple[int, int]], add_special_tokens: bool) -> Example:
    """A text's tokens, of which those that reach into a span of characters are learned."""
    ids, offsets = tokenizer.encode_with_offsets(text, add_special_tokens)
    check_tokens(tokenizer, text, ids)
    starts, ends = np.array(offsets).reshape(-1, 2).T
    is_learned = np.any([(ends > start) & (np.minimum(starts, ends - 1) < end) for start, end in spans], axis=0)
    is_learned[:1] = False
    return Example(np.array(ids, np.int64), is_learned)
