import ml_dtypes
import numpy as np
import pytest

from lamina.io import gguf
from lamina.quant import TYPES, QuantizedMatrix
from lamina.quant.encoding import encode

# The root mean square error on normal weights of deviation 1, with some room.
ERRORS = {"F16": 3e-4, "BF16": 2e-3, "Q8_0": 0.0056, "Q6_K": 0.018, "Q5_0": 0.044, "Q5_1": 0.039, "Q5_K": 0.037}
ERRORS |= {"Q4_0": 0.088, "Q4_1": 0.08, "Q4_K": 0.073, "IQ4_NL": 0.076, "IQ4_XS": 0.077, "Q3_K": 0.15, "Q2_K": 0.27}


def normal(rows=16, columns=512):
    return np.random.default_rng(0).standard_normal((rows, columns), np.float32)


def round_trip(values, type):
    return QuantizedMatrix.from_blocks(encode(values, type), type, "reference").dequantize().numpy(force=True)


def error(values, type):
    return np.sqrt(np.mean((round_trip(values, type) - values.astype(np.float64)) ** 2))


@pytest.mark.parametrize("type", TYPES)
def test_the_error_is_what_the_bits_allow_at_any_usual_scale(type):
    for scale in 1e-3, 0.02, 1, 1e4:
        assert error(normal() * np.float32(scale), type) < ERRORS[type] * scale


@pytest.mark.parametrize("type", TYPES)
def test_groups_of_one_sign_one_value_or_one_spike(type):
    spikes = np.eye(4, 256, dtype=np.float32) * [[1], [-1], [3], [-3]]
    for values in np.abs(normal()), -np.abs(normal()), np.full((1, 256), 0.5), np.full((1, 256), -0.5):
        assert error(values, type) < 1.5 * ERRORS[type]
    np.testing.assert_allclose(round_trip(spikes, type), spikes, atol=0.03)


@pytest.mark.parametrize("type", TYPES)
def test_zeros_stay_zero_and_tiny_weights_stay_tiny(type):
    values = normal(6) * np.array([[0], [1e-44], [1e-38], [1e-20], [1e-12], [1e-7]], np.float32)
    with np.errstate(all="raise"):
        encode(values, type)
    decoded = round_trip(values, type)
    assert not decoded[0].any()
    assert np.abs(decoded - values).max() < 1e-6  # a few of the steps between the smallest float16 scales


@pytest.mark.parametrize("type", TYPES)
def test_huge_weights_are_clipped_with_a_warning(type):
    values = np.sign(normal(2)) * np.array([[np.finfo(np.float32).max], [1]], np.float32)
    with pytest.warns(UserWarning, match=f"clipped to {type}"):
        decoded = round_trip(values, type)
    assert np.isfinite(decoded).all()
    assert (decoded[0] * np.sign(values[0]) > 6e4).all()
    np.testing.assert_allclose(decoded[1], values[1], atol=0.3)


@pytest.mark.parametrize("type", TYPES)
def test_a_row_is_encoded_alike_wherever_it_is(type):
    values, (_, block, nbytes) = normal(100, 768), gguf.TYPES[type]  # more than one chunk
    encoded = encode(values, type)
    assert encoded.dtype == np.uint8 and encoded.shape == (100, 768 // block * nbytes)
    np.testing.assert_array_equal(encode(values[::-1], type)[::-1], encoded)
    assert encode(values[:0], type).shape == (0, encoded.shape[1])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_other_floats_and_layouts_are_read_and_left_unchanged(dtype):
    values = normal(256, 3).astype(dtype).T
    values.flags.writeable = False
    np.testing.assert_array_equal(encode(values, "Q4_K"), encode(np.array(values, np.float32, order="C"), "Q4_K"))


@pytest.mark.parametrize("type", ["F16", "Q8_0", "Q4_K"])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")])
def test_what_is_not_a_number_is_refused_with_its_place(type, value, name):
    values = normal(200)
    values[150, 7] = value
    with pytest.raises(ValueError, match=rf"{name} \(row 150, column 7\)"):
        encode(values, type)


@pytest.mark.parametrize(
    ("values", "type", "message"),
    [
        (normal(1, 576), "Q4_K", "Q4_K needs rows of a multiple of 256 weights, and these have 576"),
        (normal(2, 48), "Q8_0", "multiple of 32"),
        (normal(), "IQ2_XS", "'IQ2_XS': the types are F32"),
        (normal()[0], "Q8_0", r"shape \(512,\)"),
        (normal() * 1j, "Q8_0", "complex64"),
    ],
)
def test_bad_arguments_are_named(values, type, message):
    with pytest.raises(ValueError, match=message):
        encode(values, type)
