"""Which code a study does not follow, since it declares what it does (`core/recording/declarations.py`)."""

from __future__ import annotations

from enum import Enum, auto
from functools import lru_cache
from typing import Any

from lamina.base.user_code import LAMINA, LIBRARIES


class Trust(Enum):
    ALWAYS = auto()
    # Only when trusted code calls it of its own accord.
    BENEATH = auto()
    NEVER = auto()


# Modules and packages of Lamina's. The longest match counts.
_ALWAYS = """autodiff ops base.tracebacks compat.lacking compat.modules compat.overriding core.autocast core.device
    core.dispatch core.dtypes core.errors core.layout core.memory_formats core.opaque core.primitive core.primitives
    core.recording.blocks core.recording.declarations core.recording.undo core.spec core.tensor transforms.autocast
    transforms.func transforms.staging.fused transforms.staging.recording"""
_BENEATH = """base compat compiler core devices kernel transforms autodiff.tape.anomalies autodiff.tape.drawing
    ops.accelerators ops.random.generators ops.settings ops.tensor.apply ops.tensor.dlpack ops.tensor.pickling
    ops.tensor.printing ops.tensor.shared_memory ops.tensor.storages transforms.func.gradcheck"""
# These read a user's objects, or call those that they hold.
_NEVER = "transforms.pytree transforms.replay.paths transforms.staging.compile transforms.staging.trace"
_OWN = {name: trust for trust, names in zip(Trust, (_ALWAYS, _BENEATH, _NEVER)) for name in names.split()}
_DEPENDENCIES = LIBRARIES | {"cuda", "cffi", "llvmlite", "ml_dtypes", "opt_einsum", "scipy", "threadpoolctl", "wgpu"}


def trust_in(namespace: dict[str, Any]) -> Trust:
    """For code with these globals."""
    return _trust_in(str(namespace.get("__name__")))


@lru_cache(4096)
def _trust_in(module: str) -> Trust:
    package, _, path = module.partition(".")
    if package != LAMINA:  # a named tuple's `__new__` has a module of its own
        return Trust.BENEATH if package in _DEPENDENCIES or package.startswith("namedtuple_") else Trust.NEVER
    while path and path not in _OWN:
        path = path.rpartition(".")[0]
    return _OWN.get(path, Trust.NEVER)
