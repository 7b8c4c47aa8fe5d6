import inspect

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
    ("Adamax", {"weight_decay": 0.1, "eps": 0.01, "maximize": True}),
    ("NAdam", {"weight_decay": 0.1, "momentum_decay": 0.5}),
    ("NAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "maximize": True}),
    ("RAdam", {"weight_decay": 0.1, "betas": (0.8, 0.95), "eps": 0.01}),
    ("RAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "maximize": True}),
    ("Adagrad", {"lr_decay": 0.2, "weight_decay": 0.1, "initial_accumulator_value": 0.3, "maximize": True}),
    ("Adadelta", {"rho": 0.7, "eps": 0.01, "weight_decay": 0.1, "maximize": True}),
    ("RMSprop", {"alpha": 0.8, "weight_decay": 0.1}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "maximize": True}),
    ("ASGD", {"lambd": 0.1, "t0": 2, "weight_decay": 0.1, "maximize": True}),
    ("Rprop", {"etas": (0.3, 1.5), "step_sizes": (0.05, 0.4), "maximize": True}),
    ("Adafactor", {"weight_decay": 0.1, "maximize": True}),
    ("Adafactor", {"lr": 0.9, "beta2_decay": -0.3, "eps": (0.2, 0.5), "d": 1.1}),
    ("Muon", {}),
    ("Muon", {"nesterov": False, "momentum": 0.5, "ns_steps": 2, "adjust_lr_fn": "match_rms_adamw"}),
]
# The first two keep some scalars in float32 until a state dict is loaded. Muon computes in bfloat16.
TOLERANCES = {"NAdam": 1e-6, "ASGD": 1e-6, "Muon": 3e-2}


def as_tensor(library, values, device="reference"):
    return library.tensor(values, device=device if library is lamina else "cpu")


def translated(library, value):
    if isinstance(value, dict):
        return {key: translated(library, item) for key, item in value.items()}
    if isinstance(value, list):
        return [translated(library, item) for item in value]
    return as_tensor(library, value.numpy(force=True)) if hasattr(value, "numpy") else value


def first_values(name, random):
    shapes = {"Muon": [(2, 3), (3, 2), (2, 2)], "Adafactor": [(2, 3, 2), (), (3,)]}.get(name, [(2, 3), (), (2, 2)])
    values = list(map(random.standard_normal, shapes))
    return values if name in ("Muon", "Adafactor") else [*values[:2], values[2] @ [1, 1j]]


def train(libraries, name, options):
    """Four steps in each library in turn, each taking over the state dict of the one before."""
    random, saved = np.random.default_rng(0), None
    values = first_values(name, random)
    for library in libraries:
        parameters = [as_tensor(library, x) for x in values]
        groups = [{"params": parameters[:1], "lr": 0.3}, {"params": parameters[1:]}]
        optimizer = getattr(library.optim, name)(groups, **({} if saved else {"lr": 0.1} | options))
        if saved:
            optimizer.load_state_dict(translated(library, saved))
        for step in range(4):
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
    tolerance = TOLERANCES.get(name, 1e-10)
    for ours, theirs in zip(values, expected):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
    for number, state in expected_saved["state"].items():
        for key, value in state.items():
            np.testing.assert_allclose(saved["state"][number][key].numpy(), value, rtol=tolerance, atol=tolerance)
    assert saved["param_groups"] == expected_saved["param_groups"]
    assert {n: set(x) for n, x in saved["state"].items()} == {n: set(x) for n, x in expected_saved["state"].items()}


@pytest.mark.parametrize(("name", "options"), dict(OPTIMIZERS).items())
def test_compiled_steps_with_a_falling_rate(name, options):
    def run(library, compile):
        x = as_tensor(library, np.random.default_rng(1).standard_normal((3, 2)), "cpu").requires_grad_()
        optimizer = getattr(library.optim, name)([x], **options | {"lr": as_tensor(library, np.array(0.05), "cpu")})
        schedule = library.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

        def step():
            optimizer.zero_grad()
            (x * x).sum().backward()
            optimizer.step()

        for _ in range(8):
            compile(step)()
            schedule.step()
        return x.numpy(force=True)

    np.testing.assert_allclose(run(lamina, lamina.compile), run(torch, lambda f: f), atol=TOLERANCES.get(name, 1e-10))


@pytest.mark.parametrize("name", ["SGD", "Adam", "NAdam", "RAdam", "Adagrad", "RMSprop", "Adadelta"])
def test_derivatives_through_steps(name):
    def run(library):
        start = as_tensor(library, np.array([0.5, -2.0])).requires_grad_()
        x = start.clone()
        optimizer = getattr(library.optim, name)([x], lr=0.1, differentiable=True)
        for _ in range(2):
            x.grad = start**3
            optimizer.step()
        return library.autograd.grad((x * x).sum(), start)[0].numpy()

    np.testing.assert_allclose(run(lamina), run(torch), rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.1, "history_size": 2, "max_iter": 4},
        {"line_search_fn": "strong_wolfe", "max_iter": 6},
        {"line_search_fn": "strong_wolfe", "max_iter": 5, "lr": 1e-3, "max_eval": 4},
        {"line_search_fn": "strong_wolfe", "max_iter": 3, "lr": 30, "max_eval": 40},
    ],
)
def test_lbfgs_visits_the_same_points(options):
    def run(libraries):
        values, saved, losses = [np.array([-1.2, 1.0]), np.array([0.5 + 1j])], None, []
        for library in libraries:
            x, z = (as_tensor(library, value).requires_grad_() for value in values)
            optimizer = library.optim.LBFGS([x, z], **options)
            if saved:
                optimizer.load_state_dict(translated(library, saved))

            def closure(x=x, z=z, optimizer=optimizer):
                optimizer.zero_grad()
                (loss := 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2 + (z.abs() ** 4).sum()).backward()
                losses.append(loss.item())
                return loss

            losses.append(optimizer.step(closure).item())
            values, saved = [x.numpy(force=True), z.numpy(force=True)], optimizer.state_dict()
        return [*losses, *values[0], saved["state"][0]["func_evals"], saved["state"][0]["n_iter"]]

    np.testing.assert_allclose(run([lamina, torch, lamina, lamina]), run([torch] * 4), rtol=1e-6)


