"""The learning-rate schedule of fine-tuning and of the demo."""

from __future__ import annotations

import math


# A fine-tuning's checkpoints hold this name, and would take another for a change of schedule.
def rate_factor(step: int, steps: int) -> float:
    """What scales the learning rate: a linear warmup over the first 5% of the steps, and a cosine decay to 0.1."""
    return min(1, 20 * (step + 1) / steps) * (0.55 + 0.45 * math.cos(math.pi * step / steps))
