import pytest

from lamina.utils import data


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter("ab")


def test_weighted_and_subset_samplers():
    assert set(data.WeightedRandomSampler([0, 1, 0, 3], 50)) == {1, 3}
    assert sorted(data.WeightedRandomSampler([1, 0, 2], 2, replacement=False)) == [0, 2]
    assert sorted(data.SubsetRandomSampler([7, 3, 5])) == [3, 5, 7]


@pytest.mark.parametrize(
    ("drop_last", "expected"), [(False, [[0, 3, 6], [1, 4, 0], [2, 5, 1]]), (True, [[0, 3], [1, 4], [2, 5]])]
)
def test_ranks_get_equal_shares(drop_last, expected):
    shares = [data.DistributedSampler(range(7), 3, rank, shuffle=False, drop_last=drop_last) for rank in range(3)]
    assert list(map(list, shares)) == expected


def test_ranks_shuffle_alike_and_anew_each_epoch():
    first, second = (data.DistributedSampler(range(20), 2, rank) for rank in range(2))
    before = list(first)
    assert sorted([*before, *second]) == list(range(20))
    first.set_epoch(1)
    assert list(first) != before


def test_stacked_and_chained_datasets():
    stacked = data.StackDataset(letter="abc", number=range(3))
    assert stacked[1] == {"letter": "b", "number": 1}
    assert data.StackDataset("abc", range(3)).__getitems__([2, 0]) == [("c", 2), ("a", 0)]
    assert list(Stream() + Stream()) == list("abab")
    with pytest.raises(ValueError, match="size mismatch"):
        data.StackDataset("abc", range(2))
