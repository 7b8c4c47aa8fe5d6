"""Optimizers, and schedules for their learning rates."""

from lamina.optim import lr_scheduler, swa_utils
from lamina.optim.adafactor import Adafactor
from lamina.optim.adam import Adam, Adamax, AdamW, NAdam, RAdam
from lamina.optim.adaptive import Adadelta, Adagrad, RMSprop, Rprop
from lamina.optim.lbfgs import LBFGS
from lamina.optim.muon import Muon
from lamina.optim.optimizer import Optimizer
from lamina.optim.sgd import ASGD, SGD

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "lr_scheduler",
    "swa_utils",
]
