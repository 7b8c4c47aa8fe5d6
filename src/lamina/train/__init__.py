"""Training that can be watched, lost and taken up again."""

from lamina.train.callbacks import Callback
from lamina.train.directory import ResumeError
from lamina.train.finetuning import finetune
from lamina.train.fitting import NonFiniteLoss
from lamina.train.learner import Learner
from lamina.train.metrics import AUROC, F1, Accuracy, Mean, Metric, Perplexity, Precision, Recall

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
