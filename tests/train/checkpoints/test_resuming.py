import errno
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from train import runs
from train.runs import At, Crash, bits, data, learner, loader

import lamina
from lamina.compiler import tuning
from lamina.train import ResumeError
from lamina.train.learner import logs
from lamina.utils.data import DataLoader, Dataset, IterableDataset

pytestmark = pytest.mark.filterwarnings("ignore:This process.*fork:DeprecationWarning")


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


def records(folder):
    return [record | {"seconds": 0} for record in logs.read_log(folder)]


class Noisy(Dataset):
    """Draws from every generator as it is read."""

    def __len__(self):
        return 40

    def __getitem__(self, index):
        return lamina.randn(4) + random.random() + np.random.rand(), index % 2


class Stream(IterableDataset):
    """Its order is drawn bit by bit, between the model's own draws."""

    def __iter__(self):
        samples, left = data(), list(range(40))
        while left:
            yield samples[left.pop(int(lamina.randint(len(left), ())))]


LOADERS = {
    "shuffled": loader,
    "own generator": lambda: loader(generator=lamina.Generator().manual_seed(3)),
    "noisy": lambda: DataLoader(Noisy(), 8, shuffle=True),
    "stream": lambda: DataLoader(Stream(), 8),
    "workers": lambda: DataLoader(Noisy(), 8, shuffle=True, num_workers=2),
    "persistent workers": lambda: DataLoader(Noisy(), 8, shuffle=True, num_workers=1, persistent_workers=True),
}


@pytest.mark.parametrize(("kind", "accumulate"), [*((kind, 1) for kind in LOADERS), ("stream", 2)])
def test_a_broken_run_ends_as_an_unbroken_one(tmp_path, kind, accumulate):
    def fit(name, crash=0, seed=0):
        random.seed(seed), np.random.seed(seed)
        options = {"checkpoint_seconds": 0, "log_every": 2, "metrics": ["auroc", "f1"], "accumulate": accumulate}
        run = learner(tmp_path / name, seed=seed, callbacks=[At(crash)], **options)
        run.fit(LOADERS[kind](), 3)
        return bits(run)

    for seed, crash in enumerate((3, 4, 6, 8)):
        with pytest.raises(Crash):
            fit("broken", crash, seed)
    assert fit("broken", seed=9) == fit("whole")
    assert records(tmp_path / "broken") == records(tmp_path / "whole")


@pytest.mark.skipif(os.name != "posix", reason="it sends signals")
def test_signals_at_random_moments_change_no_bit(tmp_path):
    whole, moments = learner(), random.Random(0)
    whole.fit(loader(), 12)
    command = [sys.executable, runs.__file__, tmp_path, "12"]
    for number, status in [(signal.SIGKILL, -9)] * 3 + [(signal.SIGTERM, 143), (signal.SIGINT, -2)]:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            for _ in range(moments.randint(1, 6)):
                process.stdout.readline()
            time.sleep(moments.random() / 300)
            process.send_signal(number)
            said = process.communicate()[1]
        assert process.returncode == status, said
        assert (", and saved" in said) == (number != signal.SIGKILL)
    assert subprocess.check_output(command, text=True).split()[-1] == bits(whole).hex()


def test_a_finished_run_says_so_and_can_be_extended_or_begun_anew(tmp_path, capsys):
    again, whole = learner(tmp_path, seed=1), learner()
    whole.fit(loader(), 3)
    first = learner(tmp_path)
    first.fit(loader(), 2)
    before = contents(tmp_path)
    assert again.fit(loader(), 2) == first.history
    assert (bits(again), contents(tmp_path)) == (bits(first), before)
    assert "has already finished, after 2 epochs" in capsys.readouterr().out
    again.fit(loader(), 3)
    assert "epochs was 2 and is now 3" in capsys.readouterr().out
    assert bits(again) == bits(whole)
    assert len(learner(tmp_path, width=3, resume=False).fit(loader(), 1)) == 1
    assert len(logs.read_log(tmp_path / "previous-1")) == 4


