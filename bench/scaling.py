"""The same jobs at one and at ten times the size.

20 GiB may not fit in the page cache, so at both sizes those jobs start cold and sync.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from bench import loading
from bench.contenders import cat, convert, copy
from bench.files import RENAME
from bench.harness import PROGRAM, Contender, Contest, Job, Workspace, evict
from bench.report import LARGER


def from_disk(workspace: Workspace, times: int, *flags: str) -> Contest:
    """A conversion; or without flags, statistics."""
    source = workspace.workload("tensorflow_decoders", str(times)) / "model"
    if flags:
        ours = convert(source, workspace.output / "model", *flags, sync=True)
        floor = copy(source, workspace, math.inf, sync=True)
    else:
        ours = Contender("tensorgraft", [PROGRAM, "stats", source])
        floor = cat(source, math.inf)
    return Contest(ours, [floor], reset=lambda: evict(source.parent), runs_once=times > 1)


def rename(workspace: Workspace, times: int) -> Contest:
    return from_disk(workspace, times, *RENAME)


def cast(workspace: Workspace, times: int) -> Contest:
    return from_disk(workspace, times, "--cast", "bfloat16")


def stats(workspace: Workspace, times: int) -> Contest:
    return from_disk(workspace, times)


def rename_linked(workspace: Workspace, times: int) -> Contest:
    return replace(from_disk(workspace, times, *RENAME, "--link"), others=[], runs_once=False)


def rename_tiny(workspace: Workspace, times: int) -> Contest:
    source = workspace.workload("tensorflow_tiny", str(100_000 * times)) / "model"
    return Contest(convert(source, workspace.output / "model", *RENAME), [], cache_bytes=0)


def opening(workload: str, file: str) -> Callable[..., Contest]:
    return lambda workspace, times: loading.opening(
        workspace.workload(workload, str(100_000 * times)) / file, 100_000 * times, {}
    )


JOBS: dict[str, Job] = {
    name + suffix: partial(contest_of, times=times)
    for name, contest_of in {
        "rename": rename,
        "cast": cast,
        "stats": stats,
        "rename-linked": rename_linked,
        "rename-tiny": rename_tiny,
        "open-tensorflow": opening("tensorflow_tiny", "model"),
        "open-torch": opening("torch_tiny", "model.pt"),
        "open-safetensors": opening("safetensors_tiny", "model.safetensors"),
    }.items()
    for suffix, times in [("", 1), (LARGER, 10)]
}
