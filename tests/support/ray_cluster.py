"""A Ray cluster on loopback. As a script, it holds one until its input ends."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from support.object_store import HOST


def quiet_environment(home):
    # Even without usage reports, Ray asks the clouds' metadata services unless this file is there.
    Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 2\n")
    return {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        # With this, Ray binds to loopback and does not look for a route to the internet.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "disabled",
        "RAY_memory_monitor_refresh_ms": "0",
    }


class Cluster(NamedTuple):
    address: str
    pid: int

    def busy_workers(self):
        """The ids of this cluster's own processes that are running a task."""
        found, parents = [], [self.pid]
        while parents:
            process = Path(f"/proc/{parents.pop()}")
            with contextlib.suppress(OSError):
                if (process / "cmdline").read_bytes().startswith(b"ray::_call"):
                    found.append(int(process.name))
                for children in process.glob("task/*/children"):
                    parents += children.read_text().split()
        return found


@contextlib.contextmanager
def two_workers():
    """Yields a Cluster. The environment must be the quiet one already."""
    assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    tests = str(Path(__file__).parents[1])
    environment = os.environ | {"PYTHONPATH": f"{os.environ.get('PYTHONPATH', tests)}:{tests}"}
    # The paths of Ray's sockets must be short.
    with (
        tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder,
        subprocess.Popen(
            [sys.executable, "-m", "support.ray_cluster", folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment,
            cwd=folder,
        ) as holder,
    ):
        address = holder.stdout.readline().strip()
        assert address.startswith(HOST), address
        yield Cluster(address, holder.pid)


if __name__ == "__main__":
    import ray

    context = ray.init(
        "local",
        num_cpus=2,
        num_gpus=0,
        include_dashboard=False,
        log_to_driver=False,
        object_store_memory=100 << 20,
        _node_ip_address=HOST,
        _temp_dir=sys.argv[1],
    )
    print(context["gcs_address"], flush=True)
    sys.stdin.read()
    ray.shutdown()
