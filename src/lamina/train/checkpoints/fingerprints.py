"""Fingerprints: telling whether two sets of values are the same, from a summary of a few numbers about each value.

A hash would change with the last bit, and with every draw of an augmentation. So each value is read several times, and
two sets differ only if they lie further from each other than their own repeats do, and than rounding explains.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations, product
from typing import Any, TypeAlias

import numpy as np

from lamina.core.memory.numpy_views import Array
from lamina.core.tensor import Tensor

# Each is under a name that says how it was taken. Only those of one name can be compared.
Fingerprints: TypeAlias = dict[str, Any]

# A summary has a row for each array in a value: its size, its tolerance, and then its statistics.
_SIZE, _TOLERANCE, _MAGNITUDE, _WIDTH = 0, 1, 2, 8
_MOST_ROWS, _DEEPEST, _STRETCH = 16, 6, 1024
# The differences between two sets must be this many times those within them.
_MARGIN = 3


def _arrays(value: Any, depth: int = 0) -> Iterator[Array]:
    """The numbers and the bytes of the texts in a nest of containers and objects."""
    if isinstance(value, Tensor):
        yield from _arrays((value.float() if value.is_floating_point() else value).numpy(force=True), depth)
    elif isinstance(value, str | bytes):
        yield np.frombuffer(value.encode(errors="replace") if isinstance(value, str) else value, np.uint8)
    elif isinstance(value, int | float | complex) or any(hasattr(value, f"__array{x}__") for x in ("", "_interface")):
        if (array := np.asarray(value)).dtype.kind in "biufc":
            yield np.stack([array.real, array.imag]) if array.dtype.kind == "c" else array
        else:
            yield from _arrays([str(x) if isinstance(x, int) else x for x in array.ravel().tolist()], depth + 1)
    elif isinstance(value, Sequence) and len(value) > 2 and {type(x) for x in value} in ({int}, {float}):
        yield from _arrays(np.array(value), depth)
    elif depth < _DEEPEST:
        members = value if isinstance(value, Mapping | Sequence) else getattr(value, "__dict__", ())
        for member in [members[key] for key in sorted(members, key=str)] if isinstance(members, Mapping) else members:
            yield from _arrays(member, depth + 1)


@cache
def _directions() -> Array:
    """Fixed directions to project on. They come from a formula, since a random stream may change with a release."""
    return np.sqrt(2) * np.cos(np.arange(1, _STRETCH + 1)[:, None] ** 2 * np.sqrt([2, 3, 5, 7]))


def _row(array: Array, tolerance: float, floor: float) -> Array:
    size, values = max(array.size, 1), np.zeros(max(-(-array.size // _STRETCH), 1) * _STRETCH)
    values[: array.size] = array.ravel()
    values[~np.isfinite(values)] = 0
    stretches = values.reshape(-1, _STRETCH) @ _directions()
    projections = np.sqrt(2 / size) * np.cos(np.arange(len(stretches)) ** 2 * np.sqrt(11)) @ stretches
    magnitude = np.sqrt(values @ values / size)
    allowed = (magnitude + floor * (size == 1)) * (tolerance if array.dtype.kind == "f" else 1e-10)
    return np.array([array.size, allowed, magnitude, values.sum() / size, *projections])


def summarize(value: Any, tolerance: float = 1e-3, floor: float = 0) -> Array:
    """Floats may move by `tolerance` times their magnitude, to which `floor` is added for a single one."""
    arrays = list(_arrays(value))
    if len(arrays) > _MOST_ROWS:
        arrays[_MOST_ROWS - 1 :] = [np.concatenate([array.ravel() for array in arrays[_MOST_ROWS - 1 :]])]
    return np.array([_row(array, tolerance, floor) for array in arrays]).reshape(-1, _WIDTH)


def size_of(summary: Array) -> int:
    """How many numbers were summarized."""
    return int(summary[:, _SIZE].sum())


def _with_rows(summaries: Array, count: int) -> Array:
    if not (missing := count - summaries.shape[-2]):
        return summaries
    return np.concatenate([summaries, np.zeros((*summaries.shape[:-2], missing, _WIDTH))], -2)


def fingerprint_of(repeats: Sequence[Sequence[Array]]) -> Array:
    """From the summaries of equally many repeats of each value, an array of (repeats, values, rows, statistics)."""
    rows = max(len(summary) for summaries in repeats for summary in summaries)
    return np.array([[_with_rows(summary, rows) for summary in summaries] for summaries in repeats]).swapaxes(0, 1)


def _distance(a: Array, b: Array) -> Array:
    """For each row and statistic, the mean over the values of the relative difference that rounding cannot explain."""
    excess = np.abs(a - b)[..., _MAGNITUDE:] - np.maximum(a, b)[..., _TOLERANCE, None]
    return (excess.clip(0) / ((a + b)[..., _MAGNITUDE, None] + 1e-300)).mean(0)


def differ(first: Any, second: Any) -> bool:
    """Whether two fingerprints are of different values, as far as both go."""
    both = np.asarray(first), np.asarray(second)
    count, rows = min(x.shape[1] for x in both), max(x.shape[2] for x in both)
    old, new = (_with_rows(x[:, :count], rows) for x in both)
    between = np.mean([_distance(*pair) for pair in product(old, new)], 0)
    within = [_distance(*pair) for each in (old, new) for pair in combinations(each, 2)]
    return bool((between > _MARGIN * sum(within) / max(len(within), 1)).any())


def is_fingerprint(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim == 4 and value.shape[3] == _WIDTH and all(value.shape[:2])


def any_differ(old: Fingerprints, new: Fingerprints) -> bool:
    return any(differ(old[name], new[name]) for name in old.keys() & new.keys())
