"""A run notices other data and another `forward`, and takes chance and rounding for no change."""

import random
from collections import UserDict, namedtuple
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from train import runs
from train.runs import At, Crash, bits

import lamina
from lamina import nn
from lamina.nn import functional as F
from lamina.train import Callback, Learner, ResumeError
from lamina.train.checkpoints.data_changes import fingerprint_loader
from lamina.train.checkpoints.fingerprints import any_differ
from lamina.utils.data import DataLoader, Dataset, IterableDataset, SubsetRandomSampler, TensorDataset, default_collate

pytestmark = pytest.mark.filterwarnings("ignore:This process.*fork:DeprecationWarning")

X, Y = runs.data(24).tensors


class Net(nn.Module):
    def __init__(self, activation=lamina.tanh):
        super().__init__()
        self.first, self.last, self.activation, self.scale = nn.Linear(4, 8), nn.Linear(8, 2), activation, 1.0

    def forward(self, x):
        return self.last(self.activation(self.first(x))) * self.scale


def learner(directory, model=None, **options):
    model = (model or Net()).to("reference")
    options = {"loss": F.cross_entropy, "compile": False} | options
    return Learner(model, lamina.optim.SGD(model.parameters(), 0.1), directory=directory, **options)


class Samples(Dataset):
    def __init__(self, x, y, augment=lambda x: x):
        self.x, self.y, self.augment = x.numpy().copy(), y.tolist(), augment

    def __len__(self):
        return len(self.y)

    def __getitem__(self, index):
        return self.augment(self.x[index]).astype(np.float32), self.y[index]


