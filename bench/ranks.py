"""A ZeRO-3 checkpoint of two ranks, against DeepSpeed's own script."""

import importlib
import os
import sys
from pathlib import Path
from typing import Any

from bench.contenders import convert, copy, limited
from bench.harness import DECODER_BYTES, Contender, Contest, Workspace, digests

# Where the Makefile installs it.
DEEPSPEED = Path(sys.prefix, "deepspeed")
RANKS = 2


def save_as_rank(rank: int, folder: str) -> None:
    """SGD has no state, so the files hold little but the float32 masters."""
    import torch

    from bench.workloads import decoder_weights

    sys.path.append(str(DEEPSPEED))
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS))
    os.environ.update(GLOO_SOCKET_IFNAME="lo", DS_ACCELERATOR="cpu")
    meeting = f"file://{folder}/meeting"
    torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=RANKS)
    backend: Any = importlib.import_module("deepspeed.comm.torch")
    backend.build_shm_op = lambda: None  # It would be compiled.
    model = torch.nn.ParameterDict(
        {k: torch.from_numpy(v) for k, v in decoder_weights("/").items()}
    )
    config = {"train_micro_batch_size_per_gpu": 1, "bf16": {"enabled": True}}
    config |= {"zero_optimization": {"stage": 3}, "zero_allow_untested_optimizer": True}
    optimizer = torch.optim.SGD(model.parameters())
    engine, *_ = sys.modules["deepspeed"].initialize(
        model=model, optimizer=optimizer, config=config
    )
    engine.save_checkpoint(folder, "step")


def zero3_to_safetensors(workspace: Workspace) -> Contest:
    folder = workspace.workload("zero3")
    peer: list[str | Path] = [
        "env",
        f"PYTHONPATH={DEEPSPEED}",
        "DS_ACCELERATOR=cpu",
        sys.executable,
    ]
    peer += [folder / "zero_to_fp32.py", folder, workspace.output, "--safe_serialization"]
    return Contest(
        limited(convert(folder, workspace.output / "model.safetensors")),
        [Contender("zero_to_fp32", peer, speedup=5), copy(folder / "step/any", workspace, 1.2)],
        lambda _: digests(workspace.output),
        cache_bytes=DECODER_BYTES,
    )


JOBS = [zero3_to_safetensors]
