"""Runs checkpoints of make_checkpoints.py's model in NumPy, and prints the scores of five users.

Usage: python predict.py CHECKPOINT...
"""

import sys

import numpy as np
from numpy.typing import NDArray

import tensorgraft as tg


def scores(path: str, ids: NDArray[np.int64]) -> NDArray[np.float32]:
    weights = {name: tensor.numpy() for name, tensor in tg.open(path).items()}
    names = sorted(weights)
    hidden = np.hstack([weights[name][ids] for name in names if name.endswith("embedding_weights")])
    for name in names:
        if "/layer_" in name and name.endswith("/kernel"):
            hidden = np.maximum(hidden @ weights[name] + weights[name.replace("kernel", "bias")], 0)
    return np.ravel(hidden @ weights["head/kernel"])


if __name__ == "__main__":
    for path in sys.argv[1:]:
        print(*(f"{score:7.3f}" for score in scores(path, np.arange(5))), "", path)
