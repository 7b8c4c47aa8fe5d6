import numpy as np
import pytest
import torch

import lamina

OPTIMIZERS = [
    ("SGD", {"weight_decay": 0.1, "maximize": True}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True}),
    ("Adam", {"weight_decay": 0.1, "eps": 0.01}),
    ("Adam", {"betas": (0.5, 0.6), "amsgrad": True, "maximize": True}),
    ("AdamW", {}),
    ("AdamW", {"betas": (0.0, 0.6), "amsgrad": True, "weight_decay": 0.3}),
]


def as_tensor(library, values):
    return library.tensor(values, device="reference" if library is lamina else "cpu")


def translated(library, value):
    if isinstance(value, dict):
        return {key: translated(library, item) for key, item in value.items()}
    return as_tensor(library, value.numpy(force=True)) if hasattr(value, "numpy") else value


def train(libraries, name, options):
    """Three steps in each library in turn, each taking over the state dict of the one before."""
    random, saved = np.random.default_rng(0), None
    values = [random.standard_normal((2, 3)), random.standard_normal(()), random.standard_normal((2, 2)) @ [1, 1j]]
    for library in libraries:
        parameters = [as_tensor(library, x) for x in values]
        groups = [{"params": parameters[:1], "lr": 0.3}, {"params": parameters[1:]}]
        optimizer = getattr(library.optim, name)(groups, **({} if saved else {"lr": 0.1, **options}))
        if saved:
            optimizer.load_state_dict(translated(library, saved))
        for step in range(3):
            optimizer.zero_grad()
            for x in parameters[: step + 1]:
                x.grad = x * as_tensor(library, random.standard_normal(x.shape))
            optimizer.step()
        values, saved = [x.numpy(force=True) for x in parameters], optimizer.state_dict()
    return values, saved


@pytest.mark.parametrize("libraries", [(lamina, torch), (torch, lamina)])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_each_continues_from_the_state_of_the_other(name, options, libraries):
    (values, saved), (expected, expected_saved) = train(libraries, name, options), train((torch, torch), name, options)
    for ours, theirs in zip(values, expected):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10)
    assert saved["param_groups"] == expected_saved["param_groups"]
    assert {n: set(x) for n, x in saved["state"].items()} == {n: set(x) for n, x in expected_saved["state"].items()}


def sequential(s, o, **options):
    parts = [s.LinearLR(o, 0.1, total_iters=3), s.ConstantLR(o, 0.5, 2), s.CosineAnnealingWarmRestarts(o, 3)]
    return s.SequentialLR(o, parts, [3, 7])


SCHEDULES = [
    lambda s, o, **options: s.LambdaLR(o, [lambda n: 0.9**n, lambda n: n + 1], **options),
    lambda s, o, **options: s.StepLR(o, 3, 0.5, **options),
    lambda s, o, **options: s.MultiStepLR(o, [0, 5, 5, 9], **options),
    lambda s, o, **options: s.ExponentialLR(o, 0.9, **options),
    lambda s, o, **options: s.ConstantLR(o, **options),
    lambda s, o, **options: s.LinearLR(o, 1, 0, 9, **options),
    lambda s, o, **options: s.CosineAnnealingLR(o, 5, 0.01, **options),
    lambda s, o, **options: s.CosineAnnealingWarmRestarts(o, 4, 2, 0.01, **options),
    sequential,
]


def optimizer_of(library):
    groups = [{"params": [as_tensor(library, 1.0)], "lr": lr, "initial_lr": lr} for lr in (1.0, 0.3)]
    return library.optim.SGD(groups)


def rates(schedulers, epochs):
    seen = []
    for epoch in epochs:
        seen.append([group["lr"] for group in schedulers[0].optimizer.param_groups])
        schedulers[0].optimizer.step()
        for scheduler in schedulers:
            scheduler.step(*epoch)
    return seen


@pytest.mark.parametrize("make", SCHEDULES)
@pytest.mark.parametrize("way", ["alone", "chained", "resumed"])
def test_schedules(make, way):
    def run(library):
        optimizer, module = optimizer_of(library), library.optim.lr_scheduler
        schedulers = [make(module, optimizer, last_epoch=2 if way == "resumed" else -1)]
        return rates(schedulers + [module.ExponentialLR(optimizer, 0.8)] * (way == "chained"), [()] * 16)

    np.testing.assert_allclose(run(lamina), run(torch), rtol=1e-10, atol=1e-15)


@pytest.mark.parametrize("make", SCHEDULES)
@pytest.mark.parametrize("libraries", [(lamina, torch), (torch, lamina)])
def test_each_continues_the_schedule_of_the_other(make, libraries):
    first, second = (make(library.optim.lr_scheduler, optimizer_of(library)) for library in libraries)
    rates([first], [()] * 4)
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    second.load_state_dict(first.state_dict())
    np.testing.assert_allclose(rates([second], [()] * 9), rates([first], [()] * 9), rtol=1e-10, atol=1e-15)


@pytest.mark.parametrize("T_mult", [1, 2])
def test_warm_restarts_at_fractional_epochs(T_mult):
    ours, theirs = (
        rates([x.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer_of(x), 2, T_mult)], zip(np.arange(40) / 4))
        for x in (lamina, torch)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-10)
