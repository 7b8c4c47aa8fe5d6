"""Batches of sequences of different lengths: padded to one length, or packed without padding."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from lamina.core import dtypes
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.array.creation import tensor
from lamina.ops.array.joining import cat

__all__ = [
    "PackedSequence",
    "invert_permutation",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class _Fields(NamedTuple):
    data: Any
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Fields):
    """The first step of every sequence, then the second of those that have one, and so on, as the rows of `data`.

    The sequences lie longest first, and `sorted_indices` has their places in the batch. `batch_sizes` counts them at
    each step, and stays on the host.
    """

    def __new__(
        cls,
        data: Any,
        batch_sizes: Tensor | None = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if batch_sizes is None:  # code that maps over containers rebuilds one from its items
            return cls(*data)
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Convert or move the data, as `Tensor.to` does. The indices follow it to its device."""
        data = self.data.to(*args, **kwargs)
        if data is self.data:
            return self
        return type(self)(data, self.batch_sizes, *[None if x is None else x.to(data.device) for x in self[2:]])

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, *args: Any, **kwargs: Any) -> Self:
        return self.to(self.data.cuda(*args, **kwargs).device)

    def double(self) -> Self:
        return self.to(dtypes.float64)

    def float(self) -> Self:
        return self.to(dtypes.float32)

    def half(self) -> Self:
        return self.to(dtypes.float16)

    def long(self) -> Self:
        return self.to(dtypes.int64)

    def int(self) -> Self:
        return self.to(dtypes.int32)

    def short(self) -> Self:
        return self.to(dtypes.int16)

    def char(self) -> Self:
        return self.to(dtypes.int8)

    def byte(self) -> Self:
        return self.to(dtypes.uint8)

    def pin_memory(self) -> Self:
        return self._replace(data=self.data.pin_memory())

    def is_pinned(self) -> bool:
        return self.data.is_pinned()

    @property
    def is_cuda(self) -> bool:
        return self.data.is_cuda


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The indices that undo a permutation."""
    return None if permutation is None else permutation.argsort()


def _on_host(counts: Any) -> np.ndarray:
    listed = counts.tolist() if isinstance(counts, Tensor) else [int(count) for count in counts]
    return np.asarray(listed, np.int64)


def _rows(input: Tensor, rows: np.ndarray) -> Tensor:
    """`input[rows]`"""
    return input.index_select(0, tensor(rows.ravel(), device=input.device)).unflatten(0, rows.shape)


def _padded(input: Tensor, rows: np.ndarray, is_present: np.ndarray, padding_value: float) -> Tensor:
    """`input[rows]`, with the padding where a row is not present."""
    padding = input.new_full((1, *input.shape[1:]), padding_value)
    return _rows(cat([input, padding]), np.where(is_present, rows, len(input)))


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Pack (time, batch, *), or (batch, time, *) if `batch_first`. With `enforce_sorted`, lengths must not rise."""
    name, counts = "pack_padded_sequence", _on_host(lengths)
    if input.ndim < 2 or not input.numel():
        raise ShapeError(f"{name}: expected a batch of sequences that is not empty, got shape {tuple(input.shape)}")
    time, batch = input.shape[1::-1] if batch_first else input.shape[:2]
    if counts.shape != (batch,) or counts.min() < 1 or counts.max() > time:
        raise ShapeError(f"{name}: expected {batch} lengths from 1 to {time}, got {counts.tolist()}")
    if enforce_sorted and (np.diff(counts) > 0).any():
        raise RuntimeError(
            f"{name}: lengths must be sorted in decreasing order unless enforce_sorted=False, got {counts.tolist()}"
        )
    order, steps = np.argsort(-counts, kind="stable"), np.arange(counts.max())[:, None]
    is_present = steps < counts[order]
    rows = order * time + steps if batch_first else steps * batch + order
    indices = [] if enforce_sorted else [tensor(x, device=input.device) for x in (order, np.argsort(order))]
    batch_sizes = tensor(is_present.sum(1), device="cpu")
    return PackedSequence(_rows(input.flatten(0, 1), rows[is_present]), batch_sizes, *indices)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The inverse of `pack_padded_sequence`: the batch in its first order, and its lengths."""
    sizes = _on_host(sequence.batch_sizes)
    if total_length is not None:
        if total_length < len(sizes):
            raise ValueError(f"pad_packed_sequence: total_length is {total_length}, but a sequence has {len(sizes)}")
        sizes = np.pad(sizes, (0, total_length - len(sizes)))
    places = np.arange(sizes[0]) if sequence.unsorted_indices is None else _on_host(sequence.unsorted_indices)
    rows, is_present = (sizes.cumsum() - sizes)[:, None] + places, places < sizes[:, None]
    lengths = tensor(is_present.sum(0), device="cpu")
    if batch_first and sequence.unsorted_indices is not None:  # PyTorch's result is contiguous only then
        return _padded(sequence.data, rows.T, is_present.T, padding_value), lengths
    padded = _padded(sequence.data, rows, is_present, padding_value)
    return padded.transpose(0, 1) if batch_first else padded, lengths


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Tensors of (length, *) as one of (longest, batch, *), or (batch, longest, *) if `batch_first`."""
    if not isinstance(sequences, Iterable) or not (parts := list(sequences)):
        raise RuntimeError(f"pad_sequence: expected at least one sequence, got {sequences!r}")
    if padding_side not in ("left", "right"):
        raise RuntimeError(f"pad_sequence: padding_side must be 'left' or 'right', got {padding_side!r}")
    counts = _on_host(map(len, parts))
    steps = np.arange(counts.max())[:, None] - (counts.max() - counts) * (padding_side == "left")
    rows, is_present = counts.cumsum() - counts + steps, (steps >= 0) & (steps < counts)
    if batch_first:
        rows, is_present = rows.T, is_present.T
    return _padded(cat([part.to(parts[0].dtype) for part in parts]), rows, is_present, padding_value)


def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    """The inverse of `pad_sequence`."""
    sequences = padded_sequences.unbind(0 if batch_first else 1)
    return [sequence[:length].clone() for sequence, length in zip(sequences, _on_host(lengths).tolist(), strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack tensors of (length, *)."""
    return pack_padded_sequence(pad_sequence(sequences), [len(x) for x in sequences], enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The inverse of `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
