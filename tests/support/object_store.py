"""A real S3 server on loopback, for the tests and the benchmark."""

import contextlib
import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
KEY, SECRET = "test-key-id", "test-s3cret-key"
WEED = os.environ.get("WEED", str(Path(__file__).parents[2] / "build/seaweedfs/bin/weed"))


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def environment(endpoint: str) -> dict[str, str]:
    """Ours, but with no way to any other store, proxy, metadata service or usage report."""
    foreign = ("AWS_", "FSSPEC_", "RAY_", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
    kept = {
        name: value for name, value in os.environ.items() if not name.upper().startswith(foreign)
    }
    return kept | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "FSSPEC_CONFIG_DIR": os.devnull,
        "RAY_USAGE_STATS_ENABLED": "0",
    }


def client(endpoint: str) -> Any:
    import s3fs

    return s3fs.S3FileSystem(
        key=KEY,
        secret=SECRET,
        endpoint_url=endpoint,
        client_kwargs={"region_name": "us-east-1"},
        config_kwargs={"proxies": {}},
        use_listings_cache=False,
    )


@contextlib.contextmanager
def seaweedfs(folder: Path) -> Iterator[int]:
    """Yields the port of a server that has the bucket `bucket`."""
    assert os.access(WEED, os.X_OK), f"{WEED} is missing; see scripts/install-seaweedfs.sh"
    folder.mkdir(parents=True, exist_ok=True)
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    user["actions"] = ["Admin", "Read", "Write", "List"]
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = free_ports(len(names))
    words = [f"-{name}={port}" for name, port in zip(names, ports, strict=True)]
    words += [f"-ip={HOST}", f"-ip.bind={HOST}", f"-s3.ip.bind={HOST}", "-master.telemetry=false"]
    words += ["-dir=.", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.peers=none"]
    words += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    words += ["-volume.max=100", "-master.volumeSizeLimitMB=1024", "-volume.minFreeSpace=0"]
    with open(folder / "log", "w") as log:
        server = subprocess.Popen(
            [WEED, "server", *words], cwd=folder, stdout=log, stderr=log, env={"HOME": str(folder)}
        )
    try:
        _await_bucket(server, ports[0], folder / "log")
        yield ports[0]
    finally:
        server.kill()
        server.wait()


def _await_bucket(server: subprocess.Popen[bytes], port: int, log: Path) -> None:
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            socket.create_connection((HOST, port)).close()
            files = client(f"http://{HOST}:{port}")
            files.makedirs("bucket", exist_ok=True)
            files.pipe_file("bucket/ready", b"x" * 100_000)
            return
        time.sleep(0.1)
    raise RuntimeError(f"SeaweedFS does not start:\n{log.read_text()[-2000:]}")
