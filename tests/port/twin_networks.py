"""Tiny convolutional, recurrent and recommender networks, in any of their usual layouts."""

import torch
import torch.nn.functional as F
from port.twin_parts import Chain, Dense, Part, filled, parameter, stack, table
from torch import nn

ROWS, FIELDS = 41, 4


class FrozenBatchNorm(Part):
    def __init__(self, **tensors):
        super().__init__()
        self.eps = 1e-5
        for name, values in tensors.items():
            self.register_buffer(name, values)

    def forward(self, x):
        scale = self.weight * torch.rsqrt(self.running_var + self.eps)
        return x * scale[:, None, None] + (self.bias - self.running_mean * scale)[:, None, None]


class Convolution(Part):
    """A convolution and its batch norm."""

    def __init__(self, side, outputs, inputs, size, stride=1):
        super().__init__()
        biased = side.design("convolution biases", False, True)
        weight, bias = side.dense(outputs, inputs, size, size, bias=biased)
        self.steps = stride, size // 2
        if side.layout("kernels", "nn.Conv2d", "nn.Conv2d", "channels last") == "nn.Conv2d":
            layer = nn.Conv2d(inputs, outputs, size, *self.steps, bias=biased)
            self.kernel = filled(layer, weight=weight, bias=bias)
        else:
            self.kernel, self.bias = parameter(weight.permute(2, 3, 1, 0)), parameter(bias)
        tensors = {
            "weight": side.normal(outputs, std=0.25, mean=1),
            "bias": side.normal(outputs, std=0.2),
            "running_mean": side.normal(outputs, std=0.2),
            "running_var": side.normal(outputs, std=0.4).exp(),
        }
        if side.layout("batch norms", "built in", "built in", "by hand") == "by hand":
            self.norm = FrozenBatchNorm(**tensors)
        else:
            self.norm = filled(nn.BatchNorm2d(outputs), **tensors)

    def forward(self, x):
        if isinstance(self.kernel, nn.Module):
            return self.norm(self.kernel(x))
        return self.norm(F.conv2d(x, self.kernel.permute(3, 2, 0, 1), self.bias, *self.steps))


class Residual(Part):
    def __init__(self, side, outputs, inputs, stride):
        super().__init__()
        self.first = Convolution(side, outputs, inputs, 3, stride)
        self.second = Convolution(side, outputs, outputs, 3)
        self.shortcut = (
            Convolution(side, outputs, inputs, 1, stride) if stride > 1 else nn.Identity()
        )
        self.early = side.layout("shortcut runs", "first", "last") == "first"
        self.activation = side.activation()

    def forward(self, x):
        early = self.shortcut(x) if self.early else None
        y = self.second(self.activation(self.first(x)))
        return self.activation(y + (early if self.early else self.shortcut(x)))


class ConvNet(Part):
    def __init__(self, side):
        super().__init__()
        width = side.design("channels", 8, 12, 16)
        self.stem = Convolution(side, width, 3, 3)
        shapes = [(width, width, 1), (2 * width, width, 2)] + [(2 * width, 2 * width, 1)] * 2
        shapes = shapes[: side.design("depth", 2, 3, 4)]
        self.blocks = stack(side, [Residual(side, *shape) for shape in shapes])
        self.last = side.layout("flatten", "channels first", "channels last") == "channels last"
        order = torch.arange(2 * width * 6).view(-1, 6)  # The pooled map is 2 by 3.
        order = (order.T if self.last else order).flatten()
        hidden = Dense(side, 32, len(order), activated=True, order=order)
        self.head = Chain([hidden, Dense(side, 10, 32)])

    @staticmethod
    def example(generator):
        return torch.randn(3, 3, 8, 12, generator=generator)

    def forward(self, images):
        x = F.max_pool2d(self.blocks(F.relu(self.stem(images))), 2)
        return self.head((x.movedim(1, -1) if self.last else x).flatten(1))


class Gates(Part):
    """Projects onto every gate of a recurrent layer at once."""

    def __init__(self, side, gates, weight, bias):
        super().__init__()
        pairs = zip(weight.chunk(len(gates)), bias.chunk(len(gates)), strict=True)
        order = side.layout.order("gate order", gates)
        self.add_fused(side, dict(zip(gates, pairs, strict=True)), order)

    def forward(self, x):
        return self.project(x)


