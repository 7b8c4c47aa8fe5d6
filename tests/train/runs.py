"""A small run with dropout and shuffling. As a script, it trains into a directory and reports each step."""

import sys

import lamina
from lamina import nn
from lamina.train import Callback, Learner
from lamina.utils.data import DataLoader, TensorDataset


def data(count=40):
    x = lamina.randn(count, 4, generator=lamina.Generator().manual_seed(count))
    return TensorDataset(x, (x[:, 0] > x[:, 1]).long())


def loader(size=8, **options):
    return DataLoader(data(), size, shuffle=True, **options)


def learner(directory=None, lr=0.02, width=8, dropout=0.2, seed=0, **options):
    lamina.manual_seed(seed)
    model = nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Dropout(dropout), nn.Linear(width, 2))
    optimizer = lamina.optim.AdamW(model.parameters(), lr)
    options = {"loss": nn.CrossEntropyLoss(), "schedule": lamina.optim.lr_scheduler.StepLR(optimizer, 4, 0.9)} | options
    return Learner(model, optimizer, directory=directory, **options)


def bits(learner):
    return b"".join(x.numpy(force=True).tobytes() for x in learner.model.parameters())


class Crash(Exception):
    pass


class At(Callback):
    """Calls a function of the learner after one step. By default, it crashes."""

    def __init__(self, step, action=None):
        self.step, self.action = step, action

    def on_step(self, learner, loss):
        if learner.step == self.step:
            if self.action is None:
                raise Crash
            self.action(learner)


class Report(Callback):
    def on_step(self, learner, loss):
        print(learner.step, flush=True)


if __name__ == "__main__":
    run = learner(sys.argv[1], checkpoint_seconds=0, callbacks=[Report()], progress=sys.stderr, keep=2)
    run.fit(loader(), epochs=int(sys.argv[2]))
    print(bits(run).hex())
