"""An Orbax checkpoint, against zstd's own decoding of its chunks."""

import sys
from pathlib import Path

from bench.contenders import convert, limited
from bench.harness import DECODER_BYTES, Contender, Contest, Workspace, execute

# Where the Makefile installs it.
JAX_PYTHON = Path(sys.prefix, "jax/bin/python")

# It also copies the chunks out of the database, one zstd frame after another.
SAVE = """
import sys, orbax.checkpoint as ocp, tensorstore as ts
from bench.workloads import decoder_weights

folder = sys.argv[1]
ocp.PyTreeCheckpointer().save(f"{folder}/step", decoder_weights("/"))
store = ts.KvStore.open({"driver": "ocdbt", "base": f"file://{folder}/step/"}).result()
with open(f"{folder}/chunks.zst", "wb") as chunks:
    chunks.writelines(store[key] for key in store.list().result() if b".zarray" not in key)
"""


def save(folder: str) -> None:
    execute([JAX_PYTHON, "-c", SAVE, folder])


def orbax_to_safetensors(workspace: Workspace) -> Contest:
    folder = workspace.workload("orbax_decoder")
    decode: list[str | Path] = [
        "zstd",
        "-dq",
        folder / "chunks.zst",
        "-o",
        workspace.output / "raw",
    ]
    return Contest(
        limited(convert(folder / "step", workspace.output / "model.safetensors")),
        [Contender("zstd -d", decode, within=1.3)],
        cache_bytes=DECODER_BYTES,
    )


JOBS = [orbax_to_safetensors]
