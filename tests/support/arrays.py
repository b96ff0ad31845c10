"""Test values, and exact comparisons of them."""

import hashlib
import math
import struct

import numpy as np

from support.command import listing


def counting(*shape, start=1):
    """float32 values that all differ, and none of which is zero."""
    return np.arange(start, start + math.prod(shape), dtype=np.float32).reshape(shape)


def noise(dtype, shape):
    """Arbitrary bit patterns, the same in every run."""
    random = np.random.default_rng(1)
    dtype = np.dtype(dtype)
    if dtype.hasobject:
        strings = [random.bytes(index * 37 % 200) for index in range(math.prod(shape))]
        return np.array(strings, dtype=object).reshape(shape)
    limit = {"bool": 2, "int4": 16, "uint4": 16}.get(dtype.name, 256)
    raw = random.integers(limit, size=math.prod(shape) * dtype.itemsize, dtype=np.uint8)
    return raw.view(dtype).reshape(shape)


def digest(array):
    """As `ls --sha256` defines it."""
    if array.dtype.hasobject:
        raw = b"".join(struct.pack("<Q", len(item)) + item for item in array.flat)
    else:
        raw = array.tobytes()
    return hashlib.sha256(raw).hexdigest()


def assert_same(actual, expected):
    """Two dicts of arrays have the same names, dtypes, shapes and bits."""
    assert sorted(actual) == sorted(expected)
    for name in expected:
        a, b = np.asarray(actual[name]), np.asarray(expected[name])
        assert (a.dtype, a.shape, digest(a)) == (b.dtype, b.shape, digest(b)), (name, a, b)


def assert_reads_as(path, expected, *flags):
    """tensorgraft finds exactly these arrays at `path`."""
    found = listing(path, "--sha256", *flags)
    assert {name: (tuple(t["shape"]), t["sha256"]) for name, t in found.items()} == {
        name: (array.shape, digest(array)) for name, array in expected.items()
    }
