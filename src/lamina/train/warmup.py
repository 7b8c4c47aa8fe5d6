"""The learning-rate schedule of fine-tuning and of the demo."""

from __future__ import annotations

import math


def rate_factor(step: int, steps: int) -> float:
    """A straight rise to 1 over the first twentieth of the steps, and half a cosine down to 0.1."""
    return min(1, 20 * (step + 1) / steps) * (0.55 + 0.45 * math.cos(math.pi * step / steps))
