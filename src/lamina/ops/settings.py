"""PyTorch's settings. But for precision and determinism, they change no result, and are kept for programs to read."""

from __future__ import annotations

from dataclasses import dataclass

from lamina.core.determinism import determinism
from lamina.core.precision import matmul
from lamina.devices.cpu.runtime.threads import get_num_threads

_PRECISIONS = ("highest", "high", "medium")
_DEBUG_MODES = ("default", "warn", "error")


@dataclass
class _Hints:
    warns_only: bool = False
    warns_always: bool = False
    interop_threads: int | None = None


_hints = _Hints()


def set_float32_matmul_precision(precision: str) -> None:
    """Let float32 products round their operands: with "high" or "medium" to TF32 on `cuda`.

    With "medium", `cpu` rounds them to bfloat16 if the processor multiplies that faster. Sums stay float32.
    """
    if precision not in _PRECISIONS:
        raise RuntimeError(f"set_float32_matmul_precision: expected one of {_PRECISIONS}, got {precision!r}")
    matmul.precision = precision


def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` was given."""
    return matmul.precision


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Make results repeat bit for bit: a GPU adds through repeated indices in order, and `compile` measures nothing.

    Every op can do so, so `warn_only` has nothing to warn of.
    """
    if not isinstance(mode, bool):
        raise TypeError(f"use_deterministic_algorithms: expected a bool, got {mode!r}")
    determinism.is_required, _hints.warns_only = mode, warn_only


def are_deterministic_algorithms_enabled() -> bool:
    """What `use_deterministic_algorithms` was given."""
    return determinism.is_required


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """The `warn_only` that `use_deterministic_algorithms` was given."""
    return _hints.warns_only


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    """`use_deterministic_algorithms`, as "default" or 0, "warn" or 1, or "error" or 2."""
    level = _DEBUG_MODES.index(debug_mode) if debug_mode in _DEBUG_MODES else debug_mode
    if level not in (0, 1, 2):
        raise RuntimeError(f"set_deterministic_debug_mode: expected 0 to 2 or {_DEBUG_MODES}, got {debug_mode!r}")
    use_deterministic_algorithms(level != 0, warn_only=level == 1)


def get_deterministic_debug_mode() -> int:
    """What `set_deterministic_debug_mode` was given, as a number."""
    return 2 - _hints.warns_only if determinism.is_required else 0


def set_warn_always(b: bool, /) -> None:
    """Ask for every warning to be repeated. Lamina leaves that to Python's filters."""
    _hints.warns_always = b


def is_warn_always_enabled() -> bool:
    """What `set_warn_always` was given."""
    return _hints.warns_always


def set_flush_denormal(mode: bool, /) -> bool:
    """False, which says that subnormal numbers cannot be flushed to zero."""
    return False


def set_num_interop_threads(count: int, /) -> None:
    """Set the size of a pool for running ops side by side, which Lamina does not do."""
    if not isinstance(count, int) or count < 1:
        raise RuntimeError(f"set_num_interop_threads: expected a positive integer, got {count!r}")
    _hints.interop_threads = count


def get_num_interop_threads() -> int:
    """What `set_num_interop_threads` was given, or else the number of threads."""
    return _hints.interop_threads or get_num_threads()
