"""`python -m hardening.soak FOLDER NAME` works on ever new shapes, and prints what the process holds after each round.

What is cached levels off once the caches are full. A short soak shrinks them, so that it gets there.
"""

import gc
import json
import mmap
import os
import random
import sys
from pathlib import Path

from hardening.effort import EFFORT
from models.checkpoints import VOCABULARY, tiny_model, write_gguf

import lamina
from lamina import models, nn
from lamina.base.bounded_cache import BoundedCache
from lamina.train import Learner

ROUNDS = 12


def held():
    gc.collect()
    maps = Path("/proc/self/maps").read_text().splitlines()
    return {
        "resident bytes": int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE,
        "objects": sys.getallocatedblocks(),
        "files": len(os.listdir("/proc/self/fd")),
        "threads": len(os.listdir("/proc/self/task")),
        "mapped files": sum("/" in line for line in maps),
        "code": sum(line.split()[1] == "r-xp" and "/" not in line for line in maps),
    }


def _batch(chance):
    shape = chance.randint(2, 24 + 2 * EFFORT), chance.randint(2, 64)
    return lamina.randint(VOCABULARY, shape), lamina.randint(VOCABULARY, shape)


def _loss(model, batch):
    return nn.functional.cross_entropy(model(batch[0]).flatten(0, 1), batch[1].flatten())


def eager_training(folder, chance):
    model = tiny_model(device="cpu", num_hidden_layers=1).train()
    optimizer = lamina.optim.AdamW(model.parameters())
    while True:
        for _ in range(15):
            optimizer.zero_grad()
            _loss(model, _batch(chance)).backward()
            optimizer.step()
        yield


def compiled_training(folder, chance):
    """Through the Learner, which logs and saves as it goes."""
    model = nn.Sequential(nn.Embedding(VOCABULARY, 16), nn.LayerNorm(16), nn.Dropout(0.1), nn.Linear(16, VOCABULARY))
    learner = Learner(model, lamina.optim.AdamW(model.parameters()), None, folder, batch_loss=_loss, progress=False)
    while True:
        learner.fit([_batch(chance) for _ in range(10)], learner.epoch + 1)
        yield


def generation(folder, chance):
    model = models.load(write_gguf(folder / "x.gguf", tiny_model(max_position_embeddings=1024), "Q8_0"))
    while True:
        for _ in range(12):
            prompt = chance.choices(range(VOCABULARY), k=chance.randint(1, 300))
            model.generate(prompt, max_new_tokens=chance.randint(1, 20), temperature=1, ignore_eos=True)
        next(iter(model.stream(prompt[:5], ignore_eos=True)))  # and is abandoned
        yield


def reloading(folder, chance):
    """Each model is loaded afresh, and so is its code."""
    path = write_gguf(folder / "x.gguf", tiny_model(num_hidden_layers=1), "Q8_0")
    while True:
        lamina.caches.clear()
        models.load(path).generate([1] * chance.randint(9, 16), max_new_tokens=3, ignore_eos=True)
        yield


SOAKS = {soak.__name__: soak for soak in (eager_training, compiled_training, generation, reloading)}


def main(folder, name):
    next(work := SOAKS[name](Path(folder), random.Random(0)))
    for cache in BoundedCache.named.values():
        if EFFORT < 20 and cache is not BoundedCache.named["kernels"]:
            cache.limit = max(cache.limit * EFFORT // 32, 16)
    for _ in range(ROUNDS):
        for _ in range(EFFORT):
            next(work)
        print(json.dumps(held()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
