"""Batches that hold examples end to end, so that little is padding and few shapes need compiling."""

from __future__ import annotations

import hashlib
import heapq
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from lamina.core.device import device as Device
from lamina.core.tensor import Tensor
from lamina.ops.array.creation import tensor
from lamina.ops.nn.losses.classification import IGNORE_INDEX
from lamina.train.finetuning.examples import Example

# A batch takes the shape of a longer one if it fills this share of it.
_LEAST_FILL = 0.8


class Pack(NamedTuple):
    """One row of `ids`, with each one's position in its example. The token after `ids[places[i]]` is `labels[i]`."""

    ids: Tensor
    positions: Tensor
    places: Tensor
    labels: Tensor

    def label_count(self) -> Tensor:
        return (self.labels != IGNORE_INDEX).sum()


def _tokens(row: Sequence[Example]) -> int:
    """An example's last token is only a label."""
    return sum(len(example.ids) - 1 for example in row)


def _labels(row: Sequence[Example]) -> int:
    return sum(int(example.is_learned.sum()) for example in row)


def _shared_out(examples: Sequence[Example], tokens: int) -> list[list[Example]]:
    """Rows of about this many tokens, the longest first. From long to short, each example joins the emptiest row."""
    count = -(-sum(min(_tokens([example]), tokens) for example in examples) // tokens)
    rows: list[list[Example]] = [[] for _ in range(count)]
    emptiest = [(0, number) for number in range(count)]
    for example in sorted(examples, key=lambda example: -len(example.ids)):
        filled, number = emptiest[0]
        rows[number].append(example)
        heapq.heapreplace(emptiest, (filled + _tokens([example]), number))
    return sorted(rows, key=_tokens, reverse=True)


class Packs(Sequence[Pack]):
    """Examples in batches of about `tokens`. The batches fall into a few buckets, each padded to one shape."""

    def __init__(self, examples: Sequence[Example], tokens: int, device: Device | None = None) -> None:
        self.rows, self.device = _shared_out(examples, tokens), device
        buckets: list[list[list[Example]]] = []
        for row in self.rows:
            if not buckets or _tokens(row) < _LEAST_FILL * _tokens(buckets[-1][0]):
                buckets.append([])
            buckets[-1].append(row)
        # Each batch's tokens and labels, padding included.
        self.shapes: list[tuple[int, int]] = []
        for bucket in buckets:
            self.shapes += [(_tokens(bucket[0]), max(map(_labels, bucket)))] * len(bucket)
        self.tokens, self.labels = _tokens(examples), _labels(examples)

    def digest(self) -> str:
        """Changes if the tokens do, or which of them are learned."""
        hashed = hashlib.sha256()
        for example in chain.from_iterable(self.rows):
            hashed.update(example.ids.tobytes() + example.is_learned.tobytes())
        return hashed.hexdigest()[:12]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Pack:  # type: ignore[override]
        row, (tokens, count) = self.rows[index], self.shapes[index]
        ids = np.concatenate([example.ids[:-1] for example in row])
        positions = np.concatenate([np.arange(len(example.ids) - 1) for example in row])
        places = np.flatnonzero(np.concatenate([example.is_learned[1:] for example in row]))
        labels = np.concatenate([example.ids[1:] for example in row])[places]
        padded = (ids, tokens, 0), (positions, tokens, 0), (places, count, 0), (labels, count, IGNORE_INDEX)
        arrays = [np.pad(x, (0, size - len(x)), constant_values=fill) for x, size, fill in padded]
        return Pack(*[tensor(x, device=self.device) for x in arrays])
