from collections import namedtuple

import numpy as np
import pytest

import lamina
from lamina.utils.data import (
    ConcatDataset,
    DataLoader,
    Dataset,
    IterableDataset,
    RandomSampler,
    Subset,
    TensorDataset,
    default_collate,
    random_split,
)


class Count(IterableDataset):
    def __iter__(self):
        return iter(range(5))


def numbers(count=5):
    return lamina.arange(count, device="reference")


def listed(loader):
    return [batch.tolist() for batch in loader]


def seeded(seed=0):
    return lamina.Generator().manual_seed(seed)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"batch_size": 2}, [[0, 1], [2, 3], [4]]),
        ({"batch_size": 2, "drop_last": True}, [[0, 1], [2, 3]]),
        ({"batch_size": 2, "sampler": [4, 0, 1]}, [[4, 0], [1]]),
        ({"batch_sampler": [[3], [1, 1]]}, [[3], [1, 1]]),
        ({"batch_size": None}, [0, 1, 2, 3, 4]),
        ({"batch_size": 3, "collate_fn": np.sum}, [3, 7]),
    ],
)
def test_batches(options, expected):
    loader = DataLoader(np.arange(5), **options)
    assert listed(loader) == listed(loader) == expected and len(loader) == len(expected)


def test_shuffling_differs_by_epoch_and_repeats_by_seed():
    first, second = (DataLoader(range(20), 20, shuffle=True, generator=seeded()) for _ in range(2))
    epochs = listed(first) + listed(first)
    assert epochs == listed(second) + listed(second) and epochs[0] != epochs[1]
    assert sorted(epochs[0]) == list(range(20))


def test_more_samples_than_the_dataset_has():
    drawn = list(RandomSampler(range(3), num_samples=7))
    assert len(drawn) == 7 and sorted(drawn[:3]) == sorted(drawn[3:6]) == [0, 1, 2]
    drawn = list(RandomSampler(range(3), replacement=True, num_samples=50))
    assert len(drawn) == 50 and set(drawn) == {0, 1, 2}


def test_a_stream():
    assert listed(DataLoader(Count(), 2)) == [[0, 1], [2, 3], [4]]
    assert list(DataLoader(Count(), None)) == [0, 1, 2, 3, 4]
    with pytest.raises(TypeError, match="len"):
        len(DataLoader(Count()))


def test_rows_of_tensors_are_gathered_at_once(monkeypatch):
    dataset = Subset(Subset(TensorDataset(numbers(10).view(5, 2), numbers()), [4, 3, -5]), np.array([2, 0]))
    expected = default_collate([dataset[0], dataset[1]])
    monkeypatch.setattr("lamina.utils.data.fetching.samples_at", None)
    (batch,) = DataLoader(dataset, 2)
    assert listed(batch) == listed(expected) == [[[0, 1], [8, 9]], [0, 4]]


def test_a_subclass_fetches_in_its_own_way():
    class Doubled(TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0] * 2

    class Shifted(Subset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0] + 1

    class AtOnce(Dataset):
        def __getitems__(self, indices):
            return [len(indices)] * len(indices)

    assert listed(DataLoader(Subset(Doubled(numbers()), [1, 2]), 2)) == [[2, 4]]
    assert listed(DataLoader(Shifted(TensorDataset(numbers()), [1, 2]), 2)) == [[2, 3]]
    assert listed(DataLoader(Subset(AtOnce(), [0, 1, 2]), 2)) == [[2, 2], [1]]


def test_collating_keeps_containers():
    Pair = namedtuple("Pair", "flag weight")
    batch = default_collate(
        [{"name": "ab"[n], "pair": Pair(n > 0, n / 2), "rest": (n, np.ones(2, "f4"))} for n in (0, 1)]
    )
    assert batch["name"] == ["a", "b"]
    assert [(x.dtype, x.tolist()) for x in (batch["pair"].flag, batch["pair"].weight, *batch["rest"])] == [
        (lamina.bool, [False, True]),
        (lamina.float64, [0, 0.5]),
        (lamina.int64, [0, 1]),
        (lamina.float32, [[1, 1], [1, 1]]),
    ]


def test_joining_and_splitting():
    joined = ConcatDataset([[0, 1], [], [2]]) + range(3, 11)
    assert list(joined) == list(range(11)) and joined[-1] == 10
    parts = random_split(joined, [0.5, 0.3, 0.2], seeded())
    assert [len(part) for part in parts] == [6, 3, 2]
    assert sorted(x for part in parts for x in part) == list(range(11))
    assert [x.indices for x in parts] == [x.indices for x in random_split(joined, [6, 3, 2], seeded())]


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: DataLoader([1], 0), ValueError, "batch_size must be a positive"),
        (lambda: DataLoader([], shuffle=True), ValueError, "num_samples"),
        (lambda: DataLoader([1], shuffle=True, sampler=[0]), ValueError, "sampler cannot be combined with shuffle"),
        (lambda: DataLoader([1], 2, batch_sampler=[[0]]), ValueError, "with batch_size"),
        (lambda: DataLoader([1], None, drop_last=True), ValueError, "with drop_last"),
        (lambda: DataLoader(Count(), shuffle=True), ValueError, "IterableDataset"),
        (lambda: setattr(DataLoader([1]), "batch_size", 2), ValueError, "cannot be changed"),
        (lambda: list(DataLoader(TensorDataset(numbers()), sampler=[5])), IndexError, "5"),
        (lambda: TensorDataset(numbers(2), numbers(3)), AssertionError, r"\[2, 3\]"),
        (lambda: random_split(range(5), [2, 2]), ValueError, "add up to 5"),
        (lambda: default_collate([[1], [1, 2]]), RuntimeError, "equal size"),
        (lambda: default_collate([np.ones(1), np.ones(2)]), RuntimeError, "equal size"),
        (lambda: default_collate([None]), TypeError, "NoneType"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
