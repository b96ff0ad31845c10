import argparse
import fnmatch
from pathlib import Path

from bench import files, inspecting, loading, redis_export
from bench.harness import Workspace, run_job

JOBS = [*files.JOBS, *inspecting.JOBS, *loading.JOBS, *redis_export.JOBS]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench")
    parser.add_argument("globs", nargs="*", default=["*"], help="which jobs to run")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--data", type=Path, default=Path("build/bench"), help="kept between runs")
    arguments = parser.parse_args()

    workspace = Workspace(arguments.data.resolve())
    print("| Job | Who | Median | Peak RSS | Ratio | Target |\n|---|---|---|---|---|---|")
    for job in JOBS:
        name = job.__name__.replace("_", "-")
        if any(fnmatch.fnmatch(name, glob) for glob in arguments.globs):
            with job(workspace) as contest:
                print(run_job(name, contest, workspace, arguments.rounds), flush=True)


main()
