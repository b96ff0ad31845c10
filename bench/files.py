"""Listing and converting checkpoints. The cache is warm, and neither side syncs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from bench.harness import PROGRAM, Contender, Contest, Workspace, digests, script


def listed_names(stdout: str) -> list[str]:
    return sorted(line.split()[0] for line in stdout.splitlines() if "[" in line)


def copy(file: Path, workspace: Workspace, within: float) -> Contender:
    return Contender("cp", ["cp", "--reflink=never", file, workspace.output], within=within)


@contextmanager
def list_tensorflow(workspace: Workspace) -> Iterator[Contest]:
    source = workspace.workload("tensorflow_decoder") / "model"
    yield Contest(
        Contender("tensorgraft", [PROGRAM, "ls", source]),
        [Contender("TensorFlow", script("peers.tensorflow_list", source), speedup=300)],
        listed_names,
    )


def rename_contest(workspace: Workspace, workload: str) -> Contest:
    source = workspace.workload(workload) / "model"
    output = workspace.output / "model"
    names = ["model/", "net/"]
    ours = [PROGRAM, "convert", str(source), str(output), "--rename-prefix", *names, "--no-sync"]
    peer = script("peers.tensorflow_rename", source, output, *names)
    return Contest(
        Contender("tensorgraft", ours),
        [
            Contender("TensorFlow", peer, speedup=10),
            copy(source.with_suffix(".data-00000-of-00001"), workspace, within=1.1),
        ],
        lambda _: digests(output),
    )


@contextmanager
def rename_tensorflow(workspace: Workspace) -> Iterator[Contest]:
    yield rename_contest(workspace, "tensorflow_decoder")


@contextmanager
def rename_one_tensor(workspace: Workspace) -> Iterator[Contest]:
    """This job is about memory, so the floor is all that it runs against."""
    contest = rename_contest(workspace, "tensorflow_one_tensor")
    yield replace(contest, others=contest.others[1:])


def torch_contest(workspace: Workspace, workload: str, within: float) -> Contest:
    source = workspace.workload(workload) / "model.pt"
    output = workspace.output / "model.safetensors"
    return Contest(
        Contender("tensorgraft", [PROGRAM, "convert", source, output, "--no-sync"]),
        [
            Contender("torch", script("peers.torch_to_safetensors", source, output), speedup=4),
            copy(source, workspace, within),
        ],
        lambda _: digests(output),
    )


@contextmanager
def torch_to_safetensors(workspace: Workspace) -> Iterator[Contest]:
    yield torch_contest(workspace, "torch_decoder", within=1.1)


@contextmanager
def transposed_to_safetensors(workspace: Workspace) -> Iterator[Contest]:
    yield torch_contest(workspace, "torch_transposed", within=2)


JOBS = [
    list_tensorflow,
    rename_tensorflow,
    rename_one_tensor,
    torch_to_safetensors,
    transposed_to_safetensors,
]
