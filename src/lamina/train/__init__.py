"""Training that can be watched, lost and taken up again."""

from importlib import import_module
from typing import TYPE_CHECKING

from lamina.train.callbacks import Callback
from lamina.train.directory import ResumeError
from lamina.train.fitting import NonFiniteLoss
from lamina.train.learner import Learner
from lamina.train.metrics import AUROC, F1, Accuracy, Mean, Metric, Perplexity, Precision, Recall

if TYPE_CHECKING:
    from lamina.train.finetuning import finetune
else:

    def __getattr__(name: str) -> object:
        """`finetune` brings the language models with it, so it loads on first use."""
        if name == "finetune":
            return import_module("lamina.train.finetuning").finetune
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
