"""How much precision a float32 matrix product may give up. Tensor cores and bfloat16 instructions use it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from lamina.core.dispatch import forget_plans
from lamina.core.recording.declarations import declare_modes


@dataclass
class _Matmul:
    precision: str = "highest"

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "precision" and (value == "medium") != (self.precision == "medium"):
            forget_plans()  # `cpu` chooses its kernels by this
        super().__setattr__(name, value)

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
