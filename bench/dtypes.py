"""The jobs that touch every value, in bfloat16 and float32, under 128 MiB."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from bench.contenders import cat, convert, copy, limited
from bench.harness import (
    COLD,
    DECODER_BYTES,
    PROGRAM,
    Contender,
    Contest,
    Job,
    Workspace,
    digests,
    evict,
    script,
)
from bench.inspecting import exact_statistics

# The file of a model, and that of the same model after more training.
Pair = tuple[Path, Path]


def rewrite(peer: str, output: str, *sources: str) -> None:
    """What a user of torch would write."""
    import torch
    from safetensors.torch import load_file, save_file

    from bench.memory import warm_again

    warm_again()
    models = [load_file(source) for source in sources]
    a, b = models[0], models[-1]
    change: Callable[[str], torch.Tensor] = {
        "average": lambda name: (a[name] + b[name]) / 2,
        "cast": lambda name: a[name].to(torch.float8_e4m3fn),
        "transpose": lambda name: a[name].T.contiguous() if "_proj" in name else a[name],
        "rename": lambda name: a[name],
    }[peer]
    prefix = "net." if peer == "rename" else ""
    save_file({prefix + name: change(name) for name in a}, output)


def torch_distances(first: str, second: str) -> None:
    from safetensors.torch import load_file

    a, b = load_file(first), load_file(second)
    rows = []
    for name in a:
        reference = b[name].float()
        gaps = a[name].float() - reference
        numbers = {"differing": gaps.count_nonzero(), "largest": gaps.abs().max()}
        numbers["relative"] = gaps.norm() / reference.norm()
        rows.append({"name": name} | {key: value.item() for key, value in numbers.items()})
    print(json.dumps({"changes": rows}))


def rewriting(
    workspace: Workspace,
    ours: Contender,
    peer: str,
    sources: Sequence[Path],
    speedup: float,
    within: float,
) -> Contest:
    output = workspace.output / "model.safetensors"
    theirs = script("dtypes.rewrite", peer, output, *sources)
    return Contest(
        limited(ours),
        [Contender("torch", theirs, speedup=speedup), copy(sources[0], workspace, within)],
        lambda _: digests(output),
        cache_bytes=DECODER_BYTES,
    )


def converting(
    workspace: Workspace, pair: Pair, peer: str, speedup: float, within: float, *flags: str
) -> Contest:
    ours = convert(pair[0], workspace.output / "model.safetensors", *flags)
    return rewriting(workspace, ours, peer, pair[:1], speedup, within)


def rename(workspace: Workspace, pair: Pair) -> Contest:
    return converting(workspace, pair, "rename", 4, 1.1, "--rename-prefix", "", "net.")


def rename_from_disk(workspace: Workspace, pair: Pair) -> Contest:
    contest = rename(workspace, pair)
    peer, floor = contest.others
    return replace(
        contest,
        others=[replace(peer, speedup=1), replace(floor, within=COLD)],
        reset=lambda: evict(pair[0].parent),
        cache_bytes=2 * DECODER_BYTES,
    )


def average(workspace: Workspace, pair: Pair) -> Contest:
    output = workspace.output / "model.safetensors"
    ours = Contender("tensorgraft", [PROGRAM, "average", *pair, "-o", output, "--no-sync"])
    return rewriting(workspace, ours, "average", pair, 4, 1.3)


def to_fp8(workspace: Workspace, pair: Pair) -> Contest:
    return converting(workspace, pair, "cast", 5, 0.8, "--cast", "float8_e4m3fn")


def transpose(workspace: Workspace, pair: Pair) -> Contest:
    return converting(workspace, pair, "transpose", 5, 1.2, "--transpose", "*_proj.weight")


def distances(_: Workspace, pair: Pair) -> Contest:
    """`diff` exits with 1 when it finds a difference. The floor reads one of the two files."""
    command = ["sh", "-c", '"$@"; [ $? = 1 ]', "sh", PROGRAM, "diff", *map(str, pair), "--json"]
    peer = Contender("torch", script("dtypes.torch_distances", *pair), speedup=8)
    return Contest(
        limited(Contender("tensorgraft", command)),
        [peer, cat(pair[0], 2.5)],
        lambda stdout: {row["name"]: row["differing"] for row in json.loads(stdout)["changes"]},
    )


def stats(_: Workspace, pair: Pair) -> Contest:
    peer = Contender("torch", script("inspecting.torch_stats", pair[0]), speedup=15)
    ours = Contender("tensorgraft", [PROGRAM, "stats", pair[0], "--json"])
    return Contest(limited(ours), [peer, cat(pair[0], 1.5)], exact_statistics)


def in_dtype(contest_of: Callable[[Workspace, Pair], Contest], dtype: str) -> Job:
    def job(workspace: Workspace) -> Contest:
        folder = workspace.workload("llama_pair", dtype)
        pair = folder / "first/model.safetensors", folder / "second/model.safetensors"
        return contest_of(workspace, pair)

    return job


JOBS = {
    "rename-bf16": in_dtype(rename, "bfloat16"),
    "rename-bf16-cold": in_dtype(rename_from_disk, "bfloat16"),
} | {
    f"{contest_of.__name__.replace('_', '-')}-{short}": in_dtype(contest_of, dtype)
    for contest_of in (average, to_fp8, transpose, distances, stats)
    for short, dtype in [("bf16", "bfloat16"), ("f32", "float32")]
}
