"""Statistics and comparison, against torch scripts and against merely reading the file."""

import json
from functools import partial
from pathlib import Path

from bench.contenders import cat
from bench.harness import COLD, DECODER_BYTES, PROGRAM, Contender, Contest, Workspace, evict, script


def torch_stats(source: str) -> None:
    import torch
    from safetensors import safe_open

    rows = []
    with safe_open(source, "pt") as file:
        for name in file.keys():  # noqa: SIM118 - it is no dict.
            tensor = file.get_tensor(name)
            low, high = torch.aminmax(tensor)
            std, mean = torch.std_mean(tensor, correction=0)
            numbers = {"min": low, "max": high, "mean": mean, "std": std}
            numbers |= {"nan": tensor.isnan().sum(), "inf": tensor.isinf().sum()}
            numbers["zeros"] = tensor.numel() - tensor.count_nonzero()
            rows.append({"name": name} | {key: value.item() for key, value in numbers.items()})
    print(json.dumps({"tensors": rows}))


def torch_diff(first: str, second: str) -> None:
    import torch
    from safetensors.torch import load_file

    load = partial(torch.load, weights_only=True, mmap=True)
    a, b = (load_file if first.endswith(".safetensors") else load)(first), load_file(second)
    equal = a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)
    print(json.dumps({"equal": equal}))


def exact_statistics(stdout: str) -> object:
    keys = ["min", "max", "nan", "inf", "zeros"]
    return {row["name"]: [row[key] for key in keys] for row in json.loads(stdout)["tensors"]}


def stats_cold(workspace: Workspace) -> Contest:
    source = workspace.workload("safetensors_decoder") / "model.safetensors"
    ours = Contender("tensorgraft", [PROGRAM, "stats", source])
    return Contest(
        ours, [cat(source, COLD)], reset=lambda: evict(source.parent), cache_bytes=DECODER_BYTES
    )


def diff_contest(workspace: Workspace, a: Path) -> Contest:
    """The floor reads one of the two files."""
    b = workspace.workload("safetensors_decoder") / "model.safetensors"
    return Contest(
        Contender("tensorgraft", [PROGRAM, "diff", a, b, "--json"]),
        [Contender("torch", script("inspecting.torch_diff", a, b), speedup=5), cat(b, 2.5)],
        lambda stdout: json.loads(stdout)["equal"],
    )


def diff(workspace: Workspace) -> Contest:
    return diff_contest(workspace, workspace.workload("safetensors_twin") / "model.safetensors")


def diff_two_formats(workspace: Workspace) -> Contest:
    return diff_contest(workspace, workspace.workload("torch_decoder") / "model.pt")


JOBS = [stats_cold, diff, diff_two_formats]
