"""Past 4 GiB, where zip needs its 64-bit fields."""

import os

import numpy as np
import torch

from support.command import run


def test_both_ways():
    large = torch.arange((1 << 29) + 5)
    after = torch.arange(3.0)
    torch.save({"large": large, "after": after}, "theirs.pt")
    run("convert", "theirs.pt", "ours.npz", "--no-sync")
    os.remove("theirs.pt")
    with np.load("ours.npz") as arrays:
        assert np.array_equal(arrays["large"], large.numpy())
        assert arrays["after"].tolist() == after.tolist()

    run("convert", "ours.npz", "ours.pt", "--no-sync")
    os.remove("ours.npz")
    for mmap in (True, False):
        loaded = torch.load("ours.pt", weights_only=True, mmap=mmap)
        assert torch.equal(loaded["large"], large)
        assert torch.equal(loaded["after"], after)
    os.remove("ours.pt")
