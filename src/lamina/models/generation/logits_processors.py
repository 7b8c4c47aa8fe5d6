"""Logits processors, which favour or forbid a token because of those before it: transformers', in its order."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from lamina.core.memory.numpy_views import Array


def check_count(name: str, value: Any) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if int(value) < 0:
        raise ValueError(f"{name} must be 0 or more, got {value!r}")


def check_number(name: str, value: Any) -> None:
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, got {value!r}")


def _listed(name: str, values: Any, length: int | None = None) -> Sequence[Any]:
    if not isinstance(values, list | tuple) or length not in (None, len(values)):
        raise TypeError(f"{name} must be a list{f' of {length}' if length else ''}, got {values!r:.80}")
    return values


def _check_ids(name: str, ids: Any, fewest: int) -> None:
    if len(_listed(name, ids)) < fewest:
        raise ValueError(f"{name} must be a list of token ids, and is empty")
    for id in ids:
        check_count(f"an id in {name}", id)


@dataclass(frozen=True, kw_only=True)
class LogitsSettings:
    """The defaults change nothing."""

    sequence_bias: Sequence[tuple[Sequence[int], float]] = ()
    repetition_penalty: float = 1.0
    repetition_window: int | None = None  # how many of the last tokens the penalty counts, if not all
    no_repeat_ngram_size: int = 0
    bad_words_ids: Sequence[Sequence[int]] = ()
    min_length: int = 0
    min_new_tokens: int = 0
    suppress_tokens: Sequence[int] = ()
    begin_suppress_tokens: Sequence[int] = ()

    def __post_init__(self) -> None:
        check_number("repetition_penalty", self.repetition_penalty)
        if not 0 < self.repetition_penalty < math.inf:
            raise ValueError(f"repetition_penalty must be above 0, and finite, got {self.repetition_penalty!r}")
        check_count("repetition_window", self.repetition_window or 0)
        for name in "no_repeat_ngram_size", "min_length", "min_new_tokens":
            check_count(name, getattr(self, name))
        for name in "suppress_tokens", "begin_suppress_tokens":
            _check_ids(name, getattr(self, name), 0)
        for word in _listed("bad_words_ids", self.bad_words_ids):
            _check_ids("a word of bad_words_ids", word, 1)
        for pair in _listed("sequence_bias", self.sequence_bias):
            word, bias = _listed("an entry of sequence_bias", pair, 2)
            _check_ids("a word of sequence_bias", word, 1)
            check_number("a bias of sequence_bias", bias)


class _Biases:
    """Numbers that are added to the logit of a word's last token, when the rest of the word has just been written."""

    def __init__(self, words: Iterable[tuple[Sequence[int], float]] = ()) -> None:
        self._after: dict[tuple[int, ...], dict[int, float]] = defaultdict(dict)
        self._lengths: set[int] = set()
        for word, bias in words:
            self.add(word, bias)

    def add(self, word: Sequence[int], bias: float) -> None:
        self._after[tuple(word[:-1])][word[-1]] = bias
        self._lengths.add(len(word) - 1)

    def apply(self, logits: Array, ids: Sequence[int]) -> None:
        for length in self._lengths:
            if length <= len(ids) and (biases := self._after.get(tuple(ids[len(ids) - length :]))):
                tokens = np.fromiter(biases, np.int64)
                exist = tokens < len(logits)
                logits[tokens[exist]] += np.fromiter(biases.values(), np.float32)[exist]


class LogitsProcessor:
    """The tokens of one sequence so far, and what the settings make of them. `end_ids` are those that end a text."""

    def __init__(self, settings: LogitsSettings, prompt: Iterable[int], end_ids: Collection[int]) -> None:
        self._settings, self._ids = settings, list[int]()
        self._seen = np.zeros(0, np.int64)
        self._biases = _Biases(settings.sequence_bias)
        words = [word for word in settings.bad_words_ids if len(word) > 1 or word[0] not in end_ids]
        self._bans = _Biases((word, -math.inf) for word in [*words, *([id] for id in settings.suppress_tokens)])
        self._early_bans = _Biases(([id], -math.inf) for id in end_ids)
        self._first_bans = _Biases(([id], -math.inf) for id in settings.begin_suppress_tokens)
        self.extend(prompt)
        self._first = len(self._ids)
        self._shortest = self._first + settings.min_new_tokens if settings.min_new_tokens else settings.min_length

    def extend(self, tokens: Iterable[int]) -> None:
        settings, ids, start = self._settings, self._ids, len(self._ids)
        ids += tokens
        if size := settings.no_repeat_ngram_size:
            for end in range(max(start + 1, size), len(ids) + 1):
                self._bans.add(ids[end - size : end], -math.inf)
        if settings.repetition_penalty == 1:
            return
        if settings.repetition_window is not None and settings.repetition_window < len(ids):
            self._seen = np.array(ids[len(ids) - settings.repetition_window :], np.int64)
        elif len(ids) != start + 1 or ids[-1] not in self._seen:
            self._seen = np.append(self._seen, np.array(ids[start:], np.int64))

    def apply(self, logits: Array) -> None:
        """Change the logits of the next token, in place."""
        self._biases.apply(logits, self._ids)
        if len(self._seen):
            penalty, repeated = self._settings.repetition_penalty, logits[self._seen]
            logits[self._seen] = np.where(repeated > 0, repeated / penalty, repeated * penalty)
        self._bans.apply(logits, self._ids)
        if len(self._ids) < self._shortest:
            self._early_bans.apply(logits, self._ids)
        if len(self._ids) == self._first:
            self._first_bans.apply(logits, self._ids)