def test_changed_settings_are_named_and_only_taken_when_asked(tmp_path, capsys):
    learner(tmp_path).fit(loader(), 1)
    before = contents(tmp_path)
    with pytest.raises(ResumeError, match=r"Dropout\(p=0.5.*lr was 0.02 and is now 0.5.*batch_size was 8 and is now 4"):
        learner(tmp_path, lr=0.5, dropout=0.5).fit(loader(4), 2)
    with pytest.raises(ResumeError, match=r"a different model: 0.weight was 'float32\[8, 4\]'"):
        learner(tmp_path, width=3, accept_changes=True).fit(loader(), 2)
    assert contents(tmp_path) == before
    history = learner(tmp_path, lr=0.5, accept_changes=True).fit(loader(), 2)
    assert history[-1]["lr"] == pytest.approx(0.5 * 0.9**2)
    assert "lr was 0.02 and is now 0.5" in capsys.readouterr().out


def test_a_directory_in_use_or_of_something_else_is_refused(tmp_path):
    def intrude(_):
        before = contents(tmp_path)
        with pytest.raises(ResumeError, match="another run is using"):
            learner(tmp_path, resume=False).fit(loader())
        assert contents(tmp_path) == before
        raise Crash

    with pytest.raises(Crash):
        learner(tmp_path, callbacks=[At(1, intrude)]).fit(loader())
    lamina.save({"lamina_checkpoint": 99}, tmp_path / "checkpoint-7.pt")
    with pytest.raises(ResumeError, match="has format 99"):
        learner(tmp_path).fit(loader())
    lamina.save({"w": 1}, tmp_path / "checkpoint-7.pt")
    with pytest.raises(ResumeError, match="is not a Learner's checkpoint"):
        learner(tmp_path).fit(loader())


def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path):
    whole = learner(tmp_path)
    whole.fit(loader(), 2)
    newest, log = tmp_path / "checkpoint-00000010.pt", records(tmp_path)
    newest.write_bytes(newest.read_bytes()[:-300])
    with pytest.warns(UserWarning, match="checkpoint-00000010.pt.*the checkpoint before it"):
        (again := learner(tmp_path)).fit(loader(), 2)
    assert (bits(again), records(tmp_path)) == (bits(whole), log)
    for path in tmp_path.glob("checkpoint-*.pt"):
        path.write_bytes(b"")
    with pytest.warns(UserWarning), pytest.raises(ResumeError, match="every checkpoint"):
        learner(tmp_path).fit(loader(), 2)


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match=r"No space left.*\.pt"):
        learner(tmp_path, keep=1, callbacks=[At(7, lambda _: monkeypatch.setattr(os, "fsync", full))]).fit(loader(), 2)
    monkeypatch.undo()
    (again := learner(tmp_path)).fit(loader(), 2)
    (whole := learner()).fit(loader(), 2)
    assert bits(again) == bits(whole)


def test_frozen_weights_can_be_left_out_and_tuning_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "record", {"a question": 2})
    monkeypatch.setattr(tuning, "_adopted", {})
    run = learner(tmp_path, save_frozen=False, compile=False)
    run.model[0].requires_grad_(False)
    run.fit(loader())
    assert list(lamina.load(tmp_path / "best.pt")["model"]) == ["3.weight", "3.bias"]
    run.fit(loader())
    assert tuning._adopted == {"a question": 2}


@pytest.mark.parametrize("stored", ["format_1.pt", "format_2.pt"])
def test_a_checkpoint_of_each_format_resumes(tmp_path, stored):
    (tmp_path / "checkpoint-00000007.pt").write_bytes(Path(__file__).with_name(stored).read_bytes())
    (resumed := learner(tmp_path, seed=5)).fit(loader(), 2)
    (whole := learner()).fit(loader(), 2)
    lamina.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=1e-4, atol=1e-5)
