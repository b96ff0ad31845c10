"""Stand-ins in the styles of well-known code, sized from a transformers config."""

import torch
import torch.nn.functional as F
from torch import nn


def head_size(config):
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def rotary_angles(config, length):
    size, theta = head_size(config), config.rope_parameters["rope_theta"]
    return torch.outer(torch.arange(length), 1 / theta ** (torch.arange(0, size, 2) / size))


def linear(inputs, outputs):
    return nn.Linear(inputs, outputs, bias=False)


class RMSNorm(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.eps = config.rms_norm_eps
        self.weight = nn.Parameter(torch.ones(config.hidden_size))

    def forward(self, x):
        scale = (x.float().square().mean(-1, keepdim=True) + self.eps).rsqrt()
        return (x * scale).to(x.dtype) * self.weight


class FeedForward(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.w1 = linear(config.hidden_size, config.intermediate_size)
        self.w2 = linear(config.intermediate_size, config.hidden_size)
        self.w3 = linear(config.hidden_size, config.intermediate_size)

    def forward(self, x):
        return self.w2(F.silu(self.w1(x)) * self.w3(x))


class Block(nn.Module):
    def __init__(self, config, attention):
        super().__init__()
        self.attention, self.feed_forward = attention, FeedForward(config)
        self.attention_norm, self.ffn_norm = RMSNorm(config), RMSNorm(config)

    def forward(self, x, *context):
        x = x + self.attention(self.attention_norm(x), *context)
        return x + self.feed_forward(self.ffn_norm(x))


class Llama(nn.Module):
    """Both styles keep the output layer apart from the embeddings, even if the config ties them."""

    def __init__(self, config, make_attention):
        super().__init__()
        self.tok_embeddings = nn.Embedding(config.vocab_size, config.hidden_size)
        depth = config.num_hidden_layers
        self.layers = nn.ModuleList(Block(config, make_attention()) for _ in range(depth))
        self.norm = RMSNorm(config)
        self.output = linear(config.hidden_size, config.vocab_size)

    def logits(self, tokens, *context):
        x = self.tok_embeddings(tokens)
        for layer in self.layers:
            x = layer(x, *context)
        return self.output(self.norm(x))


class MetaAttention(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.size, width = head_size(config), config.hidden_size
        self.wq = linear(width, config.num_attention_heads * self.size)
        self.wk = linear(width, config.num_key_value_heads * self.size)
        self.wv = linear(width, config.num_key_value_heads * self.size)
        self.wo = linear(config.num_attention_heads * self.size, width)

    def forward(self, x, turns, mask):
        def rotate(heads):
            pairs = torch.view_as_complex(heads.float().unflatten(-1, (-1, 2)))
            return torch.view_as_real(pairs * turns[:, None]).flatten(-2).to(heads.dtype)

        q, k, v = (w(x).unflatten(-1, (-1, self.size)) for w in (self.wq, self.wk, self.wv))
        q, k = rotate(q), rotate(k)
        k, v = (t.repeat_interleave(q.shape[2] // t.shape[2], 2) for t in (k, v))
        q, k, v = (t.transpose(1, 2) for t in (q, k, v))
        scores = (q @ k.mT / self.size**0.5 + mask).float().softmax(-1).to(v.dtype)
        return self.wo((scores @ v).transpose(1, 2).flatten(2))


class MetaLlama(Llama):
    """Rotates neighbouring pairs as complex numbers, and writes attention out by hand."""

    def __init__(self, config):
        super().__init__(config, lambda: MetaAttention(config))
        angles = rotary_angles(config, config.max_position_embeddings)
        self.freqs_cis = torch.polar(torch.ones_like(angles), angles)  # This is not a buffer.

    def forward(self, tokens):
        length = tokens.shape[1]
        mask = torch.full((length, length), -torch.inf, device=tokens.device).triu(1)
        return self.logits(tokens, self.freqs_cis[:length].to(tokens.device), mask)


class KVCache(nn.Module):
    def __init__(self, *shape):
        super().__init__()
        self.register_buffer("k_cache", torch.zeros(shape))
        self.register_buffer("v_cache", torch.zeros(shape))

    def update(self, positions, k, v):
        keys, values = self.k_cache[: len(k)], self.v_cache[: len(v)]
        keys[:, :, positions], values[:, :, positions] = k, v
        return keys, values


class FastAttention(nn.Module):
    def __init__(self, config, max_batch, max_length):
        super().__init__()
        self.size, shared = head_size(config), config.num_key_value_heads
        self.widths = [n * self.size for n in (config.num_attention_heads, shared, shared)]
        self.wqkv = linear(config.hidden_size, sum(self.widths))
        self.wo = linear(self.widths[0], config.hidden_size)
        self.kv_cache = KVCache(max_batch, shared, max_length, self.size)

    def forward(self, x, turns, mask, positions):
        def rotate(heads):
            (a, b), (cos, sin) = heads.float().unflatten(-1, (-1, 2)).unbind(-1), turns.unbind(-1)
            return torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(-2).to(x.dtype)

        parts = self.wqkv(x).split(self.widths, -1)
        q, k, v = (t.unflatten(-1, (-1, self.size)).transpose(1, 2) for t in parts)
        k, v = self.kv_cache.update(positions, rotate(k), v)
        y = F.scaled_dot_product_attention(rotate(q), k, v, mask, enable_gqa=True)
        return self.wo(y.transpose(1, 2).flatten(2))


class FastLlama(Llama):
    """Fuses q, k and v, and attends over whole caches, which are part of its state dict."""

    def __init__(self, config, max_batch=4, max_length=64):
        super().__init__(config, lambda: FastAttention(config, max_batch, max_length))
        angles = rotary_angles(config, max_length)
        self.freqs_cis = torch.stack([angles.cos(), angles.sin()], -1)
        self.causal_mask = torch.ones(max_length, max_length, dtype=torch.bool).tril()

    def forward(self, tokens, input_pos=None):
        if input_pos is None:
            input_pos = torch.arange(tokens.shape[1], device=tokens.device)
        turns, mask = (t.to(tokens.device)[input_pos] for t in (self.freqs_cis, self.causal_mask))
        return self.logits(tokens, turns, mask, input_pos)


class TorchBert(nn.Module):
    """Returns the last hidden state. It has no pooler, and has dropout unless in eval mode."""

    def __init__(self, config):
        super().__init__()
        width, eps = config.hidden_size, config.layer_norm_eps
        self.words = nn.Embedding(config.vocab_size, width)
        self.places = nn.Embedding(config.max_position_embeddings, width)
        self.segments = nn.Embedding(config.type_vocab_size, width)
        self.norm = nn.LayerNorm(width, eps)
        layer = nn.TransformerEncoderLayer(
            width,
            config.num_attention_heads,
            config.intermediate_size,
            dropout=config.hidden_dropout_prob,
            activation=config.hidden_act,
            layer_norm_eps=eps,
            batch_first=True,
        )
        # Nested tensors would zero the padded positions, which BERT computes like any other.
        depth = config.num_hidden_layers
        self.encoder = nn.TransformerEncoder(layer, depth, enable_nested_tensor=False)

    def forward(self, input_ids, attention_mask=None, token_type_ids=None):
        if token_type_ids is None:
            token_type_ids = torch.zeros_like(input_ids)
        places = torch.arange(input_ids.shape[1], device=input_ids.device)
        x = self.words(input_ids) + self.places(places) + self.segments(token_type_ids)
        padding = None if attention_mask is None else attention_mask == 0
        return self.encoder(self.norm(x), src_key_padding_mask=padding)
