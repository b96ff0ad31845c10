"""Exporting 1M rows of 64 float32 to a server on loopback that keeps nothing on disk."""

import hashlib
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import redis

from bench.harness import PROGRAM, Contender, Contest, Workspace, script

HOST = "127.0.0.1"
ROWS = 1_000_000


def start_server(workspace: Workspace) -> tuple[redis.Redis, str]:
    """A client and the port. The server runs until the job ends."""
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
    # Debian's redis-server is a link to the second, which acts on the name it is given.
    program = shutil.which("redis-server") or shutil.which("redis-check-rdb")
    command = ["redis-server", "--bind", HOST, "--port", str(port), "--save", ""]
    workspace.root.mkdir(parents=True, exist_ok=True)
    process = subprocess.Popen(
        command, executable=program, cwd=workspace.root, stdout=subprocess.DEVNULL
    )
    workspace.cleanup.callback(process.wait)
    workspace.cleanup.callback(process.kill)
    db = redis.Redis(HOST, port, socket_timeout=None)
    while process.poll() is None:
        with suppress(redis.ConnectionError):
            db.ping()
            break
        time.sleep(0.05)
    return db, str(port)


def piping(commands: Path, port: str) -> Contender:
    """A floor that sends a file of commands to the server."""
    pipe = f'exec redis-cli -h {HOST} -p {port} --pipe < "$0"'
    return Contender("redis-cli --pipe", ["sh", "-c", pipe, str(commands)], within=1.2)


def digest_of_rows(db: redis.Redis) -> str:
    """Of all rows in the order of their ids, in either layout."""
    mark = "b" if db.exists("tg:1:0:b0") else ""
    digest = hashlib.sha256()
    for first in range(0, ROWS, 1000):
        values = db.mget([f"tg:1:0:{mark}{number}" for number in range(first, first + 1000)])
        digest.update(b"".join(value for value in values if isinstance(value, bytes)))
    return digest.hexdigest()


def export_contest(workspace: Workspace, layout: str, speedup: float) -> Contest:
    folder = workspace.workload("tensorflow_embeddings")
    db, port = start_server(workspace)

    def reset() -> None:
        db.flushall()

    export = [PROGRAM, "embeddings", "export", str(folder / "model"), f"redis://{HOST}:{port}"]
    peer = script("peers.tensorflow_to_redis", folder / "model", HOST, port)
    others = [Contender("TensorFlow and redis-py", peer, speedup=speedup)]
    if layout == "rows":
        others.append(piping(folder / "mset.resp", port))
    ours = Contender("tensorgraft", [*export, "--version", "1", "--layout", layout])
    return Contest(ours, others, lambda _: digest_of_rows(db), reset)


def redis_rows(workspace: Workspace) -> Contest:
    return export_contest(workspace, "rows", speedup=5)


def redis_blocks(workspace: Workspace) -> Contest:
    return export_contest(workspace, "blocks", speedup=15)


JOBS = [redis_rows, redis_blocks]
