"""How much precision a float32 matrix product may give up. Only tensor cores make use of it."""

from __future__ import annotations

from dataclasses import dataclass

from lamina.core.recording.declarations import declare_modes


@dataclass
class _Matmul:
    precision: str = "highest"

    @property
    def allow_tf32(self) -> bool:
        return self.precision != "highest"

    @allow_tf32.setter
    def allow_tf32(self, is_allowed: bool) -> None:
        self.precision = "high" if is_allowed else "highest"

    @property
    def fp32_precision(self) -> str:
        return "tf32" if self.allow_tf32 else "none"

    @fp32_precision.setter
    def fp32_precision(self, name: str) -> None:
        if name not in ("none", "ieee", "tf32"):
            raise RuntimeError(f"fp32_precision: expected 'none', 'ieee' or 'tf32', got {name!r}")
        self.allow_tf32 = name == "tf32"


# This is `backends.cuda.matmul`.
matmul = _Matmul()
declare_modes(matmul, "precision")
