"""A table of 1M rows of 16 float32 that changes by 2% a day, on a server on loopback."""

import json
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tensorgraft as tg
from bench.harness import PROGRAM, Contender, Contest, Workspace, execute, script
from bench.redis_export import HOST, ROWS, piping, start_server


def days(keyed: bool) -> Iterator[tg.Checkpoint]:
    random = np.random.default_rng(0)
    rows = random.random((ROWS, 16), np.float32)
    ids = random.integers(0, 2**40, ROWS) * ROWS + np.arange(ROWS)
    while True:
        yield tg.open({"t-keys": ids, "t-values": rows} if keyed else {"t/embedding_weights": rows})
        rows[random.choice(ROWS, ROWS // 50, replace=False)] += 1


def two_days(workspace: Workspace, keyed: bool) -> list[Path]:
    paths = [workspace.root / f"day{day}.safetensors" for day in range(2)]
    workspace.root.mkdir(parents=True, exist_ok=True)
    for path, checkpoint in zip(paths, days(keyed), strict=False):
        checkpoint.save(path, force=True)
        workspace.cleanup.callback(path.unlink)
    return paths


def delta_contest(workspace: Workspace, keyed: bool) -> Contest:
    old, new = two_days(workspace, keyed)
    db, port = start_server(workspace)
    url = f"redis://{HOST}:{port}"

    def reset() -> None:
        db.flushall()
        tg.embeddings.export(old, url)

    def outcome(_: str) -> object:
        report = execute([PROGRAM, "embeddings", "verify", new, url, "--json"]).stdout
        return json.loads(report)["rows_compared"]

    export = [PROGRAM, "embeddings", "export", str(new), url]
    full = Contender("a full export", export, speedup=5)
    return Contest(Contender("tensorgraft", [*export, "--delta"]), [full], outcome, reset)


def time_lookups(url: str, prefix: str, keyed: str) -> None:
    """Prints the median time of 200 lookups of 500 random ids, by a new reader."""
    ids = next(days(True))["t-keys"].numpy() if keyed else np.arange(ROWS)
    reader = tg.embeddings.Reader(url, prefix=prefix, follow=True)
    seconds = []
    for wanted in np.random.default_rng(1).choice(ids, (200, 500)):
        start = time.perf_counter()
        reader.lookup("t", wanted)
        seconds.append(time.perf_counter() - start)
    print(statistics.median(seconds))


def lookup_contest(workspace: Workspace, keyed: bool) -> Contest:
    _, port = start_server(workspace)
    url = f"redis://{HOST}:{port}"
    for day, checkpoint in zip(range(31), days(keyed), strict=False):
        tg.embeddings.export(checkpoint, url, prefix="deltas", delta=day > 0)
        tg.embeddings.prune(url, prefix="deltas")
        if day == 30:
            tg.embeddings.export(checkpoint, url, prefix="full")
            assert tg.embeddings.verify(checkpoint, url, prefix="deltas")

    def lookups(prefix: str) -> list[str | Path]:
        return [*script("redis_serving.time_lookups", url, prefix, "keyed" * keyed)]

    full = Contender("a full version", lookups("full"), within=2, times_itself=True)
    return Contest(Contender("tensorgraft", lookups("deltas"), times_itself=True), [full])


def redis_delta(workspace: Workspace) -> Contest:
    return delta_contest(workspace, keyed=False)


def redis_delta_keyed(workspace: Workspace) -> Contest:
    return delta_contest(workspace, keyed=True)


def redis_lookup(workspace: Workspace) -> Contest:
    return lookup_contest(workspace, keyed=False)


def redis_lookup_keyed(workspace: Workspace) -> Contest:
    return lookup_contest(workspace, keyed=True)


def redis_prune(workspace: Workspace) -> Contest:
    """Two of three full versions go. The floor pipes in the commands that delete their rows."""
    model, deletions = two_days(workspace, keyed=False)
    db, port = start_server(workspace)
    url = f"redis://{HOST}:{port}"
    with deletions.open("w") as commands:
        for version, first in np.ndindex(2, ROWS // 250):
            keys = [f"tg:{version}:0:{first * 250 + n}" for n in range(250)]
            commands.write("*251\r\n$3\r\nDEL\r\n")
            commands.writelines(f"${len(key)}\r\n{key}\r\n" for key in keys)

    def reset() -> None:
        db.flushall()
        for version in range(3):
            tg.embeddings.export(model, url, version=version)

    ours = Contender("tensorgraft", [PROGRAM, "embeddings", "prune", url, "--keep", "1"])
    return Contest(ours, [piping(deletions, port)], reset=reset)


JOBS = [redis_delta, redis_delta_keyed, redis_lookup, redis_lookup_keyed, redis_prune]
