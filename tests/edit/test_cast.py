"""Casts give the bits that NumPy and ml_dtypes give."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
from safetensors.numpy import save_file

from support.command import run

NARROW = [
    *("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"),
    *("float8_e4m3fnuz", "float8_e5m2fnuz"),
]

pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in cast")


def cast(values, dtype):
    save_file({"w": values}, "m")
    run("convert", "m", "out", "--cast", dtype)
    [(_, stored)] = safetensors.deserialize(Path("out").read_bytes())
    return np.frombuffer(stored["data"], dtype)


def assert_same_bits_but_for_nan(actual, expected):
    is_number = ~np.isnan(expected)
    np.testing.assert_array_equal(~np.isnan(actual), is_number)
    bits = f"u{expected.itemsize}"
    np.testing.assert_array_equal(actual.view(bits)[is_number], expected.view(bits)[is_number])


@pytest.mark.parametrize("dtype", [*NARROW, "float64"])
def test_from_float32_at_and_around_every_tie(dtype):
    top = np.arange(1 << 20, dtype=np.uint32) << 12
    values = np.concatenate([top - 1, top, top + 1]).view(np.float32)
    assert_same_bits_but_for_nan(cast(values, dtype), values.astype(dtype))


@pytest.mark.parametrize("source", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("dtype", [*NARROW[:3], "float32"])
def test_from_every_16_bit_value(source, dtype):
    values = np.arange(1 << 16, dtype=np.uint16).view(source)
    assert_same_bits_but_for_nan(cast(values, dtype), values.astype(np.float32).astype(dtype))


def test_float64_is_rounded_once():
    just_above_a_tie = np.float64([1 + 2**-8 + 2**-40])
    assert cast(just_above_a_tie, "bfloat16")[0] == 1 + 2**-7


def test_overflow_is_reported():
    save_file({"big": np.float32([7e4, -7e4, np.inf, 1]), "small": np.float32([1])}, "m")
    note = run("convert", "m", "out", "--cast", "fp16").stderr
    assert "2 values" in note
    assert "'big'" in note
    assert "small" not in note
