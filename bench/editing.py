"""Edits whose cost could grow faster than their size. Each runs against its harmless twin."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.computing import limited
from bench.files import convert, copy
from bench.harness import PROGRAM, Contender, Contest, Workspace
from bench.workloads import tiny_names

CACHE_BYTES = 1 << 30


def table(workspace: Workspace, rows: int, columns: int) -> Path:
    return workspace.workload("matrix", str(rows), str(columns)) / "model.safetensors"


def edited(workspace: Workspace, source: Path, *flags: str) -> Contender:
    return convert(source, workspace.output / "model.safetensors", *flags)


def twin(name: str, ours: Contender, within: float = math.inf) -> Contender:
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


@contextmanager
def unstack_last_axis(workspace: Workspace) -> Iterator[Contest]:
    source = table(workspace, 65536, 1024)
    ours = edited(workspace, source, "--unstack", "w", "-1", "w.{i}")
    yield Contest(limited(ours), [copy(source, workspace, math.inf)], cache_bytes=CACHE_BYTES)


@contextmanager
def transpose_then_step(workspace: Workspace) -> Iterator[Contest]:
    source, step = table(workspace, 8192, 8192), ["--slice", "w", "::2,::2"]
    yield Contest(
        limited(edited(workspace, source, "--transpose", "w", *step)),
        [twin("the other order", edited(workspace, source, *step, "--transpose", "w"))],
        cache_bytes=CACHE_BYTES,
    )


@contextmanager
def vocabulary_last_axis(workspace: Workspace) -> Iterator[Contest]:
    yield Contest(
        limited(by_vocabulary(workspace, 250_000, 256, 1)),
        [twin("the first axis", by_vocabulary(workspace, 250_000, 256, 0))],
        cache_bytes=CACHE_BYTES,
    )


@contextmanager
def vocabulary_large(workspace: Workspace) -> Iterator[Contest]:
    ours = by_vocabulary(workspace, 5_000_000, 8, 0)
    yield Contest(ours, [], cache_bytes=CACHE_BYTES)


@contextmanager
def many_rules(workspace: Workspace) -> Iterator[Contest]:
    def renaming(count: int) -> Contender:
        rules = workspace.root / f"{count}.rules"
        rules.write_text("".join(f"rename {old} net.{old}\n" for old in tiny_names(count, ".")))
        source = workspace.workload("safetensors_tiny", str(count)) / "model.safetensors"
        return edited(workspace, source, "--rules", str(rules))

    tenth = twin("a tenth as many", renaming(10_000), 15)
    yield Contest(renaming(100_000), [tenth], cache_bytes=0)


JOBS = [unstack_last_axis, transpose_then_step, vocabulary_last_axis, vocabulary_large, many_rules]
