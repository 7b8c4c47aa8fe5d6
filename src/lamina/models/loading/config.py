"""Configurations: reading `config.json` with every value checked, and writing it back."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from types import NoneType, UnionType
from typing import Any, Self, get_args, get_origin, get_type_hints


class ModelError(ValueError):
    """A checkpoint that Lamina cannot run as it was meant to be run."""


_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "a string", NoneType: "null"}


def _described(kind: Any) -> str:
    if isinstance(kind, UnionType):
        return " or ".join(map(_described, get_args(kind)))
    if get_origin(kind) is tuple:
        return f"a list whose items are each {_described(get_args(kind)[0])}"
    return _KINDS.get(kind, "an object")


def _converted(value: Any, kind: Any) -> Any:
    """`value` as a `kind`, or MISSING if it is none."""
    if isinstance(kind, UnionType):
        return next((x for option in get_args(kind) if (x := _converted(value, option)) is not MISSING), MISSING)
    if get_origin(kind) is tuple:
        items = [_converted(x, get_args(kind)[0]) for x in value] if isinstance(value, list | tuple) else [MISSING]
        return MISSING if any(x is MISSING for x in items) else tuple(items)
    if kind in (int, float):
        if type(value) not in (int, float) or not abs(value) < 2**63 or not math.isfinite(value):
            return MISSING
        return kind(value) if kind is float or value == int(value) else MISSING
    return value if kind is Any or isinstance(value, get_origin(kind) or kind) else MISSING


def option(raw: Mapping[str, Any], name: str, kind: Any, default: Any = MISSING) -> Any:
    """One value of a config, of a type such as `int`, `float | None` or `tuple[int, ...]`.

    The default stands in for an absent value, and for a null that the type does not allow.
    """
    value = _converted(raw[name], kind) if name in raw else MISSING
    if value is MISSING and raw.get(name) is not None:
        raise ModelError(f"the config's {name} should be {_described(kind)}, but is {raw[name]!r:.80}")
    if value is MISSING and default is MISSING:
        raise ModelError(f"the config lacks {name}")
    return default if value is MISSING else value


def refuse_unless(raw: Mapping[str, Any], name: str, *supported: Any) -> None:
    """Refuse an option that is set to anything but the `supported` values."""
    if (value := raw.get(name)) is not None and value not in supported:
        others = f"; Lamina supports {', '.join(map(repr, supported))}" if supported else ""
        raise ModelError(f"the config option {name} = {value!r:.80} is not supported{others}")


@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings of a family. A subclass lists them as fields, under their names in `config.json`."""

    model_type: str
    # The file as it was read, so that saving keeps what only other programs look at.
    original: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def from_json(cls, raw: Mapping[str, Any], **known: Any) -> Self:
        """Read each field from a parsed `config.json`, but for those that are `known` already."""
        kinds, values = get_type_hints(cls), {"original": raw, **known}
        for each in fields(cls):
            has_default = each.default is not MISSING or each.default_factory is not MISSING
            if each.name not in values and (each.name in raw or not has_default):
                default = each.default if each.default_factory is MISSING else each.default_factory()
                values[each.name] = option(raw, each.name, kinds[each.name], default)
        return cls(**values)

    def to_json(self) -> dict[str, Any]:
        """What `config.json` holds."""
        own = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "original"}
        return {**self.original, **own}

    def require_positive(self, *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None and value <= 0:
                raise ModelError(f"the config's {name} should be positive, but is {value}")
