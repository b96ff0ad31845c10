"""Layers that store the same canonical weights in different layouts, under random names."""

import random
import string
from itertools import permutations

import torch
import torch.nn.functional as F
from torch import nn

ACTIVATIONS = {F.relu: nn.ReLU, F.gelu: nn.GELU, F.silu: nn.SiLU, F.tanh: nn.Tanh}
LINEARS = ["nn.Linear"] * 4 + ["transposed", "1x1 convolution", "F.linear", "@", "einsum"]


class Choices(dict):
    """Seeded choices. A topic is decided once, whatever was asked before it."""

    def __init__(self, seed):
        self.seed = seed

    def __call__(self, topic, *options):
        return self.setdefault(topic, random.Random(f"{self.seed}/{topic}").choice(options))

    def order(self, topic, items):
        return self(topic, *permutations(items))

    def __str__(self):
        return "; ".join(f"{k}: {getattr(v, '__name__', v)}" for k, v in self.items())


class Side:
    """What one model is built from. Twins share `design` and the weights, but not `layout`.

    Both sides must draw their canonical weights in the same order, whatever their layouts.
    """

    def __init__(self, design, layout, weights_seed):
        self.design, self.layout = design, layout
        self.generator = torch.Generator().manual_seed(random.Random(weights_seed).getrandbits(62))

    def normal(self, *shape, std=1.0, mean=0.0):
        return torch.randn(shape, generator=self.generator) * std + mean

    def dense(self, outputs, *inputs, bias=True):
        weight = self.normal(outputs, *inputs, std=torch.Size(inputs).numel() ** -0.5)
        return weight, self.normal(outputs, std=0.2) if bias else None

    def activation(self):
        function = self.design("activation", F.relu, F.gelu, F.silu)
        as_module = self.layout("activation", "function", "module") == "module"
        return ACTIVATIONS[function]() if as_module else function


def parameter(values):
    if values is None:
        return None
    return nn.Parameter(values.clone(memory_format=torch.contiguous_format))


def filled(module, **tensors):
    module.load_state_dict({k: v for k, v in tensors.items() if v is not None})
    return module


