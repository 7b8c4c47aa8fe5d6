"""A chat that remembers its turns, and forgets the oldest when the model's context is full."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from typing import Unpack

from lamina.models.generation.language_model import LanguageModel, Message, Options
from lamina.models.generation.streaming import Stream


class Conversation:
    """Turns with one model. The options are `generate`'s, and hold for every reply."""

    def __init__(self, model: LanguageModel, system: str | None = None, **options: Unpack[Options]) -> None:
        self.model, self.system, self.options = model, system, options
        # What the user said, and the reply.
        self.turns: list[tuple[str, str]] = []
        self.dropped_turns = 0
        # This computes nothing. A missing template or a bad option shows now, and not after the first message.
        model.stream_chat(self._messages(0, "Hi"), **options).close()

    def _messages(self, first_turn: int, text: str) -> list[Message]:
        said = [] if self.system is None else [("system", self.system)]
        for question, answer in self.turns[first_turn:]:
            said += [("user", question), ("assistant", answer)]
        return [{"role": role, "content": content} for role, content in [*said, ("user", text)]]

    def _turns_to_drop(self, text: str) -> int:
        """None while there is room for a reply, and then enough to free half of the context.

        What remains after a drop has to be read again, so it is better done rarely.
        """
        context = self.model.context
        room = min(self.options.get("max_new_tokens") or context, context // 4)
        for count in range(len(self.turns)):
            if len(self.model.chat_ids(self._messages(count, text))) <= (context // 2 if count else context - room):
                return count
        return len(self.turns)

    def reply(self, text: str) -> Stream[str]:
        """Say something. The reply joins the turns as far as it is read; a message that is refused changes nothing."""
        count = self._turns_to_drop(text)
        stream = self.model.stream_chat(self._messages(count, text), **self.options)
        del self.turns[:count]
        self.dropped_turns += count
        return Stream(self._recorded(text, stream), stream.report)

    def _recorded(self, text: str, stream: Stream[str]) -> Generator[str, None, None]:
        pieces = []
        try:
            with closing(stream):
                for piece in stream:
                    pieces.append(piece)
                    yield piece
        finally:
            if pieces or stream.report.ending:
                self.turns.append((text, "".join(pieces)))
