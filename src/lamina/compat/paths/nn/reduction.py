"""`torch.nn._reduction`: the older ways to say how a loss is reduced."""

from __future__ import annotations

_REDUCTIONS = ("none", "mean", "sum")


def get_enum(reduction: str) -> int:
    if reduction not in _REDUCTIONS:
        raise ValueError(f"{reduction} is not a valid value for reduction")
    return _REDUCTIONS.index(reduction)


def legacy_get_string(size_average: bool | None, reduce: bool | None, emit_warning: bool = True) -> str:
    """None counts as True."""
    if reduce is not None and not reduce:
        return "none"
    return "mean" if size_average is None or size_average else "sum"


def legacy_get_enum(size_average: bool | None, reduce: bool | None, emit_warning: bool = True) -> int:
    return get_enum(legacy_get_string(size_average, reduce))


__all__ = ["get_enum", "legacy_get_enum", "legacy_get_string"]
