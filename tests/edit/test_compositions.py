"""Any box of any composition of lazy tensors is what NumPy makes of the same steps."""

import math
import random

import numpy as np
import pytest

import tensorgraft as tg
from support.arrays import assert_same, counting
from support.edit_chains import (
    STEPS,
    as_transposed_view,
    deflated,
    in_memory,
    in_partitions,
    plain,
    some_index,
    some_shape,
)

pytestmark = pytest.mark.filterwarnings("ignore::tensorgraft.errors.Note")


@pytest.mark.parametrize("store", [in_memory, in_partitions, as_transposed_view, deflated, plain])
def test_any_box_of_any_composition(store):
    for seed in range(100):
        rng = random.Random(f"{store.__name__} {seed}")
        elements = math.prod(rng.choices([2, 2, 3, 4, 5, 7], k=rng.randint(2, 7)))
        array = counting(*some_shape(rng, elements))
        lazy = tg.open(store(array))
        for step in rng.choices(STEPS, k=rng.randint(1, 5)):
            lazy, array = step(rng, lazy, array)
        memory = rng.choice(["8KiB", "64KiB", "64MiB"])
        assert_same(lazy.load(max_memory=memory, accept="partitions"), {"t": array})
        # A new checkpoint has the lazy tensor without its open check.
        tensor = tg.open({"t": lazy["t"]})["t"]
        for _ in range(3):
            index = some_index(rng, array.shape, [1])
            np.testing.assert_array_equal(tensor[index], array[index], f"seed {seed}")
