"""Whether results must repeat bit for bit, at the cost of speed."""

from __future__ import annotations

from dataclasses import dataclass

from lamina.core.recording.declarations import declare_modes


@dataclass
class _Determinism:
    is_required: bool = False


determinism = _Determinism()
declare_modes(determinism, "is_required")
