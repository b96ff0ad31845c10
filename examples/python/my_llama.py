"""A Llama as someone might write it for themselves. The guide to porting fills it with weights.

Unlike that of transformers, it fuses its projections, has the gate after the values that it gates,
and rotates neighbouring pairs.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class Attention(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.heads = [config.num_attention_heads, *2 * [config.num_key_value_heads]]
        self.size = config.head_dim
        self.mix_in = nn.Linear(config.hidden_size, sum(self.heads) * self.size, bias=False)
        self.mix_out = nn.Linear(self.heads[0] * self.size, config.hidden_size, bias=False)
        self.theta = config.rope_parameters["rope_theta"]

    def rotated(self, x: Tensor) -> Tensor:
        speeds = self.theta ** -(torch.arange(0, self.size, 2, device=x.device) / self.size)
        turns = torch.exp(1j * torch.arange(x.shape[2], device=x.device)[:, None] * speeds)
        pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
        return torch.view_as_real(pairs * turns).flatten(-2).type_as(x)

    def forward(self, x: Tensor) -> Any:
        q, k, v = self.mix_in(x).unflatten(-1, (-1, self.size)).transpose(1, 2).split(self.heads, 1)
        mixed = functional.scaled_dot_product_attention(
            self.rotated(q), self.rotated(k), v, is_causal=True, enable_gqa=True
        )
        return self.mix_out(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.norm1 = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.attention = Attention(config)
        self.norm2 = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.widen = nn.Linear(config.hidden_size, 2 * config.intermediate_size, bias=False)
        self.narrow = nn.Linear(config.intermediate_size, config.hidden_size, bias=False)

    def forward(self, x: Tensor) -> Any:
        x = x + self.attention(self.norm1(x))
        values, gate = self.widen(self.norm2(x)).chunk(2, -1)
        return x + self.narrow(values * functional.silu(gate))


class MyLlama(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.blocks = nn.Sequential(*(Block(config) for _ in range(config.num_hidden_layers)))
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)

    def forward(self, input_ids: Tensor) -> Any:
        return self.head(self.norm(self.blocks(self.tokens(input_ids))))
