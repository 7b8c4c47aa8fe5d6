"""What the user can choose about a compiled program."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

# In the order that they run. Without "functionalize" there is no graph, and the recorded ops run one by one.
PASSES = (
    "functionalize",
    "simplify",
    "recognize_attention",
    "skip_unread_rows",
    "join_gradients",
    "join_siblings",
    "fuse_slices",
    "fold_batch_norm",
    "choose_convolutions",
    "pack_weights",
    "fold_constants",
    "choose_layouts",
    "fuse",
    "fuse_separable",
    "fuse_epilogues",
    "write_in_place",
    "plan_memory",
    "native_loop",
)
# The paths that calls can take besides being recorded, which are switched off as passes are.
PATHS = ("replay", "eager")


class Options(NamedTuple):
    disabled: frozenset[str] = frozenset()
    # Whether tiles and algorithms are chosen by measuring, and not by a cost model.
    autotunes: bool = False
    verifies: bool = False


def checked_passes(names: Iterable[str]) -> frozenset[str]:
    chosen = frozenset([names] if isinstance(names, str) else names)
    if unknown := chosen - {*PASSES, *PATHS}:
        raise ValueError(f"there is no pass named {min(unknown)!r}; the passes are {', '.join(PASSES + PATHS)}")
    return chosen
