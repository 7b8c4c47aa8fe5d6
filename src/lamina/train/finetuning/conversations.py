"""A conversation as the text that a model learns: each answer after just what a chat would give the model.

The texts are only added and sliced, since that keeps the special tokens which a message spells as text.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from lamina.models.tokenizers.special_tokens import quotes_in
from lamina.models.tokenizers.tokenizer import Tokenizer
from lamina.train.finetuning.lost_words import check_context, check_tools, end_of_calls, end_of_words
from lamina.train.finetuning.messages import Message, function_of, is_answer

# A text, and the characters at which each of its answers starts and ends.
Marked: TypeAlias = tuple[str, list[tuple[int, int]]]

_OPEN, _CLOSE = "<think>", "</think>"
# A prompt may open the reasoning for the model, or close it again to switch it off.
_OPENER = re.compile(rf"({_OPEN}\s*)?{_CLOSE}\s*\Z|{_OPEN}\s*\Z")


def conversations(messages: Sequence[Message], tools: Any, tokenizer: Tokenizer) -> list[Marked]:
    """One text holds all the answers, unless the template rewrites earlier turns, as it may to drop their reasoning."""
    stops = [stop for id in tokenizer.stop_ids if (stop := tokenizer.decode([id]))]
    messages, errors = [_without_stop(message, stops) for message in messages], []
    for spelled in _spellings(messages):
        try:
            return list(_Conversation(messages, spelled, tools, tokenizer, stops).texts())
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def _without_stop(message: Message, stops: list[str]) -> Message:
    """Some data ends each answer with the token that the template is about to add."""
    content = message["content"].rstrip()
    stop = next((stop for stop in stops if content.endswith(stop) and message["role"] == "assistant"), None)
    return message if stop is None else message | {"content": content.removesuffix(stop)}


def _spellings(messages: list[Message]) -> Iterator[list[Message]]:
    """Some templates see a tool call only in OpenAI's exact form, and some only in a message whose content is null."""

    def exact(call: Any) -> Any:
        arguments = (function := function_of(call)).get("arguments", {})
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        return {"type": "function"} | dict(call) | {"function": {"name": function["name"], "arguments": text}}

    yield messages
    for blank in ("", None) if any("tool_calls" in message for message in messages) else ():
        yield [
            each | {"tool_calls": list(map(exact, each["tool_calls"])), "content": each["content"] or blank}
            if "tool_calls" in each
            else each
            for each in messages
        ]


def _shared_length(first: str, second: str) -> int:
    return next((at for at, pair in enumerate(zip(first, second)) if pair[0] != pair[1]), min(len(first), len(second)))


def _stripped(text: str) -> str:
    return text[len(text) - len(text.lstrip()) :]


def _split(text: str) -> tuple[str, str]:
    """A text's reasoning with its tags and the space after them, and the rest."""
    rest = _stripped(text[text.rfind(_CLOSE) + len(_CLOSE) :]) if _CLOSE in text else text
    return text[: len(text) - len(rest)], rest


def _inside(reasoning: str) -> str:
    """Reasoning without its opening tag."""
    opening = re.match(rf"(\s*{_OPEN}\n*)+", reasoning)
    return reasoning[opening.end() :] if opening else reasoning


def _continuing(prompt: str, answer: str) -> str:
    """An answer without a first tag that the prompt has written already."""
    tag = re.match(r"\s*(<[^\s>]+>|\[[^\s\]]+\])\n*", answer)
    return answer[tag.end() :] if tag and prompt.rstrip().endswith(tag[1]) else answer