class Cell(Part):
    """A hand-written nn.LSTMCell or nn.GRUCell."""

    def __init__(self, side, gates, weight_ih, bias_ih, weight_hh, bias_hh):
        super().__init__()
        self.width = weight_hh.shape[1]
        self.inputs = Gates(side, gates, weight_ih, bias_ih)
        self.states = Gates(side, gates, weight_hh, bias_hh)

    def forward(self, x, state):
        zeros = x.new_zeros(len(x), self.width)
        a = self.inputs(x)
        if "r" in a:
            h = zeros if state is None else state
            b = self.states(h)
            r, z = ((a[gate] + b[gate]).sigmoid() for gate in "rz")
            return (1 - z) * (a["n"] + r * b["n"]).tanh() + z * h
        h, c = state or (zeros, zeros)
        b = self.states(h)
        i, f, g, o = (a[gate] + b[gate] for gate in "ifgo")
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c


class Unrolled(Part):
    def __init__(self, onward, backward=None):
        super().__init__()
        self.onward, self.backward = onward, backward

    def forward(self, x):
        def run(cell, steps):
            state, outputs = None, []
            for step in steps.unbind(1):
                state = cell(step, state)
                outputs.append(state[0] if isinstance(state, tuple) else state)
            return torch.stack(outputs, 1)

        y = run(self.onward, x)
        return torch.cat([y, run(self.backward, x.flip(1)).flip(1)], -1) if self.backward else y


class Recurrence(Part):
    """One nn.LSTM or nn.GRU. `layers` holds the tensors of each direction of each layer."""

    def __init__(self, kind, layers):
        super().__init__()
        sizes = (layers[0][0][name].shape[1] for name in ("weight_ih", "weight_hh"))
        both = len(layers[0]) == 2
        self.inner = kind(*sizes, len(layers), batch_first=True, bidirectional=both)
        tensors = {
            f"{name}_l{i}{'_reverse' * j}": values
            for i, layer in enumerate(layers)
            for j, direction in enumerate(layer)
            for name, values in direction.items()
        }
        filled(self.inner, **tensors)

    def forward(self, x):
        return self.inner(x)[0]


class RecurrentNet(Part):
    def __init__(self, side):
        super().__init__()
        kind, width = side.design("cell", nn.LSTM, nn.GRU), side.design("width", 32, 48)
        gates, cell_kind = ("ifgo", nn.LSTMCell) if kind is nn.LSTM else ("rzn", nn.GRUCell)
        directions = side.design("directions", 1, 2)
        style = side.layout("recurrence", "one module", "one per layer", "cells", "by hand")

        def draw(inputs):
            drawn = [t for size in (inputs, width) for t in side.dense(len(gates) * width, size)]
            return dict(zip(("weight_ih", "bias_ih", "weight_hh", "bias_hh"), drawn, strict=True))

        def cell(tensors):
            if style == "by hand":
                return Cell(side, gates, **tensors)
            return filled(cell_kind(tensors["weight_ih"].shape[1], width), **tensors)

        self.tokens = table(side, ROWS, width)
        sizes = [width] + [directions * width] * (side.design("depth", 2, 3) - 1)
        layers = [[draw(size) for _ in range(directions)] for size in sizes]
        if style == "one module":
            self.layers = Recurrence(kind, layers)
        elif style == "one per layer":
            self.layers = stack(side, [Recurrence(kind, [layer]) for layer in layers])
        else:
            self.layers = stack(side, [Unrolled(*map(cell, layer)) for layer in layers])
        self.head = Dense(side, 10, directions * width)

    @staticmethod
    def example(generator):
        return torch.randint(ROWS, (3, 7), generator=generator)

    def forward(self, ids):
        return self.head(self.layers(self.tokens(ids)))


class Recommender(Part):
    """Only the column of the input that indexes a table tells it from the others."""

    def __init__(self, side):
        super().__init__()
        size, width = side.design("embedding size", 8, 16), side.design("width", 32, 48, 64)
        for field in range(FIELDS):
            setattr(self, f"table{field}", table(side, ROWS, size))
        self.order = side.layout.order("order of lookups", range(FIELDS))
        sizes = [FIELDS * size + FIELDS**2] + [width] * (side.design("depth", 2, 3, 4) - 1)
        self.tower = stack(side, [Dense(side, width, size, activated=True) for size in sizes])
        self.head = Dense(side, 2, width)

    @staticmethod
    def example(generator):
        return torch.randint(ROWS, (16, FIELDS), generator=generator)

    def forward(self, ids):
        found = {field: getattr(self, f"table{field}")(ids[:, field]) for field in self.order}
        x = torch.stack([found[field] for field in range(FIELDS)], 1)
        return self.head(self.tower(torch.cat([x.flatten(1), (x @ x.mT).flatten(1)], 1)))
