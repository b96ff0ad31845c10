"""Edits whose cost could grow faster than their size, each against a similar, cheap job."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.contenders import convert, copy, limited
from bench.harness import PROGRAM, Contender, Contest, Workspace
from bench.workloads import tiny_names

CACHE_BYTES = 1 << 30


def table(workspace: Workspace, rows: int, columns: int) -> Path:
    return workspace.workload("matrix", str(rows), str(columns)) / "model.safetensors"


def edited(workspace: Workspace, source: Path, *flags: str) -> Contender:
    return convert(source, workspace.output / "model.safetensors", *flags)


def as_floor(name: str, ours: Contender, within: float = math.inf) -> Contender:
    return replace(ours, name=name, within=within)


def by_vocabulary(workspace: Workspace, tokens: int, width: int, axis: int) -> Contender:
    """The new vocabulary is shuffled, and has a thousand tokens more."""
    lists = [workspace.root / f"tokens-{tokens}-{side}.txt" for side in ("old", "new")]
    if not lists[1].exists():
        orders = np.arange(tokens), np.random.default_rng(0).permutation(tokens + 1000)
        for path, order in zip(lists, orders, strict=True):
            path.write_text("".join(f"item_{number}\n" for number in order))
    old, new = (
        table(workspace, *((length, width) if axis == 0 else (width, length)))
        for length in (tokens, tokens + 1000)
    )
    output = workspace.output / "model.safetensors"
    words = ["graft", old, "--into", new, "-o", output, "--vocab", "w", *lists, "--no-sync"]
    return Contender("tensorgraft", [PROGRAM, *map(str, words)])


def unstack_last_axis(workspace: Workspace) -> Contest:
    source = table(workspace, 65536, 1024)
    ours = edited(workspace, source, "--unstack", "w", "-1", "w.{i}")
    return Contest(limited(ours), [copy(source, workspace, math.inf)], cache_bytes=CACHE_BYTES)


def transpose_then_step(workspace: Workspace) -> Contest:
    source, step = table(workspace, 8192, 8192), ["--slice", "w", "::2,::2"]
    return Contest(
        limited(edited(workspace, source, "--transpose", "w", *step)),
        [as_floor("the other order", edited(workspace, source, *step, "--transpose", "w"))],
        cache_bytes=CACHE_BYTES,
    )


def vocabulary_last_axis(workspace: Workspace) -> Contest:
    return Contest(
        limited(by_vocabulary(workspace, 250_000, 256, 1)),
        [as_floor("the first axis", by_vocabulary(workspace, 250_000, 256, 0))],
        cache_bytes=CACHE_BYTES,
    )


def vocabulary_large(workspace: Workspace) -> Contest:
    ours = by_vocabulary(workspace, 5_000_000, 8, 0)
    return Contest(ours, [], cache_bytes=CACHE_BYTES)


def many_rules(workspace: Workspace) -> Contest:
    def renaming(count: int) -> Contender:
        rules = workspace.root / f"{count}.rules"
        rules.write_text("".join(f"rename {old} net.{old}\n" for old in tiny_names(count, ".")))
        source = workspace.workload("safetensors_tiny", str(count)) / "model.safetensors"
        return edited(workspace, source, "--rules", str(rules))

    tenth = as_floor("a tenth as many", renaming(10_000), 15)
    return Contest(renaming(100_000), [tenth], cache_bytes=0)


JOBS = [unstack_last_axis, transpose_then_step, vocabulary_last_axis, vocabulary_large, many_rules]
