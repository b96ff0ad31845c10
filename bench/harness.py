"""Times whole processes in turn, so that a slow minute on the machine hits them all alike."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]

PROGRAM = os.environ.get("TENSORGRAFT", "tensorgraft")
ENVIRONMENT = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"}


def script(function: str, *arguments: str | Path) -> Command:
    """A fresh Python process that calls `module.function` of this package."""
    module, _, name = function.rpartition(".")
    call = f"import sys; from bench.{module} import {name}; {name}(*sys.argv[1:])"
    return [sys.executable, "-c", call, *arguments]


def execute(command: Command) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT)
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done


def digests(path: Path) -> dict[str, str]:
    tensors = json.loads(execute([PROGRAM, "ls", path, "--json", "--sha256"]).stdout)["tensors"]
    return {tensor["name"]: tensor["sha256"] for tensor in tensors}


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def output(self) -> Path:
        """Emptied before every run."""
        return self.root / "output"

    def workload(self, function: str) -> Path:
        """The folder that a function of bench.workloads fills. Made on first use."""
        folder = self.root / function
        if not folder.exists():
            partial = self.root / f"{function}.partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            execute(script(f"workloads.{function}", partial))
            partial.rename(folder)
            os.sync()
        return folder


@dataclass(frozen=True)
class Contender:
    name: str
    command: Command
    # For a peer: how many times as fast we aim to be.
    speedup: float | None = None
    # For a floor: how many times its time we aim to stay within.
    within: float | None = None
    # Its last line of output is its own time in seconds, which leaves imports out.
    times_itself: bool = False


@dataclass(frozen=True)
class Contest:
    ours: Contender
    others: Sequence[Contender]
    # Sums up what a run made, from its stdout and its files. Ours and the peers' must agree.
    outcome: Callable[[str], object]
    # Called before every run.
    reset: Callable[[], None] = lambda: None


def run_job(name: str, contest: Contest, workspace: Workspace, rounds: int) -> str:
    """Returns rows of a Markdown table."""
    contenders = [contest.ours, *contest.others]

    def reset() -> None:
        shutil.rmtree(workspace.output, ignore_errors=True)
        workspace.output.mkdir(parents=True)
        contest.reset()

    # A first round warms the cache, measures memory and compares the outcomes.
    peak_mib = {}
    outcomes = []
    for contender in contenders:
        reset()
        done = execute(["/usr/bin/time", "--format=%M", *contender.command])
        peak_mib[contender.name] = int(done.stderr.split()[-1]) / 1024
        if contender.within is None:
            outcomes.append(contest.outcome(done.stdout))
    if any(outcome != outcomes[0] for outcome in outcomes):
        sys.exit(f"{name}: the outcomes differ")

    seconds: dict[str, list[float]] = {contender.name: [] for contender in contenders}
    for _ in range(rounds):
        for contender in contenders:
            reset()
            start = time.perf_counter()
            done = execute(contender.command)
            elapsed = time.perf_counter() - start
            own = float(done.stdout.split()[-1]) if contender.times_itself else elapsed
            seconds[contender.name].append(own)
    reset()

    ours = statistics.median(seconds[contest.ours.name])
    rows = []
    for contender in contenders:
        median = statistics.median(seconds[contender.name])
        cells = [name if contender is contest.ours else "", contender.name, f"{median:.3g} s"]
        cells += [f"{peak_mib[contender.name]:,.0f} MiB", *verdict(contender, median / ours)]
        rows.append("| " + " | ".join(cells) + " |")
    return "\n".join(rows)


def verdict(contender: Contender, times_ours: float) -> tuple[str, str]:
    if contender.speedup is not None:
        met = "" if times_ours >= contender.speedup else ", missed"
        return f"we are {times_ours:,.1f}x as fast", f"{contender.speedup:g}x{met}"
    if contender.within is not None:
        met = "" if 1 / times_ours <= contender.within else ", missed"
        return f"we take {1 / times_ours:.2f} of it", f"{contender.within:g}{met}"
    return "", ""
