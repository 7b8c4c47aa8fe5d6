"""`LanguageModel`: generating, streaming and chatting, for any causal model."""

from __future__ import annotations

import warnings
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from numbers import Integral
from time import perf_counter
from typing import Any, TypedDict, Unpack, overload

import numpy as np

from lamina.core.memory.numpy_views import Array
from lamina.core.tensor import Tensor
from lamina.models.causal_model import CausalModel
from lamina.models.generation.decoding import DecodeStatePool
from lamina.models.generation.logits_processors import check_count
from lamina.models.generation.sampling import Sampler
from lamina.models.generation.sampling_defaults import (
    choose_sampling,
    defaults_as_config,
    defaults_in_config,
    defaults_in_gguf,
)
from lamina.models.generation.streaming import Report, StopStrings, Stream
from lamina.models.loading.saving import Files, json_file

Ids = Sequence[int] | Tensor | Array
Message = Mapping[str, Any]

NEW_TOKENS, REPLY_TOKENS = 256, 2048


class Options(TypedDict, total=False):
    """The keywords of `generate`, `stream` and `chat`. A sampling setting that is None or absent is the model's."""

    max_new_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    no_repeat_ngram_size: int | None
    suppress_tokens: Sequence[int] | None
    begin_suppress_tokens: Sequence[int] | None
    bad_words_ids: Sequence[Sequence[int]] | None
    sequence_bias: Sequence[tuple[Sequence[int], float]] | None
    min_new_tokens: int | None
    seed: int | None
    stop: str | Iterable[str | int] | None
    ignore_eos: bool


class LanguageModel(CausalModel):
    """A causal model that generates. A family builds its layers and `lm_head`, and defines `hidden_states`."""

    companion_files = ("generation_config.json",)

    @cached_property
    def sampling_defaults(self) -> dict[str, Any]:
        """The sampling settings that were published with the model. Changing them changes later calls."""
        if self.source is None:
            return {}
        if self.source.gguf_file is not None:
            return defaults_in_gguf(self.source.gguf_file.metadata)
        config = self.source.json("generation_config.json")
        return defaults_in_config(self.source.json("config.json") or {} if config is None else config)

    @property
    def stop_ids(self) -> frozenset[int]:
        """The tokens with which the model ends a text or a turn."""
        return self.tokenizer.stop_ids if self._has_tokenizer() else self._configured_stop_ids()

    def _configured_stop_ids(self) -> frozenset[int]:
        configs = [self.config.to_json(), self.source and self.source.json("generation_config.json")]
        named = [config.get("eos_token_id") for config in configs if config]
        return frozenset(
            token for each in named for token in (each if isinstance(each, list) else [each]) if _is_id(token)
        )

    def _settings_files(self) -> Files:
        """`generation_config.json` is written anew if a copy of the source's would not say all."""
        is_from_gguf = self.source is not None and self.source.gguf_file is not None
        listed = self.tokenizer._listed_stop_ids if self._has_tokenizer() else frozenset()
        if not (is_from_gguf or listed - self._configured_stop_ids() or self._was_changed("sampling_defaults", dict)):
            return super()._settings_files()
        original = self.source.json("generation_config.json") if self.source else None
        config = defaults_as_config(self.sampling_defaults, original)
        config["eos_token_id"] = sorted(self.stop_ids) or None
        return super()._settings_files() | {"generation_config.json": json_file(config)}

    @overload
    def generate(self, prompt: str, **options: Unpack[Options]) -> str: ...
    @overload
    def generate(self, prompt: Ids, **options: Unpack[Options]) -> list[int]: ...
    def generate(self, prompt: str | Ids, **options: Unpack[Options]) -> str | list[int]:
        """What follows the prompt: text for text, and a list of the new ids for ids.

        It ends after `max_new_tokens` (256, or None for no limit), before a `stop` string or id, and before the model's
        end of text unless `ignore_eos`. `temperature` 0 is greedy. An option that is not given comes from
        `sampling_defaults`. A `seed`, or else `lamina.manual_seed`, makes the draws repeatable.
        """
        items = self._drained(self.stream(prompt, **options))
        return "".join(items) if isinstance(prompt, str) else items

    @overload
    def stream(self, prompt: str, **options: Unpack[Options]) -> Stream[str]: ...
    @overload
    def stream(self, prompt: Ids, **options: Unpack[Options]) -> Stream[int]: ...
    def stream(self, prompt: str | Ids, **options: Unpack[Options]) -> Stream[Any]:
        """`generate` as an iterator, over whole characters for text and over ids for ids."""
        ids = self.tokenizer.encode(prompt) if isinstance(prompt, str) else _as_ids(prompt)
        run = _Run(self, ids, options, NEW_TOKENS)
        return Stream(run.text() if isinstance(prompt, str) else run.ids(), run.report)

    def chat(self, messages: Sequence[Message], **options: Unpack[Options]) -> str:
        """The reply to messages such as `{"role": "user", "content": "Hello"}`, in the model's own template.

        The options are `generate`'s, and `max_new_tokens` defaults to 2,048.
        """
        return "".join(self._drained(self.stream_chat(messages, **options)))

    def stream_chat(self, messages: Sequence[Message], **options: Unpack[Options]) -> Stream[str]:
        """`chat` as an iterator over pieces of the reply."""
        run = _Run(self, self.chat_ids(messages), options, REPLY_TOKENS)
        return Stream(_without_leading_space(run.text()), run.report)

    def chat_ids(self, messages: Sequence[Message]) -> list[int]:
        """The prompt that `chat` makes of the messages."""
        _check_messages(messages)
        return self.tokenizer.encode_chat(messages)

    def _drained(self, stream: Stream[Any]) -> list[Any]:
        items = list(stream)
        if stream.report.ending == "context":
            message = f"the context of {self.context:,} tokens is full after {stream.report.new_tokens:,} new ones"
            warnings.warn(message, stacklevel=3)
        return items


