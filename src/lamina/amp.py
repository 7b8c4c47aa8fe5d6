"""Automatic mixed precision."""

from lamina.optim.grad_scaler import GradScaler
from lamina.transforms.autocast import autocast, custom_bwd, custom_fwd, is_autocast_available

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]
