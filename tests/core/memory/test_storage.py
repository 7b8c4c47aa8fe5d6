import copy
import pickle

import numpy as np
import pytest

import lamina
from lamina.core.memory.storage import pending_storage
from lamina.core.tensor import make_tensor


def pending(device, fails_with=None):
    """A tensor of [1, 2] that is yet to be computed, and a list that grows by one at each flush."""
    computed, flushes = lamina.tensor([1.0, 2.0], device=device), []

    def flush():
        flushes.append(None)
        if fails_with:
            raise fails_with
        storage.settle(computed._storage)

    storage = pending_storage(8, flush)
    return make_tensor(storage, 0, computed._spec), flushes


ACCESSES = {
    "tolist": lambda x: x.tolist() == [1, 2],
    "item": lambda x: x[1].item() == 2,
    "numpy": lambda x: x.numpy(force=True).tolist() == [1, 2],
    "array": lambda x: np.asarray(x.cpu()).tolist() == [1, 2],
    "data_ptr": lambda x: x.data_ptr() > 0,
    "repr": lambda x: "1., 2." in repr(x),
    "operand": lambda x: (x + x).tolist() == [2, 4],
    "in place": lambda x: x.add_(x).tolist() == [2, 4],
    "partial write": lambda x: x.__setitem__(0, 5.0) or x.tolist() == [5, 2],
    "copy": lambda x: lamina.tensor([x[0], x[1]]).tolist() == [1, 2],
    "deepcopy": lambda x: copy.deepcopy(x).tolist() == [1, 2],
    "pickle": lambda x: pickle.loads(pickle.dumps(x)).tolist() == [1, 2],
    "dlpack": lambda x: np.from_dlpack(x.cpu()).tolist() == [1, 2],
}


@pytest.mark.parametrize("access", ACCESSES)
def test_every_access_to_a_pending_storage_flushes_it_once(device, access):
    x, flushes = pending(device)
    assert ACCESSES[access](x)
    assert len(flushes) == 1


def test_views_and_metadata_do_not_flush(device):
    x, flushes = pending(device)
    assert x.view(2, 1).T.detach()[0, 1:].shape == (1,)
    assert not flushes


def test_a_flush_that_fails_stops_the_op_with_its_own_error(device):
    (failing, _), (other, _) = pending(device, KeyError("no value")), pending(device)
    with pytest.raises(KeyError, match="no value"):
        failing + other
    assert other.tolist() == [1, 2]


def test_a_flush_that_leaves_no_value(device):
    x = make_tensor(pending_storage(8, lambda: None), 0, pending(device)[0]._spec)
    with pytest.raises(RuntimeError, match="has no value"):
        x + x


def test_every_write_is_counted_but_data_escapes_the_version():
    x = lamina.zeros(4, device="reference")
    x[1:].add_(1)
    x.detach().mul_(2)
    assert (x._version, x._storage.writes) == (2, 2)
    x.data.add_(1)
    assert (x._version, x._storage.writes) == (2, 3)