class _Run:
    """One generation. Making it checks the arguments, so that a stream fails when it is asked for and not later."""

    def __init__(self, model: LanguageModel, prompt: list[int], options: Options, usual_limit: int) -> None:
        if unknown := sorted(options.keys() - Options.__annotations__.keys()):
            raise TypeError(f"unknown option {unknown[0]!r}; the options are {', '.join(Options.__annotations__)}")
        self._model, self._prompt = model, _checked_prompt(model, prompt)
        settings: dict[str, Any] = dict(options)
        defaults, seed, stop = model.sampling_defaults, settings.pop("seed", None), settings.pop("stop", None)
        self._limit = settings.pop("max_new_tokens", _published_limit(defaults, len(self._prompt), usual_limit))
        for name, count in ("max_new_tokens", self._limit), ("seed", seed):
            if count is not None:
                check_count(name, count)
        self._stop_strings, self._stop_ids = _split_stops(defaults.get("stop_strings") if stop is None else stop)
        self._end_ids = frozenset[int]() if settings.pop("ignore_eos", False) else model.stop_ids
        sampling = choose_sampling(defaults, settings, is_seeded=seed is not None)
        self._sampler = Sampler(sampling, self._prompt, seed, self._end_ids)
        self.report = Report(len(self._prompt))

    def _tokens(self) -> Generator[int, None, None]:
        model, report, prompt = self._model, self.report, self._prompt
        if self._limit == 0:
            report.ending = "length"
            return
        room = max(model.context - len(prompt), 1)  # a prompt that fills the context still has a successor
        with vars(model).setdefault("_shelf", DecodeStatePool()).borrow(model) as state:
            start = perf_counter()
            report.reused_tokens = state.keep_prefix_of(model, prompt)
            token = self._sampler(state.prefill(model, prompt[report.reused_tokens :]))
            report.prompt_seconds = perf_counter() - start
            while token not in self._end_ids and token not in self._stop_ids:
                report.new_tokens += 1
                yield token
                if report.new_tokens in (self._limit, room):
                    report.ending = "length" if report.new_tokens == self._limit else "context"
                    return
                start = perf_counter()
                token = self._sampler(state.step(model, token))
                if report.new_tokens > 1:
                    report.timed_steps += 1
                    report.step_seconds += perf_counter() - start
            report.ending = "stop" if token in self._stop_ids else "end"

    def _tokens_with_text(self) -> Generator[tuple[int | None, str], None, None]:
        """Each token and the text that it completes, and at last no token and the text that was held back."""
        decoder, stops = self._model.tokenizer.decoder(), StopStrings(self._stop_strings)
        with closing(self._tokens()) as tokens:
            for token in tokens:
                yield token, stops.push(decoder.push(token))
                if stops.is_met:
                    break
        yield None, stops.finish(decoder.finish())
        if stops.is_met:
            self.report.ending = "stop"

    def text(self) -> Generator[str, None, None]:
        return (text for _, text in self._tokens_with_text() if text)

    def ids(self) -> Generator[int, None, None]:
        if not self._stop_strings:
            return self._tokens()
        return (token for token, _ in self._tokens_with_text() if token is not None)


