"""The rules of attention. Under a transform it runs as its plain composite, so these need no derivative."""

from __future__ import annotations

from lamina.core import primitives as p
from lamina.ops.rules.batching import (
    batching,
    one_by_one,
)

batching(one_by_one, p.attention, p.attention_backward, p.cache_write)
