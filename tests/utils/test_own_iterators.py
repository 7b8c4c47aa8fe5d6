"""Datasets and samplers whose `__iter__` rewinds and returns `self`."""

import sys
from itertools import islice

import pytest

from lamina.utils.data import BatchSampler, DataLoader, IterableDataset

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

FORKED = {"num_workers": 1, "multiprocessing_context": "fork"}
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
PAIRS = [[0, 1], [2, 3], [4]]


class Rewinding(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        self.left = iter(self.items)
        return self

    def __next__(self):
        try:
            return next(self.left)
        except StopIteration:
            self.left = iter(self.items)
            raise


@pytest.mark.parametrize(
    "workers", [{}, *(pytest.param(FORKED | {"persistent_workers": x}, marks=needs_fork) for x in (False, True))]
)
@pytest.mark.parametrize(
    ("dataset", "options", "expected"),
    [
        (Rewinding(range(5)), {"batch_size": 2}, PAIRS),
        (Rewinding(range(4)), {"batch_size": 2}, PAIRS[:2]),
        (Rewinding(range(5)), {"batch_size": None}, [0, 1, 2, 3, 4]),
        (range(5), {"batch_size": 2, "sampler": Rewinding(range(5))}, PAIRS),
        (range(5), {"batch_size": None, "sampler": Rewinding(range(5))}, [0, 1, 2, 3, 4]),
        (range(5), {"batch_sampler": Rewinding(PAIRS)}, PAIRS),
    ],
)
def test_each_epoch_has_each_sample_once(dataset, options, expected, workers):
    loader = DataLoader(dataset, collate_fn=lambda batch: batch, **options, **workers)
    assert [list(islice(loader, 9)) for _ in range(2)] == [expected, expected]


def test_an_iterator_needs_only_next():
    class Counter:
        __next__ = iter(range(5)).__next__

    class Source:
        def __iter__(self):
            return Counter()

    assert list(BatchSampler(Source(), 2, False)) == PAIRS
