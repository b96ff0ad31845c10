"""The same jobs at one and at ten times the size.

20 GiB may not fit in the page cache, so at both sizes those jobs start cold and sync.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from bench import files, inspecting, loading
from bench.harness import PROGRAM, Contender, Contest, Job, Workspace, evict
from bench.report import LARGER


def from_disk(workspace: Workspace, times: int, *flags: str) -> Contest:
    """A conversion; or without flags, statistics."""
    source = workspace.workload("tensorflow_decoders", str(times)) / "model"
    if flags:
        ours = files.convert(source, workspace.output / "model", *flags, sync=True)
        floor = files.copy(source, workspace, math.inf, sync=True)
    else:
        ours = Contender("tensorgraft", [PROGRAM, "stats", source])
        floor = inspecting.cat(source, math.inf)
    return Contest(ours, [floor], reset=lambda: evict(source.parent), runs_once=times > 1)


def rename(workspace: Workspace, times: int) -> Contest:
    return from_disk(workspace, times, *files.RENAME)


def cast(workspace: Workspace, times: int) -> Contest:
    return from_disk(workspace, times, "--cast", "bfloat16")


def stats(workspace: Workspace, times: int) -> Contest:
    return from_disk(workspace, times)


def rename_linked(workspace: Workspace, times: int) -> Contest:
    return replace(from_disk(workspace, times, *files.RENAME, "--link"), others=[], runs_once=False)


def rename_tiny(workspace: Workspace, times: int) -> Contest:
    source = workspace.workload("tensorflow_tiny", str(100_000 * times)) / "model"
    return Contest(
        files.convert(source, workspace.output / "model", *files.RENAME), [], cache_bytes=0
    )


def opening(workload: str, file: str) -> Callable[[Workspace, int], Contest]:
    return lambda workspace, times: loading.opening(
        workspace.workload(workload, str(100_000 * times)) / file, 100_000 * times, {}
    )


def at_size(contest_of: Callable[[Workspace, int], Contest], times: int) -> Job:
    @contextmanager
    def job(workspace: Workspace) -> Iterator[Contest]:
        yield contest_of(workspace, times)

    return job


JOBS = {
    name + suffix: at_size(contest_of, times)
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
