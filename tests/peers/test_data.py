from collections import OrderedDict, namedtuple

import numpy as np
import pytest
import torch

import lamina

Pair = namedtuple("Pair", "left right")

SAMPLES = [
    lambda library, n: (library.tensor([n, n + 0.5]), n, n / 2, n > 1, str(n)),
    lambda library, n: OrderedDict(image=np.full((2, 2), n, np.uint8), label=np.int32(n), name=f"sample {n}"),
    lambda library, n: Pair([n, np.float32(n)], {"deep": (np.array(n),)}),
]


def described(value):
    if isinstance(value, lamina.Tensor | torch.Tensor):
        return str(value.dtype).split(".")[1], value.tolist()
    if isinstance(value, dict):
        return type(value), {key: described(item) for key, item in value.items()}
    return (type(value), [described(item) for item in value]) if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("options", [{"batch_size": 2}, {"batch_size": 2, "drop_last": True}, {"batch_size": None}])
@pytest.mark.parametrize(
    "make",
    [
        *[lambda library, sample=sample: [sample(library, n) for n in range(5)] for sample in SAMPLES],
        lambda library: library.utils.data.TensorDataset(library.eye(5), library.arange(5)),
    ],
)
def test_batches(make, options):
    ours, theirs = (x.utils.data.DataLoader(make(x), **options) for x in (lamina, torch))
    assert len(ours) == len(theirs) and described(list(ours)) == described(list(theirs))


@pytest.mark.parametrize("lengths", [[0.8, 0.1, 0.1], [1 / 3] * 3, [20, 3], [1.0]])
def test_the_lengths_of_a_split(lengths):
    ours, theirs = (list(map(len, x.utils.data.random_split(range(23), lengths))) for x in (lamina, torch))
    assert ours == theirs
