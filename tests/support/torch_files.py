"""What real torch makes of a file, for comparing with what we make of it."""

import hashlib

import numpy as np
import torch
from torch import nn

from support.command import listing


def describe(value):
    """The dtype, shape and digest that `ls` should give a tensor or an array."""
    if isinstance(value, np.ndarray):
        data = value.astype(value.dtype.newbyteorder("<")).tobytes()
        return value.dtype.name, list(value.shape), hashlib.sha256(data).hexdigest()
    dtype = str(value.dtype).removeprefix("torch.")
    dense = value.detach().as_subclass(torch.Tensor) if type(value) is not torch.Tensor else value
    dense = dense.int_repr() if dense.is_quantized else dense.detach().to_dense()
    flat = torch.empty(dense.numel(), dtype=dense.dtype)
    flat.copy_(dense.resolve_conj().resolve_neg().reshape(-1))
    data = flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""
    return dtype, list(value.shape), hashlib.sha256(data).hexdigest()


def flatten(value, name=""):
    """The tensors and arrays in nested dicts, lists and tuples, by name."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return {name or "tensor": value}
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    items = value.items() if isinstance(value, dict) else ()
    below = [flatten(item, f"{name}.{key}" if name else str(key)) for key, item in items]
    return {name: tensor for tensors in below for name, tensor in tensors.items()}


def described(tree):
    return {name: describe(tensor) for name, tensor in flatten(tree).items()}


def listed(path, *flags):
    tensors = listing(path, "--sha256", *flags)
    return {name: (t["dtype"], t["shape"], t["sha256"]) for name, t in tensors.items()}


def network(seed=0):
    torch.manual_seed(seed)
    model = nn.Sequential()
    model.add_module("body", nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU()))
    model.add_module("head", nn.Linear(6, 2))
    return model


def train(model, optimizer, steps):
    """Returns the last loss. The batch is always the same."""
    batch = torch.linspace(-1, 1, 32).reshape(8, 4).sin()
    for _ in range(steps):
        optimizer.zero_grad()
        loss = (model(batch) - batch[:, :2]).square().mean()
        loss.backward()
        optimizer.step()
    return loss.item()


def tied_network(seed=0):
    torch.manual_seed(seed)
    model = nn.ModuleDict({"embed": nn.Embedding(5, 3), "out": nn.Linear(3, 5)})
    model.out.weight = model.embed.weight
    return model


def sample_of(dtype):
    """Arbitrary bytes, since not every dtype has arithmetic."""
    if dtype == torch.bool:
        return torch.rand(3, 4) > 0.5
    return torch.randint(0, 64, (3, 4 * dtype.itemsize), dtype=torch.uint8).view(dtype)


DTYPES = [
    getattr(torch, name)
    for name in """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32
    float64 complex32 complex64 complex128 float8_e4m3fn float8_e4m3fnuz float8_e5m2
    float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2""".split()  # noqa: SIM905
]


def views():
    base = torch.randn(6, 8, 10)
    number = torch.randn(3, 4, dtype=torch.complex64)
    return {
        "base": base,
        "permuted": base.permute(2, 0, 1),
        "stepped": base[1:5, ::3, 2::4],
        "expanded": base[0, 0].expand(7, 10),
        "overlapping": base.flatten().unfold(0, 5, 2),
        "channels_last": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "large": torch.randn(300, 517).T,
        "large_half": torch.randn(256, 128).half().T,
        "scalar": base[1, 2, 3],
        "empty": base[6:],
        "conj": number.conj(),
        "neg": number.clone().conj().imag,
    }


def sparse_tensors():
    dense = torch.randn(4, 6) * (torch.rand(4, 6) > 0.6)
    dense[dense == 0] = 0
    batch = torch.stack([dense, 2 * dense])
    return {
        "coo": dense.to_sparse(),
        "repeated": torch.sparse_coo_tensor([[0, 2, 0], [1, 1, 1]], [1.5, 2.0, 4.0], (3, 3)),
        "hybrid": torch.sparse_coo_tensor([[3, 1]], torch.randn(2, 2, 3), (4, 2, 3)),
        "integers": torch.sparse_coo_tensor([[1, 1]], [-3, 1], (2,)),
        "csr": dense.to_sparse_csr(),
        "csc": dense.to_sparse_csc(),
        "bsr": dense.to_sparse_bsr((2, 3)),
        "bsc": dense.to_sparse_bsc((2, 2)),
        "batched": batch.to_sparse_csr(),
    }


def quantized_tensors():
    values = torch.randn(3, 4)
    scales, zero_points = torch.tensor([0.1, 0.2, 0.3]), torch.tensor([0, 1, 2])
    return {
        "qint8": torch.quantize_per_tensor(values, 0.05, 3, torch.qint8),
        "quint8": torch.quantize_per_tensor(values, 0.1, 128, torch.quint8),
        "qint32": torch.quantize_per_tensor(values, 0.001, 0, torch.qint32),
        "per_channel": torch.quantize_per_channel(values, scales, zero_points, 0, torch.qint8),
    }
