"""The rarer keywords of PyTorch's functions."""

import contextlib

import numpy as np
import opt_einsum
import pytest

import lamina
from lamina.ops.registry import METHODS


def arange(*shape):
    return lamina.arange(lamina.Size(shape).numel(), device="reference").view(shape).float()


def test_axis_is_dim():
    x = arange(2, 3)
    assert (x.size(axis=1), x.stride(axis=0), x.select(axis=1, index=2).tolist()) == (3, 3, [2, 5])
    assert x.narrow(axis=1, start=1, length=1).tolist() == [[1], [4]]


def test_out_dtype_keeps_the_sums_unrounded():
    a, b = (lamina.tensor(x, device="reference").bfloat16() for x in ([[256.0, 1.0]], [[1.0], [1.0]]))
    assert (lamina.mm(a, b).item(), lamina.mm(a, b, lamina.float32).item()) == (256, 257)
    assert lamina.baddbmm(b[0], a[None], b[None], out_dtype=lamina.float32).item() == 258
    with pytest.raises(RuntimeError, match="out_dtype"):
        lamina.mm(a, b, out_dtype=lamina.float64)


@pytest.mark.parametrize("function", [lamina.neg, lambda x, out: lamina.cumsum(x, 0, out=out)])
def test_an_output_of_another_shape_is_resized_with_a_warning(function):
    x, memory, small = arange(2, 2), arange(5), arange(1)
    for out in (memory[1:], small):
        with pytest.warns(UserWarning, match="was resized to"):
            assert function(x, out=out) is out
        assert out.tolist() == function(x, out=None).tolist()
    assert memory.tolist() == [0, *small.flatten().tolist()]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype, least", [(lamina.float32, 48), (lamina.int64, 43), (lamina.bool, 34)])
def test_an_op_in_place_never_resizes(dtype, least):
    """The calls that work with operands of the tensor's own shape are counted, so that not all can just fail."""
    worked = 0
    for name in [name for name in METHODS if name.endswith("_") and name[:-1] in METHODS and "resize" not in name]:
        for count in (1, 2):
            x, larger = arange(3).to(dtype), (arange(2, 3) + 1).to(dtype)
            with contextlib.suppress(RuntimeError, TypeError, ValueError, IndexError, AttributeError):
                getattr(x, name)(*[larger] * count)
            assert x.shape == (3,), name
            with contextlib.suppress(RuntimeError, TypeError, ValueError, IndexError, AttributeError):
                worked += getattr(x, name)(*[larger[0]] * count) is x
    assert worked >= least


def test_opt_einsum_contracts_tensors():
    a, b = arange(2, 3), arange(3, 4)
    assert opt_einsum.contract("ij,jk->ki", a, b).tolist() == (a @ b).T.tolist()


def test_a_tensor_from_a_slice_of_a_mapped_storage(tmp_path):
    """This is how the safetensors package reads a file."""
    (path := tmp_path / "bytes").write_bytes(bytes([9, 9, 1, 0, 2, 0]))
    part = lamina.UntypedStorage.from_file(str(path), shared=False, nbytes=6)[2:6]
    assert lamina.asarray(part, dtype=lamina.uint8).view(dtype=lamina.int16).tolist() == [1, 2]


def test_a_pool_takes_numpys_integers():
    assert lamina.max_pool1d(arange(1, 4), np.int64(2), np.int64(2)).tolist() == [[1, 3]]


def test_tensors_of_one_element_in_a_list_are_numbers():
    assert lamina.tensor([arange(1), arange(1, 1) + 1], device="reference").tolist() == [0, 1]