def _published_limit(defaults: Mapping[str, Any], prompt_tokens: int, usual: int) -> int:
    """`max_length` counts the prompt too. It is often just the model's context, so it only lowers the usual limit."""
    check_count("max_length", total := defaults.get("max_length") or 0)
    return defaults.get("max_new_tokens") or (min(total - prompt_tokens, usual) if total > prompt_tokens else usual)


def _without_leading_space(pieces: Generator[str, None, None]) -> Generator[str, None, None]:
    """SentencePiece starts a reply's first word with a space, which is no part of the reply."""
    if first := next(pieces, "").removeprefix(" "):
        yield first
    yield from pieces


def _is_id(value: Any) -> bool:
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


def _as_ids(prompt: Any) -> list[int]:
    if isinstance(prompt, Tensor | np.ndarray):
        if prompt.ndim == 2 and len(prompt) == 1:
            prompt = prompt[0]
        if prompt.ndim != 1:
            raise ValueError(f"a prompt is one sequence of ids, got the shape {tuple(prompt.shape)}")
        prompt = prompt.tolist()
    if not isinstance(prompt, Sequence) or isinstance(prompt, bytes | bytearray):
        raise TypeError(f"a prompt is a string or a sequence of token ids, got {type(prompt).__name__}")
    for item in prompt:
        if not _is_id(item):
            hint = "; for messages, use chat" if isinstance(item, Mapping) else ""
            raise TypeError(
                f"a prompt is one string or one sequence of ids, but this holds a {type(item).__name__}{hint}"
            )
    return list(map(int, prompt))


def _checked_prompt(model: LanguageModel, ids: list[int]) -> list[int]:
    if not ids:
        if model.tokenizer.bos_id is None:
            raise ValueError("the prompt is empty, and this model has no beginning-of-text token to start from")
        return [model.tokenizer.bos_id]
    if len(ids) > model.context:
        raise ValueError(f"the prompt has {len(ids):,} tokens, but the model's context holds {model.context:,}")
    for token in min(ids), max(ids):
        if not 0 <= token < model.vocab_size:
            raise ValueError(f"the prompt holds the id {token}, but the model's ids are 0 to {model.vocab_size - 1}")
    return ids


def _split_stops(stop: Any) -> tuple[list[str], frozenset[int]]:
    if stop is None:
        return [], frozenset()
    stops = list(stop) if isinstance(stop, Iterable) and not isinstance(stop, str | bytes) else [stop]
    for each in stops:
        if not (isinstance(each, str) or _is_id(each)):
            raise TypeError(f"stop takes strings and token ids, got {each!r}")
        if each == "":
            raise ValueError("a stop string cannot be empty")
    return [each for each in stops if isinstance(each, str)], frozenset(filter(_is_id, stops))


def _check_messages(messages: Any) -> None:
    example = '[{"role": "user", "content": "Hello"}]'
    if isinstance(messages, str) or not isinstance(messages, Sequence):
        raise TypeError(f"chat takes a list of messages, such as {example}, got {type(messages).__name__}")
    if not messages:
        raise ValueError(f"chat needs at least one message, such as {example}")
    for number, message in enumerate(messages):
        if not isinstance(message, Mapping) or "role" not in message or not message.keys() & {"content", "tool_calls"}:
            raise ValueError(f"message {number} needs a role and a content, as in {example}")
