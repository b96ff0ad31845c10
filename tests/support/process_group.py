"""Real ranks of torch.distributed, which talk over loopback."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

PREAMBLE = """
import os, sys, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
rank, ranks = map(int, sys.argv[1:3])
dist.init_process_group("gloo", "file://" + sys.argv[3], rank=rank, world_size=ranks)
"""


# A thread of gloo sometimes aborts the process while Python shuts down.
ENDING = """
dist.destroy_process_group()
sys.stdout.flush()
os._exit(0)
"""


def run_ranks(script: str, count: int, folder: Path | str = ".") -> None:
    """Runs `script` in `folder`, once for each rank, within a process group."""
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    code = f"{PREAMBLE}{script}{ENDING}"
    with tempfile.TemporaryDirectory() as meeting:
        ranks = [
            subprocess.Popen(
                [sys.executable, "-c", code, str(rank), str(count), f"{meeting}/meet"],
                cwd=folder,
                env=environment,
            )
            for rank in range(count)
        ]
        try:
            assert [rank.wait(300) for rank in ranks] == [0] * count
        finally:
            for rank in ranks:
                rank.kill()
