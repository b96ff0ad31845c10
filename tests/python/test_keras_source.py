"""A live Keras model wherever a checkpoint is expected. Running the models is the judge."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import torch
from keras import layers
from torch import nn

import tensorgraft as tg

BATCH = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")


class Block(layers.Layer):
    def __init__(self):
        super().__init__()
        self.attention = layers.MultiHeadAttention(2, 2, dropout=0.1)
        self.dense, self.dropout = layers.Dense(4), layers.Dropout(0.1)
        self.seen = keras.metrics.Mean(name="seen")
        self.gain = self.add_weight(shape=(4,))

    def call(self, x):
        return self.gain * self.dropout(self.dense(self.attention(x, x)))


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.blocks = [Block(), Block()]
        self.recurrent = layers.Bidirectional(layers.LSTM(2, dropout=0.1))
        self.top = keras.Sequential([layers.BatchNormalization(), layers.Dense(2, name="head")])

    def call(self, x):
        return self.top(self.recurrent(self.blocks[0](self.blocks[1](x))))


def sequential(*names):
    stack = [layers.Dense(4, "tanh", name=name) for name in names or [None] * 12]
    return keras.Sequential([keras.Input((3, 4)), *stack, layers.Dropout(0.5)])


def functional():
    x = keras.Input((3, 4))
    first, second = layers.Dense(4), layers.Dense(4, "tanh")
    return keras.Model(x, first(layers.Dropout(0.1)(second(x))))


def trained(model):
    model(BATCH)
    for weight in model.weights:
        weight.assign(np.random.default_rng().uniform(0.1, 0.9, weight.shape))
    return model


@pytest.mark.parametrize("make", [sequential, functional, Subclassed])
@pytest.mark.parametrize("saved", [False, True])
def test_a_twin_is_restored_whatever_numbers_keras_gave_its_layers(make, saved):
    old, new = trained(make()), trained(make())
    old.compile("adam", "mse", metrics=["mae"])
    assert list(tg.open(old)) == [weight.path for weight in old.weights]
    if saved:
        tg.save(old, "old.safetensors")
    report = tg.restore(new, "old.safetensors" if saved else old)
    assert (report.coverage, report.unused) == (1, [])
    np.testing.assert_array_equal(new(BATCH), old(BATCH))
    assert not tg.match(old, new).unmatched


def test_numbers_that_overlap_do_not_shift_the_layers():
    keras.backend.clear_session()
    old = trained(functional())
    keras.backend.clear_session()
    layers.Dense(1)
    new = functional()
    tg.restore(new, old)
    np.testing.assert_array_equal(new(BATCH), old(BATCH))


@pytest.mark.parametrize(
    ("old", "new"),
    [(["task_1"], ["task_2"]), ([None] * 2, [None] * 3), ([None, "top"], ["stem", None])],
)
def test_layers_are_not_paired_by_a_guess(old, new):
    plan = tg.graft(sequential(*old), sequential(*new))
    assert {tensor.status for tensor in plan.tensors} == {"missing"}


def test_a_torch_twin_in_both_directions():
    def keras_twin():
        stack = [layers.Dense(5, "relu"), layers.Dropout(0.5), layers.Dense(2)]
        return keras.Sequential([keras.Input((3, 4)), *stack])

    old, new = trained(keras_twin()), keras_twin()
    twin = nn.Sequential(nn.Linear(4, 5), nn.ReLU(), nn.Dropout(), nn.Linear(5, 2)).eval()
    tg.restore(twin, old, auto=True)
    np.testing.assert_allclose(twin(torch.tensor(BATCH)).detach(), old(BATCH), atol=1e-5)
    tg.restore(new, twin, auto=True)
    np.testing.assert_array_equal(new(BATCH), old(BATCH))


def test_an_unbuilt_model_is_refused_on_either_side():
    for unbuilt in (Subclassed(), keras.Sequential([layers.Dense(2)]), layers.Dense(2)):
        with pytest.raises(tg.InvalidArgumentError, match="Call it on a batch"):
            tg.open(unbuilt)
        with pytest.raises(tg.InvalidArgumentError, match="Call it on a batch"):
            tg.restore(unbuilt, functional())


def test_on_the_torch_backend_the_names_are_those_of_keras():
    program = """if True:
        import keras, numpy as np, tensorgraft as tg
        def make():
            stack = [keras.layers.Dense(3), keras.layers.Dropout(0.5), keras.layers.Dense(3)]
            return keras.Sequential([keras.Input((3,)), *stack])
        old, new = make(), make()
        assert list(tg.open(old)) == [weight.path for weight in old.weights]
        tg.restore(new, old)
        assert new(np.ones((1, 3))).equal(old(np.ones((1, 3))))
    """
    environment = os.environ | {"KERAS_BACKEND": "torch"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
