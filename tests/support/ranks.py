"""Has real ranks save a model in each layout that has a file for each of them."""

import copyreg
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

from support.process_group import run_ranks


def save_on_ranks(job, count, folder):
    """Calls the function `job` of this module in each of `count` processes, in `folder`."""
    lines = [
        "import warnings; warnings.simplefilter('ignore')",
        f"sys.path += {[str(Path(__file__).parents[1]), str(Path(sys.prefix, 'deepspeed'))]}",
        f"from support.ranks import {job}; {job}(); dist.barrier()",
    ]
    run_ranks("\n".join(lines), count, folder)


def assert_opens_as(path, wanted):
    import tensorgraft as tg

    torch.testing.assert_close(dict(tg.load(path, framework="torch")), dict(wanted), rtol=0, atol=0)


class Model(nn.Module):
    """No size is a multiple of the ranks, and `value` has fewer rows than there are ranks."""

    def __init__(self, is_tied=True):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.norm = nn.Embedding(13, 7), nn.LayerNorm(7)
        self.up, self.down, self.value = nn.Linear(7, 10), nn.Linear(10, 7), nn.Linear(7, 1)
        self.head = nn.Linear(7, 13, bias=False)
        if is_tied:
            self.head.weight = self.embed.weight
        self.register_buffer("shift", torch.randn(7))
        self.register_buffer("positions", torch.arange(5))

    def forward(self, tokens):
        x = self.down(self.up(self.norm(self.embed(tokens) + self.shift)).relu())
        return (self.head(x) + self.value(x)).float().square().mean()


def save_by_rank(folder, state):
    Path(folder).mkdir(exist_ok=True)
    rank, count = dist.get_rank(), dist.get_world_size()
    torch.save(state, f"{folder}/model_world_size_{count}_rank_{rank}.pt")
    torch.save({"step": 1}, f"{folder}/extra_state_world_size_{count}_rank_{rank}.pt")


def fsdp():
    """For four ranks. Each folder holds `Model()`, or for some its untied form."""
    import torch.distributed.checkpoint as dcp
    from torch.distributed.fsdp import FullyShardedDataParallel, StateDictType, fully_shard
    from torch.distributed.tensor import DTensor, Partial, init_device_mesh, parallel

    flat = init_device_mesh("cpu", (4,))
    state = fully_shard(Model(), mesh=flat).state_dict()
    save_by_rank("fsdp2", state)
    Path("nested").mkdir(exist_ok=True)
    torch.save({"model": state, "epoch": 3}, f"nested/ckpt-rank{dist.get_rank():02}.pth")
    groups = {name: 1 + ("norm" in name or "value" in name) for name in state}
    writer = dcp.HuggingFaceStorageWriter("safetensors", groups, save_distributed=True)
    dcp.save(fully_shard(Model(is_tied=False), mesh=flat).state_dict(), storage_writer=writer)

    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    save_by_rank("hybrid", fully_shard(Model(), mesh=grid).state_dict())
    plan = {"up": parallel.ColwiseParallel(), "down": parallel.RowwiseParallel()}
    model = parallel.parallelize_module(Model(is_tied=False), grid["tp"], plan)
    save_by_rank("tp", fully_shard(model, mesh=grid["dp"]).state_dict())
    writer = dcp.HuggingFaceStorageWriter("tp-safetensors", save_distributed=True)
    dcp.save(model.state_dict(), storage_writer=writer)
    save_by_rank("partial", {"w": DTensor.from_local(torch.ones(2), flat, [Partial()])})

    model = FullyShardedDataParallel(Model(is_tied=False), device_id=torch.device("cpu"))
    for folder, kind in {"fsdp1": "SHARDED_STATE_DICT", "flat": "LOCAL_STATE_DICT"}.items():
        with FullyShardedDataParallel.state_dict_type(model, StateDictType[kind]):
            save_by_rank(folder, model.state_dict())


def start_deepspeed(model, stage, groups=None, *, is_narrow=True, **zero):
    rank, count = str(dist.get_rank()), str(dist.get_world_size())
    os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE=count, DS_ACCELERATOR="cpu")
    import deepspeed.comm.torch

    # Its collectives over shared memory would be compiled on first use.
    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None
    config = {"train_micro_batch_size_per_gpu": 2, "bf16": {"enabled": is_narrow}}
    config["zero_optimization"] = {"stage": stage, **zero}
    optimizer = torch.optim.Adam(groups or model.parameters(), lr=0.01)
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def pickle_stages(by_name):
    """Python 3.11.2 pickles an enum by its name, and later releases by its number."""
    kind = sys.modules["deepspeed.runtime.zero.config"].ZeroStageEnum
    copyreg.pickle(kind, lambda e: (getattr, (kind, e.name)) if by_name else (kind, (e.value,)))


def zero():
    """Trains a step at each stage. `zeroN.pt` has the float32 weights as the engine knows them."""
    for stage in range(4):
        model = Model()
        model.up.requires_grad_(False)
        before = {name: value.clone() for name, value in model.bfloat16().state_dict().items()}
        trained = [p for p in model.parameters() if p.requires_grad]
        groups = [{"params": [p for p in trained if (p.dim() > 1) == side]} for side in (0, 1)]
        engine = start_deepspeed(model, stage, groups, sub_group_size=60)
        engine.backward(engine(torch.tensor([[1, 2], [3, 4 + dist.get_rank()]])))
        engine.step()
        pickle_stages(by_name=True)
        engine.save_checkpoint(f"zero{stage}")
        for name, parameter in model.named_parameters(remove_duplicate=False):
            if parameter.requires_grad:
                read = sys.modules["deepspeed.utils"].safe_get_full_fp32_param
                master = read(parameter) if stage > 0 else parameter
                before[name] = master.detach().clone()
        if dist.get_rank() == 0:
            torch.save(before, f"zero{stage}.pt")
    pickle_stages(by_name=False)
    start_deepspeed(Model(is_tied=False), 3, is_narrow=False).save_checkpoint("plain")


def tiny():
    """For two ranks: folders that are small enough to be fuzzed."""
    import torch.distributed.checkpoint as dcp
    from torch.distributed.fsdp import FullyShardedDataParallel, StateDictType, fully_shard
    from torch.distributed.tensor import init_device_mesh

    model = fully_shard(nn.Linear(2, 3, bias=False), mesh=init_device_mesh("cpu", (2,)))
    save_by_rank("fsdp2", model.state_dict())
    writer = dcp.HuggingFaceStorageWriter("safetensors", save_distributed=True)
    dcp.save(model.state_dict(), storage_writer=writer)
    model = FullyShardedDataParallel(nn.Linear(2, 3, bias=False), device_id=torch.device("cpu"))
    with FullyShardedDataParallel.state_dict_type(model, StateDictType.SHARDED_STATE_DICT):
        save_by_rank("fsdp1", model.state_dict())
    for stage in (2, 3):
        model = nn.Linear(2, 3)
        model.bias.requires_grad_(False)
        start_deepspeed(model, stage).save_checkpoint(f"zero{stage}")
