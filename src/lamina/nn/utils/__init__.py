"""Tools that work on modules, on their parameters and on batches of sequences."""

from lamina.nn.utils import rnn
from lamina.nn.utils.clip_grad import clip_grad_norm_, clip_grad_value_

__all__ = ["clip_grad_norm_", "clip_grad_value_", "rnn"]
