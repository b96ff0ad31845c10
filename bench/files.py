"""Listing and converting checkpoints. Unless a job says so, the cache is warm and nobody syncs."""

import math
import time
from dataclasses import replace
from pathlib import Path

from bench.contenders import convert, copy, limited, with_floor
from bench.harness import (
    DECODER_BYTES,
    PROGRAM,
    Contender,
    Contest,
    Workspace,
    digests,
    script,
)
from bench.memory import IDLE_SECONDS

RENAME = ["--rename-prefix", "model/", "net/"]


def listed_names(stdout: str) -> list[str]:
    return sorted(line.split()[0] for line in stdout.splitlines() if "[" in line)


def listing(source: Path, peer: str, speedup: float, *others: str) -> Contest:
    peers = [
        Contender(name, script(f"peers.{name.lower()}_list", source), speedup=aim)
        for name, aim in [(peer, speedup), *((other, 1) for other in others)]
    ]
    return Contest(Contender("tensorgraft", [PROGRAM, "ls", source]), peers, listed_names)


def list_tensorflow(workspace: Workspace) -> Contest:
    return listing(workspace.workload("tensorflow_decoder") / "model", "TensorFlow", 300)


def list_torch(workspace: Workspace) -> Contest:
    return listing(workspace.workload("torch_decoder") / "model.pt", "torch", 200, "ztensor")


def list_safetensors(workspace: Workspace) -> Contest:
    source = workspace.workload("safetensors_decoder") / "model.safetensors"
    return listing(source, "safetensors", 20, "ztensor")


def rename_contest(workspace: Workspace, source: Path, *floors: Contender) -> Contest:
    output = workspace.output / "model"
    peer = script("peers.tensorflow_rename", source, output, *RENAME[1:])
    return Contest(
        convert(source, output, *RENAME),
        [Contender("TensorFlow", peer, speedup=10), *floors],
        lambda _: digests(output),
        cache_bytes=DECODER_BYTES,
    )


def rename_tensorflow(workspace: Workspace) -> Contest:
    source = workspace.workload("tensorflow_decoder") / "model"
    return rename_contest(workspace, source, copy(source, workspace, 1.1))


def rename_linked(workspace: Workspace) -> Contest:
    source = workspace.workload("tensorflow_decoder") / "model"
    ours = convert(source, workspace.output / "model", *RENAME, "--link")
    return Contest(ours, [copy(source, workspace, math.inf)], cache_bytes=DECODER_BYTES)


def rename_synced(workspace: Workspace) -> Contest:
    source = workspace.workload("tensorflow_decoder") / "model"
    ours = convert(source, workspace.output / "model", *RENAME, sync=True)
    return Contest(ours, [copy(source, workspace, math.inf, sync=True)], cache_bytes=DECODER_BYTES)


def rename_one_tensor(workspace: Workspace) -> Contest:
    """The tensor is sixteen times the memory that the process is allowed."""
    source = workspace.workload("tensorflow_one_tensor") / "model"
    ours = convert(source, workspace.output / "model", *RENAME)
    return Contest(limited(ours), [copy(source, workspace, 1.1)], cache_bytes=DECODER_BYTES)


def rename_tiny(workspace: Workspace) -> Contest:
    source = workspace.workload("tensorflow_tiny", "100000") / "model"
    contest = rename_contest(workspace, source)
    return replace(contest, others=[replace(contest.others[0], speedup=1)], cache_bytes=None)


def to_safetensors(
    workspace: Workspace, source: Path, peer: str, speedup: float, *flags: str
) -> Contest:
    output = workspace.output / "model.safetensors"
    return Contest(
        convert(source, output, *flags),
        [Contender("torch", script(f"peers.{peer}", source, output), speedup=speedup)],
        lambda _: digests(output),
        cache_bytes=DECODER_BYTES,
    )


def torch_to_safetensors(workspace: Workspace) -> Contest:
    source = workspace.workload("torch_decoder") / "model.pt"
    contest = to_safetensors(workspace, source, "torch_to_safetensors", 4)
    return with_floor(contest, copy(source, workspace, 1.1))


def convert_idle_memory(workspace: Workspace) -> Contest:
    """As the job above, on memory that the machine may have handed back to its host."""
    contest = torch_to_safetensors(workspace)
    return replace(contest, reset=lambda: time.sleep(IDLE_SECONDS), cache_bytes=None)


def transposed_to_safetensors(workspace: Workspace) -> Contest:
    source = workspace.workload("torch_transposed") / "model.pt"
    contest = to_safetensors(workspace, source, "torch_to_safetensors", 4)
    return with_floor(contest, copy(source, workspace, 2))


def tiny_to_safetensors(workspace: Workspace) -> Contest:
    """This job is about memory, so it runs alone."""
    source = workspace.workload("torch_tiny", "100000") / "model.pt"
    return Contest(convert(source, workspace.output / "model.safetensors"), [])


def cast(workspace: Workspace) -> Contest:
    source = workspace.workload("safetensors_decoder") / "model.safetensors"
    contest = to_safetensors(workspace, source, "torch_cast", 8, "--cast", "bfloat16")
    return with_floor(contest, copy(source, workspace, 0.8))


JOBS = [
    list_tensorflow,
    list_torch,
    list_safetensors,
    rename_tensorflow,
    rename_linked,
    rename_synced,
    rename_one_tensor,
    rename_tiny,
    torch_to_safetensors,
    convert_idle_memory,
    transposed_to_safetensors,
    tiny_to_safetensors,
    cast,
]
