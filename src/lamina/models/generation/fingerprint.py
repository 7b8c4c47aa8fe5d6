"""Telling whether a model still computes what it did, so that its KV cache and its traced step can be kept."""

from __future__ import annotations

import weakref
from dataclasses import fields, is_dataclass
from types import NoneType
from typing import Any, NamedTuple

from lamina.core.autocast import casting
from lamina.core.device import device as Device
from lamina.core.tensor import Tensor
from lamina.nn.calling import has_call_hooks
from lamina.nn.module import Module
from lamina.transforms.staging.captured_values import Snapshot, is_built_in

_SETTINGS = frozenset([NoneType, bool, int, float, str])
# These repeat a module's attributes, and no logit depends on the others.
_TABLES = ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set")
_IGNORED = frozenset([*_TABLES, "training", "source", "tokenizer", "sampling_defaults", "_shelf"])


class Fingerprint(NamedTuple):
    """What a model's results depend on, as far as that can be seen without reading its weights."""

    parts: list[Any]
    # Configs, lists and other objects, and what the user's code in the model reads.
    surroundings: Snapshot
    device: Device | None
    # A hook is Python that must run for every token, and may do something else each time.
    has_hooks: bool
    # NumPy may write to shared memory unseen.
    is_exposed: bool


def fingerprint(model: Module) -> Fingerprint:
    parts: list[Any] = [dict(casting.precisions)]
    objects: list[Any] = []
    device, has_hooks, is_exposed, kinds = None, False, False, dict[type, None]()
    for module in model.modules():
        parts += weakref.ref(module), type(module)
        objects += [] if is_built_in(module) else [module]
        has_hooks, kinds[type(module)] = has_hooks or has_call_hooks(module), None
        for name, value in vars(module).items():
            if name in _IGNORED:
                continue
            parts.append(name)
            if type(value) in _SETTINGS:
                parts.append(value)
            elif isinstance(value, Tensor):
                storage = value._storage
                parts.append((weakref.ref(storage), storage.writes, value._offset, value._spec))
                device, is_exposed = device or value.device, is_exposed or storage.is_exposed
            elif isinstance(value, Module):
                parts.append(weakref.ref(value))
            else:
                objects += [getattr(value, each.name) for each in fields(value)] if is_dataclass(value) else [value]
    bases = dict.fromkeys(base for kind in kinds for base in kind.__mro__)
    methods = [member for base in bases for member in vars(base).values() if callable(member)]
    objects += [method for method in methods if not is_built_in(method)]
    return Fingerprint(parts + methods, Snapshot(*objects), device, has_hooks, is_exposed)
