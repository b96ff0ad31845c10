"""Times whole processes in turn, so that a slow minute on the machine hits them all alike."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from bench import memory

Command = Sequence[str | Path]

PROGRAM = os.environ.get("TENSORGRAFT", "tensorgraft")
ENVIRONMENT = os.environ | {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "HF_HUB_OFFLINE": "1",
    "USE_HUB_KERNELS": "NO",
}
# The decoder's size in the page cache, and some to spare.
DECODER_BYTES = 5 << 29
# How many times the floor a job may take that reads from the disk.
COLD = 1.15


def script(function: str, *arguments: str | Path) -> Command:
    """A fresh Python process that calls `module.function` of this package."""
    module, _, name = function.rpartition(".")
    call = f"import sys; from bench.{module} import {name}; {name}(*sys.argv[1:])"
    return [sys.executable, "-c", call, *arguments]


def execute(command: Command, warm_bytes: int = 0) -> subprocess.CompletedProcess[str]:
    environment = ENVIRONMENT | {memory.VARIABLE: str(warm_bytes)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done


def digests(path: Path) -> dict[str, str]:
    tensors = json.loads(execute([PROGRAM, "ls", path, "--json", "--sha256"]).stdout)["tensors"]
    return {tensor["name"]: tensor["sha256"] for tensor in tensors}


def evict(folder: Path) -> None:
    """Takes a folder's files out of the page cache."""
    os.sync()
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@dataclass(frozen=True)
class Workspace:
    root: Path
    # Holds a job's servers and scratch files, until that job has been measured.
    cleanup: ExitStack = field(default_factory=ExitStack)

    @property
    def output(self) -> Path:
        """Emptied before every run."""
        return self.root / "output"

    def workload(self, function: str, *arguments: str) -> Path:
        """The folder that a function of bench.workloads fills. Made on first use."""
        folder = self.root / "-".join([function, *arguments])
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            execute(script(f"workloads.{function}", partial, *arguments))
            partial.rename(folder)
            os.sync()
        return folder


@dataclass(frozen=True)
class Contender:
    """Our command, a peer that does the same job, or a floor such as `cp` that does less."""

    name: str
    command: Command
    # For a peer: how many times as fast we aim to be.
    speedup: float | None = None
    # For a floor: how many times its time we aim to stay within. Infinite for no aim.
    within: float | None = None
    # Its last line of output is its own time in seconds, which leaves imports out.
    times_itself: bool = False


@dataclass(frozen=True)
class Contest:
    ours: Contender
    others: Sequence[Contender]
    # Sums up what a run made, from its stdout and its files. Ours and the peers' must agree.
    outcome: Callable[[str], object] = lambda _: None
    # Called before every run.
    reset: Callable[[], None] = lambda: None
    # A job that takes minutes, from a cold cache, has only the first round, and that counts.
    runs_once: bool = False
    # The page cache that a run fills. Unless None, that much memory is warmed before each timed
    # run, and as much as the contender took in the first round.
    cache_bytes: int | None = None


Job = Callable[[Workspace], Contest]


@dataclass(frozen=True)
class Result:
    """The measurements of one contender. The first result of a job is ours."""

    name: str
    seconds: list[float]
    peak_mib: float
    speedup: float | None
    within: float | None

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def measure(contest: Contest, workspace: Workspace, rounds: int) -> list[Result]:
    contenders = [contest.ours, *contest.others]

    def clear_output() -> None:
        shutil.rmtree(workspace.output, ignore_errors=True)
        workspace.output.mkdir(parents=True)

    def run(
        contender: Contender, *wrapper: str, warm_bytes: int = 0
    ) -> tuple[subprocess.CompletedProcess[str], float]:
        clear_output()
        contest.reset()
        memory.warm(warm_bytes)
        start = time.perf_counter()
        done = execute([*wrapper, *contender.command], warm_bytes)
        elapsed = time.perf_counter() - start - memory.seconds_warming(done.stderr)
        return done, float(done.stdout.split()[-1]) if contender.times_itself else elapsed

    # A first round warms the cache, measures memory and compares the outcomes.
    results = []
    outcomes = []
    for contender in contenders:
        done, seconds = run(contender, "/usr/bin/time", "--format=%M")
        peak_mib = int(done.stderr.split()[-1]) / 1024
        times = [seconds] if contest.runs_once else []
        results.append(Result(contender.name, times, peak_mib, contender.speedup, contender.within))
        if contender.within is None:
            outcomes.append(contest.outcome(done.stdout))
            if outcomes[-1] != outcomes[0]:
                sys.exit(f"{contender.name} and {contest.ours.name} have different outcomes")

    for _ in range(0 if contest.runs_once else rounds):
        for contender, result in zip(contenders, results, strict=True):
            cache_bytes = contest.cache_bytes
            taken = 0 if cache_bytes is None else cache_bytes + (int(result.peak_mib) << 20)
            result.seconds.append(run(contender, warm_bytes=taken)[1])
    clear_output()
    return results
