"""Keras networks with random weights, each with the torch twin that a person would write."""

from dataclasses import dataclass

import keras
import numpy as np
import torch
import torch.nn.functional as F
from keras import layers
from torch import nn

WORDS, EPS = 53, 1e-3  # Keras gives its norms this epsilon by default.


@dataclass
class KerasTwins:
    reference: keras.Model
    twin: nn.Module
    inputs: np.ndarray
    twin_inputs: torch.Tensor  # These are the same values, in the layout that the twin takes.


def paired(seed, x, y, make_twin, channels_to=None):
    """Draws inputs and all weights. `channels_to` is the axis where the twin takes channels."""
    rng, reference = np.random.default_rng(seed), keras.Model(x, y)
    for weight in reference.weights:
        values = rng.normal(size=weight.shape)
        if weight.name in ("gamma", "moving_variance"):
            weight.assign(np.exp(0.25 * values))
        elif "kernel" in weight.name:
            # Attention keeps its heads on an axis of their own, so its kernels have three.
            fan_in = max(weight.shape) if weight.ndim == 3 else np.prod(weight.shape[:-1])
            weight.assign(values / np.sqrt(fan_in))
        else:
            weight.assign(values * (0.7 if weight.name == "embeddings" else 0.2))
    shape = 3, *x.shape[1:]
    is_text = "int" in x.dtype
    inputs = rng.integers(WORDS, size=shape) if is_text else rng.normal(size=shape).astype(x.dtype)
    twin_inputs = torch.tensor(inputs)
    if channels_to is not None:
        twin_inputs = twin_inputs.movedim(-1, channels_to).contiguous()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return KerasTwins(reference, make_twin().eval(), inputs, twin_inputs)


class Clips(nn.Module):
    def __init__(self, channels_first):
        super().__init__()
        self.channels_first = channels_first
        self.frame = nn.Sequential(
            nn.Conv2d(3, 6, 3, padding=1),
            nn.BatchNorm2d(6, EPS),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(6 * 4 * 5, 16),
            nn.ReLU(),
        )
        self.memory = nn.LSTM(16, 16, batch_first=True)
        self.classes = nn.Linear(16, 7)

    def forward(self, clips):
        frames = clips.flatten(0, 1)
        x = self.frame(frames if self.channels_first else frames.permute(0, 3, 1, 2))
        return self.classes(self.memory(x.unflatten(0, clips.shape[:2]))[0][:, -1])


def clips(seed=0, *, channels_first=True):
    """A conv net with a flatten reads each frame through TimeDistributed, and an LSTM follows."""
    y = x = keras.Input((4, 8, 10, 3))
    for layer in (
        layers.Conv2D(6, 3, padding="same"),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dense(16, activation="relu"),
    ):
        y = layers.TimeDistributed(layer)(y)
    y = layers.Dense(7)(layers.LSTM(16)(y))
    return paired(seed, x, y, lambda: Clips(channels_first), 2 if channels_first else None)


class Branches(nn.Module):
    def __init__(self, channels_first):
        super().__init__()
        self.channels_first = channels_first
        self.conv1, self.bn = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8, EPS)
        self.conv2 = nn.Conv2d(8, 8, 3, padding=1)
        self.fc = nn.Linear(8 * 4 * 6, 12)
        self.rnn = nn.LSTM(8, 12, batch_first=True)
        self.out = nn.Linear(24, 5)

    def forward(self, images):
        x = images if self.channels_first else images.permute(0, 3, 1, 2)
        x = F.max_pool2d(self.conv2(self.bn(self.conv1(x)).relu()).relu(), 2)
        whole = self.fc(x.flatten(1)).relu()
        _, (last, _) = self.rnn(x.flatten(2).mT)
        return self.out(torch.cat([whole, last[0]], 1)).softmax(-1)


def branches(seed=0, *, channels_first=False):
    """One branch flattens a feature map, and the other reads its pixels with an LSTM."""
    x = keras.Input((8, 12, 3))
    y = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(8, 3, padding="same")(x)))
    y = layers.MaxPooling2D()(layers.Conv2D(8, 3, padding="same", activation="relu")(y))
    whole = layers.Dense(12, activation="relu")(layers.Flatten()(y))
    last = layers.LSTM(12)(layers.Reshape((24, 8))(y))
    y = layers.Dense(5, activation="softmax")(layers.Concatenate()([whole, last]))
    return paired(seed, x, y, lambda: Branches(channels_first), 1 if channels_first else None)


class Text(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.embed = nn.Embedding(WORDS, 16)
        self.rnn = getattr(nn, cell)(16, 16, num_layers=2, batch_first=True, bidirectional=True)
        self.out = nn.Linear(32, 4)

    def forward(self, ids):
        state = self.rnn(self.embed(ids))[1]
        last = state[0] if isinstance(state, tuple) else state
        return self.out(torch.cat([last[-2], last[-1]], 1))


def text(seed=0, *, cell="GRU"):
    """Two bidirectional layers of "GRU" or "LSTM" cells, which are one module in the twin."""
    x = keras.Input((9,), dtype="int64")
    y = layers.Embedding(WORDS, 16)(x)
    y = layers.Bidirectional(getattr(layers, cell)(16, return_sequences=True))(y)
    y = layers.Dense(4)(layers.Bidirectional(getattr(layers, cell)(16))(y))
    return paired(seed, x, y, lambda: Text(cell))


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, 32)
        self.attention = nn.MultiheadAttention(32, 4, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(32, 48), nn.GELU(), nn.Linear(48, 32))
        self.norm1, self.norm2 = nn.LayerNorm(32, EPS), nn.LayerNorm(32, EPS)
        self.out = nn.Linear(32, 4)

    def forward(self, ids):
        x = self.embed(ids)
        x = self.norm1(x + self.attention(x, x, x, need_weights=False)[0])
        return self.out(self.norm2(x + self.mlp(x)).mean(1))


def attention(seed=0):
    """A post-norm block whose MultiHeadAttention becomes an nn.MultiheadAttention."""
    x = keras.Input((9,), dtype="int64")
    y = layers.Embedding(WORDS, 32)(x)
    y = layers.LayerNormalization()(y + layers.MultiHeadAttention(4, 8)(y, y))
    y = layers.LayerNormalization()(y + layers.Dense(32)(layers.Dense(48, activation="gelu")(y)))
    return paired(seed, x, layers.Dense(4)(layers.GlobalAveragePooling1D()(y)), Attending)


NETWORKS = {
    "clips": clips,
    "clips, channels last": lambda seed=0: clips(seed, channels_first=False),
    "branches": branches,
    "branches, channels first": lambda seed=0: branches(seed, channels_first=True),
    "text, GRU": text,
    "text, LSTM": lambda seed=0: text(seed, cell="LSTM"),
    "attention": attention,
}