def test_signatures():
    for module in (lambda t: t.optim, lambda t: t.optim.lr_scheduler, lambda t: t.optim.swa_utils):
        for name in set(module(lamina).__all__) - {"lr_scheduler", "swa_utils"}:
            ours, theirs = (inspect.signature(getattr(module(t), name)).parameters.values() for t in (lamina, torch))
            assert [(x.name, x.kind, x.default) for x in ours] == [(x.name, x.kind, x.default) for x in theirs]


@pytest.mark.parametrize("way", ["swa", "buffers", "ema", "function"])
def test_averaged_models(way):
    def run(t):
        swa, model = t.optim.swa_utils, t.nn.BatchNorm1d(2)
        batches = [(as_tensor(t, x), None) for x in np.random.default_rng(0).standard_normal((3, 4, 2), np.float32)]
        options = {
            "buffers": {"use_buffers": True, "multi_avg_fn": swa.get_ema_multi_avg_fn(0.5)},
            "ema": {"multi_avg_fn": swa.get_ema_multi_avg_fn(0.9)},
            "function": {"avg_fn": swa.get_ema_avg_fn(0.3)},
        }
        averaged = swa.AveragedModel(model.to(batches[0][0].device), **options.get(way, {}))
        for x, _ in batches:
            model.weight.data.add_(model(x)[0].detach())
            averaged.update_parameters(model)
        seen = {key: x.numpy().copy() for key, x in averaged.state_dict().items()}
        swa.update_bn(batches, averaged.eval())
        return seen | {"output": averaged(x).numpy(force=True), "momentum": averaged.module.momentum}

    ours, theirs = run(lamina), run(torch)
    assert list(ours) == list(theirs)
    for key, value in theirs.items():
        np.testing.assert_allclose(ours[key], value, atol=1e-5)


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
    lambda s, o, **options: s.MultiplicativeLR(o, lambda n: 1 - n / 50, **options),
    lambda s, o, **options: s.PolynomialLR(o, 9, 2.0, **options),
    lambda s, o, **options: s.CyclicLR(o, 0.1, [0.5, 0.7], 2, 3, **options),
    lambda s, o, **options: s.CyclicLR(o, 0.1, 0.5, 3, mode="triangular2", **options),
    lambda s, o, **options: s.CyclicLR(o, 0.1, 0.5, 3, mode="exp_range", gamma=0.9, cycle_momentum=False, **options),
    lambda s, o, **options: s.CyclicLR(o, 0.1, 0.5, 2, scale_fn=lambda n: 1 / n, **options),
    lambda s, o, **options: s.OneCycleLR(o, [0.5, 2.0], 20),
    lambda s, o, **options: s.OneCycleLR(o, 0.5, None, 4, 5, 0.25, "linear", three_phase=True),
    lambda s, o, **options: s.ChainedScheduler([s.ConstantLR(o, 0.1, 6), s.ExponentialLR(o, 0.9)]),
    lambda s, o, **options: library_of(o).optim.swa_utils.SWALR(o, [0.05, 2.0], 7, **options),
    lambda s, o, **options: library_of(o).optim.swa_utils.SWALR(o, 0.05, 0, "linear", **options),
]


def library_of(optimizer):
    return lamina if isinstance(optimizer, lamina.optim.Optimizer) else torch


def optimizer_of(library):
    groups = [{"params": [as_tensor(library, 1.0)], "lr": lr, "initial_lr": lr} for lr in (1.0, 0.3)]
    return library.optim.SGD(groups)


def rates(schedulers, epochs):
    seen = []
    for epoch in epochs:
        seen.append([(group["lr"], group["momentum"]) for group in schedulers[0].optimizer.param_groups])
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


@pytest.mark.parametrize(
    "options", [{"min_lr": [0.2, 0], "cooldown": 2}, {"mode": "max", "threshold_mode": "abs", "eps": 0.1}]
)
def test_plateaus(options):
    metrics = [(x,) for x in np.random.default_rng(0).uniform(1, 2, 30)]
    ours, theirs = (
        x.optim.lr_scheduler.ReduceLROnPlateau(optimizer_of(x), factor=0.5, patience=1, threshold=0.1, **options)
        for x in (lamina, torch)
    )
    assert rates([ours], metrics) == rates([theirs], metrics)
    assert ours.state_dict() == theirs.state_dict()
