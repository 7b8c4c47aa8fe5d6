"""What a checkpoint must and may hold. Checksums show that a file is as it was written, and not who wrote it.

A *schema* is a type, `is_fingerprint`, a range of integers, a text, a tuple of schemas, `[schema]` for a list of any
length, a dictionary of the keys that must be there, `Each`, or `Maybe`.
"""

from __future__ import annotations

import reprlib
from collections.abc import Iterator
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from lamina.core.tensor import Tensor
from lamina.ops.array.creation import tensor
from lamina.train.checkpoints.fingerprints import is_fingerprint


class Each(NamedTuple):
    """A dictionary with any keys of one schema."""

    key: Any
    value: Any


class Maybe(NamedTuple):
    """None will do as well."""

    schema: Any


_COUNT, _WORD = range(1 << 62), range(1 << 32)
_NUMBER = int | float | Tensor  # a batch's weight may be a tensor, and then so are the means
_POSITION = range(-1 << 63, 1 << 63), _COUNT  # a generator's seed and offset
_RANDOM = {
    "lamina": [_POSITION],
    "python": (range(3, 4), (*[_WORD] * 624, range(625)), Maybe(float)),
    "numpy": ("MT19937", (_WORD,) * 624, range(625), range(2), float),  # NumPy reads at the position unchecked
}
_PROCESS = {
    "random": _RANDOM,
    # The states of `Batches` and `Totals`.
    "feed": Maybe({"start": _RANDOM, "fetches": _COUNT, "draws": Each(_COUNT, _POSITION)}),
    "tally": {"loss": _NUMBER, "weight": _NUMBER, "parts": Each(str, [Tensor])},
    "buffers": Each(str, Tensor),
}
_CHECKPOINT = {
    **dict.fromkeys(("step", "epoch", "epochs", "best_epoch", "log_size"), _COUNT),
    **dict.fromkeys(("model", "optimizer", "settings", "weights"), Each(str, object)),
    "seconds": int | float,
    "history": [dict],
    "best": Maybe(_NUMBER),
    "is_stopped": bool,
    "tuning": Each(str, _COUNT),
    "processes": [_PROCESS],
    "order_seed": range(1 << 64),
    "unlogged": [_NUMBER],
}
# What the second format added.
_FINGERPRINTS = Each(str, is_fingerprint)
_FORMAT_2 = {
    "processes": [{"data": Each(str, _FINGERPRINTS)}],
    "behaviour": Maybe(  # from `ModelChangeDetector`
        {
            "batch": object,
            "tensors": [Tensor],
            "summary": is_fingerprint,
            "attributes": Each(str, Each(str, object)),
            "results": _FINGERPRINTS,
        }
    ),
}


def _fits(value: Any, schema: Any) -> bool:
    """Whether a value is of the right kind, whatever is in it."""
    if isinstance(schema, Each | dict):
        return isinstance(value, dict)
    if isinstance(schema, tuple | list):
        return isinstance(value, tuple | list) and (isinstance(schema, list) or len(value) == len(schema))
    if isinstance(schema, range | str):
        return type(value) is type(schema[0]) and (value in schema if isinstance(schema, range) else value == schema)
    if schema is _NUMBER and isinstance(value, Tensor):
        return value.numel() == 1
    return schema(value) if schema is is_fingerprint else isinstance(value, schema)


def _flaws(value: Any, schema: Any, where: str) -> Iterator[str]:
    if isinstance(schema, Maybe):
        yield from () if value is None else _flaws(value, schema.schema, where)
    elif not _fits(value, schema):
        yield f"{where} cannot be {reprlib.repr(value)}"
    elif isinstance(schema, Each):
        for key, item in value.items():
            yield from _flaws(key, schema.key, f"a key of {where}")
            yield from _flaws(item, schema.value, f"{where}[{key!r}]")
    elif isinstance(schema, dict):
        for key, inner in schema.items():
            yield from _flaws(value[key], inner, f"{where}[{key!r}]") if key in value else [f"{where} lacks {key!r}"]
    elif isinstance(schema, tuple | list):
        for number, (item, inner) in enumerate(zip(value, cycle(schema))):
            yield from _flaws(item, inner, f"{where}[{number}]")


def first_flaw(state: dict[str, Any]) -> str | None:
    """What keeps a checkpoint from being resumed. The optimizer, the schedule and callbacks check their own states."""
    schemas = (_CHECKPOINT, _FORMAT_2)[: state["lamina_checkpoint"]]
    flaw = next((flaw for schema in schemas for flaw in _flaws(state, schema, "state")), None)
    return flaw or (None if state["processes"] else "state['processes'] is empty")


def storable(value: Any, copies: bool = False) -> Any:
    """The same in types that load without running code. With `copies`, tensors are cloned, and lose any subclass."""
    if type(value) is dict:
        return {storable(key, copies): storable(item, copies) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(storable(item, copies) for item in value)
    if isinstance(value, np.ndarray | np.generic):
        return tensor(value, device="cpu") if isinstance(value, np.ndarray) else value.item()
    return value.as_subclass(Tensor).detach().clone() if copies and isinstance(value, Tensor) else value


def is_storable(value: Any) -> bool:
    """Whether it loads from a file without running code."""
    if type(value) in (list, tuple, dict):
        return all(map(is_storable, [*value, *value.values()] if type(value) is dict else value))
    return type(value) in (Tensor, bool, int, float, str, type(None))
