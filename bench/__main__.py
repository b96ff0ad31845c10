import argparse
import fnmatch
import json
from dataclasses import asdict
from pathlib import Path

from bench import (
    casts,
    computing,
    dtypes,
    editing,
    files,
    frameworks,
    inspecting,
    loading,
    matching,
    orbax,
    porting,
    ranks,
    redis_export,
    redis_serving,
    report,
    scaling,
)
from bench.harness import Job, Workspace, measure

JOBS: list[Job] = [
    *files.JOBS,
    *ranks.JOBS,
    *frameworks.JOBS,
    *orbax.JOBS,
    *computing.JOBS,
    *editing.JOBS,
    *loading.JOBS,
    *inspecting.JOBS,
    *redis_export.JOBS,
    *redis_serving.JOBS,
    *matching.JOBS,
    *porting.JOBS,
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench")
    parser.add_argument("globs", nargs="*", default=["*"], help="which jobs to run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--data", type=Path, default=Path("build/bench"), help="kept between runs")
    parser.add_argument(
        "--ten-times", action="store_true", help="run the jobs of growth instead; needs 45 GB"
    )
    parser.add_argument("--chart", type=Path, help="the SVG to write (default: chart.svg in DATA)")
    arguments = parser.parse_args()

    workspace = Workspace(arguments.data.resolve())
    named = dtypes.JOBS | {job.__name__.replace("_", "-"): job for job in JOBS}
    results = {}
    print(report.HEADER)
    for name, job in (scaling.JOBS if arguments.ten_times else named).items():
        if any(fnmatch.fnmatch(name, glob) for glob in arguments.globs):
            with workspace.cleanup:
                results[name] = measure(job(workspace), workspace, arguments.rounds)
            print(report.row_of(name, results[name]), flush=True)
            (workspace.root / "results.json").write_text(json.dumps(results, default=asdict))
    has_casts = not arguments.ten_times and any(
        fnmatch.fnmatch("casts", g) for g in arguments.globs
    )
    if has_casts:
        print("", casts.table(workspace, arguments.rounds), sep="\n")
    if not results and not has_casts:
        parser.error("no job has such a name")
    if arguments.ten_times:
        print("", report.growth_table(results), sep="\n")
    else:
        (arguments.chart or workspace.root / "chart.svg").write_text(report.chart(results))


main()
