"""The Learner, a training loop with progress, logs and checkpoints to resume from, and LoRA fine-tuning on it."""

from importlib import import_module
from typing import TYPE_CHECKING

from lamina.train.checkpoints.directory import ResumeError
from lamina.train.learner.callbacks import Callback
from lamina.train.learner.learner import Learner
from lamina.train.learner.loop import NonFiniteLoss
from lamina.train.learner.metrics import AUROC, F1, Accuracy, Mean, Metric, Perplexity, Precision, Recall

if TYPE_CHECKING:
    from lamina.train.finetuning.finetune import finetune
else:

    def __getattr__(name: str) -> object:
        """`finetune` brings the language models with it, so it loads on first use."""
        if name == "finetune":
            return import_module("lamina.train.finetuning.finetune").finetune
        raise AttributeError(f"module 'lamina.train' has no attribute {name!r}")


__all__ = [
    "AUROC",
    "F1",
    "Accuracy",
    "Callback",
    "Learner",
    "Mean",
    "Metric",
    "NonFiniteLoss",
    "Perplexity",
    "Precision",
    "Recall",
    "ResumeError",
    "finetune",
]
