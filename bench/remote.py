"""Converts from a real S3 server on loopback, behind a proxy that delays every request."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from bench.harness import PROGRAM, Command, Workspace, digests, script
from bench.report import row
from tests.support.object_store import HOST, client, environment, seaweedfs
from tests.support.proxy import Proxy

SOURCE = "s3://bucket/model.pt"
UPLOAD = "s3://bucket/output"


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float
    requests: int
    bytes_moved: int


def measure(command: Command, proxy: Proxy) -> Run:
    proxy.reset()
    timed = ["/usr/bin/time", "--format=%e %U %S %M", *command]
    done = subprocess.run(timed, capture_output=True, text=True, env=environment(proxy.url))
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    elapsed, user, system, peak_kib = map(float, done.stderr.split()[-4:])
    return Run(elapsed, user + system, peak_kib / 1024, len(proxy.requests), proxy.bytes_moved)


def jobs(output: Path) -> dict[str, Command]:
    """The first is the measure of the others."""
    convert: Command = [PROGRAM, "convert", SOURCE, output / "model.safetensors", "--no-sync"]
    upload = [PROGRAM, "convert", SOURCE, UPLOAD, "--to", "safetensors", "--shard-size", "1GiB"]
    return {
        "parallel download": script("remote_peer.download", SOURCE, output / "model.pt"),
        "convert to a disk": convert,
        "the same, `--max-memory 256MiB`": [*convert, "--max-memory", "256MiB"],
        "convert to S3, `--max-memory 256MiB`": [*upload, "--max-memory", "256MiB"],
        "`ls`": [PROGRAM, "ls", SOURCE],
    }


def table(runs: Mapping[str, list[Run]], size: int) -> str:
    medians = {
        name: Run(*map(statistics.median, zip(*each, strict=True))) for name, each in runs.items()
    }
    download = next(iter(medians.values())).seconds
    rows = ["| Job | Median | Rate | Of the download's | CPU | Peak RSS | Requests | Moved |"]
    rows.append("|---" * 8 + "|")
    for name, run in medians.items():
        rate = [f"{size / run.seconds / 1e6:.0f} MB/s", f"{download / run.seconds:.0%}"]
        cells = [name, f"{run.seconds:.1f} s", *(rate if run.bytes_moved >= size else ["", ""])]
        cells += [f"{run.cpu_seconds:.1f} s", f"{run.peak_mib:.0f} MiB", f"{run.requests:.0f}"]
        rows.append(row(*cells, f"{run.bytes_moved / 1e6:,.2f} MB"))
    return "\n".join(rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.remote")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--delay", type=float, default=50, help="for each request, in ms")
    parser.add_argument("--data", type=Path, default=Path("build/bench"), help="kept between runs")
    arguments = parser.parse_args()

    workspace = Workspace(arguments.data.resolve())
    source = workspace.workload("torch_decoder") / "model.pt"
    expected, output = digests(source), workspace.root / "remote-output"
    runs: dict[str, list[Run]] = {name: [] for name in jobs(output)}
    with (
        tempfile.TemporaryDirectory(dir=workspace.root) as folder,
        seaweedfs(Path(folder)) as port,
        Proxy(port, arguments.delay / 1000) as proxy,
    ):
        store = client(f"http://{HOST}:{port}")
        store.put_file(str(source), SOURCE)
        for _ in range(arguments.rounds):
            for name, command in jobs(output).items():
                output.mkdir(exist_ok=True)
                os.sync()
                runs[name].append(measure(command, proxy))
                if any(digests(file) != expected for file in output.iterdir()):
                    sys.exit(f"{name}: the output differs from the source")
                shutil.rmtree(output)
            store.rm(UPLOAD, recursive=True)
    print(table(runs, source.stat().st_size))
    print(f"\nLoad average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
