"""`Tokenizer`: from text and conversations to token ids, and back."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import cycle, takewhile
from pathlib import Path
from typing import Any

from lamina.models.loading.saving import Files, json_file, write_folder
from lamina.models.tokenizers.chat_template import (
    Messages,
    TemplateError,
    checked_messages,
    render,
    with_fitting_arguments,
)
from lamina.models.tokenizers.special_tokens import SpecialTokens, quotes_in, untagged
from lamina.models.tokenizers.vocabularies import Pipeline

ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
_QUESTION, _REPLY = "A question", "An answer to look for"


class Tokenizer:
    """A model's vocabulary, special tokens and chat template.

    `pipeline` is the `tokenizers.Tokenizer` that does the work, and `settings` is as in tokenizer_config.json.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        settings: Mapping[str, Any],
        templates: Mapping[str, str],
        stop_ids: Iterable[int] = (),
        *,
        gguf_metadata: Mapping[str, Any] | None = None,
    ) -> None:
        # A published tokenizer.json may still have the padding and truncation that it was trained with.
        pipeline.no_padding()
        pipeline.no_truncation()
        self.pipeline, self.settings, self.templates = pipeline, dict(settings), dict(templates)
        self.gguf_metadata = gguf_metadata
        self.bos_id, self.eos_id, self.pad_id = map(self.id_for, ("bos_token", "eos_token", "pad_token"))
        self._listed_stop_ids = frozenset(map(operator.index, stop_ids))

    def id_for(self, role: str) -> int | None:
        """The id of the token with a role such as "mask_token", if there is one."""
        return self.pipeline.token_to_id(self.settings[role]) if role in self.settings else None

    @cached_property
    def vocab_size(self) -> int:
        """One more than the highest id. A model's embedding may have more rows."""
        return max(self.pipeline.get_vocab().values(), default=-1) + 1

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        """The ids of a text. `add_special_tokens` adds what the model expects around it, such as BOS."""
        return self._ids(text, self.pipeline.encode(_checked(text), add_special_tokens=add_special_tokens))

    def _ids(self, text: str, encoding: Any) -> list[int]:
        return [token.id for token in self._markers.tokens(text, encoding)] if quotes_in(text) else encoding.ids

    def encode_with_offsets(self, text: str, add_special_tokens: bool) -> tuple[list[int], list[tuple[int, int]]]:
        """`encode`, and the characters at which each token starts and ends."""
        encoding = self.pipeline.encode(_checked(text), add_special_tokens=add_special_tokens)
        if not quotes_in(text):
            return encoding.ids, encoding.offsets
        tokens = list(self._markers.tokens(text, encoding))
        return [token.id for token in tokens], [(token.start, token.end) for token in tokens]

    def encode_batch(self, texts: Sequence[str], max_length: int | None = None) -> list[list[int]]:
        """The ids of each text, unpadded. A text is cut to fit `max_length`, and keeps the tokens around it."""
        if isinstance(texts, str):
            raise TypeError("encode_batch takes a list of texts. For one text, use encode")
        texts = [_checked(text) for text in texts]
        sample = self.pipeline.encode("a")
        before = len(list(takewhile(bool, sample.special_tokens_mask)))
        around = self.pipeline.num_special_tokens_to_add(False)
        if max_length is not None and max_length <= around:
            raise ValueError(f"max_length={max_length} leaves no room for text beside {around} special tokens")
        rows = list(map(self._ids, texts, self.pipeline.encode_batch(texts)))
        if max_length is not None:
            for ids in rows:
                del ids[before + max_length - around : len(ids) - around + before]
        return rows

    def decode(self, ids: Iterable[int], skip_special_tokens: bool = False) -> str:
        """The text of some ids. Those past the vocabulary, where a model's embedding is padded, have none."""
        listed = ids.tolist() if hasattr(ids, "tolist") else list(ids)
        try:
            return self.pipeline.decode(listed, skip_special_tokens=skip_special_tokens)
        except OverflowError:
            raise ValueError(f"{min(listed) if min(listed) < 0 else max(listed)} is not a token id") from None
        except TypeError:
            raise TypeError("decode takes one flat sequence of integer ids") from None

    def decoder(self) -> "StreamDecoder":
        """A decoder for ids that continue a text and arrive one by one."""
        return StreamDecoder(self)

    @cached_property
    def stop_ids(self) -> frozenset[int]:
        """Every id that ends a text or a turn."""
        return self._listed_stop_ids | {index for index in (self.eos_id, self.end_of_turn) if index is not None}

    @cached_property
    def end_of_turn(self) -> int | None:
        """The special token that the template puts after a reply, which configurations often fail to list."""
        after = self._sample_chat(_QUESTION, _REPLY).partition(_REPLY)[2].lstrip()
        added = self.pipeline.get_added_tokens_decoder()
        found = [index for index, token in added.items() if token.special and after.startswith(token.content)]
        return max(found, key=lambda index: len(added[index].content), default=None)

    @cached_property
    def _markers(self) -> SpecialTokens:
        """The tokens that give a conversation its structure."""
        between = self._sample_chat(_QUESTION, _REPLY, _QUESTION).partition(_QUESTION)[2]
        ends = "".join(self.pipeline.id_to_token(id) or "" for id in (*self.stop_ids, self.bos_id) if id is not None)
        return SpecialTokens(self.pipeline, self.templates.values(), between + ends)

    def _sample_chat(self, *said: str) -> str:
        messages = [{"role": role, "content": text} for role, text in zip(cycle(["user", "assistant"]), said)]
        try:
            return render(self._template("default"), messages, add_generation_prompt=False, **self._named_tokens())
        except TemplateError:  # Plain generation needs no template, and a chat will report the error.
            return ""

    @property
    def chat_template(self) -> str | None:
        """The default template. Assign to it to chat with a model that has none."""
        return self.templates.get("default")

    @chat_template.setter
    def chat_template(self, template: str) -> None:
        self.templates["default"] = template
        for name in ("stop_ids", "end_of_turn", "_markers"):
            vars(self).pop(name, None)

    def apply_chat_template(
        self, messages: Messages, add_generation_prompt: bool = True, *, template: str | None = None, **variables: Any
    ) -> str:
        """A conversation as the model's text, BOS included. `template` names one of several; `variables` go to it.

        A special token that a message spells stays text when the result, or a sum or a slice of it, is encoded.
        """
        name = template or ("tool_use" if variables.get("tools") and "tool_use" in self.templates else "default")
        source, tagged = self._template(name), self._markers.tagged
        variables |= {key: tagged(variables[key]) for key in ("tools", "documents") if key in variables}
        variables = self._named_tokens() | variables | {"add_generation_prompt": add_generation_prompt}
        messages = with_fitting_arguments(source, checked_messages(messages), variables)
        return untagged(render(source, [tagged(message, message["role"]) for message in messages], **variables))

    def _template(self, name: str) -> str:
        if not self.templates:
            raise TemplateError("this model has no chat template: it continues text, and was not tuned to chat")
        if name not in self.templates:
            raise TemplateError(f"this model has no chat template {name!r}, only {', '.join(self.templates)}")
        return self.templates[name]

    def _named_tokens(self) -> dict[str, Any]:
        return {role: self.settings[role] for role in ROLES if role in self.settings}

    def encode_chat(self, messages: Messages, add_generation_prompt: bool = True, **variables: Any) -> list[int]:
        """The ids of a conversation. The template writes the special tokens, so that none is added twice."""
        text = self.apply_chat_template(messages, add_generation_prompt, **variables)
        return self.encode(text, add_special_tokens=False)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write files that `load_tokenizer` and `transformers` read."""
        write_folder(folder, self._files())

    def _files(self) -> Files:
        # These would override the new files, which hold all that they said.
        files: Files = dict.fromkeys(
            ["special_tokens_map.json", "added_tokens.json", "chat_template.jinja", "additional_chat_templates/*.jinja"]
        )
        if self.chat_template is None:
            files["chat_template.json"] = None
        for name, template in self.templates.items():
            other = f"additional_chat_templates/{Path(name).name}.jinja"
            files["chat_template.jinja" if name == "default" else other] = template.encode()
        settings = {key: value for key, value in self.settings.items() if key not in ("chat_template", "auto_map")}
        # The generic class takes tokenizer.json as it is, where a model's own class would rebuild parts of it.
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
        return files | {
            "tokenizer.json": self.pipeline.to_str().encode(),
            "tokenizer_config.json": json_file(settings),
        }


class StreamDecoder:
    """Turns ids into text as they arrive, holding back a character until all its bytes are there."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        # Decoding after an ordinary word keeps the leading space that some decoders strip from the start of a text.
        self._anchor = tokenizer.encode("a", add_special_tokens=False)
        self._anchor_length = len(tokenizer.decode(self._anchor, skip_special_tokens=True))
        self._pending: list[int] = []
        self._given = 0

    def push(self, id: int) -> str:
        """The text that this id completes, which may be empty. Special tokens have none."""
        self._pending.append(operator.index(id))
        text = self._pending_text()
        whole = text.rstrip(_INCOMPLETE)
        new, self._given = whole[self._given :], max(self._given, len(whole))
        if whole == text:
            self._pending, self._given = [], 0
        return new

    def finish(self) -> str:
        """Whatever was held back, with U+FFFD for a character that never ended."""
        rest = self._pending_text()[self._given :]
        self._pending, self._given = [], 0
        return rest

    def _pending_text(self) -> str:
        return self._tokenizer.decode(self._anchor + self._pending, skip_special_tokens=True)[self._anchor_length :]


def _checked(text: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"a tokenizer takes a str, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"the text is not valid Unicode: character {error.start} is a lone surrogate") from None
    return text