class Part(nn.Module):
    """A module whose code goes on using readable names after its members are renamed."""

    def __init__(self):
        self.aliases, self.styles, self.groups = {}, {}, {}
        super().__init__()

    def __getattr__(self, name):
        return super().__getattr__(self.__dict__.get("aliases", {}).get(name, name))

    def disguise(self, rng):
        """Defines every member again, in a random order and under a random name."""
        roles = [*self._parameters, *self._buffers, *self._modules]
        for role in rng.sample(roles, len(roles)):
            member = getattr(self, role)
            define = self.register_buffer if role in self._buffers else self.__setattr__
            delattr(self, role)
            self.aliases[role] = "".join(rng.choices(string.ascii_lowercase, k=7))
            define(self.aliases[role], member)

    def add_linear(self, side, role, weight, bias, style=None):
        style = style or side.layout(f"linears of {type(self).__name__}", *LINEARS)
        self.styles[role] = style
        biased = bias is not None
        if style == "nn.Linear":
            layer = filled(nn.Linear(*weight.T.shape, bias=biased), weight=weight, bias=bias)
        elif style == "1x1 convolution":
            layer = nn.Conv1d(*weight.T.shape, 1, bias=biased)
            filled(layer, weight=weight[..., None], bias=bias)
        elif style == "transposed":
            layer = Transposed(weight, bias)
        else:
            layer = parameter(weight.T if style == "@" else weight)
            setattr(self, f"{role}_bias", parameter(bias))
        setattr(self, role, layer)

    def linear(self, role, x):
        style, layer = self.styles[role], getattr(self, role)
        if style == "1x1 convolution":
            return layer(x[..., None])[..., 0] if x.ndim == 2 else layer(x.mT).mT
        if isinstance(layer, nn.Module):
            return layer(x)
        bias = getattr(self, f"{role}_bias")
        if style == "F.linear":
            return F.linear(x, layer, bias)
        y = x @ layer if style == "@" else torch.einsum("...i,oi->...o", x, layer)
        return y if bias is None else y + bias

    def add_fused(self, side, weights, order, chunks=1):
        """Adds one layer whose outputs are `chunks` runs, each with a share of every role."""

        def fuse(tensors):
            if tensors[0] is None:
                return None
            return torch.cat([t.unflatten(0, (chunks, -1)) for t in tensors], 1).flatten(0, 1)

        name = "_".join(order)
        self.add_linear(side, name, *(fuse([weights[r][i] for r in order]) for i in (0, 1)))
        self.groups[name] = order, chunks, [len(weights[r][0]) // chunks for r in order]

    def project(self, x):
        """Runs the layers of `add_fused` in the order they were added, and splits by role."""
        outputs = {}
        for name, (order, chunks, sizes) in self.groups.items():
            y = self.linear(name, x)
            if len(order) == 1:
                pieces = [y]
            elif chunks == 1:
                pieces = y.split(sizes, -1)
            else:
                pieces = [p.flatten(-2) for p in y.unflatten(-1, (chunks, -1)).split(sizes, -1)]
            outputs.update(zip(order, pieces, strict=True))
        return outputs


class Transposed(Part):
    """A linear layer that stores (inputs, outputs), as GPT-2's does."""

    def __init__(self, weight, bias):
        super().__init__()
        self.weight, self.bias = parameter(weight.T), parameter(bias)

    def forward(self, x):
        rows = x.reshape(-1, x.shape[-1])
        y = rows @ self.weight if self.bias is None else torch.addmm(self.bias, rows, self.weight)
        return y.view(*x.shape[:-1], -1)


class Norm(Part):
    def __init__(self, weight, bias, *, centred, less_one):
        super().__init__()
        self.centred, self.less_one, self.eps = centred, less_one, 1e-5
        self.weight, self.bias = parameter(weight - 1 if less_one else weight), parameter(bias)

    def forward(self, x):
        if self.centred:
            x = x - x.mean(-1, keepdim=True)
        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps)
        x = x * (1 + self.weight if self.less_one else self.weight)
        return x if self.bias is None else x + self.bias


def norm(side, width, order=slice(None)):
    kind = side.design("norm", "rms", "rms", "layer", "layer", "layer without bias")
    weight = side.normal(width, std=0.25, mean=1)[order]
    bias = side.normal(width, std=0.2)[order] if kind == "layer" else None
    style = side.layout("norms", "built in", "built in", "by hand", "less one")
    if style != "built in":
        return Norm(weight, bias, centred=kind != "rms", less_one=style == "less one")
    if kind == "rms":
        return filled(nn.RMSNorm(width, eps=1e-5), weight=weight)
    return filled(nn.LayerNorm(width, bias=bias is not None), weight=weight, bias=bias)


def table(side, rows, width):
    return filled(nn.Embedding(rows, width), weight=side.normal(rows, width, std=0.5))


class Chain(Part):
    """Runs its steps in turn. Unlike in nn.Sequential, their names do not show the order."""

    def __init__(self, steps):
        super().__init__()
        self.length = len(steps)
        for i, step in enumerate(steps):
            setattr(self, f"step{i}", step)

    def forward(self, x):
        for i in range(self.length):
            x = getattr(self, f"step{i}")(x)
        return x


class Listed(Part):
    def __init__(self, steps):
        super().__init__()
        self.steps = nn.ModuleList(steps)

    def forward(self, x):
        for step in self.steps:
            x = step(x)
        return x


def stack(side, blocks):
    style = side.layout("blocks", "list", "list", "stages", "attributes")
    if style == "stages":
        return Listed([nn.Sequential(*blocks[i : i + 2]) for i in range(0, len(blocks), 2)])
    return Listed(blocks) if style == "list" else Chain(blocks)


class Dense(Part):
    def __init__(self, side, outputs, inputs, *, bias=True, activated=False, order=slice(None)):
        super().__init__()
        weight, bias = side.dense(outputs, inputs, bias=bias)
        self.add_linear(side, "layer", weight[:, order], bias)
        self.activation = side.activation() if activated else None

    def forward(self, x):
        x = self.linear("layer", x)
        return self.activation(x) if self.activation else x
