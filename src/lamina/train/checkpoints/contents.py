"""What a checkpoint has to hold. Checksums show that a file is as it was written, and not who wrote it.

A *form* is a type, `is_table`, a range of integers, a text, a tuple of forms, `[form]` for a list of any length, a
dictionary of the keys that must be there, `Each`, or `Maybe`.
"""

from __future__ import annotations

import reprlib
from collections.abc import Iterator
from itertools import cycle
from typing import Any, NamedTuple

from lamina.core.tensor import Tensor
from lamina.train.checkpoints.summaries import is_table


class Each(NamedTuple):
    """A dictionary with any keys of one form."""

    key: Any
    value: Any


class Maybe(NamedTuple):
    """None will do as well."""

    form: Any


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
_PROFILE = Each(str, is_table)
_WITNESSED = {
    "processes": [{"data": Each(str, _PROFILE)}],
    "behaviour": Maybe(
        {
            "batch": object,
            "tensors": [Tensor],
            "summary": is_table,
            "attributes": Each(str, Each(str, object)),
            "results": _PROFILE,
        }
    ),
}


def _fits(value: Any, form: Any) -> bool:
    """Whether a value is of the right kind, whatever is in it."""
    if isinstance(form, Each | dict):
        return isinstance(value, dict)
    if isinstance(form, tuple | list):
        return isinstance(value, tuple | list) and (isinstance(form, list) or len(value) == len(form))
    if isinstance(form, range | str):
        return type(value) is type(form[0]) and (value in form if isinstance(form, range) else value == form)
    if form is _NUMBER and isinstance(value, Tensor):
        return value.numel() == 1
    return form(value) if form is is_table else isinstance(value, form)


def _flaws(value: Any, form: Any, where: str) -> Iterator[str]:
    if isinstance(form, Maybe):
        yield from () if value is None else _flaws(value, form.form, where)
    elif not _fits(value, form):
        yield f"{where} cannot be {reprlib.repr(value)}"
    elif isinstance(form, Each):
        for key, item in value.items():
            yield from _flaws(key, form.key, f"a key of {where}")
            yield from _flaws(item, form.value, f"{where}[{key!r}]")
    elif isinstance(form, dict):
        for key, inner in form.items():
            yield from _flaws(value[key], inner, f"{where}[{key!r}]") if key in value else [f"{where} lacks {key!r}"]
    elif isinstance(form, tuple | list):
        for number, (item, inner) in enumerate(zip(value, cycle(form))):
            yield from _flaws(item, inner, f"{where}[{number}]")


def first_flaw(state: dict[str, Any]) -> str | None:
    """What keeps a checkpoint from being resumed. The optimizer, the schedule and callbacks judge their own states."""
    forms = (_CHECKPOINT, _WITNESSED)[: state["lamina_checkpoint"]]
    flaw = next((flaw for form in forms for flaw in _flaws(state, form, "state")), None)
    return flaw or (None if state["processes"] else "state['processes'] is empty")
