"""Tiny decoders, encoders and vision transformers, in any of their usual layouts."""

import torch
import torch.nn.functional as F
from port.twin_parts import Chain, Dense, Part, filled, norm, parameter, stack, table
from torch import nn

VOCABULARY, POSITIONS, IMAGE, PATCH = 89, 20, 12, 4


def biases(side):
    return side.design("biases", "all", "all", "none", "none", "qkv")


class Attention(Part):
    def __init__(self, side, width):
        super().__init__()
        design, layout = side.design, side.layout
        self.causal = design["kind"] == "decoder"
        heads = design("heads", 2, 4, 4)
        shared = design("queries per key", 1, 2, heads) if self.causal else 1
        self.size = size = width // heads
        self.rotated = size // design("rotary divisor", 1, 1, 2) if self.causal else 0
        self.pairs = self.rotated and layout("rotary", "halves", "pairs") == "pairs"
        order = torch.arange(size)  # The canonical weights rotate by halves.
        if self.pairs:
            order[: self.rotated] = torch.arange(self.rotated).view(2, -1).T.flatten()

        weights = {}
        for role, count in ("q", heads), ("k", heads // shared), ("v", heads // shared):
            rows = torch.arange(count * size).view(count, size)
            rows = (rows if role == "v" else rows[:, order]).flatten()
            drawn = side.dense(count * size, width, bias=biases(side) != "none")
            weights[role] = [t if t is None else t[rows] for t in drawn]
        weight, bias = side.dense(width, width, bias=biases(side) == "all")
        self.normed = design("q/k norms", False, False, False, True)
        if self.normed:
            self.q_norm, self.k_norm = norm(side, size, order), norm(side, size, order)

        plain = not (self.causal or self.normed or biases(side) == "qkv")
        styles = ["sdpa", "by hand"] + ["nn.MultiheadAttention"] * plain
        self.style = layout("attention", *styles)
        if self.style == "nn.MultiheadAttention":
            first = layout("batch first", True, False)
            self.inner = nn.MultiheadAttention(
                width, heads, bias=bias is not None, batch_first=first
            )
            fused = [
                t[0] if t[0] is None else torch.cat(t) for t in zip(*weights.values(), strict=True)
            ]
            names = "in_proj_weight", "in_proj_bias", "out_proj.weight", "out_proj.bias"
            filled(self.inner, **dict(zip(names, [*fused, weight, bias], strict=True)))
            return

        self.scale = size**-0.5
        roles = layout.order("qkv order", "qkv")
        fusion = layout("qkv", "separate", "separate", "fused", "head by head", "fused kv")
        if fusion == "separate":
            groups = [[role] for role in roles]
        elif fusion == "fused kv":
            groups = [["q"], [role for role in roles if role != "q"]]
        else:
            groups = [roles]
        for group in groups:
            self.add_fused(side, weights, group, heads // shared if fusion == "head by head" else 1)
        self.add_linear(side, "out", weight, bias)

    def rotate(self, x):
        half = self.rotated // 2
        angles = torch.outer(torch.arange(x.shape[-2]), 100 ** (-torch.arange(half) / half)).to(x)
        turned, rest = x[..., : self.rotated], x[..., self.rotated :]
        a, b = (turned[..., ::2], turned[..., 1::2]) if self.pairs else turned.chunk(2, -1)
        a, b = a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()
        turned = [torch.stack([a, b], -1).flatten(-2)] if self.pairs else [a, b]
        return torch.cat([*turned, rest], -1)

    def forward(self, x):
        if self.style == "nn.MultiheadAttention":
            if self.inner.batch_first:
                return self.inner(x, x, x, need_weights=False)[0]
            x = x.transpose(0, 1)
            return self.inner(x, x, x)[0].transpose(0, 1)
        projected = self.project(x)
        q, k, v = (projected[r].unflatten(-1, (-1, self.size)).transpose(1, 2) for r in "qkv")
        if self.normed:
            q, k = self.q_norm(q), self.k_norm(k)
        if self.rotated:
            q, k = self.rotate(q), self.rotate(k)
        shared = q.shape[1] // k.shape[1]
        if self.style == "sdpa":
            y = F.scaled_dot_product_attention(
                q, k, v, is_causal=self.causal, scale=self.scale, enable_gqa=shared > 1
            )
        else:
            if shared > 1:
                k, v = k.repeat_interleave(shared, 1), v.repeat_interleave(shared, 1)
            scores = q @ k.mT * self.scale
            if self.causal:
                scores = scores + scores.new_full(scores.shape[-2:], -torch.inf).triu(1)
            y = scores.softmax(-1) @ v
        return self.linear("out", y.transpose(1, 2).flatten(2))


class Mlp(Part):
    def __init__(self, side, width):
        super().__init__()
        hidden = int(width * side.design("MLP ratio", 1, 1.5, 2, 3))
        bias = biases(side) == "all"
        roles = side.design("MLP", ("up",), ("gate", "up"))
        weights = {role: side.dense(hidden, width, bias=bias) for role in roles}
        fusion = "separate"
        if len(roles) == 2:
            roles = side.layout.order("gate and up order", roles)
            fusion = side.layout("gate and up", "separate", "separate", "fused", "interleaved")
        for group in [[role] for role in roles] if fusion == "separate" else [roles]:
            self.add_fused(side, weights, group, hidden if fusion == "interleaved" else 1)
        self.add_linear(side, "down", *side.dense(width, hidden, bias=bias))
        self.activation = side.activation()

    def forward(self, x):
        y = self.project(x)
        y = self.activation(y["gate"]) * y["up"] if "gate" in y else self.activation(y["up"])
        return self.linear("down", y)


class Block(Part):
    def __init__(self, side, width):
        super().__init__()
        self.wiring = side.design["wiring"]
        self.attention, self.mlp = Attention(side, width), Mlp(side, width)
        self.first = norm(side, width)
        if self.wiring != "parallel with one norm":
            self.second = norm(side, width)

    def forward(self, x):
        if self.wiring == "post norm":
            x = self.first(x + self.attention(x))
            return self.second(x + self.mlp(x))
        normed = self.first(x)
        y = x + self.attention(normed)
        if self.wiring == "parallel with one norm":
            return y + self.mlp(normed)
        return y + self.mlp(self.second(x if self.wiring == "parallel" else y))


def body(side, width):
    wirings = ["pre norm"] * 3 + ["post norm"] * 2 + ["parallel", "parallel with one norm"]
    wiring = side.design("wiring", *wirings)
    blocks = stack(side, [Block(side, width) for _ in range(side.design("depth", 2, 3, 4))])
    steps = [blocks, norm(side, width)]
    return Chain(steps[::-1] if wiring == "post norm" else steps)


class Positions(Part):
    def __init__(self, side, count, width):
        super().__init__()
        learned = table(side, count, width)
        as_module = side.layout("positions", "nn.Embedding", "parameter") == "nn.Embedding"
        self.learned = learned if as_module else parameter(learned.weight.data[None])

    def forward(self, x):
        if isinstance(self.learned, nn.Module):
            return x + self.learned(torch.arange(x.shape[1], device=x.device))
        return x + self.learned[:, : x.shape[1]]


class LanguageModel(Part):
    def __init__(self, side):
        super().__init__()
        width = side.design("width", 32, 48, 64)
        self.tokens = table(side, VOCABULARY, width)
        learned = side.design["kind"] == "encoder"
        self.positions = Positions(side, POSITIONS, width) if learned else None
        self.body = body(side, width)
        self.tie = None
        if side.design("tied head", True, False):
            self.tie = side.layout("tied head", "shared", "copy", "no head")
        if self.tie is None:
            self.head = Dense(side, VOCABULARY, width, bias=biases(side) == "all")
        elif self.tie != "no head":
            self.head = nn.Linear(width, VOCABULARY, bias=False)
            weight = self.tokens.weight
            self.head.weight = weight if self.tie == "shared" else parameter(weight.data)

    @staticmethod
    def example(generator):
        return torch.randint(VOCABULARY, (3, 14), generator=generator)

    def forward(self, ids):
        x = self.tokens(ids)
        x = self.body(self.positions(x) if self.positions else x)
        return x @ self.tokens.weight.T if self.tie == "no head" else self.head(x)


class Patches(Part):
    def __init__(self, side, width):
        super().__init__()
        weight, bias = side.dense(width, 3, PATCH, PATCH)
        self.style = side.layout("patches", "convolution", "channels first", "channels last")
        if self.style == "convolution":
            self.embed = filled(nn.Conv2d(3, width, PATCH, PATCH), weight=weight, bias=bias)
        else:
            weight = weight.movedim(1, -1) if self.style == "channels last" else weight
            self.add_linear(side, "embed", weight.flatten(1), bias)
        self.token = parameter(side.normal(1, 1, width, std=0.5))

    def forward(self, images):
        if self.style == "convolution":
            x = self.embed(images).flatten(2).mT
        else:
            x = images.unfold(2, PATCH, PATCH).unfold(3, PATCH, PATCH)
            x = x.movedim(1, -1 if self.style == "channels last" else 3)
            x = self.linear("embed", x.flatten(3).flatten(1, 2))
        return torch.cat([self.token.expand(len(x), -1, -1), x], 1)


class VisionTransformer(Part):
    def __init__(self, side):
        super().__init__()
        width = side.design("width", 32, 48, 64)
        self.patches = Patches(side, width)
        self.positions = Positions(side, (IMAGE // PATCH) ** 2 + 1, width)
        self.body, self.head = body(side, width), Dense(side, 10, width)

    @staticmethod
    def example(generator):
        return torch.randn(3, 3, IMAGE, IMAGE, generator=generator)

    def forward(self, images):
        return self.head(self.body(self.positions(self.patches(images)))[:, 0])
