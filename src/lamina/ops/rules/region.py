"""The rule of a fused region. The compiler writes one beneath every transform, so it needs no derivative."""

from __future__ import annotations

from lamina.core import primitives as p
from lamina.ops.rules.batching import (
    batching,
    one_by_one,
)

batching(one_by_one, p.fusion)
