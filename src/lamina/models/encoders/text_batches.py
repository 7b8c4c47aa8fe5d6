"""From texts to the batches that an encoder reads."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lamina.core import dtypes
from lamina.core.device import device as Device
from lamina.core.tensor import Tensor
from lamina.ops.array.creation import tensor
from lamina.ops.array.joining import cat

if TYPE_CHECKING:
    from lamina.models.tokenizers.tokenizer import Tokenizer

# Enough rows for the products to run at full speed, and few enough for the activations to stay small.
_TOKENS_PER_BATCH = 1024


class Row(NamedTuple):
    """A text or a pair of texts. `segments` tells the two of a pair apart."""

    ids: list[int]
    segments: list[int]
    was_cut: bool


def listed(caller: str, texts: Any, *, pairs: bool = False) -> list[tuple[str, ...]]:
    """Each input as a tuple of one text or, with `pairs`, perhaps of two."""
    items = texts if isinstance(texts, Iterable) and not isinstance(texts, str | bytes) else [texts]
    found = [tuple(x) if pairs and isinstance(x, tuple | list) and len(x) == 2 else (x,) for x in items]
    for index, parts in enumerate(found):
        for part in parts:
            if not isinstance(part, str):
                wanted = "a string or a pair of strings" if pairs else "a string"
                raise TypeError(f"{caller}: text {index} should be {wanted}, but has a {type(part).__name__}")
            try:
                part.encode()
            except UnicodeEncodeError:
                raise ValueError(f"{caller}: text {index} is not valid Unicode: it has a lone surrogate") from None
    return found


def encoded(tokenizer: Tokenizer, parts: tuple[str, ...], limit: int) -> Row:
    """At most `limit` tokens, with the special ones kept. The longer text of a pair is cut first."""
    pipeline = tokenizer.pipeline
    room = limit - pipeline.num_special_tokens_to_add(len(parts) == 2)
    if room < len(parts):
        raise ValueError(f"a limit of {limit} tokens leaves no room for text beside the special tokens")
    encodings = [pipeline.encode(part, add_special_tokens=False) for part in parts]
    was_cut = sum(map(len, encodings)) > room
    for index, encoding in enumerate(sorted(encodings, key=len)):
        share = room // (len(parts) - index)
        # An encoding keeps what its last cut took off, and a pair joins those pieces in every combination.
        encoding.truncate(share + 1)
        encoding.truncate(share)
        room -= len(encoding)
    whole = pipeline.post_process(*encodings)
    return Row(whole.ids, whole.type_ids, was_cut)


def encoded_or_cut(caller: str, tokenizer: Tokenizer, inputs: Sequence[tuple[str, ...]], limit: int) -> list[Row]:
    """A row for each input, with a warning to the caller's caller if some lose their ends."""
    rows = [encoded(tokenizer, parts, limit) for parts in inputs]
    if cut := [max(parts, key=len) for parts, row in zip(inputs, rows) if row.was_cut]:
        message = f"{caller}: cut {len(cut)} of {len(rows)} texts to the model's {limit} tokens"
        warnings.warn(f"{message}; the first begins {cut[0][:40]!r}", stacklevel=3)
    return rows


def by_length(lengths: Sequence[int]) -> Iterator[list[int]]:
    """The indices of `lengths` in batches, longest first. Padding at most doubles the largest batch."""
    batch: list[int] = []
    tokens = 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        tokens += lengths[index]
        if batch and (tokens > _TOKENS_PER_BATCH or (len(batch) + 1) * lengths[batch[0]] > 2 * _TOKENS_PER_BATCH):
            yield batch
            batch, tokens = [], lengths[index]
        batch.append(index)
    if batch:
        yield batch


class Packing:
    """The tokens of a padded batch, end to end in one row.

    It travels with the batch's mask, so that a model's hooks and its `forward` see an ordinary padded batch.
    """

    def __init__(self, lengths: Sequence[int], device: Device) -> None:
        counts = np.array(lengths)
        stops, is_token = counts.cumsum(), np.arange(counts.max()) < counts[:, None]
        # For each token: the places of its text's first and last token, and its own place in the batch.
        self.first, self.last, *self._places = (
            tensor(x, device=device)
            for x in ((stops - counts).repeat(counts), stops.repeat(counts) - 1, *is_token.nonzero())
        )
        self._tokens = tensor(is_token.cumsum().reshape(is_token.shape) - 1, device=device)
        self._is_token = is_token

    def mask(self) -> Tensor:
        mask = tensor(self._is_token, dtype=dtypes.int64, device=self.first.device)
        vars(mask)["packing"] = self
        return mask

    @staticmethod
    def of(mask: Tensor | None) -> Packing | None:
        """None for any other mask, and for one that has been written since."""
        return getattr(mask, "packing", None) if mask is not None and not mask._storage.writes else None

    def packed(self, x: Tensor) -> Tensor:
        """From what broadcasts to (texts, longest), to (1, tokens)."""
        return x.expand(self._tokens.shape)[*self._places][None]

    def padded(self, x: Tensor) -> Tensor:
        """From (1, tokens, width) to (texts, longest, width). Padding repeats its text's last token."""
        return x[0][self._tokens]


def in_batches(compute: Callable[..., Tensor], rows: Sequence[Row], pad_id: int, device: Device) -> Tensor:
    """`compute(ids, mask, segments)` on batches of rows of like length, with the results in the order of the rows."""

    def padded(lists: list[list[int]], value: int) -> Tensor:
        return tensor([x + [value] * (len(lists[0]) - len(x)) for x in lists], dtype=dtypes.int64, device=device)

    order: list[int] = []
    results = []
    for batch in by_length([len(row.ids) for row in rows]):
        ids, segments = [rows[index].ids for index in batch], [rows[index].segments for index in batch]
        results.append(compute(padded(ids, pad_id), Packing(list(map(len, ids)), device).mask(), padded(segments, 0)))
        order += batch
    return cat(results)[tensor(order, device=device).argsort()]
