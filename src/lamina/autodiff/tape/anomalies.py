"""Finding the op whose backward first gives NaN."""

from __future__ import annotations

import traceback
import warnings

from lamina.autodiff.tape.nodes import Cotangents, Leaf, Node, stop_watching, watch
from lamina.base.user_code import LAMINA, package_of
from lamina.core import primitives as p
from lamina.core.dispatch import unobserved
from lamina.core.errors import AutogradError
from lamina.core.tensor import Tensor, untraced


class _Detection:
    """For all threads, as in PyTorch."""

    is_enabled = False
    checks_nan = True


detection = _Detection()


def is_anomaly_enabled() -> bool:
    """Whether anomalies are being detected."""
    return detection.is_enabled


def is_anomaly_check_nan_enabled() -> bool:
    """Whether NaN counts as an anomaly."""
    return detection.checks_nan


def set_anomaly_enabled(enabled: bool, check_nan: bool = True) -> None:
    """Switch the detection of anomalies on or off."""
    if bool(enabled) != detection.is_enabled:
        (watch if enabled else stop_watching)(_note_origin)
    detection.is_enabled, detection.checks_nan = bool(enabled), bool(check_nan)


def _note_origin(node: Node) -> None:
    if not isinstance(node, Leaf):
        frames = [pair for pair in traceback.walk_stack(None) if package_of(pair[0]) != LAMINA]
        node.all_hooks().origin = traceback.StackSummary.extract(reversed(frames), lookup_lines=False)


def checked_backward(node: Node, cotangents: Cotangents, wanted: tuple[bool, ...]) -> Cotangents:
    """`node.backward`, which fails on NaN, and whose failures say where the op was called."""
    try:
        gradients = node.backward(cotangents, wanted)
        for index, gradient in enumerate(gradients if detection.checks_nan else ()):
            with unobserved():
                if gradient is not None and wanted[index] and _has_nan(untraced(gradient)):
                    raise AutogradError(f"Function '{node.name()}' returned nan values in its {index}th output.")
    except Exception as error:
        if (origin := node.hooks.origin if node.hooks else None) is None:
            error.add_note(f"To see where the op of {node.name()} was called, detect anomalies in forward too.")
        else:
            error.add_note(f"The op of {node.name()} was called here:\n{''.join(origin.format()).rstrip()}")
        raise
    return gradients


def _has_nan(x: Tensor) -> bool:
    return not x.is_meta and bool(p.ne(x, x).any())


class set_detect_anomaly:
    """Switch the detection of anomalies on or off at once. As a context manager, it also switches it back."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._outer = detection.is_enabled, detection.checks_nan
        set_anomaly_enabled(mode, check_nan)

    def __enter__(self) -> None:
        """The mode is set already."""

    def __exit__(self, *exception: object) -> None:
        set_anomaly_enabled(*self._outer)


class detect_anomaly:
    """In this block, a backward that gives NaN raises, and any error in backward says where its op was called."""

    def __init__(self, check_nan: bool = True) -> None:
        self.check_nan = check_nan
        warnings.warn("Anomaly Detection has been enabled. It is slow, so use it only to debug", stacklevel=2)

    def __enter__(self) -> None:
        self._setting = set_detect_anomaly(True, self.check_nan)

    def __exit__(self, *exception: object) -> None:
        self._setting.__exit__()
