import keras
import numpy as np
import pytest
import torch
from port.keras_twins import NETWORKS, branches

import tensorgraft as tg


def difference(pair):
    with torch.no_grad():
        got = pair.twin.eval()(pair.twin_inputs).numpy()
    return np.abs(got - np.array(pair.reference(pair.inputs))).max()


@pytest.mark.parametrize("name", NETWORKS)
def test_a_keras_network_goes_into_its_torch_twin_and_back(name):
    pair = NETWORKS[name]()
    assert difference(pair) > 1e-3
    assert tg.port(pair.reference, pair.twin, pair.inputs)
    assert difference(pair) < 1e-4

    pair.reference = NETWORKS[name](seed=1).reference
    assert tg.port(pair.twin, pair.reference, pair.twin_inputs)
    assert difference(pair) < 1e-4


def test_keras_may_be_on_both_sides():
    pair, model = branches(), branches(seed=1).reference
    assert tg.port(pair.reference, model, pair.inputs)
    np.testing.assert_array_equal(model(pair.inputs), pair.reference(pair.inputs))
    last = model.layers[-1]
    last.bias.assign(last.bias * 0)
    first = tg.compare(pair.reference, model, pair.inputs).first
    assert (first.port, first.reference) == (last.name, pair.reference.layers[-1].name)
    assert first.cause == "its bias is all zeros"


def test_a_keras_model_that_is_not_ported_keeps_its_weights():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, "sigmoid")])
    before = model.get_weights()
    assert not tg.port(torch.nn.Linear(3, 1), model, torch.randn(4, 3))
    for old, new in zip(before, model.get_weights(), strict=True):
        np.testing.assert_array_equal(old, new)
