"""What each rank runs: `mpiexec -n 3 python ranks.py NAME [ARGUMENT]`. A failed assertion ends the job."""

import copy
import os
import random
import signal
import sys
from contextlib import nullcontext, suppress

import pytest
from train import runs

import lamina
from lamina import distributed as dist
from lamina import nn
from lamina.testing import assert_close
from lamina.train import Learner, ResumeError
from lamina.utils.data import DataLoader, DistributedSampler, IterableDataset, SubsetRandomSampler, TensorDataset

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()


def own(dtype=None):
    return lamina.tensor([rank + 1, 2], dtype=dtype)


def collectives():
    assert size == 3 and [int(os.environ[name]) for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE")] == [rank, rank, 3]
    assert lamina.get_num_threads() == max(lamina.base.system.usable_cores() // 3, 1)
    for op, dtype, expected in [
        ("SUM", lamina.int64, [6, 6]),
        ("AVG", lamina.bfloat16, [2, 2]),
        ("PRODUCT", lamina.complex64, [6, 8]),
        ("MAX", lamina.uint8, [3, 2]),
        ("BXOR", lamina.int32, [0, 2]),
        ("SUM", lamina.bool, [True, True]),
    ]:
        dist.all_reduce(x := own(dtype), dist.ReduceOp[op])
        assert x.tolist() == expected
    column = lamina.full((2, 2), rank)
    work = dist.broadcast(column[:, 1], src=2, async_op=True)
    assert work.wait() and work.is_completed() and column.tolist() == [[rank, 2]] * 2
    dist.reduce(x := own(), dst=1)
    assert x.tolist() == ([6, 6] if rank == 1 else [rank + 1, 2])
    everyones = [[1, 2], [2, 2], [3, 2]]
    dist.all_gather(parts := [own() for _ in range(3)], own())
    dist.all_gather_into_tensor(joined := lamina.zeros(3, 2, dtype=int), own())
    assert [x.tolist() for x in parts] == joined.tolist() == everyones
    dist.gather(own() * 2, parts if rank == 0 else None)
    dist.scatter(x, parts if rank == 0 else None)
    assert x.tolist() == [2 * rank + 2, 4]
    dist.reduce_scatter_tensor(x, joined)
    assert x.tolist() == [3 * rank + 3, 6]
    dist.all_to_all_single(y := lamina.zeros(3 * rank + 3), lamina.full((6,), float(rank)), [rank + 1] * 3, [1, 2, 3])
    assert y.tolist() == [n for n in range(3) for _ in range(rank + 1)]
    sending = dist.isend(own(), (rank + 1) % 3)
    assert dist.recv(x) == (rank - 1) % 3 and sending.wait() and x.tolist() == everyones[rank - 1]
    dist.all_gather_object(objects := [None] * 3, {"rank": "x" * rank})
    dist.broadcast_object_list(names := [rank], 1)
    assert (objects, names) == ([{"rank": "x" * n} for n in range(3)], [1])
    dist.all_reduce(x := own(), group=dist.new_group([0, 2]))
    assert x.tolist() == ([2, 2] if rank == 1 else [4, 4])
    with pytest.raises(ValueError, match=r"expected 3 parts of shape \(2,\)"):
        dist.all_gather([x], x)
    assert list(DistributedSampler(range(5), shuffle=False)) == [rank, (rank + 3) % 5]
    dist.barrier()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 2))
        self.unused = nn.Parameter(lamina.ones(2))

    def forward(self, x):
        return self.body(x)


def ranks_match_one_process():
    x, y = runs.data(24).tensors
    for compiled in (False, True):
        lamina.manual_seed(rank)
        model = nn.parallel.DistributedDataParallel(nn.SyncBatchNorm.convert_sync_batchnorm(Net()), bucket_cap_mb=1e-4)
        lamina.manual_seed(0)
        alone = Net()
        for net, part, accumulating in (alone, slice(None), nullcontext), (model, slice(rank, None, 3), model.no_sync):
            optimizer = lamina.optim.SGD(net.parameters(), 0.1, momentum=0.9)

            @lamina.compile(disable=not compiled or net is alone)
            def step(x, y, net=net, optimizer=optimizer, accumulating=accumulating):
                optimizer.zero_grad()
                for inputs, labels, context in zip(x.chunk(2), y.chunk(2), (accumulating, nullcontext)):
                    with context():
                        nn.functional.cross_entropy(net(inputs), labels).backward()
                optimizer.step()

            for _ in range(3):
                step(x[part], y[part])
        assert_close(model.module.state_dict(), alone.state_dict(), rtol=0, atol=1e-5)
        assert model.module.unused.grad is None


def a_parameter_of_one_rank():
    model = nn.parallel.DistributedDataParallel(Net())
    (model(lamina.ones(2, 4)).sum() + (3 * model.module.unused.sum() if rank == 1 else 0)).backward()
    assert model.module.unused.grad.tolist() == [1, 1]
    elsewhere = nn.parallel.DistributedDataParallel(nn.Linear(2, 1, device="reference"), ["reference"])
    assert elsewhere(lamina.ones(2)).device.type == "reference"
    assert copy.deepcopy(model).process_group is model.process_group
    with pytest.raises(RuntimeError, match="the models of ranks 0 and 1 differ"):
        nn.parallel.DistributedDataParallel(nn.Linear(1, 1 + rank))