class Stream(IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(self.samples)


def augmented(x, y, start, chance=0.5, **options):
    """With a generator of its own, which another `start` of the program seeds otherwise."""
    own = np.random.default_rng(start)
    samples = Samples(x, y, lambda x: x[::-1] + own.normal(0, 0.1, 4) if own.random() < chance else x)
    return DataLoader(samples, 8, shuffle=True, **options)


LOADERS = {
    "tensors": lambda x, y, start: DataLoader(TensorDataset(x, y), 8, shuffle=True),
    "samples": lambda x, y, start: DataLoader(Samples(x, y), 8, shuffle=True),
    "batches": lambda x, y, start: list(zip(x.split(8), y.split(8))),
    "stream": lambda x, y, start: DataLoader(Stream(list(zip(x, y))), 8),
    "collated": lambda x, y, start: DataLoader(range(24), 8, collate_fn=lambda rows: (x[rows], y[rows])),
    "noise": lambda x, y, start: DataLoader(Samples(x, y, lambda x: x + np.random.normal(0, 0.05, 4)), 8),
    "augmented": augmented,
    "rarely augmented": lambda x, y, start: augmented(x, y, start, 0.02),
    "in a worker": lambda x, y, start: augmented(x, y, start, num_workers=1),
}


@pytest.mark.parametrize("kind", LOADERS)
def test_other_data_is_refused_and_the_same_data_is_not(tmp_path, kind, capsys):
    make, relabelled = LOADERS[kind], Y.clone()
    relabelled[13] = 1 - Y[13]
    learner(tmp_path).fit(make(X, Y, 0), 1, make(X, Y, 1))
    for start in (2, 4):
        learner(tmp_path).fit(make(X * (1 + 1e-6), Y, start), 1, make(X, Y, start + 1))
        assert "has already finished" in capsys.readouterr().out
    for x, y in (X, relabelled), (X * 3 + 5, Y):
        with pytest.raises(ResumeError, match=r"saved: the training data is not the same[^;]*$"):
            learner(tmp_path).fit(make(x, y, 6), 1, make(X, Y, 7))
    with pytest.raises(ResumeError, match=r"saved: the validation set is not the same[^;]*$"):
        learner(tmp_path).fit(make(X, Y, 8), 1, make(X, relabelled, 9))


def test_another_fold_or_a_validation_set_where_there_was_none_is_a_change(tmp_path):
    def fold(indices):
        return DataLoader(Samples(X, Y), 8, sampler=SubsetRandomSampler(indices))

    learner(tmp_path).fit(fold(range(12)))
    learner(tmp_path).fit(fold(lamina.randperm(12)))
    with pytest.raises(ResumeError, match="training data"):
        learner(tmp_path).fit(fold(range(12, 24)))
    with pytest.raises(ResumeError, match="validation set"):
        learner(tmp_path).fit(fold(range(12)), 1, [(X, Y)])


@pytest.mark.parametrize("has_directory", [True, False])
def test_an_accepted_validation_set_is_measured_and_sets_a_new_standard(tmp_path, has_directory):
    run = learner(tmp_path if has_directory else None, metrics=["accuracy"])
    accuracy = run.fit([(X, Y)], 3, [(X, Y)])[-1]["validation_accuracy"]
    with pytest.raises(ResumeError, match="validation set"):
        run.fit([(X, Y)], 3, [(X, 1 - Y)])
    run.accept_changes = True
    assert run.fit([(X, Y)], 3, [(X, 1 - Y)])[-1]["validation_accuracy"] == pytest.approx(1 - accuracy)
    if has_directory:
        run.fit([(X, Y)], 4, [(X, 1 - Y)])
        assert run.load_best()["epoch"] == 4


def test_a_script_may_fit_in_stages_with_fresh_data_and_be_run_again(tmp_path):
    def script(stages, last=Y, **options):
        lamina.manual_seed(0)
        run = learner(tmp_path / str(len(options)), **options)
        for stage in range(1, stages + 1):
            run.fit(list(zip((X * stage).split(12), (last if stage == stages else Y).split(12))), stage)
        return bits(run), run.step

    whole = script(4)
    assert whole[1] == 8
    with pytest.raises(Crash):
        script(4, checkpoint_seconds=0, callbacks=[At(6)])
    assert script(4, checkpoint_seconds=0, callbacks=[]) == script(4) == whole
    with pytest.raises(ResumeError, match="training data"):
        script(4, 1 - Y)


Pair = namedtuple("Pair", "x y")


class Picture(lamina.Tensor):
    pass


FORMS = {
    "subclass": ((X.as_subclass(Picture), Y), {}),
    "pair": ((X, Y), {}),
    "named": (Pair(X, Y), {"loss": None, "batch_loss": lambda model, b: F.cross_entropy(model(b.x), b.y)}),
    "mapping": (UserDict(x=X, labels=Y), {}),
    "uncalled": ((X, Y), {"loss": None, "batch_loss": lambda model, b: F.cross_entropy(model.forward(b[0]), b[1])}),
}


@pytest.mark.parametrize("form", FORMS)
def test_another_forward_is_refused_and_leaves_the_model_as_it_was(tmp_path, form):
    batch, options = FORMS[form]
    learner(tmp_path, **options).fit([batch], 2)
    learner(tmp_path, Net(lambda x: 2 * lamina.sigmoid(2 * x) - 1), **options).fit([batch], 2)
    other = learner(tmp_path, Net(lamina.relu), **options)
    before = bits(other)
    with pytest.raises(ResumeError, match="forward gives other results"):
        other.fit([batch], 2)
    assert (bits(other), other.step) == (before, 0)


def test_another_loss_of_the_same_name_is_refused(tmp_path):
    learner(tmp_path, loss=lambda output, y: F.cross_entropy(output, y)).fit([(X, Y)])
    with pytest.raises(ResumeError, match="the loss gives another value"):
        learner(tmp_path, loss=lambda output, y: F.cross_entropy(output, y, label_smoothing=0.5)).fit([(X, Y)])


def test_a_model_that_is_random_in_eval_mode_resumes(tmp_path):
    for start in range(4):
        own = random.Random(start)
        model = Net(lambda x, own=own: F.dropout(x.tanh(), 0.3) + own.gauss(0, 0.1))
        assert len(learner(tmp_path, model).fit([(X, Y)], start + 1)) == start + 1


def test_what_callbacks_set_is_no_change(tmp_path):
    class Annealing(Callback):
        factor = 1

        def on_epoch(self, learner, record):
            learner.model.scale = self.factor = 1 + learner.epoch

    for epochs in (2, 3, 4):
        annealing = Annealing()
        run = learner(
            tmp_path, loss=lambda *pair, a=annealing: a.factor * F.cross_entropy(*pair), callbacks=[annealing]
        )
        assert len(run.fit([(X, Y)], epochs)) == epochs


class Keeping(Net):
    """Keeps what it has seen in every place that no state dict has."""

    def __init__(self):
        super().__init__()
        self.hidden, self.mean, self.options = None, lamina.zeros(2, device="reference"), {"scale": 1.0}
        self.register_buffer("centre", lamina.zeros(2), persistent=False)

    def forward(self, x):
        output = (super().forward(x) + sum(self.hidden or ()) - self.mean - self.centre) * self.options["scale"]
        self.hidden = (seen := output.detach().mean(0), seen / 2)
        self.mean.add_(seen), self.centre.sub_(seen / 3)
        return output


def test_what_training_leaves_outside_the_weights_is_no_change(tmp_path):
    def anneal(learner):
        learner.model.scale, learner.model.options["scale"] = np.exp(-1.0), 3.0

    for epochs in (2, 3):
        run = learner(tmp_path, Keeping(), callbacks=[At(1, anneal)])
        run.fit([(X, Y)], epochs)
        run.fit([(X, Y)], epochs + 1)
    (other := Keeping()).activation = lamina.relu
    with pytest.raises(ResumeError, match="forward"):
        learner(tmp_path, other).fit([(X, Y)])


def test_a_loss_that_learns_resumes_with_its_parameters_and_is_not_disturbed(tmp_path):
    class Learned(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(lamina.ones(()))
            self.register_buffer("calls", lamina.zeros(()))

        def forward(self, output, y):
            self.calls += 1
            return F.cross_entropy(output * self.scale, y) + self.calls

    def fit(directory, epochs):
        lamina.manual_seed(0)
        model, loss = Net().to("reference"), Learned().to("reference")
        optimizer = lamina.optim.SGD([*model.parameters(), *loss.parameters()], 0.5)
        (run := Learner(model, optimizer, loss, directory, compile=False)).fit([(X, Y)], epochs)
        return bits(run), loss.scale.item(), loss.calls.item()

    assert fit(tmp_path, 2) == fit(None, 2)
    assert fit(tmp_path, 3)[:2] == fit(None, 3)[:2]


def test_a_dataset_that_draws_its_samples_for_each_epoch_is_no_change(tmp_path):
    class Redrawn(Samples):
        def set_epoch(self, epoch):
            self.x = X.numpy() + np.random.normal(size=X.shape)

    for epochs in (1, 2):
        np.random.seed(epochs)
        assert len(learner(tmp_path).fit(DataLoader(Redrawn(X, Y), 24), epochs)) == epochs


def test_a_short_stream_that_shuffles_itself_is_no_change():
    class Shuffling:
        own, x = np.random.default_rng(0), X.numpy()

        def __iter__(self):
            return iter(self.own.permutation(self.x).reshape(2, -1))

    fingerprints = [fingerprint_loader(Shuffling(), is_training=True) for _ in range(12)]
    assert not any(any_differ(*pair) for pair in combinations(fingerprints, 2))


def test_a_model_without_a_loss_in_eval_mode_is_known_by_its_output(tmp_path):
    class Detector(Net):
        def forward(self, x, y):
            return F.cross_entropy(super().forward(x), y) if self.training else [{"scores": super().forward(x)}]

    for _ in range(2):
        learner(tmp_path, Detector(), loss=None).fit([(X, Y)])
    with pytest.raises(ResumeError, match="forward"):
        learner(tmp_path, Detector(lamina.relu), loss=None).fit([(X, Y)])


def test_looking_changes_no_bit_of_a_run_and_uses_up_no_stream(tmp_path):
    class Remembering(Net):
        def __init__(self):
            super().__init__()
            self.memory = 0
            self.register_buffer("calls", lamina.zeros(()))

        def forward(self, x):
            self.memory = (output := super().forward(x.mul_(2)) + self.memory / self.calls.add_(1)).detach()
            return output

    def fit(directory, make):
        lamina.manual_seed(0), np.random.seed(0)
        (run := learner(directory, Remembering(), checkpoint_seconds=0)).fit(make())
        return bits(run), run.step

    for name, make in {
        "noise": lambda: LOADERS["noise"](X, Y, 0),
        "once": lambda: DataLoader(Stream(zip(X, Y)), 8),
        "generator": lambda: (default_collate(list(zip(X, Y))) for _ in range(3)),
    }.items():
        assert fit(tmp_path / name, make) == fit(None, make)


def test_a_change_is_noticed_within_the_first_epoch(tmp_path):
    with pytest.raises(Crash):
        learner(tmp_path, checkpoint_seconds=0, callbacks=[At(2)]).fit(LOADERS["samples"](X, Y, 0))
    with pytest.raises(ResumeError, match="training data"):
        learner(tmp_path).fit(LOADERS["samples"](X, 1 - Y, 0))
    with pytest.raises(ResumeError, match="forward"):
        learner(tmp_path, Net(lamina.relu)).fit(LOADERS["samples"](X, Y, 0))


def test_a_run_of_the_first_format_is_watched_once_it_has_gone_on(tmp_path):
    (tmp_path / "checkpoint-00000007.pt").write_bytes(Path(__file__).with_name("format_1.pt").read_bytes())
    runs.learner(tmp_path).fit(runs.loader(), 2)
    x, y = runs.data().tensors
    with pytest.raises(ResumeError, match="training data"):
        runs.learner(tmp_path).fit(DataLoader(TensorDataset(x, 1 - y), 8, shuffle=True), 2)
