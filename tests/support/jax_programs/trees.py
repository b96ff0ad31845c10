"""What the programs that run in JAX's environment share."""

import hashlib
import json
from pathlib import Path

import jax
import ml_dtypes
import numpy as np

DTYPES = ["bool", "int8", "uint16", "int64", "float16", "float64", "complex64"]
SMALL_DTYPES = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4"]


def counting(*shape, dtype=np.float32):
    return np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def of_every_dtype():
    dtypes = [*map(np.dtype, DTYPES), *(np.dtype(getattr(ml_dtypes, n)) for n in SMALL_DTYPES)]
    return {dtype.name: (counting(2, 3, dtype=int) - 3).astype(dtype) for dtype in dtypes}


def expect(path, tree):
    """Records the arrays of a tree for jax_judge.expected()."""
    arrays = {
        jax.tree_util.keystr(keys, simple=True, separator="/"): np.asarray(leaf)
        for keys, leaf in jax.tree.leaves_with_path(tree)
    }
    facts = {
        name: [array.dtype.name, array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
        for name, array in arrays.items()
    }
    Path(f"{path}.expected").write_text(json.dumps(facts))