def the_learner(folder):
    options = {"dropout": 0, "metrics": ["auroc"], "progress": False}
    together, alone = runs.learner(**options), runs.learner(**options)
    alone._process_group = lamina.train.learner.process_group.TrainingGroup()
    for run, batch in (together, 4), (alone, 12):
        run.fit(DataLoader(runs.data(24), batch), 2, DataLoader(runs.data(10), 4))
    assert_close(together.model.state_dict(), alone.model.state_dict(), rtol=0, atol=1e-5)
    assert together.history[-1] | {"seconds": 0} == pytest.approx(alone.history[-1] | {"seconds": 0}, abs=1e-5)

    (whole := runs.learner(progress=False)).fit(runs.loader(4), 3)
    for seed, crash in enumerate((3, 6, 0)):
        broken = runs.learner(folder, seed=seed, checkpoint_seconds=0, callbacks=[runs.At(crash)], progress=False)
        with suppress(runs.Crash):
            broken.fit(runs.loader(4), 3)
    dist.all_gather_object(everyones := [None] * 3, runs.bits(broken))
    assert everyones == [runs.bits(whole)] * 3
    model = Net()
    Learner(model, lamina.optim.SGD(model.parameters()), nn.CrossEntropyLoss(), compile=False).fit(runs.loader(7))
    dist.all_gather_object(everyones, model.body[1].running_mean.tolist())
    assert everyones[0] == everyones[rank]
    with pytest.raises(ResumeError, match="a different model"):
        runs.learner(folder, width=3).fit(runs.loader(4))


def plain_learner(**options):
    lamina.manual_seed(0)
    model = nn.Linear(4, 2, device="reference")
    return Learner(model, lamina.optim.SGD(model.parameters(), 0.5), compile=False, progress=False, **options)


def ranks_count_their_labels():
    x, y = runs.data(14).tensors
    labelled = TensorDataset(x, y.where(lamina.arange(14) % 3 != 1, -100).where(lamina.arange(14) != 3, -100))
    for loss in (
        nn.CrossEntropyLoss(lamina.tensor([1.0, 4.0], device="reference")),
        nn.CrossEntropyLoss(reduction="sum"),
    ):
        together, alone = plain_learner(loss=loss, accumulate=2), plain_learner(loss=loss)
        alone._process_group = lamina.train.learner.process_group.TrainingGroup()
        validation = DataLoader(labelled, 2, sampler=DistributedSampler(labelled))
        together.fit(DataLoader(labelled, 2, sampler=range(14)), 2, validation)
        alone.fit(DataLoader(labelled, 12), 2, DataLoader(labelled, 14))
        assert_close(together.model.state_dict(), alone.model.state_dict(), rtol=0, atol=1e-5)
        for name in ("loss", "validation_loss") if loss.reduction == "mean" else ():
            assert together.history[-1][name] == pytest.approx(alone.history[-1][name], rel=1e-5)


class Shuffled(IterableDataset):
    def __init__(self, items):
        self.items = list(items)

    def __iter__(self):
        left = self.items.copy()
        while left:
            yield left.pop(random.randrange(len(left)))


def every_sample_is_learned_once(folder):
    numbers, mine = range(22), range(rank, 22, size)
    unseeded = random.Random(rank).sample(numbers, 22)
    loaders = [
        DataLoader(numbers, 2, sampler=SubsetRandomSampler(numbers)),
        DataLoader(numbers, 2, sampler=unseeded),
        DataLoader(numbers, batch_sampler=Shuffled([[n, n + 1] for n in numbers[::2]])),
        DataLoader(numbers, batch_sampler=[[n] for n in unseeded]),
        DataLoader(Shuffled(numbers), 2),
        list(lamina.arange(22).split(3)),
        # These know about the ranks, and are not equally long.
        DataLoader(numbers, 1, sampler=SubsetRandomSampler(mine)),
        DataLoader([*mine][:7], 2, sampler=SubsetRandomSampler(range(7))),
        DataLoader(Shuffled(mine), 1),
    ]
    for number, loader in enumerate(loaders):
        random.seed(rank)
        run = plain_learner(batch_loss=lambda model, batch: (model.bias[0], batch, batch), metrics={"seen": Seen()})
        run.fit(loader, 2, loader)
        expected = 2**21 - 1 if number == 7 else 2**22 - 1
        assert {x[name] for x in run.history for name in ("seen", "validation_seen")} == {expected}, number

    def fit(directory, crash):
        options = {"directory": directory, "checkpoint_seconds": 0, "callbacks": [runs.At(crash)]}
        run = plain_learner(loss=nn.CrossEntropyLoss(), **options)
        with suppress(runs.Crash):
            run.fit(DataLoader(runs.data(22), 2, sampler=SubsetRandomSampler(numbers)), 2)
        return runs.bits(run)

    fit(f"{folder}/dealt", 7)
    assert fit(f"{folder}/dealt", 0) == fit(None, 0)


class Seen(lamina.train.Metric):
    """A bit for each sample."""

    def measure(self, output, target):
        return sum(2**n for n in target.tolist())

    def value(self, total):
        return float(total)


def everything(folder):
    collectives()
    ranks_match_one_process()
    a_parameter_of_one_rank()
    the_learner(folder)
    ranks_count_their_labels()
    every_sample_is_learned_once(folder)
    dist.destroy_process_group()
    print("rank done", flush=True)


def die(how):
    dist.barrier()
    if rank == 1:
        {"raise": lambda: 1 / 0, "exit": lambda: sys.exit(3), "kill": lambda: signal.raise_signal(signal.SIGKILL)}[
            how
        ]()
    dist.all_reduce(own())


globals()[sys.argv[1]](*sys.argv[2:])
