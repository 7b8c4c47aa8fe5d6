import itertools
import math

import numpy as np
import pytest
import torch
from support import draw

import lamina
from lamina.core.dtypes import DTYPES


@pytest.mark.parametrize("name", DTYPES)
def test_dlpack_shares_both_ways(name):
    ours = draw(3, 4, dtype=DTYPES[name]).t()[1:]
    for theirs in (torch.from_dlpack(ours), torch.from_dlpack(ours.__dlpack__())):
        assert (theirs.dtype, theirs.tolist()) == (getattr(torch, name), ours.tolist())
        for back in (lamina.from_dlpack(theirs), lamina.from_dlpack(torch.to_dlpack(theirs))):
            assert (back.dtype, back.stride(), back.data_ptr()) == (ours.dtype, ours.stride(), ours.data_ptr())


@pytest.mark.parametrize("rows", [slice(None, None, -1), slice(0, None, -1), slice(0, 0, -1)])
def test_pytorch_survives_negative_strides(rows):
    array = np.arange(6.0).reshape(3, 2)[rows]
    assert torch.from_dlpack(lamina.from_numpy(array)).tolist() == array.tolist()


def test_a_dtype_that_lamina_lacks_is_refused():
    with pytest.raises(BufferError, match="from_dlpack"):
        lamina.from_dlpack(torch.zeros(2, dtype=torch.float8_e4m3fn))


def samples():
    shapes = [(), (0,), (2, 0), (5,), (40,), (3, 14), (2, 2, 3), (1500,), (40, 40), (8, 2, 70)]
    for shape, scale in itertools.product(shapes, [0, 1e-6, 1, 300, 1e9]):
        values = torch.from_numpy(draw(*shape).numpy()) * scale
        yield from (values, values.float(), values.round(), values.bfloat16(), values.long(), values > 0)
        yield from (values.float().requires_grad_(), torch.complex(values, -2 * values), values.clamp(-9, 9).char())
    yield torch.tensor([math.nan, -math.inf, 1, -0.0])
    yield torch.tensor([math.inf, 0.25])


@pytest.mark.parametrize(
    "options",
    [{}, {"profile": "short"}, {"sci_mode": True}, {"sci_mode": False, "linewidth": 50}, {"edgeitems": 0}],
    ids=str,
)
def test_printing(options):
    try:
        for library in (torch, lamina):
            library.set_printoptions(**options)
        for theirs in samples():
            ours = lamina.from_dlpack(theirs.detach()).requires_grad_(theirs.requires_grad)
            # The longer name moves a line break now and then.
            assert repr(ours).replace("lamina", "torch").split() == repr(theirs).split()
            assert repr(ours).rpartition("]")[0] == repr(theirs).rpartition("]")[0]
    finally:
        for library in (torch, lamina):
            library.set_printoptions(profile="default")


@pytest.mark.parametrize("convert", [bool, int, float, complex, range, list, "{:.1f}".format, lambda x: x.item()])
@pytest.mark.parametrize("data", [2, 2.5, True, 1j, [3], [1, 2], []], ids=str)
def test_protocols_give_the_same_value_or_error(convert, data):
    try:
        expected = convert(torch.tensor(data))
    except Exception as error:
        with pytest.raises(type(error)):
            convert(lamina.tensor(data))
    else:
        assert str(convert(lamina.tensor(data))) == str(expected)


def test_pytorchs_functions_hand_a_tensor_of_laminas_to_laminas_own():
    x = lamina.tensor([-1.0, 2.0])
    for result in (torch.relu(x), torch.nn.ReLU()(x)):
        assert type(result) is lamina.Tensor and result.tolist() == [0, 2]
    with pytest.raises(TypeError):
        torch.add(x, torch.ones(2))
