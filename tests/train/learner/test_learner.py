import io
import json
import math
from collections import UserDict

import pytest
from support import assert_close
from train.runs import At, bits, data, learner, loader

import lamina
from lamina import nn
from lamina.train import Learner, NonFiniteLoss
from lamina.train.learner.display import curve
from lamina.utils.data import DataLoader


def test_it_is_the_loop_that_one_would_write():
    run, batches = learner(clip_norm=0.1, compile=False), loader()
    for _ in range(2):
        for x, y in batches:
            nn.functional.cross_entropy(run.model(x), y).backward()
            nn.utils.clip_grad_norm_(run.model.parameters(), 0.1)
            run.optimizer.step()
            run.optimizer.zero_grad()
            run.schedule.step()
    fitted = learner(clip_norm=0.1, compile=False)
    fitted.fit(loader(), 2, validation=loader())
    assert bits(fitted) == bits(run)


def test_it_learns_logs_and_prints(tmp_path, capsys):
    run = learner(tmp_path, metrics=["accuracy"], keep=2, log_every=5, config={"data": "toy"})
    history = run.fit(loader(), 6, validation=DataLoader(data(), 8))
    assert history[-1]["validation_accuracy"] > 0.9 and history[-1]["loss"] < history[0]["loss"]
    assert run.evaluate(DataLoader(data(), 8))["loss"] == history[-1]["validation_loss"]
    assert run.model.training
    records = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert records[1::2] == history
    assert [x["loss"] for x in records[::2]] == pytest.approx([x["loss"] for x in history])
    settings = json.loads((tmp_path / "run.json").read_text())["settings"]
    assert (settings["optimizer.0.lr"], settings["loader.batch_size"], settings["config.data"]) == (0.02, 8, "toy")
    assert sorted(x.name for x in tmp_path.glob("*.pt")) == ["best.pt", *(f"checkpoint-000000{n}.pt" for n in (25, 30))]
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 6 and lines[5].startswith("epoch 6/6  loss ")


def test_accumulating_ragged_batches_is_one_step_on_them_joined():
    whole, parts = learner(dropout=0, compile=False), learner(dropout=0, accumulate=4, compile=False)
    whole.fit(DataLoader(data(), 40), 3)
    parts.fit(DataLoader(data(), 16), 3)
    assert parts.step == 3
    assert_close(parts.model[0].weight, whole.model[0].weight)
    assert parts.history[-1]["loss"] == pytest.approx(whole.history[-1]["loss"])


def test_early_stopping_keeps_the_best(tmp_path, capsys):
    x, y = data().tensors
    run = learner(tmp_path, patience=2)
    history = run.fit(loader(), 20, validation=[(x[:8], 1 - y[:8])])
    best = run.load_best()
    assert best == min(history, key=lambda record: record["validation_loss"]) == history[-3]
    assert run.evaluate([(x[:8], 1 - y[:8])])["loss"] == best["validation_loss"]
    learner(tmp_path, patience=2).fit(loader(), 20, validation=[(x[:8], 1 - y[:8])])
    assert "has already stopped early" in capsys.readouterr().out


def test_a_callback_stops_the_run():
    run = learner(callbacks=[At(7, Learner.stop)])
    assert [record["step"] for record in run.fit(loader(), 9)] == [5, 7]


@pytest.mark.parametrize("has_directory", [True, False])
def test_a_nan_loss_stops_the_run_and_leaves_the_last_good_state(tmp_path, has_directory):
    good = learner()
    good.fit(loader(), 1)
    batches = loader()
    poison = At(7, lambda _: batches.dataset.tensors[0].fill_(math.nan))
    run = learner(tmp_path if has_directory else None, callbacks=[poison])
    with pytest.raises(NonFiniteLoss, match=r"the loss is nan at step 8, in epoch 2\. .* back at step 5"):
        run.fit(batches, 3)
    assert bits(run) == bits(good)


def test_nan_weights_are_never_saved(tmp_path):
    run = learner(tmp_path, callbacks=[At(5, lambda run: run.model[0].bias.data.fill_(math.nan))])
    with pytest.raises(NonFiniteLoss, match=r"0\.bias holds NaN at step 5"):
        run.fit(loader(), 1)
    assert [x.name for x in tmp_path.glob("*.pt")] == ["checkpoint-00000000.pt"]


@pytest.mark.parametrize("precision", [lamina.bfloat16, lamina.float16])
def test_mixed_precision(precision):
    run, seen = learner(mixed_precision=precision, compile=False), set()
    run.model.to("reference").register_forward_hook(lambda *call: seen.add(call[-1].dtype))
    history = run.fit(loader(), 3)
    assert seen == {precision} and history[-1]["loss"] < history[0]["loss"]


def test_batches_of_other_kinds():
    class Own(nn.Linear):
        def forward(self, x, y):
            return {"loss": nn.functional.cross_entropy(super().forward(x), y)}

    x, y = data(8).tensors
    losses = []
    for model, batch, options in [
        (Own(4, 2), {"x": x, "y": y}, {}),
        (nn.Linear(4, 2), {"input": x, "labels": y}, {"loss": nn.CrossEntropyLoss()}),
        (Own(4, 2), x, {"batch_loss": lambda model, x: model(x, y)["loss"]}),
    ]:
        nn.init.zeros_(model.weight), nn.init.zeros_(model.bias)
        run = Learner(model, lamina.optim.SGD(model.parameters(), 0.1), compile=False, **options)
        losses.append(run.fit([batch], 2)[-1]["loss"])
    assert losses[0] == losses[1] == losses[2] < math.log(2)


def test_a_batch_like_a_tokenizers_goes_to_the_models_device():
    x, y = data(8).tensors
    model, batch = nn.Linear(4, 2, device="reference"), UserDict(input=x, labels=y)
    expected = nn.functional.cross_entropy(model(x.to("reference")), y.to("reference")).item()
    run = Learner(model, lamina.optim.SGD(model.parameters(), 0.1), loss=nn.CrossEntropyLoss(), compile=False)
    assert run.evaluate([batch])["loss"] == pytest.approx(expected)
    assert batch["input"] is x


@pytest.mark.parametrize(
    ("options", "batches", "message"),
    [
        ({"accumulate": 0}, [], "accumulate must be a whole number"),
        ({"metrics": ["acuracy"]}, [], "unknown metric 'acuracy'"),
        ({"monitor": "validation_loss"}, [], "cannot monitor 'validation_loss'; this run measures loss"),
        ({}, [], "the loader gave no samples"),
        ({}, iter([]), "is an iterator"),
        ({}, [lamina.ones(8, 4)], r"a batch must be \(inputs"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, loader(), r"one element, not a tensor of shape \(8,\)"),
    ],
)
def test_mistakes_are_named(options, batches, message):
    with pytest.raises((TypeError, ValueError), match=message):
        learner(**options).fit(batches, 2)


def test_a_terminal_gets_the_curve_and_the_time_left(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    learner(progress=(screen := Terminal())).fit(loader(), 2)
    assert all(part in screen.getvalue() for part in ("█", "step 10/10", " left", "epoch 2/2"))
    assert curve([4, 2, 1, 1], 4, rows=1) == ["        1 █▃▁▁"]


def test_plots_and_tensorboard(tmp_path):
    run = learner(tmp_path, tensorboard=True)
    run.fit(loader(), 2)
    assert [axes.get_ylabel() for axes in run.plot(tmp_path / "run.svg").axes] == ["loss", "lr"]
    assert (tmp_path / "run.svg").stat().st_size
    assert b"epoch/loss" in next((tmp_path / "tensorboard").iterdir()).read_bytes()
