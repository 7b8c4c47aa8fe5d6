"""What the Learner adds to a step, and how training scales over ranks.

python training.py                  the Learner beside the same compiled step by hand
mpiexec -n 2 python training.py     ranks that share their gradients, beside the same ranks when they do not
"""

import statistics
from time import perf_counter

import networks
from report import describe_machine

import lamina
from lamina import distributed as dist
from lamina.train import Callback, Learner

ROUNDS = 9


def batch_for(name):
    if name == "mlp":
        return lamina.randn(128, 784), lamina.randint(10, (128,))
    return lamina.randint(96, (8, 96)), lamina.randint(96, (8 * 96,))


def by_hand(model):
    step = lamina.compile(networks.training_step(lamina, model, lamina.optim.AdamW(model.parameters(), 1e-5)))
    return lambda batch: step(*batch).item()


def seconds_per_step(step, batch, steps):
    began = perf_counter()
    for _ in range(steps):
        step(batch)
    return (perf_counter() - began) / steps


class Alternating(Callback):
    """Times stretches of the Learner's steps, and between them as many by hand, so that noise falls on both alike."""

    def __init__(self, step, batch, steps):
        self.by_hand, self.steps, self.pairs = (step, batch, steps), steps, []

    def on_step(self, learner, loss):
        if learner.step % self.steps == 0:
            ended, manual = perf_counter(), seconds_per_step(*self.by_hand)
            if learner.step > self.steps:  # the first stretch compiled
                self.pairs.append(((ended - self.began) / self.steps, manual))
            self.began = perf_counter()


def learner_overhead(name, steps):
    model, batch = getattr(networks, name)(lamina), batch_for(name)
    timer = Alternating(by_hand(getattr(networks, name)(lamina)), batch, steps)
    optimizer, loss = lamina.optim.AdamW(model.parameters(), 1e-5), lamina.nn.functional.cross_entropy
    Learner(model, optimizer, loss, callbacks=[timer], progress=False).fit([batch] * steps * (4 * ROUNDS + 1))
    ours, manual = map(statistics.median, zip(*timer.pairs))
    ratio = statistics.median(a / b for a, b in timer.pairs)
    print(f"{name:12} Learner {ours * 1e3:.3f} ms, by hand {manual * 1e3:.3f} ms: {ratio - 1:+.1%}")


def scaling():
    lamina.set_num_threads(1)
    model, batch = networks.transformer(lamina), batch_for("transformer")
    sides = by_hand(networks.transformer(lamina)), by_hand(lamina.nn.parallel.DistributedDataParallel(model))
    pairs = []
    for _ in range(ROUNDS + 1):
        times = []
        for step in sides:
            dist.barrier()
            times.append(seconds_per_step(step, batch, 5))
        dist.all_reduce(rates := 1 / lamina.tensor(times))
        pairs.append(rates.tolist())
    alone, together = (dist.get_world_size() / statistics.median(rates) for rates in zip(*pairs[1:]))
    share, size = statistics.median(b / a for a, b in pairs[1:]), sum(x.nbytes for x in model.parameters())
    if dist.get_rank() == 0:
        print(f"{dist.get_world_size()} ranks of one thread, {size / 1e6:.1f} MB of gradients:", end=" ")
        print(f"{together * 1e3:.1f} ms a step, and {alone * 1e3:.1f} ms apart: {share:.0%} of the throughput")


if __name__ == "__main__":
    dist.init_process_group("mpi")
    if dist.get_world_size() > 1:
        scaling()
    else:
        describe_machine(lamina.get_num_threads())
        learner_overhead("mlp", 30)
        learner_overhead("transformer", 3)