class _Conversation:
    """`spelled` is the same `messages` as the template gets them."""

    def __init__(
        self, messages: list[Message], spelled: list[Message], tools: Any, tokenizer: Tokenizer, stops: list[str]
    ) -> None:
        self.messages, self.spelled, self.tools, self.tokenizer, self.stops = messages, spelled, tools, tokenizer, stops

    def _rendered(self, count: int, asks: bool) -> str:
        return self.tokenizer.apply_chat_template(self.spelled[:count], asks, tools=self.tools)

    def texts(self) -> Iterator[Marked]:
        text, answers, checked = "", list[tuple[int, int]](), 0
        for number, message in enumerate(self.messages):
            if not number or not is_answer(message):
                continue
            prompt, written = self._turn(message, self._rendered(number, True), self._rendered(number + 1, False))
            check_tools(None if text else self.tools, prompt)
            is_continued = prompt.startswith(text)
            start = len(text) if is_continued else _shared_length(text, prompt)
            check_context(list(enumerate(self.messages[checked:number], checked + 1)), prompt, start)
            if not is_continued:
                yield text, answers
                answers = []
            text, checked = prompt + self._ended(message, prompt, written, number + 1), number + 1
            answers.append((len(prompt), len(text)))
        yield text, answers

    def _turn(self, message: Message, prompt: str, whole: str) -> tuple[str, str]:
        """The prompt, and what the model should write after it. `whole` is the conversation with the answer."""
        opener = _OPENER.search(prompt)
        if opener and opener.start() in quotes_in(prompt):
            opener = None
        stem, content = prompt[: opener.start()] if opener else prompt, self._quoted(message["content"])
        if whole.startswith(stem):
            body = whole[len(stem) :]
        elif "tool_calls" in message:
            body = _after_last_words(stem, whole)
        else:
            body = _continuing(stem, content)
        reasoning, rest = self._reasoning(message, content, bool(opener)), _split(body)[1]
        if not opener:  # the template may drop the reasoning even of the last turn
            is_kept = _inside(reasoning).rpartition(_CLOSE)[0].strip() in body
            return prompt, body if is_kept else reasoning + _stripped(rest)
        if _CLOSE in opener[0]:  # an answer with reasoning is one for which that was switched on
            return (stem, f"{_OPEN}\n" + _inside(reasoning) + _stripped(rest)) if reasoning else (prompt, rest)
        is_unclosed = not reasoning and _CLOSE not in content and _inside(content) != content
        return prompt, ("" if is_unclosed else _inside(reasoning or f"{_CLOSE}\n\n")) + _stripped(_inside(rest))

    def _quoted(self, text: str) -> str:
        return self.tokenizer._markers.quoted(text, "assistant")

    def _reasoning(self, message: Message, content: str, is_opened: bool) -> str:
        """A message's reasoning in its tags. That of a field of its own is put there only for a model that has them."""
        inline = _split(content)[0]
        if _inside(inline).rpartition(_CLOSE)[0].strip():
            return inline
        has_tags = is_opened or any(_CLOSE in template for template in self.tokenizer.templates.values())
        apart = message.get("reasoning_content", "").strip()
        return f"{_OPEN}\n" + self._quoted(apart) + f"\n{_CLOSE}\n\n" if apart and has_tags else ""

    def _ended(self, message: Message, prompt: str, written: str, number: int) -> str:
        """What is written, once it is known to have every word, up to and with the token that ends the turn."""
        what = f"message {number} (assistant)"
        after = max(
            end_of_words(message.get("reasoning_content", ""), written, 0, f"the reasoning of {what}"),
            end_of_words(_continuing(prompt, message["content"]), written, 0, what),
            end_of_calls(message, written, 0, what),
        )
        found = (x for stop in self.stops for x in re.compile(re.escape(stop)).finditer(written, after))
        if ends := [match.end() for match in found if match.start() not in quotes_in(written)]:
            return written[: min(ends)]
        end = self.tokenizer.eos_id if self.tokenizer.end_of_turn is None else self.tokenizer.end_of_turn
        return written if end is None else written[: len(written.rstrip("\n"))] + self.tokenizer.decode([end])


def _after_last_words(prompt: str, whole: str) -> str:
    """The last turn of a conversation whose earlier turns the template writes otherwise when it asks for an answer."""
    ending = prompt[-32:]
    if whole.count(ending) != prompt.count(ending):
        raise ValueError("the chat template writes this tool call after another prompt than it would ask for it with")
    return whole[whole.rfind(ending) + len(ending) :]
