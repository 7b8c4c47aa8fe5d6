"""Train a small convolutional network past 90% test accuracy on Fashion-MNIST."""

import argparse
import math
import sys
import time
from pathlib import Path

import fashion_mnist_data

import lamina
from lamina import nn, optim
from lamina.nn import functional as F

BATCH = 100


def network():
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1, bias=False),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(2),  # (32, 14, 14)
        nn.Conv2d(32, 64, 3, padding=1, bias=False),
        nn.BatchNorm2d(64),
        nn.ReLU(),
        nn.MaxPool2d(2),  # (64, 7, 7)
        nn.Flatten(),
        nn.Linear(64 * 7 * 7, 128),
        nn.ReLU(),
        nn.Dropout(0.1),
        nn.Linear(128, 10),
    )


def load(split, folder, limit):
    images, labels = fashion_mnist_data.load(split, folder)
    return lamina.tensor(fashion_mnist_data.standardize(images[:limit])), lamina.tensor(labels[:limit])


@lamina.compile
def train_step(model, optimizer, images, labels):
    """Forward, backward and update, as one native program."""
    loss = F.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def train_epoch(model, optimizer, schedule, images, labels):
    """One pass in a random order. Returns the mean loss."""
    model.train()
    total = 0.0
    for chosen in lamina.randperm(len(images)).split(BATCH):
        total += len(chosen) * train_step(model, optimizer, images[chosen], labels[chosen]).item()
        schedule.step()
    return total / len(images)


@lamina.no_grad()
def accuracy(model, images, labels):
    predict = lamina.compile(model.eval())
    predictions = lamina.cat([predict(batch).argmax(1) for batch in images.split(BATCH)])
    return (predictions == labels).sum().item() / len(labels)


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=positive, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--limit", type=positive, help="use only this many images of each split, for a quick try")
    parser.add_argument("--data", type=Path, help="the folder that has the four files, or that is to get them")
    options = parser.parse_args()

    train, test = (load(split, options.data, options.limit) for split in ("train", "test"))
    lamina.manual_seed(options.seed)
    model = network()
    optimizer = optim.AdamW(model.parameters(), lr=2e-3)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs * math.ceil(len(train[0]) / BATCH))
    start = time.perf_counter()
    for epoch in range(1, options.epochs + 1):
        loss = train_epoch(model, optimizer, schedule, *train)
        score = accuracy(model, *test)
        print(
            f"epoch {epoch}  loss {loss:.3f}  test accuracy {score:.2%}  {time.perf_counter() - start:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    try:
        main()
    except fashion_mnist_data.DatasetError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
